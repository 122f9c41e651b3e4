//! A file as UTF-8 text with one kind of line ending, unpacked if need be, and within the limits.

use std::cell::Cell;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;

use super::format::Packing;
use crate::limits::{MOST_GROWTH, MOST_ROW_BYTES};
use crate::{Error, Result, RowProblem, Source};

const FREE_GROWTH_BYTES: u64 = 32 << 20;
/// Enough of a file to see what it holds.
const OPENING_BYTES: u64 = 64 << 10;

pub(super) type Text = BufReader<Box<dyn Read>>;

pub(super) fn open(path: &Path) -> Result<Text> {
    let file = File::open(path).map_err(unreadable(path))?;
    let bytes: Box<dyn Read> = match Packing::of(path) {
        Some(packing) => Box::new(Unpacked::new(file, packing, path).map_err(unreadable(path))?),
        None => Box::new(file),
    };
    let decoded = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes);
    Ok(BufReader::with_capacity(1 << 16, Box::new(Newlines { inner: decoded, after_return: false })))
}

/// Gives the text's first bytes, and the whole text with them.
pub(super) fn peek(path: &Path, mut text: Text) -> Result<(Vec<u8>, Text)> {
    let mut opening = Vec::new();
    text.by_ref().take(OPENING_BYTES).read_to_end(&mut opening).map_err(unreadable(path))?;
    let whole = io::Cursor::new(opening.clone()).chain(text);
    Ok((opening, BufReader::with_capacity(1 << 16, Box::new(whole))))
}

/// The file's text, with every kind of line ending as `\n`, as Python reads it.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    open(path)?.read_to_end(&mut bytes).map_err(unreadable(path))?;
    let mut lines = (1..).zip(bytes.split_inclusive(|&byte| byte == b'\n'));
    lines.try_fold(String::new(), |text, (number, line)| {
        Ok(text + checked(line).map_err(|problem| Source::new(path, number).error(problem))?)
    })
}

/// Gives each line that isn't blank, with its number.
pub(super) fn each_line(
    path: &Path,
    text: &mut dyn BufRead,
    visit: &mut dyn FnMut(usize, Vec<u8>) -> Result<()>,
) -> Result<()> {
    for number in 1.. {
        let mut line = Vec::new();
        if text.take(MOST_ROW_BYTES as u64 + 1).read_until(b'\n', &mut line).map_err(unreadable(path))? == 0 {
            break;
        }
        line.pop_if(|last| *last == b'\n');
        if line.len() > MOST_ROW_BYTES {
            return Err(Source::new(path, number).error(RowProblem::TooLarge));
        }
        if !is_blank(&line) {
            visit(number, line)?;
        }
    }
    Ok(())
}

fn is_blank(line: &[u8]) -> bool {
    let is_space = |c: char| c.is_whitespace() || c == '\u{feff}';
    !line.iter().any(u8::is_ascii_graphic)
        && str::from_utf8(line).is_ok_and(|line| line.chars().all(is_space))
}

pub(super) fn checked(bytes: &[u8]) -> Result<&str, RowProblem> {
    std::str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')).ok_or(RowProblem::NotText)
}

pub(super) fn check_growth(path: &Path, packed: u64, unpacked: u64) -> Result<()> {
    let most = packed.saturating_mul(MOST_GROWTH).saturating_add(FREE_GROWTH_BYTES);
    if unpacked > most { Err(Error::UnpacksTooFar { path: path.into() }) } else { Ok(()) }
}

pub(super) fn unreadable(path: &Path) -> impl Fn(std::io::Error) -> Error {
    |cause| match cause.downcast() {
        Ok(error) => error,
        Err(cause) => Error::Read { path: path.into(), cause },
    }
}

struct Counted(File, Rc<Cell<u64>>);

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).inspect(|&bytes| self.1.set(self.1.get() + bytes as u64))
    }
}

struct Unpacked {
    decoder: Box<dyn Read>,
    packing: Packing,
    packed: Rc<Cell<u64>>,
    unpacked: u64,
    path: PathBuf,
}

impl Unpacked {
    fn new(file: File, packing: Packing, path: &Path) -> io::Result<Self> {
        let packed = Rc::new(Cell::new(0));
        let counted = Counted(file, packed.clone());
        let decoder: Box<dyn Read> = match packing {
            Packing::Gzip => Box::new(MultiGzDecoder::new(counted)),
            Packing::Zstandard => {
                let mut decoder = zstd::Decoder::new(counted)?;
                // Large corpora are packed with `--long=31`, which a decoder must allow.
                decoder.window_log_max(31)?;
                Box::new(decoder)
            }
        };
        Ok(Self { decoder, packing, packed, unpacked: 0, path: path.into() })
    }
}

impl Read for Unpacked {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let bytes = self.decoder.read(buffer);
        let bytes = bytes
            .map_err(|cause| io::Error::other(Error::damaged_file(&self.path, self.packing.name(), cause)))?;
        self.unpacked += bytes as u64;
        check_growth(&self.path, self.packed.get(), self.unpacked).map_err(io::Error::other)?;
        Ok(bytes)
    }
}

/// Turns `\r\n` and `\r` into `\n`.
struct Newlines<R> {
    inner: R,
    after_return: bool,
}

impl<R: Read> Read for Newlines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.inner.read(buffer)?;
        if length == 0 || !(self.after_return || buffer[..length].contains(&b'\r')) {
            return Ok(length);
        }
        let mut kept = 0;
        for index in 0..length {
            let byte = buffer[index];
            if !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n') {
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += 1;
            }
        }
        if kept == 0 { self.read(buffer) } else { Ok(kept) }
    }
}

/// Follows a parser that reads for itself, and stops it in a row that is too large.
#[derive(Default)]
pub(super) struct Meter {
    newlines: Cell<usize>,
    row_bytes: Cell<usize>,
    row_line: Cell<Option<usize>>,
}

pub(super) struct Metered<'a, R> {
    pub inner: R,
    pub meter: &'a Meter,
    pub path: &'a Path,
}

impl Meter {
    /// The line of the row's first byte that is neither space nor a comma.
    pub fn row_line(&self) -> usize {
        self.row_line.get().unwrap_or(self.newlines.get() + 1)
    }

    /// Gives the size of the row before.
    pub fn start_row(&self) -> usize {
        self.row_line.take();
        self.row_bytes.take()
    }
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let meter = self.meter;
        let length = self.inner.read(buffer)?;
        for &byte in &buffer[..length] {
            match byte {
                b'\n' => meter.newlines.set(meter.newlines.get() + 1),
                b' ' | b'\t' | b',' => {}
                _ => meter.row_line.set(Some(meter.row_line())),
            }
        }
        meter.row_bytes.set(meter.row_bytes.get() + length);
        if meter.row_bytes.get() > MOST_ROW_BYTES {
            return Err(io::Error::other(
                Source::new(self.path, meter.row_line()).error(RowProblem::TooLarge),
            ));
        }
        Ok(length)
    }
}
