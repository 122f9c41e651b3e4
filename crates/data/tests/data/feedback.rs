//! Rankings, and responses that are marked good or bad.

use pistar_data::{DropReason, Encoder, LongResponses};
use pistar_methods::Preference;

use super::*;

/// Each comparison as "chosen > rejected" or "one = other", with the trained text in brackets.
fn comparisons(name: &str, value: Value) -> Vec<String> {
    let tokenizer = load(name);
    let rows = [adapted(&tokenizer, value)];
    let ranking = &Encoder::new(&tokenizer, 999).rankings(&rows, LongResponses::Drop).unwrap().items[0];
    let texts = Vec::from_iter(ranking.responses.iter().map(|response| shown(&tokenizer, response)));
    let sign = |preference| if preference == Preference::Tie { '=' } else { '>' };
    let mut lines =
        Vec::from_iter((ranking.comparisons.iter()).map(|pair| {
            format!("{} {} {}", texts[pair.chosen], sign(pair.preference), texts[pair.rejected])
        }));
    lines.sort();
    lines
}

/// `row` with each of these as its `chosen` and `rejected`.
fn as_pairs(name: &str, row: &Value, pairs: &[(&str, &str, bool)]) -> Vec<String> {
    let mut lines = Vec::new();
    for &(chosen, rejected, tie) in pairs {
        lines.extend(comparisons(
            name,
            with(row, json!({"chosen": chosen, "rejected": rejected, "tie": tie})),
        ));
    }
    lines.sort();
    lines
}

fn with(row: &Value, more: Value) -> Value {
    let mut row = row.clone();
    row.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    row
}

#[test]
fn a_ranking_in_any_layout_is_its_pairs() {
    let prompts = [
        json!({"prompt": "the film"}),
        json!({"prompt": [user("the film")]}),
        json!({"prompt": "the film", "system": "be kind"}),
        json!({"instruction": "the film"}),
    ];
    for (name, prompt) in prompts.iter().map(|prompt| ("chat", prompt)).chain([("plain", &prompts[3])]) {
        let expected =
            as_pairs(name, prompt, &[(" b", " a", false), (" a", " c", true), (" b", " c", false)]);
        for layout in [
            json!({"responses": [" a", " b", " c"], "scores": [1, 2.5, 1]}),
            json!({"Responses": r#"[" a", " b", " c"]"#, "Ranks": "[2, 1, 2]"}),
            json!({"completions": [" a", " b", " c"], "rewards": ["-1", "0", "-1"]}),
            json!({"completions": [{"response": " a", "overall_score": 3}, {"response": " b", "overall_score": 8},
                                   {"response": " c", "overall_score": 3}]}),
            json!({"answers": [{"answer": " a", "rank": 2}, {"answer": " b", "rank": 1}, {"answer": " c", "rank": 2}]}),
        ] {
            assert_eq!(comparisons(name, with(prompt, layout.clone())), expected, "{prompt} {layout}");
        }
        let several = with(prompt, json!({"chosen": " b", "rejected": [" a", " c", " b"]}));
        assert_eq!(
            comparisons(name, several),
            as_pairs(name, prompt, &[(" b", " a", false), (" b", " c", false)])
        );
    }
}

#[test]
fn whole_chats_may_be_rejected_together() {
    let chat = |answer| json!([user("the film"), assistant(answer)]);
    assert_eq!(
        comparisons("chat", json!({"chosen": chat("b"), "rejected": [chat("a"), chat("c")]})),
        as_pairs("chat", &json!({"prompt": [user("the film")]}), &[("b", "a", false), ("b", "c", false)])
    );
}

#[test]
fn a_list_without_its_numbers_is_no_ranking_and_still_a_prompt() {
    let tokenizer = load("chat");
    let encoder = Encoder::new(&tokenizer, 99);
    for (more, phrase) in [
        (json!({"responses": ["a", "b"]}), "2 responses, with 0 scores"),
        (json!({"responses": ["a", "b"], "ranking": [1, 0]}), "`ranks` (lowest is best)"),
        (json!({"responses": ["a", "b"], "scores": [1]}), "2 responses, with 1 scores"),
        (json!({"responses": ["a", "b"], "scores": [1, null]}), "`scores[1]`"),
        (json!({"responses": ["a", "b"], "scores": ["1", "NaN"]}), "`scores[1]`"),
        (json!({"answers": "four"}), "a list"),
        (json!({"responses": vec!["a"; 300]}), "more than 256"),
    ] {
        let rows = [row(with(&json!({"prompt": "the film"}), more))];
        assert_error(encoder.rankings(&rows, LongResponses::Cut), &[phrase]);
        assert_eq!(encoder.prompts(&rows, 1).unwrap().items.len(), 1);
    }
}

#[test]
fn a_label_says_whether_a_response_is_good_and_a_pair_gives_one_of_each() {
    let tokenizer = load("chat");
    let encoder = Encoder::new(&tokenizer, 99);
    let labelled = |label: Value| row(json!({"prompt": "the film", "completion": " a", "label": label}));
    let pair = |tie| row(json!({"prompt": "the film", "chosen": " a", "rejected": " b", "tie": tie}));
    let tagged = row(json!({"messages": [user("the film"), assistant("a")], "kto_tag": false}));
    let rows =
        [labelled(json!(true)), labelled(json!(0)), labelled(json!("TRUE")), tagged, pair(false), pair(true)];
    let rated = encoder.rated(&rows).unwrap();
    assert_eq!(
        Vec::from_iter(rated.items.iter().map(|item| item.is_desirable)),
        [true, false, true, false, true, false]
    );
    assert_eq!((rated.rows, rated.report.dropped[&DropReason::Tie]), (vec![0, 1, 2, 3, 4, 4], 1));
    assert_eq!(rated.items[1].sequence, encoder.sequence(&rows[0]).unwrap());

    assert_error(encoder.rated(&[labelled(json!(4))]), &["`label`", "false or 0 for a bad one"]);
    assert_error(encoder.rated(&[labelled(Value::Null)]), &["not a response that is marked good or bad"]);
}
