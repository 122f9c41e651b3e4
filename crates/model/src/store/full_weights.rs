//! The weights in a Hugging Face model folder, checked against its config and found as transformers finds them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use pistar_kernels::DType;
use rayon::prelude::*;
use serde::Deserialize;
use xxhash_rust::xxh3::Xxh3;

use super::other_parts::{OtherParts, PROCESSOR_FILES};
use super::read::{self, Listing, StoredTensor};
use crate::describe::config::{Config, Head};
use crate::describe::names::{LM_HEAD, MULTIMODAL_BACKBONE, OLD_MULTIMODAL_BACKBONE};
use crate::describe::tensor::Part;
use crate::error::{Error, Result};
use crate::json::read_json;
use crate::network::layout::Layout;

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

/// How the names end of tensors that older checkpoints hold and no model reads: masks, positions and frequencies,
/// and the pooler that RoBERTa's classifier goes without.
const LEFTOVERS: [&str; 7] = [
    ".attn.bias",
    ".attention.bias",
    ".masked_bias",
    ".inv_freq",
    ".position_ids",
    "roberta.pooler.dense.weight",
    "roberta.pooler.dense.bias",
];

pub(super) struct FullWeights {
    /// Untied where the weights are, whatever config.json says.
    pub config: Config,
    /// Whether config.json ties the head to the embedding. PEFT goes by that.
    pub is_tied_in_config: bool,
    pub files: Vec<PathBuf>,
    folder: PathBuf,
    stored: Listing,
    pub is_quantised: bool,
    fingerprint: OnceLock<String>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl FullWeights {
    pub fn open(folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let files = weight_files(folder)?;
        let mut stored = Listing::new();
        for path in &files {
            stored.extend(read::list(path)?);
        }
        read::join_quantised(&mut stored, folder)?;
        let is_tied_in_config = config.architecture.tied;
        let mut weights = Self {
            config,
            is_tied_in_config,
            files,
            folder: folder.into(),
            is_quantised: stored.values().any(StoredTensor::is_quantised),
            stored,
            fingerprint: OnceLock::new(),
        };
        if is_tied_in_config && weights.config.head == Head::Language && weights.has_head_of_its_own()? {
            weights.config.architecture.untie();
        }
        weights.check()?;
        Ok(weights)
    }

    /// The tensor that the model knows by this name.
    pub fn get(&self, name: &str) -> Option<&StoredTensor> {
        self.stored.get(self.stored_name(name)?)
    }

    /// The names of the stored tensors that are no part of the model.
    pub fn unused(&self) -> Vec<&str> {
        self.unread().into_iter().filter(|name| !self.is_of_another_part(name)).collect()
    }

    pub fn other_parts(&self) -> OtherParts {
        if !self.config.architecture.is_multimodal {
            return OtherParts::default();
        }
        let is_in_old_layout = self.stored.keys().any(|name| name.starts_with(OLD_MULTIMODAL_BACKBONE));
        let prefix = if is_in_old_layout { "model." } else { "" };
        let names = self.unread().into_iter().filter(|name| self.is_of_another_part(name));
        let renamed =
            |name: &str| if name.starts_with(prefix) { name.into() } else { format!("{prefix}{name}") };
        OtherParts {
            tensors: names.map(|name| (renamed(name), self.stored[name].clone())).collect(),
            files: PROCESSOR_FILES
                .iter()
                .map(|file| self.folder.join(file))
                .filter(|file| file.exists())
                .collect(),
        }
    }

    fn is_of_another_part(&self, name: &str) -> bool {
        self.config.architecture.is_multimodal
            && !name.contains("language_model.")
            && self.stored[name].float_type().is_some()
    }

    fn unread(&self) -> Vec<&str> {
        let names = self.config.architecture.names;
        let mut wanted: Vec<String> = self.parts().into_iter().map(|part| part.name).collect();
        // A tied head may be stored too, and a classifier may keep the head of the model that it was made from.
        wanted.push(names.head_weight());
        let used: BTreeSet<&str> = wanted.iter().filter_map(|name| self.stored_name(name)).collect();
        let is_leftover = |name: &str| LEFTOVERS.iter().any(|end| name.ends_with(end));
        self.stored
            .keys()
            .map(String::as_str)
            .filter(|name| !used.contains(name) && !is_leftover(name))
            .collect()
    }

    /// A hash of the model's tensors, however they are named and divided among files. It reads them once.
    pub fn fingerprint(&self) -> Result<&str> {
        if let Some(known) = self.fingerprint.get() {
            return Ok(known);
        }
        // Sorted, so that stored fingerprints don't depend on the order of a layout.
        let names: BTreeSet<String> = self.parts().into_iter().map(|part| part.name).collect();
        let tensors: Vec<&StoredTensor> = names.iter().filter_map(|name| self.get(name)).collect();
        let digests: Vec<u128> = tensors.into_par_iter().map(StoredTensor::digest).collect::<Result<_>>()?;
        let mut hasher = Xxh3::new();
        for digest in digests {
            hasher.update(&digest.to_le_bytes());
        }
        Ok(self.fingerprint.get_or_init(|| format!("xxh3:{:032x}", hasher.digest128())))
    }

    fn parts(&self) -> Vec<Part> {
        let layout = Layout::new(&self.config.architecture, self.config.head, None);
        layout.tensors.iter().flat_map(|tensor| tensor.parts.clone()).collect()
    }

    /// transformers ties a head that is stored only if it equals the embedding.
    fn has_head_of_its_own(&self) -> Result<bool> {
        let names = self.config.architecture.names;
        match (self.get(&names.embedding_weight()), self.get(&names.head_weight())) {
            (Some(embedding), Some(head)) => Ok(!embedding.has_same_values(head)?),
            _ => Ok(false),
        }
    }

    /// Of a tied embedding and head, either stands for the other.
    fn stored_name(&self, name: &str) -> Option<&str> {
        let names = self.config.architecture.names;
        let tied = [names.embedding_weight(), names.head_weight()];
        let is_tied = self.is_tied_in_config && tied.iter().any(|one| one == name);
        self.spelt(name).or_else(|| tied.iter().filter(|_| is_tied).find_map(|name| self.spelt(name)))
    }

    fn spelt(&self, name: &str) -> Option<&str> {
        let names = self.config.architecture.names;
        let spellings = [
            name.into(),
            name.strip_prefix(names.backbone).unwrap_or(name).into(),
            // The first BERT checkpoints have TensorFlow's names for a norm's weight and bias.
            name.replace("LayerNorm.weight", "LayerNorm.gamma").replace("LayerNorm.bias", "LayerNorm.beta"),
            name.replace(names.language_head, LM_HEAD),
            name.replacen(names.backbone, MULTIMODAL_BACKBONE, 1),
            name.replacen(names.backbone, OLD_MULTIMODAL_BACKBONE, 1),
            format!("language_model.{name}"),
            // Granite's experts, where they were saved as transformers 5 holds them.
            name.replace("input_linear.weight", "experts.gate_up_proj")
                .replace("output_linear.weight", "experts.down_proj")
                .replace("router.layer.", "router."),
        ];
        spellings.iter().find_map(|spelling| Some(self.stored.get_key_value(spelling)?.0.as_str()))
    }

    fn check(&self) -> Result<()> {
        for part in self.parts() {
            checked(self.get(&part.name), &part, &self.folder)?;
        }
        // Further layers would otherwise be left out.
        let architecture = &self.config.architecture;
        let names = architecture.names;
        let next = format!("{}.{}.", names.layers, architecture.layers.len());
        let prefixes = ["", names.backbone, MULTIMODAL_BACKBONE, OLD_MULTIMODAL_BACKBONE];
        let is_next = |name: &str| prefixes.iter().any(|prefix| name.starts_with(&format!("{prefix}{next}")));
        match self.stored.keys().find(|name| is_next(name)) {
            Some(name) => Err(Error::Tensor {
                folder: self.folder.clone(),
                name: name.clone(),
                problem: "shows more layers than config.json has".into(),
            }),
            None => Ok(()),
        }
    }
}

/// What `folder` holds for a part, with its type, if that is there and can be read as the part.
pub(super) fn checked<'a>(
    stored: Option<&'a StoredTensor>,
    part: &Part,
    folder: &Path,
) -> Result<(&'a StoredTensor, DType)> {
    let wrong = |problem: String| Error::Tensor { folder: folder.into(), name: part.name.clone(), problem };
    let stored = stored.ok_or_else(|| wrong("is missing".into()))?;
    if stored.dimensions != part.dimensions {
        return Err(wrong(format!("has the shape {:?}, not {:?}", stored.dimensions, part.dimensions)));
    }
    let unreadable = || wrong(format!("is {}, not float32, float16 or bfloat16", stored.dtype));
    Ok((stored, stored.float_type().ok_or_else(unreadable)?))
}

/// The names of the files that a sharded model's index lists.
pub(super) fn shards(folder: &Path) -> Result<BTreeSet<String>> {
    Ok(read_json::<Index>(&folder.join(INDEX))?.weight_map.into_values().collect())
}

pub(super) fn weight_files(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join(WEIGHTS).exists() {
        return Ok(vec![folder.join(WEIGHTS)]);
    }
    if !folder.join(INDEX).exists() {
        return Err(Error::NoWeights { folder: folder.into() });
    }
    Ok(shards(folder)?.iter().map(|shard| folder.join(shard)).collect())
}
