//! What a row is wanted as.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Demonstration,
    Pair,
    Rated,
    Prompt,
}

impl Purpose {
    pub(crate) fn shapes(self) -> &'static str {
        match self {
            Self::Demonstration => {
                "`prompt` and `completion`, `messages`, `text`, `conversations`, or `instruction` and `output`"
            }
            Self::Pair => {
                "`chosen` and `rejected`, with or without `prompt`, or `prompt`, `responses` and `scores`"
            }
            Self::Rated => "`prompt`, `completion` and `label`, or `chosen` and `rejected`",
            Self::Prompt => "`prompt` or `messages`, `conversations` or `instruction`",
        }
    }
}

impl fmt::Display for Purpose {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Demonstration => "a demonstration",
            Self::Pair => "a preference pair",
            Self::Rated => "a response that is marked good or bad",
            Self::Prompt => "a prompt",
        })
    }
}
