//! Reading a config that was written for TRL 1.20, or for PPO 1.12.

mod caveats;
mod data;
mod keys;
mod meanings;
mod rewards;

use std::path::Path;

use anyhow::{Result, bail};
use serde_json::Value;

pub use self::keys::is_known;
use self::keys::{OTHER_TRACKERS, TRL_DEFAULTS, is_irrelevant, is_off, neutral_values};
pub use self::meanings::differing_meanings;
use self::rewards::reward_named;
use super::given::{Given, Keys, mapping_in, texts_of};
use super::problems::Problems;
use super::schema::Schema;
use super::setting::Setting;

/// Keys that pistar has too, but that only a config for TRL is likely to use.
const TRL_SPELLINGS: [&str; 4] =
    ["model_name_or_path", "dataset_name", "total_episodes", "activation_checkpointing"];
const STRATEGY_KEYS: [&str; 2] = ["eval_strategy", "evaluation_strategy"];
/// TRL's default, which is also how often it evaluates if `eval_steps` is not given.
const USUAL_LOGGING_STEPS: &str = "10";

/// What `model_init_kwargs` may hold that says only how to load a model.
const LOADING_KEYS: [&str; 6] =
    ["dtype", "torch_dtype", "attn_implementation", "trust_remote_code", "use_cache", "device_map"];

/// A config in pistar's words.
#[derive(Default)]
pub struct Translation {
    keys: Keys,
    problems: Problems,
    is_for_trl: bool,
    /// The keys that have no effect in pistar.
    pub ignored: Vec<String>,
    /// The keys as TRL names them.
    original: Keys,
    /// Whether a flag gives other data, so that the file's held-out rows are not meant either.
    is_data_replaced: bool,
}

/// Whether a value that the setting can't have is one that TRL's setting of that name can.
pub fn translates(key: &str, text: &str) -> bool {
    match key {
        "warmup_steps" => text.parse().is_ok_and(|share: f64| share > 0.0 && share < 1.0),
        "save_strategy" => text == "best",
        "report_to" => OTHER_TRACKERS.split_whitespace().any(|name| name == text),
        _ => false,
    }
}

/// Whether the meaning of some of TRL's keys depends on this setting.
pub fn bears_on_others(key: &str) -> bool {
    ["data", "eval_data", "eval_steps", "learning_rate", "system_prompt", "test_split_size"].contains(&key)
}

impl Translation {
    /// `file` may be pistar's own, and `arguments`, which win over it, are always read as TRL's. `data` are the sources
    /// that a flag gives, if any.
    pub fn of(schema: &Schema, file: &Keys, arguments: &Keys, data: &[String]) -> Self {
        let trains = schema.find("learning_rate").is_some();
        let is_trls_own = |key: &str| schema.find(key).is_none() && is_known(key);
        let is_file_for_trl =
            file.0.iter().any(|(key, _)| TRL_SPELLINGS.contains(&key.as_str()) || is_trls_own(key));
        let mut original = file.clone();
        original.0.retain(|(key, _)| !arguments.has(key));
        original.0.extend(arguments.0.iter().cloned());
        if !(trains && (is_file_for_trl || !arguments.0.is_empty())) {
            return Self { keys: original, ..Self::default() };
        }
        let is_data_replaced = data.iter().any(|source| dataset_of(&original) != Some(source));
        let mut translation =
            Self { is_for_trl: true, original: original.clone(), is_data_replaced, ..Self::default() };
        caveats::refuse_unsupported(&original, schema, &mut translation.problems);
        // TRL puts the reward model before the functions, and their weights are in that order.
        let (models, others): (Vec<_>, Vec<_>) =
            original.0.iter().partition(|(key, _)| key.starts_with("reward_model_"));
        for (key, values) in models.into_iter().chain(others) {
            // In a file for TRL, `dtype` is that of the weights as they are loaded, and SFT shuffles regardless.
            let means_less = key == "dtype" || (key == "shuffle_dataset" && schema.owner == "sft");
            if means_less && is_file_for_trl && !arguments.has(key) {
                translation.ignored.push(key.into());
            } else if let Err(problem) = translation.take(schema, &original, key, values) {
                translation.problems.add(problem);
            }
        }
        translation
    }

    /// The error names every key that is wrong, in the translation or as a setting.
    pub fn apply_to(&mut self, given: &mut Given) -> Result<()> {
        let mut problems = std::mem::take(&mut self.problems);
        given.set_valid(&self.keys, &mut problems);
        problems.into_result()
    }

    /// A key that neither program has is passed on, to be refused as a setting.
    fn take(&mut self, schema: &Schema, original: &Keys, key: &str, values: &[String]) -> Result<()> {
        let method = schema.owner;
        let value = values.join(", ");
        let number = |key| original.get(key).and_then(|text| text.parse::<f64>().ok());
        let mapping = mapping_in(&value).unwrap_or_default();
        let has_only =
            |known: &[&str]| !mapping.is_empty() && mapping.keys().all(|key| known.contains(&&**key));
        match key {
            "reward_model_name_or_path" | "reward_model_path" => {
                self.keys.add("reward", values.iter().cloned())
            }
            "reward_funcs" => {
                let rewards = values.iter().filter_map(|name| self.problems.note(reward_named(name)));
                self.keys.add("reward", rewards);
            }
            _ if values.is_empty() && schema.find(key).is_none() && is_known(key) && !is_irrelevant(key) => {}
            "dataset_mixture" => {
                data::take_mixture(&value, &mut self.keys)?;
                // A share suits any data, but a count may be most of the user's.
                let is_count = |size: &str| size.parse().is_ok_and(|size: f64| size >= 1.0);
                if self.is_data_replaced && self.keys.get("test_split_size").is_some_and(is_count) {
                    self.keys.take("test_split_size");
                }
            }
            "datasets" => self.keys.add("data", values.iter().map(|entry| data::source_of_entry(entry))),
            "dataset_mixer" => {
                let [training, held_out] = data::sources_of_mixer(&value, original)?;
                self.keys.add("data", training);
                let is_own = !self.is_data_replaced && original.get("eval_data").is_none();
                if is_own && eval_strategy(original).is_some() {
                    self.keys.add("eval_data", held_out);
                }
            }
            "dataset_splits" | "dataset_configs" if original.get("dataset_mixer").is_some() => {}
            "dataset_configs" => self.keys.add("dataset_config", values.iter().cloned()),
            "dataset_text_field" | "text_column" if value != "text" => {
                self.keys.add("column", values.iter().map(|name| format!("text={name}")))
            }
            // open-r1 makes a user's turn of it, with a system turn or without.
            "dataset_prompt_column" => {
                self.keys.add("column", [format!("prompt={value}")]);
                if original.get("system_prompt").is_none() {
                    self.keys.add("system_prompt", [String::new()]);
                }
            }
            "system_prompt" | "column" => self.keys.add(key, values.iter().cloned()),
            // pistar never adds special tokens to a chat, nor joins rows.
            "dataset_kwargs"
                if has_only(&["add_special_tokens", "append_concat_token"])
                    && mapping.values().all(|value| value == false) => {}
            "model_init_kwargs" if has_only(&[&LOADING_KEYS[..], &["revision"]].concat()) => {
                self.keys.0.extend(
                    mapping.get("revision").map(|name| ("model_revision".into(), texts_of(name.clone()))),
                );
                let loading = mapping.keys().filter(|name| *name != "revision");
                self.ignored.extend(loading.map(|name| format!("{key}: {name}")));
            }
            "train_sampling_strategy" if value == "sequential" => {
                self.keys.add("shuffle_dataset", ["false".into()])
            }
            _ if STRATEGY_KEYS.contains(&key) => self.take_eval_strategy(original, key, &value)?,
            "eval_steps" if number(key).is_some_and(|steps| steps <= 0.0) || !counts_eval_steps(original) => {
                self.ignored.push(key.into());
            }
            // A null would take back the value that `eval_strategy` gives it.
            "eval_steps" if values.is_empty() => {}
            "save_steps" | "save_total_limit" if number(key).is_some_and(|count| count <= 0.0) => {
                self.ignored.push(key.into())
            }
            "report_to" => {
                let (others, ours): (Vec<_>, Vec<_>) =
                    values.iter().cloned().partition(|place| translates(key, place));
                let has_all = others.iter().any(|place| place == "all");
                self.keys.add(key, ours.into_iter().chain(has_all.then(|| "tensorboard".into())));
                self.ignored.extend(others.iter().map(|place| format!("{key}: {place}")));
            }
            "save_strategy" if value == "best" => self.ignored.push(key.into()),
            "resume_from_checkpoint" if value == "true" => self.keys.add("resume", [value]),
            "warmup_steps" if translates(key, &value) => self.keys.add("warmup_ratio", [value]),
            "lr_scheduler_kwargs" if has_only(&["min_lr_rate"]) => {
                self.keys.add("min_lr_rate", texts_of(mapping["min_lr_rate"].clone()));
            }
            "lr_scheduler_kwargs" if has_only(&["min_lr"]) && number("learning_rate").is_some() => {
                let floor = Setting::as_typed(&mapping["min_lr"]).parse::<f64>().ok();
                let share =
                    floor.zip(number("learning_rate")).map(|(floor, peak)| (floor / peak).to_string());
                self.keys.add("min_lr_rate", [share.unwrap_or(value)]);
            }
            // It is often written as 1e6.
            "total_episodes" if number(key).is_some() => {
                self.keys.add(key, number(key).map(|episodes| episodes.ceil().to_string()))
            }
            "gradient_checkpointing" if original.get("activation_checkpointing").is_some() => {
                self.ignored.push(key.into())
            }
            "activation_checkpointing" if values.is_empty() => {}
            // The flags have a say in what it comes to, so `finish` translates it.
            "use_bias_correction_kl" if method == "grpo" => {}
            "use_bias_correction_kl" => self.ignored.push(key.into()),
            "max_length" | "max_seq_length" if values.is_empty() => {
                self.keys.add(key, [u32::MAX.to_string()])
            }
            "use_cpu" if !is_off(&value) => self.keys.add("device", ["cpu".into()]),
            "bf16" if is_off(&value) && !values.is_empty() && !self.keys.has("dtype") => {
                self.keys.add("dtype", ["float32".into()])
            }
            "dtype" => {
                self.keys.take("dtype");
                self.keys.add(key, values.iter().cloned());
            }
            "sft_model_path" if original.get("model_name_or_path").is_none() => {
                self.keys.add("model", [value])
            }
            "sft_model_path" if original.get("model_name_or_path") == Some(&value) => {}
            _ if schema.find(key).is_some() || !is_known(key) => {
                self.keys.0.push((key.into(), values.to_vec()))
            }
            _ if is_irrelevant(key) => self.ignored.push(key.into()),
            _ if neutral_values(key).any(|neutral| is_same(neutral, &value)) => {}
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

    /// TRL evaluates on the test split of the data that it trains on.
    fn take_eval_strategy(&mut self, original: &Keys, key: &str, when: &str) -> Result<()> {
        match when.to_lowercase().as_str() {
            _ if is_off(when) => return Ok(()),
            "epoch" => self.keys.add("eval_every_epoch", ["true".into()]),
            "steps" if original.get("eval_steps").is_none() => {
                let steps = original.get("logging_steps").unwrap_or(USUAL_LOGGING_STEPS);
                if steps.parse().is_ok_and(|steps: f64| steps > 0.0) {
                    self.keys.add("eval_steps", [steps.into()]);
                }
            }
            "steps" => {}
            _ => bail!("`{key}` can't be `{when}`\nhint: give one of no, steps, epoch"),
        }
        let has_held_out_rows =
            ["eval_data", "test_split_size"].iter().any(|key| original.get(key).is_some());
        if !has_held_out_rows && !self.is_data_replaced {
            self.keys.add("eval_data", dataset_of(original).map(String::from));
        }
        Ok(())
    }

    /// Translates what depends on the flags too, once `given` has them. Returns notes with their labels: what was
    /// ignored, which settings were left to defaults that aren't TRL's, and what TRL would make differently of the rest.
    pub fn finish(&self, given: &mut Given) -> Result<Vec<(&'static str, String)>> {
        if !self.is_for_trl {
            return Ok(Vec::new());
        }
        // A flag for the steps overrides the file's length, however the file gives it.
        let has_steps_flag = given.get("max_steps").is_some() && self.original.get("max_steps").is_none();
        if has_steps_flag && self.original.get("total_episodes").is_some() {
            given.set_all(&Keys(vec![("total_episodes".into(), Vec::new())]))?;
        }
        let mut remarks = caveats::remarks(&self.original, given.schema());
        remarks.extend(self.choose_kl_estimator(given)?);
        remarks.extend(self.remark_on_eval_data(given));

        let mut notes = Vec::new();
        if !self.ignored.is_empty() {
            notes.push((
                "config",
                format!("these keys have no effect in pistar: {}", self.ignored.join(", ")),
            ));
        }
        let differences = self.differing_defaults(given);
        if !differences.is_empty() {
            notes.push(("defaults", differences.join("\n")));
        }
        notes.extend(remarks.into_iter().map(|remark| ("TRL", remark)));
        Ok(notes)
    }

    /// The correction multiplies k3 by π/π_old. Where that ratio is 1, the product has exactly k2's gradient.
    fn choose_kl_estimator(&self, given: &mut Given) -> Result<Option<String>> {
        let key = "use_bias_correction_kl";
        let Some(value) = self.original.get(key).filter(|_| given.schema().owner == "grpo") else {
            return Ok(None);
        };
        if given.get("beta").and_then(Value::as_f64) == Some(0.0) {
            return Ok(None);
        }
        let estimator = if is_off(value) { "k3" } else { "k2" };
        let is_in_loss = given.get("kl_in").is_some_and(|place| place == "loss");
        if is_in_loss && given.get("kl_estimator").is_none() {
            given.set("kl_estimator", estimator)?;
        }
        let has_its_gradient = is_in_loss && given.get("kl_estimator").is_some_and(|ours| ours == estimator);
        let iterates = given.get("num_iterations").and_then(Value::as_u64).is_some_and(|count| count > 1);
        let equivalent = format!("[[kl_in=loss]] [[kl_estimator={estimator}]]");
        Ok(match has_its_gradient {
            false => Some(format!(
                "`{key}: {value}` has no effect on this run; TRL's gradient is that of {equivalent}"
            )),
            true if iterates && !is_off(value) => Some(format!(
                "`{key}: {value}` is taken as {equivalent}, which has TRL's gradient only in the first update on each batch"
            )),
            true => None,
        })
    }

    fn remark_on_eval_data(&self, given: &Given) -> Option<String> {
        let (key, _) = eval_strategy(&self.original).filter(|_| self.original.get("eval_data").is_none())?;
        let here = match given.as_typed("eval_data") {
            _ if given.get("test_split_size").is_some() => return None,
            None if given.get("eval_data").is_none_or(Value::is_null) => "nothing is evaluated",
            Some(held_out)
                if Some(held_out) == dataset_of(&self.original) && Path::new(held_out).is_file() =>
            {
                "the training rows themselves are evaluated"
            }
            _ => return None,
        };
        Some(format!(
            "`{key}` evaluates the data's test split in TRL; here {here}, unless you give [[eval_data]] or \
             [[test_split_size]]"
        ))
    }

    /// A sentence for each setting that is left to a default which isn't TRL's.
    fn differing_defaults(&self, given: &Given) -> Vec<String> {
        let schema = given.schema();
        let mut differences = Vec::new();
        for &(methods, key, theirs) in TRL_DEFAULTS {
            let is_given = given.get(key).is_some() || self.original.has(key);
            let is_unused = match key {
                "lora_target_modules" => given.get("use_peft") != Some(&Value::Bool(true)),
                "num_train_epochs" => given.get("max_steps").is_some_and(Value::is_u64),
                _ => false,
            };
            if !methods.contains(&schema.owner) || is_given || is_unused {
                continue;
            }
            let in_words = |setting: &Setting| setting.default_in_words.map(String::from);
            let default =
                schema.find(key).and_then(|setting| in_words(setting).or(setting.default_as_typed()));
            let ours = default.or(neutral_values(key).next().map(String::from)).unwrap_or_default();
            differences.push(format!("{key} is {ours} here, and {theirs} in TRL"));
        }
        differences
    }
}

/// The key that turns evaluation on, and its value.
fn eval_strategy(original: &Keys) -> Option<(&'static str, &str)> {
    STRATEGY_KEYS.into_iter().find_map(|key| Some((key, original.get(key).filter(|when| !is_off(when))?)))
}

fn counts_eval_steps(original: &Keys) -> bool {
    match eval_strategy(original) {
        Some((_, when)) => !when.eq_ignore_ascii_case("epoch"),
        // Arguments may give the held-out rows apart from these keys.
        None => STRATEGY_KEYS.iter().all(|key| !original.has(key)) || original.get("eval_data").is_some(),
    }
}

fn dataset_of(original: &Keys) -> Option<&str> {
    original.get("dataset_name").or(original.get("data"))
}

fn is_same(a: &str, b: &str) -> bool {
    a.eq_ignore_ascii_case(b) || a.parse::<f64>().is_ok_and(|a| b.parse() == Ok(a))
}
