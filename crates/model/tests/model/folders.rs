//! Folders that spell a model in another way than its fixture does, and that transformers reads as that model.

use std::fs;

use pistar_kernels::{Cpu, DType};
use pistar_methods::LanguageModel;
use pistar_model::{Checkpoint, Config, Limits, Loader, Role};
use safetensors::SafeTensors;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::*;

/// A copy of a fixture, in one file of float32.
struct Folder(TempDir);

impl Folder {
    fn of(name: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        causal(&Cpu::new(), name, Role::Frozen, Limits::default()).save(folder.path(), DType::F32).unwrap();
        Self(folder)
    }

    fn edit(&self, file: &str, edit: impl FnOnce(&mut Value)) {
        let path = self.0.path().join(file);
        let mut config = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        edit(&mut config);
        fs::write(path, config.to_string()).unwrap();
    }

    /// Stores the tensor `name` under `names` instead.
    fn store_as(&self, name: &str, names: &[&str]) {
        let path = self.0.path().join("model.safetensors");
        let bytes = fs::read(&path).unwrap();
        let file = SafeTensors::deserialize(&bytes).unwrap();
        let mut tensors = file.tensors();
        tensors.retain(|(other, _)| other != name);
        tensors.extend(names.iter().map(|new| (new.to_string(), file.tensor(name).unwrap())));
        safetensors::serialize_to_file(tensors, None, &path).unwrap();
    }

    fn open(&self) -> Checkpoint {
        Checkpoint::open(self.0.path()).unwrap()
    }

    #[track_caller]
    fn assert_is(&self, name: &str) {
        let expected = json(&format!("{name}/expected/sft.json"));
        let loader = Loader::new(Cpu::new(), Limits::default());
        let model = loader.language_model(&self.open(), Role::Frozen, vec![]).unwrap();
        let log_probs = model.log_probs(&all(&sequences(&expected)), 1.0).unwrap();
        for (got, row) in log_probs.iter().zip(items(&expected["sequences"])) {
            assert_close(name, got, &numbers(&row["log_probs"]), 2e-5);
        }
        assert_eq!(self.open().unused_tensors(), [""; 0]);
    }
}

#[test]
fn a_tied_config_keeps_a_head_that_differs_and_is_saved_untied() {
    let folder = Folder::of("llama");
    folder.edit("config.json", |config| config["tie_word_embeddings"] = json!(true));
    folder.assert_is("llama");
    assert!(folder.open().contradicts_its_tie());

    let saved = Folder(tempfile::tempdir().unwrap());
    let model =
        Loader::new(Cpu::new(), Limits::default()).language_model(&folder.open(), Role::Trained, vec![]);
    model.unwrap().save(saved.0.path(), DType::F32).unwrap();
    saved.assert_is("llama");
    assert!(!saved.open().contradicts_its_tie());
}

#[test]
fn a_tied_table_may_be_stored_under_either_name_or_both() {
    let embedding = "model.embed_tokens.weight";
    let original = Folder::of("qwen2");
    for names in [&["lm_head.weight"][..], &[embedding, "lm_head.weight"]] {
        let folder = Folder::of("qwen2");
        folder.store_as(embedding, names);
        folder.assert_is("qwen2");
        assert!(!folder.open().contradicts_its_tie());
        assert_eq!(folder.open().base_fingerprint().unwrap(), original.open().base_fingerprint().unwrap());
    }
}

#[test]
fn other_names_for_options_and_tensors_are_understood() {
    let folder = Folder::of("gpt2");
    folder.edit("config.json", |config| {
        config["num_attention_heads"] = config.as_object_mut().unwrap().remove("n_head").unwrap();
        config["activation_function"] = json!("gelu_accurate");
    });
    folder.assert_is("gpt2");

    let folder = Folder::of("gpt-neox");
    folder.store_as("embed_out.weight", &["lm_head.weight"]);
    folder.assert_is("gpt-neox");
}

/// The counts are those of the models that transformers builds from its classes' defaults.
#[test]
fn a_config_may_leave_out_what_its_class_has_as_a_default() {
    for (model_type, parameters) in [
        ("gpt2", 124_439_808_u64),
        ("gpt_neox", 20_554_567_680),
        ("llama", 6_738_415_616),
        ("mistral", 7_241_732_096),
        ("qwen2", 12_049_846_272),
        ("qwen3", 12_049_461_248),
        ("gemma3_text", 2_628_658_432),
    ] {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("config.json"), json!({"model_type": model_type}).to_string()).unwrap();
        let architecture = Config::read(folder.path()).unwrap().architecture;
        assert_eq!(architecture.parameters() as u64, parameters, "{model_type}");
    }
}

#[test]
fn the_generation_configs_end_tokens_replace_the_configs() {
    let folder = Folder::of("llama");
    folder.edit("config.json", |config| config["eos_token_id"] = json!(2));
    assert_eq!(folder.open().config.end_tokens, [52]);
    fs::remove_file(folder.0.path().join("generation_config.json")).unwrap();
    assert_eq!(folder.open().config.end_tokens, [2]);
}

#[test]
fn tensors_that_the_model_has_no_place_for_are_named() {
    for name in LANGUAGE_MODELS.iter().chain(&CLASSIFIERS) {
        assert_eq!(Checkpoint::open(&fixture(name)).unwrap().unused_tensors(), [""; 0], "{name}");
    }
    let folder = Folder::of("llama-tied");
    folder.edit("config.json", |config| config["mlp_bias"] = json!(false));
    folder.store_as(
        "model.norm.weight",
        &["model.norm.weight", "model.layers.0.self_attn.rotary_emb.inv_freq"],
    );
    let checkpoint = folder.open();
    let unused = checkpoint.unused_tensors();
    assert!(unused.len() == 6 && unused.iter().all(|name| name.contains("mlp") && name.ends_with(".bias")));
}
