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
report_to: [trackio]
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
        ("sft", "use_dora: true", "`use_dora: true` would change the training"),
        ("sft", "optim: adafactor", "one of adamw, rmsprop"),
        ("sft", "neftune_noise_alpha: 5", "neftune_noise_alpha"),
        ("sft", "load_in_8bit: true", "load_in_8bit"),
        ("sft", "lr_scheduler_kwargs: {num_cycles: 3}", "num_cycles"),
        ("sft", "lerning_rate: 1", "nearest is `learning_rate`"),
        ("sft", "eval_strategy: often", "one of no, steps, epoch"),
        ("sft", "accelerator_config: {gradient_accumulation_kwargs: {num_steps: 4}}", "accumulation steps"),
        ("grpo", "use_vllm: true\nvllm_structured_outputs_regex: '[0-9]+'", "only responses that match"),
        ("ppo", "vf_coef: 0.0", "keeps the critic from learning"),
        ("ppo", "ref_adapter_name: old", "another adapter"),
        ("dpo", "loss_type: [hinge]", "can't be `hinge`"),
        ("dpo", "loss_type: [sigmoid, ipo]", "loss_type"),
        ("grpo", "reward_funcs: [get_soft_overlong_punishment]", "get_soft_overlong_punishment"),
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
    for (lines, phrase) in [
        ("eval_strategy: epoch", "nothing is evaluated"),
        ("eval_strategy: epoch\ndataset_name: demos.jsonl", "the training rows themselves"),
        // `--data` replaces the file's data, and so its held-out rows.
        ("eval_strategy: epoch\ndataset_name: org/set", "nothing is evaluated"),
        ("eval_strategy: epoch\ndataset_mixer: {org/set: 1.0}", "nothing is evaluated"),
        (
            "eval_strategy: epoch\ndataset_mixture: {datasets: [{id: org/set}], test_split_size: 1000}",
            "nothing is evaluated",
        ),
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

#[test]
fn all_of_a_configs_problems_come_in_one_message() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "trl.yaml",
        "model_name_or_path: {name: base}\ncolour: {of: [sky]}\nmax_steps: many\nuse_dora: true\nlerning_rate: 1\n\
         reward_funcs: [cosine, format, code]\ndataset_mixture: {datasets: [{id: a, splt: b}]}",
    );
    let output = sandbox.run("grpo --config trl.yaml --output out", "");
    output.says(&[
        "trl.yaml: there are 8 problems",
        "`model_name_or_path` is a mapping",
        "`colour` is not",
        "`many`",
    ]);
    output.says(&["`use_dora: true`", "`cosine`", "`code`", "`splt`"]);
    assert_eq!(output.stderr.matches("the nearest is").count(), 1, "{}", output.stderr);
}

#[test]
fn whatever_a_config_accepts_the_command_line_accepts() {
    let sandbox = Sandbox::new();
    sandbox.write("set/train.jsonl", sandbox.read("prompts.jsonl"));
    sandbox.write_rows("set/test.jsonl", [json!({"prompt": "A book"})]);
    sandbox.refuse("sft --model base --data demos.jsonl --output out --use-dora", &["`use_dora: true`"]);
    sandbox.refuse("grpo --model base --data set --output out --logging_steps 2", &["`reward` is missing"]);
    let settings = [
        ("dataset_name", "set"),
        ("reward_funcs", "[tag_count,format,think_format_reward]"),
        ("eval_strategy", "steps"),
        ("logging_steps", "2"),
        ("max_steps", "4"),
        ("max_completion_length", "3"),
        ("max_seq_length", "64"),
        ("warmup_steps", "0.5"),
        ("lr_scheduler_kwargs", r#"{"min_lr_rate":0.1}"#),
        ("optim", "paged_adamw_8bit"),
        ("report_to", "[trackio,tensorboard]"),
        ("hub_model_id", "mine"),
        ("bf16", "false"),
    ];
    let phrases = ["runs as plain AdamW", "report_to: trackio", "hub_model_id"];
    train(&sandbox, "grpo", &settings.map(|(key, value)| format!("{key}: {value}\n")).concat())
        .says(&phrases);
    let from_file = sandbox.json("out/run.json")["settings"].clone();
    assert_eq!(from_file["reward"], json!(["tag_count", "think_answer_format", "think_format"]));
    let flags =
        settings.map(|(key, value)| format!(" --{key} {}", value.replace(['[', ',', ']'], " "))).concat();
    sandbox.succeed(&format!("grpo --model base --output out --overwrite {flags}")).says(&phrases);
    assert_eq!(sandbox.json("out/run.json")["settings"], from_file);
}

#[test]
fn open_r1s_prompt_column_becomes_a_users_turn_and_a_dotted_reward_is_imported() {
    let mut sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.add_model("chat", "chat", None, 1);
    sandbox.write("site/installed/own.py", "def turns(prompts): return [len(prompt) for prompt in prompts]");
    sandbox.variables.push(("PYTHONPATH", sandbox.path("site").display().to_string()));
    sandbox.write_rows("sums.jsonl", [json!({"problem": "Two"})]);
    let grpo = "grpo --model chat --max-steps 1 --max-completion-length 2 --beta 0.1";
    let lines =
        "dataset_name: sums.jsonl\ndataset_prompt_column: problem\nreward_funcs: [installed.own.turns]";
    for (system, turns) in [("", 1.0), ("system_prompt: Hi", 2.0)] {
        train(&sandbox, grpo, &format!("{lines}\n{system}"));
        assert_eq!(sandbox.metrics("out")[0]["reward"], turns);
    }
}

#[test]
fn steps_per_generation_makes_several_updates_of_one_batch() {
    let sandbox = Sandbox::new();
    let grpo = format!("grpo {SAMPLING} --reward regex:e --per-device-train-batch-size 4");
    let output = train(&sandbox, &grpo, "steps_per_generation: 6\ngradient_accumulation_steps: 2");
    output.says(&["a step here is a batch of samples and all its updates"]);
    assert_eq!(sandbox.rows("out/samples.jsonl").len(), 2 * 24);
    assert_eq!(sandbox.json("out/checkpoints/step-2/optimizer.json")["updates"], 2 * 3);
}

#[test]
fn dpo_can_be_held_near_another_reference() {
    let sandbox = Sandbox::new();
    sandbox.add_model("other", "plain", None, 2);
    sandbox.succeed("dpo --model base --ref-model other --data pairs.jsonl --max-steps 1 --output out");
    let eval = &sandbox.succeed("eval --model base --reference other --data pairs.jsonl --json").rows()[0];
    let loss = number(&sandbox.metrics("out")[0]["loss"]);
    assert!((loss - number(&eval["loss"])).abs() < 1e-5 && (loss - 2_f64.ln()).abs() > 1e-4);
}
