//! What needs no llama.cpp. scripts/check_export.py has that run the files.

use std::path::Path;

use pistar_kernels::{Cpu, DType};
use pistar_model::gguf::Gguf;
use pistar_model::{CausalModel, Checkpoint, Config, Error, Limits, Quantization};

use crate::support::{LANGUAGE_MODELS, fixture, json};

fn exported(folder: &Path) -> Result<Vec<u8>, Error> {
    let checkpoint = Checkpoint::open(folder)?;
    let file = tempfile::NamedTempFile::new().unwrap();
    Gguf::describe(&checkpoint, Quantization::Q8_0)?.write(&Vec::new(), file.path())?;
    Ok(std::fs::read(file.path()).unwrap())
}

#[test]
fn every_family_is_written_or_refused_by_name() {
    let mut refused = Vec::new();
    for name in LANGUAGE_MODELS {
        match exported(&fixture(name)) {
            Ok(bytes) => assert_eq!(bytes[..8], *b"GGUF\x03\0\0\0"),
            Err(Error::NotInGguf { feature, .. }) => refused.push(format!("{name}: {feature}")),
            Err(other) => panic!("{name}: {other}"),
        }
    }
    // These fixtures have options that no published model has.
    let expected = [
        "smollm3: these `no_rope_layers`",
        "qwen3-moe: layers without experts",
        "olmo3: this rope scaling",
        "qwen3.5: linear keys and values of different sizes",
        "qwen3.5-multimodal: linear keys and values of different sizes",
    ];
    assert_eq!(refused, expected);
}

#[test]
fn a_convolution_is_written_as_transformers_stores_it() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = json("qwen3.5/config.json");
    config["linear_value_head_dim"] = config["linear_key_head_dim"].clone();
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    let architecture = Config::read(folder.path()).unwrap().architecture;
    let model = CausalModel::random(&Cpu::new(), architecture, Limits::default(), vec![], 0).unwrap();
    model.save(folder.path(), DType::F32).unwrap();

    let stored = &model.weights().unwrap()["model.layers.0.linear_attn.conv1d.weight"];
    assert_ne!(stored[0], stored[1]);
    let first = Vec::from_iter(stored[..8].iter().flat_map(|value| value.to_le_bytes()));
    assert!(exported(folder.path()).unwrap().windows(first.len()).any(|bytes| bytes == first));
}
