//! Do a user's settings reach π*, and if not, which of them is to blame?

mod changes;
mod magnification;

use pistar_methods::{Error, Result, grpo, rft};
use serde::Serialize;

use self::magnification::kl_magnification;
use crate::{Budget, Lab, Outcome, Problem, Subject, Trainer};

/// Settings pass if they end within this many times default RLOO's distance from π*.
pub const TOLERANCE: f64 = 5.0;
/// Settings fail if they make the KL penalty this many times stronger where the rewards are equal.
pub const LARGEST_MAGNIFICATION: f64 = 2.0;
/// A KL below this is as good as zero.
const ROUNDING: f64 = 1e-6;
/// The pairs or proposals for each prompt that methods with stored data get.
pub const STORED_ROWS: usize = 100_000;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Audit {
    pub passed: bool,
    /// The greatest KL to π* that passes.
    pub limit: f64,
    /// How many times its true weight the KL penalty has where the rewards are equal.
    pub kl_magnification: f64,
    /// The β of the π* that distances are measured to. If a run adapts β, this is its initial value.
    pub beta: f64,
    /// What the language's reward was multiplied by for training. Rewards are reported without it.
    pub reward_scale: f64,
    pub settings: Outcome,
    pub rloo: Outcome,
    /// After a failure, each setting that isn't the method's default, with those to blame first.
    pub suspects: Vec<Suspect>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Suspect {
    /// Named as in messages, such as `[[kl_in]]`, for the client to spell its own way.
    pub setting: &'static str,
    /// The KL to π* with this setting reset to its default.
    pub kl_without: f64,
    /// The KL to π* with every other setting reset to its default.
    pub kl_alone: f64,
    /// True if resetting it makes the audit pass, or if it fails as the only change.
    pub to_blame: bool,
}

/// `defaults` is the same method as `settings`, with nothing changed.
pub fn audit<S: Subject>(
    lab: &Lab<S>,
    settings: Trainer,
    defaults: Trainer,
    progress: &(dyn Fn(usize) + Sync),
) -> Result<Audit> {
    let (problem, reward_scale) = rescaled(lab.problem, &settings)?;
    let settings = adapted(settings, &problem, None);
    let mut defaults = adapted(defaults, &problem, Some(problem.beta));
    // The defaults get the true bound, so that an estimated bound can be blamed like any other setting.
    if let Trainer::Rft { settings, .. } = &mut defaults {
        settings.rule = rft::Rule::rejection(None, problem.reward.upper_bound());
    }
    let rloo = grpo::Settings { beta: problem.beta, ..grpo::Settings::rloo(problem.grammar().length) };

    let responses_per_prompt =
        in_whole_groups(lab.budget.responses_per_prompt, problem.grammar().prompts, group(&settings));
    let lab = Lab { problem: &problem, budget: Budget { responses_per_prompt, ..lab.budget }, ..*lab };
    let mut outcomes = lab.compare(&[settings, Trainer::Grpo(rloo)], progress)?;
    let rloo = unscaled(outcomes.remove(1), reward_scale);
    let outcome = unscaled(outcomes.remove(0), reward_scale);
    let limit = (TOLERANCE * rloo.end.kl_to_optimum).max(ROUNDING);
    let passes = |trainer: &Trainer, outcome: &Outcome| -> Result<bool> {
        Ok(outcome.end.kl_to_optimum <= limit && kl_magnification(&lab, trainer)? <= LARGEST_MAGNIFICATION)
    };
    let passed = passes(&settings, &outcome)?;

    let changes = if passed { Vec::new() } else { changes::changes(&settings, &defaults) };
    let variants: Vec<Trainer> = changes.iter().flat_map(|change| [change.without, change.alone]).collect();
    let outcomes = lab.compare(&variants, progress)?;
    let mut suspects = Vec::new();
    for (change, [without, alone]) in changes.iter().zip(outcomes.as_chunks().0) {
        suspects.push(Suspect {
            setting: change.setting,
            kl_without: without.end.kl_to_optimum,
            kl_alone: alone.end.kl_to_optimum,
            to_blame: passes(&change.without, without)? || !passes(&change.alone, alone)?,
        });
    }
    suspects.sort_by(|a, b| b.to_blame.cmp(&a.to_blame).then(b.kl_alone.total_cmp(&a.kl_alone)));
    Ok(Audit {
        passed,
        limit,
        kl_magnification: kl_magnification(&lab, &settings)?,
        beta: problem.beta,
        reward_scale,
        settings: outcome,
        rloo,
        suspects,
    })
}

/// The problem at the user's β, with the reward scaled by the same factor so that π* stays where it was.
/// At a small β and a reward of 1, no method gets near π* in the lab's steps, and the audit would pass
/// anything. DPO keeps the lab's β: scaling its reward would only drown the labels in noise.
fn rescaled(problem: &Problem, trainer: &Trainer) -> Result<(Problem, f64)> {
    let beta = match trainer {
        Trainer::Ppo(settings) => settings.beta,
        Trainer::Grpo(settings) => settings.beta,
        Trainer::Rft { settings, .. } => settings.beta,
        Trainer::Dpo { settings, .. } => {
            // The user's β is replaced below, so it must be checked now.
            settings.check(&Budget::plan(1, 1, 0.0, 0))?;
            problem.beta
        }
        Trainer::Distill(_) => problem.beta,
        Trainer::Exact | Trainer::DpoPopulation => return Err(Error::external("this route has no settings")),
    };
    // With β = 0 there is no π*, so the distance is to the lab's.
    let beta = if beta > 0.0 && beta.is_finite() { beta } else { problem.beta };
    let scale = beta / problem.beta;
    let mut reward = problem.reward.clone();
    for value in reward.values.iter_mut().flatten() {
        *value *= scale;
    }
    Ok((Problem::new(problem.reference.clone(), reward, beta), scale))
}

/// Undoes `rescaled` in the rewards that are reported.
fn unscaled(mut outcome: Outcome, reward_scale: f64) -> Outcome {
    for point in &mut outcome.curve {
        point.position.reward /= reward_scale;
    }
    outcome.end.reward /= reward_scale;
    outcome
}

/// Replaces what belongs to the user's task, not to their method: the length limit, the reward's bound, and
/// the learning rates.
fn adapted(mut trainer: Trainer, problem: &Problem, beta: Option<f64>) -> Trainer {
    let length = problem.grammar().length;
    match &mut trainer {
        Trainer::Ppo(settings) => {
            settings.sampling.max_tokens = length;
            settings.beta = beta.unwrap_or(settings.beta);
            settings.critic_learning_rate = None;
            settings.max_step_kl = None;
        }
        Trainer::Grpo(settings) => {
            settings.sampling.max_tokens = length;
            settings.beta = beta.unwrap_or(settings.beta);
            settings.max_step_kl = None;
        }
        Trainer::Rft { settings, .. } => {
            settings.sampling.max_tokens = length;
            settings.beta = beta.unwrap_or(settings.beta);
            if let rft::Rule::KnownBound(_) = settings.rule {
                settings.rule = rft::Rule::rejection(None, problem.reward.upper_bound());
            }
        }
        Trainer::Dpo { settings, .. } => settings.beta = problem.beta,
        Trainer::Distill(settings) => settings.sampling.max_tokens = length,
        Trainer::Exact | Trainer::DpoPopulation => {}
    }
    trainer
}

/// The fewest responses to each prompt, from `least` on, that make a step of whole groups. Otherwise only the
/// user's step would be rounded up, and would have more responses than RLOO's.
fn in_whole_groups(least: usize, prompts: usize, group: usize) -> usize {
    let group = group.max(1);
    let greatest_common_divisor =
        (1..=prompts).rev().find(|&d| prompts.is_multiple_of(d) && group.is_multiple_of(d));
    least.next_multiple_of(group / greatest_common_divisor.unwrap_or(1))
}

/// The fewest responses that a step can have.
fn group(trainer: &Trainer) -> usize {
    match trainer {
        Trainer::Ppo(settings) => settings.responses_per_prompt.max(settings.minibatches),
        Trainer::Grpo(settings) => settings.group,
        Trainer::Distill(settings) => settings.responses_per_prompt,
        Trainer::Dpo { .. } | Trainer::Rft { .. } | Trainer::Exact | Trainer::DpoPopulation => 1,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_step_grows_just_enough_to_hold_whole_groups() {
        let responses = |group| 4 * super::in_whole_groups(8, 4, group);
        assert_eq!([1, 8, 20, 31, 48].map(responses), [32, 32, 40, 124, 48]);
    }
}
