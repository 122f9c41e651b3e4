//! A model is declared once. The declaration counts towards the memory estimate, and is later what loads it.

use std::sync::Arc;

use anyhow::Result;
use pistar_methods::Token;
use pistar_model::memory::{Footprint, Output};
use pistar_model::{Architecture, Limits, Lora, Role, ScoreHead};
use rayon::ThreadPool;

use super::engine::{AnyLoader, Engine};
use super::handles::{CausalHandle, ClassifierHandle, Handle, ScalarHandle};
use crate::events::Observers;
use crate::source::ModelFiles;

/// The models that will be loaded together.
#[derive(Default)]
pub struct ModelPlan {
    pub footprint: Footprint,
    /// With this, training changes an adapter and not the whole model.
    pub lora: Option<Lora>,
    /// Without that, training leaves so many of the first layers as they are, and if any, the embedding too.
    pub frozen_layers: usize,
    pub router_loss_coefficient: f64,
}

/// A model that has been counted, and loads as an `H`.
pub struct Declared<H> {
    pub files: Arc<ModelFiles>,
    load: Box<Load<H>>,
}

type Load<H> = dyn Fn(&ModelFiles, &PlanLoader) -> Result<H> + Send + Sync;

/// In each declaration, `longest` is the most tokens that the model will read at once, with both sides of a pair.
impl ModelPlan {
    /// `output` is the most demanding thing that the model will be asked for.
    pub fn causal(
        &mut self,
        files: &Arc<ModelFiles>,
        role: Role,
        output: Output,
        longest: usize,
    ) -> Result<Declared<CausalHandle>> {
        self.causal_ending_at(files.end_tokens(), files, role, output, longest)
    }

    /// For a model that must stop where another does.
    pub fn causal_ending_at(
        &mut self,
        end_tokens: Vec<Token>,
        files: &Arc<ModelFiles>,
        role: Role,
        output: Output,
        longest: usize,
    ) -> Result<Declared<CausalHandle>> {
        self.declare(files, role, output, longest, move |files, loader| {
            Ok(loader.handle(loader.models.causal(&files.checkpoint, role, end_tokens.clone())?))
        })
    }

    /// `value_offset` is subtracted from the model's values as a critic.
    pub fn scalar(
        &mut self,
        files: &Arc<ModelFiles>,
        role: Role,
        head: ScoreHead,
        value_offset: f64,
        longest: usize,
    ) -> Result<Declared<ScalarHandle>> {
        self.declare(files, role, Output::Scores, longest, move |files, loader| {
            Ok(loader.handle(loader.models.scalar(&files.checkpoint, role, head, value_offset)?))
        })
    }

    pub fn classifier(
        &mut self,
        files: &Arc<ModelFiles>,
        longest: usize,
    ) -> Result<Declared<ClassifierHandle>> {
        self.declare(files, Role::Frozen, Output::Scores, longest, |files, loader| {
            Ok(loader.handle(loader.models.classifier(&files.checkpoint)?))
        })
    }

    fn declare<H>(
        &mut self,
        files: &Arc<ModelFiles>,
        role: Role,
        output: Output,
        longest: usize,
        load: impl Fn(&ModelFiles, &PlanLoader) -> Result<H> + Send + Sync + 'static,
    ) -> Result<Declared<H>> {
        self.footprint.add(
            &files.checkpoint,
            role,
            self.lora.as_ref(),
            self.frozen_layers,
            output,
            longest,
        )?;
        Ok(Declared { files: files.clone(), load: Box::new(load) })
    }
}

/// Loads a plan's models, at limits with which they fit. Frozen weights that several have in common are held once.
pub struct PlanLoader {
    pub limits: Limits,
    /// How well the models fit, in words.
    pub memory: String,
    pub(super) models: Box<dyn AnyLoader>,
    pub(super) engine: Arc<dyn Engine>,
    pub(super) threads: Arc<ThreadPool>,
}

impl PlanLoader {
    pub fn load<H: Send>(&self, model: &Declared<H>) -> Result<H> {
        self.load_from(&model.files, model)
    }

    /// Loads `files` in the place of a declared model of the same shape.
    pub fn load_from<H: Send>(&self, files: &ModelFiles, model: &Declared<H>) -> Result<H> {
        self.threads.install(|| (model.load)(files, self))
    }

    /// A trainable language model with new weights.
    pub fn random(
        &self,
        architecture: Architecture,
        end_tokens: Vec<Token>,
        seed: u64,
    ) -> Result<CausalHandle> {
        self.threads.install(|| Ok(self.handle(self.models.random(architecture, end_tokens, seed)?)))
    }

    /// Warns of those that the models have met since the last call.
    pub fn warn_of_slowdowns(&self, observers: &Observers) {
        self.engine.warn_of_slowdowns(observers);
    }

    fn handle<M: ?Sized + Send + Sync>(&self, model: Box<M>) -> Handle<M> {
        Handle::new(model, &self.threads)
    }
}
