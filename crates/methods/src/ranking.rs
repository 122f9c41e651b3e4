//! Preferences among the responses to one prompt. A preference pair is the smallest case.

use crate::Sequence;

/// Each response is computed once, however many comparisons it is in. A loss is the mean over those.
#[derive(Clone, Debug, PartialEq)]
pub struct Ranking {
    pub responses: Vec<Sequence>,
    /// Never empty.
    pub comparisons: Vec<Comparison>,
}

/// Two of a ranking's responses, by their indices.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Comparison {
    pub chosen: usize,
    pub rejected: usize,
    pub preference: Preference,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Preference {
    /// A reward model should put `chosen` ahead by at least `margin`, which is usually zero.
    Chosen {
        margin: f64,
    },
    Tie,
}

impl Preference {
    /// With no margin.
    pub const CHOSEN: Self = Self::Chosen { margin: 0.0 };

    /// The probability with which `chosen` should win.
    pub fn target(self) -> f64 {
        match self {
            Self::Chosen { .. } => 1.0,
            Self::Tie => 0.5,
        }
    }

    pub fn margin(self) -> f64 {
        match self {
            Self::Chosen { margin } => margin,
            Self::Tie => 0.0,
        }
    }
}

impl Comparison {
    /// The only comparison of a pair.
    pub fn of_pair(preference: Preference) -> Self {
        Self { chosen: 0, rejected: 1, preference }
    }

    /// Every two responses, given a score for each. Equal scores are a tie.
    pub fn of_scores(scores: &[f64]) -> Vec<Self> {
        let mut comparisons = Vec::new();
        for first in 0..scores.len() {
            for second in first + 1..scores.len() {
                let (chosen, rejected) =
                    if scores[first] >= scores[second] { (first, second) } else { (second, first) };
                let preference =
                    if scores[first] == scores[second] { Preference::Tie } else { Preference::CHOSEN };
                comparisons.push(Self { chosen, rejected, preference });
            }
        }
        comparisons
    }

    /// Of a value for each response, the chosen one's and then the rejected one's.
    pub fn sides<T: Copy>(self, values: &[T]) -> [T; 2] {
        [values[self.chosen], values[self.rejected]]
    }
}

impl Ranking {
    pub fn pair(chosen: Sequence, rejected: Sequence, preference: Preference) -> Self {
        Self { responses: vec![chosen, rejected], comparisons: vec![Comparison::of_pair(preference)] }
    }

    /// The number of trained tokens in each response.
    pub fn lengths(&self) -> Vec<f64> {
        self.responses.iter().map(|response| response.trained_count() as f64).collect()
    }

    /// The number of tokens in all responses, less those that each has in common with the first.
    pub fn distinct_tokens(&self) -> usize {
        let first = self.responses[0].tokens();
        let new_tokens = |response: &Sequence| {
            let common_prefix = first.iter().zip(response.tokens()).take_while(|(a, b)| a == b).count();
            response.tokens().len() - common_prefix
        };
        first.len() + self.responses.iter().map(new_tokens).sum::<usize>()
    }

    /// The responses of several rankings, one after another.
    pub fn responses_of<'a>(rankings: &[&'a Self]) -> Vec<&'a Sequence> {
        rankings.iter().flat_map(|ranking| &ranking.responses).collect()
    }

    /// The same, as a model's groups.
    pub fn groups_of<'a>(rankings: &[&'a Self]) -> Vec<&'a [Sequence]> {
        rankings.iter().map(|ranking| &ranking.responses[..]).collect()
    }

    /// Takes a value for each of `responses_of`, and returns each ranking's.
    pub fn regroup(rankings: &[&Self], values: impl IntoIterator<Item = f64>) -> Vec<Vec<f64>> {
        let mut values = values.into_iter();
        rankings.iter().map(|ranking| values.by_ref().take(ranking.responses.len()).collect()).collect()
    }
}
