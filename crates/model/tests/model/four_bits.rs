//! NF4 against bitsandbytes, and PEFT on it.

use pistar_kernels::cuda::{Cuda, Device};
use pistar_kernels::{Backend, Cpu, DType};
use pistar_methods::LanguageModel;
use pistar_model::{AdapterConfig, Checkpoint, Limits, Loader, Lora, LoraTargets, Role};

use crate::support::{all, assert_close, every_cpu, fixture, items, json, numbers, sequences, tensors};

fn in_4bit(name: &str) -> Checkpoint {
    let mut checkpoint = Checkpoint::open(&fixture(name)).unwrap();
    checkpoint.load_in_4bit = true;
    checkpoint
}

#[test]
fn the_weights_are_bitsandbytes_own_whether_it_has_rounded_them_or_pistar_does() {
    let saved = Checkpoint::open(&fixture("nf4/saved")).unwrap();
    assert!(saved.is_in_4bit() && saved.unused_tensors().is_empty());
    for (name, checkpoint) in [("base", in_4bit("nf4/base")), ("saved", saved)] {
        let expected = tensors(&format!("nf4/expected/{name}.safetensors"));
        assert_eq!(expected.len(), 7);
        for cpu in every_cpu() {
            let loader = Loader::new(cpu, Limits::default());
            let weights =
                loader.language_model(&checkpoint, Role::Frozen, vec![]).unwrap().weights().unwrap();
            for (tensor, values) in &expected {
                assert!(weights[tensor] == *values, "{name} {tensor}");
            }
            let refusal = loader.language_model(&checkpoint, Role::Trained, vec![]).err().unwrap();
            assert!(refusal.to_string().contains("[[use_peft]]"));
        }
    }
}

#[test]
fn an_adapter_on_four_bits_gives_pefts_log_probabilities_and_remembers_its_base() {
    check_against_peft(Cpu::new(), 2e-5);
    check_against_peft(Cpu::new().in_bfloat16(), 0.05);
}

#[test]
#[ignore = "needs a GPU or the shim"]
fn four_bits_match_on_device() {
    check_against_peft(Cuda::new(&Device::all().unwrap()[0], DType::F32).unwrap(), 2e-5);
}

fn check_against_peft<B: Backend>(backend: B, tolerance: f64) {
    let expected = json("nf4/expected/outputs.json");
    let mut loader = Loader::new(backend, Limits::default());
    loader.lora = Some(Lora {
        rank: 2,
        alpha: 8.0,
        targets: LoraTargets::Usual,
        parameters: vec![],
        seed: 0,
        tokens: vec![],
    });
    let adapter = |folder: &std::path::Path| AdapterConfig::read(folder).unwrap().unwrap();
    let asked = in_4bit("nf4/base").with_adapter(adapter(&fixture("lora/nf4"))).unwrap();

    let folder = tempfile::tempdir().unwrap();
    loader.language_model(&asked, Role::Trained, vec![]).unwrap().save(folder.path(), DType::F32).unwrap();
    let unasked =
        Checkpoint::open(&fixture("nf4/base")).unwrap().with_adapter(adapter(folder.path())).unwrap();
    for (checkpoint, role) in [(&asked, Role::Trained), (&unasked, Role::Frozen), (&unasked, Role::Merged)] {
        let model = loader.language_model(checkpoint, role, vec![]).unwrap();
        let log_probs = model.log_probs(&all(&sequences(&expected)), 1.0).unwrap();
        for (got, row) in log_probs.iter().zip(items(&expected["sequences"])) {
            assert_close("log-probabilities", got, &numbers(&row["outputs"]), tolerance);
        }
    }
}
