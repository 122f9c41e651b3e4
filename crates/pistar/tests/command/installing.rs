//! What the binary carries, and the crate as a library.

use pistar::{Method, Stage};
use serde_json::json;

use crate::sandbox::{SAMPLING, Sandbox};

#[test]
fn init_writes_all_that_each_example_names_and_replaces_nothing() {
    let (sandbox, path) =
        (Sandbox::new(), regex::Regex::new(r"(calculator|sentiment|format)/[\w-]+\.\w+").unwrap());
    let examples = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap();
    for file in examples.map(|entry| entry.unwrap().file_name().into_string().unwrap()) {
        let Some(name) = file.strip_suffix(".yaml") else { continue };
        sandbox.succeed(&format!("init {name} --output {name}"));
        let recipe = String::from_utf8(sandbox.read(&format!("{name}/{file}"))).unwrap();
        assert!(
            path.is_match(&recipe)
                && path.find_iter(&recipe).all(|data| sandbox.path(name).join(data.as_str()).is_file()),
            "{name}"
        );
    }
    sandbox.succeed("init --output dpo");
    sandbox.write("dpo/sentiment/pairs.jsonl", "mine");
    sandbox.refuse("init rloo --output dpo", &["nothing is written"]);
    assert!(sandbox.read("dpo/sentiment/pairs.jsonl") == b"mine" && !sandbox.path("dpo/rloo.yaml").exists());
}

#[test]
fn a_suggested_command_quotes_its_path() {
    Sandbox::new().succeed("init --output a;$b").says(&["next: pistar run 'a;$b/sentiment.yaml'"]);
}

#[test]
fn completions_know_the_flags() {
    for shell in ["bash", "zsh", "fish"] {
        assert!(Sandbox::new().succeed(&format!("completions {shell}")).stdout.contains("num-ppo-epochs"));
    }
}

#[test]
fn a_closure_trains_as_the_commands_own_reward_does() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("prompts.jsonl", [json!({"prompt": "The film", "letter": "e"})]);
    sandbox.succeed(&format!("grpo {SAMPLING} --reward regex:e --learning-rate 1e-2 --output command"));
    let stage = [("model", "base"), ("data", "prompts.jsonl"), ("output", "library")]
        .into_iter()
        .fold(Stage::new(Method::Grpo), |stage, (key, name)| stage.set(key, sandbox.path(name).display()))
        .set("device", "cpu")
        .set("max_steps", 2)
        .set("max_completion_length", 6)
        .set("learning_rate", 1e-2);

    let error = stage.clone().reward("broken", |_| f64::NAN).run().unwrap_err().to_string();
    assert!(error.contains("the reward rust:broken: it gave NaN"), "{error}");
    assert!(stage.clone().set("betta", 1).run().unwrap_err().to_string().contains("the nearest is `beta`"));
    let finished = stage.reward("letter", |response| {
        assert!(response.prompt() == "The film" && response.token_ids().len() <= 6);
        response.text().contains(&response.column("letter").unwrap()).into()
    });
    assert_eq!(finished.run().unwrap().metrics()[1]["step"], 2.0);
    assert!(sandbox.weights("library") == sandbox.weights("command"));
}
