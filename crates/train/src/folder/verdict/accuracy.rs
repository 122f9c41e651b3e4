//! The verdict on a reward model, which must beat a rule that looks only at length.

use super::curves::{ROWS_REPEAT, harm, is_still_improving};
use super::evidence::Evidence;
use super::outcome::{Outcome, Verdict};
use crate::folder::record::Record;
use crate::wording::decimal;

/// Where length alone is right this often, no model can show that it knows more.
const DECIDED_BY_LENGTH: f64 = 0.9;

/// How a reward model did at the end of its run.
pub struct Accuracy {
    own: f64,
    /// Of always preferring the longer response.
    longer_wins: f64,
    /// The largest difference between the two that chance could explain.
    margin: f64,
    is_held_out: bool,
}

impl Accuracy {
    pub fn of(record: &Record) -> Option<Self> {
        let results = &record.results;
        let half_width = |name: &str| {
            let interval = &results.get("intervals")?[name];
            Some((interval[1].as_f64()? - interval[0].as_f64()?) / 2.0)
        };
        let half_widths = half_width("accuracy").zip(half_width("longer_wins_accuracy"));
        // A few pairs that all agree have an interval of no width.
        let least_margin = 3.0 / results.get("pairs")?.as_f64()?;
        Some(Self {
            own: results.get("accuracy")?.as_f64()?,
            longer_wins: results.get("longer_wins_accuracy")?.as_f64()?,
            margin: half_widths.map_or(f64::INFINITY, |(own, length)| own.hypot(length).max(least_margin)),
            is_held_out: results.get("held_out")?.as_bool()?,
        })
    }

    pub fn verdict(&self, evidence: &Evidence) -> Verdict {
        let (rule, by_length) = match self.longer_wins >= 0.5 {
            true => ("longer wins", self.longer_wins),
            false => ("shorter wins", 1.0 - self.longer_wins),
        };
        let pairs = if self.is_held_out { "held-out" } else { "training" };
        let figures = format!(
            "its accuracy on {pairs} pairs is {}, and \"{rule}\" has {}",
            decimal(self.own),
            decimal(by_length)
        );
        if self.own <= by_length + self.margin {
            let (degree, doubt) = match self.own <= by_length {
                true => ("no better", ""),
                false => ("not clearly better", ", a gap that may be chance"),
            };
            let remedy = match evidence.training.1.is_better() && evidence.epochs > ROWS_REPEAT {
                _ if by_length > DECIDED_BY_LENGTH => {
                    "Length all but decides these pairs, so add some where it doesn't."
                }
                true => "It fitted its training pairs, so give it more of them, or fewer epochs.",
                false => "Give it more pairs, a higher [[learning_rate]] or a larger model.",
            };
            let finding = format!("The reward model is {degree} than length: {figures}{doubt}.");
            let advice = format!("Don't train a policy on it yet. {remedy}");
            return Verdict::new(Outcome::NoBetterThanLength, finding, advice);
        }
        if evidence.decline.is_some()
            && let Some(verdict) = harm(evidence)
        {
            return verdict;
        }
        if !self.is_held_out {
            let finding = format!("It learnt its training pairs: {figures}.");
            let advice = "Those pairs flatter it, so measure it on others with `pistar eval`.";
            Verdict::new(Outcome::Learnt, finding, advice)
        } else if is_still_improving(evidence) && evidence.epochs <= ROWS_REPEAT {
            let finding = format!("It learnt, and is still improving: {figures}.");
            Verdict::new(Outcome::StillImproving, finding, "More pairs or more steps should improve it.")
        } else {
            let advice = "Use it as the [[reward]] of `pistar rloo` or `pistar ppo`.";
            Verdict::new(Outcome::Learnt, format!("It learnt: {figures}."), advice)
        }
    }
}
