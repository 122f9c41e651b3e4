mod answers;
mod calls;
mod chats;
mod feedback;
mod files;
mod formats;
mod marks;
mod memory;
mod pairs;
mod prompts;
mod random_chats;
mod sequences;
mod shapes;
mod splits;
mod templates;
mod tokenizer;
mod tools;

use std::fs;
use std::path::{Path, PathBuf};

use pistar_data::{Encoder, Row, Source, Tokenizer};
use pistar_methods::Sequence;
use serde_json::{Value, json};
use tempfile::TempDir;

const TOKENIZERS: [&str; 3] = ["plain", "chat", "sentencepiece"];

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn load(name: &str) -> Tokenizer {
    Tokenizer::load(&fixture(name)).unwrap()
}

/// A fixture's tokenizer.json, with other files beside it.
fn folder_with(name: &str, files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    fs::copy(fixture(name).join("tokenizer.json"), folder.path().join("tokenizer.json")).unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

fn with_template(template: &str) -> Tokenizer {
    let config = ("tokenizer_config.json", r#"{"eos_token": "<|endoftext|>"}"#);
    Tokenizer::load(folder_with("chat", &[config, ("chat_template.jinja", template)]).path()).unwrap()
}

/// With one of the templates in the fixtures.
fn of_construction(name: &str) -> Tokenizer {
    with_template(&fs::read_to_string(fixture(&format!("templates/{name}.jinja"))).unwrap())
}

fn row(value: Value) -> Row {
    Row::from_json(value, Source::new("rows.jsonl", 7)).unwrap()
}

fn user(content: &str) -> Value {
    json!({"role": "user", "content": content})
}

fn assistant(content: &str) -> Value {
    json!({"role": "assistant", "content": content})
}

/// The sequence as text, with each trained span in «».
fn shown(tokenizer: &Tokenizer, sequence: &Sequence) -> String {
    let flagged: Vec<_> = sequence.tokens().iter().copied().zip(sequence.trained_mask()).collect();
    let span = |span: &[(u32, bool)]| {
        let text = tokenizer.decode_all(&span.iter().map(|(token, _)| *token).collect::<Vec<_>>());
        if span[0].1 { format!("«{text}»") } else { text }
    };
    flagged.chunk_by(|a, b| a.1 == b.1).map(span).collect()
}

/// A demonstration as [`shown`] gives it, and the warnings about it.
fn shown_with(tokenizer: &Tokenizer, row: Row) -> (String, Vec<String>) {
    let prepared = Encoder::new(tokenizer, 999).sequences(&[row]).unwrap();
    (shown(tokenizer, &prepared.items[0]), prepared.report.warnings())
}

/// Checks for one line of cause and one of remedy, which hold all of `parts`.
#[track_caller]
fn assert_error<T>(result: pistar_data::Result<T>, parts: &[&str]) {
    let message = result.err().expect("an error").to_string();
    let lines: Vec<_> = message.lines().collect();
    assert!(lines.len() == 2 && lines[1].starts_with("hint: "), "{message}");
    parts.iter().for_each(|part| assert!(message.contains(part), "no {part:?} in: {message}"));
}

/// `PROPTEST_CASES` makes a longer search of it.
fn seeded() -> proptest::test_runner::Config {
    let seed = proptest::test_runner::RngSeed::Fixed(0);
    proptest::test_runner::Config { rng_seed: seed, failure_persistence: None, ..Default::default() }
}

fn adapted(tokenizer: &Tokenizer, value: Value) -> Row {
    let mut row = row(value);
    row.adapt_to(tokenizer);
    row
}
