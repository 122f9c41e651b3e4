//! Writing so that a crash or a power cut leaves either the old state or the new.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::fs::{self, File, TryLockError};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::Value;
use xxhash_rust::xxh3::Xxh3;

/// What `replace` adds to a file's name while it writes.
pub const DRAFT: &str = ".draft";

/// Whole or not at all, and through a link if `path` is one. Only one process may be writing the file.
pub fn replace(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let path = &target_of(path)?;
    let draft = draft_of(path);
    let write = || {
        let mut file = File::create(&draft)?;
        fs::metadata(path).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
        file.write_all(contents.as_ref())?;
        file.sync_all()
    };
    write()
        .map_err(cannot_write(path))
        .and_then(|()| rename(&draft, path))
        .inspect_err(|_| drop(remove(&draft)))
}

/// Makes the folder of a file that `replace` is to write, and finds out early whether it can.
pub fn check_writable(path: &Path) -> Result<()> {
    let path = &target_of(path)?;
    let folder = Path::new(".").join(path.parent().unwrap_or(path));
    create_folder(&folder)?;
    tempfile::tempfile_in(folder).map(drop).map_err(cannot_write(path))
}

/// A folder in which an output is made, so that it appears whole or not at all. It goes when it is dropped.
pub fn staging_beside(output: &Path) -> Result<tempfile::TempDir> {
    let parent = output.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent)).map_err(cannot_write(output))
}

fn target_of(path: &Path) -> Result<PathBuf> {
    ensure!(
        path.is_file() || !path.exists(),
        "{} is not a plain file\nhint: name a file to write",
        path.display()
    );
    Ok(if path.is_symlink() { path.canonicalize().map_err(cannot_write(path))? } else { path.into() })
}

/// Refuses what a later pistar stored, by its `format_version`.
pub fn require_known_format(stored: &Value, latest: u64, place: impl Display) -> Result<()> {
    ensure!(
        stored["format_version"].as_u64().is_none_or(|version| version <= latest),
        "{place} was written by a later pistar\nhint: upgrade pistar"
    );
    Ok(())
}

fn draft_of(path: &Path) -> PathBuf {
    let mut draft = path.as_os_str().to_owned();
    draft.push(DRAFT);
    draft.into()
}

/// The new name is on the disk when this returns.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to).map_err(cannot_write(to))?;
    to.parent().map_or(Ok(()), |parent| sync(&Path::new(".").join(parent)))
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

/// Keeps other processes from writing an output. The system lets go when this one ends, however that happens.
pub struct Lock {
    pub file: File,
    /// Set on a file system that has no locks.
    pub warning: Option<String>,
}

/// Locks the file at `path` on behalf of `output`.
pub fn lock(path: &Path, output: &Path) -> Result<Lock> {
    let file =
        File::options().write(true).create(true).truncate(false).open(path).map_err(cannot_write(output))?;
    let warning = match file.try_lock() {
        Ok(()) => None,
        Err(TryLockError::Error(cause)) => {
            Some(format!("the output can't be locked, so start no second pistar on it: {cause}"))
        }
        Err(TryLockError::WouldBlock) => bail!(
            "another pistar is writing {}\nhint: wait for it or stop it, or choose another [[output]]",
            output.display()
        ),
    };
    Ok(Lock { file, warning })
}

/// Whether a process holds that lock. One that tries to take it in the same instant would fail.
pub fn is_locked(path: &Path) -> bool {
    File::open(path).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Tells whether files have changed. It is no defence against forgery.
pub fn fingerprint(files: &[PathBuf]) -> Result<String> {
    let mut hasher = Xxh3::new();
    for path in files {
        let unreadable = || format!("can't read {}", path.display());
        let mut reader = BufReader::with_capacity(1 << 20, File::open(path).with_context(unreadable)?);
        while let bytes @ [_, ..] = reader.fill_buf().with_context(unreadable)? {
            hasher.update(bytes);
            let length = bytes.len();
            reader.consume(length);
        }
    }
    Ok(format!("xxh3:{:032x}", hasher.digest128()))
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
