//! Reads a stage's rows and tokenises them, or takes their tokens from the cache.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_methods::{Sampling, Sequence};

use super::cache::{Entry, Request};
use super::inputs::Inputs;
use crate::config::{Amount, DataSource};
use crate::source::{Encode, Example, Examples, Mixture, ModelFiles, Prompts, Rows, Usage};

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

    /// A bound on the tokens of one example, whose sequences must be in a micro-batch together.
    pub fn largest(&self) -> usize {
        let counts =
            self.training().iter().chain(self.held_out()).map(|example| example.token_lists().count());
        counts.max().unwrap_or(0) * self.longest()
    }
}

/// Which of its sources' rows a setting stands for.
#[derive(Clone, Copy)]
enum Part {
    Whole,
    AllBut(Amount),
    HeldOut(Amount),
}

/// A data set on its way to being tokenised.
struct Pending {
    setting: &'static str,
    request: Request,
    usage: Usage,
    part: Part,
    fingerprint: String,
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
        let (training, held_out) = self.read_both()?;
        let model = self.starting_model::<T>()?;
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
        let mut pending = self.pending(setting, &[DataSource::at(name)], Usage::Pretraining, Part::Whole);
        self.read_unless_cached(&mut pending)?;
        self.encode("ptx", pending, policy, |encoder, rows| encoder.sequences(rows))
    }

    /// The training rows, and any that are held out.
    fn read_both(&mut self) -> Result<(Pending, Option<Pending>)> {
        let files = self.files;
        let share = files.sampled.test_split_size.filter(|_| files.eval_data.0.is_empty());
        let mut training =
            self.pending("data", &files.data.0, Usage::Training, share.map_or(Part::Whole, Part::AllBut));
        let other_part = self.read_unless_cached(&mut training)?;
        if let Some(share) = share {
            let held_out =
                self.pending("test_split_size", &files.data.0, Usage::Training, Part::HeldOut(share));
            return Ok((training, Some(Pending { rows: other_part, ..held_out })));
        }
        if files.eval_data.0.is_empty() {
            return Ok((training, None));
        }
        let mut held_out = self.pending("eval_data", &files.eval_data.0, Usage::HeldOut, Part::Whole);
        self.read_unless_cached(&mut held_out)?;
        self.refuse_one_split_as_both(&training, &held_out)?;
        Ok((training, Some(held_out)))
    }

    fn pending(&self, setting: &'static str, sources: &[DataSource], usage: Usage, part: Part) -> Pending {
        let request = Request {
            sources: sources.into(),
            reading: self.files.reading.clone(),
            sampled: self.files.sampled.clone(),
            is_whole: matches!(part, Part::Whole),
        };
        Pending { setting, request, usage, part, fingerprint: String::new(), rows: None }
    }

    /// Records its fingerprint. Returns what `read` does.
    fn read_unless_cached(&mut self, pending: &mut Pending) -> Result<Option<Rows>> {
        let mut other_part = None;
        match self.cache.get(pending.setting, &pending.request) {
            Some(entry) => pending.fingerprint.clone_from(&entry.fingerprint),
            None => other_part = self.read(pending)?,
        }
        if !self.has_stand_ins(&pending.request) {
            self.summary.fingerprints.insert(pending.setting.into(), pending.fingerprint.clone());
        }
        Ok(other_part)
    }

    fn has_stand_ins(&self, request: &Request) -> bool {
        request.sources.iter().any(|source| self.scope.has_pending_rows(&source.path))
    }

    /// Gives `pending` its rows, and returns the other part of its sources' rows if there is one.
    fn read(&self, pending: &mut Pending) -> Result<Option<Rows>> {
        let Request { sources, reading, sampled, .. } = &pending.request;
        let Mixture { mut rows, files, fingerprint } =
            Mixture::read(sources, pending.usage, reading, sampled, self.scope, self.observers)?;
        files.iter().try_for_each(|file| self.keep_out_of_output(pending.setting, file))?;
        rows.max_prompt_length = sampled.max_prompt_length;
        let (own, other) = match pending.part {
            Part::Whole => (rows, None),
            Part::AllBut(share) => {
                let held_out = rows.hold_out(share, sampled.dataset_seed)?;
                (rows, Some(held_out))
            }
            Part::HeldOut(share) => (rows.hold_out(share, sampled.dataset_seed)?, None),
        };
        pending.rows = Some(own);
        pending.fingerprint = fingerprint;
        Ok(other)
    }

    fn encode<T: Example>(
        &mut self,
        label: &'static str,
        pending: Pending,
        model: &ModelFiles,
        encode: Encode<T>,
    ) -> Result<Arc<Examples<T>>> {
        let cached = self.cache.get(pending.setting, &pending.request);
        let examples =
            match cached.and_then(|entry| entry.examples_for(&model.tokenizer, self.summary.max_length)) {
                Some(examples) => examples,
                None => self.encode_anew(pending, model, encode)?,
            };
        self.note(label, format!("{}: {}", examples.name, examples.report));
        self.summary.warnings.extend(examples.report.warnings());
        Ok(examples)
    }

    fn encode_anew<T: Example>(
        &mut self,
        mut pending: Pending,
        model: &ModelFiles,
        encode: Encode<T>,
    ) -> Result<Arc<Examples<T>>> {
        if pending.rows.is_none() {
            self.read(&mut pending)?;
        }
        let Pending { setting, request, fingerprint, rows, .. } = pending;
        let max_length = self.summary.max_length;
        let rows = rows.expect("they have been read");
        let examples = Arc::new(Examples::encode(rows, model, max_length, encode, self.observers)?);
        let tokenizer = model.tokenizer.clone();
        if !self.has_stand_ins(&request) {
            let entry = Entry { request, fingerprint, tokenizer, max_length, examples: examples.clone() };
            self.cache.insert(setting, entry);
        }
        Ok(examples)
    }

    /// A folder or a hub data set that lacks the held-out split must not give the training rows in its place. One
    /// file that is named twice is what the user asked for.
    fn refuse_one_split_as_both(&self, training: &Pending, held_out: &Pending) -> Result<()> {
        let is_named_itself = |DataSource { path, .. }: &DataSource| {
            self.scope.base.join(path).is_file()
                || self.scope.datasets.contains_key(path)
                || self.scope.has_pending_rows(path)
        };
        ensure!(
            held_out.request.sources.iter().all(is_named_itself)
                || training.fingerprint != held_out.fingerprint,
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
}
