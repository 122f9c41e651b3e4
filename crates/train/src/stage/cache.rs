//! A job's data once it has been tokenised. A recipe checks every stage before it trains the first, and a stage that
//! is then prepared again takes its tokens from here.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

use pistar_data::Tokenizer;

use crate::config::{DataSource, DatasetSettings, Sampled};
use crate::source::{Example, Examples};

/// By the setting that names the data.
#[derive(Default)]
pub struct DataCache(BTreeMap<&'static str, Entry>);

/// All the settings that decide which rows are read.
#[derive(PartialEq)]
pub(super) struct Request {
    pub sources: Vec<DataSource>,
    pub reading: DatasetSettings,
    pub sampled: Sampled,
    /// Whether no share of them is held out.
    pub is_whole: bool,
}

pub(super) struct Entry {
    pub request: Request,
    pub fingerprint: String,
    pub tokenizer: Arc<Tokenizer>,
    pub max_length: usize,
    pub examples: Arc<dyn Any + Send + Sync>,
}

impl DataCache {
    pub(super) fn get(&self, setting: &str, request: &Request) -> Option<&Entry> {
        self.0.get(setting).filter(|entry| entry.request == *request)
    }

    /// For rows in memory that have been replaced.
    pub fn forget(&mut self, name: &str) {
        self.0.retain(|_, entry| entry.request.sources.iter().all(|source| source.path != *name));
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
