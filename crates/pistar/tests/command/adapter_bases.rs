//! Adapters whose base model has changed or moved, and folders that hold more than their model.

use std::fs;

use serde_json::json;

use crate::sandbox::{SFT, Sandbox};

const LORA: &str = "--use-peft --learning-rate 1e-2 --lr-scheduler-type constant";

fn scores(sandbox: &Sandbox, model: &str) -> String {
    sandbox.succeed(&format!("score --model {model} --data demos.jsonl")).stdout
}

#[test]
fn an_adapter_on_changed_weights_is_refused_or_without_its_fingerprint_warned_of() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{SFT} {LORA} --output tuned"));
    sandbox.add_model("base", "plain", None, 2);
    for line in ["merge --output out", "generate --prompt Hi", "sft --data demos.jsonl --output out"] {
        sandbox.refuse(&format!("{line} --model tuned"), &["not those that the adapter was trained on"]);
    }

    // As the first release stored it.
    fs::remove_file(sandbox.path("tuned/base_model.json")).unwrap();
    sandbox
        .succeed("merge --model tuned --output changed")
        .says(&["warning", "have changed since the adapter"]);
    sandbox.add_model("base", "plain", None, 1);
    assert!(!sandbox.succeed("merge --model tuned --output restored").stderr.contains("warning"));
}

#[test]
fn an_adapter_finds_its_base_in_a_project_that_has_moved() {
    let sandbox = Sandbox::new();
    sandbox.add_model("old/models/start", "plain", None, 2);
    sandbox.succeed(&format!("{SFT} {LORA} --model old/models/start --output old/runs/tuned"));
    let before = scores(&sandbox, "old/runs/tuned");
    fs::rename(sandbox.path("old"), sandbox.path("new")).unwrap();
    assert_eq!(scores(&sandbox, "new/runs/tuned"), before);
    assert_eq!(scores(&sandbox, "new/runs/tuned/checkpoints/step-2"), before);
    sandbox.succeed("inspect --model new/runs/tuned --data demos.jsonl");

    // Another model, where the base was or nearer than it is now, is not taken for it.
    for other in ["old/models/start", "new/runs/models/start"] {
        sandbox.add_model(other, "plain", None, 3);
        assert_eq!(scores(&sandbox, "new/runs/tuned"), before);
        fs::remove_dir_all(sandbox.path(other)).unwrap();
    }

    fs::remove_file(sandbox.path("new/runs/tuned/base_model.json")).unwrap();
    let unchecked = sandbox.succeed("score --model new/runs/tuned --data demos.jsonl");
    unchecked.says(&["is gone, so", "is taken for the base model"]);
    assert_eq!(unchecked.stdout, before);
}

#[test]
fn a_recipe_of_adapters_goes_on_after_its_project_has_moved() {
    let sandbox = Sandbox::new();
    let write_project = |folder: &str, steps: usize| {
        sandbox.add_model(&format!("{folder}/start"), "plain", None, 2);
        sandbox.write(&format!("{folder}/pairs.jsonl"), sandbox.read("pairs.jsonl"));
        let recipe = format!(
            "defaults: {{data: pairs.jsonl, max_steps: 2, learning_rate: 1e-2, lr_scheduler_type: constant}}\n\
             stages:\n\
             - {{method: dpo, name: full, model: start}}\n\
             - {{method: dpo, name: first, model: stage:full, use_peft: true}}\n\
             - {{method: dpo, name: second, model: stage:first, use_peft: true, max_steps: {steps}}}\n"
        );
        sandbox.write(&format!("{folder}/recipe.yaml"), recipe);
    };
    let run = |folder: &str| sandbox.succeed(&format!("run {folder}/recipe.yaml --output {folder}/runs"));
    write_project("whole", 4);
    run("whole");
    write_project("old", 2);
    run("old");

    fs::rename(sandbox.path("old"), sandbox.path("new")).unwrap();
    write_project("new", 4);
    run("new").says(&["first is finished and unchanged", "resuming"]);
    assert!(sandbox.values("new/runs/second") == sandbox.values("whole/runs/second"));
    let base = sandbox.path("new/runs/full").canonicalize().unwrap();
    assert_eq!(sandbox.json("new/runs/second/adapter_config.json")["base_model_name_or_path"], json!(base));
}

#[test]
fn weights_that_a_folder_holds_in_vain_are_warned_of() {
    let sandbox = Sandbox::new();
    let generate = |model: &str| sandbox.succeed(&format!("generate --model {model} --prompt Hi"));
    sandbox.succeed(&format!("{SFT} {LORA} --output tuned"));
    assert!(!generate("tuned").stderr.contains("warning"));
    sandbox.write("tuned/model.safetensors", sandbox.weights("base"));
    generate("tuned").says(&["both an adapter and a whole model"]);

    sandbox.edit_json("base/config.json", |config| config["tie_word_embeddings"] = json!(true));
    generate("base").says(&["the two are not tied"]);

    sandbox.succeed("reward --model base --data pairs.jsonl --max-steps 1 --output judge");
    sandbox.edit_json("judge/config.json", |config| {
        config["architectures"] = json!(["LlamaForRewardModel"]);
        config["tie_word_embeddings"] = json!(true);
    });
    generate("judge").says(&["has no place for, such as `score.weight`"]);
}
