//! `generate`, `chat` and `score`.

use serde_json::json;

use crate::sandbox::{CONTEXT, Sandbox, number, numbers};

const GENERATE: &str = "generate --model base --data prompts.jsonl --max-completion-length 5";

#[test]
fn samples_depend_on_the_seed_and_not_on_the_batch() {
    let sandbox = Sandbox::new();
    let tokens = |flags: &str| {
        let rows = sandbox.succeed(&format!("{GENERATE} --num-generations 3 {flags}")).rows();
        Vec::from_iter(rows.iter().map(|row| numbers(&row["token_ids"])))
    };
    let samples = tokens("");
    assert_eq!(samples.len(), 24);
    assert_ne!(samples[0], samples[1]);
    assert_eq!(samples, tokens("--batch-size 1"));
    assert_eq!(samples, tokens("--per-device-train-batch-size 5"));
    assert_ne!(samples, tokens("--seed 1"));

    let greedy = tokens("--temperature 0");
    assert_eq!(greedy[0], greedy[1]);
    assert_eq!(greedy, tokens("--top-k 1"));
    assert_eq!(greedy, tokens("--top-p 1e-6"));
}

#[test]
fn generate_and_score_agree_on_what_a_model_has_learnt() {
    let sandbox = Sandbox::new();
    sandbox.succeed("sft --model base --data demos.jsonl --learning-rate 2e-2 --max-steps 40 --output sft");
    let output = sandbox.succeed("generate --model sft --data prompts.jsonl --temperature 1 --top-k 1");
    output.says(&["tokens a second"]);
    let (sample, score) =
        (&output.rows()[0], &sandbox.succeed("score --model sft --data demos.jsonl").rows()[0]);
    assert_eq!((&sample["prompt"], &sample["completion"]), (&json!("The film"), &json!(" was good.")));
    assert_eq!(sample["ended"], true);
    assert!(numbers(&score["token_ids"]).ends_with(&numbers(&sample["token_ids"])));
    assert_eq!(numbers(&sample["logprobs"]).len(), numbers(&score["logprobs"]).len());

    let chat = sandbox.run("chat --model sft --temperature 0", "The film\r\n\nThe book\n");
    assert_eq!(chat.stdout, " was good.\n was good.\n");
    chat.says(&["no chat template"]);
}

#[test]
fn a_prompt_flag_is_a_user_turn_where_there_is_a_template() {
    let sandbox = Sandbox::new();
    sandbox.add_model("chat", "chat", None, 2);
    let prompt =
        |model| sandbox.succeed(&format!("generate --model {model} --prompt Hi")).rows()[0]["prompt"].take();
    assert_eq!(prompt("base"), "Hi");
    assert_eq!(prompt("chat"), json!([{"role": "user", "content": "Hi"}]));
    sandbox.refuse("generate --model base", &["--prompt"]);
    sandbox.refuse(&format!("{GENERATE} --top-p 0"), &["--top-p is 0"]);
}

#[test]
fn a_chat_remembers_its_turns_and_outlasts_the_context() {
    let sandbox = Sandbox::new();
    sandbox.add_model("chat", "chat", None, 2);
    let turns = |user: &str, reply: &str| {
        let texts = [("user", user), ("assistant", "ok"), ("user", "So?"), ("assistant", reply)];
        json!({"messages": texts.map(|(role, content)| json!({"role": role, "content": content}))})
    };
    sandbox.write_rows("talks.jsonl", [turns("aaaa", "one"), turns("zzzz", "two")]);
    sandbox.succeed(
        "sft --model chat --data talks.jsonl --learning-rate 1e-2 --num-train-epochs 200 --output sft",
    );
    let chat = |stdin: &str| sandbox.run("chat --model sft --temperature 0 --max-completion-length 8", stdin);
    assert_eq!(chat("aaaa\nSo?\n").stdout, "ok\none\n");
    assert_eq!(chat("zzzz\nSo?\n").stdout, "ok\ntwo\n");

    let long = chat(&format!("{}\n{}", "q ".repeat(CONTEXT), "aaaa\n".repeat(20)));
    assert!(long.succeeded && long.stdout.starts_with("ok\n") && long.stdout.lines().count() >= 20);
    assert_eq!(long.stderr.matches("doesn't fit").count(), 1);
}

#[test]
fn score_has_a_line_for_every_row() {
    let sandbox = Sandbox::new();
    let texts = ["The cat".to_owned(), "q ".repeat(CONTEXT), String::new(), "The cat".to_owned()];
    sandbox.write_rows("texts.jsonl", texts.map(|text| json!({"text": text})));
    let output = sandbox.succeed("score --model base --data texts.jsonl");
    output.says(&["1 of the rows"]);
    let rows = output.rows();
    assert_eq!(rows.len(), 4);
    assert_eq!(rows[0], rows[3]);
    assert_eq!(rows[0]["trained"][0], false);
    assert_eq!(numbers(&rows[0]["logprobs"]).len() + 1, numbers(&rows[0]["token_ids"]).len());
    assert!((numbers(&rows[0]["logprobs"]).iter().sum::<f64>() - number(&rows[0]["logprob"])).abs() < 1e-9);
    assert!(rows[1]["logprob"].is_null());
    assert_eq!(rows[2]["logprobs"], json!([]));

    sandbox.succeed("reward --model base --data pairs.jsonl --max-steps 1 --output judge");
    let rewards = sandbox.succeed("score --reward judge --data texts.jsonl").rows();
    assert_eq!(rewards.iter().filter(|row| row["reward"].is_f64()).count(), 4);
}

#[test]
fn rules_score_the_response_alone() {
    let sandbox = Sandbox::new();
    let score = |flags| sandbox.succeed(&format!("score --model base {flags}")).rows().remove(0);
    assert_eq!(score("--reward regex:good --data pairs.jsonl"), json!({"chosen": 1.0, "rejected": 0.0}));
    assert_eq!(score("--reward regex:film --data demos.jsonl"), json!({"reward": 0.0}));
    let tokens = numbers(&score("--data demos.jsonl")["logprobs"]).len();
    assert_eq!(score("--reward length --data demos.jsonl"), json!({"reward": tokens as f64}));
}

#[test]
fn a_reward_model_reads_the_end_of_a_long_text() {
    let sandbox = Sandbox::new();
    sandbox.succeed("reward --model base --data pairs.jsonl --max-steps 1 --output judge");
    sandbox.write("texts.txt", "the film was good\n was good\nthe film\n");
    let output = sandbox.succeed("score --reward judge --data texts.txt --max-length 3");
    output.says(&["1 of the rows have more than 3 tokens"]);
    let rewards = output.rows();
    assert!(rewards[0] == rewards[1] && rewards[0] != rewards[2]);
}

#[test]
fn someone_elses_classifier_is_read_before_its_padding() {
    let sandbox = Sandbox::new();
    sandbox.succeed("reward --model base --data pairs.jsonl --max-steps 1 --output judge");
    let reward = || number(&sandbox.succeed("score --reward judge --data demos.jsonl").rows()[0]["reward"]);
    let at_the_end_token = reward();
    sandbox.edit_json("judge/config.json", |config| config["pad_token_id"] = json!(0));
    assert!((reward() - at_the_end_token).abs() > 1e-3);
}

#[test]
fn closed_pipes_are_no_failure() {
    let sandbox = Sandbox::new();
    for line in [GENERATE, "sft --model base --data demos.jsonl --output out"] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = sandbox.command(line);
        assert!(command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap().success());
    }
    assert_eq!(sandbox.json("out/run.json")["status"], "finished");
}
