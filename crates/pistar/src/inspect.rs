//! `pistar inspect`: rows as a model will see them. It holds a batch of rows at a time, and reads no weights.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::PathBuf;

use anyhow::Result;
use pistar_data::{Encoder, Error, LongResponses, Prepared, Report, Row, Tokenizer};
use pistar_methods::{Ranking, Sequence, Token};
use pistar_train::config::{DatasetSettings, ModelVariant};
use pistar_train::source::{Dataset, Scope, Usage};
use pistar_train::{choices, settings};
use serde_json::{Value, json};

use crate::observers::on_terminal;
use crate::terminal::{has_colour, labelled, print_highlighted, print_line, with_flags};

const BARS: usize = 10;
const BAR_WIDTH: usize = 40;

settings! {
    pub struct Inspect {
        /// Whose tokenizer and chat template to use: a folder or a Hugging Face hub name
        #[setting(alias("model_name_or_path"))]
        model: String,
        /// A file, a folder, a pattern or a hub data set
        #[setting(alias("dataset_name"), placeholder("DATA"))]
        data: PathBuf,
        /// The method that would read the rows; ppo stands for any that samples
        #[setting(renamed("for"), placeholder("METHOD"))]
        method: Consumer = Consumer::Sft,
        /// The most tokens in a row (in a prompt, for methods that sample), within the model's context
        max_length: NonZero<usize> = 1024,
        /// How many of the first kept sequences to show
        examples: usize = 4,
        /// Print JSON
        json: bool,
    }
    includes {
        variant: ModelVariant,
        reading: DatasetSettings,
    }
}

choices!(
    /// The ways in which methods read rows.
    pub enum Consumer {
        Sft = "sft",
        Reward = "reward",
        Dpo = "dpo",
        Kto = "kto",
        Sampling = "ppo" | "rloo" | "grpo" | "rft" | "distill",
    }
);

struct Example {
    /// Its row, and its side if it has one.
    origin: String,
    tokens: Vec<Token>,
    trained: Vec<bool>,
}

#[derive(Default)]
struct Survey {
    report: Report,
    /// How many sequences have each length.
    lengths: BTreeMap<usize, usize>,
    trained_tokens: usize,
    examples: Vec<Example>,
}

impl Inspect {
    pub fn run(self) -> Result<()> {
        let scope = Scope::default();
        let observers = on_terminal();
        let dataset = Dataset::find(&self.data, Usage::Training, &self.reading, &scope, &observers)?;
        let (tokenizer, context) = self.variant.tokenizer_alone(&self.model, &scope, &observers)?;
        let max_length = self.max_length.get().min(context.unwrap_or(usize::MAX));
        let encoder = Encoder::new(&tokenizer, max_length).skipping_bad_rows(self.reading.skip_bad_rows);

        let mut survey = Survey::default();
        let skipped = dataset.each_batch(&mut |mut rows| {
            rows.iter_mut().for_each(|row| row.adapt_to(&tokenizer));
            match self.take(encoder, &rows, &mut survey) {
                Err(Error::NothingKept { report, .. }) => survey.report.add(*report),
                outcome => outcome?,
            }
            Ok(())
        })?;
        survey.report.add(Report::of_unread(skipped));
        if self.json {
            print_line(survey.as_json(&tokenizer))
        } else {
            survey.print(&dataset.name, max_length, &tokenizer)
        }
    }

    fn take(&self, encoder: Encoder, rows: &[Row], survey: &mut Survey) -> pistar_data::Result<()> {
        let responses = |ranking: Ranking| {
            let is_pair = ranking.responses.len() == 2 && ranking.comparisons[0].chosen == 0;
            let name = |index| match index {
                0 if is_pair => ", chosen".into(),
                1 if is_pair => ", rejected".into(),
                _ => format!(", response {}", index + 1),
            };
            (0..).map(name).zip(ranking.responses).collect()
        };
        match self.method {
            Consumer::Sft => survey.add(encoder.sequences(rows)?, rows, self.examples, |sequence| {
                vec![(String::new(), sequence)]
            }),
            Consumer::Reward => {
                survey.add(encoder.rankings(rows, LongResponses::Drop)?, rows, self.examples, responses)
            }
            Consumer::Dpo => {
                survey.add(encoder.rankings(rows, LongResponses::Cut)?, rows, self.examples, responses)
            }
            Consumer::Kto => survey.add(encoder.rated(rows)?, rows, self.examples, |rated| {
                vec![(if rated.is_desirable { ", good" } else { ", bad" }.into(), rated.sequence)]
            }),
            Consumer::Sampling => survey.add(encoder.prompts(rows, 1)?, rows, self.examples, |prompt| {
                vec![(String::new(), Sequence::from_response(&prompt.tokens, &[]))]
            }),
        }
        Ok(())
    }
}

impl Survey {
    fn add<T>(
        &mut self,
        prepared: Prepared<T>,
        rows: &[Row],
        examples: usize,
        sequences: impl Fn(T) -> Vec<(String, Sequence)>,
    ) {
        self.report.add(prepared.report);
        for (item, row) in prepared.items.into_iter().zip(prepared.rows) {
            for (side, sequence) in sequences(item) {
                *self.lengths.entry(sequence.tokens().len()).or_default() += 1;
                self.trained_tokens += sequence.trained_count();
                if self.examples.len() < examples {
                    let origin = format!("{}{side}", rows[row].source());
                    self.examples.push(Example {
                        origin,
                        tokens: sequence.tokens().to_vec(),
                        trained: sequence.trained_mask(),
                    });
                }
            }
        }
    }

    fn tokens(&self) -> usize {
        self.lengths.iter().map(|(length, count)| length * count).sum()
    }

    fn as_json(&self, tokenizer: &Tokenizer) -> Value {
        let Report { rows, kept, cut, split, dropped, malformed, .. } = &self.report;
        let dropped = dropped.iter().map(|(reason, &count)| (reason.to_string(), count));
        let dropped: BTreeMap<_, _> =
            dropped.chain((malformed.count > 0).then(|| ("malformed".into(), malformed.count))).collect();
        let example = |Example { origin, tokens, trained }: &Example| json!({"text": tokenizer.decode_all(tokens), "token_ids": tokens, "trained": trained, "source": origin});
        json!({
            "rows": rows, "kept": kept, "dropped": dropped, "cut": cut, "split": split,
            "tokens": self.tokens(), "trained_tokens": self.trained_tokens, "lengths": self.lengths,
            "warnings": Value::from_iter(self.report.warnings().iter().map(with_flags)), "examples": Value::from_iter(self.examples.iter().map(example)),
        })
    }

    fn print(&self, name: &str, max_length: usize, tokenizer: &Tokenizer) -> Result<()> {
        for Example { origin, tokens, trained } in &self.examples {
            print_line(format_args!("── {origin}: {} tokens", tokens.len()))?;
            let mut start = 0;
            let mut runs = Vec::new();
            for run in trained.chunk_by(|a, b| a == b) {
                runs.push((
                    tokenizer.decode_all_after(&tokens[..start], &tokens[start..][..run.len()]),
                    run[0],
                ));
                start += run.len();
            }
            print_highlighted(&runs)?;
            print_line("\n")?;
        }
        let line = |label: &str, text: String| print_line(labelled(label, with_flags(text)));
        line("data", format!("{name}: {}", self.report))?;
        self.report.warnings().into_iter().try_for_each(|warning| line("warning", warning))?;
        let marked = if has_colour() { "in colour" } else { "between « and »" };
        let trained = if self.trained_tokens == 0 {
            String::new()
        } else {
            format!(", of which {} are trained ({marked})", self.trained_tokens)
        };
        line("tokens", format!("{}{trained}", self.tokens()))?;
        match self.lengths.last_key_value() {
            Some((&longest, _)) => line(
                "lengths",
                format!("the longest is {longest}, and the limit {max_length}\n{}", self.histogram(longest)),
            ),
            None => Ok(()),
        }
    }

    fn histogram(&self, longest: usize) -> String {
        let width = longest.div_ceil(BARS);
        let bins = (1..=longest).step_by(width).map(|first| first..=first + width - 1);
        let bins: Vec<_> = bins
            .map(|bin| (self.lengths.range(bin.clone()).map(|(_, count)| count).sum::<usize>(), bin))
            .collect();
        let tallest = bins.iter().map(|(count, _)| *count).max().unwrap_or(1);
        let bar = |(count, bin): &(usize, std::ops::RangeInclusive<usize>)| {
            format!(
                "{:>6} to {:<6} {:BAR_WIDTH$} {count}",
                bin.start(),
                bin.end(),
                "█".repeat((count * BAR_WIDTH).div_ceil(tallest))
            )
        };
        Vec::from_iter(bins.iter().map(bar)).join("\n")
    }
}
