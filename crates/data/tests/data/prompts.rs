use pistar_data::{DropReason, Encoder};

use super::*;

#[test]
fn prompts_come_from_any_row_that_has_one() {
    let prompt = |value| json!(row(value).prompt().unwrap());
    assert_eq!(prompt(json!({"prompt": "a", "completion": "b"})), "a");
    assert_eq!(prompt(json!({"prompt": "a", "chosen": "b", "rejected": "c"})), "a");
    let turns = [user("a"), assistant("b"), user("c"), assistant("d")];
    assert_eq!(prompt(json!({"messages": turns})), json!(turns[..3]));
    assert_eq!(prompt(json!({"messages": turns[..3]})), json!(turns[..3]));
    assert_eq!(prompt(json!({"prompt": "a", "messages": turns[..2]})), json!(turns[..1]));
}

#[test]
fn prompts_are_never_empty_and_leave_room() {
    let tokenizer = load("plain");
    let rows = ["", "the film was", "the film"].map(|prompt| row(json!({"prompt": prompt})));
    let prepared = Encoder::new(&tokenizer, 4).prompts(&rows, 2).unwrap();
    assert_eq!(
        prepared.report.dropped,
        [(DropReason::EmptyPrompt, 1), (DropReason::PromptTooLong, 1)].into()
    );
    assert_eq!(
        (prepared.items[0].id, tokenizer.decode_all(&prepared.items[0].tokens)),
        (2, "the film".into())
    );
    assert_eq!(Encoder::new(&tokenizer, 3).prompts(&rows, 0).unwrap().rows, [2]);
}

#[test]
fn a_plain_prompt_has_the_start_token_and_no_end_token() {
    let tokenizer = load("sentencepiece");
    let tokens = Encoder::new(&tokenizer, 99).prompt(&row(json!({"prompt": "the sky"}))).unwrap();
    assert_eq!(tokenizer.decode_all(&tokens), "<s> the sky");
}

#[test]
fn a_scorer_reads_the_end_token_even_after_an_empty_response() {
    let (tokenizer, row) = (load("plain"), row(json!({"prompt": "the film"})));
    let scored = |response| {
        let tokens = Encoder::new(&tokenizer, 3).scorer_tokens(&row, &row.answered(response).unwrap());
        tokenizer.decode_all(&tokens.unwrap())
    };
    assert_eq!(scored(" was good"), "the film was good<|endoftext|>");
    assert_eq!(scored(""), "the film<|endoftext|>");
}

#[test]
fn a_sample_is_saved_in_its_prompts_form() {
    let saved = |prompt: Value| row(json!({"prompt": prompt})).with_completion("b").unwrap();
    assert_eq!(saved(json!("a")), json!({"prompt": "a", "completion": "b"}));
    assert_eq!(saved(json!([user("a")])), json!({"prompt": [user("a")], "completion": [assistant("b")]}));
}
