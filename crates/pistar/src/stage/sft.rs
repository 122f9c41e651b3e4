//! `pistar sft`

use anyhow::Result;
use clap::Args;
use pistar_kernels::Backend;
use pistar_methods::sft::{self, Sft};
use pistar_model::Role;
use serde::Serialize;

use super::Work;
use crate::input::Intake;
use crate::machine::Engine;
use crate::settings::Common;

#[derive(Args, Clone, Serialize)]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

impl Flags {
    pub(super) fn prepare<B: Backend>(&self, engine: Engine<B>, intake: &mut Intake) -> Result<Work> {
        let rows = intake.rows()?;
        let model = intake.policy()?;
        let data = intake.encode(&rows, &model, |encoder, rows| encoder.sequences(rows))?;
        intake.reserve(&model, Role::Trained, data.longest);
        intake.aim = Some(sft::aim());

        Ok(Box::new(move |run| {
            let mut policy = engine.language_model(&model, Role::Trained)?;
            run.train(&mut Sft { policy: &mut policy, sequences: &data.training, held_out: &data.held_out })?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}
