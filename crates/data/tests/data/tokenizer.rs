use pistar_data::Encoder;

use super::*;

fn prompt_ids(tokenizer: &Tokenizer, text: &str) -> Vec<u32> {
    Encoder::new(tokenizer, 99).prompt(&row(json!({"prompt": text}))).unwrap()
}

#[test]
fn end_tokens_include_the_one_that_closes_a_turn() {
    let ends = |name| {
        let tokenizer = load(name);
        tokenizer.end_tokens().iter().map(|&id| tokenizer.decode_all(&[id])).collect::<Vec<_>>()
    };
    assert_eq!(ends("plain"), ["<|endoftext|>"]);
    assert_eq!(ends("chat"), ["<|im_end|>"]);
    assert_eq!(ends("sentencepiece"), ["</s>", "<turn>"]);
}

#[test]
fn a_token_that_also_ends_the_reasoning_does_not_end_a_response() {
    let tokenizer = with_template(
        "{% for m in messages %}{{ m.thinking ~ '<|im_start|>' if m.thinking }}{{ m.content }}<|im_start|><|im_end|>\
         {% endfor %}",
    );
    assert_eq!(tokenizer.decode_all(tokenizer.end_tokens()), "<|endoftext|><|im_end|>");
}

#[test]
fn config_files_shape_the_tokenizer_as_they_do_in_transformers() {
    let expected = read_json(&fixture("expected_classes.json"));
    let mut wrong = Vec::new();
    for (name, case) in expected.as_object().unwrap() {
        let folder = tempfile::tempdir().unwrap();
        let mut stored = read_json(&fixture(case["base"].as_str().unwrap()).join("tokenizer.json"));
        stored.as_object_mut().unwrap().extend(case["steps"].as_object().unwrap().clone());
        fs::write(folder.path().join("tokenizer.json"), stored.to_string()).unwrap();
        for (file, content) in case["files"].as_object().unwrap() {
            fs::write(folder.path().join(file), content.to_string()).unwrap();
        }
        let loaded = Tokenizer::load(folder.path()).unwrap();
        // An adapter's folder has no config.json.
        let saved = tempfile::tempdir().unwrap();
        loaded.save(saved.path()).unwrap();
        let saved = Tokenizer::load(saved.path()).unwrap();

        let texts = case["texts"].as_array().unwrap().iter();
        let ids: Vec<_> = texts.map(|text| prompt_ids(&loaded, text.as_str().unwrap())).collect();
        if json!(ids) != case["ids"]
            || loaded.end_token() != case["end_token"]
            || !saved.encodes_like(&loaded)
        {
            wrong.push(name);
        }
    }
    assert!(wrong.is_empty(), "{wrong:?}");
}

#[test]
fn another_template_or_option_makes_another_encoding_of_the_same_vocabulary() {
    let tokenizer = |option: &str, value: Value| {
        let mut config = json!({"eos_token": "<|im_end|>", "chat_template": "{{ bos_token }}"});
        config[option] = value;
        Tokenizer::load(folder_with("chat", &[("tokenizer_config.json", &config.to_string())]).path())
            .unwrap()
    };
    let usual = tokenizer("model_max_length", json!(9));
    assert!(usual.encodes_like(&tokenizer("model_max_length", json!(99))));
    for (option, value) in [
        ("chat_template", json!("{{ eos_token }}")),
        ("bos_token", json!("<|im_start|>")),
        ("tokenizer_class", json!("GPT2Tokenizer")),
        ("split_special_tokens", json!(true)),
    ] {
        let other = tokenizer(option, value);
        assert!(usual.agrees_with(&other) && !usual.encodes_like(&other), "{option}");
    }
}

#[test]
fn the_model_config_names_the_end_token_when_nothing_else_does() {
    let folder = folder_with("chat", &[("config.json", r#"{"eos_token_id": [2, 0]}"#)]);
    let saved = tempfile::tempdir().unwrap();
    Tokenizer::load(folder.path()).unwrap().save(saved.path()).unwrap();
    assert_eq!(Tokenizer::load(saved.path()).unwrap().end_tokens(), [2]);
}

#[test]
fn unusable_folders_are_explained() {
    assert_error(Tokenizer::load(&fixture("")), &["has no tokenizer.json"]);
    assert_error(Tokenizer::load(folder_with("plain", &[]).path()), &["no end token"]);
    for name in ["tokenizer.json", "tokenizer_config.json"] {
        assert_error(Tokenizer::load(folder_with("plain", &[(name, "{\"a")]).path()), &[name, "damaged"]);
    }
}

#[test]
fn decoding_skips_special_tokens_and_ids_past_the_vocabulary() {
    let tokenizer = load("chat");
    assert_eq!(tokenizer.vocabulary_size(), 320);
    let tokens = [prompt_ids(&tokenizer, "<|im_start|>the sky<|im_end|>"), vec![320, u32::MAX]].concat();
    assert_eq!(tokenizer.decode(&tokens), "the sky");
}

#[test]
fn a_response_keeps_its_leading_space_and_streams_in_whole_characters() {
    for (name, response) in [("plain", " café 日本 🙂!"), ("sentencepiece", " was good")] {
        let tokenizer = load(name);
        let prompt = prompt_ids(&tokenizer, "the film");
        let tokens = prompt_ids(&tokenizer, &format!("the film{response}")).split_off(prompt.len());
        assert_eq!(tokenizer.decode_response(&prompt, &tokens), response);
        let mut stream = tokenizer.stream(&prompt);
        assert_eq!(tokens.iter().map(|&token| stream.push(token)).collect::<String>(), response);
        assert_eq!(stream.finish(), "");
    }
}

#[test]
fn a_saved_tokenizer_is_the_same_tokenizer() {
    for name in TOKENIZERS {
        let (tokenizer, folder) = (load(name), tempfile::tempdir().unwrap());
        tokenizer.save(folder.path()).unwrap();
        let saved = Tokenizer::load(folder.path()).unwrap();
        assert_eq!(saved.end_tokens(), tokenizer.end_tokens());
        assert_eq!(saved.has_chat_template(), name != "plain");
        assert_eq!(TOKENIZERS.map(|other| saved.agrees_with(&load(other))), TOKENIZERS.map(|n| n == name));
    }
}

#[test]
fn a_scorers_pad_never_ends_a_sequence_and_changes_no_text() {
    for name in TOKENIZERS {
        let (tokenizer, folder) = (load(name), tempfile::tempdir().unwrap());
        let pad = tokenizer.save_for_scorer(folder.path()).unwrap();
        assert!(!tokenizer.end_tokens().contains(&pad) && (pad as usize) < tokenizer.vocabulary_size());

        let saved = Tokenizer::load(folder.path()).unwrap();
        let spelling = read_json(&folder.path().join("tokenizer_config.json"))["pad_token"].take();
        assert!(prompt_ids(&saved, spelling.as_str().unwrap()).ends_with(&[pad]));
        assert_eq!(saved.scorer_pad().unwrap(), pad);
        let text = format!("the{} café ÿ", tokenizer.decode(&[pad]));
        assert_eq!(prompt_ids(&saved, &text), prompt_ids(&tokenizer, &text));
    }
}
