//! What a run converges to with its settings, and the sentence that tells the user so.

use std::fmt;

#[derive(Clone, Debug, PartialEq)]
pub struct Aim {
    pub target: Target,
    /// Why the run ends somewhere else. Empty when it aims at the target.
    pub departures: Vec<Departure>,
}

/// What a method is designed to converge to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Target {
    Demonstrations,
    Preferences,
    Optimum { beta: f64 },
    OptimumAtKl { kl: f64 },
    Teacher,
}

/// A setting that makes a run converge to something other than its target.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Departure {
    NoKl,
    KlInLossK2,
    KlInLossK3,
    Discount { gamma: f64 },
    Temperature(f64),
    EndPenalty,
    Pretraining,
    Ipo,
    ApoZero,
    LabelSmoothing,
    SftTerm,
    Kto,
    Centering,
    MaskedTruncation,
    EntropyBonus,
    BestOfN,
    EstimatedBound,
}

impl Aim {
    pub fn at(target: Target) -> Self {
        Self { target, departures: Vec::new() }
    }

    pub(crate) fn departs_if(mut self, applies: bool, departure: Departure) -> Self {
        if applies {
            self.departures.push(departure);
        }
        self
    }

    pub(crate) fn at_temperature(self, temperature: f64) -> Self {
        self.departs_if(temperature != 1.0, Departure::Temperature(temperature))
    }
}

impl fmt::Display for Aim {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.departures.is_empty() {
            return write!(f, "aims at {}", self.target);
        }
        match self.target {
            Target::Optimum { beta: 0.0 } => write!(f, "aims elsewhere than π*:")?,
            target => write!(f, "aims elsewhere than {target}:")?,
        }
        for departure in &self.departures {
            write!(f, "\n  - {departure}")?;
        }
        Ok(())
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Demonstrations => write!(f, "the distribution of the demonstrations"),
            Self::Preferences => write!(f, "the Bradley–Terry reward that explains the preferences"),
            Self::Optimum { beta } => write!(f, "π* at β = {beta}"),
            Self::OptimumAtKl { kl } => write!(f, "π* at the β that gives a KL of {kl} nats"),
            Self::Teacher => write!(f, "the teacher"),
        }
    }
}

impl fmt::Display for Departure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Discount { gamma } => {
                return write!(f, "[[gamma={gamma}]] makes later rewards count for less");
            }
            Self::Temperature(temperature) => {
                return write!(
                    f,
                    "[[temperature={temperature}]] trains the model as sampled at that temperature"
                );
            }
            Self::NoKl => "[[beta=0]] leaves nothing to hold the policy near the reference",
            Self::KlInLossK2 => "[[kl_in=loss]] ignores what a token does to the KL of the tokens after it",
            Self::KlInLossK3 => {
                "[[kl_in=loss]] with k3 follows the gradient of the forward KL, not the reverse"
            }
            Self::EndPenalty => "[[missing_eos_penalty]] changes the reward",
            Self::Pretraining => "[[ptx_data]] adds a pull towards the pretraining text",
            Self::Ipo => "[[loss_type=ipo]] aims at win rates, not at Bradley–Terry rewards",
            Self::ApoZero => "[[loss_type=apo_zero]] pushes each side away from the reference, without limit",
            Self::LabelSmoothing => "[[label_smoothing]] shrinks the preferences towards even odds",
            Self::SftTerm => "[[sft_weight]] adds a pull towards the chosen responses",
            Self::Kto => "KTO pushes each response to its label's side of the reference, without limit",
            Self::Centering => {
                "[[center_rewards_coefficient]] adds a pull of each pair's scores towards zero"
            }
            Self::MaskedTruncation => {
                "[[mask_truncated_completions]] leaves nothing to hold truncated responses near π*"
            }
            Self::EntropyBonus => "[[entropy_coef]] adds a pull towards more even choices of tokens",
            Self::BestOfN => "[[best_of_n]] keeps each prompt's best sample, whatever β is",
            Self::EstimatedBound => {
                "with no [[reward_max]], each prompt's best sample stands in for the largest reward, \
                 which only approximates π*"
            }
        })
    }
}
