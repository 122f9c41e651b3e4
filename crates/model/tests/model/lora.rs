//! Adapters against PEFT.

use std::path::Path;

use pistar_kernels::cuda::{Cuda, Device};
use pistar_kernels::{Backend, Cpu, DType};
use pistar_methods::{
    LanguageModel, Learner, Policy, Purpose, RandomKey, SampleRequest, Sampling, Scorer, Sequence, Update,
};
use pistar_model::{
    AdapterConfig, Checkpoint, Limits, Loader, Lora, LoraTargets, Resumable, Role, ScoreHead,
};
use serde_json::{Value, json};

use crate::support::{
    all, assert_close, assert_tensors_close, budget, fixture, items, numbers, sequences, tensors,
};

const ADAPTERS: [&str; 14] = [
    "gpt2",
    "llama-tied",
    "gpt-neox",
    "whole-head",
    "tied-tables",
    "resized-tables",
    "tied-rows",
    "resized-rows",
    "own-rows",
    "biases",
    "qwen3-moe",
    "granite-moe",
    "qwen3.5",
    "gemma4",
];
const UPDATE: Update = Update {
    optimizer: pistar_methods::Optimizer::ADAMW,
    learning_rate: 0.01,
    weight_decay: 0.5,
    gradient_scale: 1.0,
};

fn open(folder: &Path) -> pistar_model::Result<Checkpoint> {
    let adapter = AdapterConfig::read(folder)?.unwrap();
    Checkpoint::open(&fixture(&adapter.base))?.with_adapter(adapter)
}

fn adapting(targets: LoraTargets) -> Loader<Cpu> {
    adapting_on(&Cpu::new(), targets)
}

fn adapting_on<B: Backend>(backend: &B, targets: LoraTargets) -> Loader<B> {
    let mut loader = Loader::new(backend.clone(), budget(40));
    loader.lora = Some(Lora { rank: 4, alpha: 8.0, targets, parameters: vec![], seed: 0, tokens: vec![] });
    loader
}

#[test]
fn pefts_adapters_give_its_log_probabilities_and_gradients() {
    check_against_peft(&Cpu::new());
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn pefts_adapters_match_on_device() {
    check_against_peft(&Cuda::new(&Device::all().unwrap()[0], DType::F32).unwrap());
}

fn check_against_peft<B: Backend>(backend: &B) {
    for name in ADAPTERS {
        let checkpoint = open(&fixture(&format!("lora/{name}"))).unwrap();
        let expected = crate::support::json(&format!("lora/{name}/expected/outputs.json"));
        let (sequences, with_lora) = (sequences(&expected), adapting_on(backend, LoraTargets::Usual));
        let without = Loader::new(backend.clone(), Limits::default());
        let mut freezing = without.clone();
        freezing.frozen_layers = 1;
        for (loader, role) in [
            (&with_lora, Role::Frozen),
            (&with_lora, Role::Trained),
            (&with_lora, Role::Merged),
            (&without, Role::Trained),
            (&freezing, Role::Trained),
        ] {
            let log_probs = loader
                .language_model(&checkpoint, role, vec![])
                .unwrap()
                .log_probs(&all(&sequences), 1.0)
                .unwrap();
            for (got, row) in log_probs.iter().zip(items(&expected["sequences"])) {
                assert_close(name, got, &numbers(&row["outputs"]), 2e-5);
            }
        }

        // The names must match too, so no frozen weight has a gradient.
        let mut model = with_lora.language_model(&checkpoint, Role::Trained, vec![]).unwrap();
        model.learn_tokens(&all(&sequences), 1.0, &mut |_, _| 0.01).unwrap();
        assert_tensors_close(
            &model.gradients().unwrap(),
            &tensors(&format!("lora/{name}/expected/gradients.safetensors")),
            1e-5,
        );

        let request = SampleRequest { prompt: &[52, 2, 7], key: RandomKey::new(0, Purpose::Sampling) };
        let response =
            model.sample(&[request], Sampling { temperature: 1.0, max_tokens: 12 }).unwrap().remove(0);
        let sampled = Sequence::from_response(request.prompt, &response.tokens);
        assert_close(name, &response.log_probs, &model.log_probs(&[&sampled], 1.0).unwrap()[0], 1e-4);
    }
}

fn adapter_config(folder: &Path) -> Value {
    serde_json::from_slice(&std::fs::read(folder.join(AdapterConfig::FILE)).unwrap()).unwrap()
}

#[test]
fn pefts_adapters_are_saved_as_they_came_and_merge_into_models_that_give_the_same() {
    let loader = adapting(LoraTargets::Usual);
    for name in ADAPTERS {
        let original = fixture(&format!("lora/{name}"));
        let checkpoint = open(&original).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let model = loader.language_model(&checkpoint, Role::Trained, vec![]).unwrap();
        model.save(folder.path(), DType::F32).unwrap();

        // PEFT doesn't read these back.
        let is_copy = |name: &str| {
            name.contains(".modules_to_save.")
                || name.contains(".original_module.")
                || name.ends_with("lm_head.token_adapter.trainable_tokens_delta")
        };
        let weights = |folder: &Path| tensors(folder.join(AdapterConfig::WEIGHTS_FILE).to_str().unwrap());
        let mut theirs = weights(&original);
        theirs.retain(|tensor, _| !(name.starts_with("resized") && is_copy(tensor)));
        assert_tensors_close(&weights(folder.path()), &theirs, 0.0);
        assert_eq!(
            adapter_config(folder.path())["modules_to_save"],
            adapter_config(&original)["modules_to_save"]
        );

        let merged = tempfile::tempdir().unwrap();
        let model = loader.language_model(&checkpoint, Role::Merged, vec![]).unwrap();
        model.save(merged.path(), DType::F32).unwrap();
        let merged = Checkpoint::open(merged.path()).unwrap();
        assert!(!merged.contradicts_its_tie(), "{name}");
        let expected = crate::support::json(&format!("lora/{name}/expected/outputs.json"));
        for saved in [merged, open(folder.path()).unwrap()] {
            let model = loader.language_model(&saved, Role::Frozen, vec![]).unwrap();
            let log_probs = model.log_probs(&all(&sequences(&expected)), 1.0).unwrap();
            for (got, row) in log_probs.iter().zip(items(&expected["sequences"])) {
                assert_close(name, got, &numbers(&row["outputs"]), 2e-5);
            }
        }
    }
}

#[test]
fn any_adapter_is_resumed_exactly_and_can_become_a_reward_model() {
    let loader = adapting(LoraTargets::Usual);
    let sequences = sequences(&crate::support::json("llama/expected/sft.json"));
    for name in ADAPTERS {
        let checkpoint = open(&fixture(&format!("lora/{name}"))).unwrap();
        let load = || loader.language_model(&checkpoint, Role::Trained, vec![]).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let mut model = load();
        model.learn_tokens(&all(&sequences), 1.0, &mut |_, _| -1.0).unwrap();
        model.step(UPDATE).unwrap();
        model.store(folder.path()).unwrap();
        let mut resumed = load();
        resumed.restore(folder.path()).unwrap();
        assert_eq!(resumed.weights().unwrap(), model.weights().unwrap(), "{name}");

        let folder = tempfile::tempdir().unwrap();
        let scorer = loader.scalar_model(&checkpoint, Role::Trained, ScoreHead::Random { seed: 0 }).unwrap();
        scorer.save(folder.path(), DType::F32, None, None).unwrap();
        assert!(!adapter_config(folder.path()).to_string().contains("lm_head"), "{name}");
        let loaded =
            loader.scalar_model(&open(folder.path()).unwrap(), Role::Frozen, ScoreHead::Stored).unwrap();
        assert_eq!(loaded.scores(&all(&sequences)).unwrap(), scorer.scores(&all(&sequences)).unwrap());
    }
}

#[test]
fn new_token_rows_start_as_the_bases_and_leave_the_reference_alone() {
    let sequences = sequences(&crate::support::json("llama/expected/sft.json"));
    let log_probs = |model: &dyn LanguageModel| model.log_probs(&all(&sequences), 1.0).unwrap();
    let open_base = |name| Checkpoint::open(&fixture(name)).unwrap();
    for (start, expected) in [
        (open_base("gemma3"), json!([52])),
        (open_base("llama"), json!({"model.embed_tokens": [52], "lm_head": [52]})),
        (open_base("gpt-neox"), json!({"gpt_neox.embed_in": [52], "lm_head": [52]})),
        (open(&fixture("lora/gpt2")).unwrap(), json!([52])),
    ] {
        let mut loader = adapting(LoraTargets::Usual);
        let without_rows = loader.language_model(&start, Role::Trained, vec![]).unwrap().weights().unwrap();
        loader.lora.as_mut().unwrap().tokens = vec![52];
        let [mut policy, reference] =
            [Role::Trained, Role::Frozen].map(|role| loader.language_model(&start, role, vec![]).unwrap());
        let before = log_probs(&reference);
        assert_eq!(log_probs(&policy), before);
        let mut rows = policy.weights().unwrap();
        rows.retain(|name, values| without_rows.get(name) != Some(values));
        assert_eq!(rows.len(), if expected.is_array() { 1 } else { 2 });

        policy.learn_tokens(&all(&sequences), 1.0, &mut |_, _| -1.0).unwrap();
        policy.step(Update { weight_decay: 0.0, ..UPDATE }).unwrap();
        let trained = policy.weights().unwrap();
        assert!(rows.iter().all(|(name, values)| trained[name] != *values));
        assert_eq!(log_probs(&reference), before);

        let folder = tempfile::tempdir().unwrap();
        policy.save(folder.path(), DType::F32).unwrap();
        assert_eq!(adapter_config(folder.path())["trainable_token_indices"], expected);
        let loaded = loader.language_model(&open(folder.path()).unwrap(), Role::Frozen, vec![]).unwrap();
        assert_eq!(log_probs(&loaded), log_probs(&policy));
    }
}

#[test]
fn a_module_that_is_saved_apart_from_its_stack_loads_and_is_not_trained() {
    let name = "model.layers.0.self_attn.k_proj.weight";
    let folder = tempfile::tempdir().unwrap();
    let mut config = adapter_config(&fixture("lora/whole-head"));
    config["modules_to_save"] = json!(["k_proj"]);
    std::fs::write(folder.path().join(AdapterConfig::FILE), config.to_string()).unwrap();
    let zeros =
        safetensors::tensor::TensorView::new(safetensors::Dtype::F32, vec![8, 16], &[0; 512]).unwrap();
    let path = folder.path().join(AdapterConfig::WEIGHTS_FILE);
    safetensors::serialize_to_file([(format!("base_model.model.{name}"), zeros)], None, &path).unwrap();

    let loader = adapting(LoraTargets::Usual);
    let base =
        loader.language_model(&Checkpoint::open(&fixture("qwen2")).unwrap(), Role::Frozen, vec![]).unwrap();
    let mut expected = base.weights().unwrap();
    expected.insert(name.into(), vec![0.0; 128]);
    let checkpoint = open(folder.path()).unwrap();
    assert_eq!(
        loader.language_model(&checkpoint, Role::Frozen, vec![]).unwrap().weights().unwrap(),
        expected
    );
    let message = loader.language_model(&checkpoint, Role::Trained, vec![]).err().unwrap().to_string();
    assert!(
        message.contains("k_proj.weight` whole and not") && message.contains("pistar merge"),
        "{message}"
    );
}

#[test]
fn pefts_classifier_gives_its_scores_and_gradients() {
    let (checkpoint, expected) = (
        open(&fixture("lora/llama-reward")).unwrap(),
        crate::support::json("lora/llama-reward/expected/outputs.json"),
    );
    let (sequences, loader) = (sequences(&expected), adapting(LoraTargets::Usual));
    let scores: Vec<f64> =
        items(&expected["sequences"]).iter().flat_map(|row| numbers(&row["outputs"])).collect();
    for role in [Role::Frozen, Role::Merged] {
        let model = loader.scalar_model(&checkpoint, role, ScoreHead::Stored).unwrap();
        assert_close("scores", &model.scores(&all(&sequences)).unwrap(), &scores, 2e-5);
    }

    let mut model = loader.scalar_model(&checkpoint, Role::Trained, ScoreHead::Stored).unwrap();
    model.learn_scores(&Vec::from_iter(sequences.chunks(1)), &mut |_, _| vec![0.01]).unwrap();
    assert_tensors_close(
        &model.gradients().unwrap(),
        &tensors("lora/llama-reward/expected/gradients.safetensors"),
        1e-5,
    );
}

#[test]
fn a_new_adapter_starts_as_the_base_trains_alone_and_loads_back() {
    let (base, loader) = (Checkpoint::open(&fixture("llama")).unwrap(), adapting(LoraTargets::AllLinear));
    let sequences = sequences(&crate::support::json("llama/expected/sft.json"));
    let [mut policy, reference] =
        [Role::Trained, Role::Frozen].map(|role| loader.language_model(&base, role, vec![]).unwrap());
    let log_probs = |model: &dyn LanguageModel| model.log_probs(&all(&sequences), 1.0).unwrap();
    let before = log_probs(&reference);
    assert_eq!(log_probs(&policy), before);

    policy.learn_tokens(&all(&sequences), 1.0, &mut |_, _| -1.0).unwrap();
    policy.step(UPDATE).unwrap();
    let total = |log_probs: Vec<Vec<f64>>| log_probs.iter().flatten().sum::<f64>();
    assert!(total(log_probs(&policy)) > total(before.clone()) + 1.0);
    assert_eq!(log_probs(&reference), before);

    let folder = tempfile::tempdir().unwrap();
    policy.save(folder.path(), DType::F32).unwrap();
    let loaded = loader.language_model(&open(folder.path()).unwrap(), Role::Frozen, vec![]).unwrap();
    assert_eq!(log_probs(&loaded), log_probs(&policy));
}

#[test]
fn adapters_that_cannot_be_honoured_are_refused_by_name() {
    for (option, value, expected) in [
        ("use_dora", json!(true), "`use_dora` is true"),
        ("peft_type", json!("IA3"), "`peft_type` is \"IA3\""),
        ("alpha_pattern", json!({"c_attn": 1}), "`alpha_pattern`"),
        ("init_lora_weights", json!("pissa"), "`init_lora_weights`"),
        ("trainable_token_indices", json!({"wpe": [1]}), "`trainable_token_indices` is"),
        ("trainable_token_indices", json!([53]), "past the vocabulary"),
        ("trainable_token_indices", json!([1]), "trainable_tokens_delta` is missing"),
        ("r", json!(4), "has the shape [3, 24], not [4, 24]"),
        ("base_model_name_or_path", json!(null), "names no base model"),
        ("base_model_name_or_path", json!("llama"), "is no LoRA matrix of one of the base model's layers"),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let mut config: Value = crate::support::json("lora/gpt2/adapter_config.json");
        config[option] = value;
        std::fs::write(folder.path().join(AdapterConfig::FILE), config.to_string()).unwrap();
        std::fs::copy(
            fixture("lora/gpt2/adapter_model.safetensors"),
            folder.path().join(AdapterConfig::WEIGHTS_FILE),
        )
        .unwrap();
        let message = open(folder.path()).err().unwrap().to_string();
        assert!(message.contains(expected), "{message}");
    }
}
