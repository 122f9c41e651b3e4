//! A tokenizer's files, as transformers 4 and 5 write them.

use std::fs;
use std::path::{Path, PathBuf};

use pistar_methods::Token;
use serde_json::Value;

use crate::file::read_text;
use crate::json::Object;
use crate::{Error, Result};

pub const TOKENIZER: &str = "tokenizer.json";
pub const VOCABULARY: &str = "vocab.txt";
const CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const ADDED_TOKENS: &str = "added_tokens.json";
const TEMPLATE: &str = "chat_template.jinja";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";

/// Those with no name here are only copied: some of transformers' tokenizer classes are built from them.
pub const NAMES: &[&str] = &[
    TOKENIZER,
    CONFIG,
    SPECIAL_TOKENS,
    TEMPLATE,
    TOOL_TEMPLATE,
    ADDED_TOKENS,
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    VOCABULARY,
];

/// Held in memory, so that saving works whatever has since happened to the folder.
pub struct Files {
    pub folder: PathBuf,
    contents: Vec<(&'static str, Vec<u8>)>,
    config: Object,
    special_tokens: Object,
    /// The ids of added tokens, by their text.
    pub added_tokens: Object,
    /// The model's config.json, which is not saved with the tokenizer.
    pub model_config: Object,
}

/// The sources of a folder's chat templates.
#[derive(PartialEq)]
pub struct TemplateSources {
    pub usual: Option<String>,
    /// For chats with tools, if that is another.
    pub for_tools: Option<String>,
}

impl Files {
    pub fn read(folder: &Path) -> Result<Self> {
        let read = |name: &'static str| match fs::read(folder.join(name)) {
            Ok(bytes) => Ok((name, bytes)),
            Err(cause) => Err(Error::Read { path: folder.join(name), cause }),
        };
        let present = NAMES.iter().copied().filter(|name| folder.join(name).exists());
        Ok(Self {
            folder: folder.into(),
            contents: present.map(read).collect::<Result<_>>()?,
            config: read_object(&folder.join(CONFIG))?,
            special_tokens: read_object(&folder.join(SPECIAL_TOKENS))?,
            added_tokens: read_object(&folder.join(ADDED_TOKENS))?,
            model_config: read_object(&folder.join("config.json"))?,
        })
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.contents.iter().find(|(file, _)| *file == name).map(|(_, bytes)| &bytes[..])
    }

    pub fn option(&self, name: &str) -> Option<&Value> {
        self.config.get(name)
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.option(name)?.as_bool()
    }

    /// The table of added tokens that newer configs have, by id.
    pub fn token_table(&self) -> Option<&Object> {
        self.option("added_tokens_decoder")?.as_object()
    }

    /// The config's settings together with those of special_tokens_map.json. transformers lets that older file
    /// override a config that has no token table, and otherwise doesn't read it.
    pub fn token_settings(&self) -> Object {
        let mut settings = self.config.clone();
        for (name, value) in &self.special_tokens {
            // A folder whose config lacks its end token would otherwise be of no use.
            let is_needed = name == "eos_token" && !settings.contains_key(name);
            if self.token_table().is_none() || is_needed {
                settings.insert(name.clone(), value.clone());
            }
        }
        settings
    }

    pub fn templates(&self) -> Result<TemplateSources> {
        let listed = |name: &str| match self.config.get("chat_template")? {
            Value::Array(list) => list.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
            Value::Object(named) => named.get(name)?.as_str(),
            source => source.as_str().filter(|_| name == "default"),
        };
        let source = |file, name| match self.get(TEMPLATE) {
            Some(_) => self.get(file).map(|_| read_text(&self.folder.join(file))).transpose(),
            None => Ok(listed(name).map(str::to_owned)),
        };
        Ok(TemplateSources {
            usual: source(TEMPLATE, "default")?,
            for_tools: source(TOOL_TEMPLATE, "tool_use")?,
        })
    }

    /// Makes this the only template that [`Self::write`] writes.
    pub fn replace_templates(&mut self, source: &str) {
        self.config.shift_remove("chat_template");
        self.contents.retain(|(name, _)| ![TEMPLATE, TOOL_TEMPLATE].contains(name));
        self.contents.push((TEMPLATE, source.into()));
    }

    pub fn replace_end_token(&mut self, text: &str) {
        self.config.insert("eos_token".into(), text.into());
        self.special_tokens.insert("eos_token".into(), text.into());
    }

    /// Writes the files, with `settings` replacing those of the config.
    pub fn write(&self, folder: &Path, settings: Object) -> Result<()> {
        let write = |name: &str, bytes: &[u8]| {
            let path = folder.join(name);
            fs::create_dir_all(path.parent().unwrap_or(folder))
                .and_then(|()| fs::write(&path, bytes))
                .map_err(|cause| Error::Write { path, cause })
        };
        let write_object = |name, object| write(name, format!("{:#}\n", Value::Object(object)).as_bytes());
        let mut config = self.config.clone();
        let mut special_tokens = self.special_tokens.clone();
        for (key, value) in settings {
            if key.ends_with("_token") {
                special_tokens.insert(key.clone(), value.clone());
            }
            config.insert(key, value);
        }
        for (name, bytes) in &self.contents {
            match *name {
                CONFIG => {}
                SPECIAL_TOKENS => write_object(name, special_tokens.clone())?,
                _ => write(name, bytes)?,
            }
        }
        write_object(CONFIG, config)
    }
}

/// A model's config gives one id or a list of them.
pub fn token_ids(config: &Object, key: &str) -> Vec<Token> {
    let ids = config
        .get(key)
        .map_or(&[][..], |ids| ids.as_array().map_or(std::slice::from_ref(ids), Vec::as_slice));
    ids.iter().filter_map(|id| id.as_u64()?.try_into().ok()).collect()
}

/// A missing file is an empty object.
fn read_object(path: &Path) -> Result<Object> {
    if !path.exists() {
        return Ok(Object::new());
    }
    serde_json::from_str(&read_text(path)?).map_err(|cause| damaged(path, cause))
}

pub fn damaged(path: &Path, cause: impl ToString) -> Error {
    Error::DamagedTokenizer { path: path.into(), cause: cause.to_string() }
}
