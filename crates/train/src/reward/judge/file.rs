//! The file that describes a judge.

use std::num::NonZero;
use std::path::Path;

use anyhow::{Context, Result, bail};

use crate::config::{self, Given, Schema, Values, normalised};
use crate::settings;

const KEYS_FOR_A_SERVER: [&str; 2] = ["api_key_env", "concurrency"];

settings! {
    pub struct JudgeFile {
        /// A server that speaks OpenAI's chat protocol, as in http://localhost:8080/v1
        url: Option<String>,
        /// The server's name for the model or, without a server, a folder or a hub name
        model: String,
        /// What the judge is asked, with {prompt} and {response}, or {response_a} and {response_b}
        #[setting(prose())]
        prompt: String,
        /// The lowest and the highest score, as in [1, 10]
        #[setting(comma_separated())]
        scale: Vec<f64>,
        /// The reward for each word that the judge may answer, as in {"yes": 1, "no": 0}
        verdicts: Option<Values>,
        /// The most tokens in the judge's reply
        #[setting(hidden_alias("max_completion_tokens"))]
        max_tokens: NonZero<usize> = 512,
        /// The environment variable that holds the server's key
        api_key_env: Option<String>,
        /// The most requests that a rank has under way at once
        concurrency: NonZero<u16> = 8,
    }
}

impl JudgeFile {
    pub fn read(path: &Path) -> Result<Self> {
        let keys = config::file::keys(path)?;
        let is_secret = |key: &str| ["api_key", "apikey", "key", "token"].contains(&normalised(key).as_str());
        if let Some((key, _)) = keys.0.iter().find(|(key, _)| is_secret(key)) {
            bail!(
                "`{key}` would keep a secret in a file\n\
                 hint: put the key in OPENAI_API_KEY, or in the variable that `api_key_env` names"
            );
        }
        let mut given = Given::new(Schema::of::<Self>("a judge"));
        given.set_all(&keys)?;
        let file: Self = given.resolve()?;
        if let (None, Some(key)) = (&file.url, KEYS_FOR_A_SERVER.iter().find(|key| given.get(key).is_some()))
        {
            bail!("`{key}` is for a server, and there is no `url`\nhint: add `url`, or remove `{key}`");
        }
        Ok(file)
    }

    /// A server on one's own machine needs none.
    pub fn key(&self) -> Result<Option<String>> {
        let read = |name: &str| {
            std::env::var(name).ok().map(|key| key.trim().to_owned()).filter(|key| !key.is_empty())
        };
        let Some(name) = &self.api_key_env else { return Ok(read("OPENAI_API_KEY")) };
        // The name is not repeated, since users put the key itself here by mistake.
        read(name).map(Some).context(
            "the variable that `api_key_env` names is not set\nhint: give the variable's name there, and export it",
        )
    }
}
