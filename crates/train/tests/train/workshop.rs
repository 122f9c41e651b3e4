//! A temporary folder with a tiny model in it, and jobs that train it on rows in memory.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::Result;
use pistar_data::Tokenizer;
use pistar_kernels::{Cpu, DType};
use pistar_model::{Architecture, CausalModel, Limits};
use pistar_train::Job;
use pistar_train::events::Observers;
use pistar_train::folder::{Log, Logs};
use pistar_train::session::Runtime;
use pistar_train::stage::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

pub const STEPS: usize = 6;

pub struct Workshop(TempDir);

impl Workshop {
    pub fn new() -> Self {
        let workshop = Self(TempDir::new().unwrap());
        let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../data/tests/fixtures/plain");
        let tokenizer = Tokenizer::load(&fixture).unwrap();
        let architecture = Architecture::small_llama(tokenizer.vocabulary_size(), 32, 1, 128);
        let ends = tokenizer.end_tokens().to_vec();
        let model = CausalModel::random(&Cpu::new(), architecture, Limits::default(), ends, 1).unwrap();
        fs::create_dir(workshop.path("base")).unwrap();
        model.save(&workshop.path("base"), DType::F32).unwrap();
        tokenizer.save(&workshop.path("base")).unwrap();
        workshop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn sft(&self, output: &str) -> Job {
        let mut job = self.job(Method::Sft, output);
        job.set_rows("data", demonstrations()).unwrap();
        job
    }

    pub fn grpo(&self, output: &str, reward: &str) -> Job {
        let mut job = self.job(Method::Grpo, output);
        job.set_rows("data", [json!({"prompt": "The film"}), json!({"prompt": "A meal"})]).unwrap();
        job.settings.set("reward", reward).unwrap();
        job.settings.set("max_completion_length", 5).unwrap();
        job
    }

    fn job(&self, method: Method, output: &str) -> Job {
        let mut job = Job::new(method);
        job.settings.set("model", self.path("base").display()).unwrap();
        job.settings.set("output", self.path(output).display()).unwrap();
        job.settings.set("device", "cpu").unwrap();
        job.settings.set("learning_rate", 1e-2).unwrap();
        job.settings.set("max_steps", STEPS).unwrap();
        job.settings.set("resume", true).unwrap();
        job
    }

    pub fn weights(&self, run: &str) -> Vec<u8> {
        fs::read(self.path(run).join("model.safetensors")).unwrap()
    }

    pub fn metrics(&self, run: &str) -> Vec<Value> {
        Logs(self.path(run)).read(Log::Metrics).collect()
    }
}

pub fn demonstrations() -> Vec<Value> {
    let row = |prompt| json!({"prompt": prompt, "completion": " was good."});
    ["The film", "The book", "A meal", "The room"].map(row).into()
}

pub fn train(mut job: Job, observers: &Observers) -> Result<()> {
    job.prepare(&Runtime::default(), observers)?.train(observers)
}
