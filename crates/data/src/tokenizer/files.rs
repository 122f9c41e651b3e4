//! A tokenizer's files, as transformers 4 and 5 write them.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use crate::file::read_text;
use crate::{Error, Result};

pub const TOKENIZER: &str = "tokenizer.json";
pub const VOCABULARY: &str = "vocab.txt";
const CONFIG: &str = "tokenizer_config.json";
const SPECIAL_TOKENS: &str = "special_tokens_map.json";
const TEMPLATE: &str = "chat_template.jinja";
const TOOL_TEMPLATE: &str = "additional_chat_templates/tool_use.jinja";

/// Those with no name here are only copied: some of transformers' tokenizer classes are built from them.
pub const NAMES: &[&str] = &[
    TOKENIZER,
    CONFIG,
    SPECIAL_TOKENS,
    TEMPLATE,
    TOOL_TEMPLATE,
    "added_tokens.json",
    "vocab.json",
    "merges.txt",
    "tokenizer.model",
    VOCABULARY,
];

pub type Object = Map<String, Value>;

/// Held in memory, so that saving works whatever has since happened to the folder.
pub struct Files {
    pub folder: PathBuf,
    contents: Vec<(&'static str, Vec<u8>)>,
    config: Object,
    special_tokens: Object,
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
        })
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.contents.iter().find(|(file, _)| *file == name).map(|(_, bytes)| &bytes[..])
    }

    pub fn class(&self) -> Option<&str> {
        self.option("tokenizer_class")?.as_str()
    }

    pub fn option(&self, name: &str) -> Option<&Value> {
        self.config.get(name)
    }

    /// `eos_token` and its like, as strings.
    pub fn named_tokens(&self) -> Object {
        // transformers reads the older special_tokens_map.json only when the config has no token table.
        let (weak, strong) = if self.config.contains_key("added_tokens_decoder") {
            (&self.special_tokens, &self.config)
        } else {
            (&self.config, &self.special_tokens)
        };
        let named = |(name, token): (&String, &Value)| {
            let text = token.get("content").unwrap_or(token).as_str()?;
            name.ends_with("_token").then(|| (name.clone(), text.into()))
        };
        weak.iter().chain(strong).filter_map(named).collect()
    }

    /// The sources of the usual template, and of the one for chats with tools if that is another.
    pub fn templates(&self) -> Result<[Option<String>; 2]> {
        let listed = |name: &str| match self.config.get("chat_template")? {
            Value::Array(list) => list.iter().find(|entry| entry["name"] == name)?["template"].as_str(),
            Value::Object(named) => named.get(name)?.as_str(),
            source => source.as_str().filter(|_| name == "default"),
        };
        let source = |file, name| match self.get(TEMPLATE) {
            Some(_) => self.get(file).map(|_| read_text(&self.folder.join(file))).transpose(),
            None => Ok(listed(name).map(str::to_owned)),
        };
        Ok([source(TEMPLATE, "default")?, source(TOOL_TEMPLATE, "tool_use")?])
    }

    /// For `write`.
    pub fn replace_templates(&mut self, source: &str) {
        self.config.shift_remove("chat_template");
        self.contents.retain(|(name, _)| ![TEMPLATE, TOOL_TEMPLATE].contains(name));
        self.contents.push((TEMPLATE, source.into()));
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
        let (mut config, mut special_tokens) = (self.config.clone(), self.special_tokens.clone());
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

/// A missing file is an empty object.
pub fn read_object(path: &Path) -> Result<Object> {
    if !path.exists() {
        return Ok(Object::new());
    }
    serde_json::from_str(&read_text(path)?).map_err(|cause| damaged(path, cause))
}

pub fn damaged(path: &Path, cause: impl ToString) -> Error {
    Error::DamagedTokenizer { path: path.into(), cause: cause.to_string() }
}
