use std::path::{Path, PathBuf};

use pistar_kernels::{Backend, Cpu, Instructions};
use pistar_methods::{Algorithm, Length, Plan, RunState, Schedule, Sequence, Solo, StepReport, Token, train};
use pistar_model::{CausalModel, Checkpoint, Limits, Loader, NamedTensors, Role, ScalarModel, ScoreHead};
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

pub const LANGUAGE_MODELS: [&str; 26] = [
    "gpt2",
    "llama",
    "llama-tied",
    "llama3-rope",
    "llama-yarn",
    "mistral",
    "qwen2",
    "qwen3",
    "gpt-neox",
    "gpt-neox-in-turn",
    "gemma3",
    "smollm3",
    "granite",
    "granite-hybrid",
    "granite-moe",
    "qwen3-moe",
    "phi3",
    "olmo2",
    "olmo3",
    "ministral3",
    "qwen3.5",
    "gemma4",
    "gemma3-multimodal",
    "mistral3-multimodal",
    "qwen3.5-multimodal",
    "gemma4-multimodal",
];
pub const CLASSIFIERS: [&str; 11] = [
    "bert",
    "roberta",
    "distilbert",
    "gemma3-labels",
    "gpt-neox-reward",
    "qwen3-reward",
    "xlm-roberta",
    "modernbert",
    "deberta",
    "qwen3-moe-reward",
    "qwen3.5-reward",
];

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(path)
}

pub fn json(path: &str) -> Value {
    serde_json::from_slice(&std::fs::read(fixture(path)).unwrap()).unwrap()
}

pub fn tensors(path: &str) -> NamedTensors {
    let bytes = std::fs::read(fixture(path)).unwrap();
    let floats = |data: &[u8]| data.as_chunks().0.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect();
    let file = safetensors::SafeTensors::deserialize(&bytes).unwrap();
    file.iter().map(|(name, tensor)| (name.to_string(), floats(tensor.data()))).collect()
}

pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap()
}

pub fn numbers(value: &Value) -> Vec<f64> {
    serde_json::from_value(value.clone()).unwrap()
}

pub fn tokens(value: &Value) -> Vec<Token> {
    serde_json::from_value(value.clone()).unwrap()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

pub fn masked(tokens: Vec<Token>, trained: &[bool]) -> Sequence {
    Sequence::new(tokens, (0..trained.len()).filter(|&at| trained[at]).map(|at| at..at + 1))
}

pub fn sequences(value: &Value) -> Vec<Sequence> {
    let mask = |row: &Value| serde_json::from_value::<Vec<bool>>(row["trained"].clone()).unwrap();
    items(&value["sequences"]).iter().map(|row| masked(tokens(&row["tokens"]), &mask(row))).collect()
}

pub fn all<T>(items: &[T]) -> Vec<&T> {
    items.iter().collect()
}

pub fn every_cpu() -> impl Iterator<Item = Cpu> {
    Instructions::available().into_iter().map(|set| Cpu::with_instructions(set).unwrap())
}

pub fn budget(token_budget: usize) -> Limits {
    Limits { token_budget, ..Limits::default() }
}

pub fn causal<B: Backend>(backend: &B, name: &str, role: Role, limits: Limits) -> CausalModel<B> {
    let checkpoint = Checkpoint::open(&fixture(name)).unwrap();
    Loader::new(backend.clone(), limits)
        .language_model(&checkpoint, role, checkpoint.config.end_tokens.clone())
        .unwrap()
}

pub fn scalar(cpu: &Cpu, limits: Limits) -> ScalarModel<Cpu> {
    let checkpoint = Checkpoint::open(&fixture("gpt2-reward")).unwrap();
    Loader::new(cpu.clone(), limits).scalar_model(&checkpoint, Role::Trained, ScoreHead::Stored).unwrap()
}

pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(0), failure_persistence: None, ..Config::default() }
}

/// Every step takes all of `batch_size` rows, in order.
pub fn plan(steps: u64, batch_size: usize) -> Plan {
    Plan {
        length: Length::Steps(steps),
        batch_size,
        schedule: Schedule::constant(0.0),
        optimizer: pistar_methods::Optimizer::ADAMW,
        weight_decay: 0.0,
        max_grad_norm: None,
        seed: 0,
        shuffle: false,
        eval_steps: None,
    }
}

/// Returns the first step's report.
pub fn run<M: Algorithm>(mut method: M, plan: Plan) -> StepReport {
    let mut reports = Vec::new();
    let mut host = |_: &M, _: &RunState<M::State>, report| reports.push(report);
    train(&mut method, &plan, &mut RunState::default(), &Solo, &mut host).unwrap();
    reports.swap_remove(0)
}

#[track_caller]
pub fn assert_close(what: &str, got: &[f64], expected: &[f64], tolerance: f64) {
    assert_eq!(got.len(), expected.len(), "{what}");
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "{what}[{index}] is {got}, not {expected}");
    }
}

#[track_caller]
pub fn assert_tensors_close(got: &NamedTensors, expected: &NamedTensors, tolerance: f64) {
    assert_eq!(got.keys().collect::<Vec<_>>(), expected.keys().collect::<Vec<_>>());
    let wide = |values: &[f32]| values.iter().copied().map(f64::from).collect::<Vec<_>>();
    for (name, expected) in expected {
        assert_close(name, &wide(&got[name]), &wide(expected), tolerance);
    }
}
