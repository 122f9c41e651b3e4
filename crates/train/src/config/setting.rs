//! One setting's declaration.

use serde_json::{Value, json};

use super::condition::Condition;
use super::home::with_home;
use super::value::{Arity, Kind, SettingType, ToValue};

#[derive(Clone, Debug)]
pub struct Setting {
    /// Its field, and its key in run.json.
    pub name: &'static str,
    /// What users call it, which is nearly always its name.
    pub key: &'static str,
    /// Other names that help lists.
    pub aliases: Vec<&'static str>,
    /// Other names that work, and are not listed.
    pub hidden_aliases: Vec<&'static str>,
    pub help: String,
    pub heading: Option<&'static str>,
    /// What help calls its value.
    pub placeholder: Option<&'static str>,
    pub kind: Kind,
    pub arity: Arity,
    /// `None` for a setting that must be given.
    pub default: Option<Value>,
    /// What happens when it isn't given, where the default value alone doesn't say.
    pub default_in_words: Option<&'static str>,
    /// Whether one text can hold several items of the list, with commas between them.
    pub is_comma_separated: bool,
    /// Whether giving the list again replaces it, instead of adding to it.
    pub is_replaced_when_repeated: bool,
    /// Whether it is prose, which may start with a hyphen.
    pub is_prose: bool,
    /// Unless all of these hold it has no effect, and a user who gives it is told so.
    pub conditions: Vec<Condition>,
    /// Whether the stored value may follow from other settings, the model or the device, as any run would derive it.
    pub is_derived: bool,
    pub on_resume: OnResume,
    /// The value that behaves as pistar did before it had this setting. Runs from that time resume with it.
    pub value_before: Option<Value>,
    parse: fn(&str) -> Result<Value, String>,
}

/// What resuming a run does with a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OnResume {
    /// It shapes the model, so the run keeps its own value, and refuses another.
    Fixed,
    /// It changes no more than rounding. The run keeps its own value unless it is given another.
    MayChange,
    /// As `MayChange`, but a value that pistar chose for the earlier machine is chosen again.
    FollowsMachine,
    /// It says what to do this once. It is recorded, but a resumed run doesn't take it up.
    NotKept,
    /// It says what to do this once, and is not recorded.
    NotStored,
}

impl Setting {
    pub fn new<T: SettingType>(
        name: &'static str,
        help_lines: &[&str],
        heading: Option<&'static str>,
    ) -> Self {
        let default = match (T::ARITY, T::KIND) {
            (Arity::Optional, _) => Some(Value::Null),
            (Arity::List, _) => Some(json!([])),
            (Arity::One, Kind::Switch) => Some(json!(false)),
            (Arity::One, _) => None,
        };
        Self {
            name,
            key: name,
            aliases: Vec::new(),
            hidden_aliases: Vec::new(),
            help: help_lines.iter().map(|line| line.trim()).collect::<Vec<_>>().join(" "),
            heading,
            placeholder: None,
            kind: T::KIND,
            arity: T::ARITY,
            default,
            default_in_words: None,
            is_comma_separated: false,
            is_replaced_when_repeated: false,
            is_prose: false,
            conditions: Vec::new(),
            is_derived: false,
            on_resume: OnResume::Fixed,
            value_before: None,
            parse: T::parse,
        }
    }

    /// All that users may call it.
    pub fn keys(&self) -> impl Iterator<Item = &'static str> {
        [self.key].into_iter().chain(self.aliases.iter().chain(&self.hidden_aliases).copied())
    }

    /// Reads one value, or one item of a list. The error says what is wrong with it.
    pub fn parse(&self, text: &str) -> Result<Value, String> {
        let may_be_a_path = matches!(self.kind, Kind::Path | Kind::Data | Kind::Text) && !self.is_prose;
        if may_be_a_path { (self.parse)(&with_home(text)?) } else { (self.parse)(text) }
    }

    /// The default as a user would type it. `None` where there is none, or where it is nothing.
    pub fn default_as_typed(&self) -> Option<String> {
        self.default.as_ref().map(Self::as_typed).filter(|text| !text.is_empty())
    }

    /// A value as a user would type it.
    pub fn as_typed(value: &Value) -> String {
        match value {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            Value::Array(items) => items.iter().map(Self::as_typed).collect::<Vec<_>>().join(","),
            _ => match value.as_f64().filter(|_| value.is_f64()) {
                Some(small) if small != 0.0 && small.abs() < 1e-3 => format!("{small:e}"),
                Some(number) => number.to_string(),
                None => value.to_string(),
            },
        }
    }
}

/// The options of a declaration.
impl Setting {
    pub fn default(&mut self, value: impl ToValue) {
        self.default = Some(value.to_value());
    }

    pub fn otherwise(&mut self, words: &'static str) {
        self.default_in_words = Some(words);
    }

    pub fn required(&mut self) {
        self.default = None;
    }

    /// Undoes `required`, for a list.
    pub fn optional(&mut self) {
        self.default = Some(json!([]));
    }

    pub fn before(&mut self, value: impl ToValue) {
        self.value_before = Some(value.to_value());
    }

    pub fn derived(&mut self) {
        self.is_derived = true;
    }

    pub fn needs(&mut self, condition: Condition) {
        self.conditions.push(condition);
    }

    pub fn without_conditions(&mut self) {
        self.conditions.clear();
    }

    pub fn on_resume(&mut self, rule: OnResume) {
        self.on_resume = rule;
    }

    pub fn alias(&mut self, key: &'static str) {
        self.aliases.push(key);
    }

    pub fn hidden_alias(&mut self, key: &'static str) {
        self.hidden_aliases.push(key);
    }

    pub fn without_aliases(&mut self) {
        self.aliases.clear();
        self.hidden_aliases.clear();
    }

    /// Gives it another key. Its name still works.
    pub fn renamed(&mut self, key: &'static str) {
        self.key = key;
        self.hidden_alias(self.name);
    }

    pub fn help(&mut self, text: &str) {
        self.help = text.into();
    }

    pub fn heading(&mut self, heading: &'static str) {
        self.heading = Some(heading);
    }

    pub fn placeholder(&mut self, placeholder: &'static str) {
        self.placeholder = Some(placeholder);
    }

    pub fn comma_separated(&mut self) {
        self.is_comma_separated = true;
    }

    pub fn replaced_when_repeated(&mut self) {
        self.is_replaced_when_repeated = true;
    }

    pub fn prose(&mut self) {
        self.is_prose = true;
    }
}
