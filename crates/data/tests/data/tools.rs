//! Tools, their calls and their results, with and without a template that has a place for them.

use pistar_data::Encoder;

use super::*;

const WITH_TOOLS: &str = "{% for tool in tools or [] %}[has {{ tool.function | tojson }}]{% endfor %}\
    {% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}\
    {% for call in m.tool_calls %}[call {{ call.function | tojson }}]{% endfor %}<|im_end|>{% endfor %}\
    {% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";
/// Leaves calls and results out of its count, as Mistral's does.
const ALTERNATION: &str = "{% for m in messages if m.role != 'tool' and not m.tool_calls %}\
    {% if (m.role == 'user') != (loop.index0 % 2 == 0) %}{{ raise_exception('alternate') }}{% endif %}{% endfor %}";
const CALL: &str = r#"{"name": "add", "arguments": {"a": 1}}"#;

fn sharegpt() -> Row {
    let turns = [("human", "Sum?"), ("function_call", CALL), ("observation", "2"), ("gpt", "Two.")];
    let turns = turns.map(|(from, value)| json!({"from": from, "value": value}));
    row(json!({"conversations": turns, "tools": r#"[{"name": "add"}]"#}))
}

#[test]
fn a_call_is_trained_and_its_result_is_not() {
    let call = json!({"role": "assistant", "tool_calls": [{"type": "function", "function": {"name": "add", "arguments": {"a": 1, "b": null}}}]});
    let messages = json!([user("Sum?"), call, {"role": "tool", "content": "2"}, assistant("Two.")]);
    let trls =
        row(json!({"messages": messages, "tools": [{"type": "function", "function": {"name": "add"}}]}));
    let expected = format!(
        "[has {{\"name\": \"add\"}}]<|im_start|>user\nSum?<|im_end|><|im_start|>assistant\n«[call {CALL}]<|im_end|>»\
         <|im_start|>tool\n2<|im_end|><|im_start|>assistant\n«Two.<|im_end|>»"
    );
    for template in [WITH_TOOLS.into(), format!("{ALTERNATION}{WITH_TOOLS}")] {
        for row in [trls.clone(), sharegpt()] {
            assert_eq!(shown_with(&with_template(&template), row), (expected.clone(), vec![]));
        }
    }
}

#[test]
fn a_template_with_no_place_for_tools_gets_them_as_text_with_one_warning() {
    let (text, warnings) = shown_with(&load("chat"), sharegpt());
    let definition = r#"{"type": "function", "function": {"name": "add"}}"#;
    assert!(text.contains(&format!("system\nYou can call these tools:\n{definition}")), "{text}");
    assert!(text.contains(&format!("«{CALL}<|im_end|>»")) && text.contains("tool\n2<|im_end|>"), "{text}");
    assert!(warnings.len() == 1 && warnings[0].contains("no place for tools"));
}

#[test]
fn arguments_are_the_same_as_an_object_and_as_json_text() {
    let calling = |arguments: Value| {
        let call = json!({"type": "function", "function": {"name": "add", "arguments": arguments}});
        row(json!({"messages": [user("Sum?"), {"role": "assistant", "content": null, "tool_calls": [call]}]}))
    };
    for (template, expected) in [
        ("grouped_results", format!("« call {CALL}<|im_end|>»")),
        ("cuts_reasoning", r#"« call add {"a": 1}<|im_end|>»"#.into()),
    ] {
        for arguments in [json!({"a": 1}), json!(r#"{"a":1}"#)] {
            let (text, warnings) = shown_with(&of_construction(template), calling(arguments));
            assert!(text.ends_with(&expected) && warnings.is_empty(), "{text}");
        }
    }
}

#[test]
fn a_result_that_is_written_inside_the_assistants_turn_is_not_trained() {
    let tokenizer = of_construction("results_within_turn");
    let expected = "USER:Sum?<|im_end|>MODEL:«<call add a=1><wait>»RESULT(add 2)«Two.<|im_end|>»";
    let mut call =
        json!({"role": "assistant", "tool_calls": [{"function": {"name": "add", "arguments": {"a": 1}}}]});
    let apart = json!([user("Sum?"), call, {"role": "tool", "content": "add 2"}, assistant("Two.")]);
    call["tool_responses"] = json!([{"name": "add", "response": 2}]);
    let within = json!([user("Sum?"), call, assistant("Two.")]);
    for messages in [apart, within] {
        assert_eq!(shown_with(&tokenizer, row(json!({"messages": messages}))).0, expected);
    }
}

#[test]
fn of_named_templates_the_one_for_tools_serves_rows_that_have_them() {
    let templates =
        json!([{"name": "default", "template": "usual"}, {"name": "tool_use", "template": WITH_TOOLS}]);
    let config = json!({"eos_token": "<|im_end|>", "chat_template": templates}).to_string();
    let tokenizer =
        Tokenizer::load(folder_with("chat", &[("tokenizer_config.json", &config)]).path()).unwrap();
    let prompt = |row: &Row| tokenizer.decode_all(&Encoder::new(&tokenizer, 999).prompt(row).unwrap());
    assert!(
        prompt(&sharegpt()).starts_with("[has ") && prompt(&row(json!({"prompt": [user("a")]}))) == "usual"
    );
}

#[test]
fn a_rows_own_variables_reach_the_template() {
    let tokenizer = with_template("{{ 'think' if enable_thinking }}");
    let row = row(json!({"prompt": [user("a")], "chat_template_kwargs": {"enable_thinking": true}}));
    assert_eq!(tokenizer.decode_all(&Encoder::new(&tokenizer, 99).prompt(&row).unwrap()), "think");
}

#[test]
fn a_template_that_works_or_writes_without_end_is_stopped() {
    let loops = "{% set n = namespace(s='a') %}{% for i in range(9999) %}{% for j in range(9999) %}";
    let doubling = "{% set n.s = n.s ~ n.s %}";
    for (body, cause) in [("", "steps"), (doubling, "steps"), ("{{ 'a' * 9999 }}", "wrote more than 32 MB")] {
        let tokenizer = with_template(&format!("{loops}{body}{{% endfor %}}{{% endfor %}}"));
        assert_error(Encoder::new(&tokenizer, 99).prompt(&row(json!({"prompt": [user("a")]}))), &[cause]);
    }
}
