//! A run that fails says so, and keeps its work.

use std::fs;

use serde_json::{Value, json};

use crate::resume::assert_identical;
use crate::sandbox::{SAMPLING, SFT, Sandbox};
use crate::server::serve;

#[test]
fn a_last_model_that_gives_nan_is_not_saved() {
    let sandbox = Sandbox::new();
    for (method, data) in [("sft", "demos"), ("dpo", "pairs"), ("reward", "pairs")] {
        for steps in [1, 3] {
            let run = format!("{method}-{steps}");
            let line =
                format!("{method} --model base --data {data}.jsonl --learning-rate 1e30 --max-steps {steps}");
            sandbox.refuse(&format!("{line} --output {run}"), &["not finite", "lower --learning-rate"]);
            assert_eq!(sandbox.json(&format!("{run}/run.json"))["status"], "failed");
            assert!(!sandbox.path(&format!("{run}/model.safetensors")).exists());
        }
    }
}

#[test]
fn a_run_that_diverges_stops_with_the_weights_of_its_last_update() {
    let sandbox = Sandbox::new();
    let line = format!("{SFT} --learning-rate 1e30 --max-steps 20 --save-steps 1 --output run");
    sandbox.refuse(&line, &["5 steps in a row", "step-6 is whole"]);
    assert_eq!(sandbox.metrics("run")[5]["skipped_updates"], 5);
    assert!(sandbox.weights("run/checkpoints/step-6") == sandbox.weights("run/checkpoints/step-1"));

    let line = format!("{SFT} --model run/checkpoints/step-6 --output skipped");
    sandbox.refuse(&line, &["every update was skipped"]);
    assert_eq!(sandbox.json("skipped/run.json")["status"], "failed");
}

#[test]
fn a_run_whose_rate_is_always_zero_does_not_pass_in_silence() {
    let sandbox = Sandbox::new();
    for warm_up in ["--warmup-steps 5", "--warmup-ratio 0.1"] {
        sandbox.refuse(&format!("{SFT} --max-steps 1 {warm_up} --output out"), &["a learning rate of 0"]);
    }
    sandbox.succeed(&format!("{SFT} --learning-rate 0 --output out")).says(&["--learning-rate is 0"]);
}

/// It fails in the call that a file `fail` gives the number of.
const FRAGILE: &str = "
import os
calls = 0
def reward(completions, **_):
    global calls
    calls += 1
    if os.path.exists('fail') and calls == int(open('fail').read()):
        raise ValueError('a slip')
    return [float('e' in text) for text in completions]
";
const REWARDED: &str = "--model base --data prompts.jsonl --eval-data prompts.jsonl --reward fragile.py:reward \
                        --max-steps 4 --eval-steps 2 --max-completion-length 5 --learning-rate 1e-2 --beta 0.1 --resume";

#[test]
fn whichever_call_of_a_reward_fails_no_step_is_lost_and_the_run_resumes_to_the_same_end() {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.write("fragile.py", FRAGILE);
    for method in ["grpo", "rft --best-of-n --num-generations 40"] {
        sandbox.succeed(&format!("{method} {REWARDED} --output whole --resume=false --overwrite"));
        let line = format!("{method} {REWARDED} --output run");
        let mut checkpoints = Vec::new();
        for call in 1.. {
            sandbox.write("fail", call.to_string());
            let output = sandbox.run(&line, "");
            fs::remove_file(sandbox.path("fail")).unwrap();
            if !output.succeeded {
                output.says(&["a slip"]);
                let saved = fs::read_dir(sandbox.path("run/checkpoints")).into_iter().flatten();
                checkpoints
                    .extend(saved.map(|entry| entry.unwrap().file_name().into_string().unwrap()).max());
                sandbox.succeed(&line);
            }
            assert_identical(&sandbox, "run", "whole", &format!("{method}, call {call}"));
            fs::remove_dir_all(sandbox.path("run")).unwrap();
            if output.succeeded {
                break;
            }
        }
        let expected = match method {
            "grpo" => ["step-1", "step-2", "step-2", "step-3", "step-4"].as_slice(),
            _ => &["prompts-7", "prompts-8", "step-2", "step-4"],
        };
        assert_eq!(checkpoints, expected);
    }
}

#[test]
fn a_reward_that_has_failed_may_be_mended_and_the_change_is_recorded() {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.write("fragile.py", FRAGILE);
    let line = format!("grpo {REWARDED} --output");
    sandbox.succeed(&format!("{line} whole"));
    sandbox.write("fail", "4");
    sandbox.refuse(&format!("{line} run"), &["is whole", "even if the reward has been changed"]);

    sandbox.write("fragile.py", FRAGILE.replace("raise ValueError('a slip')", "pass"));
    sandbox.refuse(&format!("{line} run --seed 1"), &["seed was 42"]);
    sandbox.succeed(&format!("{line} run")).says(&["the contents of reward", "records the change"]);
    assert!(sandbox.weights("run") == sandbox.weights("whole"));
    let changes = &sandbox.json("run/run.json")["changes"];
    assert_eq!(changes.as_array().unwrap().len(), 1);
    assert!(changes[0]["after"].as_str().unwrap().starts_with("step-"));

    sandbox.write("fragile.py", FRAGILE);
    sandbox.refuse(&format!("{line} run --max-steps 5"), &["the contents of reward"]);
}

#[test]
fn a_run_whose_server_dies_goes_on_with_another() {
    let sandbox = Sandbox::new();
    let dying_after = |mut answers: usize| {
        serve(move |request| {
            let Some(left) = answers.checked_sub(1) else { return (503, Vec::new()) };
            answers = left;
            let asked: Value = serde_json::from_slice(&request.body).unwrap();
            let lengths =
                asked["query"].as_array().unwrap().iter().map(|query| query.as_str().unwrap().len());
            (200, json!({"rewards": Vec::from_iter(lengths)}).to_string().into())
        })
        .0
    };
    let line = format!("rloo {SAMPLING} --max-steps 4 --beta 0.1 --resume --reward");
    sandbox.succeed(&format!("{line} {} --output whole", dying_after(4)));
    sandbox.refuse(&format!("{line} {} --output run", dying_after(3)), &["step-3 is whole"]);
    sandbox.succeed(&format!("{line} {} --output run", dying_after(1))).says(&["records the change"]);
    assert!(sandbox.weights("run") == sandbox.weights("whole"));
}

#[test]
fn a_run_outlives_its_stderr() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{SFT} --output whole"));
    let mut child = sandbox.command(&format!("{SFT} --output unheard")).spawn().unwrap();
    drop(child.stderr.take());
    assert!(child.wait().unwrap().success());
    assert_eq!(sandbox.json("unheard/run.json")["status"], "finished");
    assert_identical(&sandbox, "unheard", "whole", "with stderr closed");
}
