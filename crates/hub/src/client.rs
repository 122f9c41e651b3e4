//! Requests to the hub.
//!
//! `hf_hub`'s own blocking client can't be given the system's certificates or a time-out.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::time::Duration;

use ureq::{Agent, Body};

use crate::environment;
use crate::http::http_agent;
use crate::progress::{Download, Listener};

const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_LISTING_BYTES: u64 = 1 << 28;
/// A mirror may fetch a whole file before it sends the first byte.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
const CHUNK_BYTES: usize = 1 << 16;

pub(crate) struct Client {
    agent: Agent,
    pub endpoint: String,
    pub token: Option<String>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Request(#[from] ureq::Error),
    #[error(transparent)]
    Transfer(#[from] io::Error),
}

impl Client {
    pub fn from_environment() -> Self {
        Self { agent: http_agent(), endpoint: environment::endpoint(), token: environment::token() }
    }

    pub fn read(&self, url: &str) -> Result<Vec<u8>, ureq::Error> {
        self.get(url, Some(LISTING_TIMEOUT))?.with_config().limit(MOST_LISTING_BYTES).read_to_vec()
    }

    /// The file appears whole or not at all.
    pub fn download(&self, url: &str, path: &Path, listener: Listener) -> Result<(), Failure> {
        let body = self.get(url, None)?;
        let saved = save(body, path, listener);
        listener(Download::FileFinished);
        Ok(saved?)
    }

    fn get(&self, url: &str, timeout: Option<Duration>) -> Result<Body, ureq::Error> {
        let config = self.agent.get(url).config();
        let mut request = config.timeout_global(timeout).timeout_per_read(Some(STALL_TIMEOUT)).build();
        if let Some(token) = &self.token {
            request = request.header("Authorization", format!("Bearer {}", token.trim()));
        }
        Ok(request.call()?.into_body())
    }
}

fn save(body: Body, path: &Path, listener: Listener) -> io::Result<()> {
    let file = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
    let total = body.content_length().unwrap_or(0);
    let folder = path.parent().unwrap_or(path);
    let mut done = 0;
    listener(Download::Progress { file: file.clone(), done, total });

    fs::create_dir_all(folder)?;
    // Made by `create_new` to have a plain file's permissions, since caches are often shared.
    let mut partial = tempfile::Builder::new().make_in(folder, |path| File::create_new(path))?;
    let mut reader = body.into_reader();
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        let length = match reader.read(&mut chunk) {
            Ok(0) => break,
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            length => length?,
        };
        partial.write_all(&chunk[..length])?;
        done += length as u64;
        listener(Download::Progress { file: file.clone(), done, total });
    }
    partial.persist(path)?;
    Ok(())
}
