//! Files to rows.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use encoding_rs_io::DecodeReaderBytesBuilder;
use rayon::prelude::*;

use crate::{Error, Result, Row, RowProblem, Source};

/// Reads a `.txt` file as a row per line, and any other as JSON Lines. There is at least one row.
pub fn read_rows(path: &Path) -> Result<Vec<Row>> {
    let is_text = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("txt"));
    let file: Arc<Path> = path.into();
    let text = read_text(path)?;
    let lines: Vec<_> = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()).collect();
    if lines.is_empty() {
        return Err(Error::NoRows { path: path.into() });
    }
    try_map(&lines, |&(text, line)| {
        let source = Source { file: file.clone(), line };
        if is_text { Ok(Row::from_line(text, source)) } else { parse_json_line(text, source) }
    })
}

/// Maps on all cores. The error is the first in order, whichever thread finds one first.
pub(crate) fn try_map<T: Sync, U: Send>(
    items: &[T],
    map: impl Fn(&T) -> Result<U> + Send + Sync,
) -> Result<Vec<U>> {
    items.par_iter().map(map).collect::<Vec<_>>().into_iter().collect()
}

/// The file's text, with every kind of line ending as `\n`, as Python reads it.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    File::open(path)
        .map(|file| DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(file))
        .and_then(|mut decoded| decoded.read_to_end(&mut bytes))
        .map_err(|cause| Error::Read { path: path.into(), cause })?;
    let not_text = |before: &[u8]| {
        Source::new(path, 1 + before.iter().filter(|&&byte| byte == b'\n').count()).error(RowProblem::NotText)
    };
    let text = String::from_utf8(bytes)
        .map_err(|error| not_text(&error.as_bytes()[..error.utf8_error().valid_up_to()]))?;
    if let Some(nul) = text.find('\0') {
        return Err(not_text(&text.as_bytes()[..nul]));
    }
    Ok(if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { text })
}

fn parse_json_line(text: &str, source: Source) -> Result<Row> {
    // Joining files leaves their byte-order marks at the starts of lines.
    match serde_json::from_str(text.trim_start_matches('\u{feff}')) {
        Ok(value) => Row::from_json(value, source),
        Err(error) => {
            // The parser saw one line, so its own "at line 1" would mislead.
            let message = error.to_string();
            let cause = message.split(" at line ").next().unwrap_or_default().into();
            Err(source.error(RowProblem::NotJson { cause, column: error.column() }))
        }
    }
}
