//! Sampled responses, for the log and for the terminal.

use anyhow::Result;
use pistar_methods::{Moments, Sample};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::logs::{Log, Logs};
use crate::input::Prompts;
use crate::terminal::{decimal, note, say};

const SHOWN_ON_THE_WAY: usize = 2;
const SHOWN_AT_THE_END: usize = 4;
const PROMPT_CHARACTERS: usize = 60;
const COMPLETION_CHARACTERS: usize = 140;
/// The most steps at each end of a run whose samples are compared.
const STEPS_COMPARED: u64 = 4;

/// A line of samples.jsonl.
#[derive(Clone, Serialize, Deserialize)]
pub struct Logged {
    pub step: u64,
    pub held_out: bool,
    /// Text, or chat messages.
    pub prompt: Value,
    pub completion: String,
    pub reward: Option<f64>,
    /// Absent where it is not finite.
    pub kl: Option<f64>,
    pub ended: bool,
}

impl Logged {
    pub fn all(samples: &[Sample], prompts: &Prompts, step: u64, held_out: bool) -> Result<Vec<Self>> {
        let logged = |&Sample { ref episode, reward, kl }: &Sample| {
            let (prompt, completion) = (json!(prompts.row(episode).prompt()?), prompts.completion(episode));
            Ok(Self {
                step,
                held_out,
                prompt,
                completion,
                reward,
                kl: Some(kl),
                ended: episode.response.ended,
            })
        };
        samples.iter().map(logged).collect()
    }

    /// The prompt's text, or its last turn's.
    pub fn question(&self) -> &str {
        let last_turn = self.prompt.as_array().and_then(|turns| turns.last()).map(|turn| &turn["content"]);
        last_turn.unwrap_or(&self.prompt).as_str().unwrap_or_default()
    }

    fn show(&self, label: &str) {
        let prompt = one_line(self.question(), PROMPT_CHARACTERS);
        let completion = one_line(&self.completion, COMPLETION_CHARACTERS);
        let kl = format!("kl {:5.2}", self.kl.unwrap_or(f64::NAN));
        let score = self.reward.map_or(kl, |reward| format!("{reward:+6.2}"));
        note(label, format_args!("{score}  {prompt} ▸ {}", completion.trim_start()));
    }
}

pub fn show_few(samples: &[Logged]) {
    spread(samples, SHOWN_ON_THE_WAY).for_each(|sample| sample.show(""));
}

/// Evenly spaced, since neighbours often share a prompt.
pub fn spread(samples: &[Logged], count: usize) -> impl Iterator<Item = &Logged> {
    samples.iter().step_by(samples.len().div_ceil(count).max(1))
}

fn one_line(text: &str, most: usize) -> String {
    let start: String = text.chars().take(most).collect();
    let ellipsis = if start.len() < text.len() { "…" } else { "" };
    start.replace('\n', "\\n") + ellipsis
}

/// A policy's samples before and after training.
pub struct Comparison {
    pub before: Vec<Logged>,
    pub after: Vec<Logged>,
    held_out: bool,
    pub title: String,
}

impl Comparison {
    /// Of the first and the latest evaluation, or else of the first and the last of `steps`. `None` for a run too
    /// short to have two ends, or one whose steps don't sample.
    pub fn read(logs: &Logs, steps: u64) -> Option<Self> {
        let compared = (steps / 8).clamp(1, STEPS_COMPARED);
        let [mut first, mut last, mut at_start, mut latest] = [(); 4].map(|()| Vec::<Logged>::new());
        for sample in logs.read::<Logged>(Log::Samples) {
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
                (false, step) => last.extend((step + compared > steps).then_some(sample)),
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

    pub fn show(&self) {
        say("");
        note("result", &self.title);
        for (before, after) in
            spread(&self.before, SHOWN_AT_THE_END).zip(spread(&self.after, SHOWN_AT_THE_END))
        {
            before.show("before");
            after.show("after");
        }
        let ((reward_before, kl_before), (reward_after, kl_after)) =
            (means(&self.before), means(&self.after));
        if let Some((before, after)) = reward_before.zip(reward_after) {
            note("reward", format_args!("{before:.3} before, {after:.3} after"));
        }
        let [before, after] = [kl_before, kl_after].map(decimal);
        note("kl", format_args!("{before} before, {after} after, in nats per response"));
    }

    pub fn results(&self) -> Value {
        let [before, after] = [&self.before, &self.after]
            .map(|side| means(side))
            .map(|(reward, kl)| json!({"reward": reward, "kl": kl}));
        json!({"held_out": self.held_out, "before": before, "after": after})
    }
}

/// Of the reward, where there is one, and of the KL.
fn means(samples: &[Logged]) -> (Option<f64>, f64) {
    let rewards: Option<Moments> = samples.iter().map(|sample| sample.reward).collect();
    let kls: Moments = samples.iter().map(|sample| sample.kl.unwrap_or(f64::NAN)).collect();
    (rewards.map(|rewards| rewards.mean()), kls.mean())
}
