//! What can go wrong in training, and the checks that settings share.

/// An error from a model, a reward or a callback. It keeps its own message, and can be downcast to its type.
pub type External = Box<dyn std::error::Error + Send + Sync>;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{problem}\nhint: {remedy}")]
    Setting { problem: String, remedy: &'static str },

    #[error("there are no rows to train on")]
    NoRows,

    #[error("the reward gave {got} values for {expected} responses")]
    RewardCount { expected: usize, got: usize },

    #[error("the reward gave {0} for a response\nhint: every reward must be a finite number")]
    RewardNotFinite(f64),

    /// The reward or the environment has failed.
    ///
    /// Every rank has this error, and no model has changed since the last whole step. So the run can be saved.
    #[error(transparent)]
    RewardFailed(Box<Self>),

    #[error(
        "no step changed the model: every update was skipped, because its loss or gradient was not finite\n\
         hint: check with `pistar score` that the starting model gives finite numbers on these rows"
    )]
    NeverUpdated,

    #[error(
        "the loss or its gradient was not finite in {steps} steps in a row, up to step {last}\n\
         hint: lower [[learning_rate]]"
    )]
    Diverged { steps: u32, last: u64 },

    #[error(
        "rejection sampling kept none of its {proposed} samples at β = {beta}: the best reward was {best}, \
         and the bound is {bound}\nhint: [[beta={suggested:.2e}]] would keep about a tenth of them"
    )]
    NothingKept { proposed: usize, beta: f64, best: f64, bound: f64, suggested: f64 },

    #[error(transparent)]
    External(#[from] External),
}

impl Error {
    pub fn external(error: impl Into<External>) -> Self {
        Self::External(error.into())
    }
}

/// Refuses a setting unless `holds`.
pub(crate) fn require(holds: bool, problem: impl Into<String>, remedy: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::Setting { problem: problem.into(), remedy }) }
}

pub(crate) fn require_positive(setting: &str, value: f64) -> Result<()> {
    require(value > 0.0 && value.is_finite(), format!("{setting} is {value}"), "give a number above 0")
}

pub(crate) fn require_not_negative(setting: &str, value: f64) -> Result<()> {
    require(
        value >= 0.0 && value.is_finite(),
        format!("{setting} is {value}"),
        "give a number that is 0 or more",
    )
}

pub(crate) fn require_fraction(setting: &str, value: f64) -> Result<()> {
    require((0.0..=1.0).contains(&value), format!("{setting} is {value}"), "give a number from 0 to 1")
}

/// The KL penalty is measured against the reference, so only β = 0 can do without one.
pub(crate) fn require_reference(has_reference: bool, beta: f64) -> Result<()> {
    require(
        has_reference || beta == 0.0,
        format!("[[beta]] is {beta}, and there is no reference model to measure the KL against"),
        "give a reference model, or use [[beta=0]]",
    )
}
