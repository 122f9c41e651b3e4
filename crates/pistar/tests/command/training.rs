//! Each method trains, and leaves what it promises.

use serde_json::{Value, json};

use crate::sandbox::{SAMPLING, Sandbox, number, numbers};

const REWARD: &str = "reward --model base --data pairs.jsonl --learning-rate 1e-2 --max-steps 12";

fn before_and_after(sandbox: &Sandbox, run: &str, what: &str) -> [f64; 2] {
    let results = &sandbox.json(&format!("{run}/run.json"))["results"];
    ["before", "after"].map(|when| number(&results[when][what]))
}

#[test]
fn sft_lowers_the_loss_and_logs_each_step() {
    let sandbox = Sandbox::new();
    let output = sandbox.succeed(
        "sft --model base --data demos.jsonl --eval-data demos.jsonl --eval-steps 4 --output out \
         --learning-rate 1e-2 --max-steps 10 --profile",
    );
    output.says(&["model base: ", "kept 8 of 8 rows", "device cpu", "memory about", "aims at", "kernels"]);
    assert_eq!(output.stdout, "");

    let metrics = sandbox.rows("out/metrics.jsonl");
    assert_eq!(
        Vec::from_iter(metrics.iter().map(|line| line["step"].as_u64().unwrap())),
        Vec::from_iter(1..=10)
    );
    assert!(metrics.iter().all(|line| line["num_tokens"].is_u64() && number(&line["step_time"]) > 0.0));
    let evaluated = metrics.iter().filter(|line| line.get("eval_loss").is_some()).map(|line| &line["step"]);
    assert_eq!(Vec::from_iter(evaluated), [4, 8, 10]);
    assert!(number(&metrics[9]["loss"]) < number(&metrics[0]["loss"]) - 1.0);

    // The saved model is the one that was evaluated last.
    let scores = sandbox.succeed("score --model out --data demos.jsonl").rows();
    let log_probs: Vec<f64> = scores.iter().flat_map(|row| numbers(&row["logprobs"])).collect();
    let loss = -log_probs.iter().sum::<f64>() / log_probs.len() as f64;
    assert!((loss - number(&metrics[9]["eval_loss"])).abs() < 1e-4);
}

#[test]
fn a_reward_model_learns_the_pairs_and_knows_its_mean() {
    let sandbox = Sandbox::new();
    let output = sandbox.succeed(&format!("{REWARD} --output judge"));
    output.says(&["on 8 training pairs", "accuracy 1.000", "longer wins", "calibration", "with length"]);

    let scores = sandbox.succeed("score --reward judge --data pairs.jsonl").rows();
    assert!(scores.iter().all(|row| number(&row["chosen"]) > number(&row["rejected"])));
    let mean = scores.iter().map(|row| number(&row["chosen"]) + number(&row["rejected"])).sum::<f64>() / 16.0;
    let config = pistar_model::Config::read(&sandbox.path("judge")).unwrap();
    assert!((config.reward_statistics.unwrap().mean - mean).abs() < 1e-4);
    assert!(config.pad_token.is_some_and(|pad| pad != 0), "0 is the end token");

    sandbox.succeed(&format!("{REWARD} --eval-data pairs.jsonl --output again")).says(&["8 held-out pairs"]);
    assert_eq!(sandbox.rows("again/metrics.jsonl")[11]["eval_accuracy"], 1.0);
}

#[test]
fn ppo_is_paid_what_score_gives_and_starts_its_critic_from_a_matching_reward_model() {
    let sandbox = Sandbox::new();
    sandbox.add_model("other", "sentencepiece", None, 2);
    sandbox.write_rows("held-out.jsonl", [json!({"prompt": "the end"})]);
    for (backbone, critic) in [("base", "starts as the reward model"), ("other", "with a zero head")] {
        sandbox.succeed(&format!("{REWARD} --model {backbone} --output judge --overwrite"));
        let ppo =
            format!("ppo {SAMPLING} --reward judge --eval-data held-out.jsonl --output out --overwrite");
        sandbox.succeed(&ppo).says(&[critic, "aims at π*", "a KL of 6.5 nats", "before", "after"]);

        let samples = sandbox.rows("out/samples.jsonl");
        assert_eq!(samples.len(), 1 + 2 * 32 + 1);
        assert!(samples.iter().all(|row| row["held_out"] == (row["prompt"] == "the end")));
        let scores = sandbox.succeed("score --reward judge --data out/samples.jsonl").rows();
        for (sample, score) in samples.iter().zip(scores) {
            assert!((number(&sample["reward"]) - number(&score["reward"])).abs() < 1e-4);
        }
    }
}

#[test]
fn ppo_takes_its_options() {
    let sandbox = Sandbox::new();
    sandbox.write("text.txt", "The cat sat.\nThe dog ran.\n");
    let output = sandbox.succeed(&format!(
        "ppo {SAMPLING} --reward length --output out --ptx-data text.txt --beta 0.05 --target-kl 5 --kl-horizon 64 \
         --missing-eos-penalty 1 --num-mini-batches 2 --cliprange-value 0 --max-grad-norm 0 --gamma 0.9"
    ));
    output.says(&[
        "aims elsewhere",
        "--ptx-data",
        "--missing-eos-penalty",
        "--gamma 0.9",
        "first step against",
    ]);
    let metrics = sandbox.rows("out/metrics.jsonl");
    assert!(number(&metrics[0]["loss/ptx_avg"]) > 0.0);
    assert_eq!(metrics[0]["val/clipfrac_avg"], 0.0);
    assert_eq!(metrics[0]["reward"], metrics[0]["completions/mean_length"]);
    // The KL is far below its target, so β falls by 0.2 × 32/64.
    assert!((number(&metrics[1]["beta"]) - 0.045).abs() < 1e-9);
    assert_eq!(sandbox.json("out/run.json")["settings"]["ptx_batch_size"], 4);
}

#[test]
fn every_route_raises_a_reward() {
    let sandbox = Sandbox::new();
    sandbox.write_rows("many.jsonl", (0..48).map(|n| json!({"prompt": format!("Day {n}")})));
    for method in ["ppo", "rloo", "grpo", "rft"] {
        sandbox.succeed(&format!(
            "{method} --model base --data many.jsonl --eval-data many.jsonl --reward regex:^[a-z] --output {method} \
             --max-completion-length 2 --per-device-train-batch-size 32 --learning-rate 1e-2 --max-steps 60"
        ));
        let [before, after] = before_and_after(&sandbox, method, "reward");
        assert!(before < 0.5 && after > 0.75, "{method}: {before} to {after}");
    }
}

#[test]
fn rft_saves_what_it_kept_as_rows_for_sft() {
    let sandbox = Sandbox::new();
    let output = sandbox.succeed(&format!("rft {SAMPLING} --reward regex:e --beta 0.01 --output out"));
    output.says(&["acceptance rate", "aims at π* at β = 0.01"]);
    let kept = sandbox.rows("out/kept.jsonl");
    assert!(kept.iter().all(|row| row["completion"].as_str().unwrap().contains('e')));
    assert_eq!(sandbox.json("out/run.json")["results"]["acceptance_rate"], kept.len() as f64 / 64.0);
    let sft = sandbox.succeed("sft --model base --data out/kept.jsonl --max-steps 1 --output again");
    sft.says(&[&format!("kept {0} of {0} rows", kept.len())]);

    sandbox
        .succeed(&format!("rft {SAMPLING} --reward length --best-of-n --output best"))
        .says(&["--best-of-n"]);
    assert_eq!(sandbox.rows("best/kept.jsonl").len(), 8);
}

#[test]
fn dpo_widens_the_margin_and_counts_identical_sides() {
    let sandbox = Sandbox::new();
    let same = json!({"prompt": "The film", "chosen": " was.", "rejected": " was."});
    sandbox.write_rows("pairs.jsonl", sandbox.rows("pairs.jsonl").into_iter().chain([same]));
    let output = sandbox
        .succeed("dpo --model base --data pairs.jsonl --learning-rate 1e-2 --max-steps 3 --output out");
    output.says(&["dropped 1 (identical sides)", "aims at π* at β = 0.1"]);
    let metrics = sandbox.rows("out/metrics.jsonl");
    assert!((number(&metrics[0]["loss"]) - 2f64.ln()).abs() < 1e-4);
    assert!(number(&metrics[2]["rewards/margins"]) > 0.1);
}

#[test]
fn distillation_works_between_vocabularies_that_differ_in_padding() {
    let sandbox = Sandbox::new();
    sandbox.add_model("padded", "plain", Some(400), 2);
    for (student, teacher) in [("base", "padded"), ("padded", "base")] {
        for over in ["vocabulary", "sampled"] {
            let output = sandbox.succeed(&format!(
                "distill {SAMPLING} --model {student} --teacher {teacher} --kl-over {over} --output out --overwrite"
            ));
            assert_eq!(output.stderr.contains("are resized"), (student, over) != ("base", "sampled"));
            assert!(sandbox.rows("out/metrics.jsonl").iter().all(|step| number(&step["grad_norm"]) > 0.0));
            let sizes = ["out", student]
                .map(|model| sandbox.json(&format!("{model}/config.json"))["vocab_size"].clone());
            assert_eq!(sizes[0], sizes[1]);
        }
    }
}

#[test]
fn distillation_closes_in_on_the_teacher() {
    let sandbox = Sandbox::new();
    sandbox
        .succeed("sft --model base --data demos.jsonl --learning-rate 1e-2 --max-steps 10 --output teacher");
    for over in ["vocabulary", "sampled"] {
        sandbox.succeed(&format!(
            "distill {SAMPLING} --teacher teacher --kl-over {over} --eval-data prompts.jsonl --output {over} \
             --learning-rate 1e-2 --max-steps 20 --per-device-train-batch-size 32"
        ));
        let [before, after] = before_and_after(&sandbox, over, "kl");
        assert!(after < 0.75 * before, "{over}: {before} to {after}");
    }
}

#[test]
fn chats_go_through_all_three_stages() {
    let sandbox = Sandbox::new();
    sandbox.add_model("chat", "chat", None, 3);
    let turn = |role: &str, content: &str| -> Value { json!([{"role": role, "content": content}]) };
    let (prompt, good, bad) = (turn("user", "Hi"), turn("assistant", "Hello."), turn("assistant", "No."));
    sandbox.write_rows(
        "all.jsonl",
        [json!({"prompt": prompt, "completion": good, "chosen": good, "rejected": bad})],
    );
    let shared = "--data all.jsonl --max-steps 1";
    sandbox.succeed(&format!("sft --model chat {shared} --output sft"));
    sandbox.succeed(&format!("reward --model sft {shared} --output judge"));
    sandbox
        .succeed(&format!("ppo --model sft --reward judge {shared} --max-completion-length 4 --output ppo"));
    assert_eq!(sandbox.rows("ppo/samples.jsonl")[0]["prompt"], prompt);
    assert_eq!(sandbox.read("ppo/chat_template.jinja"), sandbox.read("chat/chat_template.jinja"));
}
