//! Writing config.json and generation_config.json.

use std::path::Path;

use pistar_kernels::DType;
use pistar_methods::Token;
use serde_json::{Map, Value, json};

use crate::describe::architecture::{Architecture, set_text_option};
use crate::describe::config::{CONFIG, GENERATION_CONFIG, RewardStatistics};
use crate::error::Result;
use crate::json::write_json;

pub(crate) fn write_language_model(
    folder: &Path,
    architecture: &Architecture,
    dtype: DType,
    end_tokens: &[Token],
) -> Result<()> {
    let mut config = config_for(architecture, architecture.names.language_model, dtype);
    if let Some(ends) = as_option(end_tokens) {
        config.entry("eos_token_id").or_insert(ends);
    }
    write_json(&folder.join(CONFIG), &config)
}

/// With this file, transformers stops generating where pistar does.
pub(crate) fn write_generation(
    folder: &Path,
    generation: &Map<String, Value>,
    end_tokens: &[Token],
) -> Result<()> {
    let mut generation = generation.clone();
    if let Some(ends) = as_option(end_tokens) {
        generation.insert("eos_token_id".into(), ends);
    }
    write_json(&folder.join(GENERATION_CONFIG), &generation)
}

fn as_option(end_tokens: &[Token]) -> Option<Value> {
    match end_tokens {
        [] => None,
        [one] => Some(json!(one)),
        several => Some(json!(several)),
    }
}

pub(crate) fn write_reward_model(
    folder: &Path,
    architecture: &Architecture,
    dtype: DType,
    statistics: Option<RewardStatistics>,
    pad_token: Option<Token>,
) -> Result<()> {
    let mut config = config_for(architecture, architecture.names.classifier, dtype);
    config.shift_remove("num_labels");
    config.shift_remove("problem_type");
    config.insert("id2label".into(), json!({"0": "LABEL_0"}));
    config.insert("label2id".into(), json!({"LABEL_0": 0}));
    config.insert("pad_token_id".into(), json!(pad_token));
    set_text_option(&mut config, "pad_token_id", json!(pad_token));
    config.insert("reward_statistics".into(), json!(statistics));
    write_json(&folder.join(CONFIG), &config)
}

fn config_for(architecture: &Architecture, class: &str, dtype: DType) -> Map<String, Value> {
    let dtype = dtype.to_string();
    let mut config = architecture.json.clone();
    config.shift_remove("quantization_config");
    config.insert("architectures".into(), json!([class]));
    // transformers 5 reads the first name, and 4 the second.
    config.insert("dtype".into(), json!(dtype));
    set_text_option(&mut config, "dtype", json!(dtype));
    config.insert("torch_dtype".into(), json!(dtype));
    config
}
