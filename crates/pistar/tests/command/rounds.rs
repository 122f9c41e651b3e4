//! Recipes with rounds, and with stages that don't train.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use crate::sandbox::Sandbox;

const RECIPE: &str = "\
defaults: {max_steps: 2, max_completion_length: 4, learning_rate: 1e-2}
stages:
  - {method: sft, model: ../base, data: ../demos.jsonl}
  - rounds: 2
    stages:
      - method: pairs
        model: stage:rloo
        reward_model: stage:reward
        first_round: {model: stage:sft, reward_model: null}
        data: ../prompts.jsonl
        num_pairs: 4
      - {method: label, data: stage:pairs, judge: 'regex:[aeo]'}
      - {method: reward, model: stage:sft, data: stage:label}
      - method: rloo
        model: stage:rloo
        first_round: {model: stage:sft}
        ref_model: stage:sft
        reward: stage:reward
        data: ../prompts.jsonl
        beta: 0.1
      - {method: eval, model: stage:rloo, reward: stage:reward, data: ../prompts.jsonl}
";
const RUN: &str = "run recipes/loop.yaml --output";

fn with_recipe(recipe: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("recipes/loop.yaml", recipe);
    sandbox
}

fn stages_run(stderr: &str) -> Vec<&str> {
    let titles = stderr.lines().filter(|line| line.starts_with("Stage ") && !line.ends_with("skipped"));
    titles.map(|title| title.rsplit(' ').next().unwrap()).collect()
}

#[test]
fn a_round_equals_its_commands() {
    let sandbox = with_recipe(RECIPE);
    sandbox.succeed(&format!("{RUN} r"));
    let training = "--max-steps 2 --learning-rate 1e-2 --seed 1042";
    let sampling = "--data prompts.jsonl --max-completion-length 4";
    for line in [
        format!(
            "pairs --model r/rloo-1 --reward-model r/reward-1 {sampling} --num-pairs 4 --seed 1042 --output p.jsonl"
        ),
        "label p.jsonl --judge regex:[aeo] --output l.jsonl".into(),
        format!("reward --model r/sft --data r/label-1/labels.jsonl l.jsonl {training} --output reward"),
        format!(
            "rloo --model r/rloo-1 --ref-model r/sft --reward reward {sampling} {training} --beta 0.1 --output rloo"
        ),
    ] {
        sandbox.succeed(&line);
    }
    assert!(sandbox.weights("rloo") == sandbox.weights("r/rloo-2"));
    // It starts away from its reference.
    assert!(sandbox.metrics("rloo")[0]["kl"].as_f64().unwrap() > 0.05);
    let evaluated = |line: &str| sandbox.succeed(&format!("eval --json {line}")).rows().remove(0);
    assert_eq!(
        evaluated("--model rloo --reference r/sft --reward reward --data prompts.jsonl"),
        sandbox.json("r/eval-2/run.json")["results"]
    );
    assert_eq!(
        evaluated("--reward r/reward-1 --data l.jsonl"),
        sandbox.json("r/label-2/run.json")["results"]["agreement"]
    );
    assert!(stages_run(&sandbox.succeed(&format!("{RUN} r")).stderr).is_empty());
}

#[test]
fn a_kill_in_any_stage_changes_nothing() {
    let sandbox = with_recipe(RECIPE);
    sandbox.succeed(&format!("{RUN} whole"));
    for stage in 1..=11 {
        for delay in [0, 15] {
            let mut child = sandbox.command(&format!("{RUN} killed")).spawn().unwrap();
            let mut lines = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
            assert!(lines.any(|line| line.starts_with(&format!("Stage {stage} of"))));
            sleep(Duration::from_millis(delay));
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }
    sandbox.succeed(&format!("{RUN} killed"));
    assert!(sandbox.weights("killed/rloo-2") == sandbox.weights("whole/rloo-2"));
    assert_eq!(
        sandbox.json("killed/eval-2/run.json")["results"],
        sandbox.json("whole/eval-2/run.json")["results"]
    );
}

#[test]
fn a_changed_stage_runs_again_and_never_loses_a_persons_label() {
    let sandbox = with_recipe(&RECIPE.replace("rounds: 2", "rounds: 1"));
    sandbox.succeed(&format!("{RUN} r"));
    sandbox.write("recipes/loop.yaml", RECIPE);
    assert_eq!(
        stages_run(&sandbox.succeed(&format!("{RUN} r")).stderr),
        ["pairs-2", "label-2", "reward-2", "rloo-2", "eval-2"]
    );

    let mut labels = sandbox.rows("r/label-1/labels.jsonl");
    labels[0]["provenance"] = json!("pistar label");
    sandbox.write_rows("r/label-1/labels.jsonl", labels.clone());
    sandbox.write("recipes/loop.yaml", RECIPE.replace("num_pairs: 4", "num_pairs: 3\n        seed: 7"));
    sandbox.refuse(&format!("{RUN} r"), &["stage pairs-1", "num_pairs was 4 and is now 3", "--overwrite"]);
    sandbox.succeed(&format!("{RUN} r --overwrite")).says(&["also has 1 label of other pairs"]);
    let now = sandbox.rows("r/label-1/labels.jsonl");
    assert_eq!((now.len(), &now[0]), (4, &labels[0]));
}

#[test]
fn every_round_is_checked_before_the_first_starts() {
    let sandbox = Sandbox::new();
    for (right, wrong, phrases) in [
        (
            "        first_round: {model: stage:sft}\n",
            "",
            &["stage rloo-1", "has not run", "first_round"][..],
        ),
        ("rounds: 2", "rounds: 0", &["needs `rounds`"]),
        ("rounds: 2", "rounds: 2\n    beta: 1", &["move `beta` into a stage"]),
        ("data: stage:label", "data: stage:pairs", &["stage reward-1", "not a preference pair"]),
        ("data: stage:label", "data: stage:sft", &["not an earlier stage that writes rows"]),
        ("reward, model: stage:sft", "reward, model: stage:pairs", &["not an earlier stage that trains"]),
        ("data: stage:pairs", "data: ../demos.jsonl", &["stage label-1", "this is no pair"]),
        ("num_pairs: 4", "num_responses: 9", &["stage pairs-1", "from 2 to 4"]),
        (
            "reward: stage:reward, data: ../prompts",
            "reward: stage:reward, data: ../absent",
            &["stage eval-1", "absent"],
        ),
        ("{method: sft,", "{method: sft, first_round: {seed: 1},", &["doesn't repeat"]),
        ("{method: eval,", "{method: eval, name: sft,", &["two stages"]),
    ] {
        assert!(RECIPE.contains(right));
        sandbox.write("recipes/loop.yaml", RECIPE.replace(right, wrong));
        sandbox.refuse(&format!("{RUN} out"), phrases);
    }
}

/// With a tiny model in distilgpt2's place, a pattern as the judge, and few rows and steps.
#[test]
fn the_example_runs_and_its_last_policy_is_exported() {
    let sandbox = Sandbox::new();
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples");
    for file in ["demonstrations", "prompts", "prompts-test"].map(|name| format!("sentiment/{name}.jsonl")) {
        let rows = fs::read_to_string(examples.join(&file)).unwrap();
        sandbox.write(&file, Vec::from_iter(rows.lines().take(4)).join("\n"));
    }
    let recipe = fs::read_to_string(examples.join("rounds.yaml")).unwrap();
    let recipe = regex::Regex::new(r"distilbert/\S+POSITIVE").unwrap().replace_all(&recipe, "regex:ee");
    let recipe = recipe.replace("distilbert/distilgpt2", "base").replace("max_steps: 16", "max_steps: 1");
    sandbox.write("rounds.yaml", recipe + "  - {method: export, model: stage:rloo}\n");
    let output = sandbox.succeed("run rounds.yaml");
    output.says(&["Stage 17 of 17: export", "stage:rloo-3", "stage:sft, as in the run"]);
    assert!(sandbox.read("runs/rounds/export/model.gguf").starts_with(b"GGUF"));
}
