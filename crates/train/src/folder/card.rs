//! The model card: a README.md that the Hugging Face hub can show.

use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::record::Record;

/// Whether the card is as pistar wrote it. One that a user has written or edited is kept.
pub fn is_pistars(card: &[u8]) -> bool {
    let body = card.len().checked_sub(checksum_comment(b"").len()).map(|length| &card[..length]);
    body.is_some_and(|body| card.ends_with(checksum_comment(body).as_bytes()))
}

fn checksum_comment(body: &[u8]) -> String {
    format!(
        "\n<!-- pistar replaces this card with the model, unless it has been edited: {:016x} -->\n",
        xxh3_64(body)
    )
}

/// `is_scorer` says that the run made a reward model.
pub fn of_run(record: &Record, is_scorer: bool) -> String {
    let body = describe(record, is_scorer);
    format!("{body}{}", checksum_comment(body.as_bytes()))
}

fn describe(record: &Record, is_scorer: bool) -> String {
    let (kind, class) = if is_scorer {
        ("A reward model", "ForSequenceClassification")
    } else {
        ("A language model", "ForCausalLM")
    };
    let (library, loader) = if record.trains_an_adapter() {
        ("peft", format!("AutoPeftModel{class}"))
    } else {
        ("transformers", format!("AutoModel{class}"))
    };
    let version = env!("CARGO_PKG_VERSION");
    let method = &record.method;
    let aim = record.aim.as_ref().map(|aim| format!(" The run {aim}")).unwrap_or_default();
    let figures = if record.results.is_empty() {
        String::new()
    } else {
        format!("## Results\n\n{}\n", block(&json!(record.results)))
    };
    let labels = if is_scorer { ", num_labels=1" } else { "" };
    // transformers takes an adapter's end tokens from its base model, unless it is told otherwise.
    let (import, end_tokens) = if record.trains_an_adapter() && !is_scorer {
        (
            "from transformers import GenerationConfig\n",
            "model.generation_config = GenerationConfig.from_pretrained(\"path/to/this/folder\")\n",
        )
    } else {
        ("", "")
    };
    format!(
        "{}# {kind}, trained by `pistar {method}`\n\n\
         It was trained with pistar {version}.{aim}\n\n\
         ```python\nfrom {library} import {loader}\n{import}\nmodel = {loader}.from_pretrained(\"path/to/this/folder\"{labels})\n{end_tokens}```\n\n\
         `report.html` has the run's curves and samples. The licences of its starting model and its data still apply.\n\n\
         {figures}## Settings\n\n{}",
        front_matter(library, is_scorer, record.base_model.as_deref(), method),
        block(&json!(record.settings)),
    )
}

pub fn of_merge(adapter: &str, base_model: Option<&str>, is_scorer: bool) -> String {
    let front_matter = front_matter("transformers", is_scorer, base_model, "merge");
    format!(
        "{front_matter}# A model with its LoRA adapter merged in\n\n`pistar merge` made it from:\n\n{}",
        block(&json!({"adapter": adapter}))
    )
}

/// JSON's strings are YAML's too.
fn front_matter(library: &str, is_scorer: bool, base_model: Option<&str>, method: &str) -> String {
    let task = if is_scorer { "text-classification" } else { "text-generation" };
    let base = base_model.map(|name| format!("base_model: {}\n", json!(name))).unwrap_or_default();
    format!("---\nlibrary_name: {library}\npipeline_tag: {task}\n{base}tags: [pistar, {method}]\n---\n\n")
}

/// No line of JSON starts with a backtick, so users' text can't end the block.
fn block(value: &Value) -> String {
    format!("```json\n{value:#}\n```\n")
}
