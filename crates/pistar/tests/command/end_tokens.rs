//! A chat template's end token, on a base model that has never seen it.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, number};

const SFT: &str = "sft --model raw --data chats.jsonl --chat-template chatml";
const LORA: &str = "--use-peft --lora-target-modules all-linear --learning-rate 2e-2";
const END_OF_TURN: usize = 2;
const WIDTH: usize = 32;

/// The model `raw` ends at `<|endoftext|>`. In its head, `<|im_end|>` has the same row as 60 other tokens.
fn with_base_model() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.add_model("raw", "chat", None, 1);
    std::fs::remove_file(sandbox.path("raw/chat_template.jinja")).unwrap();
    sandbox.edit_json("raw/tokenizer_config.json", |config| config["eos_token"] = json!("<|endoftext|>"));
    for file in ["raw/config.json", "raw/generation_config.json"] {
        sandbox.edit_json(file, |config| config["eos_token_id"] = json!(0));
    }

    let mut weights = sandbox.weights("raw");
    let data = 8 + u64::from_le_bytes(weights[..8].try_into().unwrap()) as usize;
    let header: Value = serde_json::from_slice(&weights[8..data]).unwrap();
    let head = data + number(&header["lm_head.weight"]["data_offsets"][0]) as usize;
    let row = |token: usize| head + token * WIDTH * size_of::<f32>();
    for token in 130..190 {
        weights.copy_within(row(END_OF_TURN)..row(END_OF_TURN + 1), row(token));
    }
    sandbox.write("raw/model.safetensors", weights);

    let question = |text| json!({"role": "user", "content": text});
    let answer = |text| json!({"role": "assistant", "content": text});
    let questions = ["A film?", "A book?", "A meal?", "A song?"];
    sandbox
        .write_rows("chats.jsonl", questions.map(|text| json!({"messages": [question(text), answer("a")]})));
    let pair = |text| json!({"prompt": [question(text)], "chosen": [answer("a")], "rejected": [answer("b")]});
    sandbox.write_rows("choices.jsonl", questions.map(pair));
    sandbox
}

/// The probability of ending the turn where the first chat does.
fn chance_of_ending(sandbox: &Sandbox, model: &str) -> f64 {
    let rows = sandbox.succeed(&format!("score --model {model} --data chats.jsonl")).rows();
    number(rows[0]["logprobs"].as_array().unwrap().last().unwrap()).exp()
}

#[test]
fn an_adapter_learns_to_end_its_turn_and_every_saved_folder_says_where() {
    let sandbox = with_base_model();
    sandbox
        .succeed(&format!("{SFT} {LORA} --max-steps 40 --output tuned"))
        .says(&["doesn't end at `<|im_end|>`, so that token's rows are trained too"]);
    sandbox
        .succeed(&format!("{SFT} {LORA} --max-steps 40 --train-end-token false --output frozen"))
        .says(&["responses may never stop"]);
    assert!(chance_of_ending(&sandbox, "tuned") > 0.8);
    assert!(chance_of_ending(&sandbox, "frozen") < 1.0 / 61.0);

    sandbox.succeed("merge --model tuned --output merged");
    assert!((chance_of_ending(&sandbox, "merged") - chance_of_ending(&sandbox, "tuned")).abs() < 1e-4);
    sandbox.succeed(&format!("{SFT} --max-steps 1 --output full"));
    for folder in ["tuned", "merged", "full"] {
        assert_eq!(sandbox.json(&format!("{folder}/generation_config.json"))["eos_token_id"], json!([0, 2]));
    }

    // The reference has the adapter's rows as they were, or the base's where it had none.
    for start in ["tuned", "frozen"] {
        let line =
            format!("dpo --model {start} --data choices.jsonl {LORA} --max-steps 2 --output dpo --overwrite");
        sandbox.succeed(&line).says(&["that token's rows are trained too"]);
        assert!(number(&sandbox.rows("dpo/metrics.jsonl")[0]["rewards/chosen"]).abs() < 1e-6);
    }
}

#[test]
fn no_rows_are_trained_where_the_model_knows_the_token_or_the_run_has_no_use_for_it() {
    let sandbox = with_base_model();
    sandbox.add_model("instruct", "chat", None, 1);
    for line in [
        format!("{SFT} --model instruct"),
        "sft --model raw --data demos.jsonl --chat-template chatml".into(),
        "reward --model raw --data choices.jsonl --chat-template chatml".into(),
    ] {
        let output = sandbox.succeed(&format!("{line} {LORA} --max-steps 1 --output out --overwrite"));
        assert!(!output.stderr.contains("doesn't end at"), "{}", output.stderr);
        assert!(sandbox.json("out/adapter_config.json").get("trainable_token_indices").is_none());
    }
}

#[test]
fn a_run_from_before_the_setting_goes_on_without_the_rows() {
    let sandbox = with_base_model();
    let line = format!("{SFT} {LORA} --lr-scheduler-type constant");
    sandbox.succeed(&format!("{line} --train-end-token false --max-steps 4 --output whole"));
    sandbox.succeed(&format!("{line} --train-end-token false --max-steps 2 --output old"));
    sandbox.edit_json("old/run.json", |record| {
        record["settings"].as_object_mut().unwrap().remove("train_end_token");
        record.as_object_mut().unwrap().remove("given");
    });
    sandbox.succeed(&format!("{line} --max-steps 4 --output old --resume"));
    assert!(sandbox.values("old") == sandbox.values("whole"));
}
