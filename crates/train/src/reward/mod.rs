//! Rewards. Every kind is a [`RewardFunction`], and a run is paid the weighted sum of some.

mod answer;
mod assessment;
mod channel;
mod classifier;
mod completion;
mod context;
mod environment;
mod fingerprint;
mod function;
mod http;
mod judge;
mod python;
mod remote;
mod rules;
mod set;
mod sum;
mod tags;

pub use self::answer::AnswerCheck;
pub use self::assessment::assessment_json;
pub use self::channel::{RewardChannel, RewardLog};
pub use self::classifier::RewardClassifier;
pub use self::completion::{Completion, PolicyView};
pub use self::context::{Extra, LoggedMetrics, RewardContext, TrainerState};
pub use self::function::{RewardFunction, SuppliedRewards};
pub use self::judge::{Judge, ReplyStore};
pub use self::python::PythonFunction;
pub use self::set::{DeclaredRewards, RewardKind, RewardSet, RewardSources, lower_bound, upper_bound};
pub use self::sum::{Scores, WeightedReward, WeightedSum};
pub use self::tags::TagRule;
