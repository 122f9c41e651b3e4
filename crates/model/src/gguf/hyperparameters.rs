//! An architecture in llama.cpp's keys.

use pistar_kernels::{NormKind, Reach};

use super::dialect::{Dialect, Refusal, require};
use super::format::{Metadata, Value};
use crate::describe::architecture::{Architecture, Residual, distinct};
use crate::describe::layer_kind::{AttentionKind, FeedForwardKind, KeySource, LayerKind};
use crate::describe::rotary::{Rotary, Stretch};

/// llama.cpp leaves SmolLM3's every fourth layer without positions.
const SMOLLM3_PERIOD: usize = 4;

pub(super) struct Hyperparameters<'a> {
    architecture: &'a Architecture,
    dialect: Dialect,
    pub metadata: Metadata,
    /// The longest text on which llama.cpp computes what the model does.
    pub context: usize,
    /// Of the rotary frequencies, where they go into tensors.
    pub divisors: Option<Vec<f32>>,
}

impl<'a> Hyperparameters<'a> {
    pub fn of(architecture: &'a Architecture, dialect: Dialect) -> Result<Self, Refusal> {
        let mut all = Self {
            architecture,
            dialect,
            metadata: Vec::new(),
            context: architecture.context,
            divisors: None,
        };
        let kinds = Vec::from_iter(architecture.attention_kinds());
        let windowed = kinds.iter().copied().find(|kind| window_of(kind).is_some());
        let full = kinds.iter().copied().find(|kind| window_of(kind).is_none()).or(windowed);
        let full = full.ok_or("no layer with attention")?;

        all.sizes(full);
        all.feed_forward()?;
        if let Some(rotary) =
            kinds.iter().filter(|kind| kind.reach == full.reach).find_map(|kind| kind.rotary.as_ref())
        {
            all.rotary(rotary)?;
        }
        if let Some(windowed) = windowed {
            all.windows(windowed, full)?;
        }
        all.particulars(full, windowed)?;
        all.set("context_length", all.context);
        Ok(all)
    }

    fn set(&mut self, key: &str, value: impl Into<Value>) {
        self.metadata.push((format!("{}.{key}", self.dialect.name()), value.into()));
    }

    /// One number if all layers agree.
    fn set_by_layer(&mut self, key: &str, numbers: Vec<usize>) {
        match distinct(numbers.iter())[..] {
            [&only] => self.set(key, only),
            _ => self.set(key, Value::from_iter(numbers)),
        }
    }

    fn sizes(&mut self, full: &AttentionKind) {
        let architecture = self.architecture;
        self.set("vocab_size", architecture.vocabulary);
        self.set("embedding_length", architecture.hidden);
        self.set("block_count", architecture.layers.len());
        self.set("attention.head_count", full.heads.query);
        let key_heads = architecture.attention_kinds().map(|kind| kind.heads.key_value);
        self.set_by_layer("attention.head_count_kv", key_heads.collect());
        self.set("attention.key_length", full.heads.size);
        self.set("attention.value_length", full.heads.size);
        let is_layer_norm = architecture.norm.kind == NormKind::Layer;
        let epsilon = if is_layer_norm { "layer_norm_epsilon" } else { "layer_norm_rms_epsilon" };
        self.set(&format!("attention.{epsilon}"), architecture.norm.epsilon);
    }

    fn feed_forward(&mut self) -> Result<(), Refusal> {
        let layers = &self.architecture.layers;
        let width = |layer: &LayerKind| match layer.feed_forward {
            FeedForwardKind::Dense { intermediate } => intermediate,
            FeedForwardKind::Experts(experts) => experts.intermediate,
        };
        self.set_by_layer("feed_forward_length", layers.iter().map(width).collect());
        if !matches!(self.dialect, Dialect::Qwen3Moe | Dialect::GraniteMoe) {
            return Ok(());
        }
        let [Some(experts)] = distinct(layers.iter().map(LayerKind::experts))[..] else {
            return Err("layers without experts".into());
        };
        require(experts.normalises, "`norm_topk_prob` off")?;
        self.set("expert_count", experts.count);
        self.set("expert_used_count", experts.active);
        self.set("expert_feed_forward_length", experts.intermediate);
        Ok(())
    }

    fn rotary(&mut self, rotary: &Rotary) -> Result<(), Refusal> {
        self.set("rope.freq_base", rotary.theta);
        self.set("rope.dimension_count", rotary.dimensions);
        match rotary.stretch() {
            Stretch::None if self.dialect != Dialect::Gemma4 => {}
            _ if !self.dialect.frequency_divisors().is_empty() => {
                self.divisors = Some(rotary.divisors());
                self.set("rope.scaling.attn_factor", rotary.own_amplitude());
            }
            Stretch::Linear { factor } => {
                self.set("rope.scaling.type", "linear");
                self.set("rope.scaling.factor", factor);
            }
            Stretch::UsualYarn { factor, context } => {
                self.set("rope.scaling.type", "yarn");
                self.set("rope.scaling.factor", factor);
                self.set("rope.scaling.original_context_length", context);
            }
            Stretch::None | Stretch::Other => return Err("this rope scaling".into()),
        }
        Ok(())
    }

    fn windows(&mut self, windowed: &AttentionKind, full: &AttentionKind) -> Result<(), Refusal> {
        let window = window_of(windowed).unwrap_or(self.context);
        if !self.dialect.has_windows() {
            self.context = self.context.min(window);
            return Ok(());
        }
        self.set("attention.sliding_window", window);
        let slides =
            Vec::from_iter(self.architecture.attention_kinds().map(|kind| window_of(kind).is_some()));
        if self.dialect == Dialect::Gemma4 {
            self.set("attention.sliding_window_pattern", Value::from_iter(slides));
        } else {
            self.set("attention.sliding_window_pattern", period(&slides)?);
        }
        let Some((rotary, of_full)) = windowed.rotary.as_ref().zip(full.rotary.as_ref()) else {
            return Ok(());
        };
        require(rotary.stretch() == Stretch::None, "rope scaling in the sliding layers")?;
        let keeps_theta = self.dialect != Dialect::Olmo2 || rotary.theta == of_full.theta;
        require(keeps_theta, "another `rope_theta` in the sliding layers")?;
        self.set("rope.freq_base_swa", rotary.theta);
        Ok(())
    }

    fn particulars(&mut self, full: &AttentionKind, windowed: Option<&AttentionKind>) -> Result<(), Refusal> {
        let architecture = self.architecture;
        match self.dialect {
            Dialect::GptNeox => {
                self.set("use_parallel_residual", architecture.residual == Residual::Parallel)
            }
            Dialect::SmolLm3 => {
                let is_usual = |(layer, kind): (usize, &AttentionKind)| {
                    kind.rotary.is_none() == layer.is_multiple_of(SMOLLM3_PERIOD)
                };
                require((1..).zip(architecture.attention_kinds()).all(is_usual), "these `no_rope_layers`")?;
            }
            Dialect::Granite | Dialect::GraniteMoe => {
                self.set("attention.scale", full.score_scale());
                self.set("embedding_scale", architecture.embedding.scale);
                self.set("residual_scale", architecture.residual_scale);
                self.set("logit_scale", 1.0 / architecture.logits.scale);
            }
            Dialect::Qwen35 => self.delta_nets(full)?,
            Dialect::Gemma4 => self.gemma4(windowed.ok_or("no sliding layers")?)?,
            _ => {}
        }
        Ok(())
    }

    fn delta_nets(&mut self, attention: &AttentionKind) -> Result<(), Refusal> {
        let kind = self.architecture.delta_net().ok_or("no linear attention")?;
        require(kind.heads.key_size == kind.heads.value_size, "linear keys and values of different sizes")?;
        let recurs = Vec::from_iter(self.architecture.layers.iter().map(|layer| layer.delta_net().is_some()));
        self.set("full_attention_interval", period(&recurs)?);
        self.set("ssm.conv_kernel", kind.taps);
        self.set("ssm.state_size", kind.heads.key_size);
        self.set("ssm.group_count", kind.heads.key);
        self.set("ssm.time_step_rank", kind.heads.value);
        self.set("ssm.inner_size", kind.heads.value_width());
        // The pairs are dealt out in turn to three axes, on all of which text has the same position.
        let pairs = attention.rotary.as_ref().map_or(0, |rotary| rotary.dimensions / 2) as i32;
        let sections = [(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0];
        self.set("rope.dimension_sections", Value::from_iter(sections.map(Value::Signed)));
        Ok(())
    }

    fn gemma4(&mut self, windowed: &AttentionKind) -> Result<(), Refusal> {
        let architecture = self.architecture;
        let owners = architecture.attention_kinds().filter(|kind| kind.has_own_keys()).count();
        // llama.cpp takes shared keys from the last two layers that have any: a sliding one, and then a full one.
        let is_usual = |kind: &AttentionKind| match kind.keys {
            KeySource::Layer(source) => source + 1 + usize::from(window_of(kind).is_some()) == owners,
            _ => true,
        };
        require(architecture.attention_kinds().all(is_usual), "this `num_kv_shared_layers`")?;
        let shapes = distinct(architecture.attention_kinds().map(|kind| (kind.reach, kind.heads.size)));
        require(shapes.len() <= 2, "this `per_layer_config`")?;
        self.set("attention.shared_kv_layers", architecture.layers.len() - owners);
        self.set("attention.key_length_swa", windowed.heads.size);
        self.set("attention.value_length_swa", windowed.heads.size);
        self.set("rope.dimension_count_swa", windowed.heads.size);
        self.set("embedding_length_per_layer_input", architecture.embedding.per_layer);
        self.set("final_logit_softcapping", architecture.logits.cap.unwrap_or(0.0));
        Ok(())
    }
}

fn window_of(kind: &AttentionKind) -> Option<usize> {
    if let Reach::Window(tokens) = kind.reach { Some(tokens) } else { None }
}

/// The n for which every n-th layer is a full one, and no other is.
fn period(is_other: &[bool]) -> Result<usize, Refusal> {
    let period = is_other.iter().take_while(|&&is_other| is_other).count() + 1;
    let is_regular =
        (1..).zip(is_other).all(|(layer, &is_other): (usize, _)| is_other != layer.is_multiple_of(period));
    require(is_regular, "irregular `layer_types`").map(|()| period)
}
