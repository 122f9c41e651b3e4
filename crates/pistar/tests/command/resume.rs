//! Runs that are killed, stopped, starved of disk or damaged, and go on.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use pistar_methods::{Purpose, RandomKey, Uniforms};

use crate::sandbox::{SFT, Sandbox};

const SAMPLING: &str = "--data prompts.jsonl --eval-data prompts.jsonl --max-completion-length 5";
/// With eight rows, three make an epoch whose last step is smaller.
const STEPS_IN_AN_EPOCH: usize = 3;

/// Every method, with all the state that it can have, with and without LoRA.
fn every_method(sandbox: &Sandbox) -> Vec<String> {
    sandbox.add_model("teacher", "plain", None, 2);
    let groups = format!("{SAMPLING} --reward regex:e --num-generations 2 --per-device-train-batch-size 6");
    let lines = [
        "sft --data demos.jsonl --eval-data demos.jsonl --warmup-ratio 0.3".into(),
        "reward --data pairs.jsonl --eval-data pairs.jsonl".into(),
        "dpo --data pairs.jsonl --weight-decay 0.1".into(),
        "kto --data pairs.jsonl".into(),
        format!(
            "ppo {SAMPLING} --reward regex:e --num-ppo-epochs 2 --num-mini-batches 2 --target-kl 0.01 --kl-horizon 9 --ptx-data demos.jsonl"
        ),
        format!("rloo {groups} --target-kl 0.05 --max-step-kl 0.001"),
        format!("grpo {groups} --num-iterations 2"),
        format!("rft {SAMPLING} --reward length --best-of-n --num-generations 90 --save-minutes 0"),
        format!("distill {SAMPLING} --teacher teacher"),
    ];
    let shared = "--model base --learning-rate 1e-2 --per-device-train-batch-size 3 --num-train-epochs 3 \
                  --eval-steps 2 --threads 2";
    let both = |line: String| {
        let (method, own) = line.split_once(' ').unwrap();
        ["", "--use-peft"].map(|lora| format!("{method} {shared} {own} {lora}"))
    };
    lines.into_iter().flat_map(both).collect()
}

#[track_caller]
pub fn assert_identical(sandbox: &Sandbox, run: &str, expected: &str, line: &str) {
    assert_eq!(sandbox.metrics(run), sandbox.metrics(expected), "{line}");
    let [files, expected_files] = [run, expected].map(|run| {
        let named = sandbox
            .contents(run)
            .into_iter()
            .map(|(path, bytes)| (path.file_name().unwrap().to_owned(), bytes));
        Vec::from_iter(named.filter(|(name, _)| {
            !["metrics.jsonl", "run.json", "report.html", "README.md"].iter().any(|timed| name == timed)
        }))
    });
    assert!(files == expected_files, "{line}");
    let [results, expected] =
        [run, expected].map(|run| sandbox.json(&format!("{run}/run.json"))["results"].clone());
    assert_eq!(results, expected, "{line}");
}

#[derive(Debug, Default)]
struct Kills {
    all: usize,
    inside_a_save: usize,
    at_an_epochs_end: usize,
}

/// Kills the run at a random time, as it saves, or as an epoch ends. Returns false if it finished first.
fn kill_once(
    sandbox: &Sandbox,
    line: &str,
    whole_run: Duration,
    random: &mut Uniforms,
    kills: &mut Kills,
) -> bool {
    let steps = || {
        fs::read(sandbox.path("killed/metrics.jsonl"))
            .map_or(0, |log| log.iter().filter(|&&byte| byte == b'\n').count())
    };
    let is_saving = || {
        ["checkpoints/.partial", ".incoming/tokenizer.json"]
            .iter()
            .any(|name| sandbox.path("killed").join(name).exists())
    };
    let (kind, wait, steps_before) =
        ((3.0 * random.draw()) as usize, whole_run.mul_f64(0.6 * random.draw()), steps());
    let ends_epoch = || steps() > steps_before && steps() % STEPS_IN_AN_EPOCH == 0;

    let mut child = sandbox.command(line).spawn().unwrap();
    sleep(if kind == 2 { Duration::ZERO } else { wait });
    while child.try_wait().unwrap().is_none() && ![true, is_saving(), ends_epoch()][kind] {
        sleep(Duration::from_micros(100));
    }
    child.kill().unwrap();
    let output = child.wait_with_output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code().is_none_or(|code| code == 0) && !stderr.contains("damaged"),
        "{line}\n{stderr}"
    );
    if output.status.code().is_none() {
        kills.all += 1;
        kills.inside_a_save += usize::from(is_saving());
        kills.at_an_epochs_end += usize::from(ends_epoch());
    }
    output.status.code().is_none()
}

fn kill_every_method(seed: u64, kills_for_each: usize) -> Kills {
    let (sandbox, mut kills) = (Sandbox::new(), Kills::default());
    let mut random = RandomKey::new(seed, Purpose::Evaluation).uniforms();
    for line in every_method(&sandbox) {
        let began = Instant::now();
        sandbox.succeed(&format!("{line} --output whole --overwrite --save-steps 2"));
        let (whole_run, enough) = (began.elapsed(), kills.all + kills_for_each);
        while kills.all < enough {
            let line = format!(
                "{line} --output killed --resume --save-steps {}",
                1 + (3.0 * random.draw()) as usize
            );
            while kills.all < enough && kill_once(&sandbox, &line, whole_run, &mut random, &mut kills) {}
            sandbox.succeed(&line);
            assert_identical(&sandbox, "killed", "whole", &line);
            fs::remove_dir_all(sandbox.path("killed")).unwrap();
        }
    }
    kills
}

#[test]
fn every_method_ends_with_the_same_bytes_after_being_killed() {
    kill_every_method(0, 2);
}

#[test]
#[ignore = "the same at length"]
fn two_hundred_kills() {
    let kills = kill_every_method(1, 13);
    println!("{kills:?}");
    assert!(kills.all >= 200 && kills.inside_a_save >= 20 && kills.at_an_epochs_end >= 20);
}

/// While there is a file `signals`, the third call sends each signal that it names to pistar and to itself.
const SIGNALLER: &str = "
import os, signal, time
calls = 0
def reward(completions, **_):
    global calls
    calls += 1
    if calls == 3 and os.path.exists('signals'):
        for name in open('signals').read().split():
            os.kill(os.getppid(), getattr(signal, name))
            os.kill(os.getpid(), getattr(signal, name))
            time.sleep(0.3)
    return [float('e' in text) for text in completions]
";
/// Starts a program that heeds SIGHUP, even if the tests run under nohup.
const HEEDING: &str = "import os, signal, sys; signal.signal(signal.SIGHUP, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])";
const SIGNALLED: &str = "--model base --data prompts.jsonl --reward stop.py:reward --beta 0.05 --max-steps 5 --max-completion-length 5";

#[test]
fn a_signal_finishes_the_step_and_saves_and_a_second_one_ends_the_process() {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.write("stop.py", SIGNALLER);
    sandbox.write("heeding.py", HEEDING);
    let line = format!("ppo {SIGNALLED} --learning-rate 1e-2 --resume --output");
    sandbox.succeed(&format!("{line} whole"));
    for (run, signals, code, steps) in [
        ("a", "SIGINT", Some(130), 3),
        ("b", "SIGTERM", Some(143), 3),
        ("c", "SIGINT SIGINT", None, 2),
        ("d", "SIGHUP SIGHUP", Some(129), 3),
    ] {
        sandbox.write("signals", signals);
        let output = sandbox.run(&format!("python3 heeding.py pistar {line} {run}"), "");
        assert_eq!((output.code, sandbox.metrics(run).len()), (code, steps), "{}", output.stderr);
        assert_eq!(sandbox.path(&format!("{run}/checkpoints/step-3")).exists(), code.is_some());
        assert!(!output.stderr.contains("5/5"), "{}", output.stderr);
        assert_eq!(
            sandbox.json(&format!("{run}/run.json"))["status"],
            if code.is_some() { "stopped" } else { "running" }
        );
        fs::remove_file(sandbox.path("signals")).unwrap();
        sandbox.succeed(&format!("{line} {run}"));
        assert_identical(&sandbox, run, "whole", signals);
    }
    sandbox.write("signals", "SIGHUP");
    sandbox.succeed(&format!("nohup pistar {line} immune"));
    assert_identical(&sandbox, "immune", "whole", "under nohup");
}

#[test]
fn a_recipe_goes_on_mid_stage_also_where_it_replaces_a_finished_one() {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.write("stop.py", SIGNALLER);
    let recipe = "defaults: {max_steps: 5, max_completion_length: 4, learning_rate: 1e-2}\nstages:
  - {method: sft, model: base, data: demos.jsonl}
  - {method: grpo, model: stage:sft, data: prompts.jsonl, reward: stop.py:reward, beta: 0.1}";
    for (beta, flags) in [("0.1", ""), ("0.2", "--overwrite")] {
        sandbox.write("recipe.yaml", recipe.replace("0.1", beta));
        sandbox.succeed(&format!("run recipe.yaml --output whole {flags}"));
        let before = sandbox.path("stopped/grpo").exists().then(|| sandbox.run_files("stopped/grpo"));
        sandbox.write("signals", "SIGTERM");
        assert_eq!(sandbox.run(&format!("run recipe.yaml --output stopped {flags}"), "").code, Some(143));
        assert!(before.is_none_or(|before| before == sandbox.run_files("stopped/grpo")));
        fs::remove_file(sandbox.path("signals")).unwrap();
        sandbox.succeed("run recipe.yaml --output stopped").says(&["sft is finished", "checkpoints/step-3"]);
        assert_identical(&sandbox, "stopped/grpo", "whole/grpo", beta);
    }
}

const CONSTANT: &str =
    "sft --model base --data demos.jsonl --lr-scheduler-type constant --learning-rate 1e-2 --resume";

#[test]
fn a_finished_run_is_left_alone_unless_it_is_given_more_steps() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{CONSTANT} --max-steps 4 --output whole"));
    sandbox.succeed(&format!("{CONSTANT} --max-steps 2 --output run"));
    let before = sandbox.contents("run");
    sandbox
        .succeed(&format!("{CONSTANT} --max-steps 2 --output run --threads 1 --save-steps 1"))
        .says(&["already"]);
    for (change, phrase) in [
        ("--max-steps 1", "max_steps was 2 and is now 1"),
        ("--max-steps 4 --seed 1", "seed was 42 and is now 1"),
        ("--max-steps 4 --per-device-train-batch-size 4", "per_device_train_batch_size was 8"),
    ] {
        sandbox.refuse(&format!("{CONSTANT} {change} --output run"), &[phrase]);
    }
    assert!(sandbox.contents("run") == before);
    sandbox.succeed(&format!("{CONSTANT} --max-steps 4 --output run --per-device-train-batch-size 4 --gradient-accumulation-steps 2"));
    assert_identical(&sandbox, "run", "whole", "raised");

    sandbox.succeed(&format!("{CONSTANT} --max-steps 2 --save-strategy no --output bare"));
    sandbox.refuse(&format!("{CONSTANT} --max-steps 4 --output bare"), &["no checkpoint"]);
    sandbox.add_model("base", "plain", None, 9);
    sandbox.write_rows("demos.jsonl", sandbox.rows("demos.jsonl").into_iter().skip(1));
    sandbox.refuse(
        &format!("{CONSTANT} --max-steps 5 --output run"),
        &["the contents of model", "the contents of data"],
    );
}

#[test]
fn a_resumed_run_takes_what_is_not_given_from_its_record() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{CONSTANT} --seed 7 --use-peft --lora-r 2 --max-steps 4 --output whole"));
    sandbox.succeed(&format!("{CONSTANT} --seed 7 --use-peft --lora-r 2 --max-steps 2 --output run"));
    sandbox.succeed("sft --output run --resume --max-steps 4").says(&["--seed 7", "--learning-rate 0.01"]);
    assert_identical(&sandbox, "run", "whole", "nothing given");
    sandbox.refuse("dpo --output run --resume", &["holds a run of sft"]);
    sandbox
        .refuse("sft --output run --resume --overwrite --seed 1", &["a run with other settings", "--model"]);
    fs::remove_file(sandbox.path("demos.jsonl")).unwrap();
    sandbox
        .refuse("sft --output run --resume --max-steps 5", &["the settings in run/run.json", "demos.jsonl"]);
}

#[test]
fn a_key_that_is_taken_out_of_a_recipe_is_a_change() {
    let sandbox = Sandbox::new();
    let recipe = "stages: [{method: sft, model: base, data: demos.jsonl, max_steps: 2, seed: 7}]";
    sandbox.write("recipe.yaml", recipe);
    sandbox.succeed("run recipe.yaml");
    sandbox.write("recipe.yaml", recipe.replace(", seed: 7", ""));
    sandbox.refuse("run recipe.yaml", &["seed was 7 and is now 42"]);

    // As the first release wrote it.
    sandbox.edit_json("runs/recipe/sft/run.json", |record| {
        drop(record.as_object_mut().unwrap().remove("given"))
    });
    sandbox.refuse("run recipe.yaml", &["seed was 7 and is now 42"]);
}

fn checkpoints(sandbox: &Sandbox, run: &str) -> String {
    let entries = fs::read_dir(sandbox.path(run).join("checkpoints")).unwrap();
    let mut names = Vec::from_iter(entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()));
    names.sort();
    names.join(" ")
}

#[test]
fn checkpoints_come_when_they_are_asked_for_and_are_models() {
    let sandbox = Sandbox::new();
    for (flags, expected) in [
        ("", "step-7"),
        ("--save-steps 3 --save-minutes 0", "step-3 step-6 step-7"),
        ("--save-minutes 0 --save-total-limit 3", "step-5 step-6 step-7"),
        ("--save-strategy epoch --per-device-train-batch-size 3", "step-3 step-6 step-7"),
    ] {
        sandbox.succeed(&format!("{SFT} --max-steps 7 {flags} --output run --overwrite"));
        assert_eq!(checkpoints(&sandbox, "run"), expected, "{flags}");
    }
    let [last, model] = ["run/checkpoints/step-7", "run"]
        .map(|name| sandbox.succeed(&format!("score --model {name} --data demos.jsonl")).stdout);
    assert_eq!(last, model);
}

#[test]
fn a_damaged_checkpoint_is_detected_and_the_one_before_it_is_used() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{CONSTANT} --max-steps 4 --output whole"));
    let flip: fn(&Path) = |path| {
        let mut bytes = fs::read(path).unwrap();
        let middle = bytes.len() / 2;
        bytes[middle] ^= 1;
        fs::write(path, bytes).unwrap();
    };
    let damages = [
        ("model.safetensors", flip),
        ("state.json", flip),
        ("checkpoint.json", flip),
        ("optimizer-0.safetensors", |path| fs::write(path, "").unwrap()),
        ("optimizer.json", |path| fs::remove_file(path).unwrap()),
    ];
    for (run, (file, damage)) in damages.into_iter().enumerate() {
        sandbox.succeed(&format!("{CONSTANT} --max-steps 2 --save-steps 1 --output {run}"));
        damage(&sandbox.path(&format!("{run}/checkpoints/step-2/{file}")));
        sandbox
            .succeed(&format!("{CONSTANT} --max-steps 4 --output {run}"))
            .says(&["step-2 is damaged", "checkpoints/step-1"]);
        assert_identical(&sandbox, &run.to_string(), "whole", file);
    }
    flip(&sandbox.path("whole/checkpoints/step-4/model.safetensors"));
    let before = sandbox.contents("whole");
    sandbox.refuse(&format!("{CONSTANT} --max-steps 5 --output whole"), &["no earlier checkpoint"]);
    assert!(sandbox.contents("whole") == before);
}

#[test]
fn a_write_error_during_a_save_leaves_the_previous_checkpoint_and_says_so() {
    let sandbox = Sandbox::new().inheriting(&["PATH"]);
    sandbox.succeed(&format!("{CONSTANT} --max-steps 4 --output whole"));
    sandbox.succeed(&format!("{CONSTANT} --max-steps 2 --output run"));
    // In blocks of 512 bytes: room for the weights, and not for the optimiser.
    sandbox
        .write("limited.sh", format!("ulimit -f {}; exec \"$@\"", sandbox.weights("run").len() * 3 / 1024));
    let line = format!("{CONSTANT} --max-steps 4 --save-steps 1 --save-total-limit 1 --output run");
    sandbox.refuse(
        &format!("sh limited.sh pistar {line}"),
        &["step-3 was not saved", "optimizer-0", "step-2 is whole"],
    );
    assert_eq!(checkpoints(&sandbox, "run"), "step-2");
    sandbox.succeed(&line);
    assert_identical(&sandbox, "run", "whole", &line);
}

#[test]
fn two_processes_cannot_write_one_folder() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{CONSTANT} --max-steps 2 --output run"));
    let (before, lock) = (sandbox.contents("run"), fs::File::open(sandbox.path("run/.lock")).unwrap());
    lock.lock().unwrap();
    for flags in ["--resume", "--overwrite"] {
        sandbox.refuse(
            &format!("{CONSTANT} --max-steps 3 --output run --resume=false {flags}"),
            &["another pistar is writing run"],
        );
    }
    assert!(sandbox.contents("run") == before);
}

#[test]
fn a_run_that_cannot_learn_says_why() {
    let sandbox = Sandbox::new();
    let line = "grpo --model base --data prompts.jsonl --reward regex:never --max-completion-length 2 --max-steps 6 --output run";
    sandbox.succeed(line).says(&[
        "hit the length limit",
        "--max-completion-length",
        "the same reward",
        "--num-generations",
    ]);
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if from.is_dir() { copy(&from, &to) } else { fs::copy(from, to).map(drop).unwrap() }
    }
}

#[test]
fn a_run_folder_of_format_1_is_resumed() {
    assert_format_1_is_resumed(&Sandbox::new(), |line| line.into());
}

/// `start` gives the command line that resumes it.
///
/// The fixture is never made again: each later format gets one of its own beside it.
pub fn assert_format_1_is_resumed(sandbox: &Sandbox, start: impl Fn(&str) -> String) {
    fs::remove_dir_all(sandbox.path("base")).unwrap();
    copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1"), &sandbox.path(""));
    // A new run behaves as those did only if it is given the defaults of their time.
    let recipe = String::from_utf8(sandbox.read("recipe.yaml")).unwrap();
    let recipe = recipe.replace("lora_r: 2", "lora_r: 2, lora_target_modules: [q_proj, v_proj]");
    sandbox.write(
        "then.yaml",
        recipe.replace("kl_horizon: 20,", "kl_horizon: 20, beta: 0.05, scale_with_kl: true,"),
    );
    sandbox.succeed("run then.yaml --output whole");
    let resumed = sandbox.succeed(&start("run recipe.yaml --output run"));
    for stage in ["dpo", "rft", "ppo"] {
        resumed.says(&[&format!("run/{stage}/checkpoints/step-2")]);
        sandbox.assert_alike(&format!("run/{stage}"), &format!("whole/{stage}"));
    }
}
