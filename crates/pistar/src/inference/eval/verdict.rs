//! Which checkpoint is the best, and what became of the run after it. Step 0 is the reference.

use serde::Serialize;

use super::measures::{Measure, Measures};
use crate::terminal::decimal;

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    StillImproving,
    /// The reward rose, and the quality did not.
    OverOptimised,
    Worsened,
    /// Nothing changed by more than chance, or there are too few prompts to tell.
    Level,
}

pub struct Verdict {
    pub best_step: u64,
    pub outcome: Outcome,
    pub text: String,
}

impl Verdict {
    /// The best is the earliest that the top one doesn't beat by more than chance: KL that buys nothing is a loss.
    pub fn on(points: &[(u64, Measures)]) -> Self {
        let has_judge = points[0].1.get(Measure::Judge).is_some();
        let (quality, name) =
            if has_judge { (Measure::Judge, "judge's score") } else { (Measure::Objective, "objective") };
        let top = points
            .iter()
            .max_by(|a, b| a.1.mean(quality).total_cmp(&b.1.mean(quality)))
            .unwrap_or(&points[0]);
        let (step, best) = points.iter().find(|(_, point)| !top.1.exceeds(point, quality)).unwrap_or(top);
        let (last_step, last) = &points[points.len() - 1];

        let (fell, reward_rose) = (best.exceeds(last, quality), last.exceeds(best, Measure::Reward));
        let fluency_fell = best.exceeds(last, Measure::Fluency);
        let outcome = match step == last_step {
            true => Outcome::StillImproving,
            false if reward_rose && (fell || fluency_fell || last.mean(quality) <= best.mean(quality)) => {
                Outcome::OverOptimised
            }
            false if fell => Outcome::Worsened,
            false => Outcome::Level,
        };

        let change =
            |measure| format!("from {} to {}", decimal(best.mean(measure)), decimal(last.mean(measure)));
        let (reward, quality, kl) = (change(Measure::Reward), change(quality), change(Measure::Kl));
        let fluency =
            if fluency_fell { format!(" Fluency fell {}.", change(Measure::Fluency)) } else { String::new() };
        let course = if fell { "fell" } else { "stalled" };
        let text = match outcome {
            Outcome::StillImproving => format!(
                "The {name} is highest at the last checkpoint, so there is no sign of over-optimisation."
            ),
            Outcome::OverOptimised => format!(
                "Over-optimisation: after step {step} the reward kept rising, {reward}, while the {name} {course}, {quality}, and \
                 the KL went {kl}.{fluency} Use step {step}, or train again with a higher --beta or a better reward."
            ),
            Outcome::Worsened => format!(
                "After step {step} the {name} fell, {quality}, and the reward did not rise.{fluency} Use step {step}, or train \
                 again with a lower --learning-rate."
            ),
            Outcome::Level => format!(
                "After step {step} the {name} went {quality}, which may be chance: more prompts would tell."
            ),
        };
        Self { best_step: *step, outcome, text }
    }
}
