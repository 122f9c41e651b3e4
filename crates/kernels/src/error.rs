//! What can go wrong on a back end.

pub(crate) mod cuda;

use crate::instructions::Instructions;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "out of memory while asking for {} MB more\nhint: lower [[token_budget]] or [[max_length]], or use a smaller model",
        bytes >> 20
    )]
    OutOfMemory { bytes: usize },

    #[error("this processor has no {0} instructions")]
    NoInstructions(Instructions),

    #[error(transparent)]
    Cuda(#[from] cuda::Error),
}
