//! The tokenizer classes of transformers 5.
//!
//! A class keeps the vocabulary and merges of tokenizer.json, and replaces the steps around them with its own. A
//! trained model is read back with transformers' ids, so pistar does the same.

use serde_json::{Value, json};
use tokenizers::{DecoderWrapper, ModelWrapper, PostProcessor, PostProcessorWrapper, PreTokenizerWrapper};

use super::files::{Files, TOKENIZER};
use crate::json::Object;

/// How Qwen2's class splits a text into words.
pub const QWEN2_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";
/// The same, but a letter keeps its combining marks.
pub const QWEN3_5_WORDS: &str = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// tokenizer.json is used as it is.
    Generic,
    Llama,
    Gemma,
    Qwen2,
    Qwen3_5,
    Gpt2,
    GptNeoX,
    Roberta,
    XlmRoberta,
    DebertaV2,
    Bert,
}

impl Class {
    /// The class that `AutoTokenizer` chooses.
    pub fn of(files: &Files, inner: &tokenizers::Tokenizer) -> Self {
        if files.get(TOKENIZER).is_none() {
            return Self::Bert;
        }
        let usual = match files.model_config.get("model_type").and_then(Value::as_str) {
            // For these, transformers overrules the class that the folder names.
            Some(
                "mistral" | "ministral3" | "mistral3" | "phi3" | "granite" | "granitemoe"
                | "granitemoehybrid" | "olmo2" | "olmo3" | "modernbert",
            ) => return Self::Generic,
            Some("qwen2") => return Self::Qwen2,
            Some("qwen3_5") => return Self::Qwen3_5,
            Some("qwen3" | "qwen3_moe") => Self::Qwen2,
            Some("qwen3_5_text") => Self::Qwen3_5,
            Some("xlm-roberta") => Self::XlmRoberta,
            Some("deberta-v2") => Self::DebertaV2,
            Some("gemma3_text" | "gemma3") => Self::Gemma,
            Some("gpt2") => Self::Gpt2,
            Some("gpt_neox") => Self::GptNeoX,
            Some("roberta") => Self::Roberta,
            Some("bert" | "distilbert") => Self::Bert,
            _ => Self::Generic,
        };
        let name = files.option("tokenizer_class").or(files.model_config.get("tokenizer_class"));
        match name.and_then(Value::as_str).map_or(usual, Self::named) {
            Self::Llama if is_byte_level(inner) => Self::Generic,
            class => class,
        }
    }

    pub fn named(name: &str) -> Self {
        match name.trim_end_matches("Fast") {
            "LlamaTokenizer" => Self::Llama,
            "GemmaTokenizer" => Self::Gemma,
            "Qwen2Tokenizer" => Self::Qwen2,
            "Qwen3_5Tokenizer" => Self::Qwen3_5,
            "XLMRobertaTokenizer" => Self::XlmRoberta,
            "DebertaV2Tokenizer" => Self::DebertaV2,
            "GPT2Tokenizer" => Self::Gpt2,
            "GPTNeoXTokenizer" => Self::GptNeoX,
            "RobertaTokenizer" => Self::Roberta,
            "BertTokenizer" | "DistilBertTokenizer" => Self::Bert,
            _ => Self::Generic,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Generic => "PreTrainedTokenizerFast",
            Self::Llama => "LlamaTokenizer",
            Self::Gemma => "GemmaTokenizer",
            Self::Qwen2 => "Qwen2Tokenizer",
            Self::Qwen3_5 => "Qwen3_5Tokenizer",
            Self::XlmRoberta => "XLMRobertaTokenizer",
            Self::DebertaV2 => "DebertaV2Tokenizer",
            Self::Gpt2 => "GPT2Tokenizer",
            Self::GptNeoX => "GPTNeoXTokenizer",
            Self::Roberta => "RobertaTokenizer",
            Self::Bert => "BertTokenizer",
        }
    }

    /// The special tokens that the class assumes where the files name none.
    pub fn default_tokens(self) -> &'static [(&'static str, &'static str)] {
        const END_OF_TEXT: &str = "<|endoftext|>";
        match self {
            Self::Generic => &[],
            Self::Llama => &[("bos_token", "<s>"), ("eos_token", "</s>"), ("unk_token", "<unk>")],
            Self::Gemma => &[
                ("bos_token", "<bos>"),
                ("eos_token", "<eos>"),
                ("unk_token", "<unk>"),
                ("pad_token", "<pad>"),
                ("mask_token", "<mask>"),
            ],
            Self::Qwen2 | Self::Qwen3_5 => {
                &[("eos_token", END_OF_TEXT), ("unk_token", END_OF_TEXT), ("pad_token", END_OF_TEXT)]
            }
            Self::Gpt2 => {
                &[("bos_token", END_OF_TEXT), ("eos_token", END_OF_TEXT), ("unk_token", END_OF_TEXT)]
            }
            Self::GptNeoX => &[
                ("bos_token", END_OF_TEXT),
                ("eos_token", END_OF_TEXT),
                ("unk_token", END_OF_TEXT),
                ("pad_token", "<|padding|>"),
            ],
            Self::Roberta | Self::XlmRoberta => &[
                ("bos_token", "<s>"),
                ("eos_token", "</s>"),
                ("unk_token", "<unk>"),
                ("sep_token", "</s>"),
                ("pad_token", "<pad>"),
                ("cls_token", "<s>"),
                ("mask_token", "<mask>"),
            ],
            Self::DebertaV2 => &[
                ("bos_token", "[CLS]"),
                ("eos_token", "[SEP]"),
                ("unk_token", "[UNK]"),
                ("sep_token", "[SEP]"),
                ("pad_token", "[PAD]"),
                ("cls_token", "[CLS]"),
                ("mask_token", "[MASK]"),
            ],
            Self::Bert => &[
                ("unk_token", "[UNK]"),
                ("sep_token", "[SEP]"),
                ("pad_token", "[PAD]"),
                ("cls_token", "[CLS]"),
                ("mask_token", "[MASK]"),
            ],
        }
    }

    /// Gives `inner` the class's steps. `named` holds `eos_token` and its like.
    pub fn rebuild(
        self,
        inner: &mut tokenizers::Tokenizer,
        files: &Files,
        named: &Object,
    ) -> tokenizers::Result<()> {
        let Some(steps) = self.steps(files, inner) else { return Ok(()) };
        inner.with_normalizer(parse::<Option<tokenizers::NormalizerWrapper>>(&steps.normalizer)?)?;
        inner.with_pre_tokenizer(Some(parse::<PreTokenizerWrapper>(&steps.pre_tokenizer)?));
        inner.with_decoder(Some(parse::<DecoderWrapper>(&steps.decoder)?));
        self.set_model_options(inner, named);

        let numbered = |name: &str| -> tokenizers::Result<Value> {
            let text = named.get(name).and_then(Value::as_str).ok_or(format!("it has no {name}"))?;
            Ok(json!([text, inner.token_to_id(text).ok_or(format!("it lacks {text}"))?]))
        };
        let ends = match self {
            Self::Bert | Self::Roberta | Self::DebertaV2 => Some(["cls_token", "sep_token"]),
            Self::XlmRoberta => Some(["bos_token", "eos_token"]),
            _ => None,
        };
        if let Some([first, last]) = ends {
            let enclosure =
                json!({"type": "BertProcessing", "cls": numbered(first)?, "sep": numbered(last)?});
            inner.with_post_processor(Some(parse::<PostProcessorWrapper>(&enclosure)?));
        }
        if self == Self::GptNeoX
            && inner.get_post_processor().is_some_and(|adder| adder.added_tokens(false) > 0)
        {
            inner.with_post_processor(None::<PostProcessorWrapper>);
        }
        Ok(())
    }

    fn steps(self, files: &Files, inner: &tokenizers::Tokenizer) -> Option<Steps> {
        let adds_space = files
            .flag("add_prefix_space")
            .unwrap_or(matches!(self, Self::Llama | Self::XlmRoberta | Self::DebertaV2));
        let bytes = |use_regex: bool| json!({"type": "ByteLevel", "add_prefix_space": adds_space, "trim_offsets": true, "use_regex": use_regex});
        let byte_level =
            |normalizer, pre_tokenizer| Steps { normalizer, pre_tokenizer, decoder: bytes(true) };
        let mut sentencepiece_decoders = vec![
            json!({"type": "Replace", "pattern": {"String": "▁"}, "content": " "}),
            json!({"type": "ByteFallback"}),
            json!({"type": "Fuse"}),
        ];
        Some(match self {
            Self::Generic => return None,
            Self::Gpt2 | Self::Roberta => byte_level(Value::Null, bytes(true)),
            Self::GptNeoX => byte_level(json!({"type": "NFC"}), bytes(true)),
            Self::XlmRoberta => {
                let spaces = metaspace(if adds_space { "always" } else { "never" });
                Steps {
                    normalizer: character_map(inner).unwrap_or_default(),
                    pre_tokenizer: json!({"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, spaces]}),
                    decoder: spaces,
                }
            }
            Self::DebertaV2 => deberta_steps(files, inner, adds_space),
            Self::Qwen2 | Self::Qwen3_5 => {
                let pattern = if self == Self::Qwen2 { QWEN2_WORDS } else { QWEN3_5_WORDS };
                let words = split(json!({"Regex": pattern}), "Isolated");
                byte_level(
                    json!({"type": "NFC"}),
                    json!({"type": "Sequence", "pretokenizers": [words, bytes(false)]}),
                )
            }
            Self::Llama => {
                // The legacy behaviour puts a space after every special token, and not only at the start.
                let scheme = match (adds_space, files.flag("legacy")) {
                    (false, _) => "never",
                    (true, Some(true)) => "always",
                    (true, _) => "first",
                };
                if adds_space {
                    sentencepiece_decoders
                        .push(json!({"type": "Strip", "content": " ", "start": 1, "stop": 0}));
                }
                Steps {
                    normalizer: Value::Null,
                    pre_tokenizer: json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false}),
                    decoder: json!({"type": "Sequence", "decoders": sentencepiece_decoders}),
                }
            }
            Self::Gemma => Steps {
                normalizer: json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"}),
                pre_tokenizer: split(json!({"String": " "}), "MergedWithPrevious"),
                decoder: json!({"type": "Sequence", "decoders": sentencepiece_decoders}),
            },
            Self::Bert => Steps {
                normalizer: json!({
                    "type": "BertNormalizer",
                    "clean_text": true,
                    "handle_chinese_chars": files.flag("tokenize_chinese_chars").unwrap_or(true),
                    "strip_accents": files.flag("strip_accents"),
                    "lowercase": files.flag("do_lower_case").unwrap_or(true),
                }),
                pre_tokenizer: json!({"type": "BertPreTokenizer"}),
                decoder: json!({"type": "WordPiece", "prefix": "##", "cleanup": true}),
            },
        })
    }

    fn set_model_options(self, inner: &mut tokenizers::Tokenizer, named: &Object) {
        let unknown = named.get("unk_token").and_then(Value::as_str).map(str::to_owned);
        let falls_back = matches!(self, Self::Llama | Self::Gemma);
        match inner.get_model() {
            // Nearly all files agree with their class already, and copying a vocabulary takes time.
            ModelWrapper::BPE(bpe)
                if bpe.byte_fallback != falls_back || bpe.ignore_merges || bpe.dropout.is_some() =>
            {
                let mut bpe = bpe.clone();
                bpe.byte_fallback = falls_back;
                bpe.fuse_unk = falls_back;
                bpe.ignore_merges = false;
                bpe.dropout = None;
                inner.with_model(bpe);
            }
            ModelWrapper::WordPiece(pieces)
                if unknown.as_ref().is_some_and(|text| *text != pieces.unk_token) =>
            {
                let mut pieces = pieces.clone();
                pieces.unk_token = unknown.unwrap_or_default();
                inner.with_model(pieces);
            }
            _ => {}
        }
    }
}

/// As tokenizer.json would describe them.
struct Steps {
    normalizer: Value,
    pre_tokenizer: Value,
    decoder: Value,
}

fn deberta_steps(files: &Files, inner: &tokenizers::Tokenizer, adds_space: bool) -> Steps {
    let is_on = |option: &str| files.flag(option) == Some(true);
    let to_space = |pattern: &str| json!({"type": "Replace", "pattern": {"Regex": pattern}, "content": " "});
    let strip = json!({"type": "Strip", "strip_left": false, "strip_right": true});
    let mut normalizers = Vec::from_iter(is_on("do_lower_case").then(|| json!({"type": "Lowercase"})));
    normalizers.extend(match character_map(inner) {
        Some(map) => [map, strip, to_space(" {2,}")],
        None => [to_space(r"\s{2,}|[\n\r\t]"), json!({"type": "NFC"}), strip],
    });
    let spaces = metaspace(if adds_space { "always" } else { "first" });
    let punctuation = is_on("split_by_punct").then(|| json!({"type": "Punctuation", "behavior": "Isolated"}));
    let splits = Vec::from_iter(punctuation.into_iter().chain([spaces.clone()]));
    Steps {
        normalizer: json!({"type": "Sequence", "normalizers": normalizers}),
        pre_tokenizer: json!({"type": "Sequence", "pretokenizers": splits}),
        decoder: spaces,
    }
}

/// SentencePiece's table of replacements, if tokenizer.json has one.
fn character_map(inner: &tokenizers::Tokenizer) -> Option<Value> {
    let normalizer = json!(inner.get_normalizer());
    let steps = normalizer["normalizers"].as_array().map_or(std::slice::from_ref(&normalizer), Vec::as_slice);
    steps.iter().find(|step| step["type"] == "Precompiled").cloned()
}

fn metaspace(scheme: &str) -> Value {
    json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": true})
}

fn split(pattern: Value, behavior: &str) -> Value {
    json!({"type": "Split", "pattern": pattern, "behavior": behavior, "invert": false})
}

/// Some of the library's types can be read only from text.
fn parse<T: serde::de::DeserializeOwned>(description: &Value) -> serde_json::Result<T> {
    serde_json::from_str(&description.to_string())
}

fn is_byte_level(inner: &tokenizers::Tokenizer) -> bool {
    json!([inner.get_pre_tokenizer(), inner.get_decoder()]).to_string().contains(r#""type":"ByteLevel""#)
}
