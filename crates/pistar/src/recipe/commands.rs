//! `pairs`, `label`, `eval` and `export` as stages.

use std::num::NonZero;
use std::path::{self, PathBuf};

use anyhow::Result;
use pistar_data::Row;
use pistar_train::config::OnResume::NotStored;
use pistar_train::config::{Given, ModelVariant, RewardSettings, Schema, SettingGroup, Values};
use pistar_train::folder::Difference;
use pistar_train::settings;
use pistar_train::source::Usage;
use serde_json::{Value, json};

use super::inputs::Inputs;
use crate::inference::{Eval, Export, Pairs, inputs};
use crate::label::{self, Labelling};
use crate::machine::Workspace;
use crate::preference::{self, Labeller};
use crate::terminal::note;

/// A command as a recipe uses it. The `Values` are all its settings.
pub struct StageCommand {
    pub name: &'static str,
    /// What it writes in its folder.
    pub file: Option<&'static str>,
    pub schema: fn(&'static str) -> Schema,
    pub check: fn(&Values, &mut Inputs) -> Result<StandIns>,
    pub forget: fn(&Values, &[Difference]) -> Result<()>,
    pub run: fn(&Values, &Workspace) -> Result<Value>,
}

/// For a stage that writes rows: some of their shape, against which later stages can be checked.
pub type StandIns = Option<Vec<Value>>;

pub static COMMANDS: [StageCommand; 4] = [
    command::<Pairs>("pairs", Some("pairs.jsonl")),
    command::<Label>("label", Some("labels.jsonl")),
    command::<Eval>("eval", None),
    command::<Export>("export", Some("model.gguf")),
];

trait AsStage: SettingGroup {
    fn check(self, inputs: &mut Inputs) -> Result<StandIns>;

    /// Removes what the stage would go on with, where the `changes` since it last ran have made that wrong.
    fn forget(self, _changes: &[Difference]) -> Result<()> {
        Ok(())
    }

    /// Returns the results for its record.
    fn run(self, workspace: &Workspace) -> Result<Value>;
}

const fn command<T: AsStage>(name: &'static str, file: Option<&'static str>) -> StageCommand {
    StageCommand {
        name,
        file,
        schema: Schema::of::<T>,
        check: |values, inputs| T::from_values(values)?.check(inputs),
        forget: |values, changes| T::from_values(values)?.forget(changes),
        run: |values, workspace| T::from_values(values)?.run(workspace),
    }
}

/// `name` is one further reward, with the other settings of `beside`.
fn check_reward(
    inputs: &mut Inputs,
    setting: &str,
    name: Option<&str>,
    beside: &RewardSettings,
) -> Result<()> {
    let Some(name) = name else { return Ok(()) };
    inputs.rewards(setting, &inputs::rewards(&beside.only(name), inputs.workspace)?)
}

impl AsStage for Pairs {
    fn check(self, inputs: &mut Inputs) -> Result<StandIns> {
        self.generation()?;
        let mut rows = inputs.data(&self.data, Usage::Training, &self.reading)?;
        let model = inputs.model("model", &self.model, &self.variant)?;
        model.require_language_model()?;
        inputs.rewards("reward", &inputs::rewards(&self.judge, inputs.workspace)?)?;
        check_reward(inputs, "reward_model", self.reward_model.as_deref(), &self.judge)?;

        rows.adapt_to(&model.tokenizer);
        let texts = Vec::from_iter((0..self.num_responses).map(|index| format!(" {index}")));
        let stand_in = |row: &Row| {
            if self.judge.reward.is_empty() {
                return Ok(preference::unlabelled(row, &texts)?);
            }
            let responses = texts.iter().map(|text| row.answered(text)).collect::<Result<Vec<_>, _>>()?;
            Ok(preference::labelled(row, &responses, &vec![1; texts.len()], Labeller::Person("")))
        };
        let (mut stand_ins, _) = rows.retain_valid(stand_in)?;
        stand_ins.truncate(self.num_pairs.map_or(usize::MAX, NonZero::get));
        Ok(Some(stand_ins))
    }

    fn run(self, workspace: &Workspace) -> Result<Value> {
        workspace.run(Self { overwrite: true, ..self })
    }
}

settings! {
    struct Label {
        /// The pairs or rankings to label
        #[setting(alias("dataset_name"))]
        data: PathBuf,
        /// Where the labels go
        #[setting(on_resume(NotStored))]
        output: PathBuf,
        /// A reward whose agreement with the new labels is measured
        reward_model: Option<String>,
    }
    includes {
        labelling: Labelling,
    }
}

impl AsStage for Label {
    fn check(self, inputs: &mut Inputs) -> Result<StandIns> {
        let Labelling { judge, reading, .. } = &self.labelling;
        let pairs = inputs.data(&self.data, Usage::Training, reading)?;
        inputs.rewards("reward", &label::open_judge(judge, inputs.workspace)?)?;
        check_reward(inputs, "reward_model", self.reward_model.as_deref(), judge)?;
        self.labelling.stand_ins(pairs).map(Some)
    }

    fn forget(self, changes: &[Difference]) -> Result<()> {
        let changes_labels = changes.iter().any(|change| change.subject != "reward_model");
        if changes_labels { label::discard_judged(&self.output) } else { Ok(()) }
    }

    fn run(mut self, workspace: &Workspace) -> Result<Value> {
        // Unlike the command, a stage must end once every pair has a label.
        self.labelling.num_labels.get_or_insert(NonZero::<usize>::MAX);
        let labels = self.labelling.run(&self.data, &self.output, workspace)?;
        let agreement = self.reward_model.as_ref().map(|name| self.agreement(name, workspace)).transpose()?;
        Ok(json!({"labels": labels, "agreement": agreement}))
    }
}

impl Label {
    /// The reward model has not been trained on these labels, so they test it.
    fn agreement(&self, reward_model: &str, workspace: &Workspace) -> Result<Value> {
        note("agreement", format_args!("of {reward_model} with the new labels:"));
        let mut given = Given::new(Schema::of::<Eval>("eval"));
        given.set("data", path::absolute(&self.output)?.display())?;
        let rewards = self.labelling.judge.only(reward_model);
        workspace.run(Eval { rewards, machine: self.labelling.machine, ..given.resolve()? })
    }
}

impl AsStage for Eval {
    fn check(self, inputs: &mut Inputs) -> Result<StandIns> {
        self.check_purpose()?;
        inputs.data(&self.data, Usage::HeldOut, &self.reading)?;
        // A classifier's name may end in a label, which only a reward takes.
        match self.model.as_deref() {
            Some(name) if name.contains('#') => check_reward(inputs, "model", Some(name), &self.rewards)?,
            Some(name) => drop(inputs.model("model", name, &self.variant)?),
            None => {}
        }
        if let Some(name) = &self.reference {
            inputs.model("reference", name, &ModelVariant::default())?.require_language_model()?;
        }
        // With tools, a reward may be the environment's own, which only the evaluation opens.
        if !self.turns.has_any() {
            inputs.rewards("reward", &inputs::rewards(&self.rewards, inputs.workspace)?)?;
        }
        check_reward(inputs, "judge", self.judge.as_deref(), &self.rewards)?;
        Ok(None)
    }

    fn run(self, workspace: &Workspace) -> Result<Value> {
        workspace.run(self)
    }
}

impl AsStage for Export {
    fn check(self, inputs: &mut Inputs) -> Result<StandIns> {
        self.check_model(&inputs.model("model", &self.model, &self.variant)?)?;
        if let Some(name) = &self.data {
            inputs.data(name, Usage::Training, &self.reading)?;
        }
        if let Some(name) = &self.reference {
            inputs.model("reference", name, &ModelVariant::default())?;
        }
        Ok(None)
    }

    fn run(self, workspace: &Workspace) -> Result<Value> {
        let file = self.output.file_name().unwrap_or_default().display().to_string();
        workspace.run(Self { overwrite: true, ..self })?;
        Ok(json!({"file": file}))
    }
}
