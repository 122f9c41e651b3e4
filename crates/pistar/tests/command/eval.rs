//! `pistar eval`

use serde_json::json;

use crate::sandbox::{SAMPLING, Sandbox, number, numbers};

const EVAL: &str = "eval --reference base --reward regex:e --data prompts.jsonl";

#[test]
fn the_reference_is_level_with_itself_and_training_narrows_the_gap() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!(
        "rloo {SAMPLING} --reward regex:e --beta 0.2 --max-steps 30 --learning-rate 3e-3 --per-device-train-batch-size 64 \
         --max-completion-length 2 --save-steps 10 --output run"
    ));
    let own = &sandbox.succeed(&format!("{EVAL} --model base --max-completion-length 2 --json")).rows()[0];
    assert!(number(&own["kl"]).abs() < 1e-5 && own["win_rate"] == 0.5 && own["beta"] == 0.05);

    let trained =
        &sandbox.succeed(&format!("{EVAL} --model run --num-generations 64 --judge length --json")).rows()[0];
    let [reward, kl, objective, gap] = ["reward", "kl", "objective", "gap_to_optimum"].map(|key| {
        let (value, interval) = (number(&trained[key]), numbers(&trained["intervals"][key]));
        assert!(interval[0] < value && value < interval[1], "{trained}");
        value
    });
    assert!((objective - (reward - 0.2 * kl)).abs() < 1e-9 && kl > 0.0, "the run's own β applies: {trained}");
    assert!(
        gap < number(&trained["reference"]["gap_to_optimum"]) && number(&trained["win_rate"]) > 0.5,
        "{trained}"
    );
    assert_eq!(trained["judge"], trained["length"]);
    // KL(π ‖ π*) = log Z − J/β, and here the prompts have about the same Z = 1 − p + p·e^(1/β).
    let chance = number(&trained["reference"]["reward"]);
    let log_partition = (1.0 - chance + chance * 5_f64.exp()).ln();
    for model in [trained, &trained["reference"]] {
        let expected = log_partition - number(&model["objective"]) / 0.2;
        let interval = numbers(&model["intervals"]["kl_to_optimum"]);
        assert!(
            interval[0] < expected && expected < interval[1] && interval[1] < interval[0] + 0.5,
            "{model}"
        );
    }
    assert!(number(&trained["kl_to_optimum"]) < number(&trained["reference"]["kl_to_optimum"]));
    assert!(numbers(&trained["intervals"]["best_reward_at_kl"])[1] >= reward, "{trained}");

    // This judge wants the opposite of the reward.
    let line = format!("{EVAL} --model run --checkpoints --num-generations 64 --judge regex:^[^e]*$");
    let path = &sandbox.succeed(&format!("{line} --json")).rows()[0];
    assert_eq!(
        Vec::from_iter(path["checkpoints"].as_array().unwrap().iter().map(|point| number(&point["step"]))),
        [0.0, 10.0, 20.0, 30.0]
    );
    assert!(
        path["best_step"] == 0 && path["verdict"].as_str().unwrap().starts_with("Over-optimisation"),
        "{path}"
    );
    assert!(
        String::from_utf8(sandbox.read("run/report.html"))
            .unwrap()
            .contains("Over-optimisation: after step 0")
    );
    let text = sandbox
        .succeed(&format!("{EVAL} --model run/checkpoints --num-generations 64 --judge regex:e"))
        .stdout;
    assert!(
        text.contains("← best") && text.contains("The best checkpoint is run/checkpoints/step-"),
        "{text}"
    );
}

#[test]
fn a_bounded_reward_gives_the_distance_to_the_optimum() {
    let sandbox = Sandbox::new();
    let line = "eval --model base --reference base --data prompts.jsonl --max-completion-length 1 --beta 0.1";
    let measure = |flags: &str| sandbox.succeed(&format!("{line} {flags} --json")).rows().remove(0);

    // Every response has one token, so the reward is constant and the reference is π*.
    let constant = measure("--reward length --reward-max 1 --num-generations 64");
    let interval = numbers(&constant["intervals"]["kl_to_optimum"]);
    assert!(interval[0] == 0.0 && interval[1] < 0.15, "{constant}");
    assert!(measure("--reward length").get("kl_to_optimum").is_none());
    assert_eq!(measure("--reward regex:e --reward-weights=-2")["reward_bounds"], json!([-2.0, 0.0]));

    // 64 failures allow a chance of about 1 in 20, which would put π* 7 nats away.
    let unearned = numbers(&measure("--reward regex:never")["intervals"]["kl_to_optimum"]);
    assert!(unearned[0] < 1e-3 && unearned[1] > 6.5, "{unearned:?}");
    assert!(sandbox.succeed(&format!("{line} --reward regex:never")).stdout.contains("can't be located"));
    assert!(sandbox.succeed(&format!("{line} --reward regex:e")).stdout.contains("* the best possible"));

    sandbox.refuse(
        &format!("{line} --reward length --reward-max 0.5"),
        &["prompts.jsonl", "outside its bounds"],
    );
    sandbox.refuse(&format!("{line} --reward length --reward-min 0"), &["give --reward-max too"]);
    sandbox.refuse(&format!("{line} --reward regex:e --reward-min 1"), &["bounds are 1 and 1"]);
    sandbox.refuse("eval --reward regex:e --data pairs.jsonl --reward-max 1", &["are for a policy"]);
}

#[test]
fn a_reward_is_measured_against_labelled_pairs() {
    let sandbox = Sandbox::new();
    let pairs = [("e", "longer"), ("longer e", "x"), ("x", "e e"), ("a", "b")];
    sandbox.write_rows(
        "test.jsonl",
        pairs.map(|(chosen, rejected)| json!({"prompt": "A ", "chosen": chosen, "rejected": rejected})),
    );
    let seen = &sandbox.succeed("eval --reward regex:e$ --data test.jsonl --json").rows()[0];
    assert_eq!((number(&seen["accuracy"]), number(&seen["longer_wins_accuracy"])), (2.5 / 4.0, 1.5 / 4.0));

    sandbox
        .succeed("reward --model base --data pairs.jsonl --eval-data test.jsonl --max-steps 2 --output rm");
    let seen = &sandbox.succeed("eval --model rm --data test.jsonl --json").rows()[0];
    assert!((number(&seen["loss"]) - number(&sandbox.metrics("rm")[1]["eval_loss"])).abs() < 1e-5);
}

#[test]
fn what_cannot_be_measured_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.add_model("other", "sentencepiece", None, 1);
    for (flags, phrase) in [
        ("", "give --model, --reference and --reward"),
        ("--model base --beta 0", "--beta is 0"),
        ("--model base --num-generations 1", "--num-generations is 1"),
        ("--model base --checkpoints", "holds no checkpoints"),
        ("--model other", "different tokens"),
    ] {
        sandbox.refuse(&format!("{EVAL} {flags}"), &[phrase]);
    }
    sandbox.refuse("eval --reward regex:e --data prompts.jsonl", &["not a preference pair"]);
}
