//! The table of names that each family fills in.

/// What transformers 5 calls every output head, even where checkpoints keep an older name.
pub(crate) const LM_HEAD: &str = "lm_head";

/// What transformers calls a family's classes and modules.
#[derive(Debug, PartialEq)]
pub(crate) struct Names {
    pub language_model: &'static str,
    pub classifier: &'static str,
    pub language_head: &'static str,
    /// The prefix of all the following names. Some checkpoints leave it out.
    pub backbone: &'static str,
    pub token_embedding: &'static str,
    pub position_embedding: &'static str,
    /// In an encoder, this norm comes before the layers.
    pub final_norm: &'static str,
    /// With a layer's number, the prefix of all the following names.
    pub layers: &'static str,
    pub attention_norm: &'static str,
    /// One module, or one each for queries, keys and values.
    pub qkv: &'static [&'static str],
    /// The norm of each query, and the norm of each key.
    pub head_norms: Option<[&'static str; 2]>,
    pub attention_output: &'static str,
    pub feed_forward_norm: &'static str,
    /// One module, or the gate and then the up projection.
    pub up: &'static [&'static str],
    pub down: &'static str,
    /// The norm of attention's output, and the norm of the feed-forward block's.
    pub output_norms: Option<[&'static str; 2]>,
    pub storage: Storage,
    pub usual_lora_targets: &'static [&'static str],
    pub encoder: Option<EncoderNames>,
}

impl Names {
    /// The full name of a module of the backbone.
    pub fn in_backbone(&self, module: &str) -> String {
        format!("{}{module}", self.backbone)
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

#[derive(Debug, PartialEq)]
pub(crate) struct EncoderNames {
    /// The table of segments, within the backbone.
    pub token_types: &'static str,
    pub pooler: &'static str,
    pub pooler_activation: PoolerActivation,
    pub output: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PoolerActivation {
    Tanh,
    Relu,
}
