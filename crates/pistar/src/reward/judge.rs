//! A sequence classifier as a reward, ours or anyone's.

use anyhow::{Result, bail};
use pistar_data::{Encoder, Exchange, Row};
use pistar_kernels::Backend;
use pistar_methods::{Token, largest};
use pistar_model::{Classifier, Head};
use rayon::prelude::*;

use super::Attempt;
use crate::input::{Model, Scope};
use crate::machine::Engine;
use crate::terminal::counted;

pub struct JudgeModel {
    pub model: Model,
    /// The output that is read.
    pub label: usize,
    /// The most tokens that it reads, from a text's end.
    pub limit: usize,
}

impl JudgeModel {
    /// `NAME`, or `NAME#LABEL` with a label's name or number.
    pub fn open(name: &str, scope: &Scope) -> Result<Self> {
        let (name, wanted) = match name.rsplit_once('#').filter(|_| !scope.base.join(name).is_dir()) {
            Some((name, label)) => (name, Some(label)),
            None => (name, None),
        };
        let model = Model::open(name, scope)?;
        let Head::Classifier { labels } = model.head else {
            bail!(
                "{name} is a language model, and a reward model gives one score\nhint: train one with `pistar reward`"
            );
        };
        let named = &model.checkpoint.config.labels.names;
        let name_of = |label: usize| named.get(&label).cloned().unwrap_or_else(|| format!("LABEL_{label}"));
        let label = match wanted {
            None => (labels == 1).then_some(0),
            Some(wanted) => (0..labels)
                .find(|&label| name_of(label).eq_ignore_ascii_case(wanted))
                .or(wanted.parse().ok().filter(|&label| label < labels)),
        };
        let Some(label) = label else {
            let choices = Vec::from_iter((0..labels.min(20)).map(name_of)).join(", ");
            let (count, last) = (counted(labels, "label"), name_of(labels - 1));
            bail!(
                "{name} is a classifier with {count}: {choices}\nhint: name the one to reward, as in '{name}#{last}'"
            );
        };
        Ok(Self { label, limit: model.context(), model })
    }

    /// Whether a critic can start as a copy of it.
    pub fn is_trainable(&self) -> bool {
        self.model.head == Head::SCORE && !self.is_encoder()
    }

    /// Of its scores in training, where it knows that.
    pub fn mean(&self) -> f64 {
        self.model.checkpoint.config.reward_statistics.map_or(0.0, |scores| scores.mean)
    }

    /// All of the exchange as the model reads it. Never empty.
    pub fn tokens(&self, row: &Row, exchange: &Exchange) -> Result<Vec<Token>> {
        let encoder = Encoder::new(&self.model.tokenizer, self.limit);
        let tokens = if self.is_encoder() {
            encoder.enclosed_tokens(row, exchange)?
        } else {
            encoder.scorer_tokens(row, exchange)?
        };
        self.model.check_tokens(&tokens, row)?;
        if tokens.is_empty() {
            bail!("{}: the text has no tokens\nhint: remove the row", row.source());
        }
        Ok(tokens)
    }

    fn is_encoder(&self) -> bool {
        self.model.checkpoint.config.architecture.family.is_encoder()
    }

    /// Cuts from the left, but an encoder keeps the first token, which is the one that it reads. A decoder is read
    /// at its last token that isn't the pad, as transformers reads it.
    fn fitted(&self, mut tokens: Vec<Token>) -> Vec<Token> {
        let (kept, excess) = (usize::from(self.is_encoder()), tokens.len().saturating_sub(self.limit));
        tokens.drain(kept..kept + excess);
        if !self.is_encoder() {
            let pad = self.model.checkpoint.config.pad_token;
            tokens.truncate(1 + tokens.iter().rposition(|&token| Some(token) != pad).unwrap_or(0));
        }
        tokens
    }

    /// The label's log-odds. A lone output, or one of several that don't compete, is that already.
    fn score(&self, logits: &[f64]) -> f64 {
        if logits.len() == 1 || !self.model.checkpoint.config.labels.are_exclusive {
            return logits[self.label];
        }
        let others =
            || logits.iter().enumerate().filter(|&(label, _)| label != self.label).map(|(_, &logit)| logit);
        let largest = largest(others());
        logits[self.label] - largest - others().map(|logit| (logit - largest).exp()).sum::<f64>().ln()
    }
}

/// With its weights.
pub struct Judge<'a, B: Backend> {
    model: &'a JudgeModel,
    classifier: Classifier<B>,
}

impl<'a, B: Backend> Judge<'a, B> {
    pub fn load(model: &'a JudgeModel, engine: &Engine<B>) -> Result<Self> {
        Ok(Self { model, classifier: engine.loader.classifier(&model.model.checkpoint)? })
    }

    pub fn scores(&self, attempts: &[Attempt]) -> Result<Vec<Option<f64>>> {
        let model = self.model;
        let texts = attempts
            .par_iter()
            .map(|attempt| Ok(model.fitted(model.tokens(attempt.row, &attempt.exchange)?)));
        let texts: Vec<Vec<Token>> = texts.collect::<Result<_>>()?;
        let logits = self.classifier.logits(&Vec::from_iter(texts.iter().map(Vec::as_slice)))?;
        Ok(logits.iter().map(|logits| Some(model.score(logits))).collect())
    }
}
