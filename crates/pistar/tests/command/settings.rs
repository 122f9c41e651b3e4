//! The ways of giving a setting.

use serde_json::json;

use crate::sandbox::{SAMPLING, SFT, Sandbox};

#[test]
fn flags_are_read_in_every_spelling() {
    let sandbox = Sandbox::new();
    sandbox.succeed(
        "grpo --model_name_or_path base --dataset-name=prompts.jsonl --output_dir out --reward length \
         --kl_coef 1e-2 --max_steps -1 --num-train-epochs 0.1 --max-completion-length 2 --top-k 0 --top-p 1 \
         --shuffle_dataset False --gradient_checkpointing --profile=false --loss-type dr_grpo --kl-in LOSS",
    );
    let settings = &sandbox.json("out/run.json")["settings"];
    let expected = json!({
        "beta": 0.01, "shuffle_dataset": false, "gradient_checkpointing": true, "profile": false, "loss_type": "dr_grpo",
        "kl_estimator": "k3", "epsilon_high": 0.2, "num_generations": 8,
    });
    for (key, value) in expected.as_object().unwrap() {
        assert_eq!(&settings[key], value, "{key}");
    }
}

#[test]
fn a_config_file_equals_its_flags_and_loses_to_them() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "run.yaml",
        "\u{feff}model_name_or_path: base\r\ndata: prompts.jsonl\r\noutput_dir: 1.10\r\nreward: regex:a\r\n\
         learning-rate: 1e-3\r\nmax_steps: 2\r\nseed: 1\r\nshuffle_dataset: false\r\nmax_completion_length: 6\r\n\
         eval_data: null\r\n",
    );
    sandbox.succeed("rloo --seed 7 --config run.yaml --reward regex:e");
    let flags = "--reward regex:e --learning-rate 0.001 --seed 7 --shuffle-dataset false --output out";
    sandbox.succeed(&format!("rloo {SAMPLING} {flags}"));
    assert!(sandbox.weights("1.10") == sandbox.weights("out"));
    assert!(sandbox.weights("base") != sandbox.weights("out"));
}

#[test]
fn a_bad_config_file_is_named_with_its_key() {
    let sandbox = Sandbox::new();
    for (text, phrases) in [
        ("learnin_rate: 1", &["`learnin_rate` is not a setting of sft", "nearest is `learning_rate`"][..]),
        ("max_steps: many", &["`max_steps` can't be `many`"]),
        ("lr_scheduler_type: wavy", &["linear, cosine, constant"]),
        ("model: base\nmodel_name_or_path: base", &["the same setting"]),
        ("seed: 1\nseed: 2", &["seed"]),
        ("seed: [1", &["line 1"]),
    ] {
        sandbox.write("bad.yaml", text);
        sandbox.refuse(&format!("{SFT} --config bad.yaml --output out"), &[phrases, &["bad.yaml"]].concat());
    }
    sandbox.refuse(&format!("{SFT} --config absent.yaml --output out"), &["can't read absent.yaml"]);
    sandbox.write("empty.yaml", "# Nothing yet.\n");
    sandbox.succeed(&format!("{SFT} --config empty.yaml --output out"));
}

#[test]
fn an_unknown_flag_suggests_the_nearest() {
    let output = Sandbox::new().run(&format!("{SFT} --output out --learning-rat 1"), "");
    assert!(!output.succeeded);
    output.says(&["similar argument", "--learning"]);
}

#[test]
fn help_gives_each_method_its_own_defaults() {
    let sandbox = Sandbox::new();
    for (method, batch) in [("sft", 8), ("reward", 8), ("ppo", 32), ("grpo", 32)] {
        let help = sandbox.succeed(&format!("{method} --help")).stdout;
        let words = Vec::from_iter(help.split_whitespace()).join(" ");
        assert!(words.contains(&format!("on each rank [default: {batch}]")), "{help}");
    }
}

#[test]
fn a_setting_that_the_others_leave_with_no_effect_is_named() {
    let sandbox = Sandbox::new();
    for (flags, warning) in [
        ("--lora-r 16", "--lora-r has no effect without --use-peft"),
        (
            "--lora-target-modules all-linear --use-peft=false",
            "--lora-target-modules has no effect without --use-peft",
        ),
        ("--eval-steps 1", "--eval-steps has no effect without --eval-data"),
        ("--num-train-epochs 5", "--num-train-epochs has no effect together with --max-steps"),
        ("--warmup-steps 1 --warmup-ratio 0.5", "--warmup-ratio has no effect together with --warmup-steps"),
        ("--save-steps 1 --save-strategy epoch", "--save-steps has no effect without --save-strategy steps"),
        (
            "--min-lr-rate 0.1 --lr-scheduler-type constant",
            "--min-lr-rate has no effect with --lr-scheduler-type constant",
        ),
    ] {
        sandbox.succeed(&format!("{SFT} {flags} --output out --overwrite")).says(&[warning]);
    }
    let line =
        format!("{SFT} --use-peft --lora-r 2 --warmup-ratio 0.5 --save-steps 1 --output out --overwrite");
    assert!(!sandbox.succeed(&line).stderr.contains("no effect"));
}

#[test]
fn a_split_that_a_command_does_not_read_is_named() {
    let sandbox = Sandbox::new();
    let eval = "eval --model base --reference base --data prompts.jsonl --reward length --beta 1 --max-completion-length 2";
    sandbox
        .succeed(&format!("{eval} --dataset-train-split train[50%:]"))
        .says(&["which reads --dataset-test-split"]);
    assert!(
        !sandbox.succeed(&format!("{eval} --dataset-test-split train[50%:]")).stderr.contains("no effect")
    );
    let score = "score --model base --data demos.jsonl --dataset-test-split train[50%:]";
    sandbox.succeed(score).says(&["--dataset-test-split has no effect in this command"]);
}

#[test]
fn a_flag_that_is_given_twice_says_which_value_is_not_used() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("more.jsonl", [json!({"text": "Another row."})]);
    let output = sandbox.succeed(&format!("{SFT} --data more.jsonl --model base --output out"));
    output.says(&["--data is given more than once, so more.jsonl is used and demos.jsonl is not"]);
    assert!(!output.stderr.contains("--model is given"));
}

#[test]
fn a_tilde_is_the_home_folder_wherever_a_path_is_given() {
    let mut sandbox = Sandbox::new();
    sandbox.variables.push(("HOME", sandbox.path("").display().to_string()));
    sandbox.write("run.yaml", "model: ~/base\ndata: ~/demos.jsonl\noutput_dir: ~/first\nmax_steps: 1");
    sandbox.succeed("sft --config=~/run.yaml");
    sandbox.succeed(&format!("{SFT} --output=~/second"));
    sandbox.succeed("report ~/first ~/second --output=~/both.html");
    assert!(sandbox.path("both.html").exists() && !sandbox.path("~").exists());
    let output = sandbox.run(&format!("{SFT} --output=~somebody/out"), "");
    assert!(!output.succeeded);
    output.says(&["give the whole path"]);
}
