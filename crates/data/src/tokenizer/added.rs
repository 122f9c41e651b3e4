//! The tokens that a folder's config files name or add, whether or not tokenizer.json has them.

use serde_json::Value;
use tokenizers::AddedToken;

use super::class::Class;
use super::files::{Files, token_ids};
use crate::json::Object;

/// transformers adds the tokens of these names first, in this order, which decides the ids of new ones.
const USUAL_NAMES: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];

/// The texts of `eos_token` and its like, as the tokenizer's own files give them.
pub fn named_in(files: &Files) -> Object {
    let settings = files.token_settings();
    let by_name = settings.iter().filter(|(name, _)| name.ends_with("_token"));
    let extra = settings.get("extra_special_tokens").and_then(Value::as_object).into_iter().flatten();
    by_name.chain(extra).filter_map(|(name, token)| Some((name.clone(), text_of(token)?.into()))).collect()
}

/// Those, and for the names that the files leave out, the class's defaults or else the ids in config.json.
pub fn named_tokens(files: &Files, class: Class, inner: &tokenizers::Tokenizer) -> Object {
    let settings = files.token_settings();
    let mut named = named_in(files);
    for &(name, text) in class.default_tokens() {
        if !settings.contains_key(name) && inner.token_to_id(text).is_some() {
            named.insert(name.into(), text.into());
        }
    }
    if !named.contains_key("eos_token") {
        for name in ["bos_token", "eos_token"] {
            let ids = token_ids(&files.model_config, &format!("{name}_id"));
            if let Some(text) = ids.first().and_then(|&id| inner.id_to_token(id)) {
                named.entry(name).or_insert(text.into());
            }
        }
    }
    named
}

/// Adds the tokens of the config's table or of added_tokens.json, and then every special token that is still missing.
pub fn add_tokens(
    inner: &mut tokenizers::Tokenizer,
    files: &Files,
    named: &Object,
) -> tokenizers::Result<()> {
    let special = special_tokens(files, named);
    let is_special = |text: &str| special.iter().any(|token| token.content == text);
    let known = inner.get_added_vocabulary().get_vocab();
    let mut numbered: Vec<(u64, AddedToken)> = Vec::new();
    if let Some(table) = files.token_table() {
        for (id, token) in table {
            numbered.extend(id.parse().ok().zip(parse_token(token, false)));
        }
    } else {
        for (text, id) in files.added_tokens.iter().filter(|(text, _)| !known.contains_key(*text)) {
            numbered.extend(id.as_u64().map(|id| (id, AddedToken::from(text, is_special(text)))));
        }
    }
    numbered.sort_by_key(|(id, _)| *id);
    inner.add_tokens(numbered.into_iter().map(|(_, token)| token))?;

    let known = inner.get_added_vocabulary().get_vocab();
    let missing: Vec<_> = special.into_iter().filter(|token| !known.contains_key(&token.content)).collect();
    inner.add_tokens(missing)?;
    Ok(())
}

fn special_tokens(files: &Files, named: &Object) -> Vec<AddedToken> {
    let settings = files.token_settings();
    let other_names = named.keys().map(String::as_str).filter(|name| !USUAL_NAMES.contains(name));
    let mut tokens = Vec::new();
    for name in USUAL_NAMES.into_iter().chain(other_names) {
        let described = settings.get(name).and_then(|token| parse_token(token, true));
        tokens.extend(described.or_else(|| parse_token(named.get(name)?, true)));
    }
    for list in ["extra_special_tokens", "additional_special_tokens"] {
        let listed = settings.get(list).and_then(Value::as_array).into_iter().flatten();
        tokens.extend(listed.filter_map(|token| parse_token(token, true)));
    }
    tokens
}

/// A token is written as its text, or as an object with its options.
fn text_of(token: &Value) -> Option<&str> {
    token.get("content").unwrap_or(token).as_str()
}

fn parse_token(token: &Value, is_special: bool) -> Option<AddedToken> {
    let flag = |name| token.get(name).and_then(Value::as_bool);
    let is_special = is_special || flag("special") == Some(true);
    let parsed = AddedToken::from(text_of(token)?, is_special)
        .single_word(flag("single_word").unwrap_or(false))
        .lstrip(flag("lstrip").unwrap_or(false))
        .rstrip(flag("rstrip").unwrap_or(false))
        .normalized(flag("normalized").unwrap_or(!is_special));
    Some(parsed)
}
