//! Bad input gets one message with a remedy, and leaves no output folder.

use serde_json::json;

use crate::sandbox::{SAMPLING, SFT, Sandbox};

#[test]
fn bad_data() {
    let sandbox = Sandbox::new();
    sandbox.write("broken.jsonl", "{\"text\": \"fine\"}\n{\"text\": \n");
    sandbox.write("empty.jsonl", "\n");
    sandbox.write_rows("long.jsonl", [json!({"prompt": "q ".repeat(200), "completion": "yes"})]);
    sandbox.write_rows(
        "chat.jsonl",
        [json!({"prompt": [{"role": "user", "content": "Hi"}], "completion": "A"})],
    );
    for (flags, phrase) in [
        ("--data absent.jsonl", "can't read absent.jsonl"),
        ("--eval-data absent.jsonl", "can't read absent.jsonl"),
        ("--data broken.jsonl", "broken.jsonl, line 2"),
        ("--data empty.jsonl", "has no rows"),
        ("--data prompts.jsonl", "is not a demonstration"),
        ("--data long.jsonl", "none of the rows can be used"),
        ("--data chat.jsonl", "no chat template"),
    ] {
        sandbox.refuse(&format!("{SFT} {flags} --output out"), &[phrase]);
    }
    sandbox.refuse(
        &format!("ppo {SAMPLING} --reward length --ptx-data absent.txt --output out"),
        &["absent.txt"],
    );
}

#[test]
fn bad_models() {
    let sandbox = Sandbox::new();
    for name in ["mamba", "cut", "wordless"] {
        sandbox.add_model(name, "plain", None, 1);
    }
    sandbox.edit_json("mamba/config.json", |config| config["model_type"] = json!("mamba"));
    let weights = sandbox.weights("cut");
    sandbox.write("cut/model.safetensors", &weights[..weights.len() - 100]);
    std::fs::remove_file(sandbox.path("wordless/tokenizer.json")).unwrap();
    sandbox.add_model("narrow", "plain", Some(16), 1);
    for (model, phrases) in [
        ("./absent", &["there is no folder ./absent"][..]),
        ("base/absent", &["there is no folder base/absent"]),
        ("base/config.json", &["is a file"]),
        ("stage:sft", &["not an earlier stage"]),
        ("mamba", &["mamba"]),
        ("cut", &["model.safetensors"]),
        ("wordless", &["no tokenizer.json"]),
        ("narrow", &["demos.jsonl, line 1", "past the vocabulary"]),
    ] {
        sandbox.refuse(&format!("{SFT} --model {model} --output out"), phrases);
    }
}

#[test]
fn a_run_too_big_for_the_memory() {
    let sandbox = Sandbox::new();
    let huge = format!("--token-budget {}", usize::MAX);
    for line in [format!("{SFT} {huge} --output out"), format!("generate --model base --prompt Hi {huge}")] {
        sandbox.refuse(&line, &["of memory", "is available", "--token-budget"]);
    }
}

#[test]
fn models_in_the_wrong_role() {
    let sandbox = Sandbox::new();
    sandbox.add_model("other", "sentencepiece", None, 2);
    sandbox.add_model("narrow", "plain", Some(300), 2);
    sandbox.add_model("chat", "chat", None, 2);
    sandbox.succeed("reward --model base --data pairs.jsonl --max-steps 1 --output judge");
    sandbox.write_rows("chat.jsonl", [json!({"prompt": [{"role": "user", "content": "Hi"}]})]);
    for (method, flags, phrase) in [
        ("ppo", "--reward base", "base is a language model"),
        ("ppo", "--reward length --model judge", "can't predict text"),
        ("ppo", "--reward judge --model chat --data chat.jsonl", "no chat template"),
        ("ppo", "--reward lenght", "`length`"),
        ("ppo", "--reward length --reward judge --reward-weights 1", "1 --reward-weights for 2 rewards"),
        ("distill", "--teacher other", "another tokenizer"),
        ("distill", "--teacher narrow", "predicts 300 of the tokenizer's tokens"),
    ] {
        sandbox.refuse(&format!("{method} {SAMPLING} {flags} --output out"), &[phrase]);
    }
}

#[test]
fn settings_that_cannot_work() {
    let sandbox = Sandbox::new();
    for (method, flags, phrase) in [
        ("grpo", "--num-generations 1", "--num-generations is 1"),
        ("rloo", "--num-generations 3", "groups of 3"),
        ("grpo", "--kl-in loss --kl-estimator k1", "penalises nothing"),
        ("grpo", "--kl-estimator k3", "--kl-in loss"),
        ("grpo", "--top-k 50", "can't use --top-k"),
        ("ppo", "--top-p 0.9", "can't use --top-p"),
        ("ppo", "--kl-in loss", "not in the loss"),
        ("ppo", "--temperature 0", "--temperature is 0"),
        ("ppo", "--learning-rate -1e-4", "--learning-rate is -0.0001"),
        ("ppo", "--num-mini-batches 0", "minibatches"),
        ("ppo", "--per-device-train-batch-size 4000000000", "more than pistar takes"),
        ("rft", "--num-generations 4000000000", "at most"),
        ("rft", "--beta 0", "--beta is 0"),
    ] {
        sandbox.refuse(&format!("{method} {SAMPLING} --reward length {flags} --output out"), &[phrase]);
    }
    sandbox.refuse("dpo --model base --data pairs.jsonl --beta 0 --output out", &["--beta is 0"]);
    let not_a_number = sandbox.run(&format!("ppo {SAMPLING} --reward length --beta nan --output out"), "");
    assert!(!not_a_number.succeeded);
    not_a_number.says(&["--beta", "give a finite number"]);
    let unclosed = sandbox.run(&format!("rloo {SAMPLING} --reward regex:( --output out"), "");
    unclosed.says(&["unclosed group", "hint: "]);
}

#[test]
fn rejection_sampling_that_keeps_nothing_suggests_a_beta() {
    let sandbox = Sandbox::new();
    let line = format!("rft {SAMPLING} --reward regex:never-sampled --beta 0.01 --output out");
    sandbox.refuse(&line, &["kept none of its 64 samples", "hint: --beta "]);
}
