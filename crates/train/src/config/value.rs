//! The types that a setting can have: how each is read from text, and how it is stored as JSON.

use std::num::NonZero;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::{Map, Value, json};

/// Settings' values by name.
pub type Values = Map<String, Value>;

/// What a client needs to know of a setting's type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Switch,
    Integer,
    Number,
    Text,
    Path,
    /// A JSON object.
    Mapping,
    /// A path, or a JSON object that has one.
    Data,
    Choice(&'static [Choice]),
}

/// One of the words that a setting takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
}

/// How many values a setting has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arity {
    One,
    Optional,
    List,
}

/// A setting's value, or a literal that stands for one in a declaration.
pub trait ToValue {
    fn to_value(&self) -> Value;
}

pub trait SettingType: ToValue + Sized {
    const KIND: Kind;
    const ARITY: Arity = Arity::One;

    /// Reads one value, or one item of a list, as a user types it. The error says what is wrong with it.
    fn parse(text: &str) -> Result<Value, String>;

    fn from_value(value: &Value) -> Option<Self>;
}

impl Kind {
    /// Empty unless this is a choice.
    pub fn choices(self) -> &'static [Choice] {
        if let Self::Choice(choices) = self { choices } else { &[] }
    }

    /// The choice that `text` names, in any letter case.
    pub fn parse_choice(self, text: &str) -> Result<Value, String> {
        let is_named = |choice: &&Choice| {
            choice.aliases.iter().chain([&choice.name]).any(|name| name.eq_ignore_ascii_case(text))
        };
        let choice = self.choices().iter().find(is_named).ok_or("there is no such choice")?;
        Ok(choice.name.into())
    }
}

/// For the types that serde stores as they are.
macro_rules! plain_types {
    ($kind:ident, $parse:expr, $($type:ty),+) => {$(
        impl ToValue for $type {
            fn to_value(&self) -> Value {
                json!(self)
            }
        }

        impl SettingType for $type {
            const KIND: Kind = Kind::$kind;

            fn parse(text: &str) -> Result<Value, String> {
                let parse: fn(&str) -> Result<Self, String> = $parse;
                parse(text).map(|value| value.to_value())
            }

            fn from_value(value: &Value) -> Option<Self> {
                Self::deserialize(value).ok()
            }
        }
    )+};
}

plain_types!(Integer, parse_integer, i32, i64, u16, u32, u64, usize);
plain_types!(Integer, parse_integer, NonZero<u16>, NonZero<u32>, NonZero<u64>, NonZero<usize>);
plain_types!(Number, parse_number, f64);
plain_types!(Switch, parse_switch, bool);
plain_types!(Text, |text| Ok(text.into()), String);
plain_types!(Path, parse_path, PathBuf);
plain_types!(Mapping, parse_mapping, Values);

fn parse_integer<T: std::str::FromStr<Err: ToString>>(text: &str) -> Result<T, String> {
    text.parse().map_err(|cause: T::Err| cause.to_string())
}

fn parse_number(text: &str) -> Result<f64, String> {
    let number = text.trim().parse().ok().filter(|number: &f64| number.is_finite());
    number.ok_or_else(|| "give a finite number".into())
}

fn parse_switch(text: &str) -> Result<bool, String> {
    match text.to_lowercase().as_str() {
        "true" | "t" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "f" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("give true or false".into()),
    }
}

fn parse_path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("a path can't be empty".into()) } else { Ok(text.into()) }
}

fn parse_mapping(text: &str) -> Result<Values, String> {
    serde_json::from_str(text).map_err(|_| r#"give a JSON object, as in {"name": false}"#.into())
}

/// So many steps or rows, or a share of all that there are.
#[derive(Clone, Copy, PartialEq)]
pub enum Amount {
    Count(NonZero<u64>),
    /// Between 0 and 1.
    Share(f64),
}

impl Amount {
    /// At least 1.
    pub fn of(self, total: u64) -> u64 {
        match self {
            Self::Count(count) => count.get(),
            Self::Share(share) => ((share * total as f64).ceil() as u64).max(1),
        }
    }

    fn from_number(number: f64) -> Option<Self> {
        match NonZero::new(number as u64) {
            Some(count) => (number.fract() == 0.0).then_some(Self::Count(count)),
            None => (number > 0.0).then_some(Self::Share(number)),
        }
    }
}

impl ToValue for Amount {
    fn to_value(&self) -> Value {
        match self {
            Self::Count(count) => json!(count),
            Self::Share(share) => json!(share),
        }
    }
}

impl SettingType for Amount {
    const KIND: Kind = Kind::Number;

    fn parse(text: &str) -> Result<Value, String> {
        let amount = parse_number(text).ok().and_then(Self::from_number);
        Ok(amount.ok_or("give a whole number above 0, or a share between 0 and 1")?.to_value())
    }

    fn from_value(value: &Value) -> Option<Self> {
        Self::from_number(value.as_f64()?)
    }
}

impl ToValue for &str {
    fn to_value(&self) -> Value {
        json!(self)
    }
}

impl<T: ToValue> ToValue for Option<T> {
    fn to_value(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::to_value)
    }
}

impl<T: SettingType> SettingType for Option<T> {
    const KIND: Kind = T::KIND;
    const ARITY: Arity = Arity::Optional;

    fn parse(text: &str) -> Result<Value, String> {
        T::parse(text)
    }

    fn from_value(value: &Value) -> Option<Self> {
        if value.is_null() { Some(None) } else { T::from_value(value).map(Some) }
    }
}

impl<T: ToValue> ToValue for Vec<T> {
    fn to_value(&self) -> Value {
        self.iter().map(T::to_value).collect()
    }
}

impl<T: SettingType> SettingType for Vec<T> {
    const KIND: Kind = T::KIND;
    const ARITY: Arity = Arity::List;

    fn parse(text: &str) -> Result<Value, String> {
        T::parse(text)
    }

    fn from_value(value: &Value) -> Option<Self> {
        value.as_array()?.iter().map(T::from_value).collect()
    }
}
