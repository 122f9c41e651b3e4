//! What a reward is shown of a response, in training and outside it.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, number};
use crate::server::serve;

/// Enough random tokens for some responses to end, and for some to hold `<|im_start|>`.
const GRPO: &str = "grpo --model chat --data chats.jsonl --max-steps 1 --per-device-train-batch-size 64 \
                    --max-completion-length 40 --beta 0.05 --output out";
const SPECIAL_ID: u64 = 1;

const SHOWS: &str = r#"
def shows(completions, completion_ids, log_extra):
    log_extra("text", [turns if isinstance(turns, str) else turns[0]["content"] for turns in completions])
    log_extra("ids", completion_ids)
    return [0] * len(completions)
"#;

fn with_chats() -> Sandbox {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.add_model("chat", "chat", None, 1);
    sandbox.write_rows("chats.jsonl", [json!({"prompt": [{"role": "user", "content": "Hi"}]})]);
    sandbox.write("own.py", SHOWS);
    sandbox
}

#[test]
fn a_special_token_is_paid_alike_by_training_score_and_eval() {
    let sandbox = with_chats();
    sandbox.succeed(&format!("{GRPO} --reward regex:im_start --reward own.py:shows"));
    let samples = sandbox.rows("out/samples.jsonl");
    let has_token = |sample: &Value| sample["extra"]["ids"].as_array().unwrap().contains(&json!(SPECIAL_ID));
    let expected = Vec::from_iter(samples.iter().map(|sample| f64::from(has_token(sample))));
    assert!(expected.contains(&1.0) && expected.contains(&0.0));
    let rewards = |rows: &[Value]| Vec::from_iter(rows.iter().map(|row| number(&row["reward"])));
    assert_eq!(rewards(&samples), expected);

    for policy in ["", "--model chat"] {
        let output =
            sandbox.succeed(&format!("score --data out/samples.jsonl --reward regex:im_start {policy}"));
        assert_eq!(rewards(&output.rows()), expected);
    }

    sandbox.write(
        "same.py",
        "def same(completions, completion_ids):\n    \
             pairs = list(zip(completions, completion_ids))\n    \
             assert all(('im_start' in turns[0]['content']) == (1 in ids) for turns, ids in pairs)\n    \
             assert any(1 in ids for ids in completion_ids)\n    \
             return [0] * len(pairs)",
    );
    sandbox.succeed(
        "eval --model chat --reference chat --data chats.jsonl --reward same.py:same --num-generations 64 \
         --max-completion-length 40",
    );
}

#[test]
fn a_rows_response_is_shown_as_if_it_had_been_sampled() {
    let sandbox = with_chats();
    let turn = |role, content| json!({"role": role, "content": content});
    let chat = [turn("user", "a"), turn("assistant", "first"), turn("user", "b"), turn("assistant", "last")];
    sandbox.write_rows(
        "rows.jsonl",
        [
            json!({"messages": chat}),
            json!({"prompt": "The ", "completion": "film"}),
            json!({"text": "The film"}),
            json!({"prompt": "The ", "completion": "film", "ended": false}),
        ],
    );
    let shown = |flags: &str| {
        sandbox.succeed(&format!("score --data rows.jsonl --reward own.py:shows {flags}")).rows()
    };
    for rows in [shown(""), shown("--model chat")] {
        let texts = Vec::from_iter(rows.iter().map(|row| &row["extra"]["text"]));
        assert_eq!(texts, ["last", "film", "The film", "film"]);
    }
    let rows = shown("--model chat");
    let ids = |row: usize| rows[row]["extra"]["ids"].as_array().unwrap();
    assert_eq!(ids(1).split_last(), Some((&json!(2), &ids(3)[..])));
}

#[test]
fn a_servers_query_has_the_end_token_only_if_the_response_ended() {
    let sandbox = with_chats();
    let (url, requests) = serve(|request| {
        let asked: Value = serde_json::from_slice(&request.body).unwrap();
        (200, json!({"rewards": vec![0; asked["query"].as_array().unwrap().len()]}).to_string().into())
    });
    for line in [GRPO, "score --model chat --data out/samples.jsonl"] {
        sandbox.succeed(&format!("{line} --reward {url}"));
        let asked: Value = serde_json::from_slice(&requests.recv().unwrap().body).unwrap();
        let samples = sandbox.rows("out/samples.jsonl");
        assert!([true, false].iter().all(|&ended| samples.iter().any(|sample| sample["ended"] == ended)));
        for (index, sample) in samples.iter().enumerate() {
            let prompt = asked["prompts"][index].as_str().unwrap();
            assert!(prompt.ends_with("Hi<|im_end|>\n<|im_start|>assistant\n"), "{prompt:?}");
            let end = if sample["ended"] == true { "<|im_end|>" } else { "" };
            assert_eq!(
                asked["query"][index],
                format!("{prompt}{}{end}", sample["completion"].as_str().unwrap())
            );
        }
    }
}
