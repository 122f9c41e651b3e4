//! Single requests to the hub.
//!
//! The `hf-hub` crate doesn't check a file against its hash, so it is not used.

use std::time::Duration;

use ureq::http::Response;
use ureq::typestate::WithoutBody;
use ureq::{Agent, Body, RequestBuilder};

use crate::environment::Environment;
use crate::hash::Hash;
use crate::http::http_agent;
use crate::http::{header, requested_wait};
use crate::retry::Failure;

const LISTING_TIMEOUT: Duration = Duration::from_secs(30);
const MOST_LISTING_BYTES: u64 = 1 << 28;
/// A mirror may fetch a whole file before it answers.
const STALL_TIMEOUT: Duration = Duration::from_secs(300);
const MOST_REDIRECTS: usize = 5;

pub(crate) struct Client<'a> {
    agent: Agent,
    environment: &'a Environment,
}

/// What the hub says of a file before it is fetched.
#[derive(Default)]
pub(crate) struct Metadata {
    pub hash: Option<Hash>,
    pub size: Option<u64>,
}

impl<'a> Client<'a> {
    pub fn new(environment: &'a Environment) -> Self {
        Self { agent: http_agent(), environment }
    }

    pub fn read(&self, url: &str) -> Result<Vec<u8>, Failure> {
        let timeout = self.environment.metadata_timeout.unwrap_or(LISTING_TIMEOUT);
        let response = self.send(self.agent.get(url), timeout)?;
        Ok(response.into_body().with_config().limit(MOST_LISTING_BYTES).read_to_vec()?)
    }

    /// Follows redirects only within the hub: the store that holds large files has tags of its own.
    pub fn metadata(&self, url: &str) -> Result<Metadata, Failure> {
        let timeout = self.environment.metadata_timeout.unwrap_or(STALL_TIMEOUT);
        let origin: Vec<&str> = url.split('/').take(3).collect();
        let mut url = url.to_owned();
        for _ in 0..MOST_REDIRECTS {
            let response = self.send(self.agent.head(&url).config().max_redirects(0).build(), timeout)?;
            let number = |name: &str| header(&response, name)?.parse().ok();
            let linked = header(&response, "x-linked-etag");
            if !response.status().is_redirection() {
                let hash = linked.or(header(&response, "etag")).and_then(Hash::from_etag);
                return Ok(Metadata { hash, size: number("x-linked-size").or(number("content-length")) });
            }
            match header(&response, "location") {
                Some(path) if path.starts_with('/') && linked.is_none() => url = origin.join("/") + path,
                _ => {
                    return Ok(Metadata {
                        hash: linked.and_then(Hash::from_etag),
                        size: number("x-linked-size"),
                    });
                }
            }
        }
        Ok(Metadata::default())
    }

    /// Asks for the file from the byte `start` on. Gives the byte at which the body really starts.
    pub fn open(&self, url: &str, start: u64) -> Result<(u64, Body), Failure> {
        let mut request = self.agent.get(url);
        if start > 0 {
            request = request.header("Range", format!("bytes={start}-"));
        }
        match self.send(request, self.environment.download_timeout.unwrap_or(STALL_TIMEOUT)) {
            Err(Failure::Status { status: 416, .. }) if start > 0 => self.open(url, 0),
            Ok(response) if response.status() == 206 => Ok((start, response.into_body())),
            response => Ok((0, response?.into_body())),
        }
    }

    fn send(
        &self,
        request: RequestBuilder<WithoutBody>,
        timeout: Duration,
    ) -> Result<Response<Body>, Failure> {
        let mut request =
            request.config().http_status_as_error(false).timeout_per_read(Some(timeout)).build();
        if let Some(token) = &self.environment.token {
            request = request.header("Authorization", format!("Bearer {}", token.secret));
        }
        let response = request.call()?;
        match response.status().as_u16() {
            status @ 400.. => Err(Failure::Status { status, retry_after: requested_wait(&response) }),
            _ => Ok(response),
        }
    }
}
