//! One commit of a repository, and the fetching of its files into the cache.

use std::cell::Cell;
use std::fs;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::cache::{Cache, temporary_beside};
use crate::client::Client;
use crate::error::{Error, Result};
use crate::hash;
use crate::listing::Listing;
use crate::progress::{Download, Listener};
use crate::repository::Repository;
use crate::retry::{Failure, with_retries};
use crate::transfer::Transfer;

const UNSAFE_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(crate) struct Snapshot<'a> {
    repository: &'a Repository,
    client: Client<'a>,
    cache: Cache<'a>,
    listener: Listener<'a>,
    has_started: Cell<bool>,
    has_warned_of_hashes: Cell<bool>,
    pub listing: Listing,
    pub folder: PathBuf,
}

impl<'a> Snapshot<'a> {
    /// Has `fetch` get its files from `cached_commit`. If there is none, or it lacks them, they come from the
    /// commit that the revision is at now.
    pub fn fill<T>(
        repository: &'a Repository,
        cached_commit: Option<&str>,
        listener: Listener<'a>,
        fetch: impl Fn(&Snapshot) -> Result<T>,
    ) -> Result<T> {
        let fill_from = |listing: Listing| {
            let snapshot = Snapshot::new(repository, listing, listener);
            let fetched = fetch(&snapshot)?;
            // A cache that already had the files may be read-only.
            match snapshot.cache.record(&snapshot.listing) {
                Err(cause) if snapshot.has_started.get() => {
                    Err(Error::Write { folder: snapshot.cache.root, cause })
                }
                _ => Ok(fetched),
            }
        };
        if let Some(commit) = cached_commit {
            let saved = Cache::of(repository).listing(commit);
            match saved.map_or_else(|| request_listing(repository, commit, listener), Ok).and_then(fill_from)
            {
                Err(error) if error.is_absence() && repository.environment.offline.is_none() => {}
                outcome => return outcome,
            }
        }
        fill_from(request_listing(repository, &repository.revision, listener)?)
    }

    fn new(repository: &'a Repository, listing: Listing, listener: Listener<'a>) -> Self {
        let cache = Cache::of(repository);
        Self {
            repository,
            client: Client::new(&repository.environment),
            folder: cache.snapshot(&listing.sha),
            cache,
            listener,
            has_started: Cell::new(false),
            has_warned_of_hashes: Cell::new(false),
            listing,
        }
    }

    /// Does nothing if the file is there already.
    pub fn fetch(&self, file: &str) -> Result<()> {
        if self.folder.join(file).is_file() {
            return Ok(());
        }
        let environment = &self.repository.environment;
        let name = self.repository.name.clone();
        let cache = environment.cache.clone();
        if let Some(variable) = environment.offline {
            return Err(Error::Incomplete { name, file: file.into(), cache, variable });
        }
        if !self.has_started.replace(true) {
            (self.listener)(Download::Started { repository: name, cache });
            for warning in &environment.warnings {
                self.warn(warning.clone());
            }
        }
        self.download(file).map_err(|failure| self.explain(file, failure))
    }

    fn download(&self, file: &str) -> Result<(), Failure> {
        let encoded = utf8_percent_encode(file, UNSAFE_IN_A_PATH);
        let url = format!("{}/resolve/{}/{encoded}", self.repository.page(), self.listing.sha);
        let metadata = with_retries(file, self.listener, || self.client.metadata(&url))?;
        let name = match &metadata.hash {
            Some(hash) => hash.digits().to_owned(),
            None => {
                if !self.has_warned_of_hashes.replace(true) {
                    self.warn(format!(
                        "the hub gives no hash for {file}, so such files are checked only by size"
                    ));
                }
                hash::of_text(&format!("{}/{file}", self.listing.sha))
            }
        };

        // Whoever has the lock first fetches the blob, and the others then find it there.
        let lock = self.cache.lock_file(&name)?;
        let is_locked = lock.lock().is_ok();
        let blob = self.cache.blob(&name);
        if !blob.is_file() {
            fs::create_dir_all(self.cache.blob(""))?;
            // Without the lock, which some network file systems lack, a partial file can't be shared.
            let private = if is_locked { None } else { Some(temporary_beside(&blob)?) };
            let shared = blob.with_extension("incomplete");
            let partial = private.as_ref().map_or(shared.as_path(), |file| file.path());
            let listener: Listener = &|event| {
                if self.repository.environment.reports_progress || matches!(event, Download::Warning(_)) {
                    (self.listener)(event);
                }
            };
            Transfer { client: &self.client, url: &url, file, metadata: &metadata, listener }
                .run(partial, &blob)?;
        }
        Ok(self.cache.place(&name, &self.listing.sha, file)?)
    }

    fn warn(&self, warning: String) {
        (self.listener)(Download::Warning(warning));
    }

    fn explain(&self, file: &str, failure: Failure) -> Error {
        let name = self.repository.name.clone();
        let has_token = self.repository.environment.token.is_some();
        match failure {
            // With a token, 401 means that the token is bad, and 403 that its owner hasn't been let in.
            Failure::Status { status: status @ (401 | 403), .. }
                if self.listing.gated.is_string() && (status == 403 || !has_token) =>
            {
                Error::Gated { name, page: self.repository.page(), has_token }
            }
            Failure::Status { status: 404, .. } => Error::FileNotFound { name, file: file.into() },
            Failure::Disk(cause) => Error::Write { folder: self.cache.root.clone(), cause },
            failure => token_error(self.repository, &failure).unwrap_or_else(|| Error::Download {
                name,
                file: file.into(),
                cause: failure.to_string(),
            }),
        }
    }
}

/// Asks the hub which commit a revision is at, and which files that has.
fn request_listing(repository: &Repository, revision: &str, listener: Listener) -> Result<Listing> {
    let environment = &repository.environment;
    let name = repository.name.clone();
    let kind = repository.kind;
    if let Some(variable) = environment.offline {
        return Err(Error::Offline { name, kind, cache: environment.cache.clone(), variable });
    }
    let endpoint = environment.endpoint.clone();
    let url = format!("{endpoint}/api/{}/{name}/revision/{}", kind.plural(), revision.replace('/', "%2F"));
    let client = Client::new(environment);
    let failure = match with_retries(&name, listener, || client.read(&url)) {
        Ok(bytes) => return Listing::parse(&bytes).ok_or(Error::NotAHub { endpoint }),
        Err(failure) => failure,
    };
    let cause = failure.to_string();
    Err(token_error(repository, &failure).unwrap_or_else(|| match failure {
        Failure::Status { status: 403 | 404, .. } => {
            Error::NotFound { name, kind, revision: revision.into(), endpoint, cause }
        }
        _ => Error::Unreachable { name, kind, endpoint, cause },
    }))
}

fn token_error(repository: &Repository, failure: &Failure) -> Option<Error> {
    let name = repository.name.clone();
    let endpoint = repository.environment.endpoint.clone();
    match (failure, &repository.environment.token) {
        (&Failure::Status { status: status @ (401 | 403), .. }, Some(token)) => {
            Some(Error::TokenRefused { name, endpoint, place: token.source.clone(), status })
        }
        // So as not to reveal private names, the hub also answers this for one that doesn't exist.
        (Failure::Status { status: 401, .. }, None) => {
            Some(Error::NoToken { name, kind: repository.kind, endpoint })
        }
        _ => None,
    }
}
