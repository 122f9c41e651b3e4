//! What a run keeps on disk: its record, logs, checkpoints and model.

pub mod card;
pub mod layout;

mod checkpoints;
mod logs;
mod migration;
mod output;
mod record;
mod samples;
mod start;
mod verdict;
mod warnings;

pub use self::checkpoints::{CheckpointState, Checkpoints, Milestone, Retention};
pub use self::logs::{Log, Logs};
pub use self::output::RunFolder;
pub use self::record::{Derived, Difference, Record, Status};
pub use self::samples::{Comparison, LoggedSample, Means, RewardDetails, evenly_spaced};
pub use self::start::{Start, StoredRun};
pub use self::verdict::Verdict;
pub use self::warnings::HealthCheck;
