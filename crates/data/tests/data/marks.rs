//! Marks against training, as other tools write them.

use pistar_data::DropReason;

use super::*;

fn two_answers(first: Value) -> Value {
    json!({"messages": [user("a"), first, user("c"), assistant("d")]})
}

fn marked(key: &str, value: Value) -> Value {
    let mut turn = assistant("b");
    turn[key] = value;
    turn
}

/// The indices of the rows that are kept, of those that have these values under `key`.
fn kept(key: &str, values: Value) -> Vec<usize> {
    let labelled = |value| row(json!({"prompt": "the film", "completion": " was", key: value}));
    let rows: Vec<_> = values.as_array().unwrap().iter().map(labelled).collect();
    let prepared = Encoder::new(&load("plain"), 99).sequences(&rows).unwrap();
    let dropped = prepared.report.dropped.get(&DropReason::MarkedAgainstTraining).copied().unwrap_or(0);
    assert_eq!(prepared.rows.len() + dropped, rows.len());
    prepared.rows
}

#[test]
fn a_row_that_is_marked_as_bad_is_dropped_and_counted() {
    for key in ["label", "kto_tag", "weight"] {
        for values in [json!([false, true, null]), json!([0, 1, 1.0]), json!(["False", "True", "1"])] {
            assert_eq!(kept(key, values), [1, 2], "{key}");
        }
    }
}

#[test]
fn a_label_that_is_a_class_or_an_answer_marks_nothing() {
    assert_eq!(kept("label", json!([0, 1, 2])), [0, 1, 2]);
    assert_eq!(kept("label", json!(["0", "Paris"])), [0, 1]);
    let review = row(json!({"text": "the film was bad", "label": 0}));
    assert_eq!(Encoder::new(&load("plain"), 99).sequences(&[review]).unwrap().report.kept, 1);
}

#[test]
fn a_turn_that_is_marked_is_context_and_is_not_trained() {
    let tokenizer = of_construction("strict_alternation");
    let expected = "USER:a<|im_end|>\nMODEL:b<|im_end|>\nUSER:c<|im_end|>\nMODEL:«d<|im_end|>»\n";
    let marks = json!({
        "weight": 0, "loss": false, "loss_mask": 0, "loss_scale": 0.0, "loss_weight": 0, "step_loss_mask": 0,
        "train": false, "training": "false", "trainable": false, "label": false, "masked": true,
    });
    let marks = marks.as_object().unwrap().iter();
    let mut rows: Vec<_> = marks.map(|(key, value)| two_answers(marked(key, value.clone()))).collect();
    rows.push(json!({"messages": two_answers(assistant("b"))["messages"], "loss_mask": [0, 0, 0, 1]}));
    for value in rows {
        assert_eq!(shown_with(&tokenizer, row(value.clone())), (expected.into(), vec![]), "{value}");
    }
}

#[test]
fn a_pairs_marked_turn_is_not_trained() {
    let tokenizer = of_construction("strict_alternation");
    let chosen = [marked("weight", json!(0)), user("c"), assistant("d")];
    let value = json!({"prompt": [user("a")], "chosen": chosen, "rejected": [assistant("e")]});
    let pair = Encoder::new(&tokenizer, 99).ranking(&row(value)).unwrap();
    assert!(
        shown(&tokenizer, &pair.responses[0])
            .ends_with("MODEL:b<|im_end|>\nUSER:c<|im_end|>\nMODEL:«d<|im_end|>»\n")
    );
}

#[test]
fn a_mark_that_cannot_be_followed_is_a_warning_or_an_error() {
    let tokenizer = load("chat");
    let (text, warnings) = shown_with(&tokenizer, row(two_answers(marked("weight", json!(0.5)))));
    assert!(text.contains("«b<|im_end|>»") && warnings[0].contains("other than 0 or 1"));

    let asked = json!({"role": "user", "content": "a", "train": true});
    let (text, warnings) = shown_with(&tokenizer, row(json!({"messages": [asked, assistant("b")]})));
    assert!(text.matches('«').count() == 1 && warnings[0].contains("not the assistant's"));

    let encoded = |value| Encoder::new(&tokenizer, 99).sequences(&[row(value)]);
    let detail = json!([{"begin_offset": 0, "end_offset": 0, "train": false}]);
    assert_error(encoded(two_answers(marked("train_detail", detail))), &["line 7", "a part of a turn"]);
    assert_error(encoded(two_answers(marked("weight", json!("no")))), &["`weight` is a string"]);
    let short_mask = json!({"messages": [user("a"), assistant("b")], "loss_mask": [1]});
    assert_error(encoded(short_mask), &["for each message"]);
    let nothing_left = json!({"messages": [user("a"), marked("weight", json!(0))]});
    assert_error(encoded(nothing_left), &["dropped 1 (marked against training"]);
}
