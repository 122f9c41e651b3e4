//! A pair as the page gets it.

use pistar_data::{Content, Exchange};
use serde_json::{Value, json};

use super::candidate::Candidate;
use super::request::Choice;
use crate::pages::markdown;

const EXCERPT_CHARACTERS: usize = 140;

pub fn pair(pair: &Candidate, choice: Option<Choice>) -> Value {
    let prompt = pair.responses[0].prompt();
    json!({
        "id": pair.id,
        "prompt": prompt,
        "responses": Vec::from_iter(pair.shown().map(Exchange::response)),
        "prompt_turns": turns(&prompt),
        "response_turns": Vec::from_iter(pair.shown().map(|response| turns(&response.rest()))),
        "tools": pair.row.tools(),
        "choice": choice,
    })
}

pub fn history_entry(pair: &Candidate, choice: Option<Choice>, time: &Value) -> Value {
    let first = &pair.responses[0];
    let last_turn = match first.prompt() {
        Content::Chat(mut turns) => turns.pop().map(|turn| turn.content).unwrap_or_default(),
        Content::Text(text) => text,
    };
    let text = if last_turn.trim().is_empty() { first.response() } else { last_turn };
    let excerpt = String::from_iter(text.trim().chars().take(EXCERPT_CHARACTERS));
    json!({"id": pair.id, "excerpt": excerpt, "choice": choice, "time": time})
}

/// Each turn whole, with its text as HTML if that shows all of it. Plain text is one turn with no role.
fn turns(content: &Content) -> Vec<Value> {
    let turn = |message: Value, text: &str| json!({"message": message, "html": markdown::to_html(text)});
    match content {
        Content::Text(text) => vec![turn(json!({"content": text}), text)],
        Content::Chat(messages) => {
            messages.iter().map(|message| turn(json!(message), &message.content)).collect()
        }
    }
}
