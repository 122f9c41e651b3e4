//! Configs as they are written for TRL.

use serde_json::json;

use crate::sandbox::Sandbox;

const SFT: &str = "
model_name_or_path: base
model_revision: main
dtype: bfloat16
attn_implementation: flash_attention_2
dataset_name: set
dataset_text_field: body
bf16: true
eval_strategy: steps
eval_steps: 2
gradient_checkpointing_kwargs: {use_reentrant: false}
learning_rate: 2.0e-4
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs: {min_lr_rate: 0.1}
warmup_steps: 0.5
max_steps: 4
max_length: null
packing: false
adam_epsilon: 1.0e-08
optim: adamw_torch_fused
use_peft: true
lora_dropout: 0.05
lora_target_modules: [q_proj, v_proj]
report_to: [wandb]
save_strategy: 'no'
output_dir: out
";

#[test]
fn a_trl_config_runs_and_says_what_it_ignores_and_where_defaults_differ() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("set/train.jsonl", [json!({"body": "the film was good"})]);
    sandbox.write_rows("set/test.jsonl", [json!({"body": "the book was good"})]);
    sandbox.write("sft.yaml", SFT);
    let output = sandbox.succeed("sft --config sft.yaml");
    output.says(&[
        "no effect in pistar: dtype, attn_implementation, bf16",
        "lora_dropout",
        "assistant_only_loss is true here",
    ]);
    assert_eq!(output.stderr.matches("report_to").count(), 1);
    let steps = sandbox.rows("out/metrics.jsonl");
    assert_eq!([&steps[1]["learning_rate"], &steps[2]["learning_rate"]], [1e-4, 2e-4]);
    assert!(
        steps[1]["eval_loss"].is_number() && sandbox.json("out/run.json")["settings"]["min_lr_rate"] == 0.1
    );
}

#[test]
fn grpos_rewards_keep_trls_order() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.push(("PATH", std::env::var("PATH").unwrap()));
    sandbox.succeed("reward --model base --data pairs.jsonl --max-steps 1 --output judge");
    sandbox.write("my/own.py", "def one(completions, **_): return [1] * len(completions)");
    sandbox.write_rows("sums.jsonl", [json!({"prompt": "The", "solution": "2"})]);
    sandbox.write(
        "grpo.yaml",
        "model_name_or_path: base\ndataset_name: sums.jsonl\nreward_funcs: [accuracy_reward, my.own.one]\n\
         reward_model_name_or_path: judge\nreward_weights: [0.5, 1, 2]\nuse_vllm: true\ntop_p: 1\nmin_p: null\n\
         repetition_penalty: 1.0\nmax_steps: 1\nmax_completion_length: 4\n",
    );
    let output = sandbox.succeed("grpo --config grpo.yaml --kl-in loss --output out");
    output.says(&["0.5 × judge", "reward math", "2 × my/own.py:one", "beta is 0.05 here, and 0 in TRL"]);
    assert!(!output.stderr.contains("kl_in is"));
}

#[test]
fn a_key_that_would_change_the_training_is_refused() {
    let sandbox = Sandbox::new();
    for (method, line, phrase) in [
        ("sft", "packing: true", "`packing: true` would change the training"),
        ("sft", "optim: adafactor", "set it to adamw_torch"),
        ("sft", "neftune_noise_alpha: 5", "neftune_noise_alpha"),
        ("sft", "load_in_4bit: true", "load_in_4bit"),
        ("sft", "lr_scheduler_kwargs: {num_cycles: 3}", "num_cycles=3"),
        ("sft", "lerning_rate: 1", "nearest is `learning_rate`"),
        ("dpo", "loss_type: [hinge]", "can't be `hinge`"),
        ("dpo", "loss_type: [sigmoid, ipo]", "loss_type"),
        ("grpo", "reward_funcs: [think_format_reward]", "think_format_reward"),
    ] {
        sandbox.write("trl.yaml", format!("model_name_or_path: base\ndataset_name: demos.jsonl\n{line}"));
        sandbox.refuse(&format!("{method} --config trl.yaml --output out"), &["trl.yaml", phrase]);
    }
}
