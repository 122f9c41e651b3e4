//! A tokenizer in llama.cpp's keys. llama.cpp has a fixed list of ways to split text, so the tokenizer must use one.

use std::collections::HashMap;

use anyhow::{Context, Result, bail, ensure};
use pistar_data::{Message, QWEN2_WORDS, QWEN3_5_WORDS};
use pistar_methods::Token;
use pistar_model::gguf::{Metadata, Value};
use pistar_train::source::ModelFiles;
use serde_json::Value as Json;

use super::chat_template::ServedTemplate;
use crate::terminal::note;

const GPT2_WORDS: &str = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+";
const LLAMA3_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const TEKKEN_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const GPT4O_WORDS: &str = r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+";
const DIGIT: &str = r"\p{N}";
/// SentencePiece's space.
const SPACE: char = '▁';

pub struct Vocabulary {
    pub metadata: Metadata,
    /// The token that llama.cpp is told to put before every prompt.
    pub start: Option<String>,
}

/// By llama.cpp's numbers.
#[derive(Clone, Copy)]
enum TokenType {
    Normal = 1,
    Control = 3,
    UserDefined = 4,
    Unused = 5,
    Byte = 6,
}

pub fn describe(model: &ModelFiles, template: Option<&ServedTemplate>) -> Result<Vocabulary> {
    let tokenizer = &model.tokenizer;
    let description = tokenizer.description();
    let kind = &description["model"]["type"];
    ensure!(kind == "BPE", "its model is {kind}, and only BPE is written");
    let has_pieces = description["model"]["byte_fallback"] == true;
    let (texts, types): (Vec<_>, Vec<_>) =
        tokens(&description, model.vocabulary(), has_pieces).into_iter().unzip();
    let merges = merges(&description);

    let mut keys: Vec<(&str, Value)> = match has_pieces {
        true => vec![
            ("model", "llama".into()),
            ("add_space_prefix", adds_space(&description, template.is_some())?.into()),
            ("scores", Value::from_iter(scores(&texts, &merges))),
        ],
        false => vec![
            ("model", "gpt2".into()),
            ("pre", splitter(&description)?.into()),
            ("merges", merges.iter().map(|pair| Value::Text(pair.join(" "))).collect()),
        ],
    };
    let named = |name: &str| {
        let text = tokenizer.named_tokens().get(name)?.as_str()?;
        texts.iter().position(|own| own == text)
    };
    // llama.cpp would put it before a chat too, unless the template has written it.
    let mut start = named("bos_token").filter(|&id| tokenizer.opening_tokens() == [id as Token]);
    if let Some(template) = template {
        let prompt = template.prompt(&[Message::user("Hello")])?;
        start = start.filter(|&id| prompt.starts_with(&texts[id]));
    }
    // Without one, llama.cpp would take some other token for it.
    keys.push(("bos_token_id", named("bos_token").unwrap_or(tokenizer.end_token() as usize).into()));
    keys.extend(named("unk_token").map(|id| ("unknown_token_id", id.into())));
    keys.extend(named("pad_token").map(|id| ("padding_token_id", id.into())));
    keys.extend(end_tokens(model));
    keys.extend([
        ("add_bos_token", start.is_some().into()),
        ("add_eos_token", false.into()),
        ("tokens", texts.iter().map(String::as_str).collect()),
        ("token_type", types.into_iter().map(|kind| Value::Signed(kind as i32)).collect()),
    ]);
    Ok(Vocabulary {
        metadata: keys.into_iter().map(|(key, value)| (format!("tokenizer.ggml.{key}"), value)).collect(),
        start: start.map(|id| texts[id].clone()),
    })
}

/// One for each row of the embedding.
fn tokens(description: &Json, rows: usize, has_pieces: bool) -> Vec<(String, TokenType)> {
    let mut tokens = Vec::from_iter((0..rows).map(|id| (format!("[PAD{id}]"), TokenType::Unused)));
    let mut put = |id: &Json, text: &str, kind| {
        if let Some(token) = id.as_u64().and_then(|id| tokens.get_mut(id as usize)) {
            *token = (text.into(), kind);
        }
    };
    let is_byte =
        |text: &str| has_pieces && text.len() == 6 && text.starts_with("<0x") && text.ends_with('>');
    for (text, id) in description["model"]["vocab"].as_object().into_iter().flatten() {
        put(id, text, if is_byte(text) { TokenType::Byte } else { TokenType::Normal });
    }
    let added = description["added_tokens"].as_array().map_or(&[][..], Vec::as_slice);
    for token in added {
        let text = token["content"].as_str().unwrap_or_default();
        // llama.cpp would print these as they are spelt.
        if !(is_byte(text) || has_pieces && text.starts_with(SPACE)) {
            put(
                &token["id"],
                text,
                if token["special"] == true { TokenType::Control } else { TokenType::UserDefined },
            );
        }
    }
    if let Some(token) = added.iter().find(|token| token["lstrip"] == true || token["rstrip"] == true) {
        note(
            "warning",
            format_args!("the tokenizer drops spaces beside {}, which GGUF can't record", token["content"]),
        );
    }
    tokens
}

fn merges(description: &Json) -> Vec<[&str; 2]> {
    let listed = description["model"]["merges"].as_array().into_iter().flatten();
    listed.map(|pair| [0, 1].map(|side| pair[side].as_str().unwrap_or_default())).collect()
}

/// With pieces, llama.cpp merges the pair whose result scores highest, so an earlier merge must score higher.
fn scores(texts: &[String], merges: &[[&str; 2]]) -> Vec<f32> {
    let ranks: HashMap<String, usize> =
        merges.iter().enumerate().rev().map(|(rank, pair)| (pair.concat(), rank)).collect();
    texts.iter().map(|text| -(ranks.get(text).copied().unwrap_or(merges.len()) as f32)).collect()
}

/// The steps of the normaliser or of the pre-tokenizer.
fn steps<'a>(description: &'a Json, stage: &str) -> &'a [Json] {
    let stage = &description[stage];
    match stage["normalizers"].as_array().or(stage["pretokenizers"].as_array()) {
        Some(steps) => steps,
        None if stage.is_null() => &[],
        None => std::slice::from_ref(stage),
    }
}

/// llama.cpp's name for how a tokenizer of bytes splits a text into words.
fn splitter(description: &Json) -> Result<&'static str> {
    for step in steps(description, "normalizer") {
        ensure!(step["type"] == "NFC", "llama.cpp has no normaliser {}", step["type"]);
        note(
            "tokenizer",
            "llama.cpp doesn't normalise to NFC, so an accent that is typed apart from its letter gets other tokens",
        );
    }
    let steps = steps(description, "pre_tokenizer");
    ensure!(steps.iter().any(|step| step["type"] == "ByteLevel"), "it has no tokens for single bytes");
    let mut patterns = Vec::new();
    for step in steps {
        let keeps_matches =
            step["behavior"] == "Isolated" || step["behavior"] == "Removed" && step["invert"] == true;
        match step["type"].as_str().unwrap_or_default() {
            "ByteLevel" if step["add_prefix_space"] == true => {
                bail!("llama.cpp has no `add_prefix_space` for bytes")
            }
            "ByteLevel" => patterns.extend((step["use_regex"] == true).then_some(GPT2_WORDS)),
            "Digits" if step["individual_digits"] == true => patterns.push(DIGIT),
            "Split" if keeps_matches => {
                patterns.push(step["pattern"]["Regex"].as_str().context("it splits at a fixed text")?)
            }
            _ => bail!("llama.cpp has no pre-tokenizer {step}"),
        }
    }
    Ok(match patterns[..] {
        [GPT2_WORDS] => "gpt-2",
        [DIGIT, GPT2_WORDS] => "smollm",
        [LLAMA3_WORDS] if description["model"]["ignore_merges"] == true => "llama-bpe",
        [LLAMA3_WORDS] => "dbrx",
        [QWEN2_WORDS] => "qwen2",
        [QWEN3_5_WORDS] => "qwen35",
        [TEKKEN_WORDS] => "tekken",
        [GPT4O_WORDS] => "gpt-4o",
        _ => bail!("llama.cpp has no pre-tokenizer that splits by {patterns:?}"),
    })
}

/// Whether a tokenizer of pieces puts a space before a text. llama.cpp then puts one after each special token too.
fn adds_space(description: &Json, is_for_chats: bool) -> Result<bool> {
    let mut adds_space = false;
    for step in steps(description, "normalizer").iter().chain(steps(description, "pre_tokenizer")) {
        let is_of_spaces = step["pattern"]["String"] == " ";
        match (step["type"].as_str().unwrap_or_default(), step["prepend_scheme"].as_str()) {
            ("Prepend", _) | ("Metaspace", Some("always")) => adds_space = true,
            // A chat starts with a special token, after which this scheme adds nothing.
            ("Metaspace", Some("first")) => adds_space = !is_for_chats,
            ("Metaspace", _) => {}
            ("Replace" | "Split", _) if is_of_spaces => {}
            _ => bail!("llama.cpp has no step {step}"),
        }
    }
    Ok(adds_space)
}

fn end_tokens(model: &ModelFiles) -> Vec<(&'static str, Value)> {
    const KEYS: [&str; 3] = ["eos_token_id", "eot_token_id", "eom_token_id"];
    let mut tokens = model.tokenizer.end_tokens().to_vec();
    tokens
        .extend(model.end_tokens().into_iter().filter(|token| !model.tokenizer.end_tokens().contains(token)));
    if let Some(further) = tokens.get(KEYS.len()..).filter(|further| !further.is_empty()) {
        let texts = model.tokenizer.decode_all(further);
        note("warning", format_args!("GGUF holds three end tokens, so llama.cpp may not stop at {texts}"));
    }
    KEYS.into_iter().zip(tokens).map(|(key, token)| (key, Value::Unsigned(token))).collect()
}
