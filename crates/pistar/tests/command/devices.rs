//! Choosing a device, and whole runs on a GPU against the same runs on the CPU.

use pistar_model::Config;
use serde_json::json;

use crate::sandbox::{SAMPLING, SFT, Sandbox, distance, number, numbers};

#[test]
fn without_a_gpu_the_cpu_is_used_and_asking_for_one_says_what_is_missing() {
    let sandbox = Sandbox::new();
    sandbox.refuse(
        &format!("{SFT} --output out --device cuda"),
        &["--device cuda can't be used", "NVIDIA's driver"],
    );
    let output = sandbox.succeed(&format!("{SFT} --output out"));
    assert!(output.stderr.contains("device cpu") && !output.stderr.contains("warning"));
}

#[test]
fn doctor_checks_the_cpu_and_says_why_there_is_no_gpu() {
    let sandbox = Sandbox::new();
    let text = sandbox.succeed("doctor").stdout;
    let counts_threads = text.contains(" threads, ") || text.contains(" 1 thread, ");
    assert!(counts_threads && text.contains("cuda NVIDIA's driver"), "{text}");
    let report = &sandbox.succeed("doctor --json").rows()[0];
    assert_eq!(
        (report["devices"][0]["name"].as_str(), report["problems"].as_array()),
        (Some("cpu"), Some(&vec![]))
    );
}

/// `scripts/check-cuda` runs these through the shim. `cargo test -- --ignored on_device` runs them on a GPU.
mod on_device {
    use super::*;

    /// Each step's loss and gradient norm must be the CPU's, within `tolerance` of their size.
    #[track_caller]
    pub fn assert_same_steps(sandbox: &Sandbox, line: &str, dtype: &str, tolerance: f64) {
        let line = format!("{line} --learning-rate 1e-3 --overwrite");
        sandbox.succeed(&format!("{line} --device cpu --dtype float32 --output cpu"));
        sandbox.succeed(&format!("{line} --dtype {dtype} --output gpu")).says(&["device cuda"]);
        let [expected, steps] = ["cpu", "gpu"].map(|run| sandbox.rows(&format!("{run}/metrics.jsonl")));
        assert!(steps.len() == expected.len() && steps.iter().any(|step| number(&step["grad_norm"]) > 0.0));
        for (step, expected) in steps.iter().zip(&expected) {
            for name in ["loss", "grad_norm"] {
                let (ours, theirs) = (number(&step[name]), number(&expected[name]));
                assert!(
                    (ours - theirs).abs() <= tolerance * theirs.abs().max(0.1),
                    "{line}: {step}\n{expected}"
                );
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn every_method_takes_the_cpus_steps_in_float32() {
        let sandbox = Sandbox::on_gpus();
        sandbox.add_model("teacher", "plain", None, 2);
        let pairs = "--model base --data pairs.jsonl --max-steps 2";
        for line in [
            format!(
                "{SFT} --use-peft --lora-target-modules all-linear --gradient-checkpointing --token-budget 8"
            ),
            format!("dpo {pairs}"),
            format!("ppo {SAMPLING} --reward regex:e"),
            format!("grpo {SAMPLING} --reward regex:e --use-peft"),
            format!("distill {SAMPLING} --teacher teacher"),
            format!("reward {pairs}"),
        ] {
            assert_same_steps(&sandbox, &line, "float32", 1e-3);
        }
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn both_families_end_with_the_cpus_weights() {
        let sandbox = Sandbox::on_gpus();
        let gpt2 = |vocabulary| {
            let config = json!({"model_type": "gpt2", "vocab_size": vocabulary, "n_embd": 24, "n_head": 2, "n_layer": 2});
            sandbox.write("shape/config.json", config.to_string());
            Config::read(&sandbox.path("shape")).unwrap().architecture
        };
        sandbox.add_model_of("gpt2", "plain", gpt2, 3);
        for model in ["base", "gpt2"] {
            for (dtype, step_tolerance, share_of_update) in [("float32", 1e-4, 0.02), ("auto", 0.02, 0.2)] {
                assert_same_steps(&sandbox, &format!("{SFT} --model {model}"), dtype, step_tolerance);
                let [start, expected, ours] = [model, "cpu", "gpu"].map(|run| sandbox.values(run));
                assert!(
                    distance(&ours, &expected) < share_of_update * distance(&start, &expected),
                    "{model} {dtype}"
                );
            }
        }
        assert_eq!(sandbox.json("gpu/run.json")["settings"]["dtype"], "bfloat16");
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn in_bfloat16_the_sampler_stays_near_the_trainer_and_runs_repeat_exactly() {
        let sandbox = Sandbox::on_gpus();
        for run in ["one", "two"] {
            sandbox.succeed(&format!("ppo {SAMPLING} --reward regex:e --learning-rate 1e-3 --output {run}"));
        }
        assert!(sandbox.weights("one") == sandbox.weights("two"));
        assert!(
            sandbox.rows("one/metrics.jsonl").iter().all(|step| number(&step["policy/sampler_gap"]) < 0.02)
        );

        let [ours, expected] = ["cuda", "cpu"].map(|device| {
            let rows =
                sandbox.succeed(&format!("score --model one --data demos.jsonl --device {device}")).rows();
            rows.iter().flat_map(|row| numbers(&row["logprobs"])).collect::<Vec<_>>()
        });
        assert!(
            ours != expected && ours.iter().zip(expected).all(|(ours, theirs)| (ours - theirs).abs() < 0.02)
        );
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn a_run_that_cannot_fit_or_find_a_gpu_is_refused() {
        let mut sandbox = Sandbox::on_gpus();
        let line = format!("{SFT} --output out --device cuda");
        sandbox
            .refuse(&format!("{line} --token-budget 100000000000"), &["the GPU's memory", "--token-budget"]);
        sandbox.variables.push(("CUDA_VISIBLE_DEVICES", String::new()));
        sandbox.refuse(&line, &["finds no GPU"]);
    }
}

/// Cards, drivers and libraries that are old or at fault, as the shim plays them. `scripts/check-cuda` runs these.
mod on_the_shim {
    use super::on_device::assert_same_steps;
    use super::*;

    fn with(name: &'static str, value: &str) -> Sandbox {
        let mut sandbox = Sandbox::on_gpus();
        sandbox.variables.push((name, value.into()));
        sandbox
    }

    #[test]
    #[ignore = "needs the shim"]
    fn an_old_toolkit_on_the_library_path_loses_to_a_good_one() {
        let line = "doctor --operation linear";
        let text = with("CUDA_VISIBLE_DEVICES", "0").succeed(line).stdout;
        assert!(text.contains("NVRTC 12.99") && text.contains("cuBLAS 12.99"), "{text}");
    }

    #[test]
    #[ignore = "needs the shim"]
    fn a_gpu_that_cannot_be_used_stops_the_run_and_says_why() {
        let line = format!("{SFT} --output out");
        let mut without_toolkit = with("CUDA_HOME", "absent");
        without_toolkit.variables.push(("PATH", String::new()));
        without_toolkit.refuse(&line, &["NVRTC 12.0 can't compile", "pip install", "--device cpu"]);
        with("SHIM_FAULT", "crash").refuse(&line, &["\"rotary\" failed", "--device cpu"]);

        let sandbox = with("SHIM_FAULT", "mismatch");
        sandbox.refuse(&line, &["(CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)\nhint: ", "--device cpu"]);
        let asked_for = sandbox.run(&format!("{line} --device cuda"), "").stderr;
        assert!(asked_for.trim_end().ends_with("hint: `pistar doctor` checks the GPU"), "{asked_for}");
        sandbox.succeed(&format!("{line} --device cpu"));
    }

    #[test]
    #[ignore = "needs the shim"]
    fn a_card_from_before_ampere_trains_in_float32() {
        let sandbox = with("SHIM_CARD", "turing");
        assert_same_steps(&sandbox, &format!("grpo {SAMPLING} --reward regex:e"), "auto", 1e-3);
        assert_eq!(sandbox.json("gpu/run.json")["settings"]["dtype"], "float32");
        sandbox.refuse(&format!("{SFT} --output out --dtype bfloat16"), &["7.5", "leave out --dtype"]);
    }

    #[test]
    #[ignore = "needs the shim"]
    fn hoppers_own_attention_agrees_with_the_cpu() {
        let sandbox = with("SHIM_CARD", "hopper");
        for operation in ["attention", "attention, backward"] {
            assert!(sandbox.command("doctor --operation").arg(operation).output().unwrap().status.success());
        }
    }

    #[test]
    #[ignore = "needs the shim"]
    fn without_algorithms_or_graphs_every_check_passes_and_the_user_is_told() {
        for (fault, phrase) in [("algorithms", "cuBLAS has no algorithm"), ("graphs", "without CUDA graphs")]
        {
            let output =
                with("SHIM_FAULT", fault).succeed(&format!("ppo {SAMPLING} --reward regex:e --output out"));
            assert_eq!(output.stderr.matches(phrase).count(), 1, "{}", output.stderr);
        }
    }

    #[test]
    #[ignore = "needs the shim"]
    fn the_gpu_check_goes_on_past_a_crash_and_reports_only_what_is_at_fault() {
        let mut sandbox = with("SHIM_FAULT", "crash");
        sandbox.variables.push(("CUDA_VISIBLE_DEVICES", "0".into()));
        let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../scripts/check-gpu");
        let output =
            sandbox.run(&format!("{script} --pistar pistar --report report.txt machine operations"), "");
        let report = String::from_utf8(sandbox.read("report.txt")).unwrap();
        let faults = Vec::from_iter(report.lines().filter_map(|line| line.strip_prefix("at fault: ")));
        assert!(!output.succeeded && report.contains("Host shim"), "{report}");
        assert_eq!(faults, ["rotary", "AdamW", "products of changed weights"], "{report}");
    }
}
