//! A repository's part of the cache, in huggingface_hub's layout:
//!
//! ```text
//! models--owner--name/refs/REVISION           the commit that a branch or tag was at
//!                     blobs/HASH              a file's contents
//!                     snapshots/COMMIT/FILE   a link to its blob
//!                     .no_exist/COMMIT/FILE   Python's mark for a file that the commit doesn't have
//!                     pistar-listings/COMMIT  which files the commit has
//! .locks/models--owner--name/HASH.lock
//! ```

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use crate::listing::Listing;
use crate::repository::Repository;

const LISTINGS: &str = "pistar-listings";

pub(crate) struct Cache<'a> {
    repository: &'a Repository,
    pub root: PathBuf,
    locks: PathBuf,
}

impl<'a> Cache<'a> {
    pub fn of(repository: &'a Repository) -> Self {
        let folder = format!("{}--{}", repository.kind.plural(), repository.name.replace('/', "--"));
        let cache = &repository.environment.cache;
        Self { repository, root: cache.join(&folder), locks: cache.join(".locks").join(folder) }
    }

    /// The revision's commit, if any of it is in the cache.
    pub fn commit(&self) -> Option<String> {
        let commit = fs::read_to_string(self.reference()).unwrap_or(self.repository.revision.clone());
        let commit = commit.trim();
        (!commit.is_empty() && self.snapshot(commit).is_dir()).then(|| commit.into())
    }

    pub fn snapshot(&self, commit: &str) -> PathBuf {
        self.root.join("snapshots").join(commit)
    }

    pub fn blob(&self, name: &str) -> PathBuf {
        self.root.join("blobs").join(name)
    }

    pub fn listing(&self, commit: &str) -> Option<Listing> {
        Listing::parse(&fs::read(self.root.join(LISTINGS).join(commit)).ok()?)
    }

    pub fn is_known_to_be_absent(&self, commit: &str, file: &str) -> bool {
        self.root.join(".no_exist").join(commit).join(file).is_file()
    }

    /// Keeps the listing, and points the revision at its commit.
    pub fn record(&self, listing: &Listing) -> io::Result<()> {
        write_whole(&self.root.join(LISTINGS).join(&listing.sha), &serde_json::to_vec(listing)?)?;
        if self.repository.revision == listing.sha {
            return Ok(());
        }
        write_whole(&self.reference(), listing.sha.as_bytes())
    }

    /// The file on which Python's libraries take `flock` while they fetch the blob.
    pub fn lock_file(&self, blob: &str) -> io::Result<File> {
        fs::create_dir_all(&self.locks)?;
        let path = self.locks.join(format!("{blob}.lock"));
        // In a shared cache it may belong to another user, and reading is enough to lock it.
        File::options()
            .create(true)
            .append(true)
            .open(&path)
            .or_else(|error| File::open(&path).or(Err(error)))
    }

    /// Makes a blob one of a snapshot's files.
    pub fn place(&self, blob: &str, commit: &str, file: &str) -> io::Result<()> {
        let path = self.snapshot(commit).join(file);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        if path.is_symlink() && !path.exists() {
            fs::remove_file(&path)?;
        }
        // The link is relative, so that the cache can be moved.
        let to_root = "../".repeat(Path::new(file).components().count() + 1);
        let target = format!("{to_root}blobs/{blob}");
        if self.repository.environment.uses_symlinks && symlink(target, &path).is_ok() || path.is_file() {
            return Ok(());
        }
        // Another snapshot may link to the blob, so it stays.
        let mut copy = temporary_beside(&path)?;
        io::copy(&mut File::open(self.blob(blob))?, &mut copy)?;
        copy.persist(path)?;
        Ok(())
    }

    fn reference(&self) -> PathBuf {
        self.root.join("refs").join(&self.repository.revision)
    }
}

/// Another rank that reads the file meanwhile finds the old contents or the new.
fn write_whole(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = temporary_beside(path)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}

pub(crate) fn temporary_beside(path: &Path) -> io::Result<tempfile::NamedTempFile> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder)?;
    // Made by `create_new` to have a plain file's permissions, since caches are often shared.
    tempfile::Builder::new().make_in(folder, |path| File::create_new(path))
}
