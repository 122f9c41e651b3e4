//! Tools, for templates that have no place for them. Such a template would drop them without a word.

use serde_json::{Map, Value, json};

use super::tojson::python_style;
use crate::Message;

/// What a row gives a template besides its messages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ChatExtras {
    /// JSON schemas.
    pub tools: Vec<Value>,
    /// Such as `enable_thinking`.
    pub variables: Option<Box<Map<String, Value>>>,
}

/// What a template writes for itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ToolSupport {
    definitions: bool,
    calls: bool,
    results: bool,
}

impl ToolSupport {
    /// Looks for a made-up tool's name, call and result in what `render` makes of them.
    pub fn probe(render: impl Fn(&[Message], &[Value]) -> Option<String>) -> Self {
        let parameters = json!({"type": "object", "properties": {}, "required": []});
        let tools = [
            json!({"type": "function", "function": {"name": "q", "description": "zq_defined", "parameters": parameters}}),
        ];
        let (asked, id) = (Message::user("Hello"), Message::call_id(1));
        let call = json!({"id": id, "type": "function", "function": {"name": "zq_called", "arguments": {}}});
        let called = Message::calling(vec![call]);
        let mut answered = Message::new("tool", "zq_answered");
        answered.extra.insert("tool_call_id".into(), id.into());
        let shows = |messages: &[Message], word: &str| {
            render(messages, &tools).is_some_and(|text| text.contains(word))
        };

        let calls = shows(&[asked.clone(), called.clone()], "zq_called");
        let called = if calls { called } else { Message::assistant("Hello") };
        Self {
            definitions: shows(std::slice::from_ref(&asked), "zq_defined"),
            calls,
            results: shows(&[asked, called, answered], "zq_answered"),
        }
    }

    /// Moves what the template would drop into the text of turns. Says whether there was any.
    pub fn spell_out(self, messages: &mut Vec<Message>, tools: &mut Vec<Value>) -> bool {
        let mut changed = false;
        if !self.definitions && !tools.is_empty() {
            if messages.first().is_none_or(|first| first.role != "system") {
                messages.insert(0, Message::system(""));
            }
            let definitions =
                String::from_iter(tools.drain(..).map(|tool| format!("\n{}", python_style(&tool))));
            append(&mut messages[0], "\n\n", &format!("You can call these tools:{definitions}"));
            changed = true;
        }
        for message in messages {
            if !self.calls && message.has_calls() {
                let calls = message.extra.shift_remove("tool_calls").unwrap_or_default();
                for call in calls.as_array().into_iter().flatten() {
                    append(
                        message,
                        "\n",
                        &python_style(&with_parsed_arguments(call.get("function").unwrap_or(call))),
                    );
                }
                changed = true;
            }
            if !self.results && message.role == "tool" {
                message.role = "user".into();
                changed = true;
            }
        }
        changed
    }
}

fn append(message: &mut Message, separator: &str, text: &str) {
    message.content =
        if message.content.is_empty() { text.into() } else { [&message.content, separator, text].concat() };
}

/// OpenAI's form has the arguments as JSON text.
fn with_parsed_arguments(function: &Value) -> Value {
    let arguments = function.get("arguments").unwrap_or(&Value::Null);
    let parsed = arguments.as_str().and_then(|text| serde_json::from_str::<Value>(text).ok());
    json!({"name": function.get("name"), "arguments": parsed.as_ref().unwrap_or(arguments)})
}
