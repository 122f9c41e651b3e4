//! config.json and generation_config.json, read and written.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use pistar_kernels::DType;
use pistar_methods::Token;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::architecture::LARGEST_SIZE;
use crate::error::ConfigProblem;
use crate::save::write_json;
use crate::{Architecture, Error, Result};

const CONFIG: &str = "config.json";
const GENERATION_CONFIG: &str = "generation_config.json";

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub architecture: Architecture,
    pub head: Head,
    pub labels: Labels,
    pub end_tokens: Vec<Token>,
    pub pad_token: Option<Token>,
    pub reward_statistics: Option<RewardStatistics>,
    pub(crate) generation: Map<String, Value>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Head {
    Language,
    Classifier { labels: usize },
}

impl Head {
    pub const SCORE: Self = Self::Classifier { labels: 1 };
}

/// What a classifier's config says of its outputs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Labels {
    /// By number. A label may have none.
    pub names: BTreeMap<usize, String>,
    /// Whether one softmax joins them. Otherwise each stands alone.
    pub are_exclusive: bool,
}

/// Of a reward model's scores on its training responses. Only differences of scores mean anything, so
/// this says where the model's zero and unit happen to lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RewardStatistics {
    pub mean: f64,
    pub spread: f64,
}

/// The options that don't describe the backbone.
#[derive(Deserialize)]
struct Options {
    architectures: Option<Vec<String>>,
    id2label: Option<Map<String, Value>>,
    problem_type: Option<String>,
    num_labels: Option<usize>,
    eos_token_id: Option<TokenIds>,
    pad_token_id: Option<TokenIds>,
    reward_statistics: Option<RewardStatistics>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "a token id or a list of them")]
enum TokenIds {
    One(i64),
    Several(Vec<i64>),
}

/// Some configs write -1 for no token.
fn tokens(ids: Option<TokenIds>) -> impl Iterator<Item = Token> {
    let ids = match ids {
        Some(TokenIds::One(id)) => vec![id],
        Some(TokenIds::Several(ids)) => ids,
        None => Vec::new(),
    };
    ids.into_iter().filter_map(|id| Token::try_from(id).ok())
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let (path, generation_path) = (folder.join(CONFIG), folder.join(GENERATION_CONFIG));
        let json: Value = read_json(&path)?;
        let generation: Map<String, Value> =
            if generation_path.exists() { read_json(&generation_path)? } else { Map::new() };
        let options = Options::deserialize(&json).map_err(problem_in(&path))?;
        let generation_options = Options::deserialize(&generation).map_err(problem_in(&generation_path))?;

        let mut end_tokens: Vec<Token> =
            tokens(options.eos_token_id).chain(tokens(generation_options.eos_token_id)).collect();
        end_tokens.sort_unstable();
        end_tokens.dedup();
        let classifies =
            options.architectures.iter().flatten().any(|name| name.ends_with("ForSequenceClassification"));
        // transformers leaves the labels out when there are two.
        let labels = options.num_labels.or(options.id2label.as_ref().map(Map::len)).unwrap_or(2);
        let named = |(id, name): (String, Value)| Some((id.parse().ok()?, name.as_str()?.to_owned()));
        let architecture = Architecture::from_json(json).map_err(problem_in(&path))?;
        if classifies && !(1..=LARGEST_SIZE).contains(&labels) {
            return Err(problem_in(&path)(ConfigProblem::Impossible(format!("there are {labels} labels"))));
        }
        if !classifies && architecture.family.is_encoder() {
            return Err(problem_in(&path)(ConfigProblem::BareEncoder(architecture.family)));
        }
        Ok(Self {
            architecture,
            head: if classifies { Head::Classifier { labels } } else { Head::Language },
            labels: Labels {
                names: options.id2label.into_iter().flatten().filter_map(named).collect(),
                are_exclusive: options.problem_type.is_none_or(|kind| kind == "single_label_classification"),
            },
            end_tokens,
            pad_token: tokens(options.pad_token_id).next(),
            reward_statistics: options.reward_statistics,
            generation,
        })
    }
}

pub(crate) fn read_json<T: serde::de::DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes = std::fs::read(path).map_err(|cause| Error::Read { path: path.into(), cause })?;
    serde_json::from_slice(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes))
        .map_err(problem_in(path))
}

pub(crate) fn problem_in<P: Into<ConfigProblem>>(path: &Path) -> impl FnOnce(P) -> Error {
    let path = PathBuf::from(path);
    |problem| Error::Config { path, problem: problem.into() }
}

/// Writes a language model's two files. transformers then stops generating where pistar does.
pub(crate) fn write_language_model(
    folder: &Path,
    architecture: &Architecture,
    dtype: DType,
    generation: &Map<String, Value>,
    end_tokens: &[Token],
) -> Result<()> {
    let ends = if let [one] = end_tokens { json!(one) } else { json!(end_tokens) };
    let mut config = describe(architecture, architecture.family.names().language_model, dtype);
    let mut generation = generation.clone();
    if !end_tokens.is_empty() {
        config.entry("eos_token_id").or_insert(ends.clone());
        generation.insert("eos_token_id".into(), ends);
    }
    write_json(&folder.join(CONFIG), &config)?;
    write_json(&folder.join(GENERATION_CONFIG), &generation)
}

pub(crate) fn write_reward_model(
    folder: &Path,
    architecture: &Architecture,
    dtype: DType,
    statistics: Option<RewardStatistics>,
    pad_token: Option<Token>,
) -> Result<()> {
    let mut config = describe(architecture, architecture.family.names().classifier, dtype);
    config.shift_remove("num_labels");
    config.shift_remove("problem_type");
    config.insert("id2label".into(), json!({"0": "LABEL_0"}));
    config.insert("label2id".into(), json!({"LABEL_0": 0}));
    config.insert("pad_token_id".into(), json!(pad_token));
    config.insert("reward_statistics".into(), json!(statistics));
    write_json(&folder.join(CONFIG), &config)
}

fn describe(architecture: &Architecture, class: &str, dtype: DType) -> Map<String, Value> {
    let dtype = dtype.to_string();
    let mut config = architecture.json.clone();
    config.insert("architectures".into(), json!([class]));
    // transformers 5 reads the first name, and 4 the second.
    config.insert("dtype".into(), json!(dtype));
    config.insert("torch_dtype".into(), json!(dtype));
    config
}
