//! Thumbs up and down, rankings, and GRPO's options, from the command.

use serde_json::{Value, json};

use crate::sandbox::{SAMPLING, Sandbox, number};

const PROMPTS: [&str; 4] = ["The film", "The book", "A meal", "The room"];
const BEST_FIRST: [&str; 4] = [" was good.", " was fine.", " was dull.", " was bad!"];

#[test]
fn kto_raises_the_good_responses_and_lowers_the_bad_and_says_if_they_are_unbalanced() {
    let sandbox = Sandbox::new();
    let cells = PROMPTS
        .map(|prompt| format!("{prompt}; was good.;TRUE\n{prompt}; was bad!;0\n{prompt}; was dull.;0\n"));
    sandbox.write("thumbs.csv", format!("Prompt;Completion;Label\n{}", cells.concat()));
    let kto = "kto --model base --data thumbs.csv --eval-data thumbs.csv --max-steps 20 --learning-rate 1e-2";
    sandbox.succeed(&format!("{kto} --output out")).says(&[
        "4 good and 8 bad",
        "--desirable-weight 2.000",
        "aims elsewhere",
    ]);
    let steps = sandbox.metrics("out");
    assert_eq!(steps[0]["loss"], 0.5);
    assert!(
        number(&steps[19]["eval_rewards/chosen"]) > 0.0 && number(&steps[19]["eval_rewards/rejected"]) < 0.0
    );
    let shown = sandbox.succeed("inspect --model base --data thumbs.csv --for kto").stdout;
    assert!(shown.contains("line 2, good") && shown.contains("line 3, bad"), "{shown}");
}

#[test]
fn a_ranking_is_trained_and_evaluated_as_its_pairs_are_with_each_response_read_once() {
    let sandbox = Sandbox::new();
    sandbox.write_rows(
        "ranked.jsonl",
        PROMPTS.map(|prompt| json!({"prompt": prompt, "responses": BEST_FIRST, "ranks": [1, 2, 3, 4]})),
    );
    let places = (0..4).flat_map(|better| (better + 1..4).map(move |worse| (better, worse)));
    let pairs_of = |prompt| {
        places
            .clone()
            .map(move |(i, j)| json!({"prompt": prompt, "chosen": BEST_FIRST[i], "rejected": BEST_FIRST[j]}))
    };
    sandbox.write_rows("paired.jsonl", PROMPTS.into_iter().flat_map(pairs_of));
    let close = |a: &Value, b: &Value| assert!((number(a) - number(b)).abs() < 1e-4, "{a} and {b}");
    for method in ["dpo", "reward --center-rewards-coefficient 0.01"] {
        let [ranked, paired] = [("ranked", 4), ("paired", 24)].map(|(name, batch)| {
            let size = format!("--per-device-train-batch-size {batch} --max-steps 3 --learning-rate 1e-3");
            sandbox.succeed(&format!(
                "{method} --model base --data {name}.jsonl {size} --output {name} --overwrite"
            ));
            sandbox.metrics(name).remove(2)
        });
        close(&ranked["loss"], &paired["loss"]);
        assert_eq!(3.0 * number(&ranked["num_tokens"]), number(&paired["num_tokens"]));
    }

    let first_line = |line: &str| {
        serde_json::from_str::<Value>(sandbox.succeed(line).stdout.lines().next().unwrap()).unwrap()
    };
    let [ranked, paired] = ["ranked", "paired"]
        .map(|name| first_line(&format!("eval --reward ranked --data {name}.jsonl --json")));
    close(&ranked["loss"], &paired["loss"]);
    close(&ranked["accuracy"], &paired["accuracy"]);
    let [ranked, paired] =
        ["ranked", "paired"].map(|name| first_line(&format!("score --reward ranked --data {name}.jsonl")));
    close(&ranked["rewards"][1], &paired["rejected"]);
}

#[test]
fn each_of_grpos_options_says_whether_it_aims_at_the_optimum() {
    let sandbox = Sandbox::new();
    let grpo = format!("grpo {SAMPLING} --reward regex:e --num-iterations 2 --output out --overwrite");
    for (flags, phrase) in [
        ("--importance-sampling-level sequence", "aims at π*"),
        ("--entropy-coef 0.01", "- --entropy-coef"),
        // Every response is truncated, so that no token is left to train.
        ("--mask-truncated-completions --max-completion-length 1", "- --mask-truncated-completions"),
        ("--loss-type cispo", "aims at π*"),
    ] {
        sandbox.succeed(&format!("{grpo} {flags}")).says(&[phrase]);
    }
    assert_eq!(sandbox.json("out/run.json")["settings"]["epsilon_high"], 5.0);
}
