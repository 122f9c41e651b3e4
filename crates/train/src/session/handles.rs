//! Models as their users hold them. A handle can be kept for as long as it is wanted and used from any thread, and
//! its work runs on its session's threads. Its clones are the same model.

use std::path::Path;
use std::sync::{Arc, PoisonError, RwLock};

use anyhow::Result;
use pistar_kernels::DType;
use pistar_methods::{
    self as methods, Critic, Episodes, GroupLoss, LanguageModel, Learner, PerToken, Policy, SampleRequest,
    Sampling, Scorer, Sequence, Student, Token, TokenLoss, TokenScore, TotalsLoss, Turn, Update,
};
use pistar_model::{Generation, Resumable, RewardStatistics, Role, ScoreHead};
use rayon::ThreadPool;

use super::engine::{AnyCausal, AnyClassifier, AnyScalar, OnToken};

/// A policy, a reference or a teacher.
pub type CausalHandle = Handle<dyn AnyCausal>;
/// A reward model in training, or a critic.
pub type ScalarHandle = Handle<dyn AnyScalar>;
/// A frozen classifier that gives rewards.
pub type ClassifierHandle = Handle<dyn AnyClassifier>;

pub struct Handle<M: ?Sized> {
    model: Arc<RwLock<Box<M>>>,
    threads: Arc<ThreadPool>,
}

impl<M: ?Sized> Clone for Handle<M> {
    fn clone(&self) -> Self {
        Self { model: self.model.clone(), threads: self.threads.clone() }
    }
}

impl<M: ?Sized + Send + Sync> Handle<M> {
    pub(super) fn new(model: Box<M>, threads: &Arc<ThreadPool>) -> Self {
        Self { model: Arc::new(RwLock::new(model)), threads: threads.clone() }
    }

    /// Runs `work` so that whatever it does in parallel uses this model's threads.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.threads.install(work)
    }

    fn read<T: Send>(&self, work: impl FnOnce(&M) -> T + Send) -> T {
        let model = &**self.model.read().unwrap_or_else(PoisonError::into_inner);
        self.threads.install(|| work(model))
    }

    fn write<T: Send>(&self, work: impl FnOnce(&mut M) -> T + Send) -> T {
        let model = &mut **self.model.write().unwrap_or_else(PoisonError::into_inner);
        self.threads.install(|| work(model))
    }
}

impl CausalHandle {
    pub fn generate(
        &self,
        requests: &[SampleRequest],
        generation: Generation,
        episodes: &mut dyn Episodes,
        on_token: OnToken,
    ) -> methods::Result<Vec<Vec<Turn>>> {
        self.read(|model| model.generate(requests, generation, episodes, on_token))
    }

    /// Another model with the same weights, no gradient and a new optimiser.
    pub fn copy(&self, role: Role) -> Result<Self> {
        Ok(Self::new(self.read(|model| model.copy(role))?, &self.threads))
    }

    /// A trainable model on a copy of this one's backbone.
    pub fn with_score_head(&self, head: ScoreHead) -> Result<ScalarHandle> {
        Ok(Handle::new(self.read(|model| model.with_score_head(head))?, &self.threads))
    }

    pub fn save(&self, folder: &Path, dtype: DType) -> Result<()> {
        self.read(|model| model.save(folder, dtype))
    }
}

impl ScalarHandle {
    pub fn save(
        &self,
        folder: &Path,
        dtype: DType,
        statistics: Option<RewardStatistics>,
        pad_token: Option<Token>,
    ) -> Result<()> {
        self.read(|model| model.save(folder, dtype, statistics, pad_token))
    }
}

impl ClassifierHandle {
    /// Each text's logit for each label.
    pub fn logits(&self, texts: &[&[Token]]) -> Result<Vec<Vec<f64>>> {
        self.read(|model| model.logits(texts))
    }
}

impl<M: ?Sized + Learner + Send + Sync> Learner for Handle<M> {
    fn gradient_norm(&mut self) -> methods::Result<f64> {
        self.write(|model| model.gradient_norm())
    }

    fn step(&mut self, update: Update) -> methods::Result<()> {
        self.write(|model| model.step(update))
    }

    fn router_loss(&self) -> Option<f64> {
        self.read(|model| model.router_loss())
    }

    fn discard_gradient(&mut self) {
        self.write(|model| model.discard_gradient());
    }
}

impl<M: ?Sized + Resumable + Send + Sync> Resumable for Handle<M> {
    fn store(&self, folder: &Path) -> pistar_model::Result<()> {
        self.read(|model| model.store(folder))
    }

    fn finish_saving(&self) -> pistar_model::Result<()> {
        self.read(|model| model.finish_saving())
    }

    fn restore(&mut self, folder: &Path) -> pistar_model::Result<()> {
        self.write(|model| model.restore(folder))
    }
}

impl LanguageModel for CausalHandle {
    fn play(
        &self,
        requests: &[SampleRequest],
        sampling: Sampling,
        episodes: &mut dyn Episodes,
    ) -> methods::Result<Vec<Vec<Turn>>> {
        self.read(|model| model.play(requests, sampling, episodes))
    }

    fn log_probs(&self, sequences: &[&Sequence], temperature: f64) -> methods::Result<PerToken> {
        self.read(|model| model.log_probs(sequences, temperature))
    }
}

impl Policy for CausalHandle {
    fn learn_tokens(
        &mut self,
        sequences: &[&Sequence],
        temperature: f64,
        loss: TokenLoss<TokenScore>,
    ) -> methods::Result<()> {
        self.write(|model| model.learn_tokens(sequences, temperature, loss))
    }

    fn learn_groups(
        &mut self,
        groups: &[&[Sequence]],
        temperature: f64,
        loss: GroupLoss,
    ) -> methods::Result<()> {
        self.write(|model| model.learn_groups(groups, temperature, loss))
    }
}

impl Student<Self> for CausalHandle {
    fn learn_from(
        &mut self,
        teacher: &Self,
        sequences: &[&Sequence],
        temperature: f64,
        weight: f64,
    ) -> methods::Result<PerToken> {
        if Arc::ptr_eq(&self.model, &teacher.model) {
            return Err(methods::Error::external("a model can't be its own teacher"));
        }
        let teacher = &**teacher.model.read().unwrap_or_else(PoisonError::into_inner);
        self.write(|model| model.learn_from(teacher, sequences, temperature, weight))
    }
}

impl Scorer for ScalarHandle {
    fn scores(&self, sequences: &[&Sequence]) -> methods::Result<Vec<f64>> {
        self.read(|model| model.scores(sequences))
    }

    fn learn_scores(&mut self, groups: &[&[Sequence]], loss: TotalsLoss) -> methods::Result<()> {
        self.write(|model| model.learn_scores(groups, loss))
    }
}

impl Critic for ScalarHandle {
    fn values(&self, sequences: &[&Sequence]) -> methods::Result<PerToken> {
        self.read(|model| model.values(sequences))
    }

    fn learn_values(&mut self, sequences: &[&Sequence], loss: TokenLoss<f64>) -> methods::Result<()> {
        self.write(|model| model.learn_values(sequences, loss))
    }
}
