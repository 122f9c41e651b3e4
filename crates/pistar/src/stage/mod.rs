//! The training commands. Each stage's file has its flags, the checks of its inputs, and its work.

mod distill;
mod dpo;
mod grpo;
mod job;
mod method;
mod ppo;
mod reward;
mod rft;
mod sft;

use std::path::Path;

use anyhow::{Result, anyhow, bail, ensure};
use clap::{Command, FromArgMatches, Subcommand};
use pistar_kernels::Backend;
use serde::Serialize;

pub use self::job::{Checked, Job};
pub use self::method::Method;
use crate::input::{Intake, Scope};
use crate::machine::Engine;
use crate::ranks;
use crate::run::{self, Run};
use crate::settings::file::{Assignments, Keys};
use crate::settings::flags::{self, default};
use crate::settings::{Common, LARGEST_BATCH};

#[derive(Clone, Serialize, Subcommand)]
#[serde(untagged)]
pub enum Training {
    /// Fine-tune on demonstrations
    #[command(mut_arg("learning_rate", default("2e-5")))]
    Sft(sft::Flags),
    /// Fit a Bradley–Terry reward model to preference pairs
    #[command(mut_arg("learning_rate", default("1e-4")))]
    Reward(reward::Flags),
    /// Optimise a reward by PPO, with a critic
    #[command(mut_arg("learning_rate", default("3e-6")))]
    #[command(mut_arg("num_generations", default("1")), mut_arg("max_completion_length", default("53")))]
    Ppo(ppo::Flags),
    /// Learn from preference pairs directly, with no reward model
    #[command(mut_arg("learning_rate", default("1e-6")))]
    Dpo(dpo::Flags),
    /// Optimise a reward, comparing each response with the others to its prompt
    #[command(mut_arg("learning_rate", default("1e-6")))]
    #[command(mut_arg("scale_rewards", default("none")), mut_arg("loss_type", default("dr_grpo")))]
    Rloo(grpo::Flags),
    /// Optimise a reward, comparing each response with its group's mean and spread
    #[command(mut_arg("learning_rate", default("1e-6")))]
    Grpo(grpo::Flags),
    /// Fine-tune on the model's own samples, filtered by a reward
    #[command(mut_arg("learning_rate", default("2e-5")))]
    Rft(rft::Flags),
    /// Move a model towards a teacher, on the model's own samples
    #[command(mut_arg("learning_rate", default("1e-6")), mut_arg("num_generations", default("1")))]
    Distill(distill::Flags),
}

/// A method's own checked settings, which need no model, data or output.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MethodSettings {
    Sft,
    Reward,
    Ppo(pistar_methods::ppo::Settings),
    Dpo(pistar_methods::dpo::Settings),
    /// RLOO too.
    Grpo(pistar_methods::grpo::Settings),
    Rft(pistar_methods::rft::Settings),
    Distill(pistar_methods::distill::Settings),
}

/// Enough for the default group and for any likely number of minibatches.
const GROUPS_IN_ANY_BATCH: usize = 32;

/// The long part of a stage, with all that can be refused behind it.
type Work<B> = Box<dyn FnOnce(&Engine<B>, &mut Run) -> Result<()>>;

/// What `pistar METHOD --config FILE` would train with. The file need name no model, data or output,
/// and its batch size is set aside.
pub fn method_settings(method: &str, config: Option<&Path>) -> Result<MethodSettings> {
    let command = Training::command_for(method)?;
    let mut values = config.map(|path| Assignments::read(&command, path)).transpose()?.unwrap_or_default().0;
    let command = command.mut_args(|flag| if flag.is_required_set() { default("-")(flag) } else { flag });
    let group: usize = values.get("num_generations").map_or(Ok(1), str::parse)?;
    let batch = group.clamp(1, LARGEST_BATCH / GROUPS_IN_ANY_BATCH) * GROUPS_IN_ANY_BATCH;
    let sizes = [("per_device_train_batch_size", batch), ("gradient_accumulation_steps", 1)];
    values.set_all(&command, &Keys(sizes.map(|(key, size)| (key.into(), vec![size.to_string()])).into()))?;
    Training::from_values(command, &values)?.resolve()
}

impl Training {
    /// All methods' flags, as subcommands.
    pub fn commands() -> Command {
        flags::lenient(Self::augment_subcommands(Command::new("pistar")))
    }

    pub fn command_for(method: &str) -> Result<Command> {
        let commands = Self::commands();
        commands.find_subcommand(method.to_lowercase()).cloned().ok_or_else(|| {
            let methods: Vec<_> = commands.get_subcommands().map(Command::get_name).collect();
            anyhow!("`{method}` is not a method\nhint: the methods are {}", methods.join(", "))
        })
    }

    pub fn from_values(command: Command, values: &Assignments) -> Result<Self> {
        let command = values.as_defaults(command);
        if let Some(missing) = command.get_arguments().find(|flag| flag.is_required_set()) {
            let help = missing.get_help().map(ToString::to_string).unwrap_or_default();
            bail!("`{0}` is missing\nhint: add `{0}`. {help}", missing.get_id());
        }
        let arguments = ["pistar".to_owned(), command.get_name().to_owned()];
        let matches = Command::new("pistar").subcommand(command).try_get_matches_from(arguments)?;
        Ok(Self::from_arg_matches(&matches)?)
    }

    /// As a command of its own.
    pub fn run(self) -> Result<()> {
        ranks::join(self.common().gpus)?;
        run::handle_signals();
        self.run_in(Scope::default())
    }

    pub fn run_in(self, scope: Scope) -> Result<()> {
        self.keeping_batch()?.resolve()?;
        run::refuse_unasked(&self.common().files)?;
        Job { training: self, scope }.train()
    }

    /// With the total batch of the run that is resumed, if that had these batch flags and any number of ranks.
    pub fn keeping_batch(&self) -> Result<Self> {
        let mut training = self.clone();
        let Common { files, training: settings, .. } = training.common_mut();
        if files.resume {
            let mut runs = run::runs_to_resume(&files.output)?.into_iter().map(|(_, record)| record);
            let earlier = runs.find(|record| record.batch_on_a_rank() == Some(settings.batch_on_a_rank()));
            settings.kept_batch = earlier.and_then(|record| record.derived.batch_size);
        }
        Ok(training)
    }

    /// Fills in the defaults that follow from other settings, and refuses settings that can't work.
    pub fn resolve(&mut self) -> Result<MethodSettings> {
        let plan = self.common().training.plan();
        ensure!(
            plan.batch_size <= LARGEST_BATCH,
            "a step of {} rows is more than pistar takes\n\
             hint: keep --per-device-train-batch-size × --gradient-accumulation-steps within {LARGEST_BATCH}",
            plan.batch_size
        );
        let ratio = self.common().training.warmup_ratio;
        ensure!((0.0..=1.0).contains(&ratio), "--warmup-ratio is {ratio}\nhint: give a number from 0 to 1");
        Ok(match self {
            Self::Sft(_) => plan.check(1).map(|()| MethodSettings::Sft)?,
            Self::Reward(_) => plan.check(1).map(|()| MethodSettings::Reward)?,
            Self::Ppo(flags) => MethodSettings::Ppo(flags.resolve()?),
            Self::Dpo(flags) => MethodSettings::Dpo(flags.resolve()?),
            Self::Rloo(flags) => MethodSettings::Grpo(flags.resolve(grpo::RLOO)?),
            Self::Grpo(flags) => MethodSettings::Grpo(flags.resolve(grpo::GRPO)?),
            Self::Rft(flags) => MethodSettings::Rft(flags.resolve()?),
            Self::Distill(flags) => MethodSettings::Distill(flags.resolve()?),
        })
    }

    fn prepare<B: Backend>(&mut self, intake: &mut Intake) -> Result<Work<B>> {
        match self {
            Self::Sft(flags) => flags.prepare(intake),
            Self::Reward(flags) => flags.prepare(intake),
            Self::Ppo(flags) => flags.prepare(intake),
            Self::Dpo(flags) => flags.prepare(intake),
            Self::Rloo(flags) => flags.prepare(grpo::RLOO, intake),
            Self::Grpo(flags) => flags.prepare(grpo::GRPO, intake),
            Self::Rft(flags) => flags.prepare(intake),
            Self::Distill(flags) => flags.prepare(intake),
        }
    }

    pub fn method(&self) -> Method {
        self.parts().0
    }

    pub fn common(&self) -> &Common {
        self.parts().1
    }

    pub fn common_mut(&mut self) -> &mut Common {
        match self {
            Self::Sft(flags) => &mut flags.common,
            Self::Reward(flags) => &mut flags.common,
            Self::Ppo(flags) => &mut flags.common,
            Self::Dpo(flags) => &mut flags.common,
            Self::Rloo(flags) | Self::Grpo(flags) => &mut flags.common,
            Self::Rft(flags) => &mut flags.common,
            Self::Distill(flags) => &mut flags.common,
        }
    }

    fn parts(&self) -> (Method, &Common) {
        match self {
            Self::Sft(flags) => (Method::Sft, &flags.common),
            Self::Reward(flags) => (Method::Reward, &flags.common),
            Self::Ppo(flags) => (Method::Ppo, &flags.common),
            Self::Dpo(flags) => (Method::Dpo, &flags.common),
            Self::Rloo(flags) => (Method::Rloo, &flags.common),
            Self::Grpo(flags) => (Method::Grpo, &flags.common),
            Self::Rft(flags) => (Method::Rft, &flags.common),
            Self::Distill(flags) => (Method::Distill, &flags.common),
        }
    }
}

#[cfg(test)]
mod tests {
    use pistar_methods::{dpo, grpo, ppo};

    use super::*;

    #[test]
    fn the_flags_defaults_are_the_methods_own() {
        for (method, expected) in [
            ("ppo", MethodSettings::Ppo(ppo::Settings::new(53))),
            ("dpo", MethodSettings::Dpo(dpo::Settings::default())),
            ("rloo", MethodSettings::Grpo(grpo::Settings::rloo(512))),
            ("grpo", MethodSettings::Grpo(grpo::Settings::grpo(512))),
        ] {
            assert_eq!(method_settings(method, None).unwrap(), expected);
        }
    }

    #[test]
    fn a_methods_settings_do_not_depend_on_the_batch_size() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "num_generations: 48\nper_device_train_batch_size: 7").unwrap();
        let expected = grpo::Settings { group: 48, ..grpo::Settings::rloo(512) };
        assert_eq!(method_settings("rloo", Some(file.path())).unwrap(), MethodSettings::Grpo(expected));
    }

    #[test]
    fn every_setting_has_help_that_gives_its_default() {
        for command in Training::commands().get_subcommands() {
            for flag in command.get_arguments() {
                let help = flag.get_help().expect("help").to_string();
                let has_default = !flag.get_default_values().is_empty() || help.contains("[default: ");
                assert!(flag.is_required_set() != has_default, "{} {}", command.get_name(), flag.get_id());
            }
        }
    }
}
