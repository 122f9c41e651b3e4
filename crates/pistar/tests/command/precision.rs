//! Products in bfloat16 on a CPU, and frozen weights in four bits.

use pistar_kernels::Cpu;
use pistar_model::Architecture;

use crate::sandbox::{CONTEXT, SAMPLING, SFT, Sandbox, number};

/// With a model `base` that is wide enough for its products to be rounded.
fn wide() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.add_model_of(
        "base",
        "plain",
        |vocabulary| Architecture::small_llama(vocabulary, 64, 1, CONTEXT),
        1,
    );
    sandbox
}

fn log_prob(sandbox: &Sandbox, flags: &str) -> f64 {
    number(&sandbox.succeed(&format!("score --data demos.jsonl {flags}")).rows()[0]["logprob"])
}

#[test]
fn training_takes_bfloat16_where_it_is_fast_and_measuring_only_when_asked() {
    let sandbox = wide();
    sandbox.succeed(&format!("{SFT} --output auto"));
    let usual = if Cpu::new().has_bfloat16() { "bfloat16" } else { "float32" };
    assert_eq!(sandbox.json("auto/run.json")["settings"]["dtype"], usual);
    sandbox
        .succeed(&format!("{SFT} --dtype bfloat16 --instructions plain --output slow"))
        .says(&["slower than float32"]);

    let [auto, wide, narrow] = ["auto", "float32", "bfloat16"]
        .map(|dtype| log_prob(&sandbox, &format!("--model auto --dtype {dtype}")));
    assert!(auto == wide && narrow != wide && (narrow - wide).abs() < 0.02);
}

#[test]
fn in_either_precision_threads_change_no_byte_and_a_resumed_run_keeps_its_own() {
    let sandbox = wide();
    for dtype in ["float32", "bfloat16"] {
        let line = format!(
            "rloo {SAMPLING} --reward regex:e --beta 0.1 --lr-scheduler-type constant --warmup-steps 0 --save-steps 1"
        );
        sandbox.succeed(&format!("{line} --dtype {dtype} --threads 1 --output {dtype}"));
        sandbox.succeed(&format!("{line} --dtype {dtype} --threads 3 --max-steps 1 --output {dtype}-cut"));
        sandbox.succeed(&format!("{line} --resume --output {dtype}-cut"));
        assert!(sandbox.weights(dtype) == sandbox.weights(&format!("{dtype}-cut")), "{dtype}");
        assert!(sandbox.metrics(dtype).iter().all(|step| number(&step["policy/sampler_gap"]) < 0.02));
    }
    assert!(sandbox.weights("float32") != sandbox.weights("bfloat16"));
}

#[test]
fn an_adapter_that_was_trained_on_four_bits_is_used_measured_and_merged_on_them() {
    let sandbox = wide();
    sandbox.refuse(&format!("{SFT} --load-in-4bit --output out"), &["four bits", "--use-peft"]);
    let line = format!(
        "grpo {SAMPLING} --reward regex:e --use-peft --load-in-4bit --learning-rate 1e-9 --output still"
    );
    sandbox.succeed(&line).says(&["in four bits"]);
    sandbox.succeed("merge --model still --output merged").says(&["those rounded weights"]);

    let [whole, rounded, adapted, merged] = ["base", "base --load-in-4bit", "still", "merged"]
        .map(|model| log_prob(&sandbox, &format!("--model {model}")));
    assert!(
        (whole - rounded).abs() > 1e-3 && (adapted - rounded).abs() < 1e-4 && (merged - rounded).abs() < 1e-4
    );
    let eval = sandbox.succeed("eval --model still --data prompts.jsonl --reward regex:e --json");
    assert!(number(&eval.rows()[0]["kl"]).abs() < 1e-4);

    sandbox.edit_json("base/config.json", |config| {
        config["quantization_config"] = serde_json::json!({"quant_method": "gptq"})
    });
    sandbox.refuse(&format!("{SFT} --use-peft --output out"), &["gptq", "--load-in-4bit"]);
}
