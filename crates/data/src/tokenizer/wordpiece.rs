//! BERT's tokenizer, for folders that have only its vocab.txt.

use std::path::Path;

use serde_json::Value;
use tokenizers::models::wordpiece::WordPiece;
use tokenizers::normalizers::BertNormalizer;
use tokenizers::pre_tokenizers::bert::BertPreTokenizer;
use tokenizers::processors::bert::BertProcessing;
use tokenizers::{AddedToken, decoders};

use super::files::{Files, Object};

pub const SPECIAL_TOKENS: [(&str, &str); 5] = [
    ("cls_token", "[CLS]"),
    ("sep_token", "[SEP]"),
    ("unk_token", "[UNK]"),
    ("pad_token", "[PAD]"),
    ("mask_token", "[MASK]"),
];

pub fn build(vocabulary: &Path, files: &Files, named: &Object) -> tokenizers::Result<tokenizers::Tokenizer> {
    let [start, end, unknown, pad, mask] = SPECIAL_TOKENS
        .map(|(name, usual)| named.get(name).and_then(Value::as_str).unwrap_or(usual).to_owned());
    let mut tokenizer = tokenizers::Tokenizer::new(
        WordPiece::from_file(&vocabulary.to_string_lossy()).unk_token(unknown.clone()).build()?,
    );
    let numbered = |text: &String| {
        Ok::<_, String>((text.clone(), tokenizer.token_to_id(text).ok_or(format!("it lacks {text}"))?))
    };
    let enclosure = BertProcessing::new(numbered(&end)?, numbered(&start)?);

    let option = |name| files.option(name).and_then(Value::as_bool);
    let (spaces_chinese, lowers) =
        (option("tokenize_chinese_chars").unwrap_or(true), option("do_lower_case").unwrap_or(true));
    tokenizer.with_normalizer(Some(BertNormalizer::new(
        true,
        spaces_chinese,
        option("strip_accents"),
        lowers,
    )))?;
    tokenizer.with_pre_tokenizer(Some(BertPreTokenizer));
    tokenizer.with_post_processor(Some(enclosure));
    tokenizer.with_decoder(Some(decoders::wordpiece::WordPiece::default()));
    let known =
        [start, end, unknown, pad, mask].into_iter().filter(|text| tokenizer.token_to_id(text).is_some());
    let special: Vec<AddedToken> = known.map(|text| AddedToken::from(text, true)).collect();
    tokenizer.add_special_tokens(special)?;
    Ok(tokenizer)
}
