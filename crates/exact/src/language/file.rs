//! A language's JSON form.

use std::fmt;

use pistar_methods::Token;
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use crate::{Grammar, PerResponse};

const VERSION: u32 = 1;
/// A symbol is one digit or letter.
const MAX_SYMBOLS: usize = 36;
/// The time that the route over all pairs takes grows with the square of this.
const MAX_RESPONSES: usize = 4096;
const MAX_PROMPTS: usize = 16;

const EXAMPLE: &str = r#"a language looks like {"vocabulary": 5, "length": 4, "smoothing": 0.5, "prompts": [{"target": 1, "corpus": {"0312": 7}}]}"#;

#[derive(Debug, thiserror::Error)]
#[error("{problem}\nhint: {remedy}")]
pub struct LanguageError {
    problem: String,
    remedy: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a vocabulary, a length, a smoothing and prompts")]
struct LanguageFile {
    version: Option<u32>,
    vocabulary: usize,
    length: usize,
    smoothing: f64,
    #[serde(default)]
    end_token: bool,
    prompts: Vec<PromptEntry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with a target and a corpus")]
struct PromptEntry {
    target: usize,
    #[serde(deserialize_with = "every_entry")]
    corpus: Vec<(String, u32)>,
}

/// A map would keep only the last count of a response that is listed twice.
fn every_entry<'de, D: Deserializer<'de>>(object: D) -> Result<Vec<(String, u32)>, D::Error> {
    struct Entries;

    impl<'de> Visitor<'de> for Entries {
        type Value = Vec<(String, u32)>;

        fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
            formatter.write_str("an object of responses and their counts")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| map.next_entry().transpose()).collect()
        }
    }

    object.deserialize_map(Entries)
}

fn refuse<T>(problem: impl Into<String>, remedy: impl Into<String>) -> Result<T, LanguageError> {
    Err(LanguageError { problem: problem.into(), remedy: remedy.into() })
}

/// What a language's file says, once it has been checked.
pub(super) struct Contents {
    pub grammar: Grammar,
    pub targets: Vec<usize>,
    pub counts: PerResponse,
    pub smoothing: f64,
}

pub(super) fn parse(text: &str) -> Result<Contents, LanguageError> {
    let file: LanguageFile =
        serde_json::from_str(text).or_else(|error| refuse(error.to_string(), EXAMPLE))?;
    let grammar = file.grammar()?;
    if file.smoothing < 0.0 {
        return refuse(format!("the smoothing is {}", file.smoothing), "give 0 or more; 0.5 is usual");
    }
    let mut counts = Vec::new();
    for (number, prompt) in (1..).zip(&file.prompts) {
        match prompt.counts(grammar) {
            Ok(of_prompt) => counts.push(of_prompt),
            Err(error) => return refuse(format!("prompt {number}: {}", error.problem), error.remedy),
        }
    }
    let targets = file.prompts.iter().map(|prompt| prompt.target).collect();
    Ok(Contents { grammar, targets, counts, smoothing: file.smoothing })
}

impl LanguageFile {
    fn grammar(&self) -> Result<Grammar, LanguageError> {
        let Self { vocabulary: symbols, length, end_token: has_end_token, .. } = *self;
        let grammar =
            Grammar { prompts: self.prompts.len(), symbols, length, has_end_token, tool_after: None };
        if let Some(version) = self.version.filter(|&version| version != VERSION) {
            return refuse(
                format!("the file has version {version}"),
                format!("this pistar reads version {VERSION}"),
            );
        }
        if symbols < 2 || length == 0 {
            return refuse(
                format!("a vocabulary of {symbols} and a length of {length} leave nothing to choose"),
                "give a vocabulary of 2 or more and a length of 1 or more",
            );
        }
        // In floating point first, where the count can't overflow.
        if (symbols as f64).powf(length as f64) > MAX_RESPONSES as f64 || grammar.responses() > MAX_RESPONSES
        {
            return refuse(
                format!(
                    "a vocabulary of {symbols} and a length of {length} make too many responses to enumerate"
                ),
                format!(
                    "lower either until a prompt has at most {MAX_RESPONSES} responses; 5 and 4 make 625"
                ),
            );
        }
        if symbols > MAX_SYMBOLS {
            return refuse(
                format!("the vocabulary is {symbols}, and a symbol is written as one of 0–9 and a–z"),
                format!("give a vocabulary of at most {MAX_SYMBOLS}"),
            );
        }
        if !(1..=MAX_PROMPTS).contains(&grammar.prompts) {
            return refuse(
                format!("the language has {} prompts", grammar.prompts),
                format!("give from 1 to {MAX_PROMPTS}, few enough to enumerate"),
            );
        }
        Ok(grammar)
    }
}

impl PromptEntry {
    fn counts(&self, grammar: Grammar) -> Result<Vec<f64>, LanguageError> {
        let last = grammar.symbols - 1;
        if self.target > last {
            return refuse(
                format!("no sum modulo {} is the target, {}", grammar.symbols, self.target),
                format!("give a target from 0 to {last}"),
            );
        }
        let mut counts = vec![0.0; grammar.responses()];
        for (text, count) in &self.corpus {
            let digits = text.chars().map(|character| character.to_digit(grammar.symbols as u32));
            let Some(symbols) = digits.collect::<Option<Vec<Token>>>() else {
                return refuse(
                    format!("the response {text:?} has a character that is not in the vocabulary"),
                    format!(
                        "write each symbol as one character, from 0 to {}",
                        grammar.spell(&[last as Token])
                    ),
                );
            };
            let Some(response) = grammar.response_number(&symbols) else {
                return refuse(
                    format!(
                        "the response {text:?} has {} symbols, and the length is {}",
                        symbols.len(),
                        grammar.length
                    ),
                    r#"no response is longer than the length, and shorter ones need "end_token": true"#,
                );
            };
            counts[response] += f64::from(*count);
        }
        if counts.iter().all(|&count| count == 0.0) {
            return refuse("the corpus is empty", "give at least one response a count above 0");
        }
        Ok(counts)
    }
}
