//! What is written, and what is never lost.

use crate::sandbox::{SAMPLING, SFT, Sandbox};

#[test]
fn the_record_has_settings_and_fingerprints() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{SFT} --output out"));
    let record = sandbox.json("out/run.json");
    assert_eq!((&record["format_version"], &record["method"]), (&1.into(), &"sft".into()));
    assert_eq!(record["status"], "finished");
    assert_eq!(record["settings"]["learning_rate"], 1e-4);
    assert_eq!(record["settings"]["max_length"], crate::sandbox::CONTEXT);
    assert_ne!(
        record["fingerprints"]["model"].as_str().unwrap(),
        record["fingerprints"]["data"].as_str().unwrap()
    );
    assert!(!sandbox.path("out/.incoming").exists());
}

#[test]
fn the_recorded_settings_give_the_same_bytes_on_any_number_of_threads() {
    let sandbox = Sandbox::new();
    sandbox
        .succeed(&format!("ppo {SAMPLING} --reward regex:e --learning-rate 1e-3 --threads 1 --output first"));
    sandbox.write("again.yaml", sandbox.json("first/run.json")["settings"].to_string());
    sandbox.succeed("ppo --config again.yaml --threads 3 --output second");
    sandbox.succeed("ppo --config again.yaml --seed 1 --output third");
    assert!(sandbox.weights("first") == sandbox.weights("second"));
    assert_eq!(sandbox.rows("first/samples.jsonl"), sandbox.rows("second/samples.jsonl"));
    assert!(sandbox.weights("first") != sandbox.weights("third"));
}

#[test]
fn weights_are_saved_in_the_precision_asked_for() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{SFT} --save-dtype bfloat16 --output out"));
    assert!(sandbox.weights("out").len() < sandbox.weights("base").len() * 6 / 10);
    assert_eq!(sandbox.succeed("score --model out --data demos.jsonl").rows().len(), 8);
}

#[test]
fn a_run_is_replaced_only_on_request_and_only_by_a_whole_model() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("ppo {SAMPLING} --reward length --output run"));
    sandbox.write("run/notes.md", "mine");
    let before = sandbox.run_files("run");

    let replace = "--output run --overwrite";
    sandbox.refuse(&format!("{SFT} --output run"), &["already holds a run", "--overwrite"]);
    sandbox.refuse(&format!("{SFT} --data absent.jsonl {replace}"), &["absent.jsonl"]);
    sandbox.refuse(&format!("{SFT} --model ./run/ {replace}"), &["the run's own model"]);
    sandbox.refuse(&format!("{SFT} --data run/samples.jsonl {replace}"), &["the run's own data"]);
    sandbox.refuse(
        &format!("rft {SAMPLING} --reward regex:never-sampled --beta 0.01 {replace}"),
        &["kept none"],
    );
    sandbox.refuse(&format!("{SFT} --learning-rate 1e38 --max-steps 20 {replace}"), &["not finite"]);
    assert!(sandbox.run_files("run") == before);

    sandbox.succeed(&format!("{SFT} --max-steps 3 {replace}"));
    assert_eq!(sandbox.json("run/run.json")["method"], "sft");
    assert_eq!(sandbox.rows("run/metrics.jsonl").len(), 3);
    assert!(sandbox.weights("run") != before[&sandbox.path("run/model.safetensors")]);
    assert!(!sandbox.path("run/samples.jsonl").exists());
    assert_eq!(sandbox.read("run/notes.md"), b"mine");
}

#[test]
fn what_is_not_a_run_is_never_touched() {
    let sandbox = Sandbox::new();
    sandbox.write("theirs/run.json", "{\"tool\": \"another\"}");
    for folder in ["base", "theirs"] {
        let before = sandbox.contents(folder);
        sandbox.refuse(&format!("{SFT} --output {folder} --overwrite"), &["is not a pistar run"]);
        assert!(sandbox.contents(folder) == before);
    }
    sandbox.refuse(&format!("{SFT} --output pairs.jsonl --overwrite"), &["can't be the output"]);
}

#[test]
fn a_failed_run_keeps_its_logs_and_has_no_model() {
    let sandbox = Sandbox::new();
    sandbox.refuse(&format!("{SFT} --learning-rate 1e38 --max-steps 20 --output run"), &["--learning-rate"]);
    assert_eq!(sandbox.json("run/run.json")["status"], "failed");
    assert!(!sandbox.rows("run/metrics.jsonl").is_empty());
    assert!(!sandbox.path("run/model.safetensors").exists());
}

#[test]
fn weights_that_are_not_finite_never_replace_a_model() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{SFT} --output good"));
    let before = sandbox.run_files("good");
    for settings in ["--learning-rate 1e39", "--learning-rate 1e5 --save-dtype float16"] {
        let output = sandbox.run(&format!("{SFT} --max-steps 1 {settings} --output good --overwrite"), "");
        output.says(&["not finite", "--learning-rate"]);
        assert!(!output.succeeded && sandbox.run_files("good") == before);
    }
}
