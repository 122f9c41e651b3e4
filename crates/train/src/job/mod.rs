//! What every stage goes through: its settings are resolved, its inputs checked, and it is trained.

mod description;
mod episodes;
mod prepared;

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, bail};
use serde_json::Value;

use self::description::{describe, given_names, unusual_settings};
use self::episodes::set_steps_from_episodes;
pub use self::prepared::PreparedJob;
use crate::config::{Given, SettingType, batch_on_a_rank, trl};
use crate::events::Observers;
use crate::folder::layout::RECORD;
use crate::folder::{Start, StoredRun};
use crate::python::PythonLink;
use crate::ranks::require_same;
use crate::reward::SuppliedRewards;
use crate::session::{ModelPlan, Priority, Runtime};
use crate::source::Scope;
use crate::stage::{DataCache, Definition, InputSummary, Inputs, Method, definition};

/// One run of a method, as a client describes it.
pub struct Job {
    pub settings: Given,
    pub scope: Scope,
    /// Functions that the setting `reward` can name.
    pub rewards: SuppliedRewards,
    /// The interpreter that has the tools and the environment which the settings name, if it is the client's own.
    pub tools: Option<PythonLink>,
    /// Whether `settings` are all that the user wants, as a recipe's are. One that they gave to the resumed run and
    /// leave out now has then been changed to its default.
    pub omitted_means_default: bool,
    /// For a job that evaluates a trained model: the model that it started as, which is its reference.
    pub reference: Option<String>,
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
            tools: None,
            omitted_means_default: false,
            reference: None,
            cache: DataCache::default(),
        }
    }

    /// Gives a setting such as `data` its rows from memory.
    pub fn set_rows(&mut self, setting: &str, rows: impl Into<Arc<[Value]>>) -> Result<()> {
        let name = self.add_rows(setting, rows);
        self.settings.set(setting, name)
    }

    /// Holds the rows in place of any that had this label. Returns the name by which a setting can give them.
    pub fn add_rows(&mut self, label: &str, rows: impl Into<Arc<[Value]>>) -> String {
        let name = format!("memory:{label}");
        self.cache.forget(&name);
        self.scope.datasets.insert(name.clone().into(), rows.into());
        name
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
            let same = earlier.filter(|record| batch_on_a_rank(&record.settings) == on_a_rank);
            same.and_then(|record| record.derived.batch_size)
                .unwrap_or(on_a_rank.saturating_mul(runtime.ranks().count()))
        };
        let mut values = self.settings.complete(&kept)?;
        let length_warning = set_steps_from_episodes(&mut values, &self.settings, batch_size)?;
        let resolved = self.definition.resolve(&values, batch_size)?;
        let common = &resolved.common;
        Start::check_permitted(&common.files)?;

        let session = runtime.session(common.machine, Priority::Speed, observers).map_err(with_origin)?;
        let mut inputs = Inputs {
            files: &common.files,
            peft: &common.peft,
            plan: &resolved.plan,
            chooses_rate: common.training.learning_rate.is_none(),
            head: self.definition.head,
            scope: &self.scope,
            reference: self.reference.as_deref(),
            supplied_rewards: &self.rewards,
            supplied_tools: self.tools.as_ref(),
            observers,
            cache: &mut self.cache,
            models: ModelPlan {
                lora: common.peft.lora(common.training.seed),
                router_loss_coefficient: common.training.router_aux_loss_coef,
                ..ModelPlan::default()
            },
            summary: InputSummary::default(),
        };
        let work = session.install(|| resolved.prepare(&mut inputs)).map_err(with_origin)?;
        let steps = inputs.on_policy_steps();
        let Inputs { models, mut summary, chooses_rate, .. } = inputs;
        if chooses_rate {
            let (rate, text) =
                self.definition.learning_rates.choose(summary.parameters, common.peft.use_peft, steps);
            summary.notes.push(("rate", text));
            values.insert("learning_rate".into(), rate.into());
        }
        if let Some(unset @ Value::Null) = values.get_mut("freeze_layers") {
            *unset = models.frozen_layers.into();
        }
        let resolved = self.definition.resolve(&values, batch_size)?;
        let differences = trl::differing_meanings(&self.settings, &resolved.values);
        summary.notes.extend(differences.into_iter().map(|sentence| ("TRL", sentence)));

        let schema = self.settings.schema().clone();
        let mut record = describe(&resolved, &summary, &session, &schema);
        record.given = given_names(&record, &self.settings, earlier, &kept);
        if let Some(settings) = unusual_settings(&kept, &record.given, &schema) {
            summary.notes.push(("settings", format!("kept from the run's start: {settings}")));
        }

        summary.warnings.extend(length_warning);
        summary.warnings.extend(self.settings.without_effect(&resolved.values));

        for warning in &summary.warnings {
            record.add_warning(warning);
        }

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
            summary,
            models,
            work,
            session,
        })
    }
}
