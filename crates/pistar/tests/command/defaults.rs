//! What a run chooses when the user doesn't, and how it says and keeps that.

use pistar_model::Architecture;
use safetensors::SafeTensors;

use crate::resume::assert_identical;
use crate::sandbox::{CONTEXT, SAMPLING, SFT, Sandbox, number};

const REWARDS: &str = "
def coin(completions, **_): return [len(text) % 2 for text in completions]
def dice(prompts, completions, **_): return [sum(text.encode()) % 6 + 100 * len(prompt) for prompt, text in zip(prompts, completions)]
def flat(completions, **_): return [7.0] * len(completions)
";

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.write("r.py", REWARDS);
    sandbox
}

fn setting(sandbox: &Sandbox, run: &str, name: &str) -> f64 {
    number(&sandbox.json(&format!("{run}/run.json"))["settings"][name])
}

#[test]
fn beta_is_a_quarter_of_the_rewards_standard_deviation_within_a_prompt() {
    let sandbox = sandbox();
    // That of a fair die.
    let deviation = (35.0_f64 / 12.0).sqrt();
    for (method, weight) in [("ppo", 1.0), ("rloo", 100.0), ("grpo", 0.01), ("rft", 1.0)] {
        let line =
            format!("{method} {SAMPLING} --reward r.py:dice --reward-weights {weight} --output {method}");
        let output = sandbox.succeed(&line);
        let beta = setting(&sandbox, method, "beta");
        assert!((4.0 * beta / (weight * deviation) - 1.0).abs() < 0.2, "{method}: {beta}");
        output.says(&["1/4 of the reward's standard deviation", &format!("π* at β = {beta}")]);
        let aim = &sandbox.json(&format!("{method}/run.json"))["aim"];
        assert!(aim.as_str().unwrap().contains(&format!("β = {beta}")));
    }
}

#[test]
fn beta_is_measured_on_the_reference_wherever_the_policy_starts() {
    let sandbox = sandbox();
    sandbox.succeed(&format!("{SFT} --learning-rate 1e-1 --output moved"));
    for method in ["ppo", "rloo"] {
        let beta = |models: &str| {
            let rest = SAMPLING.replace("--model base", models);
            sandbox
                .succeed(&format!("{method} {rest} --reward length --target-kl 1 --output out --overwrite"));
            setting(&sandbox, "out", "beta")
        };
        let of_base = beta("--model base");
        assert_eq!(beta("--model moved --ref-model base"), of_base);
        assert_ne!(beta("--model moved"), of_base);
    }
}

#[test]
fn a_reward_of_0_or_1_or_with_no_scale_gets_the_usual_beta() {
    let sandbox = sandbox();
    for (reward, reason) in
        [("regex:e", "0 or 1"), ("r.py:coin", "0 or 1, as it was"), ("r.py:flat", "a guess")]
    {
        sandbox
            .succeed(&format!("rloo {SAMPLING} --reward {reward} --output out --overwrite"))
            .says(&[reason]);
        assert_eq!(setting(&sandbox, "out", "beta"), 0.05);
    }
}

#[test]
fn a_chosen_beta_trains_as_a_given_one_and_is_kept_on_resuming() {
    let sandbox = sandbox();
    let line =
        format!("rloo {SAMPLING} --reward length --learning-rate 1e-2 --lr-scheduler-type constant --resume");
    sandbox.succeed(&format!("{line} --output chosen"));
    let resumed = sandbox.succeed(&format!("{line} --max-steps 4 --output chosen"));
    assert!(!resumed.stderr.contains("samples of the reference"));
    let beta = setting(&sandbox, "chosen", "beta");
    sandbox.succeed(&format!("{line} --max-steps 4 --beta {beta} --output given"));
    assert!(sandbox.weights("chosen") == sandbox.weights("given"));
}

#[test]
fn beta_is_chosen_again_for_a_run_that_starts_again_with_another_reward() {
    let sandbox = sandbox();
    sandbox.succeed(&format!("rloo {SAMPLING} --reward r.py:dice --save-strategy no --output out"));
    let first = setting(&sandbox, "out", "beta");
    sandbox.edit_json("out/run.json", |record| record["status"] = "running".into());
    sandbox.succeed("rloo --reward-weights 10 --resume --output out");
    assert!((setting(&sandbox, "out", "beta") / first - 10.0).abs() < 1e-9);
}

#[test]
fn a_beta_that_is_too_small_for_a_reward_model_is_kept_with_a_warning() {
    let sandbox = sandbox();
    sandbox
        .succeed("reward --model base --data pairs.jsonl --learning-rate 1e-2 --max-steps 12 --output judge");
    for (reward, beta, is_warned) in
        [("judge", 0.001, true), ("judge", 10.0, false), ("regex:e", 0.001, false)]
    {
        let output = sandbox
            .succeed(&format!("ppo {SAMPLING} --reward {reward} --beta {beta} --output out --overwrite"));
        assert_eq!(output.stderr.contains("is small for this reward"), is_warned, "{}", output.stderr);
        assert_eq!(setting(&sandbox, "out", "beta"), beta);
    }
}

#[test]
fn a_reward_model_gets_a_target_kl_that_is_kept_on_resuming() {
    let sandbox = sandbox();
    sandbox
        .succeed("reward --model base --data pairs.jsonl --learning-rate 1e-2 --max-steps 12 --output judge");
    for method in ["ppo", "rloo"] {
        let line = format!("{method} {SAMPLING} --reward judge --lr-scheduler-type constant --resume");
        sandbox.succeed(&format!("{line} --output {method}")).says(&["6.5 nats a response"]);
        sandbox.succeed(&format!("{line} --max-steps 4 --output {method}"));
        sandbox.succeed(&format!("{line} --max-steps 4 --target-kl 6.5 --output {method}-given"));
        assert_eq!(sandbox.metrics(method), sandbox.metrics(&format!("{method}-given")));
        assert_ne!(number(&sandbox.metrics(method)[3]["beta"]), setting(&sandbox, method, "beta"));

        sandbox.succeed(&format!("{line} --beta 0.5 --output {method}-fixed"));
        assert!(sandbox.json(&format!("{method}-fixed/run.json"))["settings"]["target_kl"].is_null());
    }
}

#[test]
fn every_on_policy_method_holds_a_target_kl() {
    let sandbox = sandbox();
    for method in ["ppo", "rloo", "grpo"] {
        let output = sandbox.succeed(&format!(
            "{method} {SAMPLING} --reward regex:^[a-z] --max-completion-length 1 --target-kl 0.3 --output {method} \
             --per-device-train-batch-size 128 --learning-rate 1e-2 --max-steps 80"
        ));
        output.says(&["to start with", "a KL of 0.3 nats"]);
        let steps = sandbox.metrics(method);
        assert_eq!(number(&steps[0]["beta"]), setting(&sandbox, method, "beta"));
        let kl = steps[50..].iter().map(|step| number(&step["kl"])).sum::<f64>() / 30.0;
        assert!((0.24..0.36).contains(&kl), "{method}: {kl}");
    }
}

#[test]
fn the_learning_rate_is_chosen_said_and_stored_unless_it_is_given() {
    let sandbox = sandbox();
    let ppo = format!("ppo {SAMPLING} --reward regex:e");
    for (line, rate, phrase) in [
        (SFT.to_owned(), 1e-4, Some("1e-4 at its peak, for a model")),
        (format!("{SFT} --use-peft"), 1e-3, Some("0.001 at its peak, for LoRA")),
        (format!("{SFT} --use-peft --learning-rate 3e-4"), 3e-4, None),
        (format!("{ppo} --max-steps 240 --max-completion-length 1"), 2.5e-5, Some("a run of this length")),
        (ppo.clone(), 5e-5, Some("5e-5 at its peak")),
    ] {
        let output = sandbox.succeed(&format!("{line} --output out --overwrite"));
        assert_eq!(
            output.stderr.contains(phrase.unwrap_or("at its peak")),
            phrase.is_some(),
            "{}",
            output.stderr
        );
        assert_eq!(setting(&sandbox, "out", "learning_rate"), rate);
        assert_eq!(sandbox.metrics("out")[0]["learning_rate"], rate);
    }
    assert_eq!(setting(&sandbox, "out", "critic_learning_rate"), 5e-5);

    sandbox.succeed(&format!("{ppo} --learning-rate 5e-5 --output given"));
    assert!(sandbox.weights("given") == sandbox.weights("out"));
    sandbox.succeed(&format!("{ppo} --critic-learning-rate 0 --output still"));
    assert!(sandbox.weights("still") != sandbox.weights("out"));
}

/// With the model `deep`, of four layers.
fn with_deep_model() -> Sandbox {
    let sandbox = sandbox();
    sandbox.add_model_of("deep", "plain", |size| Architecture::small_llama(size, 16, 4, CONTEXT), 1);
    sandbox
}

const DEEP: &str = "--model deep --data prompts.jsonl --reward regex:e --max-completion-length 2 \
                    --per-device-train-batch-size 8";

#[test]
fn a_long_untuned_run_freezes_a_third_of_the_layers_and_says_so() {
    let sandbox = with_deep_model();
    for (method, flags, frozen) in [
        ("rloo", "--max-steps 61", 1),
        ("grpo", "--num-train-epochs 8", 1),
        ("ppo", "--max-steps 61", 1),
        ("rloo", "--max-steps 60", 0),
        ("rloo", "--max-steps 61 --learning-rate 1e-4", 0),
        ("rloo", "--max-steps 61 --use-peft", 0),
        ("rloo", "--max-steps 61 --freeze-layers 0", 0),
        ("grpo", "--max-steps 2 --freeze-layers 3", 3),
    ] {
        let output = sandbox.succeed(&format!("{method} {DEEP} {flags} --output out --overwrite"));
        assert_eq!(setting(&sandbox, "out", "freeze_layers"), f64::from(frozen), "{flags}");
        assert_eq!(output.stderr.contains(&format!("the first {frozen} of 4 layers")), frozen > 0, "{flags}");
    }
    sandbox
        .succeed(&format!("rloo {DEEP} --max-steps 1 --use-peft --freeze-layers 1 --output lora"))
        .says(&["--freeze-layers has no effect together with --use-peft"]);
    with_deep_model().refuse(&format!("rloo {DEEP} --freeze-layers 4 --output out"), &["give at most 3"]);
}

#[test]
fn frozen_layers_are_saved_unchanged_and_stay_frozen_on_resuming() {
    let sandbox = with_deep_model();
    for (method, dtype) in [("rloo", "float32"), ("ppo", "bfloat16")] {
        let line = format!("{method} {DEEP} --dtype {dtype} --lr-scheduler-type constant --resume");
        let whole = format!("{method}-whole");
        sandbox.succeed(&format!("{line} --freeze-layers 2 --max-steps 4 --output {whole}"));
        sandbox.succeed(&format!("{line} --freeze-layers 2 --max-steps 2 --output {method}"));
        sandbox.succeed(&format!("{line} --max-steps 4 --output {method}"));
        assert_identical(&sandbox, method, &whole, &line);

        let files = ["deep", method].map(|folder| sandbox.weights(folder));
        let [before, after] = files.each_ref().map(|bytes| SafeTensors::deserialize(bytes).unwrap());
        for (name, tensor) in before.iter() {
            let is_frozen = ["embed_tokens", "layers.0.", "layers.1."].iter().any(|part| name.contains(part));
            assert_eq!(after.tensor(name).unwrap().data() == tensor.data(), is_frozen, "{name}");
        }
    }
}

#[test]
fn a_run_from_before_layers_could_be_frozen_goes_on_with_all_of_them() {
    let sandbox = with_deep_model();
    sandbox.succeed(&format!("rloo {DEEP} --max-steps 2 --output out"));
    sandbox.edit_json("out/run.json", |record| {
        record["settings"].as_object_mut().unwrap().remove("freeze_layers").unwrap();
    });
    sandbox.succeed("rloo --max-steps 61 --resume --output out");
    assert_eq!(setting(&sandbox, "out", "freeze_layers"), 0.0);
}

#[test]
fn a_new_adapter_is_on_every_linear_module() {
    let sandbox = sandbox();
    sandbox.succeed(&format!("{SFT} --use-peft --output out"));
    let modules = &sandbox.json("out/adapter_config.json")["target_modules"];
    assert_eq!(modules.as_array().unwrap().len(), 7, "{modules}");
}
