//! `pistar doctor`

use anyhow::{Result, bail};
use pistar_kernels::check::{Finding, operation_names, operations};
use pistar_kernels::{Cpu, DType, Instructions};
use pistar_train::session::gpu::{self, FoundLibrary, Gpu, Survey};
use pistar_train::session::{available_memory, describe_cpu};
use pistar_train::settings;
use pistar_train::wording::size;
use serde::Serialize;

use crate::terminal::{labelled, print_line, with_flags};

settings! {
    pub struct Doctor {
        /// Print JSON, with every operation's error
        json: bool,
        /// Check only this operation; after some faults, a GPU fails all that the same process asks of it
        #[setting(placeholder("NAME"), otherwise("all"))]
        operation: Option<String>,
    }
}

#[derive(Default, Serialize)]
struct Examination {
    /// Whether lines for people are printed as they are found.
    #[serde(skip)]
    speaks: bool,
    #[serde(skip)]
    only_operation: Option<String>,
    libraries: Vec<FoundLibrary>,
    devices: Vec<Device>,
    /// The first is the one to mend first.
    problems: Vec<String>,
}

#[derive(Serialize)]
struct Device {
    name: String,
    description: String,
    /// Absent for a GPU that can't be used.
    available_bytes: Option<u64>,
    checks: Vec<Check>,
    slowdowns: Vec<String>,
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
        let names = operation_names();
        if let Some(name) = self.operation.as_deref().filter(|name| !names.contains(name)) {
            bail!("no operation is called \"{name}\"\nhint: give one of \"{}\"", names.join("\", \""));
        }
        let mut examination =
            Examination { speaks: !self.json, only_operation: self.operation, ..Examination::default() };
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
            let cpu = Cpu::with_instructions(instructions)?;
            let findings = operations(&cpu, DType::F32, |name| self.is_wanted(name)).collect();
            self.add_findings(&mut device, instructions.to_string(), findings)?;
            if cpu.has_bfloat16() {
                let findings =
                    operations(&cpu.in_bfloat16(), DType::BF16, |name| self.is_wanted(name)).collect();
                self.add_findings(&mut device, format!("{instructions} in bfloat16"), findings)?;
            }
        }
        self.devices.push(device);
        Ok(())
    }

    fn gpus(&mut self) -> Result<()> {
        let (libraries, gpus) = match gpu::survey() {
            Survey::Found { libraries, gpus } => (libraries, gpus),
            Survey::Absent(cause) => return self.say(gpu::NAME, cause),
            Survey::Broken(cause) => return self.problem(cause),
        };
        for library in &libraries {
            self.say(library.name, &library.version)?;
        }
        self.libraries = libraries;
        gpus.iter().enumerate().try_for_each(|(number, one)| self.gpu(format!("{}:{number}", gpu::NAME), one))
    }

    fn gpu(&mut self, name: String, gpu: &Gpu) -> Result<()> {
        let mut device = self.introduce(name, gpu.description(), gpu.free_memory())?;
        for &precision in gpu.precisions() {
            match gpu.check(precision, |name| self.is_wanted(name)) {
                Ok((findings, slowdowns)) => {
                    self.add_findings(&mut device, precision.to_string(), findings)?;
                    for slowdown in slowdowns {
                        self.say("", format_args!("{precision}: {slowdown}"))?;
                        device.slowdowns.push(slowdown.to_string());
                    }
                }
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
        let available = available_bytes.map(|bytes| format!(", {} available", size(bytes)));
        self.say(&name, format_args!("{description}{}", available.unwrap_or_default()))?;
        Ok(Device { name, description, available_bytes, checks: Vec::new(), slowdowns: Vec::new() })
    }

    fn add_findings(&mut self, device: &mut Device, mode: String, findings: Vec<Finding>) -> Result<()> {
        device.checks.extend(findings.iter().map(|finding| Check {
            mode: mode.clone(),
            operation: finding.operation,
            error: finding.error.as_ref().ok().copied().filter(|error| error.is_finite()),
            bound: finding.bound,
            passed: finding.fault().is_none(),
        }));
        let faults = Vec::from_iter(findings.iter().filter_map(Finding::fault));
        if faults.is_empty() {
            let checks = match &findings[..] {
                [one] => format!("\"{}\" agrees", one.operation),
                all => format!("all {} checks agree", all.len()),
            };
            self.say("", format_args!("{mode}: {checks} with the reference"))?;
        }
        faults
            .into_iter()
            .try_for_each(|fault| self.problem(format!("on {} with {mode}, {fault}", device.name)))
    }

    fn is_wanted(&self, operation: &str) -> bool {
        self.only_operation.as_ref().is_none_or(|only| only == operation)
    }

    fn problem(&mut self, text: String) -> Result<()> {
        self.say("", text.lines().next().unwrap_or_default())?;
        self.problems.push(with_flags(text));
        Ok(())
    }

    fn say(&self, label: &str, text: impl std::fmt::Display) -> Result<()> {
        if self.speaks { print_line(labelled(label, with_flags(text))) } else { Ok(()) }
    }
}
