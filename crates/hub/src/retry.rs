//! Which failures of a request pass, and how long to wait before trying again.

use std::io::{self, ErrorKind};
use std::thread;
use std::time::Duration;

use crate::progress::{Download, Listener};

const MOST_RETRIES: u32 = 5;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(8);
/// A server that asks for more than this is taken to have refused.
const LONGEST_REQUESTED_WAIT: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error("http status: {status}")]
    Status { status: u16, retry_after: Option<Duration> },
    #[error(transparent)]
    Request(#[from] ureq::Error),
    #[error("the transfer broke off ({0})")]
    BrokenOff(io::Error),
    #[error("what arrived doesn't match the hash or size that the hub gave")]
    Corrupt,
    #[error(transparent)]
    Disk(#[from] io::Error),
}

impl Failure {
    /// A host that can't be found or refuses to connect is more likely misnamed, and is reported at once.
    fn is_transient(&self) -> bool {
        match self {
            Self::Status { status, .. } => matches!(status, 408 | 429 | 500..=599),
            Self::Request(ureq::Error::Timeout(phase)) => {
                !matches!(phase, ureq::Timeout::Resolve | ureq::Timeout::Connect)
            }
            Self::Request(ureq::Error::Io(cause)) => matches!(
                cause.kind(),
                ErrorKind::ConnectionReset
                    | ErrorKind::ConnectionAborted
                    | ErrorKind::BrokenPipe
                    | ErrorKind::UnexpectedEof
            ),
            Self::BrokenOff(_) => true,
            Self::Request(_) | Self::Corrupt | Self::Disk(_) => false,
        }
    }
}

/// Repeats `attempt` with exponential back-off, or after as long as the server asks.
pub(crate) fn with_retries<T>(
    subject: &str,
    listener: Listener,
    mut attempt: impl FnMut() -> Result<T, Failure>,
) -> Result<T, Failure> {
    let mut retries = 0;
    loop {
        let failure = match attempt() {
            Err(failure) if failure.is_transient() && retries < MOST_RETRIES => failure,
            outcome => return outcome,
        };
        let wait = match failure {
            Failure::Status { retry_after: Some(wait), .. } => wait,
            _ => LONGEST_WAIT.min(FIRST_WAIT * 2_u32.pow(retries)),
        };
        if wait > LONGEST_REQUESTED_WAIT {
            return Err(failure);
        }
        listener(Download::Warning(format!("{subject}: {failure}; trying again in {} s", wait.as_secs())));
        thread::sleep(wait);
        retries += 1;
    }
}
