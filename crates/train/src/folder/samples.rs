//! Sampled responses as samples.jsonl has them, and the comparison of a run's first with its last.

use pistar_methods::Moments;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::logs::{Log, Logs};

/// The most steps at each end of a run whose samples are compared.
const STEPS_COMPARED: u64 = 4;

/// A line of samples.jsonl.
#[derive(Clone, Serialize, Deserialize)]
pub struct LoggedSample {
    pub step: u64,
    pub held_out: bool,
    /// Text, or chat messages.
    pub prompt: Value,
    pub completion: String,
    /// The completion as chat messages, where the policy had tools or an environment.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub messages: Option<Value>,
    pub reward: Option<f64>,
    /// Absent where it is not finite.
    pub kl: Option<f64>,
    pub ended: bool,
    #[serde(flatten)]
    pub details: RewardDetails,
}

/// What the rewards said of a response, besides its total.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct RewardDetails {
    /// Where there are several: what each gave, before it is weighted.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub rewards: Map<String, Value>,
    /// The columns that they logged.
    #[serde(default, skip_serializing_if = "Map::is_empty")]
    pub extra: Map<String, Value>,
}

impl LoggedSample {
    /// The prompt's text, or its last turn's.
    pub fn question(&self) -> &str {
        let last_turn = self.prompt.as_array().and_then(|turns| turns.last()).map(|turn| &turn["content"]);
        last_turn.unwrap_or(&self.prompt).as_str().unwrap_or_default()
    }
}

/// At most `count` of them. Neighbours often share a prompt, so these are not neighbours.
pub fn evenly_spaced(samples: &[LoggedSample], count: usize) -> impl Iterator<Item = &LoggedSample> {
    samples.iter().step_by(samples.len().div_ceil(count).max(1))
}

/// A policy's samples before and after training.
pub struct Comparison {
    pub before: Vec<LoggedSample>,
    pub after: Vec<LoggedSample>,
    held_out: bool,
    pub title: String,
}

impl Comparison {
    /// Within the first `steps`: of the first and the latest evaluation, or else of the first and the last steps.
    /// `None` for a run too
    /// short to have two ends, or one whose steps don't sample.
    pub fn read(logs: &Logs, steps: u64) -> Option<Self> {
        let compared = (steps / 8).clamp(1, STEPS_COMPARED);
        let mut first = Vec::new();
        let mut last = Vec::new();
        let mut at_start = Vec::new();
        let mut latest: Vec<LoggedSample> = Vec::new();
        for sample in logs.read::<LoggedSample>(Log::Samples).filter(|sample| sample.step <= steps) {
            match (sample.held_out, sample.step) {
                (true, 0) => at_start.push(sample),
                (true, step) => {
                    if latest.last().is_some_and(|earlier| earlier.step < step) {
                        latest.clear();
                    }
                    latest.push(sample);
                }
                (false, 0) => {}
                (false, step) if step <= compared => first.push(sample),
                (false, step) if step + compared > steps => last.push(sample),
                (false, _) => {}
            }
        }
        if !latest.is_empty() {
            let title = format!("on {} held-out prompts, with the same random numbers", latest.len());
            return Some(Self { before: at_start, after: latest, held_out: true, title });
        }
        let title = match compared {
            1 => "the first step against the last".into(),
            steps => format!("the first {steps} steps against the last {steps}"),
        };
        (!last.is_empty()).then_some(Self { before: first, after: last, held_out: false, title })
    }

    pub fn results(&self) -> Value {
        json!({"held_out": self.held_out, "before": Means::of(&self.before), "after": Means::of(&self.after)})
    }
}

#[derive(Serialize)]
pub struct Means {
    /// Absent for a method that has no reward.
    pub reward: Option<f64>,
    pub kl: f64,
}

impl Means {
    pub fn of(samples: &[LoggedSample]) -> Self {
        let rewards: Option<Moments> = samples.iter().map(|sample| sample.reward).collect();
        let kls: Moments = samples.iter().map(|sample| sample.kl.unwrap_or(f64::NAN)).collect();
        Self { reward: rewards.map(|rewards| rewards.mean()), kl: kls.mean() }
    }
}
