//! What is measured of a policy's responses. Each measure is taken prompt by prompt, which gives its interval.

use std::collections::HashSet;

use pistar_methods::evaluation::{gap, interval, win_rate};
use pistar_methods::{Moments, Sample};
use serde_json::{Value, json};

/// A policy's responses to one prompt.
pub struct Group {
    pub samples: Vec<Sample>,
    pub texts: Vec<String>,
    /// The judge's scores, if there is one.
    pub judged: Option<Vec<f64>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Measure {
    Reward,
    Judge,
    Kl,
    Objective,
    Gap,
    EffectiveSamples,
    WinRate,
    JudgeWinRate,
    Length,
    Cut,
    Diversity,
    Fluency,
}

impl Measure {
    /// With its key in JSON, and its name for people.
    pub const ALL: [(Self, &str, &str); 12] = [
        (Self::Reward, "reward", "reward"),
        (Self::Judge, "judge", "judge"),
        (Self::Kl, "kl", "KL from the reference, nats"),
        (Self::Objective, "objective", "objective, reward − β·KL"),
        (Self::Gap, "gap_to_optimum", "gap to π*, at least"),
        (Self::EffectiveSamples, "effective_sample_size", "  effective samples"),
        (Self::WinRate, "win_rate", "win rate by the reward"),
        (Self::JudgeWinRate, "judge_win_rate", "win rate by the judge"),
        (Self::Length, "length", "length, tokens"),
        (Self::Cut, "clipped_ratio", "cut at the limit"),
        (Self::Diversity, "diversity", "distinct word pairs"),
        (Self::Fluency, "fluency", "fluency, log π_ref a token"),
    ];

    fn of(self, ours: &Group, theirs: &Group, beta: Option<f64>) -> Option<f64> {
        let sum = |value: fn(&Sample) -> f64| ours.samples.iter().map(value).sum::<f64>();
        let mean = |value| sum(value) / ours.samples.len() as f64;
        let reward: fn(&Sample) -> f64 = |sample| sample.reward.unwrap_or(0.0);
        let length: fn(&Sample) -> f64 = |sample| sample.trajectory.policy_tokens().len() as f64;
        let rewards = |drawn: &Group| Vec::from_iter(drawn.samples.iter().map(reward));
        Some(match self {
            Self::Reward => mean(reward),
            Self::Judge => ours.judged.as_ref()?.iter().copied().collect::<Moments>().mean(),
            Self::Kl => beta.map(|_| mean(|sample| sample.kl))?,
            Self::Objective => mean(reward) - beta? * mean(|sample| sample.kl),
            Self::Gap => gap(&ours.samples, beta?).nats,
            Self::EffectiveSamples => gap(&ours.samples, beta?).effective_samples,
            Self::WinRate => win_rate(&rewards(ours), &rewards(theirs)),
            Self::JudgeWinRate => win_rate(ours.judged.as_ref()?, theirs.judged.as_ref()?),
            Self::Length => mean(length),
            Self::Cut => mean(|sample| f64::from(!sample.trajectory.ended())),
            Self::Diversity | Self::Fluency if beta.is_none() => return None,
            Self::Diversity => distinct_word_pairs(&ours.texts),
            Self::Fluency => {
                sum(|sample| sample.trajectory.log_probs().iter().sum::<f64>() - sample.kl) / sum(length)
            }
        })
    }
}

/// A text's start and end count as words, so that one-word answers have pairs too.
fn distinct_word_pairs(texts: &[String]) -> f64 {
    let mut pairs = Vec::new();
    for text in texts {
        let words = || text.split_whitespace();
        pairs.extend([""].into_iter().chain(words()).zip(words().chain([""])));
    }
    pairs.iter().collect::<HashSet<_>>().len() as f64 / pairs.len() as f64
}

/// Each measure's values, by prompt.
pub struct Measures(pub(super) Vec<(Measure, Vec<f64>)>);

impl Measures {
    /// Greedy responses have no `beta`, and none of the measures that need a distribution.
    pub fn of(policy: &[Group], reference: &[Group], beta: Option<f64>) -> Self {
        let values = |measure: Measure| {
            policy
                .iter()
                .zip(reference)
                .map(|(ours, theirs)| measure.of(ours, theirs, beta))
                .collect::<Option<_>>()
        };
        Self(Measure::ALL.into_iter().filter_map(|(measure, ..)| Some((measure, values(measure)?))).collect())
    }

    fn values(&self, wanted: Measure) -> Option<&[f64]> {
        self.0.iter().find(|(measure, _)| *measure == wanted).map(|(_, values)| &values[..])
    }

    pub fn get(&self, measure: Measure) -> Option<Moments> {
        Some(self.values(measure)?.iter().copied().collect())
    }

    pub fn mean(&self, measure: Measure) -> f64 {
        self.get(measure).map_or(f64::NAN, |values| values.mean())
    }

    /// Whether the measure is higher than `other`'s by more than chance, on the same prompts.
    pub fn exceeds(&self, other: &Self, measure: Measure) -> bool {
        let Some((ours, theirs)) = self.values(measure).zip(other.values(measure)) else { return false };
        interval(ours.iter().zip(theirs).map(|(ours, theirs)| ours - theirs).collect())
            .is_some_and(|[low, _]| low > 0.0)
    }

    pub fn json(&self) -> Value {
        let mut json = json!({});
        let mut intervals = json!({});
        for (measure, key, _) in Measure::ALL {
            if let Some(values) = self.get(measure) {
                json[key] = json!(values.mean());
                intervals[key] = json!(interval(values));
            }
        }
        json["intervals"] = intervals;
        json
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn repeated_responses_lower_the_diversity() {
        assert_eq!(super::distinct_word_pairs(&["a b".into(), "c".into()]), 1.0);
        assert_eq!(super::distinct_word_pairs(&["a b".into(), " a b".into()]), 0.5);
    }
}
