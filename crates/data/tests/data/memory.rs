//! Rows given as values are read as a file's are.

use std::fs;

use pistar_data::{Reader, Renames};
use serde_json::json;

use crate::assert_error;

fn renaming(skips_bad_rows: bool) -> Reader {
    Reader {
        renames: Renames(vec![("prompt".into(), "question".into())]),
        skips_bad_rows,
        ..Reader::default()
    }
}

#[test]
fn values_give_the_rows_of_a_file_that_holds_them() {
    let values = [
        json!({"question": "One", "completion": " two", "answer": 2}),
        json!({"question": 3}),
        json!({"question": "Four", "completion": " five"}),
    ];
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.json");
    fs::write(&path, json!(values).to_string()).unwrap();

    let (from_file, _) = renaming(true).read(&[path]).unwrap();
    let (from_memory, skipped) = renaming(true).read_values("my rows", &values).unwrap();
    assert_eq!((from_file.len(), from_memory.len(), skipped.count), (2, 2, 1));
    for (in_file, in_memory) in from_file.iter().zip(&from_memory) {
        assert_eq!(in_file.exchanges().unwrap(), in_memory.exchanges().unwrap());
        assert_eq!(in_file.columns(), in_memory.columns());
    }
    assert_eq!(from_memory[1].source().to_string(), "my rows, row 3");
}

#[test]
fn errors_name_the_values_and_the_row() {
    let values = [json!({"question": "One"}), json!({"question": 3})];
    assert_error(
        renaming(false).read_values("my rows", &values),
        &["my rows, row 2", "`prompt` is a number"],
    );
    assert_error(renaming(true).read_values("my rows", &values[1..]), &["every row", "my rows, row 1"]);
    assert_error(renaming(false).read_values("my rows", &[]), &["my rows has no rows"]);
}
