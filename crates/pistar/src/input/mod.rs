//! Finding and checking a stage's models and data, before anything is loaded or written.

mod hub;
mod model;
mod prompts;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use pistar_data::{Encoder, Prepared, Row, read_rows};
use pistar_methods::{Aim, Pair, Prompt, Sampling, Sequence, Token};
use pistar_model::memory::{Footprint, Output};
use pistar_model::{Lora, Role};
use serde_json::{Value, json};
use xxhash_rust::xxh3::Xxh3;

pub use self::model::{Earlier, Head, Model, Scope};
pub use self::prompts::Prompts;

use crate::reward::Source;
use crate::settings::Files;

/// Takes in a stage's inputs, and keeps account of them.
pub struct Intake {
    scope: Scope,
    files: Files,
    lora: Option<Lora>,
    /// `--max-length`, within the model's context once that is known.
    pub max_length: usize,
    /// The folder of the model that the stage starts from.
    pub origin: PathBuf,
    /// By the setting that names the input. A model that is yet to be trained has none.
    pub fingerprints: BTreeMap<String, String>,
    pub memory: Footprint,
    /// The rank, alpha and modules of the adapter that is trained, which may be the model's own.
    pub adapter: Option<Value>,
    /// For the run's first lines.
    pub notes: Vec<(&'static str, String)>,
    pub aim: Option<Aim>,
}

pub struct Rows {
    training: Vec<Row>,
    /// Empty without `--eval-data`.
    held_out: Vec<Row>,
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
            origin: PathBuf::new(),
            fingerprints: BTreeMap::new(),
            memory: Footprint::default(),
            adapter: None,
            notes: Vec::new(),
            aim: None,
        }
    }

    /// Comes first, since a model may take a download to find.
    pub fn rows(&mut self) -> Result<Rows> {
        let Files { data, eval_data, .. } = self.files.clone();
        let training = self.read("data", &data)?;
        let held_out = eval_data.map(|path| self.read("eval_data", &path)).transpose()?;
        Ok(Rows { training, held_out: held_out.unwrap_or_default() })
    }

    /// The model that the stage starts from, whatever its head.
    pub fn backbone(&mut self) -> Result<Model> {
        let model = self.model("model", &self.files.model.clone())?;
        self.max_length = self.max_length.min(model.context());
        self.origin.clone_from(&model.folder);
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
        rows: &Rows,
        model: &Model,
        encode: impl Fn(Encoder, &[Row]) -> pistar_data::Result<Prepared<T>>,
    ) -> Result<Data<T>> {
        let training = self.encode_file("data", &rows.training, model, &encode)?;
        let held_out = match &rows.held_out[..] {
            [] => Vec::new(),
            rows => self.encode_file("held out", rows, model, &encode)?,
        };
        Ok(Data { longest: longest(&training).max(longest(&held_out)), training, held_out })
    }

    /// For the methods that sample. The policy's memory is reserved.
    pub fn policy_and_prompts(&mut self, sampling: Sampling) -> Result<(Model, Prompts)> {
        let rows = self.rows()?;
        let model = self.policy()?;
        let data = self.encode(&rows, &model, |encoder, rows| encoder.prompts(rows, 1))?;
        let prompts = Prompts::new(rows, data, &model, sampling);
        self.reserve(&model, Role::Trained, Output::Samples, prompts.longest)?;
        Ok((model, prompts))
    }

    pub fn pretraining_text(&mut self, path: &Path, policy: &Model) -> Result<Vec<Sequence>> {
        let rows = self.read("ptx_data", path)?;
        let text = self.encode_file("ptx", &rows, policy, |encoder, rows| encoder.sequences(rows))?;
        self.memory.lengthen(longest(&text));
        Ok(text)
    }

    pub fn reward(&mut self, names: &[String], prompts: &Prompts) -> Result<Source> {
        let source = Source::open(names, &self.scope)?;
        match &source {
            Source::Model(scorer) => {
                self.admit("reward", scorer)?;
                prompts.check_readable_by(scorer)?;
                self.reserve(scorer, Role::Frozen, Output::Scores, prompts.longest.min(scorer.context()))?;
            }
            Source::Length | Source::Regex(_) => self.notes.push(("reward", names.concat())),
        }
        Ok(source)
    }

    /// Counts one copy of the model towards the memory that the stage needs.
    pub fn reserve(&mut self, model: &Model, role: Role, output: Output, longest: usize) -> Result<()> {
        Ok(self.memory.add(&model.checkpoint, role, self.lora.as_ref(), output, longest)?)
    }

    fn admit(&mut self, setting: &'static str, model: &Model) -> Result<()> {
        self.notes.push((setting, model.to_string()));
        if model.is_stand_in {
            return Ok(());
        }
        self.keep_out_of_output(setting, &model.base_folder)?;
        self.depend_on(setting, &model.folder, &model.files())
    }

    fn read(&mut self, setting: &str, path: &Path) -> Result<Vec<Row>> {
        let path = self.scope.base.join(path);
        let rows = read_rows(&path)?;
        // A pipe can't be read twice.
        if path.is_file() {
            self.depend_on(setting, &path, std::slice::from_ref(&path))?;
        }
        Ok(rows)
    }

    fn depend_on(&mut self, setting: &str, input: &Path, files: &[PathBuf]) -> Result<()> {
        self.keep_out_of_output(setting, input)?;
        self.fingerprints.insert(setting.into(), fingerprint(files)?);
        Ok(())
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

    fn encode_file<T: Item>(
        &mut self,
        label: &'static str,
        rows: &[Row],
        model: &Model,
        encode: impl Fn(Encoder, &[Row]) -> pistar_data::Result<Prepared<T>>,
    ) -> Result<Vec<T>> {
        let prepared = encode(Encoder::new(&model.tokenizer, self.max_length), rows)?;
        for (item, &row) in prepared.items.iter().zip(&prepared.rows) {
            item.token_lists().try_for_each(|tokens| model.check_tokens(tokens, &rows[row]))?;
        }
        self.notes.push((label, format!("{}: {}", rows[0].source().file.display(), prepared.report)));
        Ok(prepared.items)
    }
}

pub fn longest<T: Item>(items: &[T]) -> usize {
    items.iter().flat_map(T::token_lists).map(<[Token]>::len).max().unwrap_or(0)
}

/// Tells whether files have changed. It is no defence against forgery.
fn fingerprint(files: &[PathBuf]) -> Result<String> {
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
