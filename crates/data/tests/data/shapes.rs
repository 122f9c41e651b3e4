//! Other tools' layouts give what the same rows give in TRL's.

use pistar_data::{Encoder, Message, parse_transcript, write_transcript};
use proptest::prelude::*;

use super::*;

#[test]
fn demonstrations() {
    let (tokenizer, system) = (load("chat"), json!({"role": "system", "content": "Be kind."}));
    let encode = |value| Encoder::new(&tokenizer, 999).sequence(&adapted(&tokenizer, value)).unwrap();
    let expected = encode(
        json!({"prompt": [system, user("a"), assistant("b"), user("Add:\n1 2")], "completion": [assistant("3")]}),
    );
    let alpaca = json!({"system": "Be kind.", "history": [["a", "b"]], "instruction": "Add:", "input": "1 2", "output": "3", "text": "…"});
    assert_eq!(encode(alpaca), expected);

    let expected = encode(json!({"messages": [system, user("a"), assistant("b")]}));
    let turns = json!([{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]);
    assert_eq!(encode(json!({"system": "Be kind.", "conversations": turns, "tools": ""})), expected);
    let in_parts =
        json!({"role": "assistant", "content": [{"type": "text", "text": "b"}], "tool_calls": null});
    assert_eq!(encode(json!({"messages": [system, user("a"), in_parts]})), expected);
}

#[test]
fn pairs() {
    let tokenizer = load("chat");
    let encode = |value| Encoder::new(&tokenizer, 999).ranking(&adapted(&tokenizer, value)).unwrap();
    let expected = encode(
        json!({"prompt": [user("a"), assistant("b"), user("c")], "chosen": "good", "rejected": "good not"}),
    );
    let shared = "\n\nHuman: a\n\nAssistant: b\n\nHuman: c\n\nAssistant:";
    let turns = [("human", "a"), ("gpt", "b"), ("human", "c")]
        .map(|(from, value)| json!({"from": from, "value": value}));
    for other in [
        json!({"chosen": format!("{shared} good"), "rejected": format!("{shared} good not")}),
        json!({"prompt": shared, "chosen": " good", "rejected": " good not"}),
        json!({"conversations": turns, "chosen": {"from": "gpt", "value": "good"}, "rejected": {"from": "gpt", "value": "good not"}}),
        json!({"history": [["a", "b"]], "instruction": "c", "input": "", "chosen": "good", "rejected": "good not"}),
    ] {
        assert_eq!(encode(other), expected);
    }
}

#[test]
fn a_model_with_no_template_reads_transcripts_and_alpaca_as_text() {
    let tokenizer = load("plain");
    let (encoder, start) = (Encoder::new(&tokenizer, 999), "\n\nHuman: a\n\nAssistant:");
    let pair = adapted(
        &tokenizer,
        json!({"chosen": format!("{start} the film"), "rejected": format!("{start} the book")}),
    );
    assert_eq!(
        shown(&tokenizer, &encoder.ranking(&pair).unwrap().responses[1]),
        format!("{start}« the book<|endoftext|>»")
    );
    assert_eq!(pair.prompt().unwrap().to_string(), start);
    let alpaca = adapted(&tokenizer, json!({"instruction": "a", "output": "the film"}));
    assert_eq!(
        shown(&tokenizer, &encoder.sequence(&alpaca).unwrap()),
        format!("{start}« the film<|endoftext|>»")
    );
}

#[test]
fn verls_answer_is_found_inside_its_column() {
    let row = row(json!({"prompt": [user("a")], "reward_model": {"style": "rule", "ground_truth": "18"}}));
    assert_eq!(row.column("reward_model.ground_truth"), Some(&json!("18")));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_written_transcript_reads_back(texts in proptest::collection::vec("[a-zé:\n ]{0,9}(Human: x)?", 2..7)) {
        let turn = |(index, text): (usize, &String)| Message::new(["user", "assistant"][index % 2], text.replace("\n\nHuman:", "").trim());
        let turns: Vec<Message> = texts.iter().enumerate().map(turn).collect();
        prop_assert_eq!(parse_transcript(&write_transcript(&turns)), Some(turns));
    }

    #[test]
    fn no_word_of_a_transcript_is_lost(rest in "(\n\nHuman:|\n\nAssistant:|[aé \n]){0,20}") {
        let (text, packed) = (format!("\n\nHuman:{rest}\n\nAssistant:"), |text: &str| String::from_iter(text.split_whitespace()));
        prop_assert_eq!(packed(&write_transcript(&parse_transcript(&text).unwrap())), packed(&text));
    }
}

/// The hash is the one that version 0.1.0 stored in run.json for these rows, read from a pipe.
#[test]
fn the_text_that_stands_for_a_row_in_stored_fingerprints_does_not_change() {
    let named = json!({"role": "assistant", "content": "b", "name": "n"});
    let rows = [
        json!({"prompt": "The film", "completion": " was good.", "id": 1}),
        json!({"messages": [user("a"), named], "tools": [{"name": "add"}]}),
        json!({"system": "s", "instruction": "a", "output": "b", "chosen": "c", "rejected": "d", "margin": 0.5}),
    ];
    let rows =
        rows.into_iter().zip(1..).map(|(value, line)| Row::from_json(value, Source::new("/dev/stdin", line)));
    let text: String = rows.map(|row| row.unwrap().fingerprint_text()).collect();
    assert_eq!(xxhash_rust::xxh3::xxh3_128(text.as_bytes()), 0x278227ded2fb3d7c275978e0bf207768);
}
