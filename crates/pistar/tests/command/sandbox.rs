//! A temporary working folder with models and data in it.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use pistar_data::Tokenizer;
use pistar_kernels::{Cpu, DType};
use pistar_model::{Architecture, CausalModel, Limits};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const CONTEXT: usize = 128;
pub const SFT: &str = "sft --model base --data demos.jsonl --max-steps 2";
/// What the methods that sample need, besides their reward or teacher.
pub const SAMPLING: &str = "--model base --data prompts.jsonl --max-steps 2 --max-completion-length 6";

pub struct Sandbox {
    folder: TempDir,
    pub variables: Vec<(&'static str, String)>,
}

pub struct Output {
    pub succeeded: bool,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// Holds the model `base`, which has no chat template, and a file of each shape.
    pub fn new() -> Self {
        // With no GPU in sight, results are the same on every machine.
        let variables = vec![("HF_HUB_OFFLINE", "1".into()), ("CUDA_VISIBLE_DEVICES", String::new())];
        let sandbox = Self { folder: TempDir::new().unwrap(), variables };
        sandbox.add_model("base", "plain", None, 1);
        let prompts =
            ["The film", "The book", "A meal", "The room", "This song", "The day", "A game", "The cat"];
        sandbox.write_rows("prompts.jsonl", prompts.map(|prompt| json!({"prompt": prompt})));
        sandbox.write_rows("demos.jsonl", prompts.map(|p| json!({"prompt": p, "completion": " was good."})));
        let pair = |p| json!({"prompt": p, "chosen": " was good.", "rejected": " was bad!"});
        sandbox.write_rows("pairs.jsonl", prompts.map(pair));
        sandbox
    }

    /// The vocabulary is the tokenizer's unless it is given.
    pub fn add_model(&self, name: &str, tokenizer: &str, vocabulary: Option<usize>, seed: u64) {
        let shape = |size| Architecture::small_llama(vocabulary.unwrap_or(size), 32, 1, CONTEXT);
        self.add_model_of(name, tokenizer, shape, seed);
    }

    /// `shape` is given the size of the tokenizer's vocabulary.
    pub fn add_model_of(
        &self,
        name: &str,
        tokenizer: &str,
        shape: impl Fn(usize) -> Architecture,
        seed: u64,
    ) {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("../data/tests/fixtures");
        let tokenizer = Tokenizer::load(&fixtures.join(tokenizer)).unwrap();
        let (shape, ends) = (shape(tokenizer.vocabulary_size()), tokenizer.end_tokens().to_vec());
        let model = CausalModel::random(&Cpu::new(), shape, Limits::default(), ends, seed).unwrap();
        fs::create_dir_all(self.path(name)).unwrap();
        model.save(&self.path(name), DType::F32).unwrap();
        tokenizer.save(&self.path(name)).unwrap();
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn write_rows(&self, name: &str, rows: impl IntoIterator<Item = Value>) {
        self.write(name, String::from_iter(rows.into_iter().map(|row| format!("{row}\n"))));
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap_or_else(|cause| panic!("{name}: {cause}"))
    }

    pub fn json(&self, name: &str) -> Value {
        serde_json::from_slice(&self.read(name)).unwrap()
    }

    pub fn edit_json(&self, name: &str, edit: impl FnOnce(&mut Value)) {
        let mut value = self.json(name);
        edit(&mut value);
        self.write(name, value.to_string());
    }

    pub fn rows(&self, name: &str) -> Vec<Value> {
        json_lines(&String::from_utf8(self.read(name)).unwrap())
    }

    pub fn weights(&self, run: &str) -> Vec<u8> {
        self.read(&format!("{run}/model.safetensors"))
    }

    /// Of a model or an adapter, one tensor after another.
    pub fn values(&self, run: &str) -> Vec<f32> {
        let mut files = ["model", "adapter_model"]
            .map(|name| self.path(&format!("{run}/{name}.safetensors")))
            .into_iter();
        let bytes = fs::read(files.find(|file| file.exists()).unwrap()).unwrap();
        let header = u64::from_le_bytes(bytes[..8].try_into().unwrap()) as usize;
        bytes[8 + header..].as_chunks().0.iter().copied().map(f32::from_le_bytes).collect()
    }

    /// Without the timings.
    pub fn metrics(&self, run: &str) -> Vec<Value> {
        let mut lines = self.rows(&format!("{run}/metrics.jsonl"));
        lines.iter_mut().for_each(|line| drop(line.as_object_mut().unwrap().remove("step_time")));
        lines
    }

    /// Two runs must differ by rounding alone: in their metrics, their samples' text and their weights.
    #[track_caller]
    pub fn assert_alike(&self, run: &str, expected: &str) {
        let (steps, expected_steps) = (self.metrics(run), self.metrics(expected));
        assert_eq!(steps.len(), expected_steps.len(), "{run}");
        for (step, expected) in steps.iter().zip(&expected_steps) {
            assert_eq!(step.as_object().unwrap().len(), expected.as_object().unwrap().len(), "{run}");
            for (name, value) in expected.as_object().unwrap() {
                let (ours, theirs) = (number(&step[name]), number(value));
                assert!(
                    (ours - theirs).abs() <= 1e-4 * theirs.abs().max(1.0),
                    "{run}: {name}\n{step}\n{expected}"
                );
            }
        }
        let texts = |run: &str| {
            let log = format!("{run}/samples.jsonl");
            self.path(&log)
                .exists()
                .then(|| Vec::from_iter(self.rows(&log).iter().map(|row| row["completion"].clone())))
        };
        assert_eq!(texts(run), texts(expected), "{run}");
        let learnt: f64 = steps.iter().map(|step| number(&step["learning_rate"])).sum();
        let (ours, theirs) = (self.values(run), self.values(expected));
        let error = f64::from(distance(&ours, &theirs)) / (ours.len() as f64).sqrt();
        assert!(
            error < 2e-3 * learnt,
            "{run}: weights differ by {error}, and a weight can have moved by {learnt}"
        );
    }

    /// Takes these variables from the test's own environment.
    pub fn inheriting(mut self, names: &[&'static str]) -> Self {
        self.variables.retain(|(name, _)| !names.contains(name));
        self.variables.extend(names.iter().filter_map(|&name| Some((name, std::env::var(name).ok()?))));
        self
    }

    pub fn on_gpus() -> Self {
        Self::new().inheriting(&[
            "CUDA_HOME",
            "CUDA_VISIBLE_DEVICES",
            "HOME",
            "LD_LIBRARY_PATH",
            "PATH",
            "XDG_CACHE_HOME",
        ])
    }

    /// The bytes of the folder's files.
    pub fn contents(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let paths = fs::read_dir(self.path(folder)).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.is_file()).map(|path| (path.clone(), fs::read(path).unwrap())).collect()
    }

    /// The same without its report, which tells of a run that tried to replace this one.
    pub fn run_files(&self, folder: &str) -> BTreeMap<PathBuf, Vec<u8>> {
        let mut files = self.contents(folder);
        files.remove(&self.path(folder).join("report.html"));
        files
    }

    /// Words before a lone `pistar` are a program that starts it.
    pub fn command(&self, line: &str) -> Command {
        let (launcher, line) = line.split_once(" pistar ").unwrap_or(("", line));
        let mut words =
            launcher.split_whitespace().chain([env!("CARGO_BIN_EXE_pistar")]).chain(line.split_whitespace());
        let mut command = Command::new(words.next().unwrap());
        command.args(words).current_dir(self.folder.path()).env_clear();
        command.env("HF_HOME", self.path("hf")).envs(self.variables.clone());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str, stdin: &str) -> Output {
        let mut child = self.command(line).spawn().unwrap();
        child.stdin.take().unwrap().write_all(stdin.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert!(!stderr.contains("panicked"), "pistar {line}\n{stderr}");
        Output { succeeded: output.status.success(), code: output.status.code(), stdout, stderr }
    }

    #[track_caller]
    pub fn succeed(&self, line: &str) -> Output {
        let output = self.run(line, "");
        assert!(output.succeeded, "pistar {line}\n{}", output.stderr);
        output
    }

    /// Expects one error that has all the phrases and a remedy, and no folder `out`.
    #[track_caller]
    pub fn refuse(&self, line: &str, phrases: &[&str]) {
        let output = self.run(line, "");
        assert!(!output.succeeded, "pistar {line}\n{}", output.stderr);
        assert_eq!(
            output.stderr.lines().filter(|line| line.starts_with("error: ")).count(),
            1,
            "{}",
            output.stderr
        );
        assert_eq!(output.stderr.matches("\nhint: ").count(), 1, "{}", output.stderr);
        output.says(phrases);
        assert!(!self.path("out").exists(), "pistar {line}");
    }
}

impl Output {
    #[track_caller]
    pub fn says(&self, phrases: &[&str]) {
        for phrase in phrases {
            assert!(self.stderr.contains(phrase), "no {phrase:?} in:\n{}", self.stderr);
        }
    }

    pub fn rows(&self) -> Vec<Value> {
        json_lines(&self.stdout)
    }
}

fn json_lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
pub fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

pub fn numbers(value: &Value) -> Vec<f64> {
    value.as_array().unwrap().iter().map(number).collect()
}

pub fn distance(a: &[f32], b: &[f32]) -> f32 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).powi(2)).sum::<f32>().sqrt()
}
