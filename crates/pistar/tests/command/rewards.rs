//! Each kind of reward, alone and together, and what happens when one goes wrong.

use std::path::Path;

use serde_json::{Value, json};

use crate::sandbox::{SAMPLING, Sandbox, number, numbers};
use crate::server::serve;

const SCORE: &str = "score --data answers.jsonl --reward";

fn with_answers() -> Sandbox {
    let mut sandbox = Sandbox::new();
    sandbox.variables.push(("PATH", std::env::var("PATH").unwrap()));
    let rows = [("So 1,200.", json!("1200")), (" 7 ", json!(7)), ("It is \\boxed{3}", json!("4"))];
    sandbox.write_rows(
        "answers.jsonl",
        rows.map(|(said, answer)| json!({"prompt": "Q", "completion": said, "Answer": answer})),
    );
    sandbox
}

fn rewards(sandbox: &Sandbox, line: &str) -> Vec<f64> {
    sandbox.succeed(line).rows().iter().map(|row| number(&row["reward"])).collect()
}

#[test]
fn answers_are_marked_and_rewards_are_summed_by_weight() {
    let sandbox = with_answers();
    assert_eq!(rewards(&sandbox, &format!("{SCORE} math")), [1.0, 1.0, 0.0]);
    assert_eq!(rewards(&sandbox, &format!("{SCORE} exact")), [0.0, 1.0, 0.0]);
    let line = format!("{SCORE} math --reward regex:[A-Z] --reward-weights 2 -0.5 --threads 1");
    assert_eq!(rewards(&sandbox, &line), [1.5, 2.0, -0.5]);
    sandbox.refuse(
        &format!("grpo {SAMPLING} --reward math --output out"),
        &["prompts.jsonl, line 1", "`answer`"],
    );
}

#[test]
fn each_of_several_rewards_is_logged_apart() {
    let sandbox = Sandbox::new();
    let rewards = "--reward length --reward regex:e --reward regex:never --reward-weights 0.1,2,5";
    sandbox.succeed(&format!("grpo {SAMPLING} {rewards} --eval-data prompts.jsonl --output out"));
    let step = &sandbox.rows("out/metrics.jsonl")[1];
    for prefix in ["", "eval_"] {
        let [length, found, never] =
            ["length", "regex", "regex_2"].map(|name| number(&step[format!("{prefix}rewards/{name}/mean")]));
        assert!(
            (number(&step[format!("{prefix}reward")]) - 0.1 * length - 2.0 * found).abs() < 1e-9
                && never == 0.0
        );
    }
}

#[test]
fn an_encoder_gives_a_labels_log_odds_and_serves_ppo() {
    let sandbox = Sandbox::new();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../model/tests/fixtures/distilbert");
    for file in ["config.json", "model.safetensors"] {
        sandbox.write(&format!("judge/{file}"), std::fs::read(fixture.join(file)).unwrap());
    }
    // A vocabulary in which the text is the fixture's first one.
    let expected: Value =
        serde_json::from_slice(&std::fs::read(fixture.join("expected/logits.json")).unwrap()).unwrap();
    let (tokens, logits) =
        (numbers(&expected["texts"][0]["tokens"]), numbers(&expected["texts"][0]["logits"]));
    let mut words: Vec<String> = (0..53).map(|id| format!("cafe{id}")).collect();
    for (id, word) in [(0.0, "[UNK]"), (tokens[0], "[CLS]"), (tokens[3], "[SEP]")] {
        words[id as usize] = word.into();
    }
    sandbox.write("judge/vocab.txt", words.join("\n"));
    let row = json!({"prompt": format!("Café{}", tokens[1]), "completion": format!(" CAFE{}", tokens[2])});
    sandbox.write_rows("text.jsonl", [row]);

    let score = |label| rewards(&sandbox, &format!("score --data text.jsonl --reward judge#{label}"))[0];
    assert!((score("positive") - (logits[1] - logits[0])).abs() < 1e-4 && score("0") == -score("POSITIVE"));
    sandbox.refuse("score --data text.jsonl --reward judge", &["NEGATIVE, POSITIVE", "judge#POSITIVE"]);
    sandbox.refuse("reward --model judge --data pairs.jsonl --output out", &["is an encoder"]);
    sandbox
        .succeed(&format!("ppo {SAMPLING} --reward judge#POSITIVE --output out"))
        .says(&["with a zero head"]);
}

const FUNCTIONS: &str = r#"
import os, time
from helper import BONUS
print("importing")
calls = 0

def noisy(prompts, completions, completion_ids, Answer, **others):
    print('{"rewards": ["9", "9", "9"]}')
    os.system("echo '{\"error\": \"no\"}'; cat")
    return [None if answer == 7 else len(text) + BONUS for text, answer in zip(completions, Answer)]

async def counting(completions):
    global calls
    calls += 1
    return [calls + len(turns[0]["content"]) * 0 for turns in completions]

def raises(completions, **_): return [1 / 0]
def hangs(completions, **_): time.sleep(60)
def dies(completions, **_): os._exit(3)
def nan(completions, **_): return [float("nan")] * len(completions)
def short(completions, **_): return [1.0]
def text(completions, **_): return ["1"] * len(completions)
def scalar(completions, **_): return 1.0
"#;

fn with_functions() -> Sandbox {
    let sandbox = with_answers();
    sandbox.write("my/rewards.py", FUNCTIONS);
    sandbox.write("my/helper.py", "BONUS = 100");
    sandbox
}

#[test]
fn a_python_function_gets_columns_and_may_print_or_pass() {
    let sandbox = with_functions();
    assert_eq!(rewards(&sandbox, &format!("{SCORE} my/rewards.py:noisy --reward math")), [110.0, 1.0, 115.0]);
    sandbox.refuse(&format!("{SCORE} my/rewards.py:noisy"), &["answers.jsonl, line 2", "gave None"]);
}

#[test]
fn one_worker_serves_a_whole_run_of_chats() {
    let sandbox = with_functions();
    sandbox.add_model("chat", "chat", None, 1);
    sandbox.write_rows("chats.jsonl", [json!({"prompt": [{"role": "user", "content": "Hi"}]})]);
    sandbox.succeed(&format!(
        "rloo {SAMPLING} --model chat --data chats.jsonl --reward my/rewards.py:counting --output out"
    ));
    assert_eq!(
        Vec::from_iter(sandbox.rows("out/metrics.jsonl").iter().map(|step| number(&step["reward"]))),
        // The first call measures the reward's scale.
        [2.0, 3.0]
    );
}

#[test]
fn a_python_function_that_goes_wrong_stops_the_run_with_its_own_error() {
    let sandbox = with_functions();
    for (function, phrase) in [
        ("raises", "ZeroDivisionError"),
        ("hangs --reward-timeout 3", "no answer in 3 seconds"),
        ("dies", "exit status: 3"),
        ("nan", "it gave NaN"),
        ("short", "1 values for 128 responses"),
        ("text", "'1', which is not a number"),
        ("scalar", "not a list"),
        ("absent", "no function `absent`; it has: noisy, counting"),
        ("nan --python ./nowhere", "can't start ./nowhere"),
    ] {
        sandbox.refuse(&format!("grpo {SAMPLING} --output out --reward my/rewards.py:{function}"), &[phrase]);
    }
}

#[test]
fn a_server_is_asked_in_openrlhfs_words_and_tried_again() {
    let (sandbox, mut statuses) = (with_answers(), [503, 200].into_iter());
    let (url, requests) =
        serve(move |_| (statuses.next().unwrap(), br#"{"rewards": [0.5, 2, -1]}"#.to_vec()));
    assert_eq!(rewards(&sandbox, &format!("{SCORE} {url}/reward")), [0.5, 2.0, -1.0]);
    let asked: Value = serde_json::from_slice(&requests.try_iter().last().unwrap().body).unwrap();
    assert_eq!([&asked["query"][0], &asked["prompts"][0], &asked["labels"][1]], ["QSo 1,200.", "Q", "7"]);
}

#[test]
fn a_server_that_goes_wrong_stops_the_run_with_its_own_error() {
    let sandbox = with_answers();
    for (status, body, phrase, tries) in [
        (500, "the judge fell over", "the judge fell over", 4),
        (422, "no such field", "no such field", 1),
        (200, r#"{"rewards": [NaN, 1, 1]}"#, "finite number", 1),
        (200, r#"{"rewards": [1]}"#, "1 values for 3 responses", 1),
    ] {
        let (url, requests) = serve(move |_| (status, body.into()));
        sandbox.refuse(&format!("{SCORE} {url}"), &[phrase]);
        assert_eq!(requests.try_iter().count(), tries);
    }
}
