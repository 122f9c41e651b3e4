//! `pistar sft`

use anyhow::Result;
use clap::Args;
use pistar_kernels::Backend;
use pistar_methods::sft::{self, Sft};
use pistar_model::Role;
use pistar_model::memory::Output;
use serde::Serialize;

use super::Work;
use crate::input::Intake;
use crate::settings::Common;

#[derive(Args, Clone, Serialize)]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

impl Flags {
    pub(super) fn prepare<B: Backend>(&self, intake: &mut Intake) -> Result<Work<B>> {
        let mut rows = intake.rows()?;
        let model = intake.policy()?;
        let data = intake.encode(&mut rows, &model, |encoder, rows| encoder.sequences(rows))?;
        intake.reserve(&model, Role::Trained, Output::LogProbs, data.longest)?;
        intake.aim = Some(sft::aim());

        Ok(Box::new(move |engine, run| {
            let mut policy = engine.language_model(&model, Role::Trained)?;
            run.train(&mut Sft { policy: &mut policy, sequences: &data.training, held_out: &data.held_out })?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}
