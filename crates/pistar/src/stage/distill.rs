//! `pistar distill`

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum};
use pistar_kernels::Backend;
use pistar_methods::distill::{Distill, Estimate, Settings};
use pistar_model::memory::Output;
use pistar_model::{CausalModel, Role};
use serde::Serialize;

use super::Work;
use crate::input::{Intake, Model};
use crate::run::Trainer;
use crate::settings::{Common, Rollouts};

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Objective")]
pub struct Flags {
    /// The model to move towards, which has the same tokenizer: a folder or a hub name
    #[arg(long, alias = "teacher-model-name-or-path")]
    teacher: String,
    /// Sum each position's KL over the whole vocabulary, or estimate it from the sampled token
    #[arg(long, default_value = "vocabulary", value_name = "TOKENS")]
    kl_over: KlOver,
    #[command(flatten)]
    #[serde(flatten)]
    rollouts: Rollouts,
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum KlOver {
    Vocabulary,
    Sampled,
}

impl<B: Backend> Trainer for Distill<'_, CausalModel<B>, CausalModel<B>> {}

impl Flags {
    pub(super) fn resolve(&self) -> Result<Settings> {
        let settings = Settings {
            sampling: self.rollouts.sampling()?,
            responses_per_prompt: self.rollouts.num_generations,
            estimate: match self.kl_over {
                KlOver::Vocabulary => Estimate::Vocabulary,
                KlOver::Sampled => Estimate::Sampled,
            },
        };
        settings.check(&self.common.training.plan())?;
        Ok(settings)
    }

    pub(super) fn prepare<B: Backend>(&self, intake: &mut Intake) -> Result<Work<B>> {
        let settings = self.resolve()?;
        let (model, prompts) = intake.policy_and_prompts(settings.sampling)?;
        let teacher = intake.model("teacher", &self.teacher)?.for_language()?;
        check_teacher(&teacher, &model, settings.estimate, prompts.longest)?;
        intake.reserve(&teacher, Role::Frozen, Output::LogProbs, prompts.longest)?;
        intake.aim = Some(settings.aim());

        Ok(Box::new(move |engine, run| {
            let mut policy = run.restored(engine.language_model(&model, Role::Trained)?)?;
            let mut distill = Distill {
                policy: &mut policy,
                teacher: &engine.language_model(&teacher, Role::Frozen)?,
                prompts: &prompts.training,
                held_out: &prompts.held_out,
                settings,
            };
            run.train_on_samples(&mut distill, &prompts)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}

fn check_teacher(teacher: &Model, student: &Model, estimate: Estimate, longest: usize) -> Result<()> {
    let (name, ours, theirs) = (&teacher.name, student.vocabulary(), teacher.vocabulary());
    ensure!(
        teacher.tokenizer.agrees_with(&student.tokenizer),
        "the teacher {name} has another tokenizer than {}, so their probabilities can't be compared\n\
         hint: use a teacher of the same family, or `pistar sft` on what `pistar generate` draws from it",
        student.name
    );
    ensure!(
        ours == theirs || (ours < theirs && estimate == Estimate::Sampled),
        "the teacher {name} predicts {theirs} tokens, and the student {ours}\n\
         hint: use a teacher with the same vocab_size, or a larger one with --kl-over sampled"
    );
    ensure!(
        longest <= teacher.context(),
        "the teacher {name} reads {} tokens, and a prompt with its response may have {longest}\n\
         hint: lower --max-completion-length or --max-length",
        teacher.context()
    );
    Ok(())
}
