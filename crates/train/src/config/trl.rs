//! Reading a config that was written for TRL 1.20, or for PPO 1.12.

mod keys;

use anyhow::{Result, bail};

pub use self::keys::is_known;
use self::keys::{TRL_DEFAULTS, is_irrelevant, neutral_values};
use super::given::{Given, Keys};
use super::schema::Schema;
use super::setting::Setting;

/// Keys that pistar has too, but that only a config for TRL is likely to use.
const HALLMARKS: [&str; 2] = ["model_name_or_path", "dataset_name"];

/// A config in pistar's words.
#[derive(Default)]
pub struct Translation {
    pub keys: Keys,
    is_for_trl: bool,
    /// The keys that have no effect in pistar.
    pub ignored: Vec<String>,
    /// The keys of the file, as TRL names them.
    original_keys: Vec<String>,
}

impl Translation {
    /// A key that neither program has is left for the caller to refuse.
    pub fn of(schema: &Schema, original: &Keys) -> Result<Self> {
        let trains = schema.find("learning_rate").is_some();
        let is_trls_own = |key: &str| schema.find(key).is_none() && is_known(key);
        let is_for_trl =
            original.0.iter().any(|(key, _)| HALLMARKS.contains(&key.as_str()) || is_trls_own(key));
        if !(trains && is_for_trl) {
            return Ok(Self { keys: original.clone(), ..Self::default() });
        }
        let mut translation = Self { is_for_trl, ..Self::default() };
        // TRL puts the reward model before the functions, and their weights are in that order.
        let (models, others): (Vec<_>, Vec<_>) =
            original.0.iter().partition(|(key, _)| key.starts_with("reward_model_"));
        for (key, values) in models.into_iter().chain(others) {
            translation.take(schema, original, key, values)?;
            translation.original_keys.push(key.clone());
        }
        Ok(translation)
    }

    fn take(&mut self, schema: &Schema, original: &Keys, key: &str, values: &[String]) -> Result<()> {
        let method = schema.owner;
        let value = values.join(", ");
        let number = |key| original.get(key).and_then(|text| text.parse::<f64>().ok());
        let evaluates = ["eval_strategy", "evaluation_strategy"]
            .iter()
            .any(|key| original.get(key).is_some_and(|when| !is_off(when)));
        match key {
            "reward_model_name_or_path" | "reward_model_path" => {
                self.keys.add("reward", values.iter().cloned())
            }
            "reward_funcs" => self
                .keys
                .add("reward", values.iter().map(|name| reward_function(name)).collect::<Result<Vec<_>>>()?),
            "dataset_text_field" if value != "text" => {
                self.keys.add("column", values.iter().map(|name| format!("text={name}")))
            }
            "eval_strategy" | "evaluation_strategy" if evaluates && original.get("eval_data").is_none() => {
                self.keys.add(
                    "eval_data",
                    original.get("dataset_name").or(original.get("data")).map(String::from),
                );
            }
            "eval_steps"
                if number(key).is_some_and(|steps| steps < 1.0)
                    || !(evaluates || original.get("eval_data").is_some()) =>
            {
                self.ignored.push(key.into());
            }
            "save_steps" | "save_total_limit" if number(key).is_some_and(|count| count < 1.0) => {
                self.ignored.push(key.into())
            }
            "report_to" => {
                let writes_events =
                    values.iter().any(|place| ["tensorboard", "all"].contains(&place.as_str()));
                self.keys.add(key, writes_events.then(|| "tensorboard".into()));
                let others = values.iter().filter(|place| !["tensorboard", "none"].contains(&place.as_str()));
                self.ignored.extend(others.map(|place| format!("{key}: {place}")));
            }
            "save_strategy" if value == "best" => self.ignored.push(key.into()),
            "resume_from_checkpoint" if value == "true" => self.keys.add("resume", [value]),
            "warmup_steps" if number(key).is_some_and(|steps| steps > 0.0 && steps < 1.0) => {
                self.keys.add("warmup_ratio", [value])
            }
            "lr_scheduler_kwargs" if values.len() == 1 && value.starts_with("min_lr_rate=") => {
                self.keys.add("min_lr_rate", [value["min_lr_rate=".len()..].into()]);
            }
            "total_episodes" if number(key).is_some() => {
                let batch = number("per_device_train_batch_size").unwrap_or(8.0)
                    * number("gradient_accumulation_steps").unwrap_or(1.0);
                self.keys.add("max_steps", number(key).map(|episodes| (episodes / batch).ceil().to_string()));
            }
            "max_length" if values.is_empty() => self.keys.add(key, [u32::MAX.to_string()]),
            "use_cpu" if !is_off(&value) => self.keys.add("device", ["cpu".into()]),
            "bf16" if value == "false" => self.keys.add("dtype", ["float32".into()]),
            // TRL's `dtype` is that of the weights as they are loaded, and its SFT shuffles whatever this says.
            "dtype" => self.ignored.push(key.into()),
            "shuffle_dataset" if method == "sft" => self.ignored.push(key.into()),
            "sft_model_path" if original.get("model_name_or_path").is_none() => {
                self.keys.add("model", [value])
            }
            "sft_model_path" if original.get("model_name_or_path") == Some(&value) => {}
            _ if schema.find(key).is_some() || !is_known(key) => {
                self.keys.0.push((key.into(), values.to_vec()))
            }
            _ if is_irrelevant(key) => self.ignored.push(key.into()),
            _ if values.is_empty() || neutral_values(key).any(|neutral| is_same(neutral, &value)) => {}
            _ => {
                let remedy = neutral_values(key)
                    .next()
                    .map(|neutral| format!(", or set it to {neutral}"))
                    .unwrap_or_default();
                bail!(
                    "`{key}: {value}` would change the training, and pistar's {method} doesn't have it\nhint: remove the key{remedy}"
                );
            }
        }
        Ok(())
    }

    /// A sentence for each setting that is left to a default which isn't TRL's.
    pub fn differing_defaults(&self, given: &Given) -> Vec<String> {
        let schema = given.schema();
        let mut differences = Vec::new();
        for (method, key, theirs) in TRL_DEFAULTS {
            let is_given = given.get(key).is_some() || self.original_keys.iter().any(|named| named == key);
            if !self.is_for_trl || method != schema.owner || is_given {
                continue;
            }
            let default = schema.find(key).and_then(Setting::default_as_typed);
            let ours = default.or(neutral_values(key).next().map(String::from)).unwrap_or_default();
            differences.push(format!("{key} is {ours} here, and {theirs} in TRL"));
        }
        differences
    }
}

fn is_off(value: &str) -> bool {
    ["", "no", "false"].contains(&value.to_lowercase().as_str())
}

fn is_same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || a.parse::<f64>().is_ok_and(|a| b.parse() == Ok(a))
}

/// TRL names a function of its own, or a module's by its dotted path.
fn reward_function(name: &str) -> Result<String> {
    Ok(match name.rsplit_once('.') {
        _ if name.contains(':') => name.into(),
        _ if name == "accuracy_reward" => "math".into(),
        Some((module, function)) => format!("{}.py:{function}", module.replace('.', "/")),
        None => bail!(
            "pistar doesn't have TRL's reward `{name}`\nhint: import it in a file of your own, and give file.py:{name}"
        ),
    })
}
