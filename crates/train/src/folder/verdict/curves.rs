//! The verdict that a run's curves support.

use super::evidence::{Evidence, Figure};
use super::outcome::{Outcome, Verdict};
use crate::wording::{counted, decimal};

/// A policy within this KL of its reference, in nats per response, is nearly the same model.
const UNMOVED_NATS: f64 = 0.1;
/// Past this many epochs, a falling training loss may be memorisation.
pub const ROWS_REPEAT: f64 = 1.1;
const MEASURE_HELD_OUT: &str = "Give [[eval_data]] and [[eval_steps]], which measure the same rows each time";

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

pub fn harm(evidence: &Evidence) -> Option<Verdict> {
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

pub fn gain(evidence: &Evidence, kl_ran_away: bool) -> Option<Verdict> {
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

pub fn is_still_improving(evidence: &Evidence) -> bool {
    evidence.lately.is_better() && !evidence.held_out_has_stalled
}

pub fn no_gain(evidence: &Evidence, steps: usize) -> Verdict {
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
