//! Signs in the metrics that a run is going wrong, each with its remedy.

use std::collections::VecDeque;

use serde_json::Value;

use super::record::Record;

/// A sign counts when it holds on average over this many steps, or over a shorter run.
const WINDOW: u64 = 5;
/// At this, the reference finds the policy's tokens twenty times less likely than the policy does.
const RUNAWAY_NATS_A_TOKEN: f64 = 3.0;
const COLLAPSED_SHARE_OF_ENTROPY: f64 = 0.1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Warning {
    KlRunsAway,
    EntropyCollapses,
    ResponsesAreCut,
    RewardsAreEqual,
}

impl Warning {
    const ALL: [Self; 4] =
        [Self::KlRunsAway, Self::EntropyCollapses, Self::ResponsesAreCut, Self::RewardsAreEqual];

    pub fn text(self) -> &'static str {
        match self {
            Self::KlRunsAway => {
                "The KL is running away: the policy has moved further from its reference than its reward can justify. \
                 Lower [[learning_rate]], or raise [[beta]]."
            }
            Self::EntropyCollapses => {
                "Entropy has collapsed to under a tenth of where it began: the policy gives nearly the same response \
                 every time, and has stopped exploring. Raise [[beta]], or lower [[learning_rate]]."
            }
            Self::ResponsesAreCut => {
                "Most responses hit the length limit, so unfinished text is being judged. Raise [[max_completion_length]], \
                 or first teach the model to stop with `pistar sft`."
            }
            Self::RewardsAreEqual => {
                "In every group all responses get the same reward, so there is nothing to learn from it. Check the \
                 reward with `pistar score`, raise [[num_generations]], or use prompts that the model sometimes gets right."
            }
        }
    }
}

/// Follows the lines of metrics.jsonl, and raises each warning once.
pub struct HealthCheck {
    window: usize,
    beta: f64,
    first: Vec<Value>,
    latest: VecDeque<Value>,
    raised: Vec<Warning>,
}

impl HealthCheck {
    pub fn new(record: &Record) -> Self {
        Self::over(record.derived.steps.unwrap_or(WINDOW), record.beta().unwrap_or(0.0))
    }

    fn over(steps: u64, beta: f64) -> Self {
        let window = steps.clamp(1, WINDOW) as usize;
        Self { window, beta, first: Vec::new(), latest: VecDeque::new(), raised: Vec::new() }
    }

    /// The warnings that hold for the first time.
    pub fn see(&mut self, line: &Value) -> Vec<Warning> {
        if self.first.len() < self.window {
            self.first.push(line.clone());
        } else {
            self.latest.pop_front();
        }
        self.latest.push_back(line.clone());
        let is_new = |warning: &Warning| !self.raised.contains(warning) && self.holds(*warning) == Some(true);
        let new: Vec<Warning> = Warning::ALL.into_iter().filter(is_new).collect();
        self.raised.extend(&new);
        new
    }

    /// `None` where the method lacks the metrics, or it is too early to tell.
    fn holds(&self, warning: Warning) -> Option<bool> {
        let mean = |lines: &mut dyn Iterator<Item = &Value>, name: &str| {
            let sum = lines.map(|line| line[name].as_f64()).sum::<Option<f64>>();
            sum.filter(|_| self.latest.len() == self.window).map(|sum| sum / self.window as f64)
        };
        let first = |name| mean(&mut self.first.iter(), name);
        let now = |name| mean(&mut self.latest.iter(), name);
        Some(match warning {
            Warning::KlRunsAway => {
                // π* never pays more for its KL than it gains in reward.
                let kl = now("kl")?;
                let gain = now("reward")? - first("reward")?;
                let price = now("beta").unwrap_or(self.beta) * (kl - first("kl")?);
                let noise = now("reward_std")?.max(first("reward_std")?);
                (kl > 5.0 && price > gain.max(0.0) + noise)
                    || kl > RUNAWAY_NATS_A_TOKEN * now("completions/mean_length")?
            }
            // These two are only for the methods that have a reward.
            Warning::EntropyCollapses | Warning::ResponsesAreCut if now("reward").is_none() => false,
            Warning::EntropyCollapses => now("entropy")? < COLLAPSED_SHARE_OF_ENTROPY * first("entropy")?,
            Warning::ResponsesAreCut => now("completions/clipped_ratio")? > 0.5,
            Warning::RewardsAreEqual => now("frac_reward_zero_std")? == 1.0,
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Ten sound steps, then ten with these changes.
    fn warnings(changes: Value) -> Vec<Warning> {
        let mut line = json!({
            "reward": 0.2, "reward_std": 0.4, "kl": 0.1, "entropy": 2.0, "frac_reward_zero_std": 0.5,
            "completions/mean_length": 50.0, "completions/clipped_ratio": 0.1,
        });
        let mut watch = HealthCheck::over(20, 0.05);
        assert!((0..10).all(|_| watch.see(&line).is_empty()));
        line.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        (0..10).flat_map(|_| watch.see(&line)).collect()
    }

    #[test]
    fn each_sign_is_reported_once_and_healthy_learning_is_not() {
        assert_eq!(warnings(json!({"reward": 0.9, "kl": 9.0, "entropy": 0.8})), []);
        assert_eq!(warnings(json!({"reward": 0.9, "kl": 40.0})), [Warning::KlRunsAway]);
        assert_eq!(warnings(json!({"reward": 50.0, "kl": 200.0})), [Warning::KlRunsAway]);
        assert_eq!(warnings(json!({"entropy": 0.1})), [Warning::EntropyCollapses]);
        assert_eq!(warnings(json!({"completions/clipped_ratio": 0.7})), [Warning::ResponsesAreCut]);
        assert_eq!(warnings(json!({"frac_reward_zero_std": 1.0})), [Warning::RewardsAreEqual]);
    }
}
