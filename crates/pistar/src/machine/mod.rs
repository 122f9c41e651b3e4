//! Where models run: the back end, its threads and its memory.

mod engine;
mod report;

use std::num::NonZero;
use std::sync::{Arc, Mutex, Once, PoisonError};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Args, ValueEnum};
use pistar_kernels::check::every_operation;
use pistar_kernels::cuda::{self, Cuda};
use pistar_kernels::{Backend, Collectives, Cpu, DType, Instructions, profile};
use pistar_model::memory::Sizes;
use serde::Serialize;

use self::engine::Host;
pub use self::engine::{Engine, available_memory};
use crate::ranks;
use crate::terminal::{counted, note};

/// The rest is left for kernels' code and for the gaps between buffers.
const USABLE_GPU_MEMORY: f64 = 0.9;

#[derive(Args, Clone, Serialize)]
#[command(next_help_heading = "Machine")]
pub struct Machine {
    /// Where to run; auto takes the first NVIDIA GPU if there is one
    #[arg(long, default_value = "auto")]
    pub device: Device,
    /// The precision to compute in; auto is bfloat16 on a GPU and float32 on a CPU
    #[arg(long, default_value = "auto")]
    pub dtype: Precision,
    /// CPU threads; results don't depend on it [default: every core, or this rank's share]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZero<u16>>,
    /// The CPU's vector instructions to use
    #[arg(long, default_value = "auto", value_name = "SET")]
    pub instructions: InstructionSet,
    /// Tokens in a micro-batch; fewer need less memory, and change only rounding [default: 1024, 16384 on a GPU,
    /// or what fits]
    #[arg(long, value_name = "N")]
    pub token_budget: Option<NonZero<usize>>,
    /// Print the time spent in each phase and kernel at the end
    #[arg(long)]
    pub profile: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Device {
    Auto,
    Cpu,
    Cuda,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Precision {
    Auto,
    Float32,
    Bfloat16,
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
    /// For work that a GPU would not speed up.
    pub fn preferring_cpu(&self) -> Self {
        let has_choice = self.device == Device::Auto && self.dtype != Precision::Bfloat16;
        Self { device: if has_choice { Device::Cpu } else { self.device }, ..self.clone() }
    }

    /// The one place where a back end is chosen.
    pub fn run<T: Task>(&self, task: T) -> Result<T::Output> {
        let threads = self.threads.map_or_else(usual_threads, |threads| threads.get().into());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build();
        let pool = pool.context("can't start the --threads asked for")?;

        pool.install(|| {
            let gpu = self.gpu()?.map(checked).transpose()?;
            ranks::require_same(
                gpu.is_some(),
                "whether they have a GPU",
                "give --device cuda to see why, or --device cpu",
            )?;
            match gpu {
                Some(gpu) => {
                    let collectives = ranks::gpu_collectives(gpu.device())?.map(|nccl| nccl as _);
                    self.run_on(task, host_of_gpu(&gpu)?, gpu, collectives, |gpu| Ok(gpu.peak_flops()?))
                }
                None => {
                    let cpu = self.instructions.cpu()?;
                    self.run_on(task, host_of_cpu(&cpu), cpu, ranks::cpu_collectives()?, |cpu| {
                        Ok(cpu.peak_flops())
                    })
                }
            }
        })
    }

    fn run_on<B: Backend, T: Task>(
        &self,
        task: T,
        host: Host,
        backend: B,
        collectives: Option<Arc<dyn Collectives<B>>>,
        peak_flops: fn(&B) -> Result<f64>,
    ) -> Result<T::Output> {
        if self.profile {
            profile::enable();
        }
        let mut engine = Engine::new(backend.clone(), host, self.token_budget);
        engine.loader.collectives = collectives;
        let output = task.run(engine)?;
        if self.profile {
            // Before the peak is measured, since that runs kernels too.
            let entries = profile::report();
            report::print_profile(&entries, peak_flops(&backend)?);
        }
        Ok(output)
    }

    /// This rank's GPU, unless the CPU is asked for or is all there is.
    fn gpu(&self) -> Result<Option<Cuda>> {
        let needs_gpu = self.dtype == Precision::Bfloat16;
        if self.device == Device::Cpu {
            ensure!(!needs_gpu, "the CPU computes only in float32\nhint: leave out --dtype");
            return Ok(None);
        }
        let precision = if self.dtype == Precision::Float32 { DType::F32 } else { DType::BF16 };
        match cuda::Device::all()
            .and_then(|devices| Cuda::new(&devices[ranks::local().rank % devices.len()], precision))
        {
            Ok(gpu) => Ok(Some(gpu)),
            Err(cause) if self.device == Device::Cuda => Err(cause).context("--device cuda can't be used"),
            Err(cause) if needs_gpu => Err(cause).context("--dtype bfloat16 needs a GPU"),
            Err(cause) if cause.is_absence() => Ok(None),
            Err(cause) => {
                // A recipe comes here for each of its stages.
                static SAID: Once = Once::new();
                SAID.call_once(|| note("warning", format_args!("the GPU is not used: {cause}")));
                Ok(None)
            }
        }
    }
}

/// In one process, rayon's own choice. A launcher may or may not have bound each rank to cores of its own.
fn usual_threads() -> usize {
    let neighbours = ranks::local().ranks;
    if neighbours == 1 {
        return 0;
    }
    let mut system = sysinfo::System::new();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    (system.cpus().len() / neighbours).clamp(1, std::thread::available_parallelism().map_or(1, NonZero::get))
}

/// The CUDA back end has only ever run on a stand-in for a GPU, so no real one is trusted until it has been checked.
fn checked(gpu: Cuda) -> Result<Cuda> {
    // A recipe comes here for each of its stages.
    static PASSED: Mutex<Vec<DType>> = Mutex::new(Vec::new());
    let mut passed = PASSED.lock().unwrap_or_else(PoisonError::into_inner);
    if !passed.contains(&gpu.precision()) {
        note(
            "warning",
            "the CUDA back end has not yet run on real hardware, so its operations are checked first",
        );
        if let Some(fault) = every_operation(&gpu, gpu.precision()).find_map(|finding| finding.fault()) {
            bail!("on the {}, {fault}", gpu.device().name);
        }
        passed.push(gpu.precision());
    }
    Ok(gpu)
}

pub fn describe_cpu(cpu: &Cpu) -> String {
    format!("{}, {}", counted(rayon::current_num_threads(), "thread"), cpu.instructions())
}

fn host_of_cpu(cpu: &Cpu) -> Host {
    Host {
        name: format!("cpu, {}", describe_cpu(cpu)),
        precision: Precision::Float32,
        sizes: Sizes::CPU,
        device_memory: None,
    }
}

fn host_of_gpu(gpu: &Cuda) -> Result<Host> {
    let (precision, sizes) = match gpu.precision() {
        DType::F32 => (Precision::Float32, Sizes::GPU_FLOAT32),
        _ => (Precision::Bfloat16, Sizes::GPU_BFLOAT16),
    };
    Ok(Host {
        name: format!("cuda, {}, {}", gpu.device().name, gpu.precision()),
        precision,
        sizes,
        device_memory: Some((gpu.free_memory()? as f64 * USABLE_GPU_MEMORY) as u64),
    })
}
