//! Models from the Hugging Face hub, in the cache that Python's libraries use.
//!
//! `hf_hub` knows the cache. Its own blocking client can't be given the system's certificates or a
//! time-out, so the two kinds of request are made here.

use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use hf_hub::Cache;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use pistar_data::Tokenizer;
use pistar_model::{AdapterConfig, Checkpoint, Config};
use serde::Deserialize;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

use crate::terminal::note;

const CONFIG: &str = "config.json";
const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
/// A mirror may fetch a whole file before it sends the first byte.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);

/// A model's files other than its weights. Most are optional.
pub fn small_files() -> impl Iterator<Item = &'static str> {
    [CONFIG, "generation_config.json", AdapterConfig::FILE, AdapterConfig::REWARD_FILE]
        .into_iter()
        .chain(Tokenizer::FILES.iter().copied())
}

/// `name` or `owner/name`, by the hub's rules.
pub fn is_name(name: &str) -> bool {
    let is_part = |part: &str| {
        part.starts_with(|first: char| first.is_ascii_alphanumeric())
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
    };
    name.split('/').count() <= 2 && name.split('/').all(is_part)
}

/// The cached copy, if it is complete.
pub fn cached(name: &str) -> Option<PathBuf> {
    let repository = cache().model(name.into());
    if let Some(adapter) =
        repository.get(AdapterConfig::FILE).and(repository.get(AdapterConfig::WEIGHTS_FILE))
    {
        return adapter.parent().map(PathBuf::from);
    }
    let config = repository.get(CONFIG)?;
    let folder = config.parent()?;
    let has = |file: &str| folder.join(file).is_file();
    let has_weights =
        has(WEIGHTS) || shards(folder).is_ok_and(|shards| shards.iter().all(|shard| has(shard)));
    (has_weights && has(Tokenizer::FILES[0])).then(|| folder.into())
}

pub fn download(name: &str) -> Result<PathBuf> {
    let is_on = |value: String| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str());
    ensure!(
        !variable("HF_HUB_OFFLINE").is_some_and(is_on),
        "{name} is neither a folder nor in the cache at {}, and HF_HUB_OFFLINE is set\n\
         hint: check the name, or unset HF_HUB_OFFLINE to download it",
        cache().path().display()
    );
    let hub = Hub::new();
    let listing = hub.list(name)?;
    let has = |file: &str| listing.siblings.iter().any(|sibling| sibling.rfilename == file);
    let repository = cache().model(name.into());
    let folder = repository.pointer_path(&listing.sha);
    let fetch = |file: &str| {
        let url = format!("{}/{name}/resolve/{}/{file}", hub.endpoint, listing.sha);
        hub.fetch(&url, &folder.join(file)).map_err(|cause| {
            anyhow!("can't download {file} of {name}: {cause:#}\nhint: {}", remedy(cause.downcast_ref()))
        })
    };
    let lacks = |file| format!("{name} has no {file}\nhint: save the model to a folder with transformers");

    note("download", format_args!("{name}, into {}", cache().path().display()));
    let is_adapter = has(AdapterConfig::FILE);
    if is_adapter {
        fetch(AdapterConfig::FILE)?;
        AdapterConfig::read(&folder)?;
        ensure!(has(AdapterConfig::WEIGHTS_FILE), lacks(AdapterConfig::WEIGHTS_FILE));
    } else {
        ensure!(has(CONFIG), lacks(CONFIG));
        fetch(CONFIG)?;
        Config::read(&folder)?;
        ensure!(has(Tokenizer::FILES[0]), lacks(Tokenizer::FILES[0]));
        ensure!(has(WEIGHTS) || has(INDEX), lacks("safetensors weights"));
    }
    small_files().filter(|file| has(file)).try_for_each(fetch)?;
    // The weights come last, so a copy that has them is complete.
    if is_adapter {
        fetch(AdapterConfig::WEIGHTS_FILE)?;
    } else if has(WEIGHTS) {
        fetch(WEIGHTS)?;
    } else {
        fetch(INDEX)?;
        shards(&folder)?.iter().try_for_each(|shard| fetch(shard))?;
    }
    repository.create_ref(&listing.sha).with_context(|| format!("can't write to {}", folder.display()))?;
    Ok(folder)
}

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

fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    let shards = Checkpoint::shards(folder)?;
    ensure!(shards.iter().all(|shard| stays_inside(shard)), "{} is damaged", folder.join(INDEX).display());
    Ok(shards)
}

/// For names from the hub that become paths.
fn stays_inside(name: &str) -> bool {
    Path::new(name).components().all(|part| matches!(part, Component::Normal(_)))
}

fn remedy(error: Option<&ureq::Error>) -> &'static str {
    match error {
        Some(ureq::Error::StatusCode(401 | 403 | 404)) => {
            "check the name; for a private or gated model, set HF_TOKEN to a token that may read it"
        }
        Some(_) => "check the network and HF_ENDPOINT, or give a model's folder",
        None => "check the network and the free disk space, and try again",
    }
}

#[derive(Deserialize)]
struct Listing {
    sha: String,
    siblings: Vec<Sibling>,
}

#[derive(Deserialize)]
struct Sibling {
    rfilename: String,
}

struct Hub {
    agent: Agent,
    endpoint: String,
    token: Option<String>,
}

impl Hub {
    fn new() -> Self {
        // rustls prefers aws-lc, for its post-quantum key exchange, but that is a large C library to build.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(Arc::new(provider));
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("pistar/", env!("CARGO_PKG_VERSION")))
            .redirect_auth_headers(ureq::config::RedirectAuthHeaders::SameHost)
            .timeout_resolve(Some(CONNECT_TIMEOUT))
            .timeout_connect(Some(CONNECT_TIMEOUT))
            .timeout_per_read(Some(STALL_TIMEOUT));
        let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Self {
            agent: config.build().into(),
            endpoint: endpoint.trim_end_matches('/').into(),
            token: variable("HF_TOKEN").or_else(|| Cache::new(home().join("hub")).token()),
        }
    }

    fn get(&self, url: &str, timeout: Option<Duration>) -> Result<Body, ureq::Error> {
        let mut request = self.agent.get(url).config().timeout_global(timeout).build();
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        Ok(request.call()?.into_body())
    }

    fn list(&self, name: &str) -> Result<Listing> {
        let endpoint = &self.endpoint;
        let body = self.get(&format!("{endpoint}/api/models/{name}/revision/main"), Some(LISTING_TIMEOUT));
        let body = body.and_then(|mut body| body.read_to_vec()).map_err(|cause| {
            let problem = match cause {
                ureq::Error::StatusCode(401 | 403 | 404) => "has no such model",
                _ => "can't be reached",
            };
            let remedy = remedy(Some(&cause));
            anyhow!("{name} is not a folder, and the hub at {endpoint} {problem} ({cause})\nhint: {remedy}")
        })?;
        let listing =
            serde_json::from_slice(&body).ok().filter(|listing: &Listing| stays_inside(&listing.sha));
        listing.with_context(|| {
            format!("{endpoint} doesn't answer as a model hub does\nhint: check HF_ENDPOINT")
        })
    }

    /// The file appears whole or not at all.
    fn fetch(&self, url: &str, path: &Path) -> Result<()> {
        let (Some(folder), Some(file), false) = (path.parent(), path.file_name(), path.is_file()) else {
            return Ok(());
        };
        let body = self.get(url, None)?;
        let template = "           {msg} {bar:20} {bytes}/{total_bytes}, {eta} left";
        let bar = ProgressBar::new(body.content_length().unwrap_or(0))
            .with_style(ProgressStyle::with_template(template)?)
            .with_message(file.display().to_string())
            .with_finish(ProgressFinish::AndClear);
        fs::create_dir_all(folder)?;
        // Made by `create_new` to have a plain file's permissions, since caches are often shared.
        let mut partial = tempfile::Builder::new().make_in(folder, |path| fs::File::create_new(path))?;
        io::copy(&mut bar.wrap_read(body.into_reader()), &mut partial)?;
        partial.persist(path)?;
        Ok(())
    }
}
