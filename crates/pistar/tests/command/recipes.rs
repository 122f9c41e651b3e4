//! `pistar run`

use std::fs;
use std::path::Path;

use serde_json::json;

use crate::sandbox::Sandbox;

const RECIPE: &str = "\
defaults: {max_steps: 2, max_completion_length: 4, learning_rate: 1e-3}
stages:
  - {method: sft, model: ../base, data: ../demos.jsonl}
  - {method: reward, name: judge, model: stage:sft, data: ../pairs.jsonl}
  - {method: ppo, model: stage:sft, reward: stage:judge, data: ../prompts.jsonl, beta: 0.1, max_steps: 1}
";
const RUN: &str = "run recipes/mine.yaml";

fn with_recipe(recipe: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("recipes/mine.yaml", recipe);
    sandbox
}

/// The stages that were trained, and not skipped.
fn trained(sandbox: &Sandbox, line: &str) -> Vec<String> {
    let stderr = sandbox.succeed(line).stderr;
    let titles = stderr.lines().filter(|line| line.starts_with("Stage ") && !line.ends_with("skipped"));
    titles.map(|title| title.rsplit(' ').next().unwrap().into()).collect()
}

#[test]
fn stages_equal_their_commands_and_are_skipped_once_finished() {
    let sandbox = with_recipe(RECIPE);
    assert_eq!(trained(&sandbox, RUN), ["sft", "judge", "ppo"]);
    sandbox.succeed(
        "ppo --model runs/mine/sft --reward runs/mine/judge --data prompts.jsonl --beta 0.1 --max-steps 1 \
         --max-completion-length 4 --learning-rate 1e-3 --output alone",
    );
    assert!(sandbox.weights("alone") == sandbox.weights("runs/mine/ppo"));

    let before = sandbox.contents("runs/mine/ppo");
    assert!(trained(&sandbox, &format!("{RUN} --threads 1")).is_empty());
    sandbox.edit_json("runs/mine/judge/run.json", |record| record["status"] = json!("running"));
    assert_eq!(trained(&sandbox, RUN), ["judge"]);
    assert_eq!(sandbox.rows("runs/mine/judge/metrics.jsonl").len(), 2);
    fs::remove_file(sandbox.path("runs/mine/sft/model.safetensors")).unwrap();
    assert_eq!(trained(&sandbox, RUN), ["sft"]);
    assert!(sandbox.contents("runs/mine/ppo") == before);
}

#[test]
fn a_changed_stage_is_refused_by_name_or_trained_again_with_what_follows_from_it() {
    let sandbox = with_recipe(RECIPE);
    sandbox.succeed(RUN);
    assert!(trained(&sandbox, &format!("{RUN} --device cpu --threads 1")).is_empty());
    sandbox.write("recipes/mine.yaml", RECIPE.replace("beta: 0.1", "beta: 0.2"));
    sandbox.refuse(RUN, &["stage ppo", "beta was 0.1 and is now 0.2", "--overwrite"]);
    fs::remove_file(sandbox.path("runs/mine/ppo/generation_config.json")).unwrap();
    sandbox.refuse(RUN, &["stage ppo", "beta was 0.1 and is now 0.2"]);
    assert_eq!(trained(&sandbox, "run --overwrite recipes/mine.yaml"), ["ppo"]);

    sandbox.write_rows("pairs.jsonl", sandbox.rows("pairs.jsonl").into_iter().skip(1));
    sandbox.refuse(RUN, &["stage judge", "the contents of data"]);
    assert_eq!(trained(&sandbox, &format!("{RUN} --overwrite")), ["judge", "ppo"]);
}

#[test]
fn every_stage_is_checked_before_the_first_starts() {
    let sandbox = Sandbox::new();
    for (right, wrong, phrases) in [
        ("beta:", "betta:", &["stage ppo", "nearest is `beta`"][..]),
        ("beta: 0.1", "beta: -1", &["stage ppo", "--beta is -1"]),
        ("../prompts.jsonl", "prompts.jsonl", &["stage ppo", "recipes/prompts.jsonl"]),
        ("../pairs.jsonl", "../demos.jsonl", &["stage judge", "not a preference pair"]),
        ("stage:judge", "stage:reward", &["not an earlier stage", "stage:judge"]),
        ("stage:judge", "stage:sft", &["is a language model"]),
        ("stage:judge", "someone/judge", &["HF_HUB_OFFLINE"]),
        ("reward: stage:judge,", "", &["`reward` is missing"]),
        ("method: ppo", "method: pop", &["not a method"]),
        ("method: ppo,", "", &["stage 3 has no `method`"]),
        ("name: judge", "name: sft", &["two stages"]),
        ("name: judge", "name: ../judge", &["can't be a folder's name"]),
        ("name: judge", "output: here", &["can't set `output`"]),
        ("{max_steps", "{max_stepz", &["defaults", "nearest is `max_steps`"]),
        ("defaults", "default", &["default"]),
    ] {
        sandbox.write("recipes/mine.yaml", RECIPE.replace(right, wrong));
        sandbox.refuse(&format!("{RUN} --output out"), phrases);
    }
}

/// With a tiny model in distilgpt2's place, and few rows and steps.
#[test]
fn the_example_recipes_run() {
    let (sandbox, examples) = (Sandbox::new(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples"));
    for file in ["demonstrations", "pairs", "pairs-test", "prompts", "prompts-test"] {
        let file = format!("sentiment/{file}.jsonl");
        let rows = fs::read_to_string(examples.join(&file)).unwrap();
        sandbox.write(&file, Vec::from_iter(rows.lines().take(8)).join("\n"));
    }
    let steps = regex::Regex::new(r"max_steps: \d+").unwrap();
    for last in ["ppo", "dpo", "rloo", "grpo", "rft", "distill"] {
        let recipe = if last == "ppo" { "sentiment" } else { last };
        let text = fs::read_to_string(examples.join(format!("{recipe}.yaml"))).unwrap();
        let text = steps.replace_all(&text, "max_steps: 1");
        sandbox.write("example.yaml", text.replace("distilbert/distilgpt2", "base"));
        let stages = trained(&sandbox, "run example.yaml");
        assert_eq!(stages.last().unwrap(), last);
        assert!(last == "ppo" || stages.len() == 1, "{recipe} shares its other stages with sentiment.yaml");
    }
}
