//! `pistar reward`

use anyhow::Result;
use clap::Args;
use pistar_data::LongPairs;
use pistar_kernels::Backend;
use pistar_methods::reward_model::{self, Assessment, RewardModel, assess, assess_sample};
use pistar_model::memory::Output;
use pistar_model::{Head, RewardStatistics, Role, ScalarModel, ScoreHead};
use serde::Serialize;
use serde_json::json;

use super::Work;
use crate::input::Intake;
use crate::ranks;
use crate::reward::assessment_json;
use crate::run::{Run, Trainer};
use crate::settings::Common;
use crate::terminal::note;

#[derive(Args, Clone, Serialize)]
pub struct Flags {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,
}

impl<B: Backend> Trainer for RewardModel<'_, ScalarModel<B>> {}

impl Flags {
    pub(super) fn prepare<B: Backend>(&self, intake: &mut Intake) -> Result<Work<B>> {
        let mut rows = intake.rows()?;
        let model = intake.backbone()?;
        model.tokenizer.scorer_pad()?;
        let data = intake.encode(&mut rows, &model, |encoder, rows| encoder.pairs(rows, LongPairs::Drop))?;
        intake.reserve(&model, Role::Trained, Output::Scores, 2 * data.longest)?;
        intake.aim = Some(reward_model::aim());
        let seed = self.common.training.seed;

        Ok(Box::new(move |engine, run| {
            let head = if model.head == Head::SCORE { ScoreHead::Stored } else { ScoreHead::Random { seed } };
            let mut scorer = run.restored(engine.scalar_model(&model, Role::Trained, head)?)?;
            let (pairs, held_out) = (&data.training, &data.held_out);
            run.train(&mut RewardModel { scorer: &mut scorer, pairs, held_out }, &model.tokenizer)?;

            let sample = assess_sample(&scorer, pairs, seed, ranks::all())?;
            if data.held_out.is_empty() {
                report(run, &sample, false);
            } else {
                report(run, &assess(&scorer, &Vec::from_iter(held_out), ranks::all())?, true);
            }
            let statistics = RewardStatistics { mean: sample.scores.mean(), spread: sample.scores.spread() };
            note("scores", format_args!("mean {:.3}, spread {:.3}", statistics.mean, statistics.spread));
            run.save(|folder, dtype| {
                let pad = model.tokenizer.save_for_scorer(folder)?;
                Ok(scorer.save(folder, dtype, Some(statistics), Some(pad))?)
            })
        }))
    }
}

fn report(run: &mut Run, seen: &Assessment, held_out: bool) {
    let (accuracy, longer_wins) = (seen.accuracy.mean(), seen.longer_wins.mean());
    let (calibration, correlation) = (seen.calibration_error, seen.length_correlation);
    let pairs =
        if held_out { "held-out pairs" } else { "training pairs, which flatter it (see --eval-data)" };
    note(
        "result",
        format_args!(
            "on {} {pairs}:\naccuracy {accuracy:.3}, where \"longer wins\" has {longer_wins:.3}\n\
             calibration error {calibration:.3}\ncorrelation with length {correlation:.3}",
            seen.loss.count()
        ),
    );
    run.add_results(json!({"held_out": held_out}));
    run.add_results(assessment_json(seen));
}
