//! What a Python reward is given, what it logs, and the processes that it runs in.

use serde_json::{Value, json};

use crate::sandbox::{SAMPLING, Sandbox, number};

const LOGGING: &str = r#"
open("imports", "a").write("x")

def logs(completions, trainer_state, log_metric, log_extra):
    state = trainer_state
    for name in ["global_step", "max_steps", "epoch", "num_input_tokens_seen"]:
        log_metric("seen/" + name, getattr(state, name))
    log_metric("history", sum(line["step"] for line in state.log_history))
    for value in [1, 2, 6, float("nan")]:
        log_metric("reward", value)
    log_extra("text", completions)
    log_extra("odd", [{"value": float("nan"), "set": {1}, "half": "\ud800"}] * len(completions))
    return [len(text) for text in completions]

def again(completions, log_extra):
    log_extra("text", range(len(completions)))
    return [0] * len(completions)

def short(completions, log_extra):
    log_extra("text", ["one"])
    return [0] * len(completions)

def echoes(completions, log_extra, trainer_state, log_metric, **columns):
    for name, values in columns.items():
        log_extra(name, values)
    return [0] * len(completions)
"#;

fn with_file(name: &str, source: &str) -> Sandbox {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.write(name, source);
    sandbox
}

#[test]
fn a_function_sees_the_runs_state_and_its_logs_are_kept_across_a_resumption() {
    let sandbox = with_file("own.py", LOGGING);
    let rewards = "--reward own.py:logs --reward ./own.py:again";
    let grpo = format!(
        "grpo {SAMPLING} {rewards} --per-device-train-batch-size 8 --eval-data prompts.jsonl --output out"
    );
    sandbox.succeed(&grpo);
    assert_eq!(sandbox.read("imports"), b"x");
    sandbox.succeed(&format!("{grpo} --resume --max-steps 3"));

    let steps = sandbox.rows("out/metrics.jsonl");
    let each = |name: &str| Vec::from_iter(steps.iter().map(|step| number(&step[name])));
    assert_eq!(each("seen/global_step"), [0.0, 1.0, 2.0]);
    assert_eq!(each("seen/max_steps"), [2.0, 2.0, 3.0]);
    assert_eq!(each("seen/epoch"), [0.0, 0.125, 0.25]);
    assert_eq!(each("history"), [0.0, 1.0, 3.0]);
    assert_eq!(each("seen/num_input_tokens_seen")[2], each("num_tokens")[..2].iter().sum::<f64>());
    assert_eq!(each("logged/reward"), [3.0; 3]);
    assert_eq!(each("reward"), each("rewards/logs/mean"));
    assert_eq!([&steps[2]["eval_seen/global_step"], &steps[2]["eval_logged/reward"]], [3.0, 3.0]);

    for (index, sample) in sandbox.rows("out/samples.jsonl").iter().enumerate() {
        let odd = json!({"value": null, "set": "{1}", "half": "?"});
        assert_eq!(
            sample["extra"],
            json!({"text": sample["completion"], "odd": odd, "again/text": index % 8})
        );
    }
}

#[test]
fn every_method_and_score_keep_what_is_logged() {
    let sandbox = with_file("own.py", LOGGING);
    for method in ["ppo", "rft --best-of-n"] {
        sandbox.succeed(&format!("{method} {SAMPLING} --reward own.py:logs --output out --overwrite"));
        let samples = sandbox.rows("out/samples.jsonl");
        assert!(
            !samples.is_empty()
                && samples.iter().all(|sample| sample["extra"]["text"] == sample["completion"])
        );
    }
    assert_eq!(sandbox.json("out/run.json")["results"]["logged"]["reward"], 3.0);

    let output = sandbox.succeed("score --data pairs.jsonl --reward own.py:logs");
    output.says(&["logged reward: 3"]);
    assert_eq!(output.rows()[0]["rejected_extra"]["text"], " was bad!");
}

#[test]
fn a_column_of_the_wrong_length_is_refused() {
    let sandbox = with_file("own.py", LOGGING);
    sandbox.refuse("score --data demos.jsonl --reward own.py:short", &["1 values of `text` for 8 responses"]);
}

#[test]
fn every_column_is_passed_as_it_was_given_whichever_rows_a_batch_holds() {
    let sandbox = with_file("own.py", LOGGING);
    let rows = [
        json!({"prompt": "A", "text": "its source", "chosen": " b", "rejected": " c", "margin": 2}),
        json!({"instruction": "Add", "input": "1 1", "output": "2", "rare": [1]}),
    ];
    sandbox.write_rows("prompts.jsonl", rows.clone());
    sandbox.succeed(&format!("grpo {SAMPLING} --shuffle-dataset false --reward own.py:echoes --output out"));
    let samples = sandbox.rows("out/samples.jsonl");
    for (row, sample) in rows.iter().zip([&samples[0], &samples[8]]) {
        for name in ["text", "chosen", "rejected", "margin", "instruction", "input", "output", "rare"] {
            assert_eq!(sample["extra"].get(name), Some(row.get(name).unwrap_or(&Value::Null)), "{name}");
        }
    }
}

const PROCESSES: &str = r#"
import ctypes, multiprocessing, os, subprocess, time

def doubled(text):
    return 2 * len(text)

def pooled(method, completions):
    context = multiprocessing.get_context(method)
    for _ in range(10 if method == "fork" else 1):
        checker = context.Process(target=time.sleep, args=(60,))
        checker.start()
        checker.terminate()
        checker.join()
    with context.Pool(2) as workers:
        return workers.map(doubled, completions)

def fork(completions): return pooled("fork", completions)
def spawn(completions): return pooled("spawn", completions)

def leaves(completions):
    multiprocessing.get_context("fork").Process(target=time.sleep, args=(120,)).start()
    subprocess.Popen(["sleep", "120"])
    return [0] * len(completions)

def dies(completions):
    leaves(completions)
    os._exit(3)

def hangs(completions):
    leaves(completions)
    open("hanging", "w").close()
    # It holds the interpreter's lock, as a regular expression that backtracks would.
    ctypes.PyDLL(None).sleep(120)
"#;

#[cfg(unix)]
mod processes {
    use std::process::Command;
    use std::thread::sleep;
    use std::time::{Duration, Instant};

    use super::*;

    /// Well short of the time that the processes would live by themselves.
    const PROMPTLY: Duration = Duration::from_secs(60);

    #[test]
    fn multiprocessing_works_by_fork_and_by_spawn_whatever_the_file_is_called() {
        let sandbox = with_file("own.py", PROCESSES);
        sandbox.write("my/json.py", PROCESSES);
        // It must not be taken for the standard library's.
        sandbox.write("asyncio.py", "raise SystemExit(1)");
        for file in ["own.py", "my/json.py"] {
            let rewards = format!("--reward {file}:fork --reward {file}:spawn --reward-timeout 50");
            let rows = sandbox.succeed(&format!("score --data demos.jsonl {rewards}")).rows();
            assert_eq!(rows[0]["reward"], 4.0 * " was good.".len() as f64);
        }
    }

    // Every process inherits pistar's stderr, so reading that to its end waits for the last of them.
    #[test]
    fn no_process_outlives_a_command_that_ends_fails_or_times_out() {
        let sandbox = with_file("own.py", PROCESSES);
        for (function, phrase) in
            [("leaves", ""), ("dies", "exit status: 3"), ("hangs --reward-timeout 4", "no answer")]
        {
            let began = Instant::now();
            let output = sandbox.run(&format!("score --data demos.jsonl --reward own.py:{function}"), "");
            output.says(&[phrase]);
            assert_eq!(output.succeeded, phrase.is_empty());
            assert!(began.elapsed() < PROMPTLY, "{function}");
        }
    }

    #[test]
    fn no_process_outlives_a_run_that_is_interrupted_or_killed() {
        for signal in ["INT", "KILL"] {
            let sandbox = with_file("own.py", PROCESSES);
            let line = format!("grpo {SAMPLING} --reward own.py:hangs --output out");
            let mut run = sandbox.command(&line).spawn().unwrap();
            while !sandbox.path("hanging").exists() {
                assert!(run.try_wait().unwrap().is_none());
                sleep(Duration::from_millis(20));
            }
            let began = Instant::now();
            // The first interruption only asks the run to stop after its step.
            while run.try_wait().unwrap().is_none() {
                Command::new("sh").args(["-c", &format!("kill -s {signal} {}", run.id())]).status().unwrap();
                sleep(Duration::from_millis(200));
            }
            run.wait_with_output().unwrap();
            assert!(began.elapsed() < PROMPTLY, "{signal}");
        }
    }
}
