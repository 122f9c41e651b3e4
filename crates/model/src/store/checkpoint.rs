//! A Hugging Face model folder, perhaps with an adapter, checked before any weight is read.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use pistar_kernels::DType;
use rayon::prelude::*;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::peft::{self, AdapterConfig};
use super::read::{self, StoredTensor};
use crate::describe::adapter::Adapter;
use crate::describe::config::{Config, Head};
use crate::describe::tensor::{LORA_A, Part, Tensor};
use crate::error::{Error, Result};
use crate::json::read_json;
use crate::network::layout::{Layout, SCORE};
use crate::network::lora::Lora;
use crate::network::parameters::{Role, Values};

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

pub struct Checkpoint {
    pub config: Config,
    /// What adapters call this model: its absolute path, unless the caller knows its hub name.
    pub base_name: String,
    /// The adapter's folder, if there is one.
    pub(crate) folder: PathBuf,
    /// The folder of the full weights, the same however it was spelt.
    pub(crate) base: PathBuf,
    adapter: Option<Adapter>,
    files: Vec<PathBuf>,
    stored: BTreeMap<String, StoredTensor>,
}

/// Whether a matrix is read with its adapter's change added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AdapterMode {
    Merged,
    Separate,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let files = weight_files(folder)?;
        let mut stored = BTreeMap::new();
        for path in &files {
            stored.extend(read::list(path)?);
        }
        let base = folder.canonicalize().map_err(|cause| Error::Read { path: folder.into(), cause })?;
        let base_name = base.display().to_string();
        Self { config, base_name, folder: folder.into(), base, adapter: None, files, stored }.checked()
    }

    /// This model with an adapter on it, which also decides its head.
    pub fn with_adapter(mut self, config: AdapterConfig) -> Result<Self> {
        self.require_decoder()?;
        let path = config.folder.join(AdapterConfig::WEIGHTS_FILE);
        let own: BTreeMap<String, StoredTensor> = read::list(&path)?
            .into_iter()
            .map(|(name, stored)| (name.trim_start_matches(peft::PREFIX).into(), stored))
            .collect();
        let own_names: Vec<String> = own.keys().cloned().collect();
        let modules = own_names.iter().filter_map(|name| name.strip_suffix(&format!(".{LORA_A}.weight")));
        self.adapter = Some(Adapter { modules: modules.map(String::from).collect(), ..config.adapter });
        self.folder = config.folder;
        self.files.push(path);
        self.stored.extend(own);

        let score = self.stored.get(&format!("{SCORE}.weight"));
        let labels = score.and_then(|score| score.dimensions.first().copied()).unwrap_or(1).max(1);
        self.config.head =
            if config.head == Head::SCORE { Head::Classifier { labels } } else { Head::Language };
        self.config.reward_statistics = config.reward.and_then(|reward| reward.reward_statistics);
        self.config.pad_token = config.reward.map_or(self.config.pad_token, |reward| reward.pad_token_id);

        let layout = self.stored_layout();
        let in_adapter = layout.tensors.iter().filter(|tensor| tensor.in_adapter);
        let known: BTreeSet<&String> =
            in_adapter.flat_map(|tensor| &tensor.parts).map(|part| &part.name).collect();
        match own_names.into_iter().find(|name| !known.contains(name)) {
            Some(name) => Err(Error::AdapterTensor { folder: self.folder, name }),
            None => self.checked(),
        }
    }

    /// The names of the files that a sharded model's index lists.
    pub fn shards(folder: &Path) -> Result<BTreeSet<String>> {
        Ok(read_json::<Index>(&folder.join(INDEX))?.weight_map.into_values().collect())
    }

    /// The files that hold the weights.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Only decoders can be trained or adapted.
    pub fn require_decoder(&self) -> Result<()> {
        if self.config.architecture.family.is_encoder() {
            Err(Error::Encoder { folder: self.folder.clone() })
        } else {
            Ok(())
        }
    }

    pub fn has_adapter(&self) -> bool {
        self.adapter.is_some()
    }

    /// The adapter_config.json of the adapter that training with `lora` changes: this one's own, or a new one.
    pub fn adapter_to_train(&self, lora: &Lora) -> Result<Map<String, Value>> {
        let layout = self.layout_for(Role::Trained, Some(lora), Head::SCORE)?;
        Ok(layout.tensors.adapter.as_ref().map(|adapter| adapter.json.clone()).unwrap_or_default())
    }

    /// The narrowest type that holds all of the base model's weights exactly.
    pub fn stored_dtype(&self) -> DType {
        let layout = self.stored_layout();
        let base = layout.tensors.iter().filter(|tensor| !tensor.in_adapter).flat_map(|tensor| &tensor.parts);
        common_dtype(base.filter_map(|part| self.find(part).ok().map(|(_, dtype)| dtype)))
    }

    /// The layout of a model that is loaded in this role. `lora` is as in `Loader`.
    pub(crate) fn layout_for(&self, role: Role, lora: Option<&Lora>, head: Head) -> Result<Layout> {
        let architecture = &self.config.architecture;
        let mut adapter = match (role, lora, &self.adapter) {
            (Role::Trained, None, _) | (Role::Merged, _, _) => None,
            (Role::Trained, Some(lora), None) => Some(lora.adapter(architecture)?),
            (_, _, stored) => stored.clone(),
        };
        if let Some(adapter) = &mut adapter {
            adapter.json.insert("base_model_name_or_path".into(), self.base_name.clone().into());
        }
        Ok(Layout::new(architecture, head, adapter))
    }

    /// A tensor's values, laid out as the model uses them.
    pub(crate) fn read(&self, tensor: &Tensor, mode: AdapterMode) -> Result<Values> {
        let mut values = Vec::new();
        let mut dtypes = Vec::new();
        for part in &tensor.parts {
            let (stored, mut dtype) = self.read_part(part)?;
            let mut part_values = tensor.untransposed(part, stored);
            if mode == AdapterMode::Merged
                && let Some(adapter) = &self.adapter
                && let Some(module) = part.name.strip_suffix(".weight")
                && adapter.modules.contains(module)
            {
                self.merge(adapter, module, tensor.shape.columns, &mut part_values)?;
                dtype = DType::F32;
            }
            dtypes.push(dtype);
            // Most tensors have one part, which is then not copied.
            if values.is_empty() {
                values = part_values;
            } else {
                values.extend(part_values);
            }
        }
        Ok((tensor.deinterleaved(values), common_dtype(dtypes.into_iter())))
    }

    fn merge(&self, adapter: &Adapter, module: &str, inputs: usize, matrix: &mut [f32]) -> Result<()> {
        let [a, b] = Tensor::low_rank(module, inputs, matrix.len() / inputs, adapter.rank);
        let (a, _) = self.read_part(&a.parts[0])?;
        let (b, _) = self.read_part(&b.parts[0])?;
        matrix.par_chunks_mut(inputs).zip(b.par_chunks(adapter.rank)).for_each(|(row, b_row)| {
            for (a_row, b) in a.chunks(inputs).zip(b_row) {
                for (weight, a) in row.iter_mut().zip(a_row) {
                    *weight += adapter.scale * b * a;
                }
            }
        });
        Ok(())
    }

    fn read_part(&self, part: &Part) -> Result<Values> {
        let (stored, dtype) = self.find(part)?;
        Ok((stored.read(dtype)?, dtype))
    }

    /// The layout whose tensors the checkpoint must hold.
    fn stored_layout(&self) -> Layout {
        Layout::new(&self.config.architecture, self.config.head, self.adapter.clone())
    }

    fn checked(self) -> Result<Self> {
        for part in self.stored_layout().tensors.iter().flat_map(|tensor| &tensor.parts) {
            self.find(part)?;
        }
        // Further layers would otherwise be left out without a word.
        let architecture = &self.config.architecture;
        let names = architecture.names;
        let next = format!("{}.{}.", names.layers, architecture.layers);
        match self.stored.keys().find(|name| name.trim_start_matches(names.backbone).starts_with(&next)) {
            Some(name) => Err(self.tensor_error(name, "shows more layers than config.json has".into())),
            None => Ok(self),
        }
    }

    fn find(&self, part: &Part) -> Result<(&StoredTensor, DType)> {
        let wrong = |problem: String| self.tensor_error(&part.name, problem);
        let bare = part.name.strip_prefix(self.config.architecture.names.backbone);
        // The first BERT checkpoints have TensorFlow's names for a norm's weight and bias.
        let tensorflow_name = || {
            part.name
                .replace("LayerNorm.weight", "LayerNorm.gamma")
                .replace("LayerNorm.bias", "LayerNorm.beta")
        };
        let stored = self
            .stored
            .get(&part.name)
            .or_else(|| self.stored.get(bare?))
            .or_else(|| self.stored.get(&tensorflow_name()));
        let stored = stored.ok_or_else(|| wrong("is missing".into()))?;
        if stored.dimensions != part.dimensions {
            return Err(wrong(format!("has the shape {:?}, not {:?}", stored.dimensions, part.dimensions)));
        }
        let unreadable = || wrong(format!("is {}, not float32, float16 or bfloat16", stored.dtype));
        Ok((stored, stored.float_type().ok_or_else(unreadable)?))
    }

    fn tensor_error(&self, tensor: &str, problem: String) -> Error {
        Error::Tensor { folder: self.folder.clone(), name: tensor.into(), problem }
    }
}

fn common_dtype(dtypes: impl Iterator<Item = DType>) -> DType {
    dtypes.reduce(|a, b| if a == b { a } else { DType::F32 }).unwrap_or(DType::F32)
}

pub(crate) fn weight_files(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join(WEIGHTS).exists() {
        return Ok(vec![folder.join(WEIGHTS)]);
    }
    if !folder.join(INDEX).exists() {
        return Err(Error::NoWeights { folder: folder.into() });
    }
    let shards = Checkpoint::shards(folder)?;
    Ok(shards.iter().map(|shard| folder.join(shard)).collect())
}
