//! One commit of a repository, and its folder in the cache.

use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::client::{Client, Failure};
use crate::environment;
use crate::error::{CHECK_DISK, CHECK_NAME, CHECK_NETWORK, Error, Result};
use crate::listing::Listing;
use crate::progress::{Download, Listener};
use crate::repository::{Kind, Repository};

const UNSAFE_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

pub(crate) struct Snapshot<'a> {
    repository: &'a Repository,
    client: Client,
    listener: Listener<'a>,
    pub listing: Listing,
    pub folder: PathBuf,
}

impl<'a> Snapshot<'a> {
    /// Asks the hub which commit the repository's revision is, and which files that has.
    pub fn list(repository: &'a Repository, listener: Listener<'a>) -> Result<Self> {
        let name = repository.name.clone();
        let cache = environment::cache().path().clone();
        if environment::is_offline() {
            return Err(Error::Offline { name, kind: repository.kind, cache });
        }
        let client = Client::from_environment();
        let listing = request_listing(&client, repository)?;
        listener(Download::Started { repository: name, cache });
        let folder = repository.in_cache().pointer_path(&listing.sha);
        Ok(Self { repository, client, listener, listing, folder })
    }

    /// Does nothing if the file is there already.
    pub fn fetch(&self, file: &str) -> Result<()> {
        let path = self.folder.join(file);
        if path.is_file() {
            return Ok(());
        }
        let encoded = utf8_percent_encode(file, UNSAFE_IN_A_PATH);
        let url = format!("{}/resolve/{}/{encoded}", self.page(), self.listing.sha);
        self.client.download(&url, &path, self.listener).map_err(|failure| self.explain(file, failure))
    }

    /// Points the revision at this commit.
    pub fn finish(self) -> Result<PathBuf> {
        match self.repository.in_cache().create_ref(&self.listing.sha) {
            Ok(()) => Ok(self.folder),
            Err(cause) => Err(Error::Write { folder: self.folder, cause }),
        }
    }

    fn page(&self) -> String {
        let section = match self.repository.kind {
            Kind::Model => "",
            Kind::Dataset => "datasets/",
        };
        format!("{}/{section}{}", self.client.endpoint, self.repository.name)
    }

    fn explain(&self, file: &str, failure: Failure) -> Error {
        let name = self.repository.name.clone();
        let remedy = match failure {
            Failure::Request(ureq::Error::StatusCode(401 | 403)) if self.listing.gated.is_string() => {
                return Error::Gated { name, page: self.page(), has_token: self.client.token.is_some() };
            }
            Failure::Request(ureq::Error::StatusCode(401 | 403 | 404)) => CHECK_NAME,
            Failure::Request(_) => CHECK_NETWORK,
            Failure::Transfer(_) => CHECK_DISK,
        };
        Error::Download { name, file: file.into(), cause: failure.to_string(), remedy }
    }
}

fn request_listing(client: &Client, repository: &Repository) -> Result<Listing> {
    let Repository { kind, name, revision } = repository.clone();
    let endpoint = client.endpoint.clone();
    let section = match kind {
        Kind::Model => "models",
        Kind::Dataset => "datasets",
    };
    let url = format!("{endpoint}/api/{section}/{name}/revision/{}", revision.replace('/', "%2F"));
    match client.read(&url) {
        Ok(bytes) => Listing::parse(&bytes).ok_or(Error::NotAHub { endpoint }),
        Err(cause @ ureq::Error::StatusCode(401 | 403 | 404)) => {
            Err(Error::NotFound { name, kind, revision, endpoint, cause: cause.to_string() })
        }
        Err(cause) => Err(Error::Unreachable { name, kind, endpoint, cause: cause.to_string() }),
    }
}
