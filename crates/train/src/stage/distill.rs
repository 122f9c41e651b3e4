//! On-policy distillation as a stage.

use std::sync::Arc;

use anyhow::{Result, ensure};
use pistar_methods::distill::{Distill, Estimate, Settings};
use pistar_methods::{Plan, SingleTurn};
use pistar_model::Role;
use pistar_model::memory::Output;

use super::definition::{MethodConfig, Work};
use super::inputs::Inputs;
use super::learning_rate::LearningRates;
use crate::config::{Common, Interpreter, Rollouts};
use crate::source::ModelFiles;
use crate::{choices, settings};

settings! {
    pub struct Config under "Objective" {
        /// The model to move towards, which has the same tokenizer: a folder or a hub name
        #[setting(hidden_alias("teacher_model_name_or_path"))]
        teacher: String,
        /// Sum each position's KL over the whole vocabulary, or estimate it from the sampled token
        #[setting(placeholder("TOKENS"))]
        kl_over: Estimate = Estimate::Vocabulary,
    }
    includes {
        rollouts: Rollouts,
        common: Common,
        interpreter: Interpreter,
    }
    adjusts {
        num_generations.default(1),
        per_device_train_batch_size.default(Rollouts::DEFAULT_BATCH),
    }
}

choices!(for Estimate { Vocabulary = "vocabulary", Sampled = "sampled" });

impl MethodConfig for Config {
    const NAME: &str = "distill";
    const SUMMARY: &str = "Move a model towards a teacher, on the model's own samples";
    const LEARNING_RATES: LearningRates =
        LearningRates { small_model: 5e-5, large_model: 1e-6, lora_factor: 10.0 };
    type Settings = Settings;

    fn resolve(&mut self, plan: &Plan) -> Result<Settings> {
        let settings = Settings {
            sampling: self.rollouts.sampling()?,
            responses_per_prompt: self.rollouts.num_generations,
            estimate: self.kl_over,
        };
        settings.check(plan)?;
        Ok(settings)
    }

    fn prepare(&self, settings: Settings, inputs: &mut Inputs) -> Result<Work> {
        let (model, prompts) = inputs.policy_and_prompts(settings.sampling)?;
        let mut teacher = inputs.model("teacher", &self.teacher)?;
        check_teacher(&teacher, &model, prompts.longest)?;
        let ours = model.vocabulary();
        let theirs = teacher.vocabulary();
        // The teacher must read all that the student can sample, and a sum over the vocabulary needs equal ones.
        if theirs < ours || (theirs > ours && settings.estimate == Estimate::Vocabulary) {
            teacher.checkpoint.resize_vocabulary(ours)?;
            inputs.note(
                "vocabulary",
                format!("the teacher's {theirs} rows are resized to the student's {ours}"),
            );
        }
        let teacher = Arc::new(teacher);
        let policy = inputs.models.causal(&model, Role::Trained, Output::Samples, prompts.longest)?;
        let teacher = inputs.models.causal(&teacher, Role::Frozen, Output::LogProbs, prompts.longest)?;
        inputs.summary.aim = Some(settings.aim());

        Ok(Box::new(move |run| {
            let mut policy = run.load_trained(&policy)?;
            let mut distill = Distill {
                policy: &mut policy,
                teacher: &run.loader.load(&teacher)?,
                environment: &SingleTurn,
                prompts: prompts.training(),
                held_out: prompts.held_out(),
                settings,
            };
            run.train_on_samples(&mut distill, &prompts)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}

fn check_teacher(teacher: &ModelFiles, student: &ModelFiles, longest: usize) -> Result<()> {
    teacher.require_language_model()?;
    let name = &teacher.name;
    ensure!(
        teacher.tokenizer.agrees_with(&student.tokenizer),
        "the teacher {name} has another tokenizer than {}, so their probabilities can't be compared\n\
         hint: use a teacher of the same family, or `pistar sft` on what `pistar generate` draws from it",
        student.name
    );
    // Rows past the tokenizer's last token are padding.
    let tokens = |model: &ModelFiles| model.vocabulary().min(model.tokenizer.vocabulary_size());
    let ours = tokens(student);
    let theirs = tokens(teacher);
    ensure!(
        ours <= theirs,
        "the teacher {name} predicts {theirs} of the tokenizer's tokens, and the student {ours}\n\
         hint: use a teacher that has all of the student's tokens"
    );
    ensure!(
        longest <= teacher.context(),
        "the teacher {name} reads {} tokens, and a prompt with its response may have {longest}\n\
         hint: lower [[max_completion_length]] or [[max_length]]",
        teacher.context()
    );
    Ok(())
}
