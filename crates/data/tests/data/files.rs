use pistar_data::{Encoder, LongResponses, Result, read_rows};

use super::*;

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<Row>> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    read_rows(&folder.path().join(name))
}

const CLEAN: &str = r#"{"prompt": "café", "completion": " good"}
{"messages": [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "there"}]}
"#;

#[test]
fn files_as_people_save_them_give_the_clean_result() {
    let tokenizer = load("chat");
    let prepare = |bytes: &[u8]| Encoder::new(&tokenizer, 99).sequences(&read("a.jsonl", bytes).unwrap());
    let marked = format!("\u{feff}{CLEAN}");
    let variants: [Vec<u8>; 8] = [
        marked.clone().into(),
        marked.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        marked.encode_utf16().flat_map(u16::to_be_bytes).collect(),
        CLEAN.replace('\n', "\r\n").into(),
        CLEAN.replace('\n', "\r").into(),
        CLEAN.replace('\n', "\n\n \t\n").into(),
        CLEAN.replace("prompt", "Prompt").replace("role", "ROLE").replace("assistant", "Assistant").into(),
        CLEAN.replace("{\"messages", "{\"text\": null, \"messages").into(),
    ];
    for bytes in variants {
        assert_eq!(prepare(&bytes).unwrap(), prepare(CLEAN.as_bytes()).unwrap());
    }
}

#[test]
fn rows_keep_their_line_and_other_columns() {
    let rows = read("a.jsonl", "\n\n{\"prompt\": \"a\", \"Answer\": \"007\"}").unwrap();
    assert_eq!(rows[0].source().position, pistar_data::Position::Line(3));
    assert_eq!(Value::Object(rows[0].columns().clone()), json!({"Answer": "007"}));
}

#[test]
fn a_text_file_has_a_row_per_line_with_its_spaces() {
    let tokenizer = load("plain");
    let rows = read("a.TXT", "\u{feff}the film \r\n \r\nthe {sky}\r\n").unwrap();
    let sequences = Encoder::new(&tokenizer, 99).sequences(&rows).unwrap().items;
    let texts: Vec<_> = sequences.iter().map(|sequence| shown(&tokenizer, sequence)).collect();
    assert_eq!(texts, ["the« film <|endoftext|>»", "the« {sky}<|endoftext|>»"]);
    assert_eq!(rows[1].prompt().unwrap().to_string(), "the {sky}");
}

#[test]
fn the_first_malformed_row_is_named_with_its_cause() {
    let cases: [(&[u8], &str); 13] = [
        (br#"{"text": "a""#, "not valid JSON"),
        (b"[1]", "a list, not an object"),
        (br#"{"text": 5}"#, "`text` is a number"),
        (br#"{"messages": ["a"]}"#, "`messages[0]` is a string"),
        (br#"{"messages": [{"role": "user"}]}"#, "`messages[0].content` is missing"),
        (br#"{"chosen": "a"}"#, "no `rejected`"),
        (br#"{"rejected": "a"}"#, "no `chosen`"),
        (br#"{"completion": "a"}"#, "no `prompt`"),
        (br#"{"chosen": "a", "rejected": "b", "margin": "1"}"#, "`margin` is a string"),
        (br#"{"chosen": "a", "rejected": "b", "tie": "no"}"#, "true or false"),
        (br#"{"text": "a", "Text": "b"}"#, "appears twice"),
        (b"{\"text\": \"caf\xe9\"}", "not UTF-8"),
        (b"{\0\"\0", "not UTF-8"),
    ];
    for (line, cause) in cases {
        let bytes = [b"{\"text\": \"a\"}\n\n", line, b"\nbroken too\n"].concat();
        assert_error(read("a.jsonl", bytes), &["a.jsonl, line 3: ", cause]);
    }
}

#[test]
fn missing_and_empty_files_are_errors() {
    assert_error(read_rows(&fixture("absent.jsonl")), &["absent.jsonl"]);
    assert_error(read_rows(&fixture("plain")), &["can't read"]);
    assert_error(read("a.jsonl", "\u{feff}\n \n"), &["a.jsonl has no rows"]);
}

#[test]
fn a_wrong_shape_lists_the_right_ones() {
    let tokenizer = load("plain");
    let encoder = Encoder::new(&tokenizer, 99);
    let (pair, other) = ([row(json!({"chosen": "a", "rejected": "b"}))], [row(json!({"question": "a"}))]);
    assert_error(encoder.sequences(&pair), &["line 7", "`chosen`, `rejected`", "`completion`"]);
    assert_error(encoder.prompts(&pair, 1), &["not a prompt", "`prompt` or `messages`"]);
    assert_error(encoder.rankings(&other, LongResponses::Cut), &["`question`", "`chosen` and `rejected`"]);
}
