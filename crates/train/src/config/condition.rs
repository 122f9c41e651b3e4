//! What a setting needs of the others in order to have any effect.

use serde_json::Value;

use super::value::Values;

/// Each variant but `Never` starts with the name of another setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    /// It is true, above zero, or names something.
    On(&'static str),
    Off(&'static str),
    /// At least one of the two is on.
    Either(&'static str, &'static str),
    /// It has this choice.
    Is(&'static str, &'static str),
    IsNot(&'static str, &'static str),
    /// The command takes it only because it comes with a group. These words say what the command does instead.
    Never(&'static str),
}

impl Condition {
    /// Why it doesn't hold, as words that can follow "has no effect".
    pub(super) fn unmet_in(self, values: &Values) -> Option<String> {
        match self {
            Self::Never(words) => Some(format!("in this command, {words}")),
            Self::On(name) if !values.contains_key(name) => Some("in this command".into()),
            Self::On(name) if !is_on(values.get(name)?) => Some(format!("without [[{name}]]")),
            Self::Off(name) if is_on(values.get(name)?) => Some(format!("together with [[{name}]]")),
            Self::Either(one, other) if !is_on(values.get(one)?) && !is_on(values.get(other)?) => {
                Some(format!("without [[{one}]] or [[{other}]]"))
            }
            Self::Is(name, choice) if values.get(name)? != choice => {
                Some(format!("without [[{name}={choice}]]"))
            }
            Self::IsNot(name, choice) if values.get(name)? == choice => {
                Some(format!("with [[{name}={choice}]]"))
            }
            _ => None,
        }
    }
}

fn is_on(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Bool(is_true) => *is_true,
        Value::Number(number) => number.as_f64().is_some_and(|number| number > 0.0),
        Value::Array(items) => !items.is_empty(),
        Value::String(_) | Value::Object(_) => true,
    }
}
