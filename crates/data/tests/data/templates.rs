use pistar_data::{ChatTemplate, Content, Encoder, Ending};

use super::*;

#[test]
fn templates_render_as_in_transformers() {
    let expected = read_json(&fixture("expected_renderings.json"));
    let Content::Chat(messages) = row(json!({"prompt": expected["messages"]})).prompt().unwrap() else {
        panic!("the fixture holds a chat")
    };
    for case in expected["cases"].as_array().unwrap() {
        let variables = expected["variables"].as_object().unwrap();
        let template = ChatTemplate::new(case["template"].as_str().unwrap(), variables).unwrap();
        assert_eq!(template.render(&messages, Ending::Closed).unwrap(), case["text"], "{}", case["name"]);
    }
}

#[test]
fn template_failures_name_the_row_and_spare_plain_text() {
    let chat = row(json!({"messages": [user("a"), assistant("b")]}));
    for (tokenizer, cause) in [
        (load("plain"), "has no chat template"),
        (with_template("{{ raise_exception('Roles must alternate') }}"), "Roles must alternate"),
        (with_template("\n{% for %}"), "line 2 of the template"),
    ] {
        let encoder = Encoder::new(&tokenizer, 99);
        assert_error(encoder.sequence(&chat), &["rows.jsonl, line 7", cause]);
        assert_eq!(encoder.sequence(&row(json!({"text": "the film"}))).unwrap().trained_count(), 2);
    }
}
