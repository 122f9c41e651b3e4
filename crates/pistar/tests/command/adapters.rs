//! LoRA through the commands.

use crate::sandbox::{SAMPLING, SFT, Sandbox, number};

const LORA: &str = "--use-peft --lora-r 2 --lora-target-modules all-linear --learning-rate 1e-2";

fn scores(sandbox: &Sandbox, scorer: &str, data: &str, field: &str) -> Vec<f64> {
    sandbox
        .succeed(&format!("score {scorer} --data {data}"))
        .rows()
        .iter()
        .map(|row| number(&row[field]))
        .collect()
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

#[test]
fn every_method_trains_an_adapter_from_an_adapter() {
    let sandbox = Sandbox::new();
    let log_probs = |model: &str| scores(&sandbox, &format!("--model {model}"), "demos.jsonl", "logprob");
    sandbox.succeed(&format!("{SFT} {LORA} --output tuned")).says(&["a new adapter, of rank 2"]);
    sandbox.succeed(&format!("reward --model tuned --data pairs.jsonl --max-steps 2 {LORA} --output judge"));
    let tuned = log_probs("tuned");
    assert!(distance(&tuned, &log_probs("base")) > 0.1);

    let sampling = format!("{SAMPLING} --model tuned");
    for (method, rest) in [
        ("ppo", format!("{sampling} --reward judge")),
        ("rloo", format!("{sampling} --reward judge")),
        ("grpo", format!("{sampling} --reward judge")),
        ("rft", format!("{sampling} --reward judge")),
        ("distill", format!("{sampling} --teacher base")),
        ("dpo", "--model tuned --data pairs.jsonl --max-steps 2".into()),
    ] {
        sandbox.succeed(&format!(
            "{method} {rest} {LORA} --lora-r 8 --gradient-checkpointing --output {method}"
        ));
        assert_eq!(sandbox.json(&format!("{method}/run.json"))["results"]["adapter"]["r"], 2);
        assert!(!sandbox.path(&format!("{method}/model.safetensors")).exists());
        assert!(distance(&log_probs(method), &tuned) > 1e-3, "{method}");

        // The reference is the adapter that the run started from, not the bare base.
        let first = &sandbox.rows(&format!("{method}/metrics.jsonl"))[0];
        match method {
            "ppo" | "rloo" | "grpo" => assert!(number(&first["kl"]).abs() < 1e-4),
            "dpo" => assert!(number(&first["rewards/margins"]).abs() < 1e-5),
            _ => {}
        }
    }
}

#[test]
fn a_merged_model_scores_as_its_adapter_does() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{SFT} {LORA} --output tuned"));
    sandbox.succeed(&format!("reward --model base --data pairs.jsonl --max-steps 2 {LORA} --output judge"));
    for (flag, adapter, data, field) in
        [("--model", "tuned", "demos.jsonl", "logprob"), ("--reward", "judge", "pairs.jsonl", "chosen")]
    {
        sandbox.succeed(&format!("merge --model {adapter} --output merged/{adapter}"));
        let [apart, merged] =
            ["", "merged/"].map(|folder| scores(&sandbox, &format!("{flag} {folder}{adapter}"), data, field));
        assert!(distance(&apart, &merged) < 1e-4);
    }
    let statistics = &sandbox.json("judge/reward_config.json")["reward_statistics"];
    assert!(
        statistics.is_object()
            && sandbox.json("merged/judge/config.json")["reward_statistics"] == *statistics
    );

    sandbox.refuse("merge --model base --output out", &["nothing to merge"]);
    sandbox.refuse("merge --model tuned --output base", &["is not empty"]);
}

#[test]
fn an_adapter_and_its_base_are_checked_first() {
    let sandbox = Sandbox::new();
    sandbox.refuse(
        &format!("{SFT} --use-peft --lora-target-modules q_proj,c_attn --output out"),
        &["`c_attn`", "gate_proj"],
    );
    sandbox.refuse(&format!("{SFT} --use-peft --lora-r 0 --output out"), &["--lora-r is 0"]);

    sandbox.succeed(&format!("{SFT} --output full"));
    sandbox.succeed(&format!("{SFT} --model full {LORA} --output tuned"));
    sandbox.refuse(&format!("{SFT} --model tuned --output full --overwrite"), &["holds the run's own model"]);
    std::fs::remove_dir_all(sandbox.path("full")).unwrap();
    sandbox.refuse(&format!("{SFT} --model tuned --output out"), &["the base model of the adapter tuned"]);
}
