//! `pistar eval` on the rows' own responses, on greedy ones, and pass@k.

use serde_json::json;

use crate::sandbox::{SAMPLING, Sandbox, number, numbers};

#[test]
fn an_sft_or_dpo_run_gets_the_held_out_figures_that_its_training_gave() {
    let sandbox = Sandbox::new();
    let rows = ["was dull.", "is a very good one.", "was bad!"];
    sandbox.write_rows("texts.jsonl", rows.map(|text| json!({"prompt": "A day ", "completion": text})));
    sandbox.write_rows(
        "sides.jsonl",
        rows.map(|text| json!({"prompt": "A day ", "chosen": "was good.", "rejected": text})),
    );
    let training = "--model base --max-steps 3 --learning-rate 1e-2";
    sandbox.succeed(&format!("sft {training} --data demos.jsonl --eval-data texts.jsonl --output sft"));
    sandbox.succeed(&format!(
        "dpo {training} --data pairs.jsonl --eval-data sides.jsonl --beta 0.3 --output dpo"
    ));
    let assert_close = |a, b| assert!((number(a) - number(b)).abs() < 1e-5, "{a} {b}");

    let sft = &sandbox.succeed("eval --model sft --data texts.jsonl --json").rows()[0];
    let logged = &sandbox.metrics("sft")[2];
    let record = sandbox.json("sft/run.json");
    assert_close(&sft["loss"], &logged["eval_loss"]);
    assert_close(&sft["reference"]["loss"], &record["derived"]["initial_eval_loss"]);
    let interval = numbers(&sft["intervals"]["loss"]);
    assert!(interval[0] < number(&sft["loss"]) && number(&sft["loss"]) < interval[1]);

    let dpo = &sandbox.succeed("eval --model dpo --data sides.jsonl --json").rows()[0];
    let logged = &sandbox.metrics("dpo")[2];
    assert_close(&dpo["loss"], &logged["eval_loss"]);
    assert_close(&dpo["accuracy"], &logged["eval_rewards/accuracies"]);

    assert!(sandbox.succeed("eval --model base --data texts.jsonl").stdout.contains("perplexity"));
    sandbox.refuse("eval --model base --data sides.jsonl", &["--reference"]);
    sandbox.refuse("eval --model sft --data prompts.jsonl", &["prompts with no responses", "--reward"]);
}

#[test]
fn at_temperature_zero_each_prompt_gets_the_response_that_generate_gives() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("rloo {SAMPLING} --reward regex:e --output run"));
    let greedy = sandbox
        .succeed("generate --model run --data prompts.jsonl --temperature 0 --max-completion-length 6")
        .rows();
    let passed =
        greedy.iter().filter(|row| row["completion"].as_str().unwrap().contains(['a', 'e', 'o'])).count();
    let eval = "eval --model run --data prompts.jsonl --reward regex:[aeo] --json --temperature";
    let results = &sandbox.succeed(&format!("{eval} 0")).rows()[0];
    assert_eq!(results["pass_at_k"].as_object().unwrap().len(), 1);
    assert!((number(&results["pass_at_k"]["1"]) - passed as f64 / 8.0).abs() < 1e-12, "{results}");
    assert!(results.get("kl").is_none() && results["num_generations"] == 1);
    sandbox.refuse(&format!("{eval} 0 --checkpoints"), &["greedy"]);

    let results = &sandbox.succeed(&format!("{eval} 0.5 --num-generations 6")).rows()[0];
    let rates = ["1", "2", "4", "6"].map(|k| number(&results["pass_at_k"][k]));
    assert!((rates[0] - number(&results["reward"])).abs() < 1e-12 && rates.is_sorted(), "{results}");
    assert!(results["reference"]["intervals"]["pass_at_k"]["2"].is_array());
}

#[test]
fn pass_at_k_is_the_share_of_subsets_that_hold_a_pass() {
    let responses = 7;
    for passed in 0..=responses {
        for k in 1..=responses {
            let subsets =
                Vec::from_iter((0_u32..1 << responses).filter(|subset| subset.count_ones() as usize == k));
            let with_a_pass = subsets.iter().filter(|&subset| subset % (1 << passed) != 0).count();
            let estimate = pistar_methods::evaluation::pass_at_k(responses, passed, k);
            assert!((estimate - with_a_pass as f64 / subsets.len() as f64).abs() < 1e-12);
        }
    }
}

#[test]
fn generate_keeps_its_rows_other_columns() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("sums.jsonl", [json!({"prompt": "The", "answer": 2, "ended": "mine"})]);
    let row = &sandbox.succeed("generate --model base --data sums.jsonl --max-completion-length 2").rows()[0];
    assert!(row["answer"] == 2 && row["ended"].is_boolean(), "{row}");
}
