//! Where models run: the back end, its threads and its memory.

mod engine;

use std::num::NonZero;

use anyhow::{Context, Result, anyhow};
use clap::{Args, ValueEnum};
use pistar_kernels::{Backend, Cpu, Instructions, profile};
use serde::Serialize;

pub use self::engine::Engine;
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
    /// The CPU's vector instructions to use
    #[arg(long, default_value = "auto", value_name = "SET")]
    pub instructions: InstructionSet,
    /// Tokens in a micro-batch; fewer need less memory, and change only rounding [default: 1024, or what fits]
    #[arg(long, value_name = "N")]
    pub token_budget: Option<NonZero<usize>>,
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

#[derive(Clone, Copy, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum InstructionSet {
    Auto,
    Avx512,
    Avx2,
    Neon,
    Plain,
}

impl InstructionSet {
    fn cpu(self) -> Result<Cpu> {
        let instructions = match self {
            Self::Auto => return Ok(Cpu::new()),
            Self::Avx512 => Instructions::Avx512,
            Self::Avx2 => Instructions::Avx2,
            Self::Neon => Instructions::Neon,
            Self::Plain => Instructions::Plain,
        };
        Cpu::with_instructions(instructions)
            .map_err(|cause| anyhow!("{cause}\nhint: leave out --instructions"))
    }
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

        if self.profile {
            profile::enable();
        }
        pool.install(|| match self.device {
            Device::Auto | Device::Cpu => {
                let cpu = self.instructions.cpu()?;
                let device = format!("cpu, {} threads, {}", pool.current_num_threads(), cpu.instructions());
                let output = task.run(Engine::new(cpu.clone(), device, self.token_budget))?;
                if self.profile {
                    print_profile(cpu.peak_flops());
                }
                Ok(output)
            }
        })
    }
}

fn print_profile(peak_flops: f64) {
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

    let is_work = |entry: &&profile::Entry| {
        entry.kind == profile::Kind::Phase && !["load", "save"].contains(&entry.name)
    };
    let seconds: f64 = entries.iter().filter(is_work).map(|entry| entry.seconds).sum();
    let flops: u64 = entries.iter().map(|entry| entry.flops).sum();
    if flops > 0 {
        let (rate, peak) = (flops as f64 / seconds / 1e9, peak_flops / 1e9);
        say("");
        note(
            "overall",
            format_args!(
                "{rate:.1} GFLOP/s in linear layers over all work, {:.0}% of the peak of {peak:.1}",
                100.0 * rate / peak
            ),
        );
    }
}
