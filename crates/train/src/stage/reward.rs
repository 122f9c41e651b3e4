//! Fitting a reward model as a stage.

use anyhow::Result;
use pistar_data::LongResponses;
use pistar_methods::Plan;
use pistar_methods::reward_model::{Assessment, RewardModel, Settings, assess, assess_sample};
use pistar_model::{Head, RewardStatistics, Role, ScoreHead};
use serde_json::json;

use super::definition::{MethodConfig, Work};
use super::inputs::Inputs;
use super::learning_rate::LearningRates;
use crate::config::{Common, Interpreter};
use crate::reward::assessment_json;
use crate::run::{Run, check_outputs};
use crate::settings;

settings! {
    pub struct Config under "Objective" {
        /// The weight of an added (chosen + rejected)², which holds the scores near zero
        #[setting(before(0.0))]
        center_rewards_coefficient: f64 = Settings::default().centering,
    }
    includes {
        common: Common,
        interpreter: Interpreter,
    }
    adjusts {
        num_train_epochs.default(1.0),
    }
}

impl MethodConfig for Config {
    const NAME: &str = "reward";
    const SUMMARY: &str = "Fit a Bradley–Terry reward model to preference pairs or rankings";
    const HEAD: Head = Head::SCORE;
    const LEARNING_RATES: LearningRates =
        LearningRates { small_model: 5e-5, large_model: 1e-5, lora_factor: 20.0 };
    type Settings = Settings;

    fn resolve(&mut self, plan: &Plan) -> Result<Settings> {
        let settings = Settings { centering: self.center_rewards_coefficient };
        settings.check(plan)?;
        Ok(settings)
    }

    fn prepare(&self, settings: Settings, inputs: &mut Inputs) -> Result<Work> {
        let (model, data) = inputs.model_and_data(
            |model| Ok(model.tokenizer.scorer_pad().map(drop)?),
            |encoder, rows| encoder.rankings(rows, LongResponses::Drop),
        )?;
        let seed = self.common.training.seed;
        let head = if model.head == Head::SCORE { ScoreHead::Stored } else { ScoreHead::Random { seed } };
        let scorer = inputs.models.scalar(&model, Role::Trained, head, 0.0, data.largest())?;
        inputs.summary.aim = Some(settings.aim());

        Ok(Box::new(move |run| {
            let mut scorer = run.load_trained(&scorer)?;
            run.train(&mut RewardModel {
                scorer: &mut scorer,
                rankings: data.training(),
                held_out: data.held_out(),
                settings,
            })?;
            if run.only_evaluates() {
                return Ok(());
            }

            let sample = assess_sample(&scorer, data.training(), seed, run.ranks)?;
            check_outputs(sample.scores)?;
            if data.held_out().is_empty() {
                report(run, &sample, false);
            } else {
                report(run, &assess(&scorer, &Vec::from_iter(data.held_out()), run.ranks)?, true);
            }
            let mean = sample.scores.mean();
            let standard_deviation = sample.scores.standard_deviation();
            run.observers
                .note("scores", format_args!("mean {mean:.3}, standard deviation {standard_deviation:.3}"));
            run.save(&scorer, |folder, dtype| {
                let pad = model.tokenizer.save_for_scorer(folder)?;
                scorer.save(folder, dtype, Some(RewardStatistics { mean, standard_deviation }), Some(pad))
            })
        }))
    }
}

fn report(run: &mut Run, seen: &Assessment, held_out: bool) {
    let pairs =
        if held_out { "held-out pairs" } else { "training pairs, which flatter it (see [[eval_data]])" };
    run.observers.note(
        "result",
        format_args!(
            "on {} {pairs}:\naccuracy {:.3}, where \"longer wins\" has {:.3}\n\
             calibration error {:.3}\ncorrelation with length {:.3}",
            seen.loss.count(),
            seen.accuracy.mean(),
            seen.longer_wins.mean(),
            seen.calibration_error,
            seen.length_correlation
        ),
    );
    run.add_results(json!({"held_out": held_out}));
    run.add_results(assessment_json(seen));
}
