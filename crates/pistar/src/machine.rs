//! Where models run: the back end, its threads and its memory.

use std::num::NonZero;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use indicatif::DecimalBytes;
use pistar_kernels::{Backend, Cpu, profile};
use pistar_model::memory::Footprint;
use pistar_model::{CausalModel, Limits, Role, ScalarModel, ScoreHead};
use serde::Serialize;

use crate::input::Model;
use crate::terminal::{note, say};

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Machine")]
pub struct Machine {
    /// Where to run
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// The precision to compute in
    #[arg(long, default_value = "float32")]
    pub dtype: Precision,
    /// CPU threads; results don't depend on it [default: every core]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZero<u16>>,
    /// Tokens in a micro-batch; fewer need less memory, and change only rounding
    #[arg(long, default_value = Limits::default().token_budget.to_string(), value_name = "N")]
    pub token_budget: NonZero<usize>,
    /// Print the time spent in each phase and kernel at the end
    #[arg(long)]
    pub profile: bool,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Auto,
    Cpu,
}

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    Float32,
}

/// Work that can run on any back end.
pub trait Task: Send {
    type Output: Send;

    fn run<B: Backend>(self, engine: Engine<B>) -> Result<Self::Output>;
}

impl Machine {
    /// The one place where a back end is chosen.
    pub fn run<T: Task>(&self, task: T) -> Result<T::Output> {
        let threads = self.threads.map_or(0, |threads| threads.get().into());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.context("can't start the --threads asked for")?;
        let limits = Limits { token_budget: self.token_budget.get(), ..Limits::default() };
        if self.profile {
            profile::enable();
        }
        let output = pool.install(|| match self.device {
            Device::Auto | Device::Cpu => {
                let cpu = Cpu::new();
                let device = format!("cpu, {} threads, {}", pool.current_num_threads(), cpu.instructions());
                task.run(Engine { backend: cpu, device, limits })
            }
        })?;
        if self.profile {
            print_profile();
        }
        Ok(output)
    }
}

/// A back end, and the limits that models on it work within.
#[derive(Clone)]
pub struct Engine<B> {
    pub backend: B,
    /// In words.
    pub device: String,
    pub limits: Limits,
}

impl<B: Backend> Engine<B> {
    pub fn language_model(&self, model: &Model, role: Role) -> Result<CausalModel<B>> {
        Ok(CausalModel::load(&self.backend, &model.checkpoint, role, self.limits, model.end_tokens())?)
    }

    pub fn scalar_model(&self, model: &Model, role: Role, head: ScoreHead) -> Result<ScalarModel<B>> {
        Ok(ScalarModel::load(&self.backend, &model.checkpoint, role, self.limits, head)?)
    }
}

/// What some models need when they are loaded together and work in turn.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    resident: u64,
    working: u64,
}

impl Memory {
    pub fn add(&mut self, footprint: Footprint) {
        self.resident += footprint.resident;
        self.working = self.working.max(footprint.working);
    }

    /// Refuses what won't fit, and otherwise says how well it does.
    pub fn check(self) -> Result<String> {
        self.check_against(available_memory())
    }

    fn check_against(self, available: u64) -> Result<String> {
        let needed = self.resident.saturating_add(self.working);
        let remedy = if self.resident < available {
            "lower --token-budget, --max-length or --max-completion-length, or use a smaller model"
        } else {
            "use a smaller model or a larger machine; --token-budget and --max-length only shrink the rest"
        };
        let [total, resident, free] = [needed, self.resident, available].map(DecimalBytes);
        ensure!(
            needed <= available,
            "this needs about {total} of memory, {resident} of it for weights and optimiser state, \
             and {free} is available\nhint: {remedy}"
        );
        Ok(format!("about {total}, of {free} available"))
    }
}

fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    if system.total_memory() == 0 {
        return u64::MAX;
    }
    // A container's own count of free memory leaves out cached files, which the kernel gives back.
    let container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(container.unwrap_or(u64::MAX))
}

fn print_profile() {
    let entries = profile::report();
    for (label, kind) in [("phases", profile::Kind::Phase), ("kernels", profile::Kind::Kernel)] {
        let mut entries = entries.iter().filter(|entry| entry.kind == kind).peekable();
        if entries.peek().is_some() {
            say("");
            note(label, format_args!("{:28} {:>9} {:>9} {:>9}", "", "seconds", "calls", "GFLOP/s"));
        }
        for entry in entries {
            let rate = entry.flops as f64 / entry.seconds / 1e9;
            let rate = if entry.flops > 0 { format!("{rate:.1}") } else { String::new() };
            note("", format_args!("{:28} {:9.3} {:9} {rate:>9}", entry.name, entry.seconds, entry.calls));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn models_share_their_working_memory() {
        let mut memory = Memory::default();
        memory.add(Footprint { resident: 4_000_000_000, working: 2_000_000_000 });
        memory.add(Footprint { resident: 1_000_000_000, working: 500_000_000 });
        assert_eq!(memory.check_against(7_000_000_000).unwrap(), "about 7.00 GB, of 7.00 GB available");
        let refusal = |available| memory.check_against(available).unwrap_err().to_string();
        assert!(refusal(6_000_000_000).contains("hint: lower --token-budget"));
        assert!(refusal(4_000_000_000).contains("hint: use a smaller model"));
    }
}
