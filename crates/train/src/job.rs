//! What every stage goes through: its settings are resolved, its inputs checked, and it is trained.

use std::collections::BTreeSet;
use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use pistar_model::Limits;
use serde_json::Value;

use crate::config::{Common, Given, Schema, Setting, SettingType, ToValue, Values, trl};
use crate::episodes::set_steps_from_episodes;
use crate::events::Observers;
use crate::folder::layout::RECORD;
use crate::folder::{Derived, Record, Start, StoredRun};
use crate::ranks::require_same;
use crate::reward::SuppliedRewards;
use crate::run::Run;
use crate::session::{Loader, ModelPlan, Runtime, Session};
use crate::source::{EarlierStage, Scope};
use crate::stage::{DataCache, Definition, Findings, Inputs, Method, Resolved, Work, definition};

/// One run of a method, as a client describes it.
pub struct Job {
    pub settings: Given,
    pub scope: Scope,
    /// Functions that the setting `reward` can name.
    pub rewards: SuppliedRewards,
    /// Whether `settings` are all that the user wants, as a recipe's are. One that they gave to the resumed run and
    /// leave out now has then been changed to its default.
    pub omitted_means_default: bool,
    definition: &'static Definition,
    cache: DataCache,
}

impl Job {
    pub fn new(method: Method) -> Self {
        let definition = definition(method);
        Self {
            settings: Given::new(definition.schema()),
            scope: Scope::default(),
            definition,
            rewards: SuppliedRewards::new(),
            omitted_means_default: false,
            cache: DataCache::default(),
        }
    }

    /// Gives a setting such as `data` its rows from memory.
    pub fn set_rows(&mut self, setting: &str, rows: impl Into<Arc<[Value]>>) -> Result<()> {
        let name = format!("memory:{setting}");
        self.settings.set(setting, &name)?;
        self.scope.datasets.insert(name.into(), rows.into());
        self.cache = DataCache::default();
        Ok(())
    }

    /// How many GPUs the user asked for. The client starts a process for each before it prepares the job.
    pub fn gpus(&self) -> Option<NonZero<usize>> {
        self.settings.get("gpus").and_then(SettingType::from_value)
    }

    /// Makes every check but that of the memory, and writes nothing. A job that is prepared again keeps its tokens.
    pub fn prepare(&mut self, runtime: &Runtime, observers: &Observers) -> Result<PreparedJob> {
        let stored = self.stored_runs()?;
        let overwrites = self.is_on("overwrite");
        for (earlier, position) in stored.iter().zip(1..) {
            if earlier.record.method != self.definition.name {
                continue;
            }
            match self.prepare_as(Some(earlier), runtime, observers) {
                Ok(prepared) if prepared.goes_on_with(earlier) => return Ok(prepared),
                // The stored settings may conflict with the new ones, and the user has allowed a new run.
                _ if overwrites => {}
                // The folder's own run has no checkpoint, so it starts again with its settings.
                Ok(_) if position == stored.len() => {
                    let record = earlier.record.without_chosen_values(self.settings.schema());
                    let restarted = StoredRun { home: earlier.home.clone(), record };
                    return self.prepare_as(Some(&restarted), runtime, observers);
                }
                Ok(_) => {}
                Err(error) => return Err(error),
            }
        }
        if let (Some(own), None) = (stored.last(), self.settings.get("model")) {
            let obstacle = match &own.record.method {
                method if method == self.definition.name => "a run with other settings".into(),
                method => format!("a run of {method}"),
            };
            bail!(
                "{} holds {obstacle}, which can't be resumed as this one\n\
                 hint: to replace it, give [[overwrite]] with [[model]], [[data]] and the new run's other settings",
                own.home.display()
            );
        }
        self.prepare_as(None, runtime, observers)
    }

    /// The runs in the output, if the job is to resume. The folder's own is the last.
    fn stored_runs(&self) -> Result<Vec<StoredRun>> {
        let output = self.settings.get("output").and_then(Value::as_str).filter(|_| self.is_on("resume"));
        output.map_or(Ok(Vec::new()), |output| StoredRun::all_in(Path::new(output)))
    }

    fn is_on(&self, switch: &str) -> bool {
        self.settings.get(switch) == Some(&Value::Bool(true))
    }

    /// With `earlier`'s settings for those that weren't given, or else with the defaults.
    fn prepare_as(
        &mut self,
        earlier: Option<&StoredRun>,
        runtime: &Runtime,
        observers: &Observers,
    ) -> Result<PreparedJob> {
        // The user may not have typed the setting that an error names.
        let with_origin = |error: anyhow::Error| match earlier {
            Some(run) => {
                error.context(format!("resuming with the settings in {}", run.home.join(RECORD).display()))
            }
            None => error,
        };
        let earlier = earlier.map(|run| &run.record);
        let omitted_means_default = self.omitted_means_default || self.is_on("overwrite");
        let kept = earlier.map(|record| record.settings_to_resume(&self.settings, omitted_means_default));
        let kept = kept.unwrap_or_default();
        let batch_size = |on_a_rank: usize| {
            // The earlier run may have had another number of ranks, and its steps must stay as they were.
            let same = earlier.filter(|record| record.batch_on_a_rank() == Some(on_a_rank));
            same.and_then(|record| record.derived.batch_size)
                .unwrap_or(on_a_rank.saturating_mul(runtime.ranks().count()))
        };
        let mut values = self.settings.complete(&kept)?;
        let length_warning = set_steps_from_episodes(&mut values, &self.settings, batch_size)?;
        let mut resolved = self.definition.resolve(&values, batch_size)?;
        let common = &resolved.common;
        Start::check_permitted(&common.files)?;

        let session = runtime.session(common.machine, observers).map_err(with_origin)?;
        let mut inputs = Inputs {
            files: &common.files,
            peft: &common.peft,
            head: self.definition.head,
            scope: &self.scope,
            supplied_rewards: &self.rewards,
            observers,
            cache: &mut self.cache,
            models: ModelPlan { lora: common.peft.lora(common.training.seed), ..ModelPlan::default() },
            findings: Findings::default(),
        };
        let work = session.install(|| resolved.prepare(&mut inputs)).map_err(with_origin)?;
        let Inputs { models, mut findings, .. } = inputs;
        if common.training.learning_rate.is_none() {
            let (rate, text) =
                self.definition.learning_rates.choose(findings.parameters, common.peft.use_peft);
            findings.notes.push(("rate", text));
            values.insert("learning_rate".into(), rate.into());
            resolved = self.definition.resolve(&values, batch_size)?;
        }
        let differences = trl::differing_meanings(&self.settings, &resolved.values);
        findings.notes.extend(differences.into_iter().map(|sentence| ("TRL", sentence)));

        let schema = self.settings.schema().clone();
        let mut record = describe(&resolved, &findings, &session, &schema);
        let given_before =
            earlier.iter().flat_map(|record| &record.given).filter(|name| kept.contains_key(*name));
        record.given = given_before.cloned().chain(self.settings.names().map(String::from)).collect();
        record.given.extend(self.settings.get("total_episodes").map(|_| "max_steps".into()));
        record.given.retain(|name| record.settings.contains_key(name));
        if let Some(settings) = unusual_settings(&kept, &record.given, &schema) {
            findings.notes.push(("settings", format!("kept from the run's start: {settings}")));
        }

        findings.warnings.extend(length_warning);
        findings.warnings.extend(self.settings.without_effect(&resolved.values));

        let start = Start::decide(&resolved.common.files, &record, &schema)?;
        // This also keeps rank 0 from changing the folder while another still reads it.
        require_same(
            session.ranks(),
            (record.fingerprints.clone(), matches!(start, Start::AlreadyFinished)),
            "the files that they see",
            "keep the inputs and the output on a file system that all share",
        )?;
        Ok(PreparedJob {
            definition: self.definition,
            schema,
            resolved,
            record,
            start,
            findings,
            models,
            work,
            session,
        })
    }
}

fn describe(resolved: &Resolved, findings: &Findings, session: &Session, schema: &Schema) -> Record {
    let mut record = Record::new(schema, resolved.values.clone());
    record.settings.insert("max_length".into(), findings.max_length.into());
    record.settings.insert("dtype".into(), session.precision.to_value());
    record.settings.insert("threads".into(), session.thread_count().into());
    record.fingerprints = findings.fingerprints.clone();
    record.results.extend(findings.adapter.clone().map(|adapter| ("adapter".into(), adapter)));
    if let Some(aim) = &findings.aim {
        record.set_aim(aim);
    }
    record.base_model = findings.base_model.clone();
    record.derived = Derived {
        ranks: Some(session.ranks().count()),
        batch_size: Some(resolved.plan.batch_size),
        ..Derived::default()
    };
    record
}

/// Of the settings that a resumed run kept, those that a new run would not have, in words.
fn unusual_settings(kept: &Values, given: &BTreeSet<String>, schema: &Schema) -> Option<String> {
    let mut unusual = Vec::new();
    for setting in &schema.settings {
        let Some(value) = kept.get(setting.name) else { continue };
        // Any run of the same inputs would choose these alike.
        let is_chosen =
            setting.default == Some(Value::Null) || ["max_length", "dtype"].contains(&setting.name);
        if setting.default.as_ref() != Some(value) && (given.contains(setting.name) || !is_chosen) {
            unusual.push(format!("[[{}]] {}", setting.name, Setting::as_typed(value)));
        }
    }
    (!unusual.is_empty()).then(|| unusual.join(", "))
}

/// A job that could start, or has no need to.
pub struct PreparedJob {
    definition: &'static Definition,
    schema: Schema,
    resolved: Resolved,
    record: Record,
    start: Start,
    findings: Findings,
    models: ModelPlan,
    work: Work,
    session: Arc<Session>,
}

impl PreparedJob {
    pub fn common(&self) -> &Common {
        &self.resolved.common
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
        EarlierStage::Pending { origin: self.findings.origin.clone(), head: self.definition.head }
    }

    pub fn check_memory(&self) -> Result<()> {
        self.loader().map(drop)
    }

    fn goes_on_with(&self, earlier: &StoredRun) -> bool {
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

    fn loader(&self) -> Result<Loader> {
        let gradient_checkpointing = self.common().training.gradient_checkpointing;
        let mut limits = Limits { gradient_checkpointing, ..self.session.usual_limits() };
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
        for (label, text) in &self.findings.notes {
            observers.note(label, text);
        }
        for warning in &self.findings.warnings {
            observers.warn(warning);
        }
        observers.note(
            "training",
            format_args!("{:.2}M weights", self.models.footprint.trained_weights() as f64 / 1e6),
        );
        observers.note("device", &self.session.description);
        let ranks = run.ranks.count();
        let batch = self.resolved.plan.batch_size;
        if ranks > 1 || batch != self.common().training.batch_on_a_rank() {
            observers.note("ranks", format_args!("{ranks}, with a batch of {batch} between them"));
        }
        observers.note("memory", &run.loader.memory);
        if let Some(aim) = &self.findings.aim {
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
