//! The transformer against PyTorch, on each instruction set that this machine has, and on a GPU.

use pistar_kernels::cuda::{Cuda, Device};
use pistar_kernels::{Backend, Cpu, DType};
use pistar_methods::sft::Sft;
use pistar_methods::{
    LanguageModel, Learner, Plan, Policy, Purpose, RandomKey, SampleRequest, Sampling, Schedule, Sequence,
};
use pistar_model::{Checkpoint, Limits, Loader, Role};

use crate::support::*;

#[test]
fn log_probabilities_match() {
    every_cpu().for_each(|cpu| check_log_probabilities(&cpu));
}

#[test]
fn every_gradient_matches() {
    every_cpu().for_each(|cpu| check_gradients(&cpu));
}

#[test]
fn frozen_layers_leave_the_other_gradients_as_they_are() {
    check_frozen_layers(&Cpu::new(), &LANGUAGE_MODELS);
}

#[test]
fn classifiers_match() {
    every_cpu().for_each(|cpu| check_classifiers(&cpu));
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn every_family_matches_on_device() {
    let gpu = Cuda::new(&Device::all().unwrap()[0], DType::F32).unwrap();
    check_log_probabilities(&gpu);
    check_gradients(&gpu);
    check_classifiers(&gpu);
    check_router_loss(&gpu);
    check_frozen_layers(&gpu, &["gpt2", "gemma4"]);
    for name in LANGUAGE_MODELS {
        let model = causal(&gpu, name, Role::Frozen, Limits::default());
        let request = SampleRequest { prompt: &[5, 6, 7], key: RandomKey::new(0, Purpose::Sampling) };
        let response =
            model.sample(&[request], Sampling { temperature: 1.0, max_tokens: 9 }).unwrap().remove(0);
        let sequence = Sequence::from_response(request.prompt, &response.tokens);
        assert_close(name, &response.log_probs, &model.log_probs(&[&sequence], 1.0).unwrap()[0], 1e-4);
    }
}

fn check_log_probabilities<B: Backend>(backend: &B) {
    for name in LANGUAGE_MODELS {
        let expected = json(&format!("{name}/expected/sft.json"));
        let sequences = sequences(&expected);
        for role in [Role::Trained, Role::Frozen] {
            let model = causal(backend, name, role, Limits::default());
            for (temperature, field) in [(1.0, "log_probs"), (0.7, "log_probs_at_0.7")] {
                let log_probs = model.log_probs(&all(&sequences), temperature).unwrap();
                for (got, row) in log_probs.iter().zip(items(&expected["sequences"])) {
                    assert_close(name, got, &numbers(&row[field]), 2e-5);
                }
            }
        }
    }
}

fn check_gradients<B: Backend>(backend: &B) {
    for name in LANGUAGE_MODELS {
        let expected = json(&format!("{name}/expected/sft.json"));
        let sequences = sequences(&expected);
        let tokens: usize = sequences.iter().map(|sequence| sequence.trained_count()).sum();
        let mut model = causal(backend, name, Role::Trained, Limits::default());
        let mut derivative = |at: pistar_methods::Place, score: pistar_methods::TokenScore| {
            let entropy = number(&expected["sequences"][at.sequence]["entropies"][at.token]);
            assert_close("entropy", &[score.entropy], &[entropy], 2e-5);
            -1.0 / tokens as f64
        };
        model.learn_tokens(&all(&sequences), 1.0, &mut derivative).unwrap();

        let gradients = tensors(&format!("{name}/expected/gradients.safetensors"));
        assert_tensors_close(&model.gradients().unwrap(), &gradients, 3e-6);
        assert_close("norm", &[model.gradient_norm().unwrap()], &[number(&expected["grad_norm"])], 1e-5);
    }
}

fn check_frozen_layers<B: Backend>(backend: &B, names: &[&str]) {
    for name in names {
        let checkpoint = Checkpoint::open(&fixture(name)).unwrap();
        let last = checkpoint.config.architecture.layer_count() - 1;
        let mut loader = Loader::new(backend.clone(), Limits::default());
        loader.frozen_layers = last;
        let mut model = loader.language_model(&checkpoint, Role::Trained, vec![]).unwrap();
        let sequences = sequences(&json(&format!("{name}/expected/sft.json")));
        let tokens: usize = sequences.iter().map(|sequence| sequence.trained_count()).sum();
        model.learn_tokens(&all(&sequences), 1.0, &mut |_, _| -1.0 / tokens as f64).unwrap();

        let mut expected = tensors(&format!("{name}/expected/gradients.safetensors"));
        expected.retain(|tensor, _| match tensor.split('.').find_map(|part| part.parse::<usize>().ok()) {
            Some(layer) => layer == last,
            None => !["embed_tokens", "embed_in", "wte", "wpe", "per_layer"]
                .iter()
                .any(|part| tensor.contains(part)),
        });
        assert_tensors_close(&model.gradients().unwrap(), &expected, 3e-6);
    }
}

#[test]
fn the_routers_auxiliary_loss_matches_however_the_step_is_cut() {
    check_router_loss(&Cpu::new());
}

fn check_router_loss<B: Backend>(backend: &B) {
    for (name, token_budget) in [("granite-moe", 1), ("granite-moe", 100), ("qwen3-moe", 40)] {
        let sequences = sequences(&json(&format!("{name}/expected/sft.json")));
        let mut loader = Loader::new(backend.clone(), budget(token_budget));
        loader.router_loss_coefficient = 1.0;
        let mut model =
            loader.language_model(&Checkpoint::open(&fixture(name)).unwrap(), Role::Trained, vec![]).unwrap();
        model.learn_tokens(&all(&sequences), 1.0, &mut |_, _| 0.0).unwrap();

        let loss = number(&json(&format!("{name}/expected/router.json"))["loss"]);
        assert_close(name, &[model.router_loss().unwrap()], &[loss], 1e-5);
        // What follows the last router has no gradient in PyTorch, and zeros here.
        let mut gradients = model.gradients().unwrap();
        let expected = tensors(&format!("{name}/expected/router-gradients.safetensors"));
        gradients.retain(|tensor, values| {
            expected.contains_key(tensor) || values.iter().any(|&value| value != 0.0)
        });
        assert_tensors_close(&gradients, &expected, 3e-6);
    }
}

/// All texts at once and one at a time, so that none can have seen another.
fn check_classifiers<B: Backend>(backend: &B) {
    for (name, token_budget) in CLASSIFIERS.into_iter().flat_map(|name| [(name, 1), (name, 100)]) {
        let expected = json(&format!("{name}/expected/logits.json"));
        let texts: Vec<_> = items(&expected["texts"]).iter().map(|text| tokens(&text["tokens"])).collect();
        let checkpoint = Checkpoint::open(&fixture(name)).unwrap();
        let classifier = Loader::new(backend.clone(), budget(token_budget)).classifier(&checkpoint).unwrap();
        let logits = classifier.logits(&Vec::from_iter(texts.iter().map(Vec::as_slice))).unwrap();
        for (got, text) in logits.iter().zip(items(&expected["texts"])) {
            assert_close(name, got, &numbers(&text["logits"]), 2e-5);
        }
    }
}

#[test]
fn gradient_checkpointing_changes_no_byte() {
    for name in LANGUAGE_MODELS {
        let sequences = sequences(&json(&format!("{name}/expected/sft.json")));
        let [plain, checkpointed] = [false, true].map(|gradient_checkpointing| {
            let mut model =
                causal(&Cpu::new(), name, Role::Trained, Limits { gradient_checkpointing, ..budget(40) });
            model.learn_tokens(&all(&sequences), 1.0, &mut |_, score| score.log_prob).unwrap();
            model.gradients().unwrap()
        });
        assert_eq!(plain, checkpointed);
    }
}

#[test]
fn three_adamw_steps_match() {
    for name in ["gpt2", "llama", "llama-tied"] {
        let expected = json(&format!("{name}/expected/sft.json"));
        let (sequences, adamw) = (sequences(&expected), &expected["adamw"]);
        let mut model = causal(&Cpu::new(), name, Role::Trained, Limits::default());
        let plan = Plan {
            schedule: Schedule::constant(number(&adamw["learning_rate"])),
            weight_decay: number(&adamw["weight_decay"]),
            max_grad_norm: Some(number(&adamw["max_grad_norm"])),
            ..plan(3, sequences.len())
        };
        let report = run(Sft { policy: &mut model, sequences: &sequences, held_out: &[] }, plan);
        assert_close("loss", &[report.metrics["loss"]], &[number(&expected["loss"])], 1e-5);

        // Adam divides a gradient by its own size, so where that is only rounding (GPT-2's key bias, which
        // softmax ignores) the step is arbitrary, in PyTorch too. Those weights are left out.
        let mut weights = model.weights().unwrap();
        let after = tensors(&format!("{name}/expected/after-3-steps.safetensors"));
        let mut left_out = 0;
        for (tensor, gradients) in tensors(&format!("{name}/expected/gradients.safetensors")) {
            for (index, _) in gradients.iter().enumerate().filter(|(_, g)| **g != 0.0 && g.abs() < 1e-6) {
                weights.get_mut(&tensor).unwrap()[index] = after[&tensor][index];
                left_out += 1;
            }
        }
        assert!(left_out < 100, "{left_out} weights of {name} were left out");
        assert_tensors_close(&weights, &after, 1e-4);
    }
}
