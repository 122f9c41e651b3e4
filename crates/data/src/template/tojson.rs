//! The `tojson` filter of transformers, which is Python's `json.dumps` and not Jinja's own.

use minijinja::value::Kwargs;
use minijinja::{Error, Value};
use serde_json::Value as Json;

use super::failure::failure;

pub fn tojson(value: &Value, options: Kwargs) -> Result<String, Error> {
    let flag = |name| options.get::<Option<Value>>(name).map(|value| value.is_some_and(|v| v.is_true()));
    let indent = match options.get::<Option<Value>>("indent")? {
        Some(text) if text.as_str().is_some() => Some(text.to_string()),
        Some(width) => Some(" ".repeat(usize::try_from(width)?)),
        None => None,
    };
    let (comma, colon) = match options.get::<Option<Vec<String>>>("separators")?.as_deref() {
        Some([comma, colon]) => (comma.clone(), colon.clone()),
        Some(_) => return Err(failure("tojson takes two separators")),
        None => (if indent.is_some() { "," } else { ", " }.into(), ": ".into()),
    };
    let style = Style { indent, comma, colon, ensure_ascii: flag("ensure_ascii")? };
    let mut json = serde_json::to_value(value).map_err(failure)?;
    if flag("sort_keys")? {
        json.sort_all_objects();
    }
    options.assert_all_used()?;
    Ok(style.write(&json, 0))
}

/// As `json.dumps(value, ensure_ascii=False)`.
pub fn python_style(value: &Json) -> String {
    Style { indent: None, comma: ", ".into(), colon: ": ".into(), ensure_ascii: false }.write(value, 0)
}

struct Style {
    indent: Option<String>,
    comma: String,
    colon: String,
    ensure_ascii: bool,
}

impl Style {
    fn write(&self, value: &Json, depth: usize) -> String {
        match value {
            Json::Array(items) => {
                self.enclose('[', items.iter().map(|item| self.write(item, depth + 1)).collect(), ']', depth)
            }
            Json::Object(entries) => {
                let entry = |(key, value): (&String, _)| {
                    self.string(key) + &self.colon + &self.write(value, depth + 1)
                };
                self.enclose('{', entries.iter().map(entry).collect(), '}', depth)
            }
            Json::String(text) => self.string(text),
            Json::Number(number) => match number.as_f64() {
                Some(float) if number.is_f64() => python_float(float),
                _ => number.to_string(),
            },
            Json::Null | Json::Bool(_) => value.to_string(),
        }
    }

    fn enclose(&self, open: char, items: Vec<String>, close: char, depth: usize) -> String {
        let line = |depth| match &self.indent {
            Some(indent) if !items.is_empty() => format!("\n{}", indent.repeat(depth)),
            _ => String::new(),
        };
        let inner = line(depth + 1);
        let outer = line(depth);
        format!("{open}{inner}{}{outer}{close}", items.join(&format!("{}{inner}", self.comma)))
    }

    fn string(&self, text: &str) -> String {
        let quoted = Json::from(text).to_string();
        if !self.ensure_ascii {
            return quoted;
        }
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte @ ..0x7f) => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        quoted.encode_utf16().map(escape).collect()
    }
}

/// Rust and Python switch to an exponent at the same sizes, but Python gives it a sign and two digits.
fn python_float(float: f64) -> String {
    let text = format!("{float:?}");
    match text.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => text,
    }
}
