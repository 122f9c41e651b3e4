//! Kahneman–Tversky optimisation as a stage.

use std::ops::RangeInclusive;

use anyhow::Result;
use pistar_methods::kto::{Kto, ReferencePoint, Settings};
use pistar_methods::{Plan, Rated};
use pistar_model::Role;
use pistar_model::memory::Output;

use super::definition::{MethodConfig, Work};
use super::dpo;
use super::inputs::Inputs;
use super::learning_rate::LearningRates;
use super::reference::Reference;
use crate::config::{Common, Interpreter};
use crate::source::ModelFiles;
use crate::{choices, settings};

/// The ratios of the desirable rows' total weight to the undesirable ones' that get no warning.
const BALANCED: RangeInclusive<f64> = 0.75..=1.5;

settings! {
    pub struct Config under "Objective" {
        /// How quickly a response's loss levels off as it moves from the reference
        #[setting(alias("kl_coef"))]
        beta: f64 = Settings::default().beta,
        /// The weight of a good response's loss
        desirable_weight: f64 = Settings::default().desirable_weight,
        /// The weight of a bad response's loss
        undesirable_weight: f64 = Settings::default().undesirable_weight,
        /// Whether gains and losses are measured from an estimate of the KL, or from zero
        #[setting(placeholder("TYPE"))]
        loss_type: ReferencePoint = Settings::default().reference_point,
    }
    includes {
        reference: Reference,
        common: Common,
        interpreter: Interpreter,
    }
    adjusts {
        num_train_epochs.default(1.0),
        eval_on_start.default(true),
    }
}

choices!(for ReferencePoint { Kl = "kto", Zero = "apo_zero_unpaired" });

impl MethodConfig for Config {
    const NAME: &str = "kto";
    const SUMMARY: &str = "Learn from single responses that are marked good or bad";
    const LEARNING_RATES: LearningRates = LearningRates { small_model: 2e-5, ..dpo::Config::LEARNING_RATES };
    type Settings = Settings;

    fn resolve(&mut self, plan: &Plan) -> Result<Settings> {
        let settings = Settings {
            beta: self.beta,
            desirable_weight: self.desirable_weight,
            undesirable_weight: self.undesirable_weight,
            reference_point: self.loss_type,
        };
        settings.check(plan)?;
        Ok(settings)
    }

    fn prepare(&self, settings: Settings, inputs: &mut Inputs) -> Result<Work> {
        let (model, data) =
            inputs.model_and_data(ModelFiles::require_language_model, |encoder, rows| encoder.rated(rows))?;
        describe_labels(data.training(), settings, inputs);
        // The longest prompt may meet the longest response.
        let max_length = inputs.summary.max_length.min(2 * data.longest());
        let policy = inputs.models.causal(&model, Role::Trained, Output::LogProbs, max_length)?;
        let reference = self.reference.open(&model, inputs)?;
        let reference = inputs.models.causal(&reference, Role::Frozen, Output::LogProbs, max_length)?;
        inputs.summary.aim = Some(settings.aim());

        Ok(Box::new(move |run| {
            let mut policy = run.load_trained(&policy)?;
            let reference = run.loader.load(&reference)?;
            run.train(&mut Kto {
                policy: &mut policy,
                reference: &reference,
                rows: data.training(),
                held_out: data.held_out(),
                max_length,
                settings,
            })?;
            run.save_policy(&policy, &model.tokenizer)
        }))
    }
}

fn describe_labels(rows: &[Rated], settings: Settings, inputs: &mut Inputs) {
    let good = rows.iter().filter(|row| row.is_desirable).count();
    let bad = rows.len() - good;
    inputs.note("labels", format!("{good} good and {bad} bad"));
    let ratio = (settings.desirable_weight * good as f64) / (settings.undesirable_weight * bad as f64);
    if good == 0 || bad == 0 {
        inputs
            .summary
            .warnings
            .push("all rows have the same label, so the model is pushed one way only".into());
    } else if !BALANCED.contains(&ratio) {
        let balancing = settings.undesirable_weight * bad as f64 / good as f64;
        inputs.summary.warnings.push(format!(
            "the good rows weigh {ratio:.2} times as much as the bad; [[desirable_weight={balancing:.3}]] evens that out"
        ));
    }
}
