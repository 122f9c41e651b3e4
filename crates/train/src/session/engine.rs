//! A back end and its models behind trait objects, so that nothing above this file is generic over the back end.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use pistar_kernels::profile::MemoryUse;
use pistar_kernels::{Backend, Collectives, DType};
use pistar_methods::{
    self as methods, Critic, Episodes, PerToken, Policy, SampleRequest, Scorer, Sequence, Student, Token,
    Turn,
};
use pistar_model::{
    Architecture, CausalModel, Checkpoint, Classifier, Generation, Limits, Loader, Lora, Resumable,
    RewardStatistics, Role, ScalarModel, ScoreHead,
};

use crate::events::Observers;

pub trait Engine: Send + Sync {
    fn loader(
        &self,
        limits: Limits,
        lora: Option<Lora>,
        frozen_layers: usize,
        router_loss_coefficient: f64,
    ) -> Box<dyn AnyLoader>;

    fn expect_memory(&self, bytes: usize) -> Result<()>;

    fn peak_flops(&self) -> Result<f64>;

    fn memory_use(&self) -> Option<MemoryUse>;

    /// Warns of those that have been met since the last call.
    fn warn_of_slowdowns(&self, observers: &Observers);
}

pub struct BackendEngine<B: Backend> {
    pub backend: B,
    /// Present where several ranks train together.
    pub collectives: Option<Arc<dyn Collectives<B>>>,
    pub peak_flops: fn(&B) -> Result<f64>,
}

impl<B: Backend> Engine for BackendEngine<B> {
    fn loader(
        &self,
        limits: Limits,
        lora: Option<Lora>,
        frozen_layers: usize,
        router_loss_coefficient: f64,
    ) -> Box<dyn AnyLoader> {
        let mut loader = Loader::new(self.backend.clone(), limits);
        loader.lora = lora;
        loader.frozen_layers = frozen_layers;
        loader.router_loss_coefficient = router_loss_coefficient;
        loader.collectives = self.collectives.clone();
        Box::new(loader)
    }

    fn expect_memory(&self, bytes: usize) -> Result<()> {
        Ok(self.backend.expect_memory(bytes)?)
    }

    fn peak_flops(&self) -> Result<f64> {
        (self.peak_flops)(&self.backend)
    }

    fn memory_use(&self) -> Option<MemoryUse> {
        self.backend.memory_use()
    }

    fn warn_of_slowdowns(&self, observers: &Observers) {
        for slowdown in self.backend.take_slowdowns() {
            observers.warn(slowdown);
        }
    }
}

pub trait AnyLoader: Send + Sync {
    fn causal(
        &self,
        checkpoint: &Checkpoint,
        role: Role,
        end_tokens: Vec<Token>,
    ) -> Result<Box<dyn AnyCausal>>;

    fn random(
        &self,
        architecture: Architecture,
        end_tokens: Vec<Token>,
        seed: u64,
    ) -> Result<Box<dyn AnyCausal>>;

    fn scalar(
        &self,
        checkpoint: &Checkpoint,
        role: Role,
        head: ScoreHead,
        value_offset: f64,
    ) -> Result<Box<dyn AnyScalar>>;

    fn classifier(&self, checkpoint: &Checkpoint) -> Result<Box<dyn AnyClassifier>>;
}

impl<B: Backend> AnyLoader for Loader<B> {
    fn causal(
        &self,
        checkpoint: &Checkpoint,
        role: Role,
        end_tokens: Vec<Token>,
    ) -> Result<Box<dyn AnyCausal>> {
        Ok(Box::new(self.language_model(checkpoint, role, end_tokens)?))
    }

    fn random(
        &self,
        architecture: Architecture,
        end_tokens: Vec<Token>,
        seed: u64,
    ) -> Result<Box<dyn AnyCausal>> {
        Ok(Box::new(CausalModel::random(&self.backend, architecture, self.limits, end_tokens, seed)?))
    }

    fn scalar(
        &self,
        checkpoint: &Checkpoint,
        role: Role,
        head: ScoreHead,
        value_offset: f64,
    ) -> Result<Box<dyn AnyScalar>> {
        Ok(Box::new(self.scalar_model(checkpoint, role, head)?.with_value_offset(value_offset)))
    }

    fn classifier(&self, checkpoint: &Checkpoint) -> Result<Box<dyn AnyClassifier>> {
        Ok(Box::new(Loader::classifier(self, checkpoint)?))
    }
}

/// Told each request's tokens as they are sampled.
pub type OnToken<'a> = &'a mut (dyn FnMut(usize, Token) + Send);

pub trait AnyCausal: Policy + Resumable + Any + Send + Sync {
    fn generate(
        &self,
        requests: &[SampleRequest],
        generation: Generation,
        episodes: &mut dyn Episodes,
        on_token: OnToken,
    ) -> methods::Result<Vec<Vec<Turn>>>;

    fn learn_from(
        &mut self,
        teacher: &dyn Any,
        sequences: &[&Sequence],
        temperature: f64,
        weight: f64,
    ) -> methods::Result<PerToken>;

    fn copy(&self, role: Role) -> Result<Box<dyn AnyCausal>>;

    fn with_score_head(&self, head: ScoreHead) -> Result<Box<dyn AnyScalar>>;

    fn save(&self, folder: &Path, dtype: DType) -> Result<()>;
}

impl<B: Backend> AnyCausal for CausalModel<B> {
    fn generate(
        &self,
        requests: &[SampleRequest],
        generation: Generation,
        episodes: &mut dyn Episodes,
        on_token: OnToken,
    ) -> methods::Result<Vec<Vec<Turn>>> {
        CausalModel::generate(self, requests, generation, episodes, on_token)
    }

    fn learn_from(
        &mut self,
        teacher: &dyn Any,
        sequences: &[&Sequence],
        temperature: f64,
        weight: f64,
    ) -> methods::Result<PerToken> {
        let Some(teacher) = teacher.downcast_ref::<Self>() else {
            return Err(methods::Error::external(
                "the teacher and the student are on different kinds of device",
            ));
        };
        Student::learn_from(self, teacher, sequences, temperature, weight)
    }

    fn copy(&self, role: Role) -> Result<Box<dyn AnyCausal>> {
        Ok(Box::new(CausalModel::copy(self, role)?))
    }

    fn with_score_head(&self, head: ScoreHead) -> Result<Box<dyn AnyScalar>> {
        Ok(Box::new(ScalarModel::from_backbone(self, head)?))
    }

    fn save(&self, folder: &Path, dtype: DType) -> Result<()> {
        Ok(CausalModel::save(self, folder, dtype)?)
    }
}

pub trait AnyScalar: Scorer + Critic + Resumable + Send + Sync {
    fn save(
        &self,
        folder: &Path,
        dtype: DType,
        statistics: Option<RewardStatistics>,
        pad_token: Option<Token>,
    ) -> Result<()>;
}

impl<B: Backend> AnyScalar for ScalarModel<B> {
    fn save(
        &self,
        folder: &Path,
        dtype: DType,
        statistics: Option<RewardStatistics>,
        pad_token: Option<Token>,
    ) -> Result<()> {
        Ok(ScalarModel::save(self, folder, dtype, statistics, pad_token)?)
    }
}

pub trait AnyClassifier: Send + Sync {
    fn logits(&self, texts: &[&[Token]]) -> Result<Vec<Vec<f64>>>;
}

impl<B: Backend> AnyClassifier for Classifier<B> {
    fn logits(&self, texts: &[&[Token]]) -> Result<Vec<Vec<f64>>> {
        Ok(Classifier::logits(self, texts)?)
    }
}
