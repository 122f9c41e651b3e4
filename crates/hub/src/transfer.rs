//! One file's bytes from the hub to the disk: resumed where they broke off, and checked.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, ErrorKind, Write};
use std::path::Path;

use crate::client::{Client, Metadata};
use crate::progress::{Download, Listener};
use crate::retry::{Failure, with_retries};

pub(crate) struct Transfer<'a> {
    pub client: &'a Client<'a>,
    pub url: &'a str,
    /// Its name in the repository.
    pub file: &'a str,
    pub metadata: &'a Metadata,
    pub listener: Listener<'a>,
}

impl Transfer<'_> {
    /// Goes on from whatever `partial` holds, which is gone afterwards, whatever the outcome.
    pub fn run(&self, partial: &Path, destination: &Path) -> Result<(), Failure> {
        self.report(partial.metadata().map_or(0, |metadata| metadata.len()));
        let mut outcome = self.fetch_and_check(partial);
        // The fault may have been in the part that was resumed, or on the way.
        if matches!(outcome, Err(Failure::Corrupt)) {
            outcome =
                fs::remove_file(partial).map_err(Failure::Disk).and_then(|()| self.fetch_and_check(partial));
        }
        let outcome = outcome.and_then(|()| Ok(fs::rename(partial, destination)?));
        if outcome.is_err() {
            fs::remove_file(partial).ok();
        }
        (self.listener)(Download::FileFinished);
        outcome
    }

    fn fetch_and_check(&self, partial: &Path) -> Result<(), Failure> {
        let mut output = File::options().create(true).append(true).open(partial)?;
        let mut furthest = output.metadata()?.len();
        with_retries(self.file, self.listener, || {
            loop {
                let outcome = self.append_rest(&mut output);
                let reached = output.metadata()?.len();
                // A large file may break off many times. That counts as a failure only if nothing was gained.
                if !matches!(outcome, Err(Failure::BrokenOff(_))) || reached <= furthest {
                    return outcome;
                }
                furthest = reached;
            }
        })?;
        output.sync_all()?;

        let length = output.metadata()?.len();
        let is_right = match &self.metadata.hash {
            Some(hash) => hash.matches(partial)?,
            None => self.metadata.size.is_none_or(|size| size == length),
        };
        if is_right { Ok(()) } else { Err(Failure::Corrupt) }
    }

    fn append_rest(&self, output: &mut File) -> Result<(), Failure> {
        let (mut done, body) = self.client.open(self.url, output.metadata()?.len())?;
        output.set_len(done)?;
        let mut reader = BufReader::with_capacity(1 << 18, body.into_reader());
        loop {
            let chunk = match reader.fill_buf() {
                Ok([]) => break,
                Ok(chunk) => chunk,
                Err(cause) if cause.kind() == ErrorKind::Interrupted => continue,
                Err(cause) => return Err(Failure::BrokenOff(cause)),
            };
            let length = chunk.len();
            output.write_all(chunk)?;
            reader.consume(length);
            done += length as u64;
            self.report(done);
        }
        match self.metadata.size {
            Some(size) if done < size => Err(Failure::BrokenOff(io::Error::from(ErrorKind::UnexpectedEof))),
            _ => Ok(()),
        }
    }

    fn report(&self, done: u64) {
        let total = self.metadata.size.unwrap_or(0);
        (self.listener)(Download::Progress { file: self.file.into(), done, total });
    }
}
