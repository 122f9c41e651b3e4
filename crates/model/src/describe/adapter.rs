//! A description of a LoRA adapter: which modules it changes and at what rank, and what it holds whole.

use std::collections::{BTreeMap, BTreeSet};

use pistar_methods::Token;
use serde_json::{Map, Value};

use super::names::ExpertNames;

/// One model's adapter, apart from its weights.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Adapter {
    pub rank: usize,
    pub scale: f32,
    /// The full names of the modules that it changes.
    pub modules: BTreeSet<String>,
    /// The bare parameters that it changes, by their full names.
    pub parameters: BTreeMap<String, AdaptedParameter>,
    /// The tensors that it holds whole, by the model's names for them.
    pub replacements: BTreeMap<String, Replacement>,
    /// The tokens for which it has its own rows of the embedding, in the order of those rows.
    pub embedding_rows: Vec<Token>,
    pub head_rows: HeadRows,
    /// Of the weights that it is trained on.
    pub base_fingerprint: Option<String>,
    /// Whether those weights are rounded to NF4 under it.
    pub is_base_in_4bit: bool,
    /// Its adapter_config.json.
    pub json: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct AdaptedParameter {
    /// What its A and B are stored under.
    pub module: String,
    pub rank: usize,
}

/// PEFT wraps a module once for each of its parameters, so the first one's matrices lie one level further in.
pub(crate) const INNER_WRAPPER: &str = ".base_layer";
/// Where PEFT is asked for the experts' gates and up projections, which are one parameter, it doubles the rank and alpha
/// of the parameters that match this.
pub(crate) const FUSED_PATTERN: &str = r".*\.gate_up_proj";

/// A tensor that takes the place of the base model's.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Replacement {
    pub stored_name: String,
    /// PEFT also stores embeddings that were only resized.
    pub is_trained: bool,
}

/// An adapter's own rows of the output head.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HeadRows {
    None,
    /// They are its rows of the embedding.
    Shared,
    /// `module` is the adapter's name for the head.
    Own {
        module: String,
        tokens: Vec<Token>,
    },
}

impl Adapter {
    /// One that changes nothing yet.
    pub fn new(rank: usize, scale: f32, json: Map<String, Value>) -> Self {
        Self {
            rank,
            scale,
            modules: BTreeSet::new(),
            parameters: BTreeMap::new(),
            replacements: BTreeMap::new(),
            embedding_rows: Vec::new(),
            head_rows: HeadRows::None,
            base_fingerprint: None,
            is_base_in_4bit: false,
            json,
        }
    }

    /// The names, or ends of names, of the modules that it trains whole.
    pub fn modules_to_save(&self) -> impl Iterator<Item = &str> {
        let listed = self.json.get("modules_to_save").and_then(Value::as_array);
        listed.into_iter().flatten().filter_map(Value::as_str)
    }

    /// The rank of a parameter with this short name.
    pub fn rank_of(&self, parameter: &str) -> usize {
        let is_doubled =
            self.json.get("rank_pattern").is_some_and(|ranks| ranks.get(FUSED_PATTERN).is_some());
        if is_doubled && parameter == ExpertNames::PARAMETERS[0] {
            self.rank.saturating_mul(2)
        } else {
            self.rank
        }
    }

    pub fn trains_whole(&self, tensor: &str) -> bool {
        self.replacements.get(tensor).is_some_and(|replacement| replacement.is_trained)
    }

    /// The tokens for which it has its own rows of the output head.
    pub fn head_tokens(&self) -> &[Token] {
        match &self.head_rows {
            HeadRows::None => &[],
            HeadRows::Shared => &self.embedding_rows,
            HeadRows::Own { tokens, .. } => tokens,
        }
    }

    pub fn has_token_rows(&self) -> bool {
        !self.embedding_rows.is_empty() || !self.head_tokens().is_empty()
    }
}

/// Whether a tensor lies in a module whose name is, or ends with, `module`.
pub(crate) fn is_within(tensor: &str, module: &str) -> bool {
    format!(".{tensor}").contains(&format!(".{module}."))
}
