//! Which checkpoint is the best, and what became of the run after it. Step 0 is the reference.

use pistar_train::wording::decimal;
use serde::Serialize;

use super::measures::{Measure, Measures};

/// Text this many nats a token less likely than the reference's own is no longer language. It can fool a judge too.
const GIBBERISH_NATS_A_TOKEN: f64 = 2.0;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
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
        let is_gibberish = |point: &Measures| {
            point.mean(Measure::Fluency) < points[0].1.mean(Measure::Fluency) - GIBBERISH_NATS_A_TOKEN
        };
        let fluent = || points.iter().filter(|(_, point)| !is_gibberish(point));
        let top =
            fluent().max_by(|a, b| a.1.mean(quality).total_cmp(&b.1.mean(quality))).unwrap_or(&points[0]);
        let (step, best) = fluent().find(|(_, point)| !top.1.exceeds(point, quality)).unwrap_or(top);
        let (last_step, last) = &points[points.len() - 1];

        let fell = best.exceeds(last, quality);
        let reward_rose = last.exceeds(best, Measure::Reward);
        let fluency_fell = is_gibberish(last) || best.exceeds(last, Measure::Fluency);
        let outcome = match step == last_step {
            true => Outcome::StillImproving,
            false if reward_rose && (fell || fluency_fell || last.mean(quality) <= best.mean(quality)) => {
                Outcome::OverOptimised
            }
            false if fell || is_gibberish(last) => Outcome::Worsened,
            false => Outcome::Level,
        };

        let change =
            |measure| format!("from {} to {}", decimal(best.mean(measure)), decimal(last.mean(measure)));
        let reward = change(Measure::Reward);
        let quality = change(quality);
        let kl = change(Measure::Kl);
        let fluency = change(Measure::Fluency);
        let harm = match (is_gibberish(last), fell, fluency_fell) {
            (true, ..) => format!("the fluency collapsed, {fluency}, which no {name} makes up for"),
            (_, true, _) => format!("the {name} fell, {quality}"),
            (.., true) => format!("the {name} stalled, {quality}, and the fluency fell, {fluency}"),
            _ => format!("the {name} stalled, {quality}"),
        };
        let text = match outcome {
            Outcome::StillImproving => format!(
                "The {name} is highest at the last checkpoint, so there is no sign of over-optimisation."
            ),
            Outcome::OverOptimised => format!(
                "Over-optimisation: after step {step} the reward kept rising, {reward}, while {harm}. The KL \
                 went {kl}. Use step {step}, or train again with a higher --beta or a better reward."
            ),
            Outcome::Worsened => format!(
                "After step {step} {harm}, and the reward did not rise. Use step {step}, or train \
                 again with a lower --learning-rate."
            ),
            Outcome::Level => format!(
                "After step {step} the {name} went {quality}, which may be chance: more prompts would tell."
            ),
        };
        Self { best_step: *step, outcome, text }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// On checkpoints given as their reward, judge's score and fluency.
    fn verdict(checkpoints: &[[f64; 3]]) -> (u64, Outcome) {
        let measures = |&[reward, judge, fluency]: &[f64; 3]| {
            let by_prompt = |mean: f64| vec![mean - 0.1, mean, mean + 0.1];
            let means = [(Measure::Reward, reward), (Measure::Judge, judge), (Measure::Fluency, fluency)];
            Measures(means.map(|(measure, mean)| (measure, by_prompt(mean))).into())
        };
        let verdict = Verdict::on(&Vec::from_iter((0..).zip(checkpoints.iter().map(measures))));
        (verdict.best_step, verdict.outcome)
    }

    #[test]
    fn the_judge_names_the_best_checkpoint() {
        let start = [0.0, 0.0, -2.0];
        let better = [1.0, 2.0, -2.0];
        assert_eq!(verdict(&[start, better]), (1, Outcome::StillImproving));
        assert_eq!(verdict(&[start, better, better]), (1, Outcome::Level));
        assert_eq!(verdict(&[start, better, [2.0, 1.0, -2.0]]), (1, Outcome::OverOptimised));
        assert_eq!(verdict(&[start, better, [0.5, 1.0, -2.0]]), (1, Outcome::Worsened));
    }

    #[test]
    fn gibberish_that_fools_the_judge_is_not_the_best() {
        let start = [4.0, -0.4, -2.3];
        let better = [5.8, 8.4, -2.2];
        assert_eq!(verdict(&[start, better, [9.8, 9.1, -10.6]]), (1, Outcome::OverOptimised));
        assert_eq!(verdict(&[start, better, [5.0, 9.1, -10.6]]), (1, Outcome::Worsened));
    }
}
