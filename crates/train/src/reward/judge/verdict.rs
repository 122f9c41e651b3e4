//! Reading a verdict out of a judge's reply. Where a reply could mean two things, it has none.

use anyhow::{Context, Result, bail, ensure};
use regex::Regex;

use super::chat::Reply;
use super::file::JudgeFile;

const NUMBER: &str = r"-?\d+(?:\.\d+)?";
/// What may stand between a label and its verdict, or around a verdict.
const MARKUP: &str = r#"[\s*_`"'(\[{]*"#;

/// The verdicts that a judge may give, and how to find one.
pub struct Verdicts {
    range: Range,
    /// Those that announce themselves. The last counts, since a judge that reasons gives its verdict last.
    labelled: Regex,
    /// One that stands by itself at the start of a reply.
    leading: Regex,
    any: Regex,
}

enum Range {
    Scale { lowest: f64, highest: f64 },
    Words(Vec<(String, f64)>),
}

impl Verdicts {
    /// A comparison's reward is the share of the win that goes to the first response.
    pub fn of(file: &JudgeFile, compares: bool) -> Result<Self> {
        let range = match (&file.scale[..], &file.verdicts) {
            ([], None) if compares => Range::Words(
                [("A", 1.0), ("B", 0.0), ("tie", 0.5)].map(|(word, share)| (word.into(), share)).into(),
            ),
            ([], None) => Range::Scale { lowest: 0.0, highest: 10.0 },
            ([], Some(words)) => {
                let entry =
                    |(word, reward): (&String, &serde_json::Value)| Some((word.clone(), reward.as_f64()?));
                let words: Option<Vec<_>> = words.iter().map(entry).collect();
                let is_usable = |(word, share): &(String, f64)| {
                    !word.trim().is_empty() && (!compares || (0.0..=1.0).contains(share))
                };
                Range::Words(words.filter(|words| words.len() > 1 && words.iter().all(is_usable)).context(
                    "`verdicts` needs two words or more, each with a number\n\
                     hint: write {\"yes\": 1, \"no\": 0}; in a comparison, 1 is a win for {response_a} and 0 a loss",
                )?)
            }
            (_, Some(_)) => bail!("there are both `scale` and `verdicts`\nhint: remove one of them"),
            (&[lowest, highest], None) if lowest < highest => {
                ensure!(
                    !compares,
                    "a judge that compares answers A or B, and has no `scale`\nhint: remove it"
                );
                Range::Scale { lowest, highest }
            }
            _ => bail!("`scale` needs the lowest score and the highest\nhint: write it as [1, 10]"),
        };
        Self::within(range)
    }

    fn within(range: Range) -> Result<Self> {
        let verdict = match &range {
            Range::Scale { .. } => format!(r"(?<verdict>{NUMBER})(?:\s*(?:/|out of)\s*(?<top>{NUMBER}))?"),
            Range::Words(words) => {
                // "A" is a verdict, and "a" is not.
                let pattern = |(word, _): &(String, f64)| match word.len() {
                    1 => format!("(?-i:{})", regex::escape(word)),
                    _ => regex::escape(word),
                };
                let mut words = Vec::from_iter(words.iter().map(pattern));
                words.sort_by_key(|word| std::cmp::Reverse(word.len()));
                format!(
                    r"(?:(?:response|answer|assistant) )?\b{{start-half}}(?<verdict>{})\b{{end-half}}",
                    words.join("|")
                )
            }
        };
        let label =
            r#"(?:\b(?:score|rating|grade|verdict|winner)[*"']*\s*(?::|=|\bis\b|\bof\b)|\[\[|\\boxed\{)"#;
        Ok(Self {
            range,
            labelled: Regex::new(&format!("(?i){label}{MARKUP}{verdict}"))?,
            leading: Regex::new(&format!(r#"(?i)^{MARKUP}{verdict}[*_`"')\]}}]*[.!]?[ \t]*(?:\n|$)"#))?,
            any: Regex::new(&format!("(?i){verdict}"))?,
        })
    }

    pub fn read(&self, reply: &Reply) -> Option<f64> {
        let text = reply.text.rsplit("</think>").next().filter(|text| !text.contains("<think>"))?.trim();
        // A reply that was cut short may have been about to give another.
        let labelled = self.labelled.captures_iter(text).last().filter(|_| reply.is_whole);
        if let Some(found) = labelled.or_else(|| self.leading.captures(text)) {
            return self.value(&found);
        }
        // Prose is read only if it is one line, which names one verdict and denies nothing.
        let mut all = self.any.captures_iter(text);
        let only = all.next().filter(|_| all.next().is_none() && reply.is_whole && !text.contains('\n'))?;
        let others = text.replacen(&only[0], " ", 1).to_lowercase();
        let is_plain = match self.range {
            Range::Scale { .. } => only.name("top").is_some() || others.split_whitespace().count() <= 6,
            Range::Words(_) => {
                text.starts_with(&only[0]) && !others.trim_start().starts_with(char::is_alphabetic)
            }
        };
        let denies = ["not", "n't", "n’t"].iter().any(|word| others.contains(word));
        self.value(&only).filter(|_| is_plain && !(denies && matches!(self.range, Range::Scale { .. })))
    }

    fn value(&self, found: &regex::Captures) -> Option<f64> {
        let verdict = &found["verdict"];
        match self.range {
            Range::Words(ref words) => words
                .iter()
                .find(|(word, _)| word.to_lowercase() == verdict.to_lowercase())
                .map(|&(_, reward)| reward),
            Range::Scale { lowest, highest } => {
                let is_our_scale = found.name("top").is_none_or(|top| top.as_str().parse() == Ok(highest));
                verdict.parse().ok().filter(|score| is_our_scale && (lowest..=highest).contains(score))
            }
        }
    }

    /// As in "answer with a number from 1 to 10".
    pub fn in_words(&self) -> String {
        match &self.range {
            Range::Scale { lowest, highest } => format!("a number from {lowest} to {highest}"),
            Range::Words(words) => Vec::from_iter(words.iter().map(|(word, _)| word.as_str())).join(" or "),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(range: Range, cases: &[(&str, Option<f64>)]) {
        let verdicts = Verdicts::within(range).unwrap();
        for &(text, expected) in cases {
            let reply = Reply { text: text.trim_end_matches('…').into(), is_whole: !text.ends_with('…') };
            assert_eq!(verdicts.read(&reply), expected, "{text}");
        }
    }

    #[test]
    fn a_score_is_read_only_where_it_is_plain() {
        let cases = [
            ("7", Some(7.0)),
            (" **7.5**\n\nIt has 3 faults…", Some(7.5)),
            ("8/10", Some(8.0)),
            ("I would give it a 6.", Some(6.0)),
            ("The response is polite and complete, so I rate it 9 out of 10.", Some(9.0)),
            ("Clarity score: 3\n2 faults.\n**Final score:** 4", Some(4.0)),
            (r#"{"reason": "2 errors", "score": 5}"#, Some(5.0)),
            ("<think>Score: 2?</think>Rating: [[9]]", Some(9.0)),
            ("<think>Score: 2", None),
            ("Clarity score: 3\nAccuracy…", None),
            ("1. The response is good.\n2. It is short.", None),
            ("The response to the question of what happened has 3 errors in it.", None),
            ("4/5", None),
            ("11", None),
            ("0", None),
            ("From 1 to 10, who knows?", None),
            ("It is not a 10.", None),
            ("", None),
        ];
        check(Range::Scale { lowest: 1.0, highest: 10.0 }, &cases);
    }

    #[test]
    fn a_word_is_read_only_where_it_is_the_verdict() {
        let words = [("A", 1.0), ("B", 0.0), ("tie", 0.5), ("no", -1.0)];
        let cases = [
            ("A", Some(1.0)),
            ("Response B.\nA is rude.", Some(0.0)),
            ("Tie", Some(0.5)),
            ("No, it is not right.", Some(-1.0)),
            ("A is short and B is long. Verdict: **B**", Some(0.0)),
            ("[[A]]", Some(1.0)),
            ("The winner is a tie", None),
            ("A good response is hard to find.", None),
            ("B is worse.", None),
            ("No idea", None),
            ("Both", None),
        ];
        check(Range::Words(words.map(|(word, reward)| (word.into(), reward)).into()), &cases);
    }
}
