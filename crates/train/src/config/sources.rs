//! The data sets that one setting names, and how their rows are mixed.

use std::num::NonZero;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::condition::Condition::Off;
use super::home::with_home;
use super::value::{Amount, Arity, Kind, SettingType, ToValue};
use crate::settings;

settings! {
    #[derive(PartialEq)]
    pub struct Sampled under "Data" {
        /// For each source of [[data]], how many times its rows count: 0.5 takes a random half, and 2 takes all twice
        #[setting(comma_separated(), replaced_when_repeated(), otherwise("1 each"), before(Vec::<f64>::new()))]
        data_weights: Vec<f64>,
        /// Hold out this share or number of the rows of [[data]]; rows with the same prompt stay together
        #[setting(otherwise("none"), needs(Off("eval_data")), before(None::<Amount>))]
        test_split_size: Option<Amount>,
        /// Chooses the rows for [[data_weights]] and [[test_split_size]], whatever [[seed]] is
        #[setting(before(0))]
        dataset_seed: u64 = 0,
        /// A prompt of more tokens than this loses its start
        #[setting(otherwise("no limit but [[max_length]]"), before(None::<usize>))]
        max_prompt_length: Option<NonZero<usize>>,
    }
}

/// A data set, with any settings of its own.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DataSource {
    #[serde(alias = "id")]
    pub path: PathBuf,
    #[serde(alias = "name", skip_serializing_if = "Option::is_none")]
    pub config: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub split: Option<String>,
    /// The only ones that are read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<Vec<String>>,
    /// How many times its rows count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight: Option<f64>,
    /// Its share of the mixture, which is as large as it can be with no row repeated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fraction: Option<f64>,
}

impl DataSource {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), ..Self::default() }
    }

    /// Whether it is a path and no more.
    pub fn is_plain(&self) -> bool {
        *self == Self::at(&self.path)
    }

    fn from_value(value: &Value) -> Option<Self> {
        value.as_str().map(Self::at).or_else(|| Self::deserialize(value).ok())
    }
}

impl ToValue for DataSource {
    fn to_value(&self) -> Value {
        if self.is_plain() { self.path.to_value() } else { json!(self) }
    }
}

#[derive(Clone, PartialEq)]
pub struct Sources(pub Vec<DataSource>);

/// One source is stored alone and not in a list, as run.json has always had it.
impl ToValue for Sources {
    fn to_value(&self) -> Value {
        match &self.0[..] {
            [] => Value::Null,
            [only] => only.to_value(),
            _ => self.0.to_value(),
        }
    }
}

impl SettingType for Sources {
    const KIND: Kind = Kind::Data;
    const ARITY: Arity = Arity::List;

    fn parse(text: &str) -> Result<Value, String> {
        let Ok(mapping @ Value::Object(_)) = serde_json::from_str(text) else { return PathBuf::parse(text) };
        let mut source = DataSource::deserialize(mapping).map_err(|cause| cause.to_string())?;
        let path = with_home(&source.path.to_string_lossy())?;
        PathBuf::parse(&path)?;
        source.path = path.into();
        Ok(source.to_value())
    }

    fn from_value(value: &Value) -> Option<Self> {
        let items = match value {
            Value::Null => &[],
            Value::Array(items) => &items[..],
            one => std::slice::from_ref(one),
        };
        items.iter().map(DataSource::from_value).collect::<Option<_>>().map(Self)
    }
}
