//! `pistar export`. scripts/check_export.py has llama.cpp run the files.

use serde_json::json;

use crate::sandbox::Sandbox;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.add_model("chat", "chat", None, 2);
    let turns = |text| json!({"messages": [{"role": "user", "content": text}, {"role": "assistant", "content": "Good."}]});
    sandbox.write_rows("demos.jsonl", ["The film?", "The book?"].map(turns));
    sandbox
}

fn text(sandbox: &Sandbox, file: &str) -> String {
    String::from_utf8_lossy(&sandbox.read(file)).into()
}

fn figure_after(stderr: &str, phrase: &str) -> f64 {
    stderr.split_once(phrase).unwrap().1.split_whitespace().next().unwrap().parse().unwrap()
}

#[test]
fn both_files_give_the_system_prompt_of_the_run() {
    let sandbox = sandbox();
    sandbox.write("run.yaml", "system_prompt: 'Say \"\"\"{{ yes }}\"\"\".'\n");
    sandbox.succeed(
        "sft --model chat --data demos.jsonl --config run.yaml --use-peft --max-steps 2 --output tuned",
    );
    sandbox.succeed("export --model tuned --output served/m.gguf").says(&["moved it by"]);
    let quoted = r#"Say \"\"\"{{ yes }}\"\"\"."#;
    assert!(text(&sandbox, "served/m.gguf").contains(&format!("'content': \"{quoted}\"")));
    let modelfile = text(&sandbox, "served/m.Modelfile");
    assert!(
        modelfile.contains(&format!(r#"else }}}}{{{{ "<|im_start|>system\n{quoted}<|im_end|>"#)),
        "{modelfile}"
    );
    assert_eq!(modelfile.matches(r#"""""#).count(), 2);
    assert!(modelfile.contains("PARAMETER stop \"<|im_end|>\""));
}

#[test]
fn a_coarser_format_moves_the_model_further_and_can_hide_a_small_update() {
    let sandbox = sandbox();
    sandbox.succeed("sft --model chat --data demos.jsonl --learning-rate 3e-6 --max-steps 2 --output tuned");
    let [fine, medium, coarse] = ["f16", "bf16", "q8_0"].map(|format| {
        sandbox.succeed(&format!("export --model tuned --quantization {format} --output {format}.gguf"))
    });
    let rounding = [&fine, &medium, &coarse].map(|output| figure_after(&output.stderr, "a KL of"));
    assert!(
        rounding[0] > 0.0 && 10.0 * rounding[0] < rounding[1] && rounding[1] < rounding[2],
        "{rounding:?}"
    );
    coarse.says(&["may hide it"]);
    assert!(sandbox.read("q8_0.gguf").len() < sandbox.read("f16.gguf").len());
}

#[test]
fn what_gguf_cant_express_is_refused_and_leaves_no_file() {
    let sandbox = sandbox();
    sandbox.succeed("export --model chat --output served/m.gguf --num-samples 0");
    let before = sandbox.contents("served");
    sandbox.refuse("export --model chat --output served/m.gguf", &["exists", "--overwrite"]);
    sandbox.refuse("export --model chat --output served", &["doesn't name a GGUF file"]);

    let again = "export --model chat --output served/m.gguf --overwrite";
    sandbox.edit_json("chat/tokenizer_config.json", |config| {
        config["tokenizer_class"] = "TokenizersBackend".into()
    });
    sandbox
        .edit_json("chat/tokenizer.json", |tokenizer| tokenizer["normalizer"] = json!({"type": "Lowercase"}));
    sandbox.refuse(again, &["the tokenizer of chat", "Lowercase"]);
    sandbox.edit_json("chat/config.json", |config| config["hidden_act"] = "gelu".into());
    sandbox.refuse(again, &["this llama model has this activation function"]);
    assert!(sandbox.contents("served") == before);
}
