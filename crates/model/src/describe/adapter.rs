//! A description of a LoRA adapter: which modules it changes, and at what rank.

use std::collections::BTreeSet;

use serde_json::{Map, Value};

/// One model's adapter, apart from its weights.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Adapter {
    pub rank: usize,
    pub scale: f32,
    /// The full names of the modules that it changes.
    pub modules: BTreeSet<String>,
    /// Its adapter_config.json.
    pub json: Map<String, Value>,
}
