//! Several processes against one.

use pistar_model::Architecture;
use serde_json::json;

use crate::sandbox::{CONTEXT, SFT, Sandbox, distance};

const BATCH: usize = 12;
/// An epoch's last step then has one row, and leaves ranks with none.
const ROWS: usize = 13;
/// A low token budget gives the ranks different numbers of micro-batches.
const RECIPE: &str = "
defaults: {model: base, learning_rate: 3e-3, num_train_epochs: 2, max_completion_length: 5, eval_steps: 3, dtype: float32,
           reward: ['regex:e', length], reward_weights: [1, 0.1], per_device_train_batch_size: PER_RANK}
stages:
  - {method: sft, data: demos.jsonl, eval_data: demos.jsonl, weight_decay: 0.1, token_budget: 40}
  - {method: reward, data: pairs.jsonl, eval_data: pairs.jsonl, use_peft: true}
  - {name: whole-reward, method: reward, data: pairs.jsonl, token_budget: 40}
  - {method: dpo, data: pairs.jsonl, eval_data: pairs.jsonl, sft_weight: 0.5}
  - {method: kto, data: pairs.jsonl, eval_data: pairs.jsonl}
  - {method: ppo, data: prompts.jsonl, eval_data: one.jsonl, num_ppo_epochs: 2, num_mini_batches: 2, target_kl: 0.01,
     kl_horizon: 20, ptx_data: demos.jsonl, ptx_batch_size: 2}
  - {method: rloo, data: prompts.jsonl, num_generations: 4, num_train_epochs: 1, use_peft: true}
  - {method: grpo, data: prompts.jsonl, num_generations: 4, num_train_epochs: 1, scale_rewards: batch, num_iterations: 2}
  - {name: frozen, method: rloo, model: deep, data: prompts.jsonl, num_generations: 4, max_steps: 2, freeze_layers: 1}
  - {method: rft, data: prompts.jsonl, eval_data: prompts.jsonl, best_of_n: true}
  - {method: distill, data: prompts.jsonl, teacher: stage:sft}
  - {method: label, data: pairs.jsonl, judge: 'regex:bad', reward_weights: null}
  - {name: relabelled, method: reward, data: stage:label}
";
const STAGES: [&str; 12] = [
    "relabelled",
    "sft",
    "reward",
    "whole-reward",
    "dpo",
    "kto",
    "ppo",
    "rloo",
    "grpo",
    "frozen",
    "rft",
    "distill",
];

/// With rows of many lengths, and a recipe `N.yaml` of every method for N ranks.
fn furnished(sandbox: Sandbox) -> Sandbox {
    sandbox.add_model_of("deep", "plain", |size| Architecture::small_llama(size, 32, 2, CONTEXT), 1);
    let prompts = || (0..ROWS).map(|row| format!("The {}film", "good ".repeat(row * 5 % ROWS)));
    sandbox.write_rows("prompts.jsonl", prompts().map(|prompt| json!({"prompt": prompt})));
    sandbox.write_rows("one.jsonl", [json!({"prompt": "A meal"})]);
    sandbox.write_rows("demos.jsonl", prompts().map(|prompt| json!({"prompt": "A", "completion": prompt})));
    sandbox.write_rows(
        "pairs.jsonl",
        prompts().map(|prompt| json!({"prompt": prompt, "chosen": " was good.", "rejected": " was bad!"})),
    );
    for ranks in 1..=4 {
        sandbox.write(&format!("{ranks}.yaml"), RECIPE.replace("PER_RANK", &(BATCH / ranks).to_string()));
    }
    sandbox
}

/// `start` gives the command line for a number of ranks.
fn assert_ranks_give_one_ranks_result(
    sandbox: &Sandbox,
    counts: &[usize],
    start: impl Fn(usize, &str) -> String,
) {
    sandbox.succeed("run 1.yaml --output 1");
    for &ranks in counts {
        let output = sandbox.succeed(&start(ranks, &format!("run {ranks}.yaml --output {ranks}")));
        assert_eq!(output.stderr.matches("Stage 1 of").count(), 1, "{}", output.stderr);
        STAGES
            .iter()
            .for_each(|stage| sandbox.assert_alike(&format!("{ranks}/{stage}"), &format!("1/{stage}")));
    }
}

#[test]
fn launchers_that_cannot_be_joined_are_refused() {
    let mut launchers = vec![("LOCAL_RANK", "WORLD_SIZE", "torchrun")];
    if !cfg!(feature = "mpi") {
        launchers.push(("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "--features mpi"));
        launchers.push(("SLURM_PROCID", "SLURM_STEP_NUM_TASKS", "srun started 4 copies"));
    }
    for (rank, ranks, phrase) in launchers {
        let mut sandbox = Sandbox::new();
        sandbox.variables.extend([(rank, "0".into()), (ranks, "4".into())]);
        sandbox.refuse(&format!("{SFT} --output out"), &[phrase, "each train alone"]);
    }
    Sandbox::new().refuse(&format!("{SFT} --gpus 2 --output out"), &["--gpus can't be used"]);
}

/// `scripts/check-cuda` runs it through the shim.
#[test]
#[ignore = "needs three GPUs or the shim"]
fn on_three_devices_every_method_gives_one_gpus_result() {
    let mut sandbox = furnished(Sandbox::on_gpus());
    sandbox.variables.push(("TMPDIR", sandbox.path("").display().to_string()));
    assert_ranks_give_one_ranks_result(&sandbox, &[3], |gpus, line| format!("{line} --gpus {gpus}"));
    sandbox.refuse(&format!("{SFT} --gpus 9 --output out"), &["--gpus is 9"]);
}

#[test]
#[ignore = "needs three GPUs or the shim"]
fn on_three_devices_in_bfloat16_ranks_save_and_resume_their_float32_weights() {
    let mut sandbox = furnished(Sandbox::on_gpus());
    sandbox.variables.push(("TMPDIR", sandbox.path("").display().to_string()));
    // The rate is so low that rounding the weights to bfloat16 would undo the training.
    let line = "sft --model base --data demos.jsonl --learning-rate 1e-5 --lr-scheduler-type constant \
                --save-dtype float32 --token-budget 40 --resume";
    let train = |run: &str, gpus: usize, batch: usize, steps: usize| {
        let sizes = format!("--gpus {gpus} --per-device-train-batch-size {batch} --max-steps {steps}");
        sandbox.succeed(&format!("{line} {sizes} --output {run}"))
    };
    train("one", 1, BATCH, 4);
    train("three", 3, BATCH / 3, 4);
    for (run, gpus) in [("again", 3), ("fewer", 2)] {
        train(run, 3, BATCH / 3, 2);
        train(run, gpus, BATCH / 3, 4).says(&["step-2"]);
    }
    assert!(sandbox.weights("again") == sandbox.weights("three"));
    let expected = sandbox.values("one");
    let update = distance(&sandbox.values("base"), &expected);
    for run in ["three", "fewer"] {
        assert!(distance(&sandbox.values(run), &expected) < 0.1 * update, "{run}");
    }
}

/// Rank 1's third call makes the shim refuse its pistar any more memory.
const FILLER: &str = "
import os
calls = 0
def reward(completions, **_):
    global calls
    calls += 1
    if calls == 3 and os.environ.get('PISTAR_RANK') == '1':
        open(f'full-{os.getppid()}', 'w')
    return [float('e' in text) for text in completions]
";

#[test]
#[ignore = "needs the shim"]
fn on_the_shim_a_rank_that_runs_out_of_memory_ends_the_job_and_leaves_a_whole_checkpoint() {
    let mut sandbox = furnished(Sandbox::on_gpus());
    sandbox
        .variables
        .extend([("TMPDIR", sandbox.path("").display().to_string()), ("SHIM_FAULT", "memory".into())]);
    sandbox.write("fill.py", FILLER);
    let line = "rloo --model base --data prompts.jsonl --reward fill.py:reward --max-steps 3 --beta 0.1 --num-generations 2 \
                --max-completion-length 5 --per-device-train-batch-size 2 --save-steps 2 --resume --output run";
    let output = sandbox.run(&format!("{line} --gpus 2"), "");
    assert!(!output.succeeded);
    output.says(&["rank 1: ", "OUT_OF_MEMORY", "--token-budget", "rank 1 has ended"]);
    sandbox.succeed(line).says(&["step-2"]);
}

#[cfg(feature = "mpi")]
mod under_mpirun {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::resume::assert_format_1_is_resumed;

    fn sandbox() -> Sandbox {
        let mut sandbox = furnished(Sandbox::new().inheriting(&["HOME", "PATH"]));
        sandbox.variables.extend(
            ["OMPI_ALLOW_RUN_AS_ROOT", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"].map(|name| (name, "1".into())),
        );
        sandbox
    }

    fn mpirun(ranks: usize, line: &str) -> String {
        format!("mpirun --oversubscribe --bind-to none -n {ranks} pistar {line}")
    }

    #[test]
    fn two_three_and_four_ranks_give_one_ranks_result_and_share_the_optimiser() {
        let sandbox = sandbox();
        assert_ranks_give_one_ranks_result(&sandbox, &[2, 3, 4], mpirun);
        let bytes = |run, rank| {
            sandbox.read(&format!("{run}/sft/checkpoints/step-4/optimizer-{rank}.safetensors")).len() as f64
        };
        assert!([0, 1].iter().all(|&rank| (bytes(2, rank) / bytes(1, 0) - 0.5).abs() < 0.02));
    }

    /// While there is a file `signal`, rank 1's third call sends that signal to its own pistar.
    const SIGNALLER: &str = "
import os, signal, time
calls = 0
def reward(completions, **_):
    global calls
    calls += 1
    if calls == 3 and os.environ.get('OMPI_COMM_WORLD_RANK') == '1' and os.path.exists('signal'):
        os.kill(os.getppid(), getattr(signal, open('signal').read()))
        time.sleep(0.3)  # on a busy machine, a tiny step can end before the handler runs
    return [float('e' in text) for text in completions]
";

    #[test]
    fn a_signal_to_one_rank_ends_the_job_and_any_number_of_ranks_resume_it() {
        let sandbox = sandbox();
        sandbox.write("stop.py", SIGNALLER);
        let line = "ppo --model base --data prompts.jsonl --reward stop.py:reward --max-steps 5 --max-completion-length 5 \
                    --beta 0.05 --num-ppo-epochs 2 --learning-rate 3e-3 --per-device-train-batch-size 2 --save-steps 2 --resume --output";
        sandbox.succeed(&mpirun(2, &format!("{line} whole")));
        for (run, signal, checkpoint, ranks) in
            [("a", "SIGKILL", "step-2", 2), ("b", "SIGTERM", "step-3", 3), ("c", "SIGINT", "step-3", 1)]
        {
            sandbox.write("signal", signal);
            let began = Instant::now();
            assert!(!sandbox.run(&mpirun(2, &format!("{line} {run}")), "").succeeded);
            assert!(began.elapsed() < Duration::from_secs(60), "the other rank hung");
            std::fs::remove_file(sandbox.path("signal")).unwrap();
            sandbox.succeed(&mpirun(ranks, &format!("{line} {run}"))).says(&[checkpoint, "a batch of 4"]);
            sandbox.assert_alike(run, "whole");
        }
        assert!(
            sandbox.weights("a") == sandbox.weights("whole")
                && sandbox.metrics("a") == sandbox.metrics("whole")
        );
    }

    #[test]
    fn a_reward_that_fails_on_one_rank_makes_all_save() {
        let sandbox = sandbox();
        sandbox.write("stop.py", SIGNALLER);
        sandbox.write("signal", "NO_SUCH_SIGNAL");
        let line = "grpo --model base --data prompts.jsonl --reward stop.py:reward --max-steps 4 --beta 0.1 \
                    --max-completion-length 5 --learning-rate 3e-3 --per-device-train-batch-size 8 --resume --output";
        let output = sandbox.run(&mpirun(2, &format!("{line} run")), "");
        assert!(!output.succeeded);
        output.says(&["NO_SUCH_SIGNAL", "is whole"]);
        std::fs::remove_file(sandbox.path("signal")).unwrap();
        sandbox.succeed(&mpirun(2, &format!("{line} run"))).says(&["resuming"]);
        sandbox.succeed(&mpirun(2, &format!("{line} whole")));
        assert!(sandbox.weights("run") == sandbox.weights("whole"));
    }

    #[test]
    fn a_run_folder_of_format_1_is_resumed_by_any_number_of_ranks() {
        for ranks in 2..=4 {
            assert_format_1_is_resumed(&sandbox(), |line| mpirun(ranks, line));
        }
    }

    #[test]
    fn an_error_is_reported_once() {
        sandbox().refuse(&mpirun(3, &format!("{SFT} --data absent.jsonl --output out")), &["absent.jsonl"]);
    }
}
