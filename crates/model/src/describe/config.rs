//! config.json and generation_config.json, as pistar reads them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use pistar_methods::Token;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::architecture::{Architecture, LARGEST_SIZE, TEXT_CONFIG};
use crate::error::{ConfigProblem, Error, Result, problem_in};
use crate::json::read_json;

pub(crate) const CONFIG: &str = "config.json";
pub(crate) const GENERATION_CONFIG: &str = "generation_config.json";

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
    /// Each label's name by its number. A label may have no name.
    pub names: BTreeMap<usize, String>,
    /// Whether one softmax joins them. Otherwise each stands alone.
    pub are_exclusive: bool,
}

/// The statistics of a reward model's scores on its training responses. Only differences of scores mean
/// anything, so this says where the model's zero and unit happen to lie.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RewardStatistics {
    pub mean: f64,
    #[serde(rename = "spread")]
    pub standard_deviation: f64,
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

fn sorted_tokens(ids: Option<TokenIds>) -> Vec<Token> {
    Vec::from_iter(BTreeSet::from_iter(tokens(ids)))
}

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        let json: Value = read_json(&path)?;
        let mut options = Options::deserialize(&json).map_err(problem_in(&path))?;
        if let Some(text) = Option::<Options>::deserialize(&json[TEXT_CONFIG]).map_err(problem_in(&path))? {
            options.eos_token_id = options.eos_token_id.or(text.eos_token_id);
            options.pad_token_id = text.pad_token_id.or(options.pad_token_id);
        }

        // Without a generation_config.json, transformers takes these from here.
        let given = |key: &str| Some((key.into(), json.get(key).filter(|id| !id.is_null())?.clone()));
        let generation = ["bos_token_id", "pad_token_id"].into_iter().filter_map(given).collect();
        let classifies =
            options.architectures.iter().flatten().any(|name| name.ends_with("ForSequenceClassification"));
        // transformers leaves the labels out when there are two.
        let labels = options.num_labels.or(options.id2label.as_ref().map(Map::len)).unwrap_or(2);
        let named = |(id, name): (String, Value)| Some((id.parse().ok()?, name.as_str()?.to_owned()));
        let architecture = Architecture::from_json(json).map_err(problem_in(&path))?;
        if classifies && !(1..=LARGEST_SIZE).contains(&labels) {
            let problem = ConfigProblem::Impossible(format!("there are {labels} labels"));
            return Err(Error::Config { path, problem });
        }
        if !classifies && architecture.family.is_encoder() {
            let problem = ConfigProblem::BareEncoder { model_type: architecture.family.to_string() };
            return Err(Error::Config { path, problem });
        }
        let mut config = Self {
            architecture,
            head: if classifies { Head::Classifier { labels } } else { Head::Language },
            labels: Labels {
                names: options.id2label.into_iter().flatten().filter_map(named).collect(),
                are_exclusive: options.problem_type.is_none_or(|kind| kind == "single_label_classification"),
            },
            end_tokens: sorted_tokens(options.eos_token_id),
            pad_token: tokens(options.pad_token_id).next(),
            reward_statistics: options.reward_statistics,
            generation,
        };
        config.read_generation(folder)?;
        Ok(config)
    }

    /// Takes the folder's generation_config.json, if it has one. Its end tokens replace config.json's, as in
    /// transformers: those are often a class's default, which is an ordinary token in another vocabulary.
    pub(crate) fn read_generation(&mut self, folder: &Path) -> Result<()> {
        let path = folder.join(GENERATION_CONFIG);
        if !path.exists() {
            return Ok(());
        }
        self.generation = read_json(&path)?;
        let options = Options::deserialize(&self.generation).map_err(problem_in(&path))?;
        if options.eos_token_id.is_some() {
            self.end_tokens = sorted_tokens(options.eos_token_id);
        }
        Ok(())
    }
}
