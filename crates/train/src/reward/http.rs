//! Posting JSON to a server that may be slow, busy or briefly down.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use serde_json::Value;
use ureq::Agent;
use ureq::http::{StatusCode, Uri};

use crate::events::Observers;

/// The pauses before each further try.
const PAUSES: [Duration; 3] = [Duration::from_millis(500), Duration::from_secs(1), Duration::from_secs(2)];
/// For a server that limits its rate and doesn't say for how long.
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const PROBE_TIMEOUT: Duration = Duration::from_secs(10);
const SHOWN_CHARACTERS: usize = 300;

/// Any number of threads may post at once. When the server asks one to wait, they all do.
pub struct Endpoint {
    url: Uri,
    key: Option<String>,
    agent: Agent,
    /// For one request, and for all the waiting before it.
    timeout: Duration,
    pause: Mutex<Pause>,
    /// Told of each further try.
    observers: Observers,
}

struct Pause {
    until: Instant,
    has_been_announced: bool,
}

enum Failure {
    /// With how long the server asks to be left alone, if it says.
    Busy(String, Option<Duration>),
    Transient(String),
    Lasting(String),
}

impl Endpoint {
    pub fn new(url: &str, key: Option<String>, timeout: Duration, observers: Observers) -> Result<Self> {
        let url = url.parse().map_err(|cause| anyhow!("that is not a URL: {cause}\nhint: correct it"))?;
        let pause = Mutex::new(Pause { until: Instant::now(), has_been_announced: false });
        Ok(Self { url, key, agent: pistar_hub::http_agent(), timeout, pause, observers })
    }

    /// Without the password or query that the URL may have.
    pub fn name(&self) -> String {
        let host = self.url.authority().and_then(|all| all.as_str().rsplit('@').next());
        format!("{}://{}{}", self.url.scheme_str().unwrap_or("http"), host.unwrap_or(""), self.url.path())
    }

    /// Any answer will do, so nothing is asked that might cost money.
    pub fn require_reachable(&self) -> Result<()> {
        let request = self.agent.get(&self.url).config().timeout_global(Some(PROBE_TIMEOUT));
        match request.http_status_as_error(false).build().call() {
            Ok(_) | Err(ureq::Error::Timeout(ureq::Timeout::Global)) => Ok(()),
            Err(cause) => {
                bail!(
                    "{} can't be reached: {cause}\nhint: start the server, or correct its address",
                    self.name()
                )
            }
        }
    }

    pub fn post(&self, request: &Value) -> Result<String> {
        let request = request.to_string();
        let began = Instant::now();
        let mut pauses = PAUSES.into_iter();
        let mut backoff = PAUSES[0];
        loop {
            self.wait_out_pause();
            let cause = match self.post_once(&request) {
                Ok(text) => return Ok(text),
                Err(Failure::Busy(cause, asked)) => {
                    let wait = asked.filter(|wait| !wait.is_zero()).unwrap_or(backoff);
                    backoff = LONGEST_BACKOFF.min(2 * backoff);
                    if began.elapsed().saturating_add(wait) <= self.timeout {
                        self.pause_for(wait);
                        continue;
                    }
                    format!(
                        "{cause}, and would take longer than {} s to serve a request",
                        self.timeout.as_secs()
                    )
                }
                Err(Failure::Transient(cause)) => {
                    if let Some(pause) = pauses.next() {
                        self.observers.warn(format_args!("{}: {cause}; trying again", self.name()));
                        std::thread::sleep(pause);
                        continue;
                    }
                    cause
                }
                Err(Failure::Lasting(cause)) => {
                    bail!("{cause}\nhint: check the address, and any model name and key")
                }
            };
            bail!("{cause}\nhint: check the server and its address, or raise [[reward_timeout]]");
        }
    }

    fn post_once(&self, request: &str) -> Result<String, Failure> {
        let broken = |cause: ureq::Error| Failure::Transient(cause.to_string());
        let config = self.agent.post(&self.url).config().timeout_global(Some(self.timeout));
        let mut post = config.http_status_as_error(false).build().content_type("application/json");
        if let Some(key) = &self.key {
            post = post.header("Authorization", format!("Bearer {key}"));
        }
        let mut response = post.send(request).map_err(broken)?;
        let status = response.status();
        let text = self.without_key(response.body_mut().read_to_string().map_err(broken)?);
        if status.is_success() {
            return Ok(text);
        }
        let cause = format!("it answered {status}: {}", start_of(&text));
        let asked = pistar_hub::requested_wait(&response);
        let is_transient = status.is_server_error() || status == StatusCode::REQUEST_TIMEOUT;
        Err(if status == StatusCode::TOO_MANY_REQUESTS || (is_transient && asked.is_some()) {
            Failure::Busy(cause, asked)
        } else if is_transient {
            Failure::Transient(cause)
        } else {
            Failure::Lasting(cause)
        })
    }

    /// Some servers repeat the key that they refuse. A very short one is a placeholder, and might be part of a verdict.
    fn without_key(&self, text: String) -> String {
        match self.key.as_deref().filter(|key| key.len() > 5) {
            Some(key) => text.replace(key, "(the key)"),
            None => text,
        }
    }

    fn pause_for(&self, wait: Duration) {
        let mut pause = self.pause();
        pause.until = pause.until.max(Instant::now() + wait);
        if !std::mem::replace(&mut pause.has_been_announced, true) {
            self.observers.warn(format_args!("{} limits its rate, so requests wait for it", self.name()));
        }
    }

    fn wait_out_pause(&self) {
        let time_left = || self.pause().until.checked_duration_since(Instant::now());
        while let Some(wait) = time_left() {
            std::thread::sleep(wait);
        }
    }

    fn pause(&self) -> MutexGuard<'_, Pause> {
        self.pause.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Enough of what a server said to recognise it by.
pub fn start_of(text: &str) -> String {
    text.trim().chars().take(SHOWN_CHARACTERS).collect()
}
