//! Chats written as one text, as Anthropic's HH data has them: `\n\nHuman: … \n\nAssistant: …`.

use crate::Message;

const HUMAN: &str = "\n\nHuman:";
pub(crate) const ASSISTANT: &str = "\n\nAssistant:";

/// `None` unless the text opens with the human's turn, and the assistant has one. The speakers alternate, so a
/// speaker's name inside their own turn is part of what they say.
pub fn parse_transcript(text: &str) -> Option<Vec<Message>> {
    let mut rest = text.trim_start().strip_prefix(HUMAN.trim_start())?;
    if !rest.contains(ASSISTANT) {
        return None;
    }
    let mut turns = Vec::new();
    for (role, next_speaker) in [("user", ASSISTANT), ("assistant", HUMAN)].into_iter().cycle() {
        let Some((said, later)) = rest.split_once(next_speaker) else {
            turns.push(Message::new(role, rest.trim()));
            break;
        };
        turns.push(Message::new(role, said.trim()));
        rest = later;
    }
    Some(turns)
}

/// A system turn has no speaker.
pub fn write_transcript(turns: &[Message]) -> String {
    let written = |turn: &Message| match turn.role.as_str() {
        "system" => turn.content.clone(),
        "assistant" => format!("{ASSISTANT} {}", turn.content),
        _ => format!("{HUMAN} {}", turn.content),
    };
    turns.iter().map(written).collect()
}
