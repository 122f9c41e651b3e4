use pistar_data::{DropReason, Encoder};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn show(tokenizer: &Tokenizer, value: Value) -> String {
    shown(tokenizer, &Encoder::new(tokenizer, 999).sequences(&[row(value)]).unwrap().items[0])
}

#[test]
fn ids_and_masks_equal_transformers() {
    let expected = read_json(&fixture("expected_ids.json"));
    for name in TOKENIZERS {
        let tokenizer = load(name);
        let encoder = Encoder::new(&tokenizer, 999);
        for case in expected[name]["texts"].as_array().unwrap() {
            assert_eq!(json!(encoder.sequence(&row(case.clone())).unwrap().tokens()), case["ids"], "{name}");
        }
        for case in expected[name]["chats"].as_array().unwrap() {
            let row = row(case.clone());
            let sequence = encoder.sequence(&row).unwrap();
            assert_eq!(json!(sequence.tokens()), case["ids"], "{name}");
            assert_eq!(json!(sequence.trained_mask()), case["trained"], "{name}: {case}");
            assert_eq!(json!(encoder.prompt(&row).unwrap()), case["prompt_ids"], "{name}");
        }
    }
}

#[test]
fn a_token_is_trained_if_it_holds_any_of_the_completion() {
    let tokenizer = load("plain");
    let split = |prompt, completion| show(&tokenizer, json!({"prompt": prompt, "completion": completion}));
    assert_eq!(split("the film", " was good"), "the film« was good<|endoftext|>»");
    assert_eq!(split("the film ", "was good"), "the film« was good<|endoftext|>»");
    assert_eq!(split("the film", "  was"), "the film«  was<|endoftext|>»");
    assert_eq!(split("one\n\n", "the"), "one\n\n«the<|endoftext|>»");
    assert_eq!(split("日", "本"), "日«本<|endoftext|>»");
}

#[test]
fn typed_start_and_end_tokens_are_not_doubled() {
    let tokenizer = load("sentencepiece");
    let ids = |text| Encoder::new(&tokenizer, 99).sequence(&row(json!({"text": text}))).unwrap();
    assert_eq!(ids("the sky</s>"), ids("the sky"));
    assert_eq!(ids("the sky</s></s>\n"), ids("the sky"));
    assert_eq!(ids("<s> the sky"), ids("the sky"));

    let chat = |answer| show(&load("chat"), json!({"messages": [user("a"), assistant(answer)]}));
    assert_eq!(chat("b<|im_end|>"), chat("b"));
}

#[test]
fn assistant_turns_in_a_prompt_are_not_trained() {
    let value = json!({"prompt": [user("a"), assistant("b"), user("c")], "completion": [assistant("d")]});
    let text = show(&load("chat"), value);
    assert!(text.ends_with("assistant\n«d<|im_end|>»\n") && text.matches('«').count() == 1, "{text}");
}

#[test]
fn spans_survive_templates_that_treat_the_last_turn_differently() {
    let chat = || json!({"messages": [user("a"), assistant("why#b"), user("c"), assistant("so#d")]});
    let hides_old_reasoning = with_template(
        "{% for m in messages %}{{ m.role[0] }}:{{ m.content if loop.last else m.content.split('#')[-1] }}\
         <|im_end|> {% endfor %}{{ 'a:' if add_generation_prompt else eos_token }}",
    );
    assert_eq!(
        show(&hides_old_reasoning, chat()),
        "u:a<|im_end|> a:«b<|im_end|>» u:c<|im_end|> a:«so#d<|im_end|>» <|endoftext|>"
    );
    let ends_only_once = with_template(
        "{% for m in messages %}{{ '!' if loop.last }}|{{ m.content }}\n{% endfor %}{{ eos_token }}",
    );
    assert_eq!(show(&ends_only_once, chat()), "|a\n|«why#b»\n|c\n!|«so#d\n<|endoftext|>»");
}

#[test]
fn rows_are_cut_and_dropped_with_a_count_and_no_false_end() {
    let tokenizer = load("chat");
    let rows = [
        json!({"prompt": "the", "completion": " "}),
        json!({"prompt": "the", "completion": " film"}),
        json!({"prompt": "the", "completion": " film was good and bad"}),
        json!({"prompt": "the film was good", "completion": " and bad"}),
        json!({"messages": [user("a")]}),
        json!({"messages": [user("a"), assistant("")]}),
    ];
    let prepared = Encoder::new(&tokenizer, 4).sequences(&rows.map(row)).unwrap();
    assert_eq!(prepared.rows, [1, 2]);
    assert_eq!(shown(&tokenizer, &prepared.items[1]), "the« film was good»");
    let report = prepared.report;
    assert_eq!((report.rows, report.kept, report.cut, report.split), (6, 2, 1, 0));
    let dropped =
        [(DropReason::EmptyResponse, 2), (DropReason::NoAssistantTurn, 1), (DropReason::PromptTooLong, 1)];
    assert_eq!(report.dropped, dropped.into());
}

#[test]
fn nothing_kept_names_the_reason_and_the_remedy() {
    let tokenizer = load("plain");
    let rows = [row(json!({"prompt": "the film was", "completion": " good"}))];
    for limit in 0..3 {
        let result = Encoder::new(&tokenizer, limit).sequences(&rows);
        assert_error(result, &["rows.jsonl", "dropped 1 (the prompt leaves no room", "[[max_length]]"]);
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(0), ..ProptestConfig::default() })]

    #[test]
    fn a_split_text_trains_each_token_once(text in "[a-z é]{0,60}[a-z]", limit in 2..12usize) {
        let tokenizer = load("plain");
        let (encoder, rows) = (Encoder::new(&tokenizer, limit), [row(json!({"text": text}))]);
        let (whole, pieces) = (encoder.sequence(&rows[0]).unwrap(), encoder.sequences(&rows).unwrap());
        let trained = |s: &Sequence| s.trained_positions().map(|at| s.tokens()[at]).collect::<Vec<_>>();
        prop_assert_eq!(pieces.items.iter().flat_map(trained).collect::<Vec<_>>(), trained(&whole));
        prop_assert!(pieces.items.iter().all(|p| p.tokens().len() <= limit && p.trained_count() > 0));
        prop_assert_eq!(pieces.report.split, usize::from(whole.tokens().len() > limit));
        prop_assert_eq!(pieces.rows, vec![0; pieces.items.len()]);
    }

    #[test]
    fn one_text_has_one_set_of_ids(prompt in "[the \né]{1,9}", response in "[the \né]{0,9}", chat: bool) {
        for tokenizer in ["chat", "sentencepiece"].map(load) {
            let encoder = Encoder::new(&tokenizer, 999);
            let asked = if chat { json!([user(&prompt)]) } else { json!(prompt) };
            let pair = row(json!({"prompt": asked, "chosen": response, "rejected": "no"}));
            let scored = encoder.scorer_tokens(&pair, &pair.answered(&response).unwrap()).unwrap();
            let demonstration = encoder.sequence(&row(pair.with_completion(&response).unwrap())).unwrap();
            prop_assert_eq!(demonstration.tokens(), &scored);
            prop_assert_eq!(encoder.ranking(&pair).unwrap().responses[0].tokens().to_vec(), scored.clone());
            if !chat {
                let joined = encoder.sequence(&row(json!({"text": format!("{prompt}{response}")}))).unwrap();
                prop_assert_eq!(joined.tokens(), &scored);
            }
        }
    }
}
