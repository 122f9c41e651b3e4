//! What a policy did after a prompt: turns of its own tokens, and of the environment's.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Prompt, Sequence, Token};

/// The tokens that a policy sampled in one turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Response {
    /// Includes the end token, if the model chose one.
    pub tokens: Vec<Token>,
    /// The sampler's log-probability of each token, at the sampling temperature.
    pub log_probs: Vec<f64>,
    /// False if the length limit cut the response short.
    pub ended: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Turn {
    Policy(Response),
    /// Tokens that the policy reads but didn't choose, such as a tool's result. They are never trained.
    Environment(Vec<Token>),
}

/// A prompt and the turns that followed it.
#[derive(Clone, Debug, PartialEq)]
pub struct Trajectory {
    pub prompt: Prompt,
    pub turns: Vec<Turn>,
    /// The environment's own account of the episode. Methods only pass it on.
    pub record: Option<String>,
}

impl Response {
    /// An episode's first turn, which is the policy's.
    pub fn first_of(turns: Vec<Turn>) -> Self {
        match turns.into_iter().next() {
            Some(Turn::Policy(response)) => response,
            _ => Self::default(),
        }
    }
}

impl Turn {
    fn tokens(&self) -> &[Token] {
        match self {
            Self::Policy(response) => &response.tokens,
            Self::Environment(tokens) => tokens,
        }
    }
}

impl Trajectory {
    pub fn single_turn(prompt: Prompt, response: Response) -> Self {
        Self { prompt, turns: vec![Turn::Policy(response)], record: None }
    }

    /// The prompt and all turns as one sequence, in which only the policy's tokens are trained.
    pub fn sequence(&self) -> Sequence {
        let mut tokens = self.prompt.tokens.clone();
        let mut trained = Vec::new();
        for turn in &self.turns {
            let start = tokens.len();
            tokens.extend(turn.tokens());
            if let Turn::Policy(_) = turn {
                trained.push(start..tokens.len());
            }
        }
        Sequence::new(tokens, trained)
    }

    /// Every token after the prompt, including the environment's.
    pub fn tokens(&self) -> Vec<Token> {
        self.turns.iter().flat_map(Turn::tokens).copied().collect()
    }

    /// The tokens that the policy chose.
    pub fn policy_tokens(&self) -> Vec<Token> {
        self.responses().flat_map(|response| &response.tokens).copied().collect()
    }

    /// The sampler's log-probability of each of the policy's tokens.
    pub fn log_probs(&self) -> Vec<f64> {
        self.responses().flat_map(|response| &response.log_probs).copied().collect()
    }

    /// Whether the policy ended its last turn itself, before the length limit could cut it.
    pub fn ended(&self) -> bool {
        self.responses().last().is_some_and(|response| response.ended)
    }

    fn responses(&self) -> impl Iterator<Item = &Response> {
        self.turns.iter().filter_map(|turn| match turn {
            Turn::Policy(response) => Some(response),
            Turn::Environment(_) => None,
        })
    }
}

/// A trajectory in a checkpoint's JSON. Format 1 stores a single turn as `response`; any other has `turns`.
///
/// Ranks exchange a plain tuple instead, because their binary format can't leave a field out.
#[derive(Serialize, Deserialize)]
struct StoredTrajectory {
    prompt: Prompt,
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<Response>,
    #[serde(skip_serializing_if = "Option::is_none")]
    turns: Option<Vec<Turn>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    record: Option<String>,
}

impl Serialize for Trajectory {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if !serializer.is_human_readable() {
            return (&self.prompt, &self.turns, &self.record).serialize(serializer);
        }
        let prompt = self.prompt.clone();
        let record = self.record.clone();
        let stored = match self.turns.as_slice() {
            [Turn::Policy(response)] => {
                StoredTrajectory { prompt, response: Some(response.clone()), turns: None, record }
            }
            turns => StoredTrajectory { prompt, response: None, turns: Some(turns.to_vec()), record },
        };
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Trajectory {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        if !deserializer.is_human_readable() {
            let (prompt, turns, record) = Deserialize::deserialize(deserializer)?;
            return Ok(Self { prompt, turns, record });
        }
        let StoredTrajectory { prompt, response, turns, record } =
            StoredTrajectory::deserialize(deserializer)?;
        match (response, turns) {
            (Some(response), None) => Ok(Self { record, ..Self::single_turn(prompt, response) }),
            (None, Some(turns)) => Ok(Self { prompt, turns, record }),
            _ => Err(D::Error::custom("a trajectory needs exactly one of `response` and `turns`")),
        }
    }
}
