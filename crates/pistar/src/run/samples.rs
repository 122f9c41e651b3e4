//! Sampled responses, for the log and for the terminal.

use anyhow::Result;
use pistar_data::Content;
use pistar_methods::{Moments, Sample};
use serde_json::{Value, json};

use crate::input::Prompts;
use crate::terminal::{decimal, note, say};

const SHOWN_ON_THE_WAY: usize = 2;
const SHOWN_AT_THE_END: usize = 4;
const PROMPT_CHARACTERS: usize = 60;
const COMPLETION_CHARACTERS: usize = 140;

pub fn lines(samples: &[Sample], prompts: &Prompts, step: u64, held_out: bool) -> Result<Vec<Value>> {
    let line = |Sample { episode, reward, kl }: &Sample| {
        Ok(json!({
            "step": step,
            "held_out": held_out,
            "prompt": prompts.row(episode).prompt()?,
            "completion": prompts.completion(episode),
            "reward": reward,
            "kl": kl,
            "ended": episode.response.ended,
        }))
    };
    samples.iter().map(line).collect()
}

pub fn show_few(samples: &[Sample], prompts: &Prompts) -> Result<()> {
    spread(samples, SHOWN_ON_THE_WAY).try_for_each(|sample| show("", sample, prompts))
}

/// Evenly spaced, since neighbours often share a prompt.
fn spread(samples: &[Sample], count: usize) -> impl Iterator<Item = &Sample> {
    samples.iter().step_by(samples.len().div_ceil(count).max(1))
}

fn show(label: &str, sample: &Sample, prompts: &Prompts) -> Result<()> {
    let prompt = match prompts.row(&sample.episode).prompt()? {
        Content::Text(text) => text,
        Content::Chat(mut turns) => turns.pop().map(|turn| turn.content).unwrap_or_default(),
    };
    let prompt = one_line(&prompt, PROMPT_CHARACTERS);
    let completion = one_line(&prompts.completion(&sample.episode), COMPLETION_CHARACTERS);
    let score = sample.reward.map_or(format!("kl {:5.2}", sample.kl), |reward| format!("{reward:+6.2}"));
    note(label, format_args!("{score}  {prompt} ▸ {}", completion.trim_start()));
    Ok(())
}

fn one_line(text: &str, most: usize) -> String {
    let start: String = text.chars().take(most).collect();
    let ellipsis = if start.len() < text.len() { "…" } else { "" };
    start.replace('\n', "\\n") + ellipsis
}

/// A policy's samples before and after training.
pub struct Comparison {
    before: Vec<Sample>,
    after: Vec<Sample>,
    held_out: bool,
    title: String,
}

impl Comparison {
    pub fn held_out(before: Vec<Sample>, after: Vec<Sample>) -> Option<Self> {
        let title = format!("on {} held-out prompts, with the same random numbers", after.len());
        Some(Self { before, after, held_out: true, title })
    }

    /// None for a run too short to have two ends, or one whose steps don't sample.
    pub fn of_steps(first: Vec<Vec<Sample>>, last: Vec<Vec<Sample>>) -> Option<Self> {
        let title = match last.len() {
            0 => return None,
            1 => "the first step against the last".into(),
            steps => format!("the first {steps} steps against the last {steps}"),
        };
        Some(Self { before: first.concat(), after: last.concat(), held_out: false, title })
    }

    pub fn show(&self, prompts: &Prompts) -> Result<()> {
        say("");
        note("result", &self.title);
        for (before, after) in
            spread(&self.before, SHOWN_AT_THE_END).zip(spread(&self.after, SHOWN_AT_THE_END))
        {
            show("before", before, prompts)?;
            show("after", after, prompts)?;
        }
        let ((reward_before, kl_before), (reward_after, kl_after)) =
            (means(&self.before), means(&self.after));
        if let Some((before, after)) = reward_before.zip(reward_after) {
            note("reward", format_args!("{before:.3} before, {after:.3} after"));
        }
        let [before, after] = [kl_before, kl_after].map(decimal);
        note("kl", format_args!("{before} before, {after} after, in nats per response"));
        Ok(())
    }

    pub fn results(&self) -> Value {
        let [before, after] = [&self.before, &self.after]
            .map(|side| means(side))
            .map(|(reward, kl)| json!({"reward": reward, "kl": kl}));
        json!({"held_out": self.held_out, "before": before, "after": after})
    }
}

/// Of the reward, where there is one, and of the KL.
fn means(samples: &[Sample]) -> (Option<f64>, f64) {
    let rewards: Option<Moments> = samples.iter().map(|sample| sample.reward).collect();
    (
        rewards.map(|rewards| rewards.mean()),
        samples.iter().map(|sample| sample.kl).collect::<Moments>().mean(),
    )
}
