//! `pistar dpo`

use anyhow::{Result, bail};
use clap::{Args, ValueEnum};
use pistar_data::LongPairs;
use pistar_kernels::Backend;
use pistar_methods::dpo::{Dpo, Loss, Settings};
use pistar_model::memory::Output;
use pistar_model::{CausalModel, Role};
use serde::Serialize;

use super::Work;
use crate::input::Intake;
use crate::run::Trainer;
use crate::settings::Common;

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Objective")]
pub struct Flags {
    /// The price of a nat of KL from the starting model
    #[arg(long, visible_alias = "kl-coef", default_value = "0.1")]
    beta: f64,
    /// DPO's own loss, or IPO's
    #[arg(long, default_value = "sigmoid", value_name = "TYPE")]
    loss_type: LossType,
    /// The share of labels taken to be wrong
    #[arg(long, default_value = "0")]
    label_smoothing: f64,
    /// The weight of an added next-token loss on the chosen responses
    #[arg(long, default_value = "0")]
    sft_weight: f64,
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
enum LossType {
    Sigmoid,
    Ipo,
}

impl<B: Backend> Trainer for Dpo<'_, CausalModel<B>> {}

impl Flags {
    pub(super) fn resolve(&self) -> Result<Settings> {
        let loss = match self.loss_type {
            LossType::Sigmoid => Loss::Sigmoid { label_smoothing: self.label_smoothing },
            LossType::Ipo if self.label_smoothing == 0.0 => Loss::Ipo,
            LossType::Ipo => {
                bail!("IPO has no --label-smoothing\nhint: leave it out, or use --loss-type sigmoid")
            }
        };
        let settings = Settings { beta: self.beta, loss, sft_weight: self.sft_weight };
        settings.check(&self.common.training.plan())?;
        Ok(settings)
    }

    pub(super) fn prepare<B: Backend>(&self, intake: &mut Intake) -> Result<Work<B>> {
        let settings = self.resolve()?;
        let mut rows = intake.rows()?;
        let model = intake.policy()?;
        let data = intake.encode(&mut rows, &model, |encoder, rows| encoder.pairs(rows, LongPairs::Cut))?;
        intake.reserve(&model, Role::Trained, Output::LogProbs, 2 * data.longest)?;
        intake.reserve(&model, Role::Frozen, Output::LogProbs, 2 * data.longest)?;
        intake.aim = Some(settings.aim());

        Ok(Box::new(move |engine, run| {
            let mut policy = run.restored(engine.language_model(&model, Role::Trained)?)?;
            let reference = &engine.language_model(&model, Role::Frozen)?;
            let (pairs, held_out) = (&data.training, &data.held_out);
            run.train(
                &mut Dpo { policy: &mut policy, reference, pairs, held_out, settings },
                &model.tokenizer,
            )?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}
