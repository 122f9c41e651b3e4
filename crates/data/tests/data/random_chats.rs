//! Random chats, through a small template of each construction that published templates have.
//!
//! Every text of a chat is a word of its own, so it shows whether that text is trained. The templates write in capitals
//! the markup that is not the model's to write.

use std::sync::LazyLock;

use pistar_data::{Encoder, Notice, Part};
use proptest::collection::vec;
use proptest::prelude::*;

use super::*;

/// Each template, and the only kinds of text that may be missing from what it is made to write.
const TEMPLATES: [(&str, &[Part]); 13] = [
    ("channels", &[Part::Reasoning, Part::ToolCall]),
    ("content_in_parts", &[]),
    ("cuts_reasoning", &[Part::Reasoning]),
    ("grouped_results", &[]),
    ("known_roles_only", &[]),
    ("last_question", &[Part::Reasoning, Part::Assistant]),
    ("no_end_token", &[]),
    ("reasoning_directive", &[]),
    ("reasoning_on_request", &[]),
    ("recent_reasoning", &[Part::Reasoning]),
    ("results_within_turn", &[]),
    ("strict_alternation", &[]),
    ("tools_in_first_question", &[]),
];

static TOKENIZERS: LazyLock<[Tokenizer; 13]> =
    LazyLock::new(|| TEMPLATES.map(|(name, _)| of_construction(name)));

#[derive(Clone, Debug)]
struct Answer {
    /// The key that holds its reasoning, if it has any.
    reasoning_key: Option<&'static str>,
    weight: Option<bool>,
    calls: usize,
    /// Whether a turn with calls has text too.
    has_text: bool,
    has_arguments_as_text: bool,
    /// What stands around its text.
    padding: &'static str,
}

#[derive(Clone, Debug)]
struct Round {
    has_system_turn: bool,
    calling: Vec<Answer>,
    last: Answer,
}

fn answers(calls: std::ops::Range<usize>) -> impl Strategy<Value = Answer> {
    let key =
        prop::option::of(prop::sample::select(&["content", "reasoning_content", "thinking", "reasoning"]));
    let padding = prop::sample::select(&["", "", " ", "\n", "日", "\"", "<b>"]);
    (key, any::<(Option<bool>, bool, bool)>(), calls, padding).prop_map(
        |(reasoning_key, (weight, has_text, has_arguments_as_text), calls, padding)| Answer {
            reasoning_key,
            weight,
            calls,
            has_text,
            has_arguments_as_text,
            padding,
        },
    )
}

fn rounds() -> impl Strategy<Value = Round> {
    let calling = prop_oneof![Just(Vec::new()), vec(answers(1..3), 1..3)];
    (prop::bool::weighted(0.3), calling, answers(0..1)).prop_map(|(has_system_turn, calling, last)| Round {
        has_system_turn,
        calling,
        last,
    })
}

#[derive(Debug)]
struct Word {
    text: String,
    part: Part,
    is_trained: bool,
}

#[derive(Default)]
struct ChatWriter {
    messages: Vec<Value>,
    words: Vec<Word>,
}

impl ChatWriter {
    fn word(&mut self, part: Part, is_trained: bool) -> String {
        let text = format!("w{}x", self.words.len());
        self.words.push(Word { text: text.clone(), part, is_trained });
        text
    }

    fn say(&mut self, role: &str, part: Part) {
        let content = self.word(part, false);
        self.messages.push(json!({"role": role, "content": content}));
    }

    fn answer(&mut self, answer: &Answer) {
        let is_trained = answer.weight != Some(false);
        let mut content = String::new();
        if answer.calls == 0 || answer.has_text {
            content = [answer.padding, &self.word(Part::Assistant, is_trained), answer.padding].concat();
        }
        let mut turn = assistant(&content);
        if let Some(key) = answer.reasoning_key {
            let reasoning = self.word(Part::Reasoning, is_trained);
            turn[key] = match key {
                "content" => format!("<think>\n{reasoning}\n</think>\n\n{content}").into(),
                _ => reasoning.into(),
            };
        }
        if let Some(weight) = answer.weight {
            turn["weight"] = u8::from(weight).into();
        }
        if answer.calls > 0 {
            turn["tool_calls"] = (0..answer.calls).map(|_| self.call(answer, is_trained)).collect();
        }
        self.messages.push(turn);
        for _ in 0..answer.calls {
            self.say("tool", Part::ToolResult);
        }
    }

    fn call(&mut self, answer: &Answer, is_trained: bool) -> Value {
        let name = self.word(Part::ToolCall, is_trained);
        let mut arguments = json!({"a": self.word(Part::ToolCall, is_trained)});
        // A number takes no marker, and this one comes after the call's last text.
        let number = 70_000 + self.words.len();
        self.words.push(Word { text: number.to_string(), part: Part::ToolCall, is_trained });
        arguments["b"] = number.into();
        if answer.has_arguments_as_text {
            arguments = arguments.to_string().into();
        }
        json!({"id": "id", "type": "function", "function": {"name": name, "arguments": arguments}})
    }
}

/// The last answer is always trained, so that the row is kept.
fn written(mut rounds: Vec<Round>, has_tools: bool) -> (Value, Vec<Word>) {
    rounds.last_mut().unwrap().last.weight = None;
    let mut writer = ChatWriter::default();
    for round in &rounds {
        if round.has_system_turn {
            writer.say("system", Part::System);
        }
        writer.say("user", Part::User);
        for answer in round.calling.iter().chain([&round.last]) {
            writer.answer(answer);
        }
    }
    let mut row = json!({"messages": writer.messages});
    if has_tools {
        row["tools"] =
            json!([{"type": "function", "function": {"name": writer.word(Part::ToolDefinition, false)}}]);
    }
    (row, writer.words)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn all_of_the_assistants_text_and_none_of_anyone_elses_is_trained(rounds in vec(rounds(), 1..4), has_tools: bool) {
        let (value, words) = written(rounds, has_tools);
        let last_answer = words.iter().rposition(|word| word.part == Part::Assistant).unwrap();
        for ((name, may_be_lost), tokenizer) in TEMPLATES.iter().zip(&*TOKENIZERS) {
            let prepared = Encoder::new(tokenizer, 99_999).sequences(&[row(value.clone())]);
            let prepared = prepared.map_err(|error| TestCaseError::fail(format!("{name}: {error}")))?;
            let text = shown(tokenizer, &prepared.items[0]);
            let has_notice = |notice| prepared.report.notices.contains_key(&notice);
            let stretches: Vec<_> = text.split(['«', '»']).collect();
            let trained: Vec<_> = stretches.iter().skip(1).step_by(2).collect();
            let is_in_trained = |word: &Word| trained.iter().any(|stretch| stretch.contains(&word.text));
            let is_in_rest = |word: &Word| stretches.iter().step_by(2).any(|stretch| stretch.contains(&word.text));

            let mut lost = Vec::new();
            for (index, word) in words.iter().enumerate() {
                if is_in_trained(word) || is_in_rest(word) {
                    let found = (is_in_trained(word), is_in_rest(word));
                    prop_assert_eq!(found, (word.is_trained, !word.is_trained), "{}: {:?} in {}", name, word, text);
                } else if word.is_trained || word.part != Part::Reasoning {
                    prop_assert!(may_be_lost.contains(&word.part) && index < last_answer, "{name}: no {word:?} in {text}");
                    lost.push(word.part);
                }
            }
            for part in *may_be_lost {
                prop_assert_eq!(has_notice(Notice::Lost(*part)), lost.contains(part), "{}: {:?} in {}", name, part, text);
            }
            for stretch in &trained {
                prop_assert!(!stretch.contains(char::is_uppercase), "{name}: markup is trained in {text}");
                prop_assert!(words.iter().any(|word| stretch.contains(&word.text)), "{name}: {stretch:?} in {text}");
            }
            let last = trained.last().unwrap();
            let is_closed = last.ends_with("<|im_end|>") || last.ends_with("<|endoftext|>");
            prop_assert_eq!(is_closed, *name != "no_end_token", "{}: {}", name, text);
            prop_assert_eq!(has_notice(Notice::NoEndToken), !is_closed);
        }
    }
}
