//! A job whose inputs have been checked, and its training.

use std::num::NonZero;
use std::sync::Arc;

use anyhow::Result;
use pistar_model::Limits;

use crate::config::{Common, Schema, Values, batch_on_a_rank};
use crate::events::Observers;
use crate::folder::{Record, Start, StoredRun};
use crate::run::Run;
use crate::session::{ModelPlan, PlanLoader, Session};
use crate::source::EarlierStage;
use crate::stage::{Definition, InputSummary, Resolved, Work};

/// A job that could start, or has no need to.
pub struct PreparedJob {
    pub(super) definition: &'static Definition,
    pub(super) schema: Schema,
    pub(super) resolved: Resolved,
    pub(super) record: Record,
    pub(super) start: Start,
    pub(super) summary: InputSummary,
    pub(super) models: ModelPlan,
    pub(super) work: Work,
    pub(super) session: Arc<Session>,
}

impl PreparedJob {
    pub fn common(&self) -> &Common {
        &self.resolved.common
    }

    /// All of them, by name.
    pub fn settings(&self) -> &Values {
        &self.resolved.values
    }

    pub fn session(&self) -> &Arc<Session> {
        &self.session
    }

    /// Whether the output has what the job asks for already.
    pub fn is_finished(&self) -> bool {
        matches!(self.start, Start::AlreadyFinished)
    }

    /// What later stages can check themselves against, until this one has been trained.
    pub fn stand_in(&self) -> EarlierStage {
        EarlierStage::Pending { origin: self.summary.origin.clone(), head: self.definition.head }
    }

    pub fn check_memory(&self) -> Result<()> {
        self.loader().map(drop)
    }

    pub(super) fn goes_on_with(&self, earlier: &StoredRun) -> bool {
        match &self.start {
            Start::Resume(run) => run.home == earlier.home,
            Start::AlreadyFinished => earlier.home == self.common().files.output,
            Start::Afresh => false,
        }
    }

    /// The token budget and the cache's size that the resumed run had. They decide its rounding.
    fn earlier_limits(&self) -> Option<(usize, usize)> {
        let Start::Resume(earlier) = &self.start else { return None };
        earlier.record.token_budget().zip(earlier.record.derived.cache_tokens)
    }

    fn loader(&self) -> Result<PlanLoader> {
        let gradient_checkpointing = self.common().training.gradient_checkpointing;
        let mut limits = Limits { gradient_checkpointing, ..self.session.default_limits() };
        if let Some((token_budget, cache_tokens)) = self.earlier_limits() {
            limits.token_budget = self.common().machine.token_budget.map_or(token_budget, NonZero::get);
            limits.cache_tokens = cache_tokens;
        }
        self.session.loader(&self.models, limits)
    }

    /// Trains to the end, and leaves the model in the output.
    pub fn train(self, observers: &Observers) -> Result<()> {
        let session = self.session.clone();
        session.install(|| self.train_here(observers))
    }

    /// Measures the model on the held-out rows, as a run would before its first step. It writes nothing, and the
    /// metrics go to the observers.
    pub fn evaluate(self, observers: &Observers) -> Result<()> {
        let session = self.session.clone();
        session.install(|| {
            let Resolved { common, plan, .. } = &self.resolved;
            let mut run =
                Run::evaluation(common, *plan, &self.schema, self.loader()?, session.ranks(), observers);
            (self.work)(&mut run)?;
            observers.take_requests().map(drop)
        })
    }

    fn train_here(self, observers: &Observers) -> Result<()> {
        let session = self.session.clone();
        let Some(mut run) = self.open_run(&session, observers)? else {
            let output = self.common().files.output.display();
            observers.note(
                "finished",
                format_args!("{output} has all its steps already; a higher [[max_steps]] would go on"),
            );
            return Ok(());
        };
        self.announce(&run);
        match (self.work)(&mut run) {
            Ok(()) => run.finish(self.definition.head),
            Err(error) => {
                run.abandon(&error);
                Err(error)
            }
        }
    }

    /// `None` if there is nothing to do.
    fn open_run<'a>(&self, session: &'a Session, observers: &'a Observers) -> Result<Option<Run<'a>>> {
        if self.is_finished() {
            return Ok(None);
        }
        let loader = self.loader()?;
        let mut record = self.record.clone();
        record.settings.insert("token_budget".into(), loader.limits.token_budget.into());
        record.derived.cache_tokens = Some(loader.limits.cache_tokens);
        Run::open(self.common(), self.resolved.plan, record, &self.schema, loader, session.ranks(), observers)
    }

    /// The run's first lines.
    fn announce(&self, run: &Run) {
        let observers = run.observers;
        for (label, text) in &self.summary.notes {
            observers.note(label, text);
        }
        for warning in &self.summary.warnings {
            observers.warn(warning);
        }
        observers.note(
            "training",
            format_args!("{:.2}M weights", self.models.footprint.trained_weights() as f64 / 1e6),
        );
        observers.note("device", &self.session.description);
        let ranks = run.ranks.count();
        let batch = self.resolved.plan.batch_size;
        if ranks > 1 || batch != batch_on_a_rank(self.settings()) {
            observers.note("ranks", format_args!("{ranks}, with a batch of {batch} between them"));
        }
        observers.note("memory", &run.loader.memory);
        if let Some(aim) = &self.summary.aim {
            observers.note(self.definition.name, aim);
        }
        run.announce_resumption();
        let limits = (run.loader.limits.token_budget, run.loader.limits.cache_tokens);
        if self.earlier_limits().is_some_and(|earlier| earlier != limits) {
            observers
                .warn("micro-batches are of another size than before, so from here on the rounding differs");
        }
    }
}
