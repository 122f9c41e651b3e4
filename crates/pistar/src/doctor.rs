//! `pistar doctor`

use anyhow::{Result, bail};
use clap::Args;
use indicatif::DecimalBytes;
use pistar_kernels::check::{Finding, every_operation};
use pistar_kernels::cuda::{self, Cuda, Library};
use pistar_kernels::{Backend, Cpu, DType, Instructions};
use serde::Serialize;

use crate::machine::{available_memory, describe_cpu};
use crate::terminal::{labelled, print_line};

#[derive(Args)]
pub struct Doctor {
    /// Print JSON, with every operation's error
    #[arg(long)]
    json: bool,
}

#[derive(Default, Serialize)]
struct Examination {
    /// Whether lines for people are printed as they are found.
    #[serde(skip)]
    speaks: bool,
    libraries: Vec<FoundLibrary>,
    devices: Vec<Device>,
    /// The first is the one to mend first.
    problems: Vec<String>,
}

#[derive(Serialize)]
struct FoundLibrary {
    name: &'static str,
    version: String,
}

#[derive(Serialize)]
struct Device {
    name: String,
    description: String,
    /// Absent for a GPU that can't be used.
    available_bytes: Option<u64>,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    /// A CPU's instructions, or a GPU's precision.
    mode: String,
    operation: &'static str,
    /// Over the largest value of the reference's output. Absent if the operation failed, or wasn't finite.
    error: Option<f64>,
    bound: f64,
    passed: bool,
}

impl Doctor {
    pub fn run(self) -> Result<()> {
        let mut examination = Examination { speaks: !self.json, ..Examination::default() };
        examination.cpu()?;
        examination.gpus()?;
        if self.json {
            print_line(serde_json::to_string(&examination)?)?;
        }
        match examination.problems.first() {
            Some(problem) => bail!("{problem}"),
            None => Ok(()),
        }
    }
}

impl Examination {
    fn cpu(&mut self) -> Result<()> {
        let description = describe_cpu(&Cpu::new());
        let mut device = self.introduce("cpu".into(), description, Some(available_memory()))?;
        for instructions in Instructions::available().into_iter().filter(|&set| set != Instructions::Plain) {
            self.check(
                &mut device,
                instructions.to_string(),
                &Cpu::with_instructions(instructions)?,
                DType::F32,
            )?;
        }
        self.devices.push(device);
        Ok(())
    }

    fn gpus(&mut self) -> Result<()> {
        let (driver, gpus) =
            match cuda::driver_version().and_then(|driver| Ok((driver, cuda::Device::all()?))) {
                Ok(found) => found,
                Err(cause) if cause.is_absence() => return self.say("cuda", cause),
                Err(cause) => return self.problem(cause.to_string()),
            };
        let libraries = Library::ALL.map(|library| (library.name(), library.load(driver)));
        for (name, version) in [("CUDA", Ok(driver))].into_iter().chain(libraries) {
            let Ok(version) = version else { continue };
            self.say(name, version)?;
            self.libraries.push(FoundLibrary { name, version: version.to_string() });
        }
        gpus.iter().enumerate().try_for_each(|(number, gpu)| self.gpu(format!("cuda:{number}"), gpu))
    }

    fn gpu(&mut self, name: String, gpu: &cuda::Device) -> Result<()> {
        let memory = DecimalBytes(gpu.memory as u64);
        let description = format!("{}, compute capability {}, {memory}", gpu.name, gpu.capability);
        let free = Cuda::new(gpu, DType::F32).and_then(|cuda| cuda.free_memory());
        let mut device = self.introduce(name, description, free.ok().map(|bytes| bytes as u64))?;
        for precision in [DType::F32, DType::BF16] {
            match Cuda::new(gpu, precision) {
                Ok(cuda) => self.check(&mut device, precision.to_string(), &cuda, precision)?,
                Err(cause) => {
                    self.problem(format!("{} can't be used: {cause}", device.name))?;
                    break;
                }
            }
        }
        self.devices.push(device);
        Ok(())
    }

    fn introduce(&self, name: String, description: String, available_bytes: Option<u64>) -> Result<Device> {
        let available = available_bytes.map(|bytes| format!(", {} available", DecimalBytes(bytes)));
        self.say(&name, format_args!("{description}{}", available.unwrap_or_default()))?;
        Ok(Device { name, description, available_bytes, checks: Vec::new() })
    }

    fn check<B: Backend>(
        &mut self,
        device: &mut Device,
        mode: String,
        backend: &B,
        precision: DType,
    ) -> Result<()> {
        let findings: Vec<Finding> = every_operation(backend, precision).collect();
        device.checks.extend(findings.iter().map(|finding| Check {
            mode: mode.clone(),
            operation: finding.operation,
            error: finding.error.as_ref().ok().copied().filter(|error| error.is_finite()),
            bound: finding.bound,
            passed: finding.fault().is_none(),
        }));
        match findings.iter().find_map(Finding::fault) {
            Some(fault) => self.problem(format!("on {} with {mode}, {fault}", device.name)),
            None => {
                self.say("", format_args!("{mode}: all {} checks agree with the reference", findings.len()))
            }
        }
    }

    fn problem(&mut self, text: String) -> Result<()> {
        self.say("", text.lines().next().unwrap_or_default())?;
        self.problems.push(text);
        Ok(())
    }

    fn say(&self, label: &str, text: impl std::fmt::Display) -> Result<()> {
        if self.speaks { print_line(labelled(label, text)) } else { Ok(()) }
    }
}
