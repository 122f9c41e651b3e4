//! Saving and loading, and the messages for folders that can't be loaded.

use pistar_kernels::{Cpu, DType};
use pistar_methods::{LanguageModel, Policy, Scorer, Sequence};
use pistar_model::{Checkpoint, Head, Limits, Loader, RewardStatistics, Role, ScoreHead};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{LANGUAGE_MODELS, assert_tensors_close, causal, fixture};

fn saved(name: &str, dtype: DType) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    causal(&Cpu::new(), name, Role::Trained, Limits::default()).save(folder.path(), dtype).unwrap();
    folder
}

fn refusal(folder: &TempDir) -> String {
    let message = Checkpoint::open(folder.path()).err().expect("the folder should be refused").to_string();
    assert!(message.contains("\nhint: "), "{message}");
    message
}

#[test]
fn a_saved_model_loads_back() {
    let cpu = Cpu::new();
    for name in LANGUAGE_MODELS {
        let original = causal(&cpu, name, Role::Trained, Limits::default()).weights().unwrap();
        for (dtype, tolerance) in [(DType::F32, 0.0), (DType::F16, 2e-3), (DType::BF16, 2e-2)] {
            let folder = saved(name, dtype);
            let checkpoint = Checkpoint::open(folder.path()).unwrap();
            assert_eq!((checkpoint.stored_dtype(), &checkpoint.config.end_tokens[..]), (dtype, &[52][..]));
            let loaded = Loader::new(cpu.clone(), Limits::default())
                .language_model(&checkpoint, Role::Frozen, vec![])
                .unwrap();
            assert_tensors_close(&loaded.weights().unwrap(), &original, tolerance);

            let permissions = |file: &str| std::fs::metadata(folder.path().join(file)).unwrap().permissions();
            assert_eq!(permissions("model.safetensors"), permissions("config.json"));
        }
    }
}

#[test]
fn a_reward_model_keeps_its_head_and_statistics() {
    let (cpu, limits, folder) = (Cpu::new(), Limits::default(), tempfile::tempdir().unwrap());
    let base = Checkpoint::open(&fixture("llama")).unwrap();
    let model = Loader::new(cpu.clone(), limits)
        .scalar_model(&base, Role::Trained, ScoreHead::Random { seed: 1 })
        .unwrap();
    let statistics = RewardStatistics { mean: 0.25, standard_deviation: 1.5 };
    model.save(folder.path(), DType::F32, Some(statistics), Some(9)).unwrap();

    let checkpoint = Checkpoint::open(folder.path()).unwrap();
    let config = &checkpoint.config;
    assert_eq!(
        (config.head, config.reward_statistics, config.pad_token),
        (Head::Classifier { labels: 1 }, Some(statistics), Some(9))
    );
    let loaded =
        Loader::new(cpu.clone(), limits).scalar_model(&checkpoint, Role::Frozen, ScoreHead::Stored).unwrap();
    let sequence = Sequence::from_response(&[1, 2], &[3]);
    assert_eq!(loaded.scores(&[&sequence]).unwrap(), model.scores(&[&sequence]).unwrap());

    assert!(Loader::new(cpu.clone(), limits).scalar_model(&base, Role::Frozen, ScoreHead::Stored).is_err());
    assert!(Loader::new(cpu.clone(), limits).language_model(&checkpoint, Role::Frozen, vec![]).is_err());
}

#[test]
fn a_config_that_cannot_be_honoured_is_refused_by_name() {
    for (name, option, value, expected) in [
        ("gpt2", "model_type", json!("mamba"), "`mamba` is not supported"),
        ("gpt2", "activation_function", json!("relu"), "`activation_function` is \"relu\""),
        ("gpt2", "scale_attn_by_inverse_layer_idx", json!(true), "`scale_attn_by_inverse_layer_idx`"),
        ("gpt2", "n_head", json!(0), "0 heads"),
        ("gpt2", "n_layer", json!(3), "`transformer.h.2.ln_1.weight` is missing"),
        ("gpt2", "n_layer", json!(1), "more layers"),
        ("gpt2", "vocab_size", json!(54), "has the shape [53, 24], not [54, 24]"),
        ("llama", "rope_parameters", json!({"rope_type": "longrope"}), "no `short_factor`"),
        ("granite-hybrid", "layer_types", json!(["attention", "mamba"]), "`layer_types` is \"mamba\""),
        ("granite-hybrid", "num_local_experts", json!(4), "`num_local_experts` is 4"),
        ("granite", "residual_multiplier", json!(0), "must be above 0"),
        ("granite-moe", "num_experts_per_tok", json!(6), "6 of 5 experts"),
        ("gemma4", "enable_moe_block", json!(true), "`enable_moe_block`"),
        ("gemma4", "num_kv_shared_layers", json!(4), "no earlier one to share keys with"),
        ("qwen3.5", "linear_num_value_heads", json!(3), "can't share 2 key heads"),
        (
            "qwen3.5-multimodal",
            "text_config",
            json!({"model_type": "qwen3_5_moe_text"}),
            "qwen3_5, qwen3_5_text",
        ),
        ("smollm3", "no_rope_layers", json!([1]), "too few layers"),
        ("llama-tied", "rope_scaling", json!({"type": "dynamic", "factor": 2}), "is \"dynamic\""),
        ("llama-tied", "rope_scaling", json!({"type": "linear", "factor": 0}), "must be above 0"),
        ("llama3-rope", "rope_scaling", json!({"rope_type": "llama3", "factor": 8}), "no `low_freq_factor`"),
        ("qwen2", "partial_rotary_factor", json!(0.5), "`partial_rotary_factor`"),
        ("qwen2", "layer_types", json!(["full_attention", "linear_attention"]), "\"linear_attention\""),
        ("mistral", "sliding_window", json!(0), "`sliding_window` is 0"),
        ("mistral", "layer_types", json!(["full_attention", "sliding_attention"]), "`layer_types`"),
        ("gpt-neox", "rotary_pct", json!(0.4), "3 of a head's 8 dimensions"),
        ("gemma3", "final_logit_softcapping", json!(30.0), "`final_logit_softcapping`"),
        ("gemma3", "use_bidirectional_attention", json!(true), "`use_bidirectional_attention`"),
        ("gemma3", "num_hidden_layers", json!(u64::MAX), "layers"),
        ("qwen3", "layer_types", json!(["full_attention", "sliding_attention"]), "no sliding window"),
        ("gpt-neox", "original_max_position_embeddings", json!(16), "`original_max_position_embeddings`"),
        ("llama", "is_causal", json!(false), "`is_causal` is false"),
        ("llama", "per_layer_config", json!({"1": {"rms_norm_eps": 0.1}}), "`per_layer_config`"),
        ("llama", "transformers_weights", json!("other.safetensors"), "`transformers_weights`"),
        ("llama", "quantization_config", json!({"bits": 4}), "`quantization_config`"),
        ("llama", "num_key_value_heads", json!(3), "can't share 3"),
        ("llama", "hidden_size", json!(u64::MAX), "a size is 0 or above"),
        ("llama", "hidden_size", json!("wide"), "invalid type"),
    ] {
        let folder = saved(name, DType::F32);
        let path = folder.path().join("config.json");
        let mut config: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
        config[option] = value;
        std::fs::write(&path, config.to_string()).unwrap();
        let message = refusal(&folder);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn truncated_or_missing_weights_are_refused() {
    let folder = saved("gpt2", DType::F32);
    let path = folder.path().join("model.safetensors");
    let whole = std::fs::read(&path).unwrap();
    for length in [0, 5, 100, whole.len() - 1] {
        std::fs::write(&path, &whole[..length]).unwrap();
        assert!(refusal(&folder).contains("cut short"));
    }
    std::fs::remove_file(&path).unwrap();
    assert!(refusal(&folder).contains("has no model.safetensors"));
}

#[test]
fn sequences_that_a_model_cannot_read_are_errors() {
    let mut model = causal(&Cpu::new(), "gpt2", Role::Frozen, Limits::default());
    for (response, expected) in
        [(vec![53], "past the model's vocabulary"), (vec![1; 32], "past the model's context")]
    {
        let error = model.log_probs(&[&Sequence::from_response(&[1], &response)], 1.0).unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(model.learn_tokens(&[&Sequence::from_response(&[1], &[2])], 1.0, &mut |_, _| 1.0).is_err());
}

#[test]
fn a_config_may_start_with_a_byte_order_mark() {
    let folder = saved("gpt2", DType::F32);
    let (path, clean) = (folder.path().join("config.json"), Checkpoint::open(folder.path()).unwrap().config);
    std::fs::write(&path, format!("\u{feff}{}", std::fs::read_to_string(&path).unwrap())).unwrap();
    assert_eq!(Checkpoint::open(folder.path()).unwrap().config, clean);
}
