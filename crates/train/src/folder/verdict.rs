//! What became of a finished run, in plain words, and the next thing to try.

use serde::Serialize;
use serde_json::{Value, json};

use super::evidence::{Evidence, Figure};
use super::logs::{Log, Logs};
use super::record::Record;
use super::samples::Comparison;
use super::warnings::{HealthCheck, Warning};
use crate::wording::{counted, decimal};

/// A policy within this KL of its reference, in nats per response, is nearly the same model.
const UNMOVED_NATS: f64 = 0.1;
/// Past this many epochs, a falling training loss may be memorisation.
const ROWS_REPEAT: f64 = 1.1;
/// Where length alone is right this often, no model can show that it knows more.
const DECIDED_BY_LENGTH: f64 = 0.9;
const MEASURE_HELD_OUT: &str = "Give [[eval_data]] and [[eval_steps]], which measure the same rows each time";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Learnt,
    StillImproving,
    BarelyMoved,
    /// The run was too short or too noisy to tell.
    Unclear,
    Worsened,
    Overfitted,
    OverOptimised,
    NoBetterThanLength,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// The finding, and on a second line the advice, with settings named as `[[beta]]`.
    pub text: String,
}

impl Verdict {
    /// `None` for a run with no steps.
    pub fn read(record: &Record, logs: &Logs) -> Option<Self> {
        let metrics: Vec<Value> = logs.read(Log::Metrics).collect();
        Self::of(record, &metrics, Comparison::read(logs, metrics.len() as u64).as_ref())
    }

    fn of(record: &Record, metrics: &[Value], samples: Option<&Comparison>) -> Option<Self> {
        let evidence = Evidence::of(record, metrics, samples)?;
        let mut health = HealthCheck::new(record);
        let kl_ran_away = metrics.iter().any(|line| health.see(line).contains(&Warning::KlRunsAway));
        let verdict = match Accuracy::of(record) {
            Some(accuracy) => accuracy.verdict(&evidence),
            None => harm(&evidence)
                .or_else(|| gain(&evidence, kl_ran_away))
                .unwrap_or_else(|| no_gain(&evidence, metrics.len())),
        };
        Some(verdict)
    }

    /// For run.json, whose readers know settings by their keys.
    pub fn results(&self) -> [(String, Value); 2] {
        let text = self.text.replace("[[", "`").replace("]]", "`").replace('\n', " ");
        [("outcome".into(), json!(self.outcome)), ("verdict".into(), json!(text))]
    }

    fn new(outcome: Outcome, finding: String, advice: impl AsRef<str>) -> Self {
        Self { outcome, text: format!("{finding}\n{}", advice.as_ref()) }
    }
}

fn went((name, change): &Figure) -> String {
    format!("the {name} went from {} to {}", decimal(change.before), decimal(change.after))
}

/// The training figure, the held-out one and the KL, as far as there are any.
fn figures(evidence: &Evidence) -> String {
    let held_out = match (evidence.held_out, evidence.last_held_out_loss) {
        (Some(figure), _) => format!(", and {}", went(&figure)),
        (None, Some(loss)) => format!(", and the held-out loss ended at {}", decimal(loss)),
        (None, None) => String::new(),
    };
    let kl = evidence.kl.map(|kl| format!(", at a KL of {} nats", decimal(kl))).unwrap_or_default();
    format!("{}{held_out}{kl}", went(&evidence.training))
}

fn harm(evidence: &Evidence) -> Option<Verdict> {
    let (_, training) = evidence.training;
    let has_overfitted = training.is_better() && evidence.epochs > ROWS_REPEAT;
    if let Some((step, figure)) = &evidence.decline {
        let decline = format!("after step {step} {}", went(figure));
        return Some(if has_overfitted && !evidence.lately.is_worse() && !evidence.is_on_policy {
            let finding = format!("It overfitted: {decline}, while {}.", went(&evidence.training));
            let advice = format!("Train again with [[max_steps={step}]], or on more rows.");
            Verdict::new(Outcome::Overfitted, finding, advice)
        } else {
            let advice = "Train again with a lower [[learning_rate]], or use a checkpoint from before then.";
            Verdict::new(Outcome::Worsened, format!("It got worse: {decline}."), advice)
        });
    }
    let held_out = evidence.held_out.map(|(_, change)| change);
    let lags = held_out.is_some_and(|held_out| {
        let is_same_unit = held_out.scale.direction == training.scale.direction;
        is_same_unit && !held_out.is_better() && held_out.gain() + held_out.margin < training.gain() / 2.0
    });
    let held_out_is_worse = held_out.is_some_and(|held_out| held_out.is_worse());
    // Where the held-out loss began is unknown, so where the training loss began stands in, in clear cases.
    let is_far_behind = held_out.is_none()
        && training.after < training.before / 2.0
        && evidence.last_held_out_loss.is_some_and(|loss| loss > training.before + training.margin);
    if has_overfitted && (lags || held_out_is_worse || is_far_behind) {
        let finding = format!("It overfitted: {}.", figures(evidence));
        return Some(Verdict::new(Outcome::Overfitted, finding, "Train for fewer epochs, or on more rows."));
    }
    let is_worse = held_out_is_worse || training.is_worse() && !held_out.is_some_and(|held| held.is_better());
    let advice = match training.is_better() {
        true => "Check that the held-out rows are of the same kind as the training rows.",
        false => "Train again with a lower [[learning_rate]].",
    };
    is_worse.then(|| Verdict::new(Outcome::Worsened, format!("It got worse: {}.", figures(evidence)), advice))
}

fn gain(evidence: &Evidence, kl_ran_away: bool) -> Option<Verdict> {
    let (_, training) = evidence.training;
    let is_confirmed = evidence.held_out.is_some_and(|(_, held_out)| held_out.is_better());
    if !training.is_better() && !is_confirmed {
        return None;
    }
    let figures = figures(evidence);
    let is_in_doubt = evidence.held_out.is_some_and(|(_, held_out)| held_out.gain() <= 0.0);
    let may_have_memorised = !evidence.is_on_policy && evidence.epochs > ROWS_REPEAT && !is_confirmed;
    Some(if kl_ran_away {
        let finding = format!("It raised the reward, but the KL ran away: {figures}.");
        let advice = "Read the late samples before you use it, or train again with a higher [[beta]].";
        Verdict::new(Outcome::OverOptimised, finding, advice)
    } else if is_in_doubt || may_have_memorised {
        let repeated = "It saw them more than once, and may have memorised them.";
        let advice = match (is_in_doubt, evidence.held_out, evidence.last_held_out_loss) {
            (true, ..) => {
                "The held-out rows show no gain. Hold out more of them to be sure, or train on more rows."
                    .into()
            }
            (_, None, None) => format!("{repeated} {MEASURE_HELD_OUT}."),
            (_, None, Some(_)) => {
                format!("{repeated} A small [[eval_steps]] shows whether the held-out loss falls.")
            }
            (_, Some(_), _) => format!("{repeated} The held-out gain may be chance, so hold out more rows."),
        };
        Verdict::new(Outcome::Learnt, format!("It learnt its training rows: {figures}."), advice)
    } else if is_still_improving(evidence) {
        let finding = format!("It learnt, and is still improving: {figures}.");
        Verdict::new(Outcome::StillImproving, finding, "Go on with [[resume]] and a higher [[max_steps]].")
    } else {
        let advice = match evidence.kl.is_some() {
            true => "Read the late samples, and measure it against its reference with `pistar eval`.",
            false => "Try it with `pistar generate` or `pistar chat`.",
        };
        Verdict::new(Outcome::Learnt, format!("It learnt: {figures}."), advice)
    })
}

fn is_still_improving(evidence: &Evidence) -> bool {
    evidence.lately.is_better() && !evidence.held_out_has_stalled
}

fn no_gain(evidence: &Evidence, steps: usize) -> Verdict {
    let figures = figures(evidence);
    let (_, training) = evidence.training;
    if evidence.rewards_never_differed {
        let finding = format!("It had nothing to learn from: every reward was {}.", decimal(training.after));
        let advice = "Check the reward with `pistar score`, or use prompts on which it sometimes succeeds and \
                      sometimes fails.";
        return Verdict::new(Outcome::BarelyMoved, finding, advice);
    }
    let is_small = evidence.held_out.map_or(training, |(_, held_out)| held_out).is_surely_small();
    let is_unmoved = evidence.kl.map_or(is_small, |kl| kl.abs() < UNMOVED_NATS);
    if is_unmoved {
        let advice = "Raise [[learning_rate]], say tenfold, or train for more steps.";
        return Verdict::new(Outcome::BarelyMoved, format!("It barely moved: {figures}."), advice);
    }
    if is_small {
        let finding = format!("It barely moved the reward, though the model changed: {figures}.");
        let advice =
            "Take more responses in a step with [[gradient_accumulation_steps]], or lower [[learning_rate]].";
        return Verdict::new(Outcome::BarelyMoved, finding, advice);
    }
    let finding = format!("It is not clear that it learnt, as the change may be noise: {figures}.");
    let advice = if training.margin.is_infinite() {
        format!("Train for more than {}.", counted(steps, "step"))
    } else if evidence.kl.is_some() {
        "Train for more steps, or measure it on many prompts with `pistar eval`.".into()
    } else if evidence.held_out.is_some() {
        "Train for more steps, or hold out more rows.".into()
    } else if evidence.last_held_out_loss.is_some() {
        "Train for more steps, or give a small [[eval_steps]] to follow the held-out loss from early on."
            .into()
    } else if evidence.is_on_policy {
        "Train for more steps, or give [[eval_data]].".into()
    } else {
        format!("{MEASURE_HELD_OUT}, or train for more steps.")
    };
    Verdict::new(Outcome::Unclear, finding, advice)
}

/// How a reward model did at the end of its run.
struct Accuracy {
    own: f64,
    /// Of always preferring the longer response.
    longer_wins: f64,
    /// The largest difference between the two that chance could explain.
    margin: f64,
    is_held_out: bool,
}

impl Accuracy {
    fn of(record: &Record) -> Option<Self> {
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

    fn verdict(&self, evidence: &Evidence) -> Verdict {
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

#[cfg(test)]
mod tests;
