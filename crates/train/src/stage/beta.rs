//! Chooses β from the reward's scale, or checks the user's β against it.

use anyhow::Result;
use pistar_methods::{Actor, AdaptiveKl, Prompt, Reward, RewardScale};

use crate::config::{Kl, Objective};
use crate::events::Event;
use crate::reward::{RewardSet, upper_bound};
use crate::run::Run;
use crate::wording::{rounded, two_digits};

/// For a reward of 0 or 1. π* then nearly always earns it, and is no further from the reference than that takes.
pub const DEFAULT_BETA: f64 = 0.05;
/// The reward's standard deviation, divided by the β that is chosen for it.
const CHOSEN_RATIO: f64 = 4.0;
/// In nats per response. How far one β takes a policy differs a great deal between reward models, even those of two
/// seeds, and it is the distance that decides whether their scores still mean something.
const USUAL_TARGET_KL: f64 = 6.5;
/// A reward model's scores level off among good responses, so a target needs only this share of the β that normally
/// distributed rewards would.
const LEARNT_SHARE: f64 = 0.6;
/// Above this ratio, π* is taken to lie where a reward model's scores mean little.
const TRUSTED_RATIO: f64 = 10.0;
const SAMPLES_TO_CHOOSE: usize = 128;
const SAMPLES_TO_CHECK: usize = 32;

#[derive(Clone, Copy)]
pub enum BetaChoice {
    /// Given by the user, or kept from the run's start.
    Given(f64),
    /// The same, where the reward is learnt and so can be optimised too hard.
    ToCheck(f64),
    /// The rewards are rules that give 0 or 1.
    Usual,
    ToMeasure {
        target_kl: Option<f64>,
        /// A learnt reward's β is steered, to the usual target unless the user has given one.
        is_steered: bool,
    },
}

pub struct SettledBeta {
    /// With a controller, only the first step's.
    pub beta: f64,
    /// Set where pistar has chosen a target, and not where the user has.
    pub controller: Option<AdaptiveKl>,
}

impl BetaChoice {
    /// `kl` is for a method that can steer β.
    pub fn new(objective: &Objective, kl: Option<&Kl>, rewards: &RewardSet) -> Result<Self> {
        let target_kl = kl.and_then(|kl| kl.target_kl);
        let is_learnt = rewards.models().next().is_some();
        let is_weighted = objective.rewards.weights()?.iter().any(|&weight| weight != 1.0);
        let is_zero_or_one = upper_bound(&objective.rewards, &objective.turns)?.is_some() && !is_weighted;
        Ok(match (objective.beta, target_kl) {
            (Some(beta), None) if is_learnt && beta > 0.0 => Self::ToCheck(beta),
            (Some(beta), _) => Self::Given(beta),
            (None, None) if is_zero_or_one => Self::Usual,
            (None, _) => {
                let can_steer = kl.is_some_and(|kl| target_kl.is_some() || kl.kl_horizon.is_none());
                Self::ToMeasure { target_kl, is_steered: is_learnt && can_steer }
            }
        })
    }

    pub fn unchecked(self) -> Self {
        if let Self::ToCheck(beta) = self { Self::Given(beta) } else { self }
    }

    /// The run's β, which is the same on every rank. `actor` is the reference, which is sampled only before the first step.
    pub fn settle(
        self,
        run: &mut Run,
        actor: Actor,
        reward: &dyn Reward,
        prompts: &[Prompt],
    ) -> Result<SettledBeta> {
        let fixed = |beta| Ok(SettledBeta { beta, controller: None });
        let measure = |samples: usize| -> Result<RewardScale> {
            let text = "measuring the reward's scale";
            let total = samples as u64;
            let report = |done| run.observers.emit(Event::Progress { unit: "samples", done, total, text });
            report(0);
            let scale = RewardScale::measure(actor, reward, prompts, samples, run.seed(), run.ranks);
            report(if scale.is_ok() { total } else { 0 });
            run.observers.emit(Event::ProgressEnded);
            let scale = scale?;
            // What the rewards logged of these samples belongs to no step.
            run.take_reward_log()?;
            Ok(scale)
        };
        let (beta, reason) = match self {
            Self::Given(beta) => return fixed(beta),
            // No held-out metric depends on β.
            _ if run.only_evaluates() => return fixed(DEFAULT_BETA),
            Self::ToCheck(beta) => {
                if !run.has_taken_steps()
                    && let Some(warning) = distrust(beta, measure(SAMPLES_TO_CHECK)?.standard_deviation())
                {
                    run.warn_for_the_record(warning)?;
                }
                return fixed(beta);
            }
            Self::Usual => (DEFAULT_BETA, "which suits a reward of 0 or 1".into()),
            Self::ToMeasure { target_kl, is_steered } => {
                let target_kl = target_kl.or(is_steered.then_some(USUAL_TARGET_KL));
                choose(&measure(SAMPLES_TO_CHOOSE)?, target_kl, if is_steered { LEARNT_SHARE } else { 1.0 })
            }
        };
        run.observers.note("beta", format_args!("{}, {reason}", two_digits(beta)));
        let controller = matches!(self, Self::ToMeasure { target_kl: None, is_steered: true })
            .then_some(AdaptiveKl { target: USUAL_TARGET_KL, horizon: None });
        let mut chosen = vec![("beta", beta)];
        if let Some(AdaptiveKl { target, .. }) = controller {
            let text = format_args!(
                "{target} nats a response, within which a reward model is usually right; [[target_kl]] sets another, and [[beta]] keeps β fixed"
            );
            run.observers.note("target", text);
            chosen.push(("target_kl", target));
        }
        run.store_settings(&chosen)?;
        Ok(SettledBeta { beta, controller })
    }
}

/// β, and the reason for it. With a target, it is `share` of the estimate.
fn choose(scale: &RewardScale, target_kl: Option<f64>, share: f64) -> (f64, String) {
    let samples = format!("{SAMPLES_TO_CHOOSE} samples of the reference");
    let deviation = scale.standard_deviation();
    match target_kl {
        _ if deviation == 0.0 => (
            DEFAULT_BETA,
            format!("a guess, because in {samples} the responses to a prompt all got the same reward"),
        ),
        Some(kl) => (
            rounded(share * scale.beta_for(kl)),
            format!("to start with: by the rewards of {samples}, π* is then near the [[target_kl]]"),
        ),
        None if scale.is_zero_or_one() => {
            (DEFAULT_BETA, format!("which suits a reward of 0 or 1, as it was in {samples}"))
        }
        None => (
            rounded(deviation / CHOSEN_RATIO),
            format!(
                "which is 1/{CHOSEN_RATIO} of the reward's standard deviation among the responses to a prompt \
                 ({} in {samples})",
                two_digits(deviation)
            ),
        ),
    }
}

/// A warning, if `beta` is too small for a learnt reward with this standard deviation.
fn distrust(beta: f64, deviation: f64) -> Option<String> {
    (deviation > TRUSTED_RATIO * beta).then(|| {
        format!(
            "[[beta={beta}]] is small for this reward, whose standard deviation is {}. π* lies far from any text \
             that the reward model knows, so the policy may collapse if it trains for long. Give a β near {}, \
             leave out [[beta]], or give [[target_kl]].",
            two_digits(deviation),
            two_digits(deviation / CHOSEN_RATIO)
        )
    })
}
