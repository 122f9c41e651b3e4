//! Reading a model's tool calls in the form of its own template, and writing the replies.

use std::sync::Arc;

use pistar_data::{ChatTemplate, Message, ParsedTurn, ToolCall, TurnTemplate};

use super::*;

/// How each family writes one call, what stands between two, and what encloses them all.
const FORMS: [(&str, &str, &str, [&str; 2]); 7] = [
    ("Qwen", r#"<tool_call>{{ '\n' }}{{ f | tojson }}{{ '\n' }}</tool_call>"#, "\n", ["", ""]),
    ("Llama", r#"{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}"#, "; ", ["", ""]),
    ("Mistral 7B", r#"{{ (f | tojson)[:-1] }}, "id": "{{ call.id }}"}"#, ", ", ["[TOOL_CALLS] [", "]"]),
    ("later Mistral", "[TOOL_CALLS]{{ f.name }}[ARGS]{{ f.arguments | tojson }}", "", ["", ""]),
    ("SmolLM2", "{{ f | tojson }}", ", ", ["<tool_call>[", "]</tool_call>"]),
    (
        "Qwen3.5",
        "<tool_call>\n<function={{ f.name }}>\n{% for key, value in f.arguments | items %}<parameter={{ key }}>\n\
         {{ value if value is string else value | tojson }}\n</parameter>\n{% endfor %}</function>\n</tool_call>",
        "\n",
        ["", ""],
    ),
    (
        "GLM",
        "<tool_call>{{ f.name }}{% for key, value in f.arguments | items %}<arg_key>{{ key }}</arg_key><arg_value>\
         {{ value if value is string else value | tojson }}</arg_value>{% endfor %}</tool_call>",
        "",
        ["", ""],
    ),
];

fn source(form: &str) -> String {
    let (_, call, between, [before, after]) = FORMS.iter().find(|(name, ..)| *name == form).unwrap();
    format!(
        "{{% if tools %}}{{{{ tools | tojson }}}}{{% endif %}}{{% for m in messages %}}<|im_start|>{{{{ m.role }}}}\n\
         {{{{ m.content }}}}{{% for call in m.tool_calls or [] %}}{{% set f = call.function %}}\
         {{{{ {before:?} if loop.first else {between:?} }}}}{call}{{{{ {after:?} if loop.last else '' }}}}{{% endfor %}}\
         <|im_end|>\n{{% endfor %}}{{% if add_generation_prompt %}}<|im_start|>assistant\n{{% endif %}}"
    )
}

fn asking() -> Row {
    let properties =
        json!({"text": {"type": "string"}, "count": {"type": "integer"}, "more": {"type": "array"}});
    let tools = ["note", "wait"].map(|name| {
        json!({"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": properties}}})
    });
    row(json!({"prompt": [user("Go")], "tools": tools}))
}

fn open(source: &str) -> pistar_data::Result<(Arc<Tokenizer>, TurnTemplate)> {
    let tokenizer = Arc::new(with_template(source));
    Ok((tokenizer.clone(), TurnTemplate::new(tokenizer.clone(), tokenizer.end_tokens(), asking().tools())?))
}

fn call(name: &str, arguments: Value) -> ToolCall {
    ToolCall { name: name.into(), arguments: arguments.as_object().unwrap().clone() }
}

#[test]
fn whatever_a_template_writes_is_read_back() {
    let calls = [
        call("note", json!({"text": "  12\n{\"a\": <b>} é ", "count": 3, "more": [true, {"x": null}]})),
        call("wait", json!({})),
        call("note", json!({"text": "7"})),
    ];
    let built_in = ChatTemplate::BUILT_IN.iter().find(|(name, _)| *name == "smollm2-tools").unwrap().1;
    for source in FORMS.iter().map(|(form, ..)| source(form)).chain([built_in.into()]) {
        let (_, template) = open(&source).unwrap();
        let turn = [Message::with_calls("", &calls, 1)];
        let text = ChatTemplate::new(&source, &Default::default())
            .unwrap()
            .render(&turn, pistar_data::Ending::Closed);
        let text = text.unwrap().replace("<|im_start|>assistant\n", "").replace("<|im_end|>\n", "");
        assert_eq!(
            template.parse(&asking(), &text),
            ParsedTurn::Calls { content: String::new(), calls: calls.to_vec() },
            "{text}"
        );
        assert_eq!(template.parse(&asking(), "It is {1, 2}."), ParsedTurn::Answer);
    }
}

#[test]
fn a_models_own_spacing_is_accepted_and_its_mistakes_are_named() {
    let parse = |form: &str, text: &str| open(&source(form)).unwrap().1.parse(&asking(), text);
    let calls = |content: &str, arguments| ParsedTurn::Calls {
        content: content.into(),
        calls: vec![call("note", arguments)],
    };
    let thought = "<think><tool_call>no</think>Let me see.";
    assert_eq!(
        parse("Qwen", &format!(r#"{thought} <tool_call>{{"name":"note"}}"#)),
        calls(thought, json!({}))
    );
    assert_eq!(
        parse("Llama", r#"<|python_tag|>{"name": "note", "parameters": "{\"count\": 1}"}"#),
        calls("", json!({"count": 1}))
    );
    let tight = "<tool_call><function=note><parameter=more>True</parameter></function></tool_call>";
    assert_eq!(parse("Qwen3.5", tight), calls("", json!({"more": true})));

    for (form, text, cause) in [
        ("Qwen", r#"<tool_call>{"name": "note", "arguments": {"count": 1}</tool_call>"#, "JSON is not valid"),
        ("Qwen", r#"<tool_call>{"name": "note", "args": {"count": 1}}"#, "\"arguments\""),
        ("SmolLM2", "<tool_call>[]</tool_call>", "names no tool"),
        ("later Mistral", "[TOOL_CALLS]note", "no arguments"),
        ("Qwen3.5", "<tool_call>\n<function=note>\n<parameter=text>\nopen", "text is not closed"),
    ] {
        assert!(matches!(parse(form, text), ParsedTurn::Malformed(found) if found.contains(cause)), "{text}");
    }
}

#[test]
fn a_template_that_only_asks_for_calls_is_taken_at_its_word() {
    let asks = "{% if tools %}Write <|tool_call|> and a list. {{ tools | tojson }}{% endif %}";
    let (_, template) = open(&[asks, ChatTemplate::BUILT_IN[1].1].concat()).unwrap();
    let parsed = template.parse(&asking(), r#"<|tool_call|>[{"name": "wait", "arguments": {}}]"#);
    assert_eq!(parsed, ParsedTurn::Calls { content: String::new(), calls: vec![call("wait", json!({}))] });
    assert_error(
        open(ChatTemplate::BUILT_IN[1].1),
        &["doesn't tell the model of its tools", "smollm2-tools"],
    );
}

#[test]
fn a_reply_is_all_that_follows_the_end_token_even_where_earlier_turns_are_rewritten() {
    let rewrites = source("Qwen").replace(
        "{{ m.content }}",
        "{{ '<think></think>' if loop.last and m.role == 'assistant' }}{{ m.content }}",
    );
    let (tokenizer, template) = open(&rewrites).unwrap();
    let text =
        |replies: &[Message]| tokenizer.decode_all(&template.reply_tokens(&asking(), replies).unwrap());
    assert_eq!(
        text(&[Message::tool_result(4, "note", "a"), Message::tool_result(5, "wait", "b")]),
        "\n<|im_start|>tool\na<|im_end|>\n<|im_start|>tool\nb<|im_end|>\n<|im_start|>assistant\n"
    );
    assert_eq!(text(&[Message::user("And?")]), "\n<|im_start|>user\nAnd?<|im_end|>\n<|im_start|>assistant\n");
}

/// `TEMPLATES` names a folder of published templates, such as TRL's. It prints what becomes of each.
#[test]
#[ignore = "needs a folder of templates"]
fn published_templates() {
    for file in fs::read_dir(std::env::var("TEMPLATES").unwrap()).unwrap().map(|file| file.unwrap().path()) {
        let source = fs::read_to_string(&file).unwrap();
        let ends =
            ["<|eot_id|>", "<|end_of_text|>", "<|observation|>", "<|call|>", "<｜end▁of▁sentence｜>", "</s>"];
        let source = ends.iter().fold(source, |source, end| source.replace(end, "<|endoftext|>"));
        println!("{:?} {:?}", file.file_name().unwrap(), open(&source).err().map(|error| error.to_string()));
    }
}
