//! The declared settings, for the config classes.

use anyhow::Result;
use pistar_train::config::trl::{self, Translation};
use pistar_train::config::{Arity, Given, Keys, Kind, ModelVariant, Setting, Values};
use pistar_train::events::Observers;
use pistar_train::source::Scope;
use pistar_train::stage::{definition, method_named};
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::error::{detached, with_arguments};

/// Gives `given` the arguments of a config, which may be TRL's.
pub fn apply(arguments: Values, given: &mut Given) -> Result<Translation> {
    let mut translation = Translation::of(given.schema(), &Keys::default(), &arguments.into(), &[]);
    translation.apply_to(given)?;
    Ok(translation)
}

/// The error names every argument that is wrong.
#[pyfunction]
pub fn check_arguments(py: Python, method: &str, arguments: &str) -> PyResult<()> {
    detached(py, || {
        let mut given = Given::new(definition(method_named(method)?).schema());
        apply(serde_json::from_str(arguments)?, &mut given).map(drop)
    })
}

#[pyfunction]
pub fn is_trl_key(key: &str) -> bool {
    trl::is_known(key)
}

/// The method's summary and its settings, as JSON.
#[pyfunction]
pub fn describe_settings(py: Python, method: &str) -> PyResult<String> {
    detached(py, || {
        let definition = definition(method_named(method)?);
        let settings = Value::from_iter(definition.schema().settings.iter().map(describe));
        Ok(json!({"summary": definition.summary, "settings": settings}).to_string())
    })
}

fn describe(setting: &Setting) -> Value {
    let item = match setting.kind {
        Kind::Switch => "bool",
        Kind::Integer => "int",
        Kind::Number => "float",
        Kind::Text | Kind::Choice(_) => "str",
        Kind::Path | Kind::Data => "str | PathLike[str]",
        Kind::Mapping => "Mapping[str, Any]",
    };
    let annotation = match setting.arity {
        Arity::One => item.into(),
        Arity::Optional => format!("{item} | None"),
        Arity::List => format!("{item} | Sequence[{item}]"),
    };
    json!({
        "name": setting.name,
        "keys": Value::from_iter(setting.keys()),
        "annotation": annotation,
        "help": with_arguments(&setting.help),
        "choices": Value::from_iter(setting.kind.choices().iter().map(|choice| choice.name)),
        "default": setting.default,
        "default_in_words": setting.default_in_words.map(with_arguments),
    })
}

/// The chat template, the end token and the number of tokens of a model's own tokenizer.
#[pyfunction]
pub fn tokenizer_summary(py: Python, model: &str) -> PyResult<(Option<String>, String, usize)> {
    detached(py, || {
        let (tokenizer, _) =
            ModelVariant::default().tokenizer_alone(model, &Scope::default(), &Observers::default())?;
        let end_token = tokenizer.decode_all(&[tokenizer.end_token()]);
        Ok((tokenizer.chat_template().map(String::from), end_token, tokenizer.vocabulary_size()))
    })
}
