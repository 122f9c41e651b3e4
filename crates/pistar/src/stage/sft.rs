//! `pistar sft`

use anyhow::Result;
use clap::Args;
use pistar_kernels::Backend;
use pistar_methods::sft::{self, Sft};
use pistar_model::memory::Output;
use pistar_model::{CausalModel, Role};
use serde::Serialize;

use super::Work;
use crate::input::Intake;
use crate::run::Trainer;
use crate::settings::Common;

#[derive(Args, Clone, Serialize)]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

impl<B: Backend> Trainer for Sft<'_, CausalModel<B>> {}

impl Flags {
    pub(super) fn prepare<B: Backend>(&self, intake: &mut Intake) -> Result<Work<B>> {
        let mut rows = intake.rows()?;
        let model = intake.policy()?;
        let data = intake.encode(&mut rows, &model, |encoder, rows| encoder.sequences(rows))?;
        intake.reserve(&model, Role::Trained, Output::LogProbs, data.longest)?;
        intake.aim = Some(sft::aim());

        Ok(Box::new(move |engine, run| {
            let mut policy = run.restored(engine.language_model(&model, Role::Trained)?)?;
            let (sequences, held_out) = (&data.training, &data.held_out);
            run.train(&mut Sft { policy: &mut policy, sequences, held_out }, &model.tokenizer)?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}
