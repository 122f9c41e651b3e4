//! Adapters against PEFT.

use pistar_kernels::{Cpu, DType};
use pistar_methods::{LanguageModel, Learner, Pair, Policy, Scorer, Update};
use pistar_model::{AdapterConfig, Checkpoint, Limits, Loader, Lora, LoraTargets, Role, ScoreHead};
use serde_json::{Value, json};

use crate::support::{
    all, assert_close, assert_tensors_close, budget, fixture, items, numbers, sequences, tensors,
};

fn open(folder: &std::path::Path) -> pistar_model::Result<Checkpoint> {
    let adapter = AdapterConfig::read(folder)?.unwrap();
    Checkpoint::open(&fixture(&adapter.base))?.with_adapter(adapter)
}

fn adapting(targets: LoraTargets) -> Loader<Cpu> {
    let mut loader = Loader::new(Cpu::new(), budget(40));
    loader.lora = Some(Lora { rank: 4, alpha: 8.0, targets, seed: 0 });
    loader
}

#[test]
fn pefts_adapters_give_its_log_probabilities_and_gradients() {
    for name in ["gpt2", "llama-tied", "gpt-neox"] {
        let checkpoint = open(&fixture(&format!("lora/{name}"))).unwrap();
        let expected = crate::support::json(&format!("lora/{name}/expected/outputs.json"));
        let (sequences, with_lora) = (sequences(&expected), adapting(LoraTargets::Usual));
        let without = Loader::new(Cpu::new(), Limits::default());
        for (loader, role) in [
            (&with_lora, Role::Frozen),
            (&with_lora, Role::Trained),
            (&with_lora, Role::Merged),
            (&without, Role::Trained),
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
    }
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
    let pairs: Vec<Pair> =
        sequences.iter().map(|sequence| Pair::new(sequence.clone(), sequence.clone())).collect();
    model.learn_scores(&all(&pairs), &mut |_, _| [0.01, 0.0]).unwrap();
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
    policy.step(Update { learning_rate: 0.01, weight_decay: 0.5, gradient_scale: 1.0 }).unwrap();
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
