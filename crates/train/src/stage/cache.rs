//! A job's data once it has been tokenised. A recipe checks every stage before it trains the first, and a stage that
//! is then prepared again takes its tokens from here.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use pistar_data::Tokenizer;

use crate::config::DatasetSettings;
use crate::source::{Example, Examples};

/// By the setting that names the data.
#[derive(Default)]
pub struct DataCache(BTreeMap<&'static str, Entry>);

pub(super) struct Entry {
    pub name: PathBuf,
    pub reading: DatasetSettings,
    pub fingerprint: String,
    pub tokenizer: Arc<Tokenizer>,
    pub max_length: usize,
    pub examples: Arc<dyn Any + Send + Sync>,
}

impl DataCache {
    pub(super) fn get(&self, setting: &str, name: &Path, reading: &DatasetSettings) -> Option<&Entry> {
        self.0.get(setting).filter(|entry| entry.name == name && entry.reading == *reading)
    }

    pub(super) fn insert(&mut self, setting: &'static str, entry: Entry) {
        self.0.insert(setting, entry);
    }
}

impl Entry {
    /// The examples, if `tokenizer` would make the same. It may belong to a model that has been trained since from
    /// the one that stood in for it.
    pub fn examples_for<T: Example>(
        &self,
        tokenizer: &Tokenizer,
        max_length: usize,
    ) -> Option<Arc<Examples<T>>> {
        let is_alike = self.max_length == max_length && self.tokenizer.encodes_like(tokenizer);
        self.examples.clone().downcast().ok().filter(|_| is_alike)
    }
}
