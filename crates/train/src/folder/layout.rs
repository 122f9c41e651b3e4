//! The names in a run's folder.

use super::logs::Log;

pub const RECORD: &str = "run.json";
pub const CARD: &str = "README.md";
pub const CHECKPOINTS: &str = "checkpoints";
pub const JUDGE_REPLIES: &str = "judge_replies";
pub const REPORT: &str = "report.html";
pub const TENSORBOARD: &str = "tensorboard";
/// Where a new model is written until it is whole.
pub const INCOMING: &str = ".incoming";
pub const LOCK: &str = ".lock";

/// What a run and its observers write as it goes, apart from its record.
pub fn progress_files() -> impl Iterator<Item = &'static str> {
    Log::ALL.map(Log::file).into_iter().chain([CHECKPOINTS, JUDGE_REPLIES, REPORT, TENSORBOARD])
}
