//! Finding and checking a stage's models and data, before anything is loaded or written.

mod dataset;
mod hub;
mod model;
mod prompts;
mod variant;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pistar_data::{Encoder, Prepared, Row};
use pistar_methods::{Aim, Pair, Prompt, Sampling, Sequence, Token};
use pistar_model::memory::{Footprint, Output};
use pistar_model::{Lora, Role};
use serde_json::{Value, json};
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub use self::dataset::{Reading, Rows, Use};
pub use self::model::{Earlier, Model, Origin, Scope};
pub use self::prompts::Prompts;
pub use self::variant::Variant;
use crate::reward::{self, Rewards, Source};
use crate::settings::Files;

/// Takes in a stage's inputs, and keeps account of them.
pub struct Intake {
    scope: Scope,
    files: Files,
    lora: Option<Lora>,
    /// `--max-length`, within the model's context once that is known.
    pub max_length: usize,
    pub origin: Origin,
    /// By the setting that names the input. A model that is yet to be trained has none.
    pub fingerprints: BTreeMap<String, String>,
    pub memory: Footprint,
    /// The rank, alpha and modules of the adapter that is trained, which may be the model's own.
    pub adapter: Option<Value>,
    /// The starting model's name on the hub, if it has one.
    pub base_model: Option<String>,
    /// For the run's first lines.
    pub notes: Vec<(&'static str, String)>,
    pub aim: Option<Aim>,
}

pub struct Splits {
    training: Rows,
    held_out: Option<Rows>,
}

pub struct Data<T> {
    pub training: Vec<T>,
    pub held_out: Vec<T>,
    /// In tokens.
    pub longest: usize,
}

/// What a row becomes.
pub trait Item {
    fn token_lists(&self) -> impl Iterator<Item = &[Token]>;
}

impl Intake {
    pub fn new(scope: Scope, files: &Files, lora: Option<Lora>) -> Self {
        Self {
            scope,
            files: files.clone(),
            lora,
            max_length: files.max_length.get(),
            origin: Origin::default(),
            fingerprints: BTreeMap::new(),
            memory: Footprint::default(),
            adapter: None,
            base_model: None,
            notes: Vec::new(),
            aim: None,
        }
    }

    /// Comes first, since a model may take a download to find.
    pub fn rows(&mut self) -> Result<Splits> {
        let Files { data, eval_data, .. } = self.files.clone();
        let training = self.read("data", &data, Use::Training)?;
        let held_out =
            eval_data.as_ref().map(|name| self.read("eval_data", name, Use::HeldOut)).transpose()?;
        let is_one_file = eval_data.is_some_and(|name| self.scope.base.join(name).is_file());
        ensure!(
            is_one_file
                || held_out.is_none()
                || self
                    .fingerprints
                    .get("data")
                    .is_none_or(|ours| self.fingerprints.get("eval_data") != Some(ours)),
            "--eval-data gives the very rows that are trained on\nhint: name another split with --dataset-test-split, or leave out --eval-data"
        );
        Ok(Splits { training, held_out })
    }

    /// The model that the stage starts from, whatever its head.
    pub fn backbone(&mut self) -> Result<Model> {
        let model = self.files.variant.open(&self.files.model, &self.scope)?;
        model.checkpoint.require_decoder()?;
        self.admit("model", &model)?;
        self.base_model = model.hub_name().map(String::from);
        self.max_length = self.max_length.min(model.context());
        self.origin = Origin { folder: model.folder.clone(), given_template: model.given_template.clone() };
        if let Some(source) = &model.given_template {
            self.fingerprints
                .insert("chat_template".into(), format!("xxh3:{:032x}", xxh3_128(source.as_bytes())));
        }
        if let Some(lora) = &self.lora {
            let config = Value::Object(model.checkpoint.adapter_to_train(lora)?);
            let [rank, alpha, modules] = ["r", "lora_alpha", "target_modules"].map(|key| &config[key]);
            let whose =
                if model.checkpoint.has_adapter() { "the model's own adapter" } else { "a new adapter" };
            self.notes.push(("LoRA", format!("{whose}, of rank {rank} and alpha {alpha}, on {modules}")));
            self.adapter = Some(json!({"r": rank, "lora_alpha": alpha, "target_modules": modules}));
        }
        Ok(model)
    }

    pub fn policy(&mut self) -> Result<Model> {
        self.backbone()?.for_language()
    }

    pub fn model(&mut self, setting: &'static str, name: &str) -> Result<Model> {
        let model = Model::open(name, &self.scope)?;
        self.admit(setting, &model)?;
        Ok(model)
    }

    pub fn encode<T: Item>(
        &mut self,
        splits: &mut Splits,
        model: &Model,
        encode: impl Fn(Encoder, &[Row]) -> pistar_data::Result<Prepared<T>>,
    ) -> Result<Data<T>> {
        let training = self.encode_split("data", &mut splits.training, model, &encode)?;
        let held_out =
            splits.held_out.as_mut().map(|rows| self.encode_split("held out", rows, model, &encode));
        let held_out = held_out.transpose()?.unwrap_or_default();
        Ok(Data { longest: longest(&training).max(longest(&held_out)), training, held_out })
    }

    /// For the methods that sample. The policy's memory is reserved.
    pub fn policy_and_prompts(&mut self, sampling: Sampling) -> Result<(Model, Prompts)> {
        let mut rows = self.rows()?;
        let model = self.policy()?;
        let data = self.encode(&mut rows, &model, |encoder, rows| encoder.prompts(rows, 1))?;
        let prompts = Prompts::new(rows, data, &model, sampling);
        self.reserve(&model, Role::Trained, Output::Samples, prompts.longest)?;
        Ok((model, prompts))
    }

    pub fn pretraining_text(&mut self, path: &Path, policy: &Model) -> Result<Vec<Sequence>> {
        let mut rows = self.read("ptx_data", path, Use::Pretraining)?;
        let text = self.encode_split("ptx", &mut rows, policy, |encoder, rows| encoder.sequences(rows))?;
        self.memory.lengthen(longest(&text));
        Ok(text)
    }

    pub fn reward(&mut self, flags: &reward::Flags, prompts: &Prompts) -> Result<Rewards> {
        let (rewards, mut files, mut is_settled) = (flags.open(&self.scope)?, Vec::new(), true);
        for part in &rewards.0 {
            let weight = if part.weight == 1.0 { String::new() } else { format!("{} × ", part.weight) };
            match &part.source {
                Source::Model(judge) => {
                    let model = &judge.model;
                    self.notes.push(("reward", format!("{weight}{model}")));
                    self.reserve(model, Role::Frozen, Output::Scores, prompts.longest.min(model.context()))?;
                    is_settled &= !model.is_stand_in;
                    files.extend(self.files_of("reward", model)?);
                    continue;
                }
                Source::Python(function) => files.push(function.file.clone()),
                _ => {}
            }
            self.notes.push(("reward", format!("{weight}{}", part.name)));
        }
        prompts.check_readable_by(&rewards)?;
        if is_settled && !files.is_empty() {
            let names = Vec::from_iter(rewards.0.iter().map(reward::Part::identity)).join(" ");
            self.fingerprints.insert("reward".into(), fingerprint(&files)? + names.trim_end());
        }
        Ok(rewards)
    }

    /// Counts one copy of the model towards the memory that the stage needs.
    pub fn reserve(&mut self, model: &Model, role: Role, output: Output, longest: usize) -> Result<()> {
        Ok(self.memory.add(&model.checkpoint, role, self.lora.as_ref(), output, longest)?)
    }

    fn admit(&mut self, setting: &'static str, model: &Model) -> Result<()> {
        self.notes.push((setting, model.to_string()));
        if !model.is_stand_in {
            self.fingerprints.insert(setting.into(), fingerprint(&self.files_of(setting, model)?)?);
        }
        Ok(())
    }

    /// A stand-in has none of its own.
    fn files_of(&self, setting: &str, model: &Model) -> Result<Vec<PathBuf>> {
        if model.is_stand_in {
            return Ok(Vec::new());
        }
        [&model.base_folder, &model.folder]
            .into_iter()
            .try_for_each(|folder| self.keep_out_of_output(setting, folder))?;
        Ok(model.files())
    }

    fn read(&mut self, setting: &str, name: &Path, purpose: Use) -> Result<Rows> {
        let dataset = self.files.reading.find(&self.scope.base, name, purpose)?;
        let rows = dataset.read()?;
        if dataset.files.iter().all(|file| file.is_file()) {
            dataset.files.iter().try_for_each(|file| self.keep_out_of_output(setting, file))?;
            self.fingerprints.insert(setting.into(), fingerprint(&dataset.files)?);
        } else {
            // A pipe can't be read twice.
            let mut hasher = Xxh3::new();
            rows.rows.iter().for_each(|row| hasher.update(format!("{row:?}").as_bytes()));
            self.fingerprints.insert(setting.into(), format!("rows:{:032x}", hasher.digest128()));
        }
        Ok(rows)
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

    fn encode_split<T: Item>(
        &mut self,
        label: &'static str,
        rows: &mut Rows,
        model: &Model,
        encode: impl Fn(Encoder, &[Row]) -> pistar_data::Result<Prepared<T>>,
    ) -> Result<Vec<T>> {
        let prepared = rows.encode(&model.tokenizer, self.max_length, encode)?;
        for (item, &row) in prepared.items.iter().zip(&prepared.rows) {
            item.token_lists().try_for_each(|tokens| model.check_tokens(tokens, &rows.rows[row]))?;
        }
        self.notes.push((label, format!("{}: {}", rows.name, prepared.report)));
        self.notes.extend(prepared.report.warnings().into_iter().map(|warning| ("warning", warning)));
        Ok(prepared.items)
    }
}

pub fn longest<T: Item>(items: &[T]) -> usize {
    items.iter().flat_map(T::token_lists).map(<[Token]>::len).max().unwrap_or(0)
}

/// Tells whether files have changed. It is no defence against forgery.
pub fn fingerprint(files: &[PathBuf]) -> Result<String> {
    let mut hasher = Xxh3::new();
    for path in files {
        let unreadable = || format!("can't read {}", path.display());
        let mut reader = BufReader::with_capacity(1 << 20, File::open(path).with_context(unreadable)?);
        while let bytes @ [_, ..] = reader.fill_buf().with_context(unreadable)? {
            hasher.update(bytes);
            let length = bytes.len();
            reader.consume(length);
        }
    }
    Ok(format!("xxh3:{:032x}", hasher.digest128()))
}

impl Item for Sequence {
    fn token_lists(&self) -> impl Iterator<Item = &[Token]> {
        std::iter::once(self.tokens())
    }
}

impl Item for Pair {
    fn token_lists(&self) -> impl Iterator<Item = &[Token]> {
        self.sides().into_iter().map(Sequence::tokens)
    }
}

impl Item for Prompt {
    fn token_lists(&self) -> impl Iterator<Item = &[Token]> {
        std::iter::once(&self.tokens[..])
    }
}
