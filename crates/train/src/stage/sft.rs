//! Supervised fine-tuning as a stage.

use anyhow::Result;
use pistar_methods::Plan;
use pistar_methods::packing::{PackedSft, pack};
use pistar_methods::sft::{self, Sft};
use pistar_model::Role;
use pistar_model::memory::Output;

use super::definition::{MethodConfig, Work};
use super::inputs::Inputs;
use super::learning_rate::LearningRates;
use crate::config::{Common, Interpreter};
use crate::settings;
use crate::source::ModelFiles;
use crate::wording::counted;

settings! {
    pub struct Config under "Data" {
        /// Fill a step by tokens: a batch then counts packs of whole rows, each of up to [[max_length]] tokens
        #[setting(before(false))]
        packing: bool,
    }
    includes {
        interpreter: Interpreter,
        common: Common,
    }
    adjusts {
        num_train_epochs.default(1.0),
    }
}

impl MethodConfig for Config {
    const NAME: &str = "sft";
    const SUMMARY: &str = "Fine-tune on demonstrations";
    const LEARNING_RATES: LearningRates =
        LearningRates { small_model: 1e-4, large_model: 2e-5, lora_factor: 10.0 };
    type Settings = ();

    fn resolve(&mut self, plan: &Plan) -> Result<()> {
        Ok(plan.check(1)?)
    }

    fn prepare(&self, (): (), inputs: &mut Inputs) -> Result<Work> {
        let (model, data) = inputs
            .model_and_data(ModelFiles::require_language_model, |encoder, rows| encoder.sequences(rows))?;
        let policy = inputs.models.causal(&model, Role::Trained, Output::LogProbs, data.longest())?;
        inputs.summary.aim = Some(sft::aim());
        let max_length = inputs.summary.max_length;
        let packs = self.packing.then(|| pack(data.training(), max_length));
        if let Some(packs) = &packs {
            let sequences = counted(data.training().len(), "sequence");
            let packs = counted(packs.len(), "pack");
            inputs.note("packing", format!("{sequences} in {packs} of up to {max_length} tokens"));
        }

        Ok(Box::new(move |run| {
            let mut policy = run.load_trained(&policy)?;
            let mut sft = Sft { policy: &mut policy, sequences: data.training(), held_out: data.held_out() };
            run.measure_initial_loss(&sft)?;
            match &packs {
                Some(packs) => run.train(&mut PackedSft { sft, packs })?,
                None => run.train(&mut sft)?,
            }
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}
