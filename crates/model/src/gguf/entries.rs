//! A model's tensors under llama.cpp's names, and in its order of values.

use std::collections::BTreeMap;
use std::ops::Range;

use pistar_kernels::NormKind;

use super::dialect::Dialect;
use super::format::TensorInfo;
use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::{AttentionKind, DeltaNetKind, ExpertsKind, FeedForwardKind, MixerKind};
use crate::describe::names::ExpertNames;
use crate::describe::tensor::{TensorKind, regrouped};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::store::quantization::Quantization;

/// llama.cpp takes a Gemma 3 with so many layers for the 27B model, and scales its scores otherwise.
const LARGEST_GEMMA3_LAYERS: usize = 62;

/// One tensor of the file.
#[derive(Clone)]
pub(super) struct Entry {
    pub info: TensorInfo,
    pub source: TensorId,
    range: Range<usize>,
    edits: Vec<Edit>,
}

#[derive(Clone, Copy)]
enum Edit {
    Add(f32),
    Scale(f32),
    NegativeExp,
    /// From `start` on, each `span` values lie as `outer` groups of `inner` runs, and the two are exchanged.
    Regroup {
        start: usize,
        span: usize,
        outer: usize,
        inner: usize,
    },
    /// Of each `span` values, keeps the first or the second half.
    Half {
        span: usize,
        index: usize,
    },
}

impl Entry {
    /// `source` is as the model holds it.
    pub fn values(&self, source: &[f32]) -> Vec<f32> {
        self.edits.iter().fold(source[self.range.clone()].to_vec(), |values, edit| edit.applied_to(values))
    }

    fn elements(&self) -> usize {
        self.range.len()
    }

    fn named(mut self, name: String) -> Self {
        self.info.name = name;
        self
    }
}

impl Edit {
    fn applied_to(self, values: Vec<f32>) -> Vec<f32> {
        match self {
            Self::Add(term) => values.into_iter().map(|value| value + term).collect(),
            Self::Scale(factor) => values.into_iter().map(|value| value * factor).collect(),
            Self::NegativeExp => values.into_iter().map(|value| -value.exp()).collect(),
            Self::Regroup { start, span, outer, inner } => {
                let later = values[start..].chunks(span).flat_map(|values| regrouped(values, outer, inner));
                values[..start].iter().copied().chain(later).collect()
            }
            Self::Half { span, index } => {
                values.chunks(span / 2).skip(index).step_by(2).flatten().copied().collect()
            }
        }
    }
}

pub(super) fn entries(
    architecture: &Architecture,
    dialect: Dialect,
    tensors: &TensorList,
    quantization: Quantization,
) -> Vec<Entry> {
    let unplaced = by_name(architecture, tensors, quantization);
    let mut list =
        List { architecture, dialect, unplaced, placed: Vec::new(), from: String::new(), to: String::new() };
    list.outside_layers();
    for layer in 0..architecture.layers.len() {
        list.layer(layer);
    }
    assert!(list.unplaced.is_empty(), "GGUF has a place for every tensor: {:?}", list.unplaced.keys());
    list.placed
}

/// By transformers' names in memory.
fn by_name(
    architecture: &Architecture,
    tensors: &TensorList,
    quantization: Quantization,
) -> BTreeMap<String, Entry> {
    let mut all = BTreeMap::new();
    for (source, tensor) in tensors.with_ids() {
        let parts = match &tensor.parameter {
            Some(parameter) => vec![(parameter.full_name(), tensor.shape.elements())],
            None => tensor.parts.iter().map(|part| (part.name.clone(), part.elements())).collect(),
        };
        let mut start = 0;
        for (name, elements) in parts {
            let columns = tensor.shape.columns;
            let dimensions =
                if tensor.kind.is_matrix() { vec![elements / columns, columns] } else { vec![elements] };
            let quantization = quantization.of_tensor(tensor, architecture);
            let lacks_one = tensor.kind == TensorKind::Gain && architecture.norm.kind == NormKind::RmsPlusOne;
            let entry = Entry {
                info: TensorInfo { name: String::new(), dimensions, quantization },
                source,
                range: start..start + elements,
                edits: Vec::from_iter(lacks_one.then_some(Edit::Add(1.0))),
            };
            all.insert(name, entry);
            start += elements;
        }
    }
    all
}

struct List<'a> {
    architecture: &'a Architecture,
    dialect: Dialect,
    unplaced: BTreeMap<String, Entry>,
    placed: Vec<Entry>,
    /// The prefixes of the names that are being placed, in transformers and in llama.cpp.
    from: String,
    to: String,
}

impl List<'_> {
    /// Places a tensor, if the model has it.
    fn tensor(&mut self, theirs: &str, name: &str) -> Option<&mut Entry> {
        let entry = self.unplaced.remove(&format!("{}{theirs}", self.from))?;
        self.placed.push(entry.named(format!("{}{name}", self.to)));
        self.placed.last_mut()
    }

    /// Places a module's weight and bias, where the model has them.
    fn module<'m>(&mut self, module: impl Into<Option<&'m str>>, name: &str) -> &mut [Entry] {
        let first = self.placed.len();
        if let Some(module) = module.into() {
            for suffix in ["weight", "bias"] {
                self.tensor(&format!("{module}.{suffix}"), &format!("{name}.{suffix}"));
            }
        }
        &mut self.placed[first..]
    }

    fn outside_layers(&mut self) {
        let names = self.architecture.names;
        self.module(names.language_head, "output");
        self.from = names.backbone.into();
        let embedding = self.module(names.token_embedding, "token_embd")[0].clone();
        if self.architecture.tied && !self.dialect.can_tie_head() {
            self.placed.push(embedding.named("output.weight".into()));
        }
        self.module(names.position_embedding, "position_embd");
        self.module(names.final_norm, "output_norm");
        if let Some(own) = names.per_layer_embedding {
            self.module(own.table, "per_layer_token_embd");
            self.module(own.projection, "per_layer_model_proj");
            self.module(own.projection_norm, "per_layer_proj_norm");
        }
    }

    fn layer(&mut self, index: usize) {
        let names = self.architecture.names;
        let kind = &self.architecture.layers[index];
        self.from = format!("{}.", names.layer(index));
        self.to = format!("blk.{index}.");

        self.module(names.attention_norm, "attn_norm");
        match &kind.mixer {
            MixerKind::Attention(attention) => self.attention(attention),
            &MixerKind::DeltaNet(kind) => self.delta_net(kind),
        }
        let norm = if self.dialect == Dialect::Qwen35 { "post_attention_norm" } else { "ffn_norm" };
        self.module(names.feed_forward_norm, norm);
        match kind.feed_forward {
            FeedForwardKind::Dense { .. } => self.dense(),
            FeedForwardKind::Experts(experts) => self.experts(experts),
        }
        if let Some([of_attention, of_feed_forward]) = names.output_norms {
            self.module(of_attention, "post_attention_norm");
            self.module(of_feed_forward, "post_ffw_norm");
        }
        if let Some(own) = names.per_layer_embedding {
            self.module(own.gate, "inp_gate");
            self.module(own.output, "proj");
            self.module(own.output_norm, "post_norm");
        }
        if let Some(scale) = names.layer_scale {
            self.tensor(scale, "layer_output_scale.weight");
        }
    }

    fn attention(&mut self, kind: &AttentionKind) {
        let Architecture { names, hidden, ref layers, .. } = *self.architecture;
        let dialect = self.dialect;
        let heads = kind.heads;
        if let &[queries, keys, values] = names.qkv {
            for (module, name, count) in [(queries, "attn_q", heads.query), (keys, "attn_k", heads.key_value)]
            {
                for entry in self.module(module, name) {
                    let all = entry.elements();
                    if dialect.rotates_neighbours() {
                        entry.edits.push(Edit::Regroup {
                            start: 0,
                            span: all / count,
                            outer: 2,
                            inner: heads.size / 2,
                        });
                    }
                    // Each head's gate follows its query.
                    if kind.is_gated && module == queries {
                        entry.edits.push(Edit::Regroup { start: 0, span: all, outer: 2, inner: count });
                    }
                }
            }
            self.module(values, "attn_v");
        } else {
            self.module(names.qkv[0], "attn_qkv");
        }
        if let [gains] = self.module(names.qk_norms[0], "attn_q_norm")
            && dialect == Dialect::Gemma3
        {
            // llama.cpp has no key for the scale of the scores, so the queries make up the difference.
            let assumed =
                if layers.len() == LARGEST_GEMMA3_LAYERS { hidden / heads.query } else { heads.size };
            gains.edits.push(Edit::Scale(kind.score_scale() * (assumed as f32).sqrt()));
        }
        self.module(names.qk_norms[1], "attn_k_norm");
        self.module(names.attention_output, "attn_output");
    }

    fn delta_net(&mut self, kind: DeltaNetKind) {
        let Architecture { names, hidden, .. } = *self.architecture;
        let names = names.delta_net.expect("the family names its recurrent layers");
        let heads = kind.heads;
        // transformers has the value heads of one key head together, and llama.cpp deals them out in turn.
        let dealt =
            |start, span| Edit::Regroup { start, span, outer: heads.key, inner: heads.value / heads.key };
        let of_values = |each: usize| dealt(2 * heads.key_width() * each, heads.value_width() * each);

        self.module(names.inputs[0], "attn_qkv")[0].edits.push(of_values(hidden));
        for (&module, name) in names.inputs[1..].iter().zip(["attn_gate", "ssm_beta", "ssm_alpha"]) {
            let entry = &mut self.module(module, name)[0];
            entry.edits.push(dealt(0, entry.elements()));
        }
        let convolution = &mut self.module(names.convolution, "ssm_conv1d")[0];
        convolution.info.dimensions = vec![kind.width(), kind.taps];
        let by_column =
            Edit::Regroup { start: 0, span: convolution.elements(), outer: kind.taps, inner: kind.width() };
        convolution.edits = vec![by_column, of_values(kind.taps)];
        if let Some(rates) = self.tensor(names.decay[0], "ssm_a") {
            rates.edits = vec![Edit::NegativeExp, dealt(0, heads.value)];
        }
        if let Some(biases) = self.tensor(names.decay[1], "ssm_dt.bias") {
            biases.edits = vec![dealt(0, heads.value)];
        }
        // This norm alone stores its gains whole.
        self.module(names.norm, "ssm_norm")[0].edits.clear();
        self.module(names.output, "ssm_out")[0].edits.push(dealt(0, heads.value_width()));
    }

    fn dense(&mut self) {
        let names = self.architecture.names;
        if let &[gate, up] = names.up {
            self.module(gate, "ffn_gate");
            self.module(up, "ffn_up");
        } else {
            self.module(names.up[0], "ffn_up");
            if self.dialect == Dialect::Granite {
                self.split_last(1, ["ffn_gate", "ffn_up"]);
            }
        }
        self.module(names.down, "ffn_down");
    }

    fn experts(&mut self, ExpertsKind { count, .. }: ExpertsKind) {
        let names = self.architecture.names.experts.expect("the family names its experts");
        self.module(names.router, "ffn_gate_inp");
        for parameter in ExpertNames::PARAMETERS.into_iter().rev() {
            if let Some(entry) =
                self.tensor(&format!("{}.{parameter}", names.experts), "ffn_down_exps.weight")
            {
                entry.info.dimensions[0] /= count;
                entry.info.dimensions.insert(0, count);
            }
        }
        self.split_last(count, ["ffn_gate_exps", "ffn_up_exps"]);
    }

    /// Replaces the last entry, a stack of so many matrices, by their upper halves and their lower ones.
    fn split_last(&mut self, matrices: usize, names: [&str; 2]) {
        let whole = self.placed.pop().expect("it has just been placed");
        for (index, name) in names.into_iter().enumerate() {
            let mut half = whole.clone().named(format!("{}{name}.weight", self.to));
            let rows = half.info.dimensions.len() - 2;
            half.info.dimensions[rows] /= 2;
            half.edits.push(Edit::Half { span: whole.elements() / matrices, index });
            self.placed.push(half);
        }
    }
}
