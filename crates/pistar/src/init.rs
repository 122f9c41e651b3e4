//! `pistar init`: the examples, which the binary carries.

use std::fs;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use clap::builder::PossibleValuesParser;
use pistar_train::disk;

use crate::terminal::{note, shell_word};

/// A file's path among the examples, and its text.
type File = (&'static str, &'static str);

macro_rules! files {
    ($($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/", $path)))),*]
    };
}

const RECIPES: &[File] = files![
    "sentiment.yaml",
    "dpo.yaml",
    "rloo.yaml",
    "grpo.yaml",
    "rft.yaml",
    "distill.yaml",
    "format.yaml",
    "calculator.yaml",
    "overoptimization.yaml",
    "rounds.yaml"
];
const DATA: &[File] = files![
    "sentiment/README.md",
    "sentiment/demonstrations.jsonl",
    "sentiment/pairs.jsonl",
    "sentiment/pairs-test.jsonl",
    "sentiment/prompts.jsonl",
    "sentiment/prompts-test.jsonl",
    "format/rewards.py",
    "format/sums.csv",
    "format/sums-test.csv",
    "calculator/tools.py",
    "calculator/demonstrations.jsonl",
    "calculator/sums.csv",
    "calculator/sums-test.csv",
];

#[derive(Args)]
pub struct Init {
    /// Which example
    #[arg(default_value = "sentiment", value_parser = PossibleValuesParser::new(RECIPES.iter().map(|(path, _)| path.trim_end_matches(".yaml"))))]
    example: String,
    /// The folder to write its recipe and data in
    #[arg(long, default_value = ".", value_name = "DIR")]
    output: PathBuf,
}

impl Init {
    pub fn run(self) -> Result<()> {
        let name = format!("{}.yaml", self.example);
        let recipe = RECIPES.iter().find(|(path, _)| *path == name).expect("the flag takes only their names");
        let is_used = |(path, _): &&File| {
            path.split_inclusive('/').next().is_some_and(|folder| recipe.1.contains(&format!(" {folder}")))
        };
        let files =
            || DATA.iter().filter(is_used).chain([recipe]).map(|(path, text)| (self.output.join(path), text));
        for (path, text) in files() {
            ensure!(
                !path.exists() || fs::read(&path).is_ok_and(|found| found == text.as_bytes()),
                "{} exists and is not the example's, so nothing is written\nhint: choose another folder with --output",
                path.display()
            );
        }
        files().try_for_each(|(path, text)| {
            disk::check_writable(&path).and_then(|()| disk::replace(&path, text))
        })?;
        let path = self.output.join(name);
        let path = path.strip_prefix(".").unwrap_or(&path);
        note("saved", format_args!("{} and its data; next: pistar run {}", path.display(), shell_word(path)));
        Ok(())
    }
}
