//! The Hugging Face hub, and the cache of it that Python's libraries use.
//!
//! `hf_hub` knows the cache. Its own blocking client can't be given the system's certificates or a
//! time-out, so the two kinds of request are made here.

pub mod dataset;
pub mod model;

use std::path::{Component, Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::{Cache, CacheRepo, Repo, RepoType};
use indicatif::{DecimalBytes, ProgressBar, ProgressFinish, ProgressStyle};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use ureq::{Agent, Body};

use crate::terminal::note;

const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
/// A mirror may fetch a whole file before it sends the first byte.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
/// Where no bar can be drawn, a file of this size gets a line.
const NOTABLE_BYTES: u64 = 10_000_000;
/// Beside a data set's snapshots, so that its splits can be told apart offline.
const LISTINGS: &str = "pistar-listings";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Model,
    Dataset,
}

pub struct Repository {
    kind: Kind,
    pub name: String,
    revision: String,
}

#[derive(Deserialize, Serialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
    /// False, or how access is granted.
    #[serde(default)]
    gated: Value,
    #[serde(default, rename = "cardData")]
    card: Value,
}

#[derive(Deserialize, Serialize)]
struct Sibling {
    rfilename: String,
}

/// One commit of a repository, and its folder in the cache.
struct Snapshot<'a> {
    repository: &'a Repository,
    hub: Hub,
    listing: Listing,
    folder: PathBuf,
}

impl Repository {
    /// `name` or `owner/name`, by the hub's rules, and perhaps `@revision`.
    pub fn named(kind: Kind, text: &str) -> Option<Self> {
        let (name, revision) = text.split_once('@').unwrap_or((text, "main"));
        let is_part = |part: &str| {
            part.starts_with(|first: char| first.is_ascii_alphanumeric())
                && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let is_sound =
            name.split('/').count() <= 2 && name.split('/').chain(revision.split('/')).all(is_part);
        is_sound.then(|| Self { kind, name: name.into(), revision: revision.into() })
    }

    /// `runs/sfr` has the form of a hub name, but beside a folder called `runs` it is a slip of the finger.
    pub fn owner_is_a_folder_in(&self, base: &Path) -> bool {
        self.name.split_once('/').is_some_and(|(owner, _)| base.join(owner).is_dir())
    }

    fn repo(&self) -> Repo {
        let kind = if self.kind == Kind::Model { RepoType::Model } else { RepoType::Dataset };
        Repo::with_revision(self.name.clone(), kind, self.revision.clone())
    }

    fn in_cache(&self) -> CacheRepo {
        cache().repo(self.repo())
    }

    fn root(&self) -> PathBuf {
        cache().path().join(self.repo().folder_name())
    }

    /// The revision's folder, however much of it is there.
    fn cached(&self) -> Option<PathBuf> {
        let commit = fs::read_to_string(self.root().join("refs").join(&self.revision))
            .unwrap_or(self.revision.clone());
        Some(self.in_cache().pointer_path(commit.trim())).filter(|folder| folder.is_dir())
    }

    fn cached_listing(&self) -> Option<(PathBuf, Listing)> {
        let folder = self.cached()?;
        let bytes = fs::read(self.root().join(LISTINGS).join(folder.file_name()?)).ok()?;
        Some((folder, serde_json::from_slice(&bytes).ok()?))
    }

    fn list(&self) -> Result<Snapshot<'_>> {
        let (name, is_on) =
            (&self.name, |value: String| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()));
        let (local, remote, api) = match self.kind {
            Kind::Model => ("a folder", "model", "models"),
            Kind::Dataset => ("a file", "data set", "datasets"),
        };
        ensure!(
            !variable("HF_HUB_OFFLINE").is_some_and(is_on),
            "{name} is neither {local} nor in the cache at {}, and HF_HUB_OFFLINE is set\n\
             hint: check the name, or unset HF_HUB_OFFLINE to download it",
            cache().path().display()
        );
        let hub = Hub::new();
        let (endpoint, revision) = (&hub.endpoint, self.revision.replace('/', "%2F"));
        let body =
            hub.get(&format!("{endpoint}/api/{api}/{name}/revision/{revision}"), Some(LISTING_TIMEOUT));
        let body =
            body.and_then(|mut body| body.with_config().limit(1 << 28).read_to_vec()).map_err(|cause| {
                let problem = match cause {
                    ureq::Error::StatusCode(401 | 403 | 404) if self.revision == "main" => {
                        format!("has no such {remote}")
                    }
                    ureq::Error::StatusCode(401 | 403 | 404) => {
                        format!("has no such {remote} with the revision {}", self.revision)
                    }
                    _ => "can't be reached".into(),
                };
                anyhow!(
                    "{name} is not {local}, and the hub at {endpoint} {problem} ({cause})\nhint: {}",
                    remedy(Some(&cause))
                )
            })?;
        let listing =
            serde_json::from_slice(&body).ok().filter(|listing: &Listing| stays_inside(&listing.sha));
        let listing = listing
            .with_context(|| format!("{endpoint} doesn't answer as the hub does\nhint: check HF_ENDPOINT"))?;
        note("download", format_args!("{name}, into {}", cache().path().display()));
        Ok(Snapshot { repository: self, folder: self.in_cache().pointer_path(&listing.sha), hub, listing })
    }
}

impl Listing {
    fn files(&self) -> impl Iterator<Item = &str> {
        self.siblings.iter().map(|sibling| sibling.rfilename.as_str()).filter(|file| stays_inside(file))
    }
}

impl Snapshot<'_> {
    fn has(&self, file: &str) -> bool {
        self.listing.files().any(|listed| listed == file)
    }

    fn fetch(&self, file: &str) -> Result<()> {
        let Repository { kind, name, .. } = self.repository;
        let page =
            format!("{}/{}{name}", self.hub.endpoint, if *kind == Kind::Dataset { "datasets/" } else { "" });
        let url =
            format!("{page}/resolve/{}/{}", self.listing.sha, utf8_percent_encode(file, UNSAFE_IN_A_PATH));
        self.hub.fetch(&url, &self.folder.join(file)).map_err(|cause| match cause.downcast_ref() {
            Some(ureq::Error::StatusCode(401 | 403)) if self.listing.gated.is_string() => {
                let token = if self.hub.token.is_some() { "use that account's token" } else { "set HF_TOKEN to your token" };
                anyhow!("{name} is gated: its owner lets in only those who ask\nhint: accept its terms at {page}, and {token}")
            }
            error => anyhow!("can't download {file} of {name}: {cause:#}\nhint: {}", remedy(error)),
        })
    }

    fn keep_listing(&self) -> Result<()> {
        let folder = self.repository.root().join(LISTINGS);
        let text = serde_json::to_vec(&self.listing)?;
        let written =
            fs::create_dir_all(&folder).and_then(|()| fs::write(folder.join(&self.listing.sha), text));
        written.with_context(|| format!("can't write to {}", folder.display()))
    }

    /// Points the revision at this commit.
    fn finish(self) -> Result<PathBuf> {
        let pointed = self.repository.in_cache().create_ref(&self.listing.sha);
        pointed.with_context(|| format!("can't write to {}", self.folder.display()))?;
        Ok(self.folder)
    }
}

const UNSAFE_IN_A_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> PathBuf {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = caches.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    variable("HF_HOME").map_or(caches.join("huggingface"), PathBuf::from)
}

fn cache() -> Cache {
    Cache::new(variable("HF_HUB_CACHE").map_or(home().join("hub"), PathBuf::from))
}

/// For names from the hub that become paths.
fn stays_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

fn remedy(error: Option<&ureq::Error>) -> &'static str {
    match error {
        Some(ureq::Error::StatusCode(401 | 403 | 404)) => {
            "check the name; if it is private, set HF_TOKEN to a token that may read it"
        }
        Some(_) => "check the network and HF_ENDPOINT, or give a local copy",
        None => "check the network and the free disk space, and try again",
    }
}

struct Hub {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

impl Hub {
    fn new() -> Self {
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Self {
            agent: crate::http::agent(),
            endpoint: endpoint.trim_end_matches('/').into(),
            token: variable("HF_TOKEN").or_else(|| Cache::new(home().join("hub")).token()),
        }
    }

    fn get(&self, url: &str, timeout: Option<Duration>) -> Result<Body, ureq::Error> {
        let mut request = self
            .agent
            .get(url)
            .config()
            .timeout_global(timeout)
            .timeout_per_read(Some(STALL_TIMEOUT))
            .build();
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        Ok(request.call()?.into_body())
    }

    /// The file appears whole or not at all.
    fn fetch(&self, url: &str, path: &Path) -> Result<()> {
        let (Some(folder), Some(file), false) = (path.parent(), path.file_name(), path.is_file()) else {
            return Ok(());
        };
        let body = self.get(url, None)?;
        let (size, template) = (
            body.content_length().unwrap_or(0),
            "           {msg} {bar:20} {bytes}/{total_bytes}, {eta} left",
        );
        let bar = ProgressBar::new(size)
            .with_style(ProgressStyle::with_template(template)?)
            .with_message(file.display().to_string())
            .with_finish(ProgressFinish::AndClear);
        if bar.is_hidden() && size >= NOTABLE_BYTES {
            note("", format_args!("{}, {}", file.display(), DecimalBytes(size)));
        }
        fs::create_dir_all(folder)?;
        // Made by `create_new` to have a plain file's permissions, since caches are often shared.
        let mut partial = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        io::copy(&mut bar.wrap_read(body.into_reader()), &mut partial)?;
        partial.persist(path)?;
        Ok(())
    }
}
