//! The table of names that each family fills in.

/// What transformers 5 calls every output head, even where checkpoints keep an older name.
pub(crate) const LM_HEAD: &str = "lm_head";

/// The prefix of a multimodal model's text model, as transformers 5 has it in memory.
pub(crate) const MULTIMODAL_BACKBONE: &str = "model.language_model.";
/// The same in the checkpoints of Gemma 3 and Mistral 3.
pub(crate) const OLD_MULTIMODAL_BACKBONE: &str = "language_model.model.";

/// What transformers calls a family's classes and modules. A norm with no name is one that the family lacks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Names {
    pub language_model: &'static str,
    pub classifier: &'static str,
    pub language_head: &'static str,
    /// The prefix of all the following names. Some checkpoints leave it out.
    pub backbone: &'static str,
    pub token_embedding: &'static str,
    pub position_embedding: &'static str,
    pub final_norm: Option<&'static str>,
    /// With a layer's number, the prefix of all the following names.
    pub layers: &'static str,
    pub attention_norm: Option<&'static str>,
    /// One module, or one each for queries, keys and values.
    pub qkv: &'static [&'static str],
    /// The norm of the queries, and that of the keys, where the layers have them.
    pub qk_norms: [&'static str; 2],
    pub attention_output: &'static str,
    pub feed_forward_norm: Option<&'static str>,
    /// One module, or the gate and then the up projection.
    pub up: &'static [&'static str],
    pub down: &'static str,
    /// The norm of attention's output, and the norm of the feed-forward block's.
    pub output_norms: Option<[&'static str; 2]>,
    /// A stored number that multiplies the stream at the end of the layer.
    pub layer_scale: Option<&'static str>,
    pub storage: Storage,
    pub usual_lora_targets: &'static [&'static str],
    pub experts: Option<ExpertNames>,
    pub delta_net: Option<DeltaNetNames>,
    pub per_layer_embedding: Option<PerLayerEmbeddingNames>,
    pub encoder: Option<EncoderNames>,
}

impl Names {
    /// The full name of a module of the backbone.
    pub fn in_backbone(&self, module: &str) -> String {
        format!("{}{module}", self.backbone)
    }

    /// The prefix of the names in a layer.
    pub fn layer(&self, index: usize) -> String {
        format!("{}{}.{index}", self.backbone, self.layers)
    }

    pub fn embedding_weight(&self) -> String {
        format!("{}{}.weight", self.backbone, self.token_embedding)
    }

    pub fn head_weight(&self) -> String {
        format!("{}.weight", self.language_head)
    }
}

/// How a checkpoint lays out the layers' matrices.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Storage {
    /// As outputs × inputs.
    Plain,
    Transposed,
    /// Plain, but with each head's query, key and value together.
    QkvByHead,
}

/// transformers holds a layer's experts in two parameters, whatever the checkpoint does. Adapters go by those.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct ExpertNames {
    pub router: &'static str,
    /// What checkpoints call the router.
    pub stored_router: &'static str,
    /// The module that has both parameters.
    pub experts: &'static str,
    pub storage: ExpertStorage,
}

impl ExpertNames {
    pub const PARAMETERS: [&str; 2] = ["gate_up_proj", "down_proj"];
    pub const SEPARATE_UP: [&str; 2] = ["gate_proj", "up_proj"];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ExpertStorage {
    /// Each expert's three matrices, under its number.
    Separate,
    /// In two modules: all gates and up projections, and all down projections.
    Stacked([&'static str; 2]),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct DeltaNetNames {
    /// The projections to the queries, keys and values, to the output's gate, to β, and to the decay.
    pub inputs: [&'static str; 4],
    pub convolution: &'static str,
    /// The log of each head's rate of decay, and its bias.
    pub decay: [&'static str; 2],
    pub norm: &'static str,
    pub output: &'static str,
}

/// The first three are within the backbone, and the others within each layer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct PerLayerEmbeddingNames {
    pub table: &'static str,
    pub projection: &'static str,
    pub projection_norm: &'static str,
    pub gate: &'static str,
    pub output: &'static str,
    pub output_norm: &'static str,
}

/// The first three are within the backbone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct EncoderNames {
    /// The table of segments.
    pub token_types: &'static str,
    pub embedding_norm: &'static str,
    /// The table of distances, and its norm.
    pub distances: Option<[&'static str; 2]>,
    pub pooler: &'static str,
    pub pooler_norm: Option<&'static str>,
    pub output: &'static str,
}
