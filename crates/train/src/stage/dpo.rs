//! Direct preference optimisation as a stage.

use anyhow::{Result, bail};
use pistar_data::LongResponses;
use pistar_methods::Plan;
use pistar_methods::dpo::{Dpo, Loss, Settings};
use pistar_model::Role;
use pistar_model::memory::Output;

use super::definition::{MethodConfig, Work};
use super::inputs::Inputs;
use super::learning_rate::LearningRates;
use super::reference::Reference;
use crate::config::{Common, Interpreter};
use crate::source::ModelFiles;
use crate::{choices, settings};

settings! {
    pub struct Config under "Objective" {
        /// The coefficient β of the KL penalty against the starting model
        #[setting(alias("kl_coef"))]
        beta: f64 = Settings::default().beta,
        /// DPO's own loss, IPO's, or APO's with both sides anchored at the reference
        #[setting(placeholder("TYPE"))]
        loss_type: LossType = LossType::Sigmoid,
        /// The share of labels taken to be wrong
        label_smoothing: f64 = 0.0,
        /// The weight of an added next-token loss on the chosen responses
        sft_weight: f64 = Settings::default().sft_weight,
    }
    includes {
        reference: Reference,
        common: Common,
        interpreter: Interpreter,
    }
    adjusts {
        num_train_epochs.default(1.0),
    }
}

choices!(
    pub enum LossType {
        Sigmoid = "sigmoid",
        Ipo = "ipo",
        ApoZero = "apo_zero",
    }
);

impl MethodConfig for Config {
    const NAME: &str = "dpo";
    const SUMMARY: &str = "Learn from preference pairs or rankings directly, with no reward model";
    const LEARNING_RATES: LearningRates =
        LearningRates { small_model: 7e-5, large_model: 1e-6, lora_factor: 10.0 };
    type Settings = Settings;

    fn resolve(&mut self, plan: &Plan) -> Result<Settings> {
        let loss = match self.loss_type {
            LossType::Sigmoid => Loss::Sigmoid { label_smoothing: self.label_smoothing },
            _ if self.label_smoothing != 0.0 => {
                let loss = if self.loss_type == LossType::Ipo { "IPO" } else { "APO" };
                bail!("{loss} has no [[label_smoothing]]\nhint: leave it out, or use [[loss_type=sigmoid]]")
            }
            LossType::Ipo => Loss::Ipo,
            LossType::ApoZero => Loss::ApoZero,
        };
        let settings = Settings { beta: self.beta, loss, sft_weight: self.sft_weight };
        settings.check(plan)?;
        Ok(settings)
    }

    fn prepare(&self, settings: Settings, inputs: &mut Inputs) -> Result<Work> {
        let (model, data) = inputs.model_and_data(ModelFiles::require_language_model, |encoder, rows| {
            encoder.rankings(rows, LongResponses::Cut)
        })?;
        let policy = inputs.models.causal(&model, Role::Trained, Output::LogProbs, data.largest())?;
        let reference = self.reference.open(&model, inputs)?;
        let reference = inputs.models.causal(&reference, Role::Frozen, Output::LogProbs, data.largest())?;
        inputs.summary.aim = Some(settings.aim());

        Ok(Box::new(move |run| {
            let mut policy = run.load_trained(&policy)?;
            let reference = run.loader.load(&reference)?;
            run.train(&mut Dpo {
                policy: &mut policy,
                reference: &reference,
                rankings: data.training(),
                held_out: data.held_out(),
                settings,
            })?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}
