//! Adapters on disk, in PEFT's format.

use std::path::{Path, PathBuf};

use pistar_methods::Token;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::describe::adapter::{Adapter, FUSED_PATTERN, HeadRows, is_within};
use crate::describe::config::{Head, RewardStatistics};
use crate::describe::options::allow_only;
use crate::error::{ConfigProblem, Error, Result, problem_in};
use crate::json::{read_json, write_json};
use crate::network::layout::{Layout, SCORE};

/// Of the files that pistar adds to PEFT's.
const FORMAT_VERSION: u32 = 1;
pub(crate) const TOKEN_INDICES: &str = "trainable_token_indices";
/// Comes before each tensor's name.
pub(crate) const PREFIX: &str = "base_model.model.";

/// Options that would change the computation and leave no tensor behind to show it.
const VARIANTS: [&str; 7] = [
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "alora_invocation_tokens",
    "layer_replication",
    "arrow_config",
    "kasa_config",
];

/// An adapter's folder, as far as it can be known without its base model.
#[derive(Clone, Debug)]
pub struct AdapterConfig {
    /// The base model: a folder or a hub name.
    pub base: String,
    pub(crate) folder: PathBuf,
    pub(crate) head: Head,
    pub(crate) reward: Option<RewardConfig>,
    /// What it changes is not filled in yet, since only the weights' names and the base model say that.
    pub(crate) adapter: Adapter,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RewardConfig {
    format_version: u32,
    pub pad_token_id: Option<Token>,
    pub reward_statistics: Option<RewardStatistics>,
}

#[derive(Serialize, Deserialize)]
struct BaseRecord {
    format_version: u32,
    fingerprint: String,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    load_in_4bit: bool,
}

#[derive(Deserialize)]
struct Version {
    format_version: u32,
}

#[derive(Deserialize)]
struct Options {
    base_model_name_or_path: Option<String>,
    task_type: Option<String>,
    r: usize,
    lora_alpha: f64,
    use_rslora: Option<bool>,
}

impl AdapterConfig {
    pub const FILE: &str = "adapter_config.json";
    pub const WEIGHTS_FILE: &str = "adapter_model.safetensors";
    /// Holds what a reward model needs and PEFT has no place for.
    pub const REWARD_FILE: &str = "reward_config.json";
    /// Holds the fingerprint of the weights that the adapter was trained on.
    pub const BASE_FILE: &str = "base_model.json";

    /// `None` for a folder that holds no adapter.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(Self::FILE);
        if !path.exists() {
            return Ok(None);
        }
        let reward = read_addition(&folder.join(Self::REWARD_FILE))?;
        let base: Option<BaseRecord> = read_addition(&folder.join(Self::BASE_FILE))?;
        let mut config = Self::describe(read_json(&path)?, folder, reward).map_err(problem_in(&path))?;
        config.adapter.is_base_in_4bit = base.as_ref().is_some_and(|base| base.load_in_4bit);
        config.adapter.base_fingerprint = base.map(|base| base.fingerprint);
        Ok(Some(config))
    }

    /// The `Checkpoint::base_fingerprint` of the model that it was trained on, if it has a record of that.
    pub fn base_fingerprint(&self) -> Option<&str> {
        self.adapter.base_fingerprint.as_deref()
    }

    fn describe(
        json: Map<String, Value>,
        folder: &Path,
        reward: Option<RewardConfig>,
    ) -> Result<Self, ConfigProblem> {
        allow_only(&json, "peft_type", &[json!("LORA")])?;
        allow_only(&json, "task_type", &[json!("CAUSAL_LM"), json!("SEQ_CLS")])?;
        allow_only(&json, "revision", &[json!("main")])?;
        // The other ways to start an adapter change the base model as well.
        allow_only(
            &json,
            "init_lora_weights",
            &[json!(true), json!(false), json!("gaussian"), json!("eva"), json!("orthogonal")],
        )?;
        for option in VARIANTS {
            allow_only(&json, option, &[json!(false), json!({})])?;
        }

        let options = Options::deserialize(&json)?;
        let Some(base) = options.base_model_name_or_path.filter(|base| !base.is_empty()) else {
            return Err(ConfigProblem::NoBase);
        };
        let rank = options.r as f64;
        // With both doubled, the scale is the same for all.
        let doubles = |option, usual: f64| {
            let pattern = json.get(option).and_then(Value::as_object).filter(|pattern| pattern.len() == 1);
            pattern.and_then(|pattern| pattern.get(FUSED_PATTERN)?.as_f64()) == Some(2.0 * usual)
        };
        if !(doubles("rank_pattern", rank) && doubles("alpha_pattern", options.lora_alpha))
            || options.use_rslora == Some(true)
        {
            allow_only(&json, "rank_pattern", &[json!({})])?;
            allow_only(&json, "alpha_pattern", &[json!({})])?;
        }
        let scale = options.lora_alpha / if options.use_rslora == Some(true) { rank.sqrt() } else { rank };
        let head = if options.task_type.as_deref() == Some("SEQ_CLS") { Head::SCORE } else { Head::Language };
        let adapter = Adapter::new(options.r, scale as f32, json);
        Ok(Self { base, folder: folder.into(), head, reward, adapter })
    }
}

/// Reads one of the files that pistar adds to PEFT's, if it is there.
fn read_addition<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    if !path.exists() {
        return Ok(None);
    }
    let Version { format_version } = read_json(path)?;
    if format_version > FORMAT_VERSION {
        return Err(Error::Config { path: path.into(), problem: ConfigProblem::LaterFormat(format_version) });
    }
    read_json(path).map(Some)
}

pub(crate) fn write_language_model(folder: &Path, adapter: &Adapter, layout: &Layout) -> Result<()> {
    write_config(folder, adapter, layout, Head::Language)
}

pub(crate) fn write_reward_model(
    folder: &Path,
    adapter: &Adapter,
    layout: &Layout,
    reward_statistics: Option<RewardStatistics>,
    pad_token_id: Option<Token>,
) -> Result<()> {
    write_config(folder, adapter, layout, Head::SCORE)?;
    let reward = RewardConfig { format_version: FORMAT_VERSION, pad_token_id, reward_statistics };
    write_json(&folder.join(AdapterConfig::REWARD_FILE), &reward)
}

/// The config names only what this model has: a reward model's adapter may have begun as a language model's.
fn write_config(folder: &Path, adapter: &Adapter, layout: &Layout, head: Head) -> Result<()> {
    let saved = layout.tensors.iter().filter(|tensor| tensor.in_adapter).flat_map(|tensor| &tensor.parts);
    let saved = Vec::from_iter(saved);
    let is_saved = |module: &&str| *module != SCORE && saved.iter().any(|part| is_within(&part.name, module));
    let mut whole_modules = Vec::from_iter(adapter.modules_to_save().filter(is_saved));
    if head != Head::Language {
        whole_modules.push(SCORE);
    }

    let mut json = adapter.json.clone();
    json.insert("task_type".into(), json!(if head == Head::Language { "CAUSAL_LM" } else { "SEQ_CLS" }));
    json.insert("modules_to_save".into(), json!(Some(whole_modules).filter(|modules| !modules.is_empty())));
    if adapter.has_token_rows() {
        json.insert(TOKEN_INDICES.into(), token_indices(adapter, layout));
    }
    write_json(&folder.join(AdapterConfig::FILE), &json)?;

    let Some(fingerprint) = adapter.base_fingerprint.clone() else { return Ok(()) };
    write_json(
        &folder.join(AdapterConfig::BASE_FILE),
        &BaseRecord { format_version: FORMAT_VERSION, fingerprint, load_in_4bit: adapter.is_base_in_4bit },
    )
}

/// A list stands for the embedding, and for a head that is tied to it.
fn token_indices(adapter: &Adapter, layout: &Layout) -> Value {
    if matches!(adapter.head_rows, HeadRows::Own { .. }) && layout.adapted_head_rows.is_some() {
        return layout.token_rows().map(|rows| (rows.module.clone(), json!(rows.tokens))).collect();
    }
    json!(layout.embedding.adapted_rows.as_ref().map(|rows| &rows.tokens))
}
