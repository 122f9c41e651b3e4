//! `pistar inspect`: rows as a model will see them. It holds a batch of rows at a time, and reads no weights.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::{Args, ValueEnum};
use pistar_data::{Encoder, Error, LongPairs, Prepared, Report, Row, Tokenizer};
use pistar_methods::{Sequence, Token};
use serde_json::{Value, json};

use crate::input::{Reading, Scope, Use, Variant};
use crate::terminal::{has_colour, labelled, print_highlighted, print_line};

const BARS: usize = 10;
const BAR_WIDTH: usize = 40;

#[derive(Args)]
pub struct Inspect {
    /// Whose tokenizer and chat template to use: a folder or a Hugging Face hub name
    #[arg(long, visible_alias = "model-name-or-path")]
    model: String,
    /// A file, a folder, a pattern or a hub data set
    #[arg(long, visible_alias = "dataset-name", value_name = "DATA")]
    data: PathBuf,
    /// The method that would read the rows
    #[arg(long = "for", default_value = "sft", value_name = "METHOD")]
    method: Method,
    /// The most tokens in a row (in a prompt, for methods that sample), within the model's context
    #[arg(long, default_value = "1024", value_name = "N")]
    max_length: NonZero<usize>,
    /// How many of the first kept sequences to show
    #[arg(long, default_value = "4", value_name = "N")]
    examples: usize,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    variant: Variant,
    #[command(flatten)]
    reading: Reading,
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    Sft,
    Reward,
    Dpo,
    /// Or any other method that samples
    #[value(aliases = ["rloo", "grpo", "rft", "distill"])]
    Ppo,
}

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
        let dataset = self.reading.find(Path::new(""), &self.data, Use::Training)?;
        let (tokenizer, context) = self.variant.tokenizer_alone(&self.model, &Scope::default())?;
        let max_length = self.max_length.get().min(context.unwrap_or(usize::MAX));
        let encoder = Encoder::new(&tokenizer, max_length).skipping_bad_rows(self.reading.skip_bad_rows);

        let mut survey = Survey::default();
        let skipped = dataset.reader.each_batch(&dataset.files, &mut |mut rows| {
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
        let sides =
            |pair: pistar_methods::Pair| vec![(", chosen", pair.chosen), (", rejected", pair.rejected)];
        match self.method {
            Method::Sft => {
                survey.add(encoder.sequences(rows)?, rows, self.examples, |sequence| vec![("", sequence)])
            }
            Method::Reward => survey.add(encoder.pairs(rows, LongPairs::Drop)?, rows, self.examples, sides),
            Method::Dpo => survey.add(encoder.pairs(rows, LongPairs::Cut)?, rows, self.examples, sides),
            Method::Ppo => survey.add(encoder.prompts(rows, 1)?, rows, self.examples, |prompt| {
                vec![("", Sequence::from_response(&prompt.tokens, &[]))]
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
        sequences: impl Fn(T) -> Vec<(&'static str, Sequence)>,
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
            "warnings": self.report.warnings(), "examples": Value::from_iter(self.examples.iter().map(example)),
        })
    }

    fn print(&self, name: &str, max_length: usize, tokenizer: &Tokenizer) -> Result<()> {
        for Example { origin, tokens, trained } in &self.examples {
            print_line(format_args!("── {origin}: {} tokens", tokens.len()))?;
            let (mut start, mut runs) = (0, Vec::new());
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
        let line = |label: &str, text: String| print_line(labelled(label, text));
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
