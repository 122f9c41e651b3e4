//! The environment variables that huggingface_hub reads, with its order of precedence.

use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt, fs};

/// Looks up a variable by its name.
pub(crate) type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

#[derive(Clone, Debug)]
pub(crate) struct Environment {
    pub cache: PathBuf,
    pub endpoint: String,
    pub token: Option<Token>,
    /// The variable that forbids requests, if one does.
    pub offline: Option<&'static str>,
    pub metadata_timeout: Option<Duration>,
    pub download_timeout: Option<Duration>,
    pub uses_symlinks: bool,
    pub reports_progress: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Token {
    pub secret: String,
    /// The variable or file that holds it.
    pub source: String,
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the token in {}", self.source)
    }
}

impl Environment {
    pub fn read(variables: Variables, is_for_a_dataset: bool) -> Self {
        let get = |name: &str| variables(name).filter(|value| !value.trim().is_empty());
        let first_set = |names: &[&'static str]| names.iter().copied().find(|name| get(name).is_some());
        let is_on = |name: &str| {
            get(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.to_lowercase().as_str()))
        };
        let user_home = get("HOME").or_else(|| Some(env::home_dir()?.to_string_lossy().into()));
        let path = |name: &str| {
            let value = get(name)?;
            Some(PathBuf::from(&*shellexpand::full_with_context_no_errors(
                &value,
                || user_home.as_ref(),
                get,
            )))
        };

        let user_caches = PathBuf::from(user_home.clone().unwrap_or_default()).join(".cache");
        let user_caches = path("XDG_CACHE_HOME").unwrap_or(user_caches);
        let home = path("HF_HOME").unwrap_or(user_caches.join("huggingface"));
        let cache = first_set(&["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"]).and_then(path);

        let token = match first_set(&["HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"]) {
            _ if is_on("HF_HUB_DISABLE_IMPLICIT_TOKEN") => None,
            Some(name) => get(name).and_then(|secret| Token::new(&secret, name.into())),
            None => {
                let file = path("HF_TOKEN_PATH").unwrap_or(home.join("token"));
                let secret = fs::read_to_string(&file).unwrap_or_default();
                Token::new(&secret, file.display().to_string())
            }
        };

        let mut offline = first_set(&["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"]).filter(|name| is_on(name));
        if is_for_a_dataset && is_on("HF_DATASETS_OFFLINE") {
            offline = Some("HF_DATASETS_OFFLINE");
        }

        let mut warnings = Vec::new();
        let mut seconds = |name: &str| {
            let value = get(name)?;
            let seconds = value.trim().parse::<u32>().ok();
            if seconds.is_none() {
                warnings
                    .push(format!("{name} is `{value}`, not a whole number of seconds, so it is ignored"));
            }
            seconds.filter(|&seconds| seconds > 0).map(|seconds| Duration::from_secs(seconds.into()))
        };

        let endpoint = get("HF_ENDPOINT").unwrap_or("https://huggingface.co".into());
        Self {
            cache: cache.unwrap_or(home.join("hub")),
            endpoint: endpoint.trim_end_matches('/').into(),
            token,
            offline,
            metadata_timeout: seconds("HF_HUB_ETAG_TIMEOUT"),
            download_timeout: seconds("HF_HUB_DOWNLOAD_TIMEOUT"),
            uses_symlinks: !is_on("HF_HUB_DISABLE_SYMLINKS"),
            reports_progress: !is_on("HF_HUB_DISABLE_PROGRESS_BARS"),
            warnings,
        }
    }
}

impl Token {
    fn new(secret: &str, source: String) -> Option<Self> {
        let secret = secret.trim();
        (!secret.is_empty()).then(|| Self { secret: secret.into(), source })
    }
}
