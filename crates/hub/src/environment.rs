//! The environment variables that huggingface_hub reads.

use std::env;
use std::path::PathBuf;

use hf_hub::Cache;

pub(crate) fn cache() -> Cache {
    Cache::new(variable("HF_HUB_CACHE").map_or(home().join("hub"), PathBuf::from))
}

pub(crate) fn endpoint() -> String {
    let endpoint = variable("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
    endpoint.trim_end_matches('/').into()
}

pub(crate) fn token() -> Option<String> {
    variable("HF_TOKEN").or_else(|| Cache::new(home().join("hub")).token())
}

pub(crate) fn is_offline() -> bool {
    let is_on = |value: String| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str());
    variable("HF_HUB_OFFLINE").is_some_and(is_on)
}

fn home() -> PathBuf {
    let caches = variable("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = caches.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".cache"));
    variable("HF_HOME").map_or(caches.join("huggingface"), PathBuf::from)
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().filter(|value| !value.is_empty())
}
