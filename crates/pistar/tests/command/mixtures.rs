//! Several sources of rows, a share of them held out, and what is added to every row.

use std::collections::BTreeSet;

use serde_json::json;

use crate::sandbox::{Sandbox, number};

const TEMPLATE: &str = "{% for turn in messages %}{{ turn.role }}: {{ turn.content }}{{ mark }}{{ eos_token }}{% endfor %}\
                        {% if add_generation_prompt %}assistant: {% endif %}";
/// One step that samples two responses to each training prompt, which samples.jsonl then lists.
const LISTING: &str = "rloo --model base --reward length --beta 0.1 --num-generations 2 --max-completion-length 1 \
                       --per-device-train-batch-size 200 --num-train-epochs 1 --output out --overwrite";

fn with_sources() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_rows("a.jsonl", (0..10).map(|n| json!({"prompt": format!("a{n}")})));
    sandbox.write_rows("b/train.jsonl", (0..4).map(|n| json!({"prompt": format!("b{n}")})));
    sandbox.write_rows("b/extra.jsonl", (0..6).map(|n| json!({"prompt": format!("c{n}"), "chosen": "x"})));
    sandbox
}

/// The training prompts, as often as they occur, and the held-out ones.
fn prompts(sandbox: &Sandbox) -> [Vec<String>; 2] {
    let samples = sandbox.rows("out/samples.jsonl");
    [(false, 2), (true, 1)].map(|(held_out, responses)| {
        let own = samples.iter().filter(|row| row["step"] == 1 && (row["held_out"] == true) == held_out);
        let mut texts =
            Vec::from_iter(own.step_by(responses).map(|row| row["prompt"].as_str().unwrap().into()));
        texts.sort();
        texts
    })
}

fn counts(sandbox: &Sandbox) -> [usize; 3] {
    let [training, _] = prompts(sandbox);
    ['a', 'b', 'c'].map(|source| training.iter().filter(|prompt| prompt.starts_with(source)).count())
}

#[test]
fn a_weight_says_how_often_a_sources_rows_count() {
    let sandbox = with_sources();
    sandbox
        .succeed(&format!("{LISTING} --data a.jsonl b --data-weights 0.3 2.5"))
        .says(&["(3 of its 10 rows) + b"]);
    assert_eq!(counts(&sandbox), [3, 10, 0]);
    let chosen = prompts(&sandbox);
    sandbox.succeed(&format!("{LISTING} --data a.jsonl b --data-weights 0.3 2.5 --seed 1"));
    assert_eq!(prompts(&sandbox), chosen);
    sandbox.succeed(&format!("{LISTING} --data a.jsonl b --data-weights 0.3 2.5 --dataset-seed 1"));
    assert_ne!(prompts(&sandbox), chosen);

    // The stored settings are a config, and a resumed run notices a change in any source.
    sandbox.write("stored.yaml", sandbox.json("out/run.json")["settings"].to_string());
    sandbox.succeed("rloo --config stored.yaml --resume").says(&["has all its steps already"]);
    sandbox.write_rows("b/train.jsonl", [json!({"prompt": "b9"})]);
    sandbox.run("rloo --output out --resume", "").says(&["the contents of data"]);
}

#[test]
fn the_three_spellings_of_a_mixture_give_their_rows() {
    let sandbox = with_sources();
    sandbox.write_rows("b/test.jsonl", [json!({"prompt": "t"})]);
    for (config, expected, held_out) in [
        (
            "dataset_mixture:\n  datasets:\n  - {id: a.jsonl, weight: 0.5}\n  - {id: b, config: default, split: extra, \
             columns: [prompt]}\n  seed: 3",
            [5, 0, 6],
            0,
        ),
        (
            "datasets:\n- {path: json, data_files: a.jsonl, fraction: 3}\n- {path: b, fraction: 2}",
            [6, 4, 0],
            0,
        ),
        ("dataset_mixer: {b: 0.5}\ndataset_splits: [train, test]\neval_strategy: epoch", [0, 2, 0], 1),
    ] {
        sandbox.write("mix.yaml", config);
        sandbox.succeed(&format!("{LISTING} --config mix.yaml"));
        assert_eq!((counts(&sandbox), prompts(&sandbox)[1].len()), (expected, held_out), "{config}");
    }
}

#[test]
fn a_held_out_share_has_no_prompt_of_the_training_rows() {
    let sandbox = with_sources();
    for (size, rows) in [("0.25", 6), ("4", 4)] {
        sandbox.succeed(&format!("{LISTING} --data a.jsonl --data-weights 2 --test-split-size {size}"));
        let [training, held_out] = prompts(&sandbox);
        assert_eq!((training.len(), held_out.len()), (20 - rows, rows));
        assert!(BTreeSet::from_iter(&training).is_disjoint(&BTreeSet::from_iter(&held_out)));
    }
    sandbox.write_rows("same.jsonl", vec![json!({"prompt": "a"}); 10]);
    sandbox.succeed(&format!("{LISTING} --data same.jsonl --test-split-size 3"));
    assert_eq!(prompts(&sandbox).map(|side| side.len()), [7, 3]);
}

#[test]
fn a_mixture_that_cant_be_meant_is_refused() {
    let sandbox = with_sources();
    for (flags, phrase) in [
        ("a.jsonl b --data-weights 1", "1 --data-weights for 2 sources"),
        ("a.jsonl --data-weights=-1", "weight is -1"),
        ("a.jsonl --data-weights 0.01", "leave no rows"),
        ("a.jsonl --test-split-size 10", "holds out all 10 rows"),
        (r#"{"path":"a.jsonl","weight":2} --data-weights 1"#, "weighted in two ways"),
        (r#"{"path":"a.jsonl","fraction":1} b"#, "only some sources"),
        (r#"{"path":"a.jsonl","columns":["question"]}"#, "question"),
    ] {
        sandbox.refuse(&format!("{LISTING} --data {flags}"), &[phrase]);
    }
}

#[test]
fn a_system_prompt_and_template_variables_reach_every_row_that_lacks_its_own() {
    let sandbox = Sandbox::new();
    let own = [json!({"role": "system", "content": "Own"}), json!({"role": "user", "content": "Two"})];
    sandbox.write_rows(
        "rows.jsonl",
        [json!({"prompt": "One"}), json!({"prompt": own, "chat_template_kwargs": {"mark": "?"}})],
    );
    let texts = |system: &str| {
        let config = json!({"chat_template": TEMPLATE, "chat_template_kwargs": {"mark": "!"}, "system_prompt": system, "eos_token": "e"});
        sandbox.write("rows.yaml", config.to_string());
        let survey = &sandbox
            .succeed("inspect --model base --data rows.jsonl --for ppo --json --config rows.yaml")
            .rows()[0];
        [0, 1].map(|index| survey["examples"][index]["text"].as_str().unwrap().to_owned())
    };
    assert_eq!(
        texts("Be kind"),
        ["system: Be kind!euser: One!eassistant: ", "system: Own?euser: Two?eassistant: "]
    );
    assert_eq!(texts("")[0], "user: One!eassistant: ");
}

#[test]
fn another_end_token_is_trained_and_saved_unless_the_model_lacks_it() {
    let sandbox = Sandbox::new();
    let sft = "sft --model base --data demos.jsonl --max-steps 1 --output out --eos-token";
    sandbox.refuse(&format!("{sft} <|none|>"), &["--eos-token", "no token of"]);
    sandbox.succeed(&format!("{sft} ~"));
    assert_eq!(sandbox.json("out/tokenizer_config.json")["eos_token"], "~");
    let example = &sandbox.succeed("inspect --model out --data demos.jsonl --json").rows()[0]["examples"][0];
    assert_eq!(example["text"], "The film was good.~");
    let ends = sandbox.json("out/generation_config.json")["eos_token_id"].clone();
    assert!(ends.as_array().unwrap().contains(example["token_ids"].as_array().unwrap().last().unwrap()));
}

#[test]
fn a_long_prompt_loses_its_start_and_is_counted() {
    let sandbox = Sandbox::new();
    let row = |prompt: &str| json!({"prompt": prompt, "completion": "1", "chosen": "1", "rejected": "2"});
    sandbox.write_rows("long.jsonl", [row("9~8~7~")]);
    sandbox.write_rows("short.jsonl", [row("8~7~")]);
    for method in ["sft", "dpo", "rloo --reward regex:e --max-completion-length 8"] {
        let line = format!("{method} --model base --max-steps 2 --overwrite");
        sandbox
            .succeed(&format!("{line} --data long.jsonl --max-prompt-length 4 --output cut"))
            .says(&["has lost its start"]);
        sandbox.succeed(&format!("{line} --data short.jsonl --output short"));
        assert!(sandbox.weights("cut") == sandbox.weights("short"), "{method}");
    }
}

#[test]
fn packing_fills_a_step_by_tokens_and_joins_no_rows() {
    let sandbox = Sandbox::new();
    let sft = "sft --model base --data demos.jsonl --learning-rate 1e-2";
    sandbox.succeed(&format!("{sft} --max-steps 2 --output rows"));
    sandbox
        .succeed(&format!("{sft} --max-steps 2 --packing --per-device-train-batch-size 1 --output one-pack"));
    sandbox.assert_alike("one-pack", "rows");

    sandbox
        .succeed(&format!("{sft} --packing --max-length 32 --per-device-train-batch-size 1 --output packs"));
    let tokens = Vec::from_iter(sandbox.metrics("packs").iter().map(|step| number(&step["num_tokens"])));
    assert_eq!(tokens.iter().sum::<f64>(), number(&sandbox.metrics("rows")[0]["num_tokens"]));
    assert!(tokens.len() < 8 && tokens.iter().all(|&count| count <= 32.0), "{tokens:?}");
}
