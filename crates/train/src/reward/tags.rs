//! Rewards for writing reasoning and an answer between tags, as recipes for reasoning models name them.

use std::sync::LazyLock;

use anyhow::Result;
use regex::Regex;

use super::completion::Completion;
use super::context::RewardContext;
use super::function::RewardFunction;

/// Each with the line breaks that must surround it.
const TAGS: [&str; 4] = ["<think>\n", "\n</think>\n", "\n<answer>\n", "\n</answer>"];

#[derive(Clone, Copy)]
pub enum TagRule {
    /// 1 if the response opens with `<think>`, has no second one, and closes it.
    ThinkFormat,
    /// 1 if it opens with a block of reasoning and then one with the answer, with each tag on a line of its own.
    ThinkAnswerFormat,
    /// A quarter for each of those four tags that it has exactly once.
    TagCount,
}

impl TagRule {
    pub fn named(name: &str) -> Option<Self> {
        [Self::ThinkFormat, Self::ThinkAnswerFormat, Self::TagCount]
            .into_iter()
            .find(|rule| rule.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::ThinkFormat => "think_format",
            Self::ThinkAnswerFormat => "think_answer_format",
            Self::TagCount => "tag_count",
        }
    }

    pub fn reward(self, response: &str) -> f64 {
        static TWO_BLOCKS: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?s)\A<think>\n.*\n</think>\n<answer>\n.*\n</answer>(\n|\z)").expect("it is valid")
        });
        let closes_once_opened = |rest: &str| !rest.contains("<think>") && rest.contains("</think>");
        match self {
            Self::ThinkFormat => response.strip_prefix("<think>").is_some_and(closes_once_opened).into(),
            Self::ThinkAnswerFormat => TWO_BLOCKS.is_match(response).into(),
            Self::TagCount => {
                TAGS.iter().filter(|&&tag| response.matches(tag).count() == 1).count() as f64 / 4.0
            }
        }
    }
}

impl RewardFunction for TagRule {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        Ok(completions.iter().map(|completion| Some(self.reward(&completion.text))).collect())
    }

    fn label(&self) -> String {
        self.name().into()
    }
}

#[cfg(test)]
mod tests {
    use super::TagRule::*;

    #[test]
    fn each_rule_pays_what_its_namesake_does() {
        for (response, expected) in [
            ("<think>\na\n</think>\n<answer>\nb\n</answer>", [1.0, 1.0, 1.0]),
            ("<think>\na\n</think>\n<answer>\nb\n</answer>\nmore", [1.0, 1.0, 1.0]),
            ("<think>\na\n</think>\n<answer>\nb\n</answer> more", [1.0, 0.0, 1.0]),
            ("<think>a</think> b", [1.0, 0.0, 0.0]),
            (" <think>\na\n</think>\nb", [0.0, 0.0, 0.5]),
            ("<think>\n<think>\na\n</think>\n", [0.0, 0.0, 0.25]),
            ("<think>\nnever closed", [0.0, 0.0, 0.25]),
        ] {
            let rewards = [ThinkFormat, ThinkAnswerFormat, TagCount].map(|rule| rule.reward(response));
            assert_eq!(rewards, expected, "{response:?}");
        }
    }
}
