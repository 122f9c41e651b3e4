//! Early stopping, and keeping the best model.

use std::fs;

use serde_json::json;

use crate::sandbox::{SAMPLING, SFT, Sandbox, number};

/// The held-out loss falls while the model learns what both kinds of row share, and then rises.
const OVERFITTING: &str = "sft --model base --data demos.jsonl --eval-data other.jsonl --learning-rate 1e-2 \
                           --lr-scheduler-type constant --eval-steps 2";

fn with_other_rows() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_rows("other.jsonl", [json!({"prompt": "The film", "completion": " was not good at all."})]);
    sandbox
}

/// The step with the least held-out loss, and the last step.
fn best_and_last(sandbox: &Sandbox, run: &str) -> (u64, u64) {
    let steps = sandbox.metrics(run);
    let evaluated = steps.iter().filter(|step| step["eval_loss"].is_number());
    let best = evaluated.min_by(|a, b| number(&a["eval_loss"]).total_cmp(&number(&b["eval_loss"]))).unwrap();
    (best["step"].as_u64().unwrap(), steps.len() as u64)
}

#[test]
fn the_saved_model_is_that_of_the_best_step_however_few_checkpoints_are_kept() {
    let sandbox = with_other_rows();
    for (run, flags) in [("limited", "--save-total-limit 1"), ("adapter", "--save-strategy no --use-peft")] {
        let line = format!("{OVERFITTING} {flags} --max-steps");
        sandbox.succeed(&format!("{line} 60 --load-best-model-at-end --output {run}")).says(&["is saved"]);
        let (best, last) = best_and_last(&sandbox, run);
        assert!(best < last && sandbox.json(&format!("{run}/run.json"))["results"]["best_step"] == best);
        sandbox.succeed(&format!("{line} {best} --output short --overwrite"));
        assert!(sandbox.values(run) == sandbox.values("short"), "{run}");
    }
}

#[test]
fn a_run_ends_when_its_patience_runs_out_and_a_resumed_one_at_the_same_step() {
    let sandbox = with_other_rows();
    let line =
        format!("{OVERFITTING} --early-stopping-patience 3 --load-best-model-at-end --resume --max-steps");
    sandbox.succeed(&format!("{line} 100 --output whole")).says(&["since --early-stopping-patience ran out"]);
    let (best, last) = best_and_last(&sandbox, "whole");
    assert_eq!(last, best + 6);

    sandbox.succeed(&format!("{line} {} --output parts", best + 2));
    sandbox.succeed(&format!("{line} 100 --output parts"));
    assert_eq!(sandbox.metrics("parts"), sandbox.metrics("whole"));
    // As after a kill between the last checkpoint and the saving of the model.
    fs::remove_file(sandbox.path("parts/model.safetensors")).unwrap();
    sandbox.succeed(&format!("{line} 100 --output parts"));
    assert!(
        sandbox.weights("parts") == sandbox.weights("whole") && sandbox.metrics("parts").len() as u64 == last
    );
}

#[test]
fn a_reward_is_better_when_higher_unless_the_user_says_otherwise() {
    let sandbox = Sandbox::new();
    let line = format!(
        "rloo {SAMPLING} --reward regex:e --test-split-size 4 --max-steps 8 --learning-rate 1e-2 --eval-steps 0.25 \
         --load-best-model-at-end --output out --overwrite"
    );
    for (flags, metric, sign) in [
        ("", "eval_reward", 1.0),
        ("--metric-for-best-model kl", "eval_kl", -1.0),
        ("--metric-for-best-model eval_kl --greater-is-better", "eval_kl", 1.0),
    ] {
        sandbox.succeed(&format!("{line} {flags}"));
        let values = Vec::from_iter(sandbox.metrics("out").iter().filter_map(|step| step[metric].as_f64()));
        let best = values.iter().map(|value| sign * value).fold(f64::MIN, f64::max);
        assert_eq!(
            (values.len(), sign * number(&sandbox.json("out/run.json")["results"]["best_metric"])),
            (4, best)
        );
    }
}

#[test]
fn what_could_name_no_best_model_is_refused_before_the_first_step() {
    let sandbox = with_other_rows();
    for (flags, phrase) in [
        ("--load-best-model-at-end", "needs held-out rows"),
        ("--early-stopping-patience 1 --eval-data other.jsonl", "would have only one"),
        (
            "--load-best-model-at-end --test-split-size 1 --eval-steps 1 --metric-for-best-model bleu",
            "one of eval_loss",
        ),
    ] {
        sandbox.refuse(&format!("{SFT} {flags} --output out"), &[phrase]);
    }
}
