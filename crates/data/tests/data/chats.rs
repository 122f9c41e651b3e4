//! Roles, system turns, reasoning and prompts that are continued.

use std::time::Instant;

use pistar_data::LongResponses;

use super::*;

fn prompt_text(tokenizer: &Tokenizer, value: Value) -> String {
    tokenizer.decode_all(&Encoder::new(tokenizer, 999).prompt(&row(value)).unwrap())
}

fn system(content: &str) -> Value {
    json!({"role": "system", "content": content})
}

#[test]
fn other_names_for_roles_are_read_and_an_unknown_one_is_an_error() {
    let chat = |roles: [&str; 3]| {
        let messages = roles.map(|role| json!({"role": role, "content": "a"}));
        Row::from_json(json!({"messages": messages}), Source::new("rows.jsonl", 7))
    };
    let usual = chat(["system", "user", "assistant"]).unwrap().exchanges().unwrap();
    for roles in [["developer", "human", "model"], ["System", "prompter", "bot"], ["system", "USER", "AI"]] {
        assert_eq!(chat(roles).unwrap().exchanges().unwrap(), usual);
    }
    assert_error(chat(["system", "user", "asistant"]), &["line 7", "messages[2].role", "asistant"]);
}

#[test]
fn a_system_column_is_a_system_turn_in_every_shape() {
    let tokenizer = of_construction("grouped_results");
    let opening = "SYSTEM:s<|im_end|>USER:a<|im_end|>ASSISTANT:";
    let whole = |answer| json!([user("a"), assistant(answer)]);
    let with_system = |mut value: Value| {
        value["system"] = "s".into();
        value
    };
    let demonstrations = [
        json!({"messages": whole("b")}),
        json!({"prompt": [user("a")], "completion": [assistant("b")]}),
        json!({"prompt": "a", "completion": " b"}),
        json!({"prompt": "a", "messages": whole("b")}),
        json!({"conversations": [{"from": "human", "value": "a"}, {"from": "gpt", "value": "b"}]}),
        json!({"instruction": "a", "output": "b"}),
    ];
    for value in demonstrations.map(with_system) {
        assert_eq!(shown_with(&tokenizer, row(value.clone())), (format!("{opening}«b<|im_end|>»"), vec![]));
        assert_eq!(prompt_text(&tokenizer, value), opening);
    }
    let pairs = [
        json!({"prompt": "a", "chosen": "b", "rejected": "c"}),
        json!({"prompt": [user("a")], "chosen": whole("b"), "rejected": whole("c")}),
        json!({"prompt": "a", "chosen": whole("b"), "rejected": whole("c")}),
        json!({"chosen": whole("b"), "rejected": whole("c")}),
        json!({"chosen": "\n\nHuman: a\n\nAssistant: b", "rejected": "\n\nHuman: a\n\nAssistant: c"}),
    ];
    for value in pairs.map(with_system) {
        let pair = Encoder::new(&tokenizer, 999).ranking(&row(value.clone())).unwrap();
        assert_eq!(shown(&tokenizer, &pair.responses[1]), format!("{opening}«c<|im_end|>»"), "{value}");
        assert_eq!(prompt_text(&tokenizer, value), opening);
    }
}

#[test]
fn a_system_column_that_has_no_place_is_warned_of() {
    let has_its_own = json!({"system": "s", "messages": [system("t"), user("a"), assistant("b")]});
    for value in [has_its_own, json!({"system": "s", "text": "a b"})] {
        assert!(
            shown_with(&load("chat"), row(value)).1[0]
                .contains("`system` column or [[system_prompt]] is not used")
        );
    }
}

#[test]
fn a_system_turn_that_the_template_drops_or_refuses_opens_the_question() {
    for (template, expected) in [
        ("last_question", "[ASK]s\n\na[/ASK]« b<|endoftext|>»"),
        ("strict_alternation", "USER:s\n\na<|im_end|>\nMODEL:«b<|im_end|>»\n"),
    ] {
        let chat = row(json!({"messages": [system("s"), user("a"), assistant("b")]}));
        let (text, warnings) = shown_with(&of_construction(template), chat);
        assert_eq!(text, expected);
        assert!(warnings.len() == 1 && warnings[0].contains("opens the next user turn (rows.jsonl, line 7)"));
    }
}

#[test]
fn a_switch_in_the_system_turn_decides_where_every_answer_starts() {
    let tokenizer = with_template(
        "{% set header = 'A:' ~ ('<>' if '/quick' in messages[0].content else '') %}\
         {% for m in messages[1:] %}{{ header if m.role == 'assistant' }}{{ m.content }}<|im_end|>{% endfor %}\
         {{ header if add_generation_prompt }}{{ messages[0].content }}",
    );
    let chat = json!({"messages": [system("/quick"), user("a"), assistant("b")]});
    assert_eq!(shown_with(&tokenizer, row(chat)).0, "a<|im_end|>A:<>«b<|im_end|>»/quick");
}

#[test]
fn reasoning_is_trained_from_where_the_generation_prompt_ends() {
    let in_text = assistant("<think>\nwhy\n</think>\n\nb");
    let beside = json!({"role": "assistant", "content": "b", "reasoning_content": "why"});
    for template in ["cuts_reasoning", "recent_reasoning"] {
        for turn in [&in_text, &beside] {
            let (text, _) =
                shown_with(&of_construction(template), row(json!({"messages": [user("a"), turn]})));
            assert!(text.trim_end().ends_with("ASSISTANT:<think>\n«why\n</think>\n\nb<|im_end|>»"), "{text}");
        }
    }
}

#[test]
fn both_sides_of_a_pair_keep_one_prompt_when_one_needs_reasoning_switched_on() {
    let tokenizer = of_construction("reasoning_on_request");
    let chosen = json!({"role": "assistant", "content": "b", "thinking": "why"});
    let rows = [row(json!({"prompt": [user("a")], "chosen": [chosen], "rejected": [assistant("c")]}))];
    let pair = &Encoder::new(&tokenizer, 999).rankings(&rows, LongResponses::Cut).unwrap().items[0];
    let framed = |response| format!("THINK.USER:a<|im_end|>ASSISTANT:«{response}<|im_end|>»ASSISTANT:");
    assert_eq!(
        [0, 1].map(|side| shown(&tokenizer, &pair.responses[side])),
        ["<why>why</why>b", "c"].map(framed)
    );
}

#[test]
fn a_prompt_that_ends_in_an_assistants_turn_is_continued() {
    let prompt = json!([user("a"), assistant("Let me see:")]);
    for (template, opening) in [
        ("strict_alternation", "USER:a<|im_end|>\nMODEL:Let me see:"),
        ("recent_reasoning", "USER:a<|im_end|>\nASSISTANT:<think>\n\n</think>\n\nLet me see:"),
    ] {
        let tokenizer = of_construction(template);
        assert_eq!(prompt_text(&tokenizer, json!({"prompt": prompt})), opening);
        for completion in [json!(" 4"), json!([assistant(" 4")])] {
            let (text, _) = shown_with(&tokenizer, row(json!({"prompt": prompt, "completion": completion})));
            assert_eq!(text, format!("{opening}« 4<|im_end|>»\n"));
        }
    }
}

#[test]
fn a_chat_may_open_with_the_assistant_and_quote_the_templates_own_markup() {
    let chat =
        json!({"messages": [assistant("a"), user("ASSISTANT:a<|im_end|>"), assistant("USER:<|im_end|>a")]});
    assert_eq!(
        shown_with(&of_construction("grouped_results"), row(chat)).0,
        "SYSTEM:BE KIND<|im_end|>ASSISTANT:«a<|im_end|>»USER:ASSISTANT:a<|im_end|><|im_end|>\
         ASSISTANT:«USER:<|im_end|>a<|im_end|>»"
    );
}

#[test]
fn an_answer_that_nothing_closes_is_trained_through_its_last_space_with_a_warning() {
    let tokenizer = with_template("{% for m in messages %}[{{ m.content }}{% endfor %}");
    let (text, warnings) =
        shown_with(&tokenizer, row(json!({"messages": [user("a"), assistant("b "), user("c")]})));
    assert!(text.ends_with("b »[c") && warnings[0].contains("won't learn to stop"), "{text}");
}

#[test]
fn the_time_to_encode_a_chat_is_linear_in_its_turns() {
    let tokenizer = of_construction("recent_reasoning");
    let best_time = |exchanges: usize| {
        let turns: Vec<_> = (0..exchanges).flat_map(|_| [user("the sky"), assistant("is blue")]).collect();
        let chat = row(json!({"messages": turns}));
        let timed = |_| {
            let start = Instant::now();
            Encoder::new(&tokenizer, usize::MAX).sequence(&chat).unwrap();
            start.elapsed()
        };
        (0..3).map(timed).min().unwrap()
    };
    // Linear work takes 30 times as long, and quadratic work 900 times. The rest is room for a busy machine.
    assert!(best_time(1500) < 300 * best_time(50));
}
