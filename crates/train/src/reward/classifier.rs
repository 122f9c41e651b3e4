//! A sequence classifier as a reward, ours or anyone's.

use std::sync::Arc;

use anyhow::{Result, bail};
use pistar_data::{Encoder, Exchange, Row};
use pistar_methods::{Token, largest};
use pistar_model::Head;
use rayon::prelude::*;

use super::completion::Completion;
use super::context::RewardContext;
use super::function::RewardFunction;
use crate::events::Observers;
use crate::session::ClassifierHandle;
use crate::source::{ModelFiles, Scope};
use crate::wording::counted;

#[derive(Clone)]
pub struct RewardClassifier {
    pub files: Arc<ModelFiles>,
    /// The output that is read.
    pub class: usize,
    /// The most tokens that it reads, from a text's end.
    pub limit: usize,
}

impl RewardClassifier {
    /// `NAME`, or `NAME#LABEL` with a label's name or number.
    pub(super) fn open(name: &str, scope: &Scope, observers: &Observers) -> Result<Self> {
        let (name, wanted) = match name.rsplit_once('#').filter(|_| !scope.base.join(name).is_dir()) {
            Some((name, label)) => (name, Some(label)),
            None => (name, None),
        };
        let model = ModelFiles::open(name, scope, observers)?;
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
            let count = counted(labels, "label");
            let last = name_of(labels - 1);
            bail!(
                "{name} is a classifier with {count}: {choices}\nhint: name the one to reward, as in '{name}#{last}'"
            );
        };
        Ok(Self { class: label, limit: model.context(), files: Arc::new(model) })
    }

    /// The last part of its name.
    pub(super) fn label(&self) -> String {
        self.files.name.trim_end_matches('/').rsplit(['/', ':']).next().unwrap_or_default().into()
    }

    /// Whether a critic can start as a copy of it.
    pub fn is_trainable(&self) -> bool {
        self.files.head == Head::SCORE && !self.is_encoder()
    }

    /// The mean of its scores in training, or zero where it doesn't know that.
    pub fn mean(&self) -> f64 {
        self.files.checkpoint.config.reward_statistics.map_or(0.0, |scores| scores.mean)
    }

    /// All of the exchange as the model reads it. Never empty.
    pub fn tokens(&self, row: &Row, exchange: &Exchange) -> Result<Vec<Token>> {
        let encoder = Encoder::new(&self.files.tokenizer, self.limit);
        let tokens = if self.is_encoder() {
            encoder.enclosed_tokens(row, exchange)?
        } else {
            encoder.scorer_tokens(row, exchange)?
        };
        self.files.check_tokens(&tokens, row)?;
        if tokens.is_empty() {
            bail!("{}: the text has no tokens\nhint: remove the row", row.source());
        }
        Ok(tokens)
    }

    fn is_encoder(&self) -> bool {
        self.files.checkpoint.config.architecture.family.is_encoder()
    }

    /// Cuts from the left, but an encoder keeps the first token, which is the one that it reads. A decoder is read
    /// at its last token that isn't the pad, as transformers reads it.
    fn fitted(&self, mut tokens: Vec<Token>) -> Vec<Token> {
        let kept = usize::from(self.is_encoder());
        let excess = tokens.len().saturating_sub(self.limit);
        tokens.drain(kept..kept + excess);
        if !self.is_encoder() {
            let pad = self.files.checkpoint.config.pad_token;
            tokens.truncate(1 + tokens.iter().rposition(|&token| Some(token) != pad).unwrap_or(0));
        }
        tokens
    }

    /// A lone output, or one of several that don't compete, is the log-odds already.
    fn log_odds(&self, logits: &[f64]) -> f64 {
        if logits.len() == 1 || !self.files.checkpoint.config.labels.are_exclusive {
            return logits[self.class];
        }
        let others =
            || logits.iter().enumerate().filter(|&(label, _)| label != self.class).map(|(_, &logit)| logit);
        let largest = largest(others());
        logits[self.class] - largest - others().map(|logit| (logit - largest).exp()).sum::<f64>().ln()
    }
}

pub(super) struct LoadedRewardModel {
    pub model: RewardClassifier,
    pub classifier: ClassifierHandle,
}

impl RewardFunction for LoadedRewardModel {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        let model = &self.model;
        let text =
            |completion: &Completion| Ok(model.fitted(model.tokens(&completion.row, &completion.exchange)?));
        let texts: Vec<Vec<Token>> = completions.par_iter().map(text).collect::<Result<_>>()?;
        let logits = self.classifier.logits(&Vec::from_iter(texts.iter().map(Vec::as_slice)))?;
        Ok(logits.iter().map(|logits| Some(model.log_odds(logits))).collect())
    }

    fn label(&self) -> String {
        self.model.label()
    }
}
