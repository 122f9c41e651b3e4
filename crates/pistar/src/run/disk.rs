//! Writing so that a crash or a power cut leaves either the old state or the new.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow};

/// What `replace` adds to a file's name while it writes.
pub const DRAFT: &str = ".draft";

/// Whole or not at all. Only one process may be writing the file.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let mut draft = path.as_os_str().to_owned();
    draft.push(DRAFT);
    let draft = PathBuf::from(draft);
    let write = || {
        let mut file = File::create(&draft)?;
        file.write_all(contents.as_ref())?;
        file.sync_all()
    };
    write().map_err(cannot_write(path)).and_then(|()| rename(&draft, path)).inspect_err(|_| drop(remove(&draft)))
}

/// The new name is on the disk when this returns.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(cannot_write(to))?;
    to.parent().filter(|parent| !parent.as_os_str().is_empty()).map_or(Ok(()), sync)
}

/// A file's contents, or a folder's names.
pub fn sync(path: &Path) -> Result<()> {
    if path.is_dir() {
        // Not every system can sync a folder.
        File::open(path).and_then(|folder| folder.sync_all()).ok();
        return Ok(());
    }
    File::options().write(true).open(path).and_then(|file| file.sync_all()).map_err(cannot_write(path))
}

pub fn create_folder(path: &Path) -> Result<()> {
    fs::create_dir_all(path).map_err(cannot_write(path))
}

/// Empty for a folder that doesn't exist.
pub fn names_in(folder: &Path) -> Result<BTreeSet<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
    match fs::read_dir(folder).and_then(|entries| entries.map(name).collect()) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(BTreeSet::new()),
        names => names.map_err(cannot_write(folder)),
    }
}

/// At any depth, by their paths within the folder.
pub fn files_in(folder: &Path) -> Result<Vec<String>> {
    let mut files = Vec::new();
    for name in names_in(folder)? {
        if folder.join(&name).is_dir() {
            files.extend(files_in(&folder.join(&name))?.iter().map(|file| format!("{name}/{file}")));
        } else {
            files.push(name);
        }
    }
    Ok(files)
}

pub fn remove(path: &Path) -> Result<()> {
    match if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) } {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cannot_write(path)(cause)),
        _ => Ok(()),
    }
}

pub fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> anyhow::Error {
    let remedy = "check the folder's permissions and the free disk space";
    move |cause| anyhow!("can't write {}: {cause}\nhint: {remedy}", path.display())
}
