//! `pistar lab`, as a user runs it. The exact crate holds the table's routes to their bounds.

#[allow(dead_code, reason = "shared with the other commands' tests")]
#[path = "command/sandbox.rs"]
mod sandbox;

use sandbox::{Sandbox, number, numbers};
use serde_json::Value;

/// 2 prompts with 13 responses each, few enough for a transformer to learn in seconds.
const SMALL: &str = r#"{"vocabulary": 3, "length": 2, "smoothing": 0.5, "end_token": true, "prompts": [
    {"target": 1, "corpus": {"": 9, "0": 12, "1": 4, "2": 8, "00": 20, "01": 6, "12": 15, "20": 10, "22": 5}},
    {"target": 2, "corpus": {"": 5, "1": 20, "2": 3, "01": 14, "02": 6, "10": 18, "11": 7, "21": 12, "22": 9}}]}"#;

fn sandbox() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("small.json", SMALL);
    sandbox
}

fn json(sandbox: &Sandbox, line: &str) -> Value {
    serde_json::from_str(&sandbox.succeed(&format!("lab {line} --json")).stdout).unwrap()
}

#[track_caller]
fn assert_figure(sandbox: &Sandbox, path: &str, names: &[&str]) {
    let svg = String::from_utf8(sandbox.read(path)).unwrap();
    assert!(svg.starts_with("<svg") && svg.contains("<polyline") && !svg.contains("NaN"));
    names.iter().for_each(|name| assert!(svg.contains(name), "no {name} in {path}"));
}

#[test]
fn routes_gives_every_route_as_json_as_a_table_and_as_a_figure() {
    let sandbox = sandbox();
    let names = "exact ppo rloo grpo grpo-k3 grpo-k3-no-std dpo-population dpo-100k dpo-5k rft-100k rft-5k \
                 distill distill-sampled";
    let names: Vec<&str> = names.split(' ').collect();
    let routes = json(&sandbox, "routes --language small.json --steps 200 --seeds 1 --output out");
    assert_eq!(routes.as_object().unwrap().keys().collect::<Vec<_>>(), names);
    for (name, route) in routes.as_object().unwrap() {
        let last = route["curve"].as_array().unwrap().last().unwrap();
        assert_eq!(last["step"], 200);
        for field in ["kl_to_optimum", "kl_to_reference", "reward"] {
            assert_eq!(number(&route[field]), number(&last[field]), "{name}");
        }
    }
    assert!(number(&routes["exact"]["kl_to_optimum"]) < 1e-6);
    assert_figure(&sandbox, "out/routes.svg", &names);

    let table =
        sandbox.succeed("lab routes --language small.json --steps 200 --seeds 1 --routes rloo,PPO").stdout;
    let row = table.lines().find(|line| line.starts_with("rloo")).unwrap();
    assert!(row.contains(&format!("{:.4}", number(&routes["rloo"]["reward"]))), "{table}");
    assert!(table.contains("\nppo") && !table.contains("grpo"));
}

#[test]
fn results_follow_the_seed_and_not_the_threads() {
    let sandbox = sandbox();
    let run =
        |flags| json(&sandbox, &format!("routes --routes ppo,rft-5k --steps 30 --lengths variable {flags}"));
    assert_eq!(run("--threads 1"), run("--threads 3"));
    assert_ne!(run("--seed 0"), run("--seed 1"));
}

#[test]
fn every_method_takes_a_transformer_most_of_the_way() {
    let routes = "ppo,rloo,grpo,dpo-100k,rft-5k,distill,distill-sampled";
    let routes = json(
        &sandbox(),
        &format!("routes --policy transformer --language small.json --steps 120 --routes {routes}"),
    );
    assert_eq!(routes.as_object().unwrap().len(), 7);
    for (name, route) in routes.as_object().unwrap() {
        let [start, end] = [&route["curve"][0], route].map(|point| number(&point["kl_to_optimum"]));
        assert!(start > 0.3 && end < 0.2 * start, "{name} went from {start} to {end}");
    }
    assert!(number(&routes["distill"]["teacher_kl_to_optimum"]) < 1e-3);
}

#[test]
fn a_transformer_goes_most_of_the_way_over_two_turns_with_a_tool() {
    let routes = json(&sandbox(), "routes --policy transformer --tool --steps 300 --routes rloo");
    let [start, end] =
        [&routes["rloo"]["curve"][0], &routes["rloo"]].map(|point| number(&point["kl_to_optimum"]));
    assert!(start > 0.25 && end < 0.3 * start, "from {start} to {end}");
}

#[test]
fn frontier_shows_each_response_tilted_by_its_reward() {
    let sandbox = sandbox();
    let frontier = json(&sandbox, "frontier --language small.json --beta 1,0.5 --output out");
    for responses in frontier["prompts"].as_array().unwrap() {
        let responses = responses.as_array().unwrap();
        assert_eq!(responses.len(), 13);
        for (index, beta) in [1.0, 0.5].into_iter().enumerate() {
            let weight = |odds: &Value| number(&odds["reference"]) * (number(&odds["reward"]) / beta).exp();
            let total: f64 = responses.iter().map(weight).sum();
            assert!(
                responses
                    .iter()
                    .all(|odds| (numbers(&odds["optimum"])[index] - weight(odds) / total).abs() < 1e-12)
            );
        }
    }
    assert!(number(&frontier["optima"][0]["reward"]) < number(&frontier["optima"][1]["reward"]));
    assert_figure(&sandbox, "out/frontier.svg", &["β = 0.5"]);
    assert!(sandbox.succeed("lab frontier").stdout.contains("prompt 4"));
}

#[test]
fn overoptimization_shows_the_true_reward_peak_and_fall() {
    let sandbox = sandbox();
    let study = json(&sandbox, "overoptimization --comparisons 2000 --output out");
    let model = &study["reward_models"][0];
    let (peak, end) = (&model["peak"], model["points"].as_array().unwrap().last().unwrap());
    assert!(number(&end["proxy_reward"]) > number(&peak["proxy_reward"]));
    assert!(number(&peak["true_reward"]) > 0.3 && number(&end["true_reward"]) < 0.0);
    assert_figure(&sandbox, "out/overoptimization.svg", &["2000 pairs"]);
}

#[test]
fn audit_reads_a_runs_config_and_names_the_setting_to_blame() {
    let sandbox = sandbox();
    sandbox.write(
        "run.yaml",
        "model: nowhere\nlearning_rate: 1e-6\nbeta: 0.04\nkl_in: loss\nnum_generations: 4\n",
    );
    let text = sandbox.succeed("lab audit --method grpo --config run.yaml --seeds 1 --output out");
    text.says(&["aims elsewhere"]);
    assert!(
        text.stdout.contains("Failed") && text.stdout.contains("To blame: --kl-in.\n"),
        "{}",
        text.stdout
    );
    assert_figure(&sandbox, "out/audit.svg", &["your settings", "default RLOO"]);

    let defaults = json(&sandbox, "audit --method grpo --seeds 1");
    assert_eq!(defaults["passed"], true);
    assert!(
        number(&defaults["settings"]["kl_to_optimum"]) < 5.0 * number(&defaults["rloo"]["kl_to_optimum"])
    );
}

#[test]
fn normalising_the_kl_penalty_keeps_a_transformer_from_learning_a_rare_reward() {
    let sandbox = sandbox();
    sandbox.write("run.yaml", "scale_with_kl: true");
    let audit = json(
        &sandbox,
        "audit --method grpo --config run.yaml --policy transformer --rare-reward --steps 300",
    );
    let suspect = &audit["suspects"][0];
    assert_eq!((&suspect["setting"], &suspect["to_blame"]), (&"--scale-with-kl".into(), &true.into()));
    let start = number(&audit["settings"]["curve"][0]["kl_to_optimum"]);
    let [magnified, mended] = [&suspect["kl_alone"], &suspect["kl_without"]].map(number);
    assert!(magnified > 0.6 * start && mended < 0.35 * start, "from {start} to {magnified} and {mended}");
}

#[test]
fn audit_covers_the_methods_that_train_on_stored_rows() {
    let sandbox = sandbox();
    for (method, config, blamed) in [
        ("dpo", "sft_weight: 1", "--sft-weight"),
        ("rft", "reward: length\nnum_generations: 2", "--reward-max"),
        ("rft", "best_of_n: true", "--best-of-n"),
    ] {
        sandbox.write("run.yaml", config);
        let audit = json(
            &sandbox,
            &format!("audit --method {method} --config run.yaml --language small.json --seeds 1 --steps 200"),
        );
        let first = &audit["suspects"][0];
        assert_eq!((&first["setting"], &first["to_blame"]), (&blamed.into(), &true.into()), "{config}");
    }
}

#[test]
fn a_language_reads_the_same_however_it_was_saved() {
    let sandbox = sandbox();
    let saved = format!("\u{feff}{}\r\n", SMALL.replace('\n', "\r\n"));
    sandbox.write("marked.json", &saved);
    sandbox.write("wide.json", saved.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<u8>>());
    for file in ["marked.json", "wide.json"] {
        assert_eq!(
            json(&sandbox, &format!("frontier --language {file}")),
            json(&sandbox, "frontier --language small.json")
        );
    }
}

#[test]
fn bad_input_is_refused_before_any_work() {
    let sandbox = sandbox();
    sandbox.write("big.json", SMALL.replace(r#""length": 2"#, r#""length": 30"#));
    sandbox.write("broken.json", &SMALL[..100]);
    sandbox.write("one.yaml", "num_generations: 1");
    sandbox.write("zero.yaml", "beta: 0");
    sandbox.write("typo.yaml", "kl_inn: loss");
    for (line, phrases) in [
        ("routes --language big.json", &["big.json", "too many responses", "at most 4096"][..]),
        ("routes --language broken.json", &["broken.json", "line 2"]),
        ("frontier --language missing.json", &["missing.json"]),
        ("audit --method grpo --config one.yaml", &["--num-generations is 1"]),
        ("audit --method dpo --config zero.yaml", &["--beta is 0"]),
        ("audit --method grpo --config typo.yaml", &["typo.yaml", "`kl_in`"]),
        ("overoptimization --rare-reward", &["its own rewards"]),
        ("audit --method sft", &["nothing to audit"]),
    ] {
        sandbox.refuse(&format!("lab {line} --output out"), phrases);
    }
    sandbox.refuse("lab routes --output small.json", &["can't write small.json"]);
    let output = sandbox.run("lab routes --beta 0", "");
    assert!(!output.succeeded);
    output.says(&["give a β from 0.01 to 10"]);
}
