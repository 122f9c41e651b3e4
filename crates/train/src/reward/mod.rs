//! Rewards. Every kind is a [`RewardFunction`], and a run is paid the weighted sum of some.

mod answer;
mod assessment;
mod classifier;
mod function;
mod python;
mod remote;
mod rules;
mod set;
mod sum;

pub use self::assessment::assessment_json;
pub use self::classifier::RewardModel;
pub use self::function::{Completion, PolicyView, RewardFunction, SuppliedRewards};
pub use self::set::{DeclaredRewards, RewardSet, Source, upper_bound};
pub use self::sum::{Term, WeightedSum};
