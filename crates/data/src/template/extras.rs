//! What a row gives a template besides its messages.

use serde_json::{Map, Value};

/// The variable with which most templates switch reasoning on.
pub(crate) const ENABLE_THINKING: &str = "enable_thinking";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChatExtras {
    /// JSON schemas.
    pub tools: Vec<Value>,
    /// Such as `enable_thinking`.
    pub variables: Option<Box<Map<String, Value>>>,
}

impl ChatExtras {
    /// Sets `enable_thinking`, unless the row has set it.
    pub(crate) fn default_thinking(&mut self, is_enabled: bool) {
        self.variables.get_or_insert_default().entry(ENABLE_THINKING).or_insert(is_enabled.into());
    }
}
