//! What the page asks of the server.

use serde::{Deserialize, Serialize};

#[derive(Deserialize)]
pub struct Request {
    pub tab: String,
    /// Rises with each of a tab's requests. One that comes again, or after a later one, changes nothing.
    pub sequence: Option<u64>,
    /// Absent for the server's own.
    pub labeller: Option<String>,
    /// The id of the pair that the action is about.
    pub pair: Option<String>,
    /// The id of a pair to show next, in place of one that is waiting.
    pub show: Option<String>,
    /// The action is taken only while this is the labeller's choice for the pair.
    pub replacing: Option<Choice>,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Deserialize)]
#[serde(tag = "action", rename_all = "snake_case")]
pub enum Action {
    Next,
    Left,
    Right,
    Tie,
    /// A rank for each response, in the order that is shown. 1 is the best.
    Rank {
        ranks: Vec<usize>,
    },
    Skip,
    /// Takes back the choice for `pair`.
    Withdraw,
    /// Takes back the tab's last choice since the server started. The page uses `Withdraw`, which outlasts a restart.
    Undo,
    /// Makes all skipped pairs wait again.
    Unskip,
    /// Ends with fewer labels than were wanted, once no pair is waiting.
    Finish,
    /// Lists the labeller's choices, the latest first.
    History {
        offset: usize,
    },
}

#[derive(Clone, Serialize, Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
pub enum Choice {
    Ranks(Vec<u64>),
    Skipped,
    /// A label whose texts have been changed in the file.
    Edited,
}
