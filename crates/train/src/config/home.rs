//! `~` in a setting. A shell expands it only in a word of its own, and never in a config file or after `=`.

use std::env::home_dir;
use std::path::{Path, is_separator};

/// Puts the user's home folder in place of a leading `~`. The error says why that can't be done.
pub fn with_home(text: &str) -> Result<String, String> {
    let Some(rest) = text.strip_prefix('~') else { return Ok(text.into()) };
    match rest.find(is_separator) {
        // A name such as `~$rows.csv`, or a folder that is really called so.
        None if !rest.is_empty() => Ok(text.into()),
        Some(end @ 1..) if Path::new(&text[..=end]).exists() => Ok(text.into()),
        Some(1..) => Err("only your own home folder can be written with `~`, so give the whole path".into()),
        Some(0) | None => {
            let home = home_dir().ok_or("there is no home folder for `~` to stand for")?;
            Ok(format!("{}{rest}", home.display()))
        }
    }
}
