//! Opening a device: the one place where a back end is chosen.

use std::num::NonZero;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use pistar_kernels::profile::{MemoryUse, Profile};
use pistar_kernels::{Cpu, DType, Instructions};
use pistar_methods::Ranks;
use pistar_model::Limits;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::engine::{BackendEngine, Engine};
use super::gpu::OpenGpu;
use super::memory::{Capacity, Demand, available_memory};
use super::models::{ModelPlan, PlanLoader};
use super::world::World;
use crate::config::{InstructionSet, Machine, Precision};
use crate::events::Observers;
use crate::ranks::require_same;
use crate::wording::{counted, size};

/// Decides the precision on a CPU, where the settings leave it open.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Priority {
    /// For training and sampling.
    Speed,
    /// For work whose numbers are its result.
    Accuracy,
}

pub struct Session {
    /// The device, in words.
    pub description: String,
    /// Never `Auto`.
    pub precision: Precision,
    /// Where the time has gone, if the settings ask for that.
    pub profile: Option<Profile>,
    machine: Machine,
    capacity: Capacity,
    engine: Arc<dyn Engine>,
    threads: Arc<ThreadPool>,
    world: Arc<World>,
}

impl Session {
    pub fn open(
        machine: Machine,
        priority: Priority,
        world: Arc<World>,
        observers: &Observers,
    ) -> Result<Self> {
        let count = machine.threads.map_or_else(|| default_threads(&world), |threads| threads.get().into());
        let mut builder = ThreadPoolBuilder::new().num_threads(count);
        let profile = machine.profile.then(Profile::default);
        if let Some(profile) = profile.clone() {
            builder = builder.start_handler(move |_| profile.attach_to_this_thread());
        }
        let threads = builder.build();
        let threads = Arc::new(threads.context("can't start the [[threads]] asked for")?);

        threads.clone().install(|| {
            let gpu = OpenGpu::for_machine(&machine, world.local.rank)?;
            let remedy = "give [[device=cuda]] to see why, or [[device=cpu]]";
            require_same(&*world, gpu.is_some(), "whether they have a GPU", remedy)?;
            let (description, precision, capacity, engine) = match gpu {
                Some(gpu) => {
                    let link = world.gpu_link(&gpu)?;
                    (gpu.description(), gpu.precision(), gpu.capacity()?, gpu.into_engine(link))
                }
                None => {
                    let cpu =
                        in_precision(open_cpu(machine.instructions)?, machine.dtype, priority, observers);
                    let (precision, capacity) = match cpu.precision() {
                        DType::F32 => (Precision::Float32, Capacity::CPU),
                        _ => (Precision::Bfloat16, Capacity::CPU_BFLOAT16),
                    };
                    require_same(
                        &*world,
                        precision == Precision::Float32,
                        "whether they have bfloat16 instructions",
                        "give [[dtype=float32]]",
                    )?;
                    let description = format!("cpu, {}", describe_cpu(&cpu));
                    let collectives = world.cpu_collectives()?;
                    let engine =
                        BackendEngine { backend: cpu, collectives, peak_flops: |cpu| Ok(cpu.peak_flops()) };
                    (description, precision, capacity, Arc::new(engine) as _)
                }
            };
            engine.warn_of_slowdowns(observers);
            Ok(Self { description, precision, profile, machine, capacity, engine, threads, world })
        })
    }

    /// Runs `work` so that whatever it does in parallel uses this session's threads.
    pub fn install<T: Send>(&self, work: impl FnOnce() -> T + Send) -> T {
        self.threads.install(work)
    }

    pub fn thread_count(&self) -> usize {
        self.threads.current_num_threads()
    }

    pub fn ranks(&self) -> &dyn Ranks {
        &*self.world
    }

    /// The limits that suit the device, with the user's token budget if there is one.
    pub fn default_limits(&self) -> Limits {
        let usual = if self.capacity.gpu_memory.is_some() { Limits::GPU } else { Limits::default() };
        Limits { token_budget: self.machine.token_budget.map_or(usual.token_budget, NonZero::get), ..usual }
    }

    /// Lowers `limits` until the plan's models fit on every rank, and refuses them if they can't.
    pub fn loader(&self, plan: &ModelPlan, limits: Limits) -> Result<PlanLoader> {
        let share_of_machine = || available_memory() / self.world.local.ranks as u64;
        let own = self.capacity.gpu_memory.unwrap_or_else(share_of_machine);
        let available = self.ranks().gather(own)?.into_iter().fold(own, u64::min);
        let capacity = Capacity { sizes: self.capacity.sizes.sharded(self.ranks().count()), ..self.capacity };
        let demand = Demand {
            footprint: &plan.footprint,
            limits,
            is_budget_given: self.machine.token_budget.is_some(),
            has_adapter: plan.lora.is_some(),
        };
        let (limits, peak) = capacity.fit(demand, available)?;
        self.engine.expect_memory(peak as usize)?;
        Ok(PlanLoader {
            limits,
            memory: format!(
                "about {} at {} tokens a micro-batch, of {} available",
                size(peak),
                limits.token_budget,
                size(available)
            ),
            models: self.engine.loader(
                limits,
                plan.lora.clone(),
                plan.frozen_layers,
                plan.router_loss_coefficient,
            ),
            engine: self.engine.clone(),
            threads: self.threads.clone(),
        })
    }

    pub fn warn_of_slowdowns(&self, observers: &Observers) {
        self.engine.warn_of_slowdowns(observers);
    }

    /// `None` on a CPU.
    pub fn memory_use(&self) -> Option<MemoryUse> {
        self.engine.memory_use()
    }

    /// Measured by running kernels.
    pub fn peak_flops(&self) -> Result<f64> {
        // On threads of their own, which keeps those kernels out of the profile.
        let threads = ThreadPoolBuilder::new().num_threads(self.thread_count()).build()?;
        threads.install(|| self.engine.peak_flops())
    }
}

fn in_precision(cpu: Cpu, asked: Precision, priority: Priority, observers: &Observers) -> Cpu {
    match asked {
        Precision::Auto if priority == Priority::Speed && cpu.has_bfloat16() => cpu.in_bfloat16(),
        Precision::Auto | Precision::Float32 => cpu,
        Precision::Bfloat16 => {
            if !cpu.has_bfloat16() {
                observers.warn("without AVX512-BF16 instructions, [[dtype=bfloat16]] is emulated, and slower than float32");
            }
            cpu.in_bfloat16()
        }
    }
}

fn open_cpu(set: InstructionSet) -> Result<Cpu> {
    let instructions = match set {
        InstructionSet::Auto => return Ok(Cpu::new()),
        InstructionSet::Avx512 => Instructions::Avx512,
        InstructionSet::Avx2 => Instructions::Avx2,
        InstructionSet::Neon => Instructions::Neon,
        InstructionSet::Plain => Instructions::Plain,
    };
    Cpu::with_instructions(instructions).map_err(|cause| anyhow!("{cause}\nhint: give [[instructions=auto]]"))
}

/// The default number of threads: 0 for one process, which lets rayon choose, or else this rank's share of the cores.
/// A launcher may or may not have bound each rank to cores of its own.
fn default_threads(world: &World) -> usize {
    let neighbours = world.local.ranks;
    if neighbours == 1 {
        return 0;
    }
    let mut system = sysinfo::System::new();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    (system.cpus().len() / neighbours).clamp(1, std::thread::available_parallelism().map_or(1, NonZero::get))
}

pub fn describe_cpu(cpu: &Cpu) -> String {
    let precision = if cpu.precision() == DType::F32 { "" } else { ", bfloat16" };
    format!("{}, {}{precision}", counted(rayon::current_num_threads(), "thread"), cpu.instructions())
}
