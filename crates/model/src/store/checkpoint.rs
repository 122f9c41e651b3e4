//! A Hugging Face model folder, perhaps with an adapter, checked before any weight is loaded.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use pistar_kernels::{Backend, DType, Source, Storage, nf4};
use pistar_methods::Token;
use rayon::prelude::*;
use serde_json::{Map, Value};

use super::adapter_weights::AdapterWeights;
use super::full_weights::{self, FullWeights, checked};
use super::other_parts::OtherParts;
use super::peft::AdapterConfig;
use super::quantization::Quantization;
use super::read::{OpenTensor, StoredTensor};
use crate::describe::adapter::{Adapter, HeadRows};
use crate::describe::config::{Config, Head};
use crate::describe::names::LM_HEAD;
use crate::describe::tensor::{Order, Part, Tensor};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::{Error, Result, problem_in};
use crate::network::layout::{Layout, SCORE};
use crate::network::lora::Lora;
use crate::network::parameters::{Role, Values};

pub struct Checkpoint {
    pub config: Config,
    /// What adapters call this model: its absolute path, unless the caller knows its hub name.
    pub base_name: String,
    /// The adapter's folder, if there is one.
    pub(crate) folder: PathBuf,
    /// The folder of the full weights, the same however it was spelt.
    pub(crate) base: PathBuf,
    full: FullWeights,
    adapter: Option<AdapterWeights>,
    files: Vec<PathBuf>,
    /// The rows that the stored tables have, where the model is to have another number.
    resized_from: Option<usize>,
    /// Whether the user has asked for the linear modules in NF4.
    pub load_in_4bit: bool,
    /// With this, a model in the role `Merged` has the weights that an export would.
    pub rounding: Option<Quantization>,
}

/// Whether a matrix is read with its adapter's change added.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AdapterMode {
    Merged,
    Separate,
}

/// Whether training with LoRA can change a token's row of the output head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TokenReach {
    /// The model's adapter trains it.
    Trained,
    /// It is trained if `Lora::tokens` has it.
    OnRequest,
    /// The model's adapter has tables or rows of its own, and they leave it out.
    Frozen,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let full = FullWeights::open(folder)?;
        let base = folder.canonicalize().map_err(|cause| Error::Read { path: folder.into(), cause })?;
        Ok(Self {
            config: full.config.clone(),
            base_name: base.display().to_string(),
            folder: folder.into(),
            base,
            files: full.files.clone(),
            full,
            adapter: None,
            resized_from: None,
            load_in_4bit: false,
            rounding: None,
        })
    }

    /// This model with an adapter on it, which also decides its head.
    pub fn with_adapter(mut self, config: AdapterConfig) -> Result<Self> {
        self.require_decoder()?;
        let architecture = &mut self.config.architecture;
        let path = config.folder.join(AdapterConfig::WEIGHTS_FILE);
        let mut weights = AdapterWeights::open(&path, config.adapter, architecture)?;
        if let Some(vocabulary) = weights.vocabulary(&architecture.names) {
            architecture.set_vocabulary(vocabulary);
        }
        weights
            .find_token_rows(architecture, self.full.is_tied_in_config)
            .map_err(problem_in(&config.folder.join(AdapterConfig::FILE)))?;
        if architecture.tied && !weights.keeps_tie(&architecture.names)? {
            architecture.untie();
        }

        let score = weights.get(&format!("{SCORE}.weight"));
        let labels = score.and_then(|score| score.dimensions.first().copied()).unwrap_or(1).max(1);
        self.config.head =
            if config.head == Head::SCORE { Head::Classifier { labels } } else { Head::Language };
        self.config.reward_statistics = config.reward.and_then(|reward| reward.reward_statistics);
        self.config.pad_token = config.reward.map_or(self.config.pad_token, |reward| reward.pad_token_id);
        self.config.read_generation(&config.folder)?;
        self.folder = config.folder;
        self.files.push(path);
        self.adapter = Some(weights);
        self.check_adapter()?;
        Ok(self)
    }

    /// The names of the files that a sharded model's index lists.
    pub fn shards(folder: &Path) -> Result<BTreeSet<String>> {
        full_weights::shards(folder)
    }

    pub fn has_full_weights(folder: &Path) -> bool {
        full_weights::weight_files(folder).is_ok()
    }

    /// The files that hold the weights.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Tells whether the full weights have changed. It reads them all, once.
    pub fn base_fingerprint(&self) -> Result<&str> {
        self.full.fingerprint()
    }

    /// The end tokens that the full weights came with, whatever an adapter adds.
    pub fn base_end_tokens(&self) -> &[Token] {
        &self.full.config.end_tokens
    }

    /// The names of the tensors among the full weights that the model has no place for.
    pub fn unused_tensors(&self) -> Vec<&str> {
        self.full.unused()
    }

    pub(crate) fn other_parts(&self) -> OtherParts {
        self.full.other_parts()
    }

    /// Whether config.json ties the head to the embedding, and the weights have a different head, which is used.
    pub fn contradicts_its_tie(&self) -> bool {
        self.full.is_tied_in_config && !self.full.config.architecture.tied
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
        let layout = self.layout_for(Role::Trained, Some(lora), 0, Head::SCORE)?;
        Ok(layout.tensors.adapter.as_ref().map(|adapter| adapter.json.clone()).unwrap_or_default())
    }

    pub fn reach_of(&self, token: Token) -> TokenReach {
        let Some(adapter) = self.adapter() else { return TokenReach::OnRequest };
        let architecture = &self.config.architecture;
        let embedding = architecture.names.embedding_weight();
        let head = architecture.names.head_weight();
        let output_table = if architecture.tied { &embedding } else { &head };
        if adapter.trains_whole(output_table) || adapter.head_tokens().contains(&token) {
            return TokenReach::Trained;
        }
        let has_table = [embedding, head].iter().any(|table| adapter.replacements.contains_key(table));
        if has_table || adapter.has_token_rows() { TokenReach::Frozen } else { TokenReach::OnRequest }
    }

    /// Loads the model with this many tokens. The last rows of its tables are dropped, or their mean row is added
    /// as often as needed, which is how transformers' `resize_token_embeddings` starts new rows.
    pub fn resize_vocabulary(&mut self, vocabulary: usize) -> Result<()> {
        let adapted =
            self.adapter().into_iter().flat_map(|own| own.embedding_rows.iter().chain(own.head_tokens()));
        if let Some(&token) = adapted.max().filter(|&&token| token as usize >= vocabulary) {
            return Err(Error::UnknownToken { token, vocabulary });
        }
        self.resized_from.get_or_insert(self.config.architecture.vocabulary);
        self.config.architecture.set_vocabulary(vocabulary);
        Ok(())
    }

    /// The narrowest type that holds all of the base model's weights exactly, but for those in four bits.
    pub fn stored_dtype(&self) -> DType {
        let layout = self.stored_layout();
        let is_counted = |tensor: &&Tensor| !tensor.in_adapter && !self.is_kept_in_4bit(tensor);
        let base = layout.tensors.iter().filter(is_counted).flat_map(|tensor| &tensor.parts);
        common_dtype(base.filter_map(|part| self.full.get(&part.name)?.float_type()))
    }

    /// Whether its linear modules are in NF4: because they are stored so, are asked for so, or were so under its adapter.
    pub fn is_in_4bit(&self) -> bool {
        self.full.is_quantised
            || self.load_in_4bit
            || self.adapter().is_some_and(|adapter| adapter.is_base_in_4bit)
    }

    /// Whether a frozen tensor is kept in four bits. One whose rows aren't whole blocks only has those values.
    pub(crate) fn is_kept_in_4bit(&self, tensor: &Tensor) -> bool {
        tensor.shape.columns.is_multiple_of(nf4::BLOCK)
            && tensor.parts.iter().all(|part| self.is_nf4(tensor, part))
    }

    fn is_nf4(&self, tensor: &Tensor, part: &Part) -> bool {
        let is_replaced = self.adapter().is_some_and(|adapter| adapter.replacements.contains_key(&part.name));
        let is_wanted = || match self.full.is_quantised {
            true => self.full.get(&part.name).is_some_and(StoredTensor::is_quantised),
            false => self.is_in_4bit(),
        };
        tensor.is_projection && !tensor.in_adapter && !is_replaced && is_wanted()
    }

    /// One of the base model's tensors, never to be changed. Most go from the file to the back end a piece at a time.
    pub(crate) fn upload_frozen<B: Backend>(&self, backend: &B, tensor: &Tensor) -> Result<B::Buffer> {
        let is_kept_in_4bit = self.is_kept_in_4bit(tensor);
        let upload = |source: Source, dtype| {
            let storage = if is_kept_in_4bit { Storage::Nf4 } else { Storage::Exact(dtype) };
            Ok(backend.upload_frozen(source, tensor.shape, storage)?)
        };
        let lies_as_stored = tensor.parts.iter().all(|part| part.order == Order::Same)
            && self.resized_from.is_none()
            && (is_kept_in_4bit || !tensor.parts.iter().any(|part| self.is_nf4(tensor, part)));
        if !lies_as_stored {
            let (values, dtype) = self.read(tensor, AdapterMode::Separate)?;
            return upload(&|start, piece| piece.copy_from_slice(&values[start..][..piece.len()]), dtype);
        }
        let stored = tensor.parts.iter().map(|part| self.find(part)).collect::<Result<Vec<_>>>()?;
        let parts = stored.iter().map(|&(part, dtype)| part.open(dtype)).collect::<Result<Vec<_>>>()?;
        upload(
            &|start, piece| read_across(&parts, start, piece),
            common_dtype(stored.iter().map(|&(_, dtype)| dtype)),
        )
    }

    /// The layout of a model that is loaded in this role. `lora` and `frozen_layers` are as in `Loader`.
    pub(crate) fn layout_for(
        &self,
        role: Role,
        lora: Option<&Lora>,
        frozen_layers: usize,
        head: Head,
    ) -> Result<Layout> {
        let mut adapter = match (role, lora) {
            (Role::Trained, None) if self.load_in_4bit || self.full.is_quantised => {
                return Err(Error::TrainedInFourBits);
            }
            (Role::Trained, None) | (Role::Merged, _) => None,
            (Role::Trained, Some(lora)) => Some(self.trained_adapter(lora, head)?),
            (Role::Frozen, _) => self.adapter().cloned(),
        };
        if let Some(adapter) = &mut adapter {
            adapter.json.insert("base_model_name_or_path".into(), self.base_name.clone().into());
        }
        let mut layout = Layout::new(&self.config.architecture, head, adapter);
        if role == Role::Trained && lora.is_none() {
            layout.freeze_layers(frozen_layers);
        }
        Ok(layout)
    }

    /// The role in which one tensor of a model is loaded.
    pub(crate) fn role_of_tensor(&self, role: Role, tensors: &TensorList, id: TensorId) -> Role {
        match role.of_tensor(tensors, id) {
            // It has the adapter's change in it, so it is not the base model's.
            Role::Frozen if self.has_adapter() && tensors.adapter.is_none() => Role::Merged,
            own => own,
        }
    }

    /// A tensor's values, laid out as the model uses them.
    pub(crate) fn read(&self, tensor: &Tensor, mode: AdapterMode) -> Result<Values> {
        let mut values = Vec::new();
        let mut dtypes = Vec::new();
        for part in &tensor.parts {
            let (stored, mut dtype) = self.read_part(part)?;
            let mut part_values = part.untransposed(stored);
            if self.is_nf4(tensor, part) {
                nf4::round(&mut part_values);
                dtype = DType::F32;
            }
            if mode == AdapterMode::Merged
                && self.merge(&part.name, tensor.shape.columns, &mut part_values)?
            {
                dtype = DType::F32;
            }
            dtypes.push(dtype);
            let part_values = part.deinterleaved(part_values);
            // Most tensors have one part, which is then not copied.
            if values.is_empty() {
                values = part_values;
            } else {
                values.extend(part_values);
            }
        }
        if mode == AdapterMode::Merged && self.merge_parameter(tensor, &mut values)? {
            dtypes.push(DType::F32);
        }
        if let Some(format) =
            self.rounding.and_then(|format| format.of_tensor(tensor, &self.config.architecture))
        {
            format.round(&mut values);
            dtypes.push(DType::F32);
        }
        Ok((values, common_dtype(dtypes.into_iter())))
    }

    /// If the tensor is an adapter's token rows that are not stored yet: the rows of their table.
    pub(crate) fn new_token_rows(&self, layout: &Layout, id: TensorId) -> Result<Option<Vec<f32>>> {
        let are_stored = self.adapter().is_some_and(Adapter::has_token_rows);
        let Some(new) = layout.token_rows().find(|new| new.rows == id && !are_stored) else {
            return Ok(None);
        };
        let table = &layout.tensors[new.table];
        let width = table.shape.columns;
        let (values, _) = self.read(table, AdapterMode::Separate)?;
        Ok(Some(
            new.tokens
                .iter()
                .flat_map(|&token| &values[token as usize * width..][..width])
                .copied()
                .collect(),
        ))
    }

    fn adapter(&self) -> Option<&Adapter> {
        self.adapter.as_ref().map(|weights| &weights.adapter)
    }

    fn trained_adapter(&self, lora: &Lora, head: Head) -> Result<Adapter> {
        let architecture = &self.config.architecture;
        let mut adapter = self.adapter().cloned().map_or_else(|| lora.adapter(architecture), Ok)?;
        self.require_whole_tensors(&adapter)?;
        adapter.is_base_in_4bit = self.is_in_4bit();
        adapter.base_fingerprint = Some(self.base_fingerprint()?.into());

        let vocabulary = architecture.vocabulary;
        if let Some(&token) = lora.tokens.iter().find(|&&token| token as usize >= vocabulary) {
            return Err(Error::UnknownToken { token, vocabulary });
        }
        let is_addable = |token: &Token| self.reach_of(*token) == TokenReach::OnRequest;
        let tokens = Vec::from_iter(lora.tokens.iter().copied().filter(is_addable));
        if head == Head::Language && !tokens.is_empty() {
            // PEFT would put a tied config's embedding rows in its head too, even in a head of its own.
            if !self.contradicts_its_tie() {
                adapter.embedding_rows.clone_from(&tokens);
            }
            adapter.head_rows = if architecture.tied {
                HeadRows::Shared
            } else {
                HeadRows::Own { module: LM_HEAD.into(), tokens }
            };
        }
        Ok(adapter)
    }

    /// Modules that are stacked in one tensor are trained together or not at all.
    fn require_whole_tensors(&self, adapter: &Adapter) -> Result<()> {
        for tensor in Layout::new(&self.config.architecture, Head::Language, None).tensors.iter() {
            let names = || tensor.parts.iter().map(|part| &part.name);
            if let Some(trained) = names().find(|name| adapter.trains_whole(name))
                && let Some(other) = names().find(|name| !adapter.trains_whole(name))
            {
                let folder = self.folder.clone();
                return Err(Error::PartlyTrained { folder, trained: trained.clone(), other: other.clone() });
            }
        }
        Ok(())
    }

    /// Applies the adapter to the matrix of this name, and says whether that changes it.
    fn merge(&self, name: &str, inputs: usize, matrix: &mut [f32]) -> Result<bool> {
        let Some(adapter) = self.adapter() else { return Ok(false) };
        if let Some(module) = name.strip_suffix(".weight").filter(|module| adapter.modules.contains(*module))
        {
            self.add_low_rank(
                Tensor::low_rank(module, inputs, matrix.len() / inputs, adapter.rank),
                adapter.scale,
                matrix,
            )?;
            return Ok(true);
        }

        let names = self.config.architecture.names;
        let embedding = names.in_backbone(names.token_embedding);
        let is_head = name == names.head_weight();
        let (module, tokens) = match &adapter.head_rows {
            HeadRows::Own { module, tokens } if is_head => (module, tokens),
            HeadRows::Shared if is_head => (&embedding, &adapter.embedding_rows),
            _ if name == names.embedding_weight() => (&embedding, &adapter.embedding_rows),
            _ => return Ok(false),
        };
        if tokens.is_empty() {
            return Ok(false);
        }
        let (rows, _) = self.read_part(&Tensor::token_rows(module, tokens.len(), inputs).parts[0])?;
        for (&token, row) in tokens.iter().zip(rows.chunks(inputs)) {
            matrix[token as usize * inputs..][..inputs].copy_from_slice(row);
        }
        Ok(true)
    }

    /// The same for a tensor that the adapter changes as a bare parameter.
    fn merge_parameter(&self, tensor: &Tensor, values: &mut [f32]) -> Result<bool> {
        let Some((adapter, parameter)) = self.adapter().zip(tensor.parameter.as_ref()) else {
            return Ok(false);
        };
        let Some(own) = adapter.parameters.get(&parameter.full_name()) else { return Ok(false) };
        self.add_low_rank(tensor.low_rank_of_parameter(&own.module, own.rank), adapter.scale, values)?;
        Ok(true)
    }

    /// Where several matrices are stacked, so are their As and Bs.
    fn add_low_rank(&self, [a, b]: [Tensor; 2], scale: f32, matrices: &mut [f32]) -> Result<()> {
        let inputs = a.shape.columns;
        let rank = b.shape.columns;
        let outputs = b.shape.rows / (a.shape.rows / rank);
        let (a, _) = self.read_part(&a.parts[0])?;
        let b = b.parts[0].untransposed(self.read_part(&b.parts[0])?.0);
        matrices.par_chunks_mut(inputs).zip(b.par_chunks(rank)).enumerate().for_each(
            |(index, (row, b_row))| {
                for (a_row, b) in a[index / outputs * rank * inputs..].chunks(inputs).zip(b_row) {
                    for (weight, a) in row.iter_mut().zip(a_row) {
                        *weight += scale * b * a;
                    }
                }
            },
        );
        Ok(())
    }

    fn read_part(&self, part: &Part) -> Result<Values> {
        let Some(stored_rows) = self.resized_from.filter(|_| self.has_row_for_each_token(part)) else {
            let (stored, dtype) = self.find(part)?;
            return Ok((stored.read(dtype)?, dtype));
        };
        let width = self.config.architecture.hidden;
        let (stored, dtype) = self.find(&Part::new(part.name.clone(), vec![stored_rows, width]))?;
        Ok((resized(stored.read(dtype)?, width, part.elements(), dtype), dtype))
    }

    fn has_row_for_each_token(&self, part: &Part) -> bool {
        let names = self.config.architecture.names;
        [names.embedding_weight(), names.head_weight()].iter().any(|table| {
            let replacement = self.adapter().and_then(|adapter| adapter.replacements.get(table));
            part.name == *table || replacement.is_some_and(|replacement| replacement.stored_name == part.name)
        })
    }

    /// The layout whose tensors the checkpoint must hold.
    fn stored_layout(&self) -> Layout {
        Layout::new(&self.config.architecture, self.config.head, self.adapter().cloned())
    }

    /// Every tensor of the adapter must have a place in the model, and every place a tensor.
    fn check_adapter(&self) -> Result<()> {
        let Some(AdapterWeights { adapter, stored }) = &self.adapter else { return Ok(()) };
        let layout = self.stored_layout();
        let parts = || layout.tensors.iter().flat_map(|tensor| &tensor.parts);
        let replacements = adapter.replacements.values().map(|replacement| &replacement.stored_name);
        let known: BTreeSet<&String> = parts().map(|part| &part.name).chain(replacements).collect();
        if let Some(name) = stored.keys().find(|name| !known.contains(name)) {
            return Err(Error::AdapterTensor { folder: self.folder.clone(), name: name.clone() });
        }
        parts().try_for_each(|part| self.find(part).map(drop))
    }

    fn find(&self, part: &Part) -> Result<(&StoredTensor, DType)> {
        let in_adapter = self.adapter.as_ref().and_then(|weights| weights.get(&part.name));
        checked(in_adapter.or_else(|| self.full.get(&part.name)), part, &self.folder)
    }
}

/// Reads from tensors as if they lay end to end.
fn read_across(parts: &[OpenTensor], mut start: usize, mut target: &mut [f32]) {
    for part in parts {
        let (own, later) = target.split_at_mut(target.len().min(part.length.saturating_sub(start)));
        part.read_into(start.min(part.length), own);
        start = start.saturating_sub(part.length);
        target = later;
    }
}

fn common_dtype(dtypes: impl Iterator<Item = DType>) -> DType {
    dtypes.reduce(|a, b| if a == b { a } else { DType::F32 }).unwrap_or(DType::F32)
}

/// Cuts a table to `length` values, or fills it up with its mean row as `dtype` holds that.
fn resized(mut table: Vec<f32>, width: usize, length: usize, dtype: DType) -> Vec<f32> {
    let mut sums = vec![0.0; width];
    for row in table.chunks(width) {
        for (sum, &value) in sums.iter_mut().zip(row) {
            *sum += f64::from(value);
        }
    }
    let rows = (table.len() / width) as f64;
    let mean = sums.iter().map(|sum| match dtype {
        DType::F32 => (sum / rows) as f32,
        DType::F16 => f16::from_f64(sum / rows).to_f32(),
        DType::BF16 => bf16::from_f64(sum / rows).to_f32(),
    });
    table.truncate(length);
    let missing = length - table.len();
    table.extend(mean.cycle().take(missing));
    table
}
