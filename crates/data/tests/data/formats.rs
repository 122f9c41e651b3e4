//! The same rows in every format, as programs and spreadsheets save them.

use std::io::Write;

use flate2::write::GzEncoder;
use pistar_data::{Reader, Renames, Result, read_rows};

use super::*;

const CSV: &str = "prompt,completion,answer\ncafé,\" a, \"\"b\"\"\nc; d\",007\nx,y,\n";

fn read_with(reader: &Reader, name: &str, bytes: impl AsRef<[u8]>) -> Result<(Vec<Row>, usize)> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), bytes).unwrap();
    reader.read(&[folder.path().join(name)]).map(|(rows, skipped)| (rows, skipped.count))
}

fn read(name: &str, bytes: impl AsRef<[u8]>) -> Result<Vec<Row>> {
    Ok(read_with(&Reader::default(), name, bytes)?.0)
}

fn contents(rows: &[Row]) -> Value {
    let of_row = |row: &Row| {
        json!([row.prompt().unwrap(), row.exchanges().unwrap()[0].response(), row.column("answer")])
    };
    rows.iter().map(of_row).collect()
}

fn gzipped(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(bytes.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_format_gives_the_same_rows() {
    let expected = json!([["café", " a, \"b\"\nc; d", "007"], ["x", "y", ""]]);
    let objects = expected
        .as_array()
        .unwrap()
        .iter()
        .map(|row| json!({"prompt": row[0], "completion": row[1], "answer": row[2]}));
    let (lines, list) =
        (String::from_iter(objects.clone().map(|row| format!("{row}\n"))), Value::from_iter(objects));
    let with = |delimiter: &str| CSV.replace(", ", "\0").replace(',', delimiter).replace('\0', ", ");
    let utf16 = |text: String| format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let [first, second] = [&list[0], &list[1]];
    let column = |name: &str| json!([first[name], second[name]]);
    let indexed = |name: &str| json!({"7": first[name], "3": second[name]});
    let table = |column: &dyn Fn(&str) -> Value| json!({"prompt": column("prompt"), "completion": column("completion"), "answer": column("answer")});
    let with_nan = |text: String| text.replace("\"prompt\"", "\"a\": NaN, \"b\": -Infinity, \"prompt\"");
    let files: Vec<(&str, Vec<u8>)> = vec![
        ("a.jsonl.zst", zstd::encode_all(lines.as_bytes(), 0).unwrap()),
        ("a.jsonl", with_nan(lines.clone()).into()),
        ("a.json", with_nan(list.to_string()).into()),
        ("a.json", format!("{first:#}\n{second:#}\n").into()),
        ("a.json", table(&indexed).to_string().into()),
        ("a.json", format!("{:#}", table(&indexed)).into()),
        ("a.json", table(&column).to_string().into()),
        ("a.json", json!({"7": first, "3": second}).to_string().into()),
        (
            "a.json",
            json!({"columns": ["prompt", "completion", "answer"], "data": expected}).to_string().into(),
        ),
        ("a.json", json!({"schema": {"fields": []}, "data": list}).to_string().into()),
        ("a.jsonl.txt", lines.clone().into()),
        ("a.txt", utf16(with("\t").replace('\n', "\r\n"))),
        ("a.txt", CSV.into()),
        ("a.csv", CSV.replace("x,y", "prompt,completion,answer\nx,y").into()),
        ("a.parquet.gzip", fs::read(fixture("parquet/gzip.parquet")).unwrap()),
        ("a.json", lines.clone().into()),
        ("a.jsonl", list.to_string().into()),
        ("a.json", format!("\u{feff}{list:#}").replace('\n', "\r\n").into()),
        ("a.json", format!("{:#}", json!({"data": list, "version": 1})).into()),
        ("a.JSONL.GZ", gzipped(&lines)),
        ("a.json.gz", gzipped(list.to_string())),
        ("a.csv", CSV.into()),
        ("a.csv", format!("\u{feff}sep=;\n{}", with(";")).replace('\n', "\r\n").into()),
        ("a.tsv", utf16(with("\t"))),
        ("a.csv", format!("My prompts, March,,\n,,\n\n{CSV},,\n\n").into()),
        ("a.csv", CSV.replace("prompt,", " Prompt ,").replace("answer", "ANSWER").trim_end().into()),
        ("a.csv", CSV.replace("answer\n", "answer,\n").replace("007\n", "007,,\n").into()),
        ("a.csv", CSV.replace('\n', "\r").into()),
        ("a.csv.gz", gzipped(CSV)),
    ];
    for (index, (name, bytes)) in files.into_iter().enumerate() {
        assert_eq!(contents(&read(name, bytes).unwrap()), expected, "file {index}");
    }
    for codec in ["snappy", "zstd", "gzip", "brotli", "binary"] {
        assert_eq!(contents(&read_rows(&fixture(&format!("parquet/{codec}.parquet"))).unwrap()), expected);
    }
}

#[test]
fn nested_parquet_columns_are_read() {
    let rows = read_rows(&fixture("parquet/nested.parquet")).unwrap();
    assert_eq!(json!(rows[0].prompt().unwrap()), json!([user("1 + 1?")]));
    assert_eq!(rows[0].column("reward_model.ground_truth"), Some(&json!("2")));
    assert!(rows[1].source().to_string().ends_with("nested.parquet, row 2"));
}

#[test]
fn columns_of_every_type_give_their_values() {
    let call = json!({"function": {"name": "look", "arguments": {"city": "Rome"}}});
    let expected = row(json!({
        "messages": [user("Weather?"), {"role": "assistant", "tool_calls": [call]}],
        "meta": {"json": {"a": 1}}, "image": null, "kind": "sum", "counts": {"a": 1}, "weight": 0.1,
        "score": null, "price": "1.50", "day": "2024-02-01", "time": "1970-01-01 00:00:01",
    }));
    for name in ["parquet/types.parquet", "parquet/types.feather"] {
        let rows = read_rows(&fixture(name)).unwrap();
        assert_eq!(rows[0].exchanges().unwrap(), expected.exchanges().unwrap());
        assert_eq!(rows[0].columns(), expected.columns());
    }
    assert_error(read_rows(&fixture("parquet/latin-1.parquet")), &["row 1", "not UTF-8"]);
}

#[test]
fn text_that_looks_like_something_else_stays_text() {
    let cases: [(&str, &str, &[&str]); 7] = [
        ("a.tsv", "prompt\nWhat is this, then?\nHello; world", &["What is this, then?", "Hello; world"]),
        ("a.txt", "Prompt\n\"Two\nlines\"\nOne, two", &["Two\nlines", "One, two"]),
        (
            "a.txt",
            "A word, text, and more\ntext\n\tindented",
            &["A word, text, and more", "text", "\tindented"],
        ),
        ("a.txt", "{\"a\": 1}\n[1]", &["{\"a\": 1}", "[1]"]),
        (
            "a.csv",
            "prompt\nnull\nN/A\nNone\nprompt\na 5\" nail",
            &["null", "N/A", "None", "prompt", "a 5\" nail"],
        ),
        ("a.jsonl", r#"{"prompt": "\\\" NaN", "score": NaN}"#, &["\\\" NaN"]),
        ("a.json", r#"{"prompt": "a", "data": [{"prompt": "b"}]}"#, &["a"]),
    ];
    for (name, text, expected) in cases {
        let prompts: Vec<_> =
            read(name, text).unwrap().iter().map(|row| row.prompt().unwrap().to_string()).collect();
        assert_eq!(prompts, expected);
    }
}

#[test]
fn unsupported_formats_are_refused_by_their_name() {
    for (name, format) in [
        ("a.XLSX", "an Excel workbook"),
        ("a.jsonl.bz2", "bzip2"),
        ("a.tar.gz", "a tar archive"),
        ("a.pkl", "a Python pickle"),
    ] {
        assert_error(read(name, "PK"), &[name, format, ".jsonl"]);
    }
}

#[test]
fn an_answer_that_may_have_a_decimal_comma_is_refused_in_a_table_with_tabs() {
    for answer in ["0,5", "-12,75", "0,125"] {
        assert_error(read("a.tsv", format!("prompt\tanswer\nQ\t{answer}").as_str()), &["decimal comma"]);
    }
    for answer in ["1,200", "1, 2"] {
        let rows = read("a.tsv", format!("prompt\tanswer\nQ\t{answer}").as_str()).unwrap();
        assert_eq!(rows[0].column("answer"), Some(&json!(answer)));
    }
}

#[test]
fn a_tables_cells_take_the_types_that_their_columns_need() {
    let text = "prompt;chosen;rejected;margin;tie\n\"[{\"\"role\"\": \"\"user\"\", \"\"content\"\": \"\"a\"\"}]\";[{1}];c;0,5;FALSE";
    let expected = row(json!({"prompt": [user("a")], "chosen": "[{1}]", "rejected": "c", "margin": 0.5}));
    let tokenizer = load("chat");
    let encoder = pistar_data::Encoder::new(&tokenizer, 99);
    assert_eq!(
        encoder.ranking(&read("a.csv", text).unwrap()[0]).unwrap(),
        encoder.ranking(&expected).unwrap()
    );
}

#[test]
fn columns_can_be_renamed_and_bad_rows_skipped() {
    let renames =
        Renames([("prompt", "Question"), ("completion", "text")].map(|(a, b)| (a.into(), b.into())).into());
    let reader = Reader { renames, skips_bad_rows: true, ..Reader::default() };
    let (rows, skipped) = read_with(&reader, "a.csv", "question,text\na,b\nc,d,e\nf,g").unwrap();
    assert_eq!((contents(&rows), skipped), (json!([["a", "b", null], ["f", "g", null]]), 1));
    assert_error(
        read_with(&reader, "a.jsonl", "{\"query\": \"a\"}"),
        &["every row is malformed", "`Question`", "`query`"],
    );
}

#[test]
fn what_is_wrong_is_named_with_its_line() {
    let parquet = fs::read(fixture("parquet/snappy.parquet")).unwrap();
    let arrow = fs::read(fixture("parquet/saved/test/data-00000-of-00001.arrow")).unwrap();
    let cases: Vec<(&str, Vec<u8>, &[&str])> = vec![
        ("a.tsv", "text\tx\na\t1\n\"b\t2\nc\" d\t3\n".into(), &["line 3", "goes on after the quote"]),
        ("a.tsv", "text\n\"Hello,\" she said".into(), &["line 2", "goes on after the quote"]),
        ("a.csv", "prompt, completion\na, \"b\"".into(), &["line 2", "has a space before it"]),
        ("a.csv", "prompt;answer\na;1, 2\nb;1.234,5".into(), &["line 3", "decimal comma"]),
        (
            "a.json",
            r#"{"prompt": {"0": "a"}, "completion": {"0": "b", "1": "c"}}"#.into(),
            &["row 2", "no `prompt`"],
        ),
        ("a.txt", "question\treply\na\tb".into(), &["no header", "question\treply"]),
        ("a.arrow", arrow[..arrow.len() - 8].into(), &["is damaged, or is not Arrow"]),
        ("a.jsonl.zst", zstd::encode_all(&parquet[..], 0).unwrap()[..40].into(), &["is not Zstandard"]),
        ("a.csv", "Title\n\ntext,x\n\"a\nb\",1\n\nc, d,2".into(), &["line 7", "3 cells, and the header 2"]),
        ("a.csv", "text\na\n\"b\nc\n".into(), &["line 3", "never closed"]),
        ("a.csv", "text,text\na,b".into(), &["line 1", "appears twice"]),
        (
            "a.csv",
            "question,reply\na,b".into(),
            &["no header", "question,reply", "[[column=prompt=question]]"],
        ),
        ("a.csv", "question,kind\na,text\nb,sum".into(), &["no header", "question,kind"]),
        ("a.csv", b"text\ncaf\xe9".into(), &["line 2", "not UTF-8"]),
        ("a.csv", "messages\n\"[{'role': 'user'}]\"".into(), &["line 2", "as Python prints it"]),
        (
            "a.json",
            "[\n {\"text\": \"a\"},\n\n {\n  \"text\": 5\n }\n]".into(),
            &["line 4 (row 2)", "is a number"],
        ),
        ("a.json", "[{\"text\": \"a\"},\n{\"text\" 5}]".into(), &["line 2", "not valid JSON"]),
        ("a.jsonl.gz", gzipped("{\"text\": \"a\"}\n")[..20].into(), &["is damaged, or is not gzip"]),
        ("a.parquet", parquet[..parquet.len() - 9].into(), &["is damaged, or is not Parquet"]),
        ("a.jsonl", parquet, &["line 1", "extension"]),
    ];
    for (name, bytes, parts) in cases {
        assert_error(read(name, bytes), parts);
    }
}

#[test]
fn no_damage_to_a_parquet_or_arrow_file_is_a_panic() {
    for (name, source) in
        [("a.parquet", "nested.parquet"), ("a.arrow", "saved/test/data-00000-of-00001.arrow")]
    {
        let whole = fs::read(fixture("parquet").join(source)).unwrap();
        let damaged = |at: usize| read(name, [&whole[..at], &[whole[at] ^ 0x55], &whole[at + 1..]].concat());
        let errors: Vec<String> =
            (0..whole.len()).filter_map(|at| damaged(at).err()).map(|error| error.to_string()).collect();
        assert!(errors.iter().any(|error| error.contains("is damaged")));
        assert!(errors.iter().all(|error| error.contains(name)));
    }
}

#[test]
fn the_limits_refuse_what_no_real_data_holds() {
    let long = "a".repeat(17 << 20);
    assert_error(read("a.txt", format!("a\n{long}")), &["line 2", "larger than 16 MB"]);
    assert_error(read("a.json", format!("[\n\"{long}\"]")), &["line 2", "larger than 16 MB"]);
    assert_error(read("a.csv", format!("text\n\"{long}")), &["line 2", "larger than 16 MB"]);
    assert_error(read("a.jsonl", format!("{{\"a\": {}", "[".repeat(100_000))), &["line 1", "levels deep"]);
    let blank = gzipped(format!("{}\n", " ".repeat(1 << 20)));
    assert_error(read("a.jsonl.gz", blank.repeat(10_000)), &["unpacks to more than 200 times"]);
}
