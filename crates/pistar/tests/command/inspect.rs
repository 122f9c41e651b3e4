//! `pistar inspect`, and the flags that say how rows are read.

use serde_json::json;

use crate::sandbox::{SFT, Sandbox};

#[test]
fn inspect_shows_what_score_is_given_and_needs_no_weights() {
    let sandbox = Sandbox::new();
    let scored = sandbox.succeed("score --model base --data demos.jsonl").rows();
    std::fs::remove_file(sandbox.path("base/model.safetensors")).unwrap();
    let report = &sandbox.succeed("inspect --model base --data demos.jsonl --examples 8 --json").rows()[0];
    for (example, row) in report["examples"].as_array().unwrap().iter().zip(&scored) {
        assert_eq!([&example["token_ids"], &example["trained"]], [&row["token_ids"], &row["trained"]]);
    }
    assert_eq!(
        (&report["kept"], &report["examples"][7]["text"]),
        (&json!(8), &json!("The cat was good.<|endoftext|>"))
    );

    let text = sandbox.succeed("inspect --model base --data pairs.jsonl --for dpo").stdout;
    for part in ["pairs.jsonl, line 1, rejected", "The film« was bad!<|endoftext|>»", "kept 8 of 8 rows", "█"]
    {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn dropped_and_malformed_rows_are_counted_over_many_batches() {
    let sandbox = Sandbox::new();
    let empty = "{\"q\": \"a\", \"completion\": \" \"}\n".repeat(9000);
    sandbox.write("rows.jsonl", empty + "{\"q\": \"a\", \"completion\": \" b\"}\nbroken\n{\"q\": \"a\"}\n");
    let flags = "--data rows.jsonl --column prompt=q";
    sandbox.refuse(&format!("inspect --model base {flags}"), &["rows.jsonl, line 9002"]);
    let report = &sandbox.succeed(&format!("inspect --model base {flags} --skip-bad-rows --json")).rows()[0];
    let expected = json!([9003, 1, {"empty response": 9000, "malformed": 2}]);
    assert_eq!(json!([report["rows"], report["kept"], report["dropped"]]), expected);
    let output = sandbox.succeed(&format!("{SFT} {flags} --skip-bad-rows --output out"));
    output.says(&["kept 1 of 9003 rows", "skipped 2 (malformed)", "line 9002"]);
}

#[test]
fn a_folder_or_pattern_gives_its_files_and_never_its_test_split() {
    let sandbox = Sandbox::new();
    for (name, count) in
        [("set/train-1.jsonl", 1), ("set/more/train.txt", 9), ("set/train-2.csv", 3), ("set/test.jsonl", 4)]
    {
        let row = if name.ends_with("csv") { "text\n" } else { "{\"text\": \"the film\"}\n" };
        sandbox.write(name, row.repeat(count));
    }
    let rows = |data: &str| {
        sandbox.succeed(&format!("inspect --model base --json --data {data}")).rows()[0]["rows"].clone()
    };
    assert_eq!([rows("set"), rows("./set/"), rows("set --split test"), rows("set/*.jsonl")], [3, 3, 4, 5]);
    sandbox.refuse("inspect --model base --data set/*.parquet", &["has no data file"]);
    sandbox.write("whole/rows.jsonl", sandbox.read("demos.jsonl"));
    sandbox.refuse(&format!("{SFT} --data whole --eval-data whole --output out"), &["the very rows"]);
}

#[test]
fn a_base_model_keeps_the_chat_template_that_it_is_given() {
    let sandbox = Sandbox::new();
    let chat = json!([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]);
    sandbox.write_rows("chat.jsonl", [json!({"messages": chat})]);
    let stages = "- {method: sft, model: base, chat_template: plain}\n- {method: sft, name: again, model: 'stage:sft'}";
    sandbox.write("recipe.yaml", format!("defaults: {{data: chat.jsonl, max_steps: 1}}\nstages:\n{stages}"));
    sandbox.succeed("run recipe.yaml --output runs");
    let text = sandbox.succeed("inspect --model runs/again --data chat.jsonl").stdout;
    assert!(text.contains("User: Hi\n\nAssistant:« Hello<|endoftext|>»"), "{text}");
    sandbox.refuse(
        &format!("{SFT} --chat-template chatml --output out"),
        &["would never stop", "--chat-template plain"],
    );
    let sampling =
        "rloo --model base --data chat.jsonl --reward length --max-steps 1 --max-completion-length 2";
    sandbox
        .succeed(&format!("{sampling} --chat-template chatml --output rloo"))
        .says(&["may be another model's"]);
    for (template, cause) in [
        ("{{ raise_exception('no system turn') }}", "no system turn"),
        ("a", "doesn't write the assistant's"),
    ] {
        sandbox.write("unfit.jinja", template);
        sandbox.refuse(&format!("{SFT} --chat-template unfit.jinja --output out"), &[cause]);
    }
}
