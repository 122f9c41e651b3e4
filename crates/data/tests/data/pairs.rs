use pistar_data::{DropReason, Encoder, LongResponses};
use pistar_methods::Preference;

use super::*;

fn show(name: &str, value: Value) -> [String; 2] {
    let tokenizer = load(name);
    let pairs = Encoder::new(&tokenizer, 999).rankings(&[row(value)], LongResponses::Drop).unwrap();
    [0, 1].map(|side| shown(&tokenizer, &pairs.items[0].responses[side]).replace("<|endoftext|>", "$"))
}

#[test]
fn a_pair_with_no_prompt_has_its_common_prefix_as_one() {
    let sides = |chosen, rejected| show("plain", json!({"chosen": chosen, "rejected": rejected}));
    assert_eq!(sides("the film was good", "the film is"), ["the film« was good$»", "the film« is$»"]);
    assert_eq!(sides("the film", "the film was"), ["the film«$»", "the film« was$»"]);
    assert_eq!(sides("the film", "a film"), ["the« film$»", "a« film$»"]);
}

#[test]
fn both_sides_are_conditioned_on_the_same_tokens() {
    let sides = show("plain", json!({"prompt": "the film ", "chosen": "was", "rejected": "\nwas"}));
    assert_eq!(sides, ["the film« was$»", "the film« \nwas$»"]);
}

#[test]
fn every_way_to_write_a_chat_pair_gives_the_same_pair() {
    let (asked, good, bad) = (user("sky?"), assistant("is blue"), assistant("is dull"));
    let explicit = show("chat", json!({"prompt": [asked], "chosen": [good], "rejected": [bad]}));
    assert!(explicit[0].ends_with("assistant\n«is blue<|im_end|>»\n"), "{explicit:?}");
    for value in [
        json!({"chosen": [asked, good], "rejected": [asked, bad]}),
        json!({"prompt": "sky?", "chosen": [asked, good], "rejected": [asked, bad], "messages": []}),
        json!({"prompt": [asked], "chosen": [asked, good], "rejected": [asked, bad]}),
        json!({"prompt": "sky?", "chosen": [good], "rejected": [bad]}),
        json!({"prompt": [asked], "chosen": "is blue", "rejected": "is dull"}),
    ] {
        assert_eq!(json!(row(value.clone()).prompt().unwrap()), json!([asked]));
        assert_eq!(show("chat", value), explicit);
    }
}

#[test]
fn shared_assistant_turns_belong_to_the_prompt() {
    let side = |last| json!([user("a"), assistant("b"), user("c"), assistant(last)]);
    let sides = show("chat", json!({"chosen": side("d"), "rejected": side("e")}));
    assert_eq!(sides.map(|side| side.matches('«').count()), [1, 1]);
}

#[test]
fn margins_and_ties_are_read() {
    let tokenizer = load("plain");
    let preference =
        |value| Encoder::new(&tokenizer, 9).ranking(&row(value)).unwrap().comparisons[0].preference;
    assert_eq!(preference(json!({"chosen": "a", "rejected": "b", "tie": true})), Preference::Tie);
    assert_eq!(
        preference(json!({"chosen": "a", "rejected": "b", "tie": false, "margin": 2})),
        Preference::Chosen { margin: 2.0 }
    );
}

#[test]
fn long_pairs_are_dropped_or_cut_and_equal_sides_never_train() {
    let tokenizer = load("chat");
    let same = json!([user("a"), assistant("b")]);
    let rows = [
        json!({"prompt": "the", "chosen": " good", "rejected": " is"}),
        json!({"prompt": "the", "chosen": " good", "rejected": " good<|im_end|>"}),
        json!({"chosen": same, "rejected": same}),
        json!({"prompt": "the", "chosen": " good", "rejected": ""}),
        json!({"prompt": "the", "chosen": " film was good", "rejected": " film was is"}),
        json!({"prompt": "the", "chosen": " good film was", "rejected": " is"}),
        json!({"prompt": "the film was", "chosen": " good", "rejected": " is"}),
    ]
    .map(row);
    let encoder = Encoder::new(&tokenizer, 3);
    let always = [(DropReason::EmptyResponse, 1), (DropReason::IdenticalSides, 2)];

    let whole = encoder.rankings(&rows, LongResponses::Drop).unwrap();
    assert_eq!(whole.rows, [0]);
    assert_eq!(whole.report.dropped, always.into_iter().chain([(DropReason::TooLong, 3)]).collect());

    let cut = encoder.rankings(&rows, LongResponses::Cut).unwrap();
    assert_eq!((cut.rows, cut.report.cut), (vec![0, 5], 1));
    assert_eq!(shown(&tokenizer, &cut.items[1].responses[0]), "the« good film»");
    let after_cut = [(DropReason::IdenticalAfterCut, 1), (DropReason::PromptTooLong, 1)];
    assert_eq!(cut.report.dropped, always.into_iter().chain(after_cut).collect());
}

#[test]
fn sides_in_different_forms_are_an_error() {
    let mixed = row(json!({"chosen": "a", "rejected": [assistant("b")]}));
    assert_error(Encoder::new(&load("chat"), 99).ranking(&mixed), &["line 7", "same form"]);
}
