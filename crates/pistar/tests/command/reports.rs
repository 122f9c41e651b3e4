//! What report.html and the model card hold. `scripts/check-pages` opens the page in a browser.

use serde_json::{Value, json};

use crate::sandbox::{SAMPLING, SFT, Sandbox};

fn sections(sandbox: &Sandbox, page: &str) -> Value {
    let page = String::from_utf8(sandbox.read(page)).unwrap();
    let data = page.split_once(r#"type="application/json">"#).unwrap().1.split_once('<').unwrap().0;
    serde_json::from_str::<Value>(data).unwrap()["sections"].take()
}

#[test]
fn a_runs_report_has_its_curves_warnings_and_samples_whatever_they_hold() {
    let (sandbox, markup) = (Sandbox::new(), "</script><b>");
    sandbox.write_rows("prompts.jsonl", [json!({"prompt": markup})]);
    sandbox.succeed(&format!("grpo {SAMPLING} --reward regex:never --output run"));
    let run = &sections(&sandbox, "run/report.html")[0]["runs"][0];
    assert_eq!(
        (&run["record"]["status"], &run["curves"]["reward"]),
        (&json!("finished"), &json!([[1.0, 0.0], [2.0, 0.0]]))
    );
    assert!(
        run["warnings"].to_string().contains("the same reward")
            && run["samples"]["after"][0]["prompt"] == markup
    );
    assert!(
        String::from_utf8(sandbox.read("run/README.md"))
            .unwrap()
            .starts_with("---\nlibrary_name: transformers\n")
    );
}

#[test]
fn a_runs_verdict_is_printed_stored_and_reported() {
    let sandbox = Sandbox::new();
    let longer_wins =
        json!({"prompt": "It", "chosen": " was good, and more than good.", "rejected": " was."});
    sandbox.write_rows("longer.jsonl", vec![longer_wins; 8]);
    for (line, outcome, phrase) in [
        (SFT, "unclear", "not clear that it learnt"),
        ("sft --model base --data demos.jsonl --max-steps 40 --learning-rate 1e-2", "learnt", "It learnt"),
        ("reward --model base --data longer.jsonl --max-steps 4", "no_better_than_length", "than length"),
    ] {
        let printed = sandbox.succeed(&format!("{line} --output {outcome}")).stderr;
        let results = &sandbox.json(&format!("{outcome}/run.json"))["results"];
        let shown = &sections(&sandbox, &format!("{outcome}/report.html"))[0]["runs"][0]["verdict"];
        assert!(results["outcome"] == outcome && shown["outcome"] == outcome, "{results}");
        for text in [printed, results["verdict"].to_string(), shown["text"].to_string()] {
            assert!(text.contains(phrase) && !text.contains("[["), "{text}");
        }
    }
}

#[test]
fn runs_are_compared_also_with_a_half_written_line_or_no_steps() {
    let sandbox = Sandbox::new();
    for run in ["cut", "empty"] {
        sandbox.succeed(&format!("{SFT} --output {run}"));
    }
    let metrics = sandbox.read("cut/metrics.jsonl");
    sandbox.write("cut/metrics.jsonl", &metrics[..metrics.len() - 9]);
    std::fs::remove_file(sandbox.path("empty/metrics.jsonl")).unwrap();
    sandbox.succeed("report cut empty");
    let runs = &sections(&sandbox, "report.html")[0]["runs"];
    assert_eq!((&runs[0]["step"], &runs[1]["step"]), (&json!(1), &json!(0)));
    sandbox.refuse("report base", &["holds no run"]);
    sandbox.refuse("report cut --output demos.jsonl", &["left as it is"]);
}

#[test]
fn a_recipe_has_one_report_and_a_users_own_card_is_kept() {
    let sandbox = Sandbox::new();
    sandbox.write("r.yaml", "defaults: {model: base, max_steps: 1}\nstages: [{method: sft, data: demos.jsonl}, {method: dpo, data: pairs.jsonl}]");
    sandbox.succeed("run r.yaml");
    let stages = sections(&sandbox, "runs/r/report.html");
    assert_eq!((&stages[0]["title"], &stages[1]["title"]), (&json!("sft"), &json!("dpo")));

    sandbox.write("runs/r/sft/README.md", "mine");
    sandbox.succeed(&format!("{SFT} --output runs/r/sft --overwrite"));
    assert_eq!(sandbox.read("runs/r/sft/README.md"), b"mine");
}
