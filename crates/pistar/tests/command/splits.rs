//! Which rows a run trains on and which it holds out, and what it says of them.

use serde_json::json;

use crate::sandbox::{SFT, Sandbox};

#[test]
fn slices_divide_one_file_into_training_and_held_out_rows() {
    let sandbox = Sandbox::new();
    let slices = "--dataset-train-split train[:75%] --dataset-test-split train[75%:]";
    let output = sandbox.succeed(&format!("{SFT} --eval-data demos.jsonl {slices} --output out"));
    output.says(&["demos.jsonl (train[:75%]): kept 6", "demos.jsonl (train[75%:]): kept 2"]);
    assert!(!output.stderr.contains("also training rows"));

    let rows = sandbox.rows("demos.jsonl");
    sandbox.write_rows("first.jsonl", rows[..6].to_vec());
    sandbox.succeed("sft --model base --data first.jsonl --max-steps 2 --output first");
    assert_eq!(sandbox.weights("out"), sandbox.weights("first"));
}

#[test]
fn held_out_rows_that_are_trained_on_are_counted() {
    let sandbox = Sandbox::new();
    let other = json!({"prompt": "The film", "completion": " was bad!"});
    sandbox.write_rows("held.jsonl", sandbox.rows("demos.jsonl").into_iter().take(2).chain([other]));
    let output = sandbox.succeed(&format!("{SFT} --eval-data held.jsonl --output out"));
    output.says(&["also training rows: 2 of 3"]);
}

#[test]
fn a_folder_names_the_files_that_are_read_and_those_that_are_not() {
    let sandbox = Sandbox::new();
    for name in ["set/a.jsonl", "set/more/b.jsonl", "set/holdout.jsonl"] {
        sandbox.write(name, sandbox.read("demos.jsonl"));
    }
    let output = sandbox.succeed("sft --model base --data set --max-steps 1 --output out");
    output.says(&["set (a.jsonl, more/b.jsonl): kept 16", "are held out: holdout.jsonl"]);
}

#[test]
fn a_config_or_a_split_chooses_among_local_files_or_is_warned_of() {
    let sandbox = Sandbox::new();
    for name in ["set/main/train.jsonl", "set/socratic/train.jsonl"] {
        sandbox.write(name, sandbox.read("demos.jsonl"));
    }
    let inspect = |flags: &str| sandbox.succeed(&format!("inspect --model base --json {flags}"));
    assert_eq!(inspect("--data set --dataset-config main").rows()[0]["rows"], 8);
    inspect("--data set --dataset-config mian").says(&["--dataset-config has no effect on set"]);
    inspect("--data demos.jsonl --split train_1M").says(&["`train_1M` chooses nothing"]);
}
