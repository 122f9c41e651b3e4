//! What a template can write, and the form in which it wants it. Both are found by trying it on made-up chats.

use serde_json::{Value, json};

use super::extras::ChatExtras;
use super::tojson::python_style;
use crate::Message;

/// Stands in for a text, to show whether a template writes it. No case or trim filter changes it.
pub(crate) const PROBE: &str = "3141592653";
/// The roles under which templates write a tool's result.
const RESULT_ROLES: [&str; 3] = ["tool", "ipython", "environment"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Dialect {
    /// Templates made for images read a turn's content only as a list of parts.
    wants_parts: bool,
    /// Some templates read a call's arguments only as JSON text.
    wants_arguments_as_text: bool,
    pub writes_definitions: bool,
    pub writes_calls: bool,
    /// The role under which it writes a tool's result, if there is one.
    pub result_role: Option<&'static str>,
    /// Whether it writes the reasoning that a turn holds beside its text.
    pub writes_reasoning: bool,
}

impl Dialect {
    /// `render` gives what the template makes of a list of messages, unless it fails.
    pub fn probe(render: impl Fn(&[Value], &ChatExtras) -> Option<String>) -> Self {
        let shows = |dialect: Self, messages: &[Message], extras: &ChatExtras| {
            render(&dialect.translate(messages), extras).is_some_and(|text| text.contains(PROBE))
        };
        let question = Message::user("Hello");
        let mut dialect = Self::default();

        let no_extras = ChatExtras::default();
        let said = [Message::user(PROBE)];
        dialect.wants_parts = !shows(dialect, &said, &no_extras)
            && shows(Self { wants_parts: true, ..dialect }, &said, &no_extras);

        dialect.writes_definitions = shows(dialect, std::slice::from_ref(&question), &sample_tools(PROBE));

        let tools = sample_tools("Looks it up.");
        let called = [question.clone(), sample_call(PROBE)];
        dialect.wants_arguments_as_text = !shows(dialect, &called, &tools)
            && shows(Self { wants_arguments_as_text: true, ..dialect }, &called, &tools);
        dialect.writes_calls = shows(dialect, &called, &tools);

        let call = if dialect.writes_calls { sample_call("it") } else { Message::assistant("Hello") };
        let answered = [question.clone(), call, sample_result(PROBE)];
        dialect.result_role = RESULT_ROLES
            .into_iter()
            .find(|&role| shows(Self { result_role: Some(role), ..dialect }, &answered, &tools));

        let mut reasoned = Message::assistant("Hello");
        reasoned.set_reasoning(PROBE);
        let mut thinking = ChatExtras::default();
        thinking.default_thinking(true);
        dialect.writes_reasoning = shows(dialect, &[question, reasoned], &thinking);
        dialect
    }

    /// The messages in the form that the template reads.
    pub fn translate(self, messages: &[Message]) -> Vec<Value> {
        messages.iter().map(|message| self.translate_one(message.clone())).collect()
    }

    fn translate_one(self, mut message: Message) -> Value {
        if let Some(reasoning) = message.reasoning().map(str::to_owned) {
            message.set_reasoning(&reasoning);
        }
        if let Some(role) = self.result_role.filter(|_| message.is_tool_result()) {
            message.role = role.into();
        }
        if self.wants_arguments_as_text {
            for function in message.functions_mut().filter(|function| function["arguments"].is_object()) {
                function["arguments"] = python_style(&function["arguments"]).into();
            }
        }
        let mut value = json!(message);
        if self.wants_parts {
            value["content"] = json!([{"type": "text", "text": message.content}]);
        }
        value
    }
}

fn sample_tools(description: &str) -> ChatExtras {
    let properties = json!({"term": {"type": "string", "description": "A term."}});
    let parameters = json!({"type": "object", "properties": properties, "required": ["term"]});
    let function = json!({"name": "look_up", "description": description, "parameters": parameters});
    ChatExtras { tools: vec![json!({"type": "function", "function": function})], variables: None }
}

fn sample_call(argument: &str) -> Message {
    let function = json!({"name": "look_up", "arguments": {"term": argument}});
    let call = json!({"id": Message::call_id(1), "type": "function", "function": function});
    Message::assistant("").with("tool_calls", vec![call])
}

fn sample_result(text: &str) -> Message {
    Message::new("tool", text).with("tool_call_id", Message::call_id(1))
}
