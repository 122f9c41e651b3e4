//! Adapters on disk, in PEFT's format.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use pistar_methods::Token;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::describe::adapter::Adapter;
use crate::describe::config::{Head, RewardStatistics};
use crate::describe::options::allow_only;
use crate::error::{ConfigProblem, Error, Result, problem_in};
use crate::json::{read_json, write_json};

const REWARD_CONFIG_VERSION: u32 = 1;
/// Comes before each tensor's name.
pub(crate) const PREFIX: &str = "base_model.model.";

/// Options that would change the computation and leave no tensor behind to show it.
const VARIANTS: [&str; 9] = [
    "rank_pattern",
    "alpha_pattern",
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
    /// Its list of modules is still empty, since only the weights' names say which they are.
    pub(crate) adapter: Adapter,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct RewardConfig {
    format_version: u32,
    pub pad_token_id: Option<Token>,
    pub reward_statistics: Option<RewardStatistics>,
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

    /// `None` for a folder that holds no adapter.
    pub fn read(folder: &Path) -> Result<Option<Self>> {
        let path = folder.join(Self::FILE);
        let reward_path = folder.join(Self::REWARD_FILE);
        if !path.exists() {
            return Ok(None);
        }
        let reward: Option<RewardConfig> =
            reward_path.exists().then(|| read_json(&reward_path)).transpose()?;
        if let Some(later) = reward.filter(|reward| reward.format_version > REWARD_CONFIG_VERSION) {
            let problem = ConfigProblem::LaterFormat(later.format_version);
            return Err(Error::Config { path: reward_path, problem });
        }
        Self::describe(read_json(&path)?, folder, reward).map(Some).map_err(problem_in(&path))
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
        let scale = options.lora_alpha / if options.use_rslora == Some(true) { rank.sqrt() } else { rank };
        let head = if options.task_type.as_deref() == Some("SEQ_CLS") { Head::SCORE } else { Head::Language };
        let adapter = Adapter { rank: options.r, scale: scale as f32, modules: BTreeSet::new(), json };
        Ok(Self { base, folder: folder.into(), head, reward, adapter })
    }
}

pub(crate) fn write_language_model(folder: &Path, adapter: &Adapter) -> Result<()> {
    write_config(folder, adapter, "CAUSAL_LM", Value::Null)
}

pub(crate) fn write_reward_model(
    folder: &Path,
    adapter: &Adapter,
    reward_statistics: Option<RewardStatistics>,
    pad_token_id: Option<Token>,
) -> Result<()> {
    write_config(folder, adapter, "SEQ_CLS", json!(["score"]))?;
    let reward = RewardConfig { format_version: REWARD_CONFIG_VERSION, pad_token_id, reward_statistics };
    write_json(&folder.join(AdapterConfig::REWARD_FILE), &reward)
}

fn write_config(folder: &Path, adapter: &Adapter, task: &str, whole_modules: Value) -> Result<()> {
    let mut json = adapter.json.clone();
    json.insert("task_type".into(), task.into());
    json.insert("modules_to_save".into(), whole_modules);
    write_json(&folder.join(AdapterConfig::FILE), &json)
}
