//! What the tensors in an adapter's file do to its base model, as PEFT applies them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use pistar_methods::Token;
use serde::Deserialize;
use serde_json::Value;

use super::peft::{PREFIX, TOKEN_INDICES};
use super::read::{self, Listing, StoredTensor};
use crate::describe::adapter::{AdaptedParameter, Adapter, HeadRows, INNER_WRAPPER, Replacement, is_within};
use crate::describe::architecture::{Architecture, LARGEST_SIZE};
use crate::describe::config::Head;
use crate::describe::names::{LM_HEAD, Names, OLD_MULTIMODAL_BACKBONE};
use crate::describe::tensor::{LORA_A, TOKEN_ROWS, Tensor};
use crate::error::{ConfigProblem, Result};
use crate::network::layout::Layout;

/// What PEFT's wrappers put between a module's name and that of its own tensor.
const WRAPPERS: [&str; 2] = [".token_adapter.base_layer.", ".base_layer."];
/// Beside a resized table that is trained whole, PEFT stores it again, and the table as it was.
const COPIES: [&str; 2] = [".modules_to_save.", ".original_module."];

pub(super) struct AdapterWeights {
    pub adapter: Adapter,
    pub stored: Listing,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "token ids, or a list of them for each module")]
enum TokenIndices {
    OfEmbedding(Vec<Token>),
    ByModule(BTreeMap<String, Vec<Token>>),
}

impl AdapterWeights {
    /// `adapter` is as its config describes it.
    pub fn open(path: &Path, mut adapter: Adapter, base: &Architecture) -> Result<Self> {
        let unprefixed =
            |(name, stored): (String, _)| (own_name(base, name.trim_start_matches(PREFIX)), stored);
        let mut stored: Listing = read::list(path)?.into_iter().map(unprefixed).collect();
        let names: BTreeSet<String> = stored.keys().cloned().collect();
        let is_copy = |name: &str| {
            COPIES.iter().any(|copy| name.contains(copy) && names.contains(&name.replace(copy, ".")))
        };
        stored.retain(|name, _| !is_copy(name));

        let modules = stored.keys().filter_map(|name| name.strip_suffix(&format!(".{LORA_A}.weight")));
        adapter.modules = modules.map(String::from).collect();
        adapter.parameters = parameters(&stored, &adapter, base);
        for parameter in adapter.parameters.values() {
            adapter.modules.remove(&parameter.module);
        }
        adapter.replacements = replacements(&stored, &adapter, base);
        Ok(Self { adapter, stored })
    }

    /// The tensor that the adapter stores under this name, or in the place of the model's of this name.
    pub fn get(&self, name: &str) -> Option<&StoredTensor> {
        let replacement = self.adapter.replacements.get(name);
        self.stored.get(replacement.map_or(name, |replacement| &replacement.stored_name))
    }

    /// The number of tokens, where the adapter's own tables decide that.
    pub fn vocabulary(&self, names: &Names) -> Option<usize> {
        let table = self.get(&names.embedding_weight())?;
        table.dimensions.first().copied().filter(|rows| (1..=LARGEST_SIZE).contains(rows))
    }

    /// Takes from the config the tokens for which the adapter has rows.
    pub fn find_token_rows(
        &mut self,
        architecture: &Architecture,
        is_tied_in_config: bool,
    ) -> Result<(), ConfigProblem> {
        let names = architecture.names;
        let adapter = &mut self.adapter;
        let option = adapter.json.get(TOKEN_INDICES).cloned().unwrap_or_default();
        let unsupported = || ConfigProblem::Unsupported { option: TOKEN_INDICES, value: option.to_string() };
        let by_module = match Option::<TokenIndices>::deserialize(&option)? {
            None => return Ok(()),
            Some(TokenIndices::OfEmbedding(tokens)) => [(names.token_embedding.into(), tokens)].into(),
            Some(TokenIndices::ByModule(by_module)) => by_module,
        };
        for (module, tokens) in by_module {
            let distinct = BTreeSet::from_iter(&tokens);
            if distinct.len() < tokens.len()
                || tokens.iter().any(|&id| id as usize >= architecture.vocabulary)
            {
                return Err(ConfigProblem::Impossible(format!(
                    "`{TOKEN_INDICES}` repeats a token, or has one past the vocabulary of {}",
                    architecture.vocabulary
                )));
            }
            if names.embedding_weight().trim_end_matches(".weight").ends_with(&module) {
                adapter.embedding_rows = tokens;
            } else if [LM_HEAD, names.language_head].contains(&module.as_str()) {
                adapter.head_rows = HeadRows::Own { module, tokens };
            } else {
                return Err(unsupported());
            }
        }

        let follows_embedding =
            adapter.head_tokens().is_empty() || adapter.head_tokens() == adapter.embedding_rows;
        if is_tied_in_config && follows_embedding && !adapter.embedding_rows.is_empty() {
            adapter.head_rows = HeadRows::Shared;
            // PEFT stores them again with a resized head, and reads only the embedding's.
            self.stored.remove(&format!("{LM_HEAD}.{TOKEN_ROWS}"));
        }
        if (!adapter.embedding_rows.is_empty() && adapter.trains_whole(&names.embedding_weight()))
            || (!adapter.head_tokens().is_empty() && adapter.trains_whole(&names.head_weight()))
        {
            return Err(unsupported());
        }
        Ok(())
    }

    /// Whether a head that is tied to the embedding stays so. PEFT trains a copy of each table that is listed in
    /// `modules_to_save`, which parts the two unless it is told to keep them tied.
    pub fn keeps_tie(&self, names: &Names) -> Result<bool> {
        let adapter = &self.adapter;
        let embedding = names.embedding_weight();
        let head = names.head_weight();
        if matches!(adapter.head_rows, HeadRows::Own { .. }) {
            return Ok(false);
        }
        let trains_either = adapter.trains_whole(&embedding) || adapter.trains_whole(&head);
        let ensures_tie = adapter.json.get("ensure_weight_tying") == Some(&Value::Bool(true));
        match (self.get(&embedding), self.get(&head)) {
            (Some(embedding), Some(head)) if ensures_tie || !trains_either => embedding.has_same_values(head),
            (_, Some(_)) => Ok(false),
            (_, None) => Ok(!trains_either),
        }
    }
}

/// An adapter of a multimodal model may have been made on its text model alone, or by an older transformers.
fn own_name(base: &Architecture, name: &str) -> String {
    let backbone = base.names.backbone;
    let unprefixed = name
        .strip_prefix(OLD_MULTIMODAL_BACKBONE)
        .or(name.strip_prefix("model.").filter(|rest| rest.starts_with("layers.")));
    unprefixed.filter(|_| base.is_multimodal).map_or(name.into(), |rest| format!("{backbone}{rest}"))
}

/// The bare parameters that it changes. The names of their matrices don't say which is whose, but the shapes do.
fn parameters(
    stored: &Listing,
    adapter: &Adapter,
    base: &Architecture,
) -> BTreeMap<String, AdaptedParameter> {
    let layout = Layout::new(base, Head::Language, None);
    let adapted = |tensor: &Tensor| {
        let parameter = tensor.parameter.as_ref()?;
        let rank = adapter.rank_of(parameter.name).min(LARGEST_SIZE);
        let is_stored = |matrix: &Tensor| {
            stored.get(&matrix.parts[0].name).is_some_and(|own| own.dimensions == matrix.parts[0].dimensions)
        };
        let modules = [format!("{}{INNER_WRAPPER}", parameter.module), parameter.module.clone()];
        let module = modules
            .into_iter()
            .find(|module| tensor.low_rank_of_parameter(module, rank).iter().all(is_stored))?;
        Some((parameter.full_name(), AdaptedParameter { module, rank }))
    };
    layout.tensors.iter().filter_map(adapted).collect()
}

/// The stored tensors that are whole tensors of the model.
fn replacements(stored: &Listing, adapter: &Adapter, base: &Architecture) -> BTreeMap<String, Replacement> {
    let layout = Layout::new(base, Head::Language, None);
    let head = base.names.head_weight();
    let parts = layout.tensors.iter().flat_map(|tensor| &tensor.parts);
    let known: BTreeSet<&String> = parts.map(|part| &part.name).chain([&head]).collect();
    let trains_biases = adapter.json.get("bias").and_then(Value::as_str).is_some_and(|which| which != "none");

    let mut replacements = BTreeMap::new();
    for stored_name in stored.keys() {
        let unwrapped = WRAPPERS.iter().fold(stored_name.clone(), |name, wrapper| name.replace(wrapper, "."));
        let name = unwrapped.replace(LM_HEAD, base.names.language_head);
        if known.contains(&name) {
            let is_trained = adapter.modules_to_save().any(|module| is_within(&unwrapped, module))
                || (trains_biases && name.ends_with(".bias"));
            replacements.insert(name, Replacement { stored_name: stored_name.clone(), is_trained });
        }
    }
    replacements
}
