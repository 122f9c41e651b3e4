//! Faults that other RLHF libraries have had, each of which trains the wrong thing without a word.

use serde_json::{Value, json};

use crate::sandbox::{SAMPLING, Sandbox, number, numbers};

fn inspect(sandbox: &Sandbox, rows: impl IntoIterator<Item = Value>, flags: &str) -> Value {
    sandbox.write_rows("rows.jsonl", rows);
    sandbox.succeed(&format!("inspect --model base --data rows.jsonl --json {flags}")).rows().remove(0)
}

#[test]
fn no_sequence_has_two_start_tokens() {
    let sandbox = Sandbox::new();
    sandbox.add_model("base", "sentencepiece", None, 1);
    let chat = json!([{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]);
    let report =
        inspect(&sandbox, [json!({"messages": chat}), json!({"text": "a b"}), json!({"text": "<s>a b"})], "");
    for example in report["examples"].as_array().unwrap() {
        let text = example["text"].as_str().unwrap();
        assert!(text.starts_with("<s>") && text.matches("<s>").count() == 1, "{text}");
    }
}

#[test]
fn the_end_token_is_trained_when_it_is_also_the_pad() {
    let sandbox = Sandbox::new();
    let tokens = json!({"eos_token": "<|endoftext|>", "pad_token": "<|endoftext|>"});
    sandbox.write("base/tokenizer_config.json", tokens.to_string());
    sandbox.edit_json("base/config.json", |config| config["pad_token_id"] = config["eos_token_id"].clone());
    sandbox.succeed("sft --model base --data demos.jsonl --learning-rate 1e-2 --max-steps 40 --output out");
    let samples = sandbox.succeed("generate --model out --data prompts.jsonl --temperature 0").rows();
    assert!(samples.iter().all(|sample| sample["completion"] == " was good." && sample["ended"] == true));
}

#[test]
fn tokens_do_not_depend_on_where_the_prompt_ends() {
    let cut_at =
        |at: usize| json!({"prompt": &"the film was good"[..at], "completion": &"the film was good"[at..]});
    let report = inspect(&Sandbox::new(), [3, 4, 6].map(cut_at), "");
    let [a, b, c] = [0, 1, 2].map(|index| &report["examples"][index]);
    assert!(a["token_ids"] == b["token_ids"] && a["token_ids"] == c["token_ids"]);
    assert!(a["trained"] == b["trained"] && a["trained"] == c["trained"]);
}

#[test]
fn a_cut_that_leaves_nothing_or_makes_a_pair_equal_drops_the_row() {
    let (sandbox, long) = (Sandbox::new(), " the film".repeat(9));
    let pair = |prompt: &str, start: &str| json!({"prompt": prompt, "chosen": format!("{start} good"), "rejected": format!("{start} bad")});
    let report =
        inspect(&sandbox, [pair(&long, ""), pair("the", &long), pair("the", "")], "--for dpo --max-length 8");
    let dropped = json!({"the prompt leaves no room in the length limit": 1, "identical sides once cut to the length limit": 1});
    assert_eq!((&report["kept"], &report["dropped"]), (&json!(1), &dropped));
    assert_eq!(
        inspect(&sandbox, [json!({"prompt": long, "completion": " good"})], "--max-length 8")["kept"],
        0
    );
}

#[test]
fn rows_in_one_micro_batch_do_not_see_each_other() {
    let sandbox = Sandbox::new();
    sandbox.succeed("sft --model base --data demos.jsonl --learning-rate 1e-2 --max-steps 5 --output out");
    let [together, alone] = [1000, 1].map(|budget| {
        let rows =
            sandbox.succeed(&format!("score --model out --data demos.jsonl --token-budget {budget}")).rows();
        rows.iter().flat_map(|row| numbers(&row["logprobs"])).collect::<Vec<_>>()
    });
    assert!(together.iter().zip(alone).all(|(a, b)| (a - b).abs() < 1e-5));
}

#[test]
fn a_reward_is_never_read_at_a_pad() {
    let sandbox = Sandbox::new();
    sandbox
        .succeed("reward --model base --data pairs.jsonl --learning-rate 1e-2 --max-steps 4 --output judge");
    let score = |rows: &[Value]| {
        sandbox.write_rows("rows.jsonl", rows.to_vec());
        number(&sandbox.succeed("score --reward judge --data rows.jsonl").rows()[0]["reward"])
    };
    let rows = [json!({"text": "The film was good."}), json!({"text": " the film".repeat(30)})];
    assert!((score(&rows) - score(&rows[..1])).abs() < 1e-5);
    let config = sandbox.json("judge/config.json");
    assert_ne!(config["pad_token_id"], config["eos_token_id"]);
}

#[test]
fn sampling_and_scoring_use_one_temperature() {
    let sandbox = Sandbox::new();
    sandbox.succeed("sft --model base --data demos.jsonl --learning-rate 1e-2 --max-steps 5 --output sft");
    sandbox.succeed(&format!("ppo {SAMPLING} --model sft --reward length --temperature 0.5 --output out"));
    // The first compares the sampler with the trainer, and the second with the reference.
    let step = &sandbox.rows("out/metrics.jsonl")[0];
    assert!(number(&step["policy/sampler_gap"]) < 1e-4 && number(&step["kl"]).abs() < 1e-4, "{step}");
}
