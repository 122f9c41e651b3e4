//! What a finished run's logs show about its learning.

use pistar_methods::Moments;
use serde_json::Value;

use super::change::{Change, Direction, Scale, margin, noise_variance};
use crate::folder::record::Record;
use crate::folder::samples::{Comparison, LoggedSample};

/// A notable change in a loss, as a share of it.
const NOTABLE_SHARE_OF_LOSS: f64 = 0.01;
/// A notable change in a reward, as a share of its standard deviation among a step's responses.
const NOTABLE_SHARE_OF_DEVIATION: f64 = 0.1;
/// A held-out loss has turned when it lies this share above its least.
const TURNED_SHARE_OF_LOSS: f64 = 0.02;

/// A figure's name, and how it changed.
pub type Figure = (&'static str, Change);

pub struct Evidence {
    /// From the first steps to the last.
    pub training: Figure,
    /// From the third quarter of the steps to the fourth.
    pub lately: Change,
    /// From before training to after it, where both are known.
    pub held_out: Option<Figure>,
    pub last_held_out_loss: Option<f64>,
    /// From the best step to the end, if the run went clearly downhill after it.
    pub decline: Option<(u64, Figure)>,
    /// Whether the last evaluation was no better than the one before it.
    pub held_out_has_stalled: bool,
    /// Over the last steps, for a method that logs a reward and the KL from its reference.
    pub kl: Option<f64>,
    /// Whether all of a step's responses got the same reward, in every step.
    pub rewards_never_differed: bool,
    /// Whether it trains on responses that it samples anew in each step.
    pub is_on_policy: bool,
    pub epochs: f64,
}

impl Evidence {
    /// `None` for a run with no steps. `metrics` are the lines of metrics.jsonl.
    pub fn of(record: &Record, metrics: &[Value], samples: Option<&Comparison>) -> Option<Self> {
        let has_reward = metrics.first()?.get("reward").is_some();
        let (metric, name) = if has_reward { ("reward", "reward") } else { ("loss", "training loss") };
        let curve = values(metrics, metric);
        let deviations = values(metrics, "reward_std");
        let quarter = curve.len().div_ceil(4);
        let start = curve.get(..quarter).filter(|start| !start.is_empty())?;
        let scale = if has_reward { reward_scale(mean(&deviations)) } else { loss_scale(mean(start)) };

        let (earlier, end) = curve.split_at(curve.len() - quarter);
        let to_end = |stretch| Change::between(&curve, stretch, end, scale);
        // A loss can do most of its falling in the first few steps, which a whole quarter hides.
        let from_outset = to_end(&curve[..(curve.len() / 16).max(3).min(quarter)]);
        let training = Some(from_outset).filter(Change::is_better).unwrap_or(to_end(start));
        let third_quarter = earlier.rchunks(quarter).next().unwrap_or(end);

        let held_out_losses = Vec::from_iter(
            metrics.iter().filter_map(|line| line["step"].as_u64().zip(line["eval_loss"].as_f64())),
        );
        let held_out = match samples {
            Some(samples) if record.results.get("held_out") == Some(&Value::Bool(true)) => {
                Some(held_out_samples(samples))
            }
            _ => held_out_loss(record, &curve, &held_out_losses),
        };
        let decline = held_out_decline(&held_out_losses).or_else(|| {
            let stretches = earlier.chunks_exact(quarter).zip(1..).skip(1);
            let declines = stretches.map(|(stretch, count)| ((count * quarter) as u64, to_end(stretch)));
            let worst = declines
                .filter(|(_, change)| change.is_worse())
                .min_by(|(_, a), (_, b)| a.gain().total_cmp(&b.gain()));
            // Rows that aren't shuffled can explain a loss that rises, so only a reward is judged this way.
            worst.filter(|_| has_reward).map(|(step, change)| (step, (name, change)))
        });
        let kls = values(&metrics[metrics.len() - quarter..], "kl");
        Some(Self {
            training: (name, training),
            lately: to_end(third_quarter),
            held_out,
            last_held_out_loss: held_out_losses.last().map(|&(_, loss)| loss),
            decline,
            held_out_has_stalled: matches!(held_out_losses[..], [.., (_, before), (_, last)] if last >= before),
            kl: (has_reward && !kls.is_empty()).then(|| mean(&kls)),
            rewards_never_differed: has_reward && mean(&deviations) == 0.0 && noise_variance(&curve) == 0.0,
            is_on_policy: metrics[0].get("completions/mean_length").is_some(),
            epochs: metrics.last()?["epoch"].as_f64().unwrap_or(0.0),
        })
    }
}

/// Leaves out those that were not finite.
fn values(metrics: &[Value], name: &str) -> Vec<f64> {
    metrics.iter().filter_map(|line| line[name].as_f64()).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().copied().collect::<Moments>().mean()
}

fn reward_scale(standard_deviation: f64) -> Scale {
    Scale { direction: Direction::HigherIsBetter, notable: NOTABLE_SHARE_OF_DEVIATION * standard_deviation }
}

fn loss_scale(loss: f64) -> Scale {
    Scale { direction: Direction::LowerIsBetter, notable: NOTABLE_SHARE_OF_LOSS * loss.abs() }
}

/// The reward of the held-out responses, or for a method without one, their KL from the teacher.
fn held_out_samples(samples: &Comparison) -> Figure {
    let pairs = |value: fn(&LoggedSample) -> Option<f64>| -> Vec<(f64, f64)> {
        let both = samples.before.iter().zip(&samples.after);
        both.filter_map(|(before, after)| value(before).zip(value(after))).collect()
    };
    let rewards = pairs(|sample| sample.reward);
    if rewards.is_empty() {
        let kls = pairs(|sample| sample.kl);
        let before: Moments = kls.iter().map(|(before, _)| *before).collect();
        return ("held-out KL from the teacher", Change::paired(&kls, loss_scale(before.mean())));
    }
    let before: Moments = rewards.iter().map(|(before, _)| *before).collect();
    ("held-out reward", Change::paired(&rewards, reward_scale(before.standard_deviation())))
}

/// Not every method measures held-out rows before the first step. DPO's loss starts the same on any rows, unless it
/// has an SFT term. For the others the first evaluation stands in, if there are several.
fn held_out_loss(record: &Record, curve: &[f64], losses: &[(u64, f64)]) -> Option<Figure> {
    let &(_, after) = losses.last()?;
    let starts_alike = record.method == "dpo" && record.settings.get("sft_weight")?.as_f64() == Some(0.0);
    let change = if let Some(before) = record.derived.initial_eval_loss {
        Change { before, after, margin: 0.0, scale: loss_scale(before) }
    } else if starts_alike {
        let rows_over_batch = record.derived.held_out_rows? as f64 / record.derived.batch_size? as f64;
        let standard_error = (noise_variance(curve) / rows_over_batch).sqrt();
        let margin = margin(standard_error, curve.len());
        Change { before: curve[0], after, margin, scale: loss_scale(curve[0]) }
    } else {
        // The rows are the same each time, so their own differences cancel.
        let [(_, before), _, ..] = *losses else { return None };
        let change = Change { before, after, margin: 0.0, scale: loss_scale(before) };
        // A small change shows nothing, as the gain may have come before the first evaluation.
        Some(change).filter(Change::is_better)?
    };
    Some(("held-out loss", change))
}

fn held_out_decline(losses: &[(u64, f64)]) -> Option<(u64, Figure)> {
    let &(_, after) = losses.last()?;
    let &(step, before) = losses.iter().min_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let change = Change { before, after, margin: TURNED_SHARE_OF_LOSS * before, scale: loss_scale(before) };
    change.is_worse().then_some((step, ("held-out loss", change)))
}
