//! Configs as they are written for TRL.

use serde_json::json;

use crate::sandbox::{SAMPLING, SFT as SFT_FLAGS, Sandbox, number};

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
    output.says(&[
        "0.5 × judge",
        "reward math",
        "2 × my/own.py:one",
        "beta is chosen from the reward's scale here, and 0 in TRL",
    ]);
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
        ("sft", "eval_strategy: often", "one of no, steps, epoch"),
        ("sft", "accelerator_config: {gradient_accumulation_kwargs: {num_steps: 4}}", "accumulation steps"),
        ("grpo", "use_vllm: true\nvllm_structured_outputs_regex: '[0-9]+'", "only responses that match"),
        ("ppo", "vf_coef: 0.0", "keeps the critic from learning"),
        ("ppo", "ref_adapter_name: old", "another adapter"),
        ("dpo", "loss_type: [hinge]", "can't be `hinge`"),
        ("dpo", "loss_type: [sigmoid, ipo]", "loss_type"),
        ("grpo", "reward_funcs: [think_format_reward]", "think_format_reward"),
    ] {
        sandbox.write("trl.yaml", format!("model_name_or_path: base\ndataset_name: demos.jsonl\n{line}"));
        sandbox.refuse(&format!("{method} --config trl.yaml --output out"), &["trl.yaml", phrase]);
    }
}

/// Trains with a TRL config that has these further lines, into a new `out`.
fn train(sandbox: &Sandbox, command: &str, lines: &str) -> crate::sandbox::Output {
    sandbox.write("trl.yaml", format!("model_name_or_path: base\n{lines}"));
    sandbox.succeed(&format!("{command} --config trl.yaml --output out --overwrite"))
}

fn setting(sandbox: &Sandbox, name: &str) -> serde_json::Value {
    sandbox.json("out/run.json")["settings"][name].clone()
}

#[test]
fn a_setting_that_means_something_else_in_trl_says_so_as_a_flag_and_as_a_key() {
    let sandbox = Sandbox::new();
    let grpo = format!("grpo {SAMPLING} --reward length");
    let dpo = "dpo --model base --data pairs.jsonl --max-steps 2";
    let warming = format!("{SFT_FLAGS} --warmup-steps 1");
    for (command, key, value, phrase) in [
        (&*grpo, "num_iterations", "2", "its 2 steps are --max-steps 1 here"),
        (&*grpo, "kl_in", "loss", "use_bias_correction_kl"),
        (dpo, "label_smoothing", "0.1", "sigmoid loss ignores it"),
        (&*warming, "lr_scheduler_type", "constant", "TRL ignores the warm-up"),
    ] {
        sandbox.succeed(&format!("{command} --{key} {value} --output out --overwrite")).says(&[phrase]);
        train(&sandbox, command, &format!("{key}: {value}")).says(&[phrase]);
    }
    for line in [grpo, format!("{warming} --lr-scheduler-type constant_with_warmup")] {
        assert!(!sandbox.succeed(&format!("{line} --output out --overwrite")).stderr.contains("TRL"));
    }
}

#[test]
fn the_bias_correction_chooses_the_estimator_of_a_kl_in_the_loss() {
    let sandbox = Sandbox::new();
    let grpo = format!("grpo {SAMPLING} --reward length");
    for (value, estimator) in [(true, "k2"), (false, "k3")] {
        let line = format!("use_bias_correction_kl: {value}");
        let output = train(&sandbox, &format!("{grpo} --kl-in loss"), &line);
        assert!(!output.stderr.contains("use_bias_correction_kl"), "{}", output.stderr);
        assert_eq!(setting(&sandbox, "kl_estimator"), estimator);
        train(&sandbox, &grpo, &line).says(&[&format!("that of --kl-in loss --kl-estimator {estimator}")]);
    }
}

#[test]
fn k2_has_the_gradient_of_k3_times_the_probability_ratio() {
    let old = -1.3;
    let reference = -0.4;
    let corrected = |log_prob: f64| {
        let gap = reference - log_prob;
        (f64::exp(gap) - gap - 1.0) * f64::exp(log_prob - old)
    };
    let slope = (corrected(old + 1e-6) - corrected(old - 1e-6)) / 2e-6;
    assert!((pistar_methods::loss::kl_k2(old, reference).derivative - slope).abs() < 1e-8);
}

#[test]
fn episodes_are_divided_by_the_batch_that_the_run_has() {
    let sandbox = Sandbox::new();
    let ppo = "ppo --reward length --max-completion-length 2";
    let lines = "dataset_name: prompts.jsonl\ntotal_episodes: 3.3e1\nper_device_train_batch_size: 4";
    for (flags, steps) in [("--max-steps 1", 1), ("--gradient-accumulation-steps 4", 3)] {
        train(&sandbox, &format!("{ppo} {flags}"), lines);
        assert_eq!(sandbox.metrics("out").len(), steps);
    }
    sandbox.succeed("ppo --resume --output out").says(&["has all its steps already"]);
    sandbox.succeed("ppo --resume --output out --total-episodes 64");
    assert_eq!(sandbox.metrics("out").len(), 4);
}

#[test]
fn evaluations_come_when_they_do_in_trl() {
    let sandbox = Sandbox::new();
    sandbox.write("set/train.jsonl", sandbox.read("demos.jsonl"));
    sandbox.write_rows("set/test.jsonl", [json!({"text": "the book was good"})]);
    for (lines, expected) in [
        ("eval_strategy: epoch\neval_steps: 2", &[3.0, 6.0, 9.0, 12.0][..]),
        ("eval_strategy: steps", &[10.0, 12.0]),
        ("eval_strategy: steps\nlogging_steps: 5\neval_steps: null", &[5.0, 10.0, 12.0]),
        ("eval_strategy: 'no'\neval_steps: 2", &[]),
    ] {
        let sft = "sft --per-device-train-batch-size 3 --num-train-epochs 4";
        train(&sandbox, sft, &format!("dataset_name: set\n{lines}"));
        let steps = sandbox.metrics("out");
        let evaluated = steps.iter().filter(|step| step["eval_loss"].is_number());
        assert_eq!(Vec::from_iter(evaluated.map(|step| number(&step["step"]))), expected, "{lines}");
    }
}

#[test]
fn a_key_whose_effect_in_trl_depends_on_more_than_the_file_is_remarked_on() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("other.jsonl", [json!({"text": "the book was good"})]);
    for (lines, phrase) in [
        ("eval_strategy: epoch", "nothing is evaluated"),
        ("eval_strategy: epoch\ndataset_name: demos.jsonl", "the training rows themselves"),
        ("eval_strategy: epoch\ndataset_name: other.jsonl", "the file's `other.jsonl`"),
        ("dataset_streaming: true", "here they are shuffled"),
        ("deepspeed: zero3.json", "a scheduler in it"),
        ("accelerator_config: {split_batches: true}", "share one batch"),
        ("vllm_structured_outputs_regex: a+", "only with `use_vllm`"),
    ] {
        train(&sandbox, SFT_FLAGS, lines).says(&[phrase]);
    }
}

#[test]
fn activation_checkpointing_is_the_newer_name_and_wins() {
    let sandbox = Sandbox::new();
    train(&sandbox, SFT_FLAGS, "activation_checkpointing: true\ngradient_checkpointing: false");
    assert_eq!(setting(&sandbox, "gradient_checkpointing"), true);
}
