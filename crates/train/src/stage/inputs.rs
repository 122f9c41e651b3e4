//! Takes in a stage's models, data and rewards, and keeps account of them for the run's record and its first lines.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_methods::{Aim, Sampling, Sequence};
use pistar_model::Head;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_128;

use super::cache::{DataCache, Entry};
use super::end_tokens::NewEndTokens;
use crate::config::{Files, Peft, RewardSettings};
use crate::disk::fingerprint;
use crate::events::Observers;
use crate::reward::{RewardKind, RewardSet, SuppliedRewards, WeightedReward};
use crate::session::ModelPlan;
use crate::source::{Dataset, Encode, Example, Examples, ModelFiles, Origin, Prompts, Rows, Scope, Usage};

pub struct Inputs<'a> {
    pub files: &'a Files,
    pub peft: &'a Peft,
    /// The head of the model that the stage makes.
    pub head: Head,
    pub scope: &'a Scope,
    pub supplied_rewards: &'a SuppliedRewards,
    pub observers: &'a Observers,
    pub cache: &'a mut DataCache,
    /// Where the stage declares its models.
    pub models: ModelPlan,
    pub summary: InputSummary,
}

/// What has been learnt of the inputs.
#[derive(Default)]
pub struct InputSummary {
    /// `max_length`, capped at the model's context.
    pub max_length: usize,
    pub origin: Origin,
    /// The size of the starting model.
    pub parameters: usize,
    /// By the setting that names the input. A model that is yet to be trained has none.
    pub fingerprints: BTreeMap<String, String>,
    /// The rank, alpha and modules of the adapter that is trained, which may be the model's own.
    pub adapter: Option<Value>,
    /// The starting model's name on the hub, if it has one.
    pub base_model: Option<String>,
    /// For the run's first lines, each with its label.
    pub notes: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
    pub aim: Option<Aim>,
}

/// A stage's rows as tokens.
pub struct Data<T> {
    training: Arc<Examples<T>>,
    held_out: Option<Arc<Examples<T>>>,
}

impl<T: Example> Data<T> {
    pub fn training(&self) -> &[T] {
        &self.training.items
    }

    pub fn held_out(&self) -> &[T] {
        self.held_out.as_ref().map_or(&[], |examples| &examples.items)
    }

    /// In tokens.
    pub fn longest(&self) -> usize {
        self.training.longest().max(self.held_out.as_ref().map_or(0, |examples| examples.longest()))
    }
}

/// A data set on its way to being tokenised.
struct Pending {
    setting: &'static str,
    name: PathBuf,
    usage: Usage,
    /// Not read where the cache has its tokens.
    rows: Option<Rows>,
}

impl Inputs<'_> {
    /// The model that the stage starts from, which `check` may refuse, and its data.
    pub fn model_and_data<T: Example>(
        &mut self,
        check: impl FnOnce(&ModelFiles) -> Result<()>,
        encode: Encode<T>,
    ) -> Result<(Arc<ModelFiles>, Data<T>)> {
        // The rows come first, since a model may take a download to find.
        let files = self.files;
        let training = self.read("data", &files.data, Usage::Training)?;
        let held_out =
            files.eval_data.as_ref().map(|name| self.read("eval_data", name, Usage::HeldOut)).transpose()?;
        self.refuse_one_split_as_both()?;

        let model = self.starting_model()?;
        check(&model)?;
        let training = self.encode("data", training, &model, encode)?;
        let held_out = held_out.map(|rows| self.encode("held out", rows, &model, encode)).transpose()?;
        if let Some(held_out) = &held_out {
            self.warn_of_overlap(&training, held_out);
        }
        self.adapt_to_end_tokens(&model, &training.items);
        Ok((model, Data { training, held_out }))
    }

    /// For the methods that sample.
    pub fn policy_and_prompts(&mut self, sampling: Sampling) -> Result<(Arc<ModelFiles>, Prompts)> {
        let (model, data) = self.model_and_data(ModelFiles::require_language_model, Prompts::encode)?;
        let prompts = Prompts::new(data.training, data.held_out, &model, sampling);
        Ok((model, prompts))
    }

    /// Plain text from another data set, which `setting` names.
    pub fn pretraining_text(
        &mut self,
        setting: &'static str,
        name: &Path,
        policy: &ModelFiles,
    ) -> Result<Arc<Examples<Sequence>>> {
        let pending = self.read(setting, name, Usage::Pretraining)?;
        self.encode("ptx", pending, policy, |encoder, rows| encoder.sequences(rows))
    }

    /// A further model, which `setting` names.
    pub fn model(&mut self, setting: &'static str, name: &str) -> Result<ModelFiles> {
        let model = ModelFiles::open(name, self.scope, self.observers)?;
        self.record_model(setting, &model)?;
        Ok(model)
    }

    pub fn rewards(&mut self, settings: &RewardSettings, prompts: &Prompts) -> Result<RewardSet> {
        let rewards = RewardSet::open(settings, self.supplied_rewards, self.scope, self.observers)?;
        let mut files = Vec::new();
        for term in &rewards.terms {
            let weight = if term.weight == 1.0 { String::new() } else { format!("{} × ", term.weight) };
            match &term.source {
                RewardKind::Model(model) => {
                    self.note("reward", format!("{weight}{}", model.files));
                    files.extend(self.files_of("reward", &model.files)?);
                }
                RewardKind::Function(function) => {
                    self.note("reward", format!("{weight}{}", term.name));
                    files.extend(function.file().map(PathBuf::from));
                }
            }
        }
        rewards.check_prompts(prompts)?;
        if !files.is_empty() && !rewards.models().any(|model| model.files.is_stand_in) {
            let names = Vec::from_iter(rewards.terms.iter().map(name_beyond_contents)).join(" ");
            self.summary.fingerprints.insert("reward".into(), fingerprint(&files)? + names.trim_end());
        }
        Ok(rewards)
    }

    /// Adds to the run's first lines.
    pub fn note(&mut self, label: &'static str, text: String) {
        self.summary.notes.push((label, text));
    }

    fn starting_model(&mut self) -> Result<Arc<ModelFiles>> {
        let model = self.files.variant.open(&self.files.model, self.scope, self.observers)?;
        model.checkpoint.require_decoder()?;
        self.record_model("model", &model)?;
        let summary = &mut self.summary;
        summary.parameters = model.checkpoint.config.architecture.parameters();
        summary.base_model = model.hub_name().map(String::from);
        summary.max_length = self.files.max_length.get().min(model.context());
        summary.origin =
            Origin { folder: model.folder.clone(), given_template: model.given_template.clone() };
        if let Some(source) = &model.given_template {
            summary
                .fingerprints
                .insert("chat_template".into(), format!("xxh3:{:032x}", xxh3_128(source.as_bytes())));
        }
        if let Some(lora) = &self.models.lora {
            let config = Value::Object(model.checkpoint.adapter_to_train(lora)?);
            let [rank, alpha, modules] = ["r", "lora_alpha", "target_modules"].map(|key| &config[key]);
            let whose =
                if model.checkpoint.has_adapter() { "the model's own adapter" } else { "a new adapter" };
            summary.adapter = Some(json!({"r": rank, "lora_alpha": alpha, "target_modules": modules}));
            self.note("LoRA", format!("{whose}, of rank {rank} and alpha {alpha}, on {modules}"));
        }
        Ok(Arc::new(model))
    }

    fn adapt_to_end_tokens<T: Example>(&mut self, model: &ModelFiles, examples: &[T]) {
        let Some(lora) = self.models.lora.as_mut().filter(|_| self.head == Head::Language) else { return };
        let new = NewEndTokens::find(model, examples, self.peft.train_end_token);
        lora.tokens.clone_from(&new.added);
        self.summary.notes.extend(new.note(model).map(|note| ("end token", note)));
        self.summary.warnings.extend(new.warnings(model));
    }

    fn record_model(&mut self, setting: &'static str, model: &ModelFiles) -> Result<()> {
        self.note(setting, model.to_string());
        if !model.is_stand_in {
            let files = self.files_of(setting, model)?;
            self.summary.fingerprints.insert(setting.into(), fingerprint(&files)?);
        }
        Ok(())
    }

    /// A stand-in has none of its own.
    fn files_of(&self, setting: &str, model: &ModelFiles) -> Result<Vec<PathBuf>> {
        if model.is_stand_in {
            return Ok(Vec::new());
        }
        self.keep_out_of_output(setting, &model.base_folder)?;
        self.keep_out_of_output(setting, &model.folder)?;
        Ok(model.files())
    }

    fn read(&mut self, setting: &'static str, name: &Path, usage: Usage) -> Result<Pending> {
        let mut pending = Pending { setting, name: name.into(), usage, rows: None };
        match self.cache.get(setting, name, &self.files.reading) {
            Some(entry) => {
                self.summary.fingerprints.insert(setting.into(), entry.fingerprint.clone());
            }
            None => pending.rows = Some(self.read_rows(&pending)?),
        }
        Ok(pending)
    }

    fn read_rows(&mut self, pending: &Pending) -> Result<Rows> {
        let dataset =
            Dataset::find(&pending.name, pending.usage, &self.files.reading, self.scope, self.observers)?;
        let rows = dataset.read()?;
        dataset.files.iter().try_for_each(|file| self.keep_out_of_output(pending.setting, file))?;
        self.summary.fingerprints.insert(pending.setting.into(), dataset.fingerprint(&rows)?);
        Ok(rows)
    }

    fn encode<T: Example>(
        &mut self,
        label: &'static str,
        mut pending: Pending,
        model: &ModelFiles,
        encode: Encode<T>,
    ) -> Result<Arc<Examples<T>>> {
        let max_length = self.summary.max_length;
        let cached = self.cache.get(pending.setting, &pending.name, &self.files.reading);
        let examples = match cached.and_then(|entry| entry.examples_for(&model.tokenizer, max_length)) {
            Some(examples) => examples,
            None => {
                let rows = pending.rows.take().map_or_else(|| self.read_rows(&pending), Ok)?;
                let examples = Arc::new(Examples::encode(rows, model, max_length, encode, self.observers)?);
                let entry = Entry {
                    name: pending.name,
                    reading: self.files.reading.clone(),
                    fingerprint: self.summary.fingerprints[pending.setting].clone(),
                    tokenizer: model.tokenizer.clone(),
                    max_length,
                    examples: examples.clone(),
                };
                self.cache.insert(pending.setting, entry);
                examples
            }
        };
        self.note(label, format!("{}: {}", examples.name, examples.report));
        self.summary.warnings.extend(examples.report.warnings());
        Ok(examples)
    }

    /// A folder or a hub data set that lacks the held-out split must not give the training rows in its place. One
    /// file that is named twice is what the user asked for.
    fn refuse_one_split_as_both(&self) -> Result<()> {
        let Some(name) = &self.files.eval_data else { return Ok(()) };
        let fingerprints = &self.summary.fingerprints;
        let is_named_itself = self.scope.base.join(name).is_file() || self.scope.datasets.contains_key(name);
        ensure!(
            is_named_itself || fingerprints["data"] != fingerprints["eval_data"],
            "[[eval_data]] gives the very rows that are trained on\n\
             hint: name another split with [[dataset_test_split]], or leave out [[eval_data]]"
        );
        Ok(())
    }

    fn warn_of_overlap<T: Example>(&mut self, training: &Examples<T>, held_out: &Examples<T>) {
        let shared = held_out.count_among(training);
        if shared > 0 {
            self.summary.warnings.push(format!(
                "held-out rows that are also training rows: {shared} of {}; they make the held-out figures look better \
                 than they are",
                held_out.items.len()
            ));
        }
    }

    fn keep_out_of_output(&self, setting: &str, input: &Path) -> Result<()> {
        if let (Ok(real_input), Ok(output)) = (input.canonicalize(), self.files.output.canonicalize()) {
            ensure!(
                !real_input.starts_with(output),
                "the output {} holds the run's own {setting}, {}\nhint: write to another folder",
                self.files.output.display(),
                input.display()
            );
        }
        Ok(())
    }
}

/// The part of a reward's identity that its files' hash misses: the class, the function's name or the pattern.
/// Stored fingerprints hold this, so it must not change.
fn name_beyond_contents(term: &WeightedReward<RewardKind>) -> String {
    match &term.source {
        RewardKind::Model(model) if model.class == 0 => String::new(),
        RewardKind::Model(model) => format!("#{}", model.class),
        RewardKind::Function(function) if function.file().is_some() => format!(":{}", function.label()),
        RewardKind::Function(_) => term.name.clone(),
    }
}
