//! Post-training methods, written against a few model traits. Internal to pistar: this API may change.
//!
//! A method is two choices: where the sequences come from, and what weight each token's log-probability
//! gets. There are no tensors, text or files here, so the code that trains a transformer also trains a
//! lookup table, where the optimum is known exactly.

pub mod advantage;
pub mod distance;
pub mod distill;
pub mod dpo;
pub mod evaluation;
pub mod grpo;
pub mod kto;
pub mod loss;
pub mod packing;
pub mod ppo;
pub mod reward_model;
pub mod rft;
pub mod sft;

mod actor;
mod aim;
mod environment;
mod error;
mod kl_control;
mod model;
mod optimizer;
mod order;
mod plan;
mod random;
mod ranking;
mod ranks;
mod reward;
mod reward_scale;
mod rollout;
mod schedule;
mod sequence;
mod statistics;
mod steering;
mod step;
mod surrogate;
mod train;
mod trajectory;

pub use actor::Actor;
pub use aim::{Aim, Departure, Target};
pub use environment::{Environment, Episodes, Player, SingleTurn, play_unchanged};
pub use error::{Error, External, Result};
pub use kl_control::{AdaptiveKl, KlHistory};
pub use model::{
    Critic, GroupLoss, LanguageModel, Learner, PerToken, Place, Policy, SampleRequest, Sampling, Scorer,
    Student, TokenLoss, TokenScore, TotalsLoss,
};
pub use optimizer::{Optimizer, Update};
pub use plan::{Length, Plan};
pub use random::{Purpose, RandomKey, Uniforms};
pub use ranking::{Comparison, Preference, Ranking};
pub use ranks::{Ranks, Solo};
pub use reward::{Reward, Rewards};
pub use reward_scale::RewardScale;
pub use schedule::{Decay, Schedule};
pub use sequence::{Prompt, Rated, Sequence, Token};
pub use statistics::{Moments, largest, t_quantile};
pub use steering::Steering;
pub use step::{Sample, Step, StepReport};
pub use train::{Algorithm, Callbacks, RunState, evaluate, train};
pub use trajectory::{Response, Trajectory, Turn};
