//! What a download reports while it runs.

use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Download {
    /// The hub has the repository, and its files are about to be fetched.
    Started {
        repository: String,
        cache: PathBuf,
    },
    /// In bytes. A file's first report comes before its first byte. `total` is 0 if the hub doesn't give it.
    Progress {
        file: String,
        done: u64,
        total: u64,
    },
    /// No more progress will be reported for that file.
    FileFinished,
    Warning(String),
}

pub type Listener<'a> = &'a dyn Fn(Download);
