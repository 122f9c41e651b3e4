//! A back end that models are loaded onto, within the memory that there is.

use std::num::NonZero;

use anyhow::{Result, ensure};
use indicatif::DecimalBytes;
use pistar_kernels::Backend;
use pistar_model::memory::{Footprint, Sizes};
use pistar_model::{CausalModel, Limits, Loader, Role, ScalarModel, ScoreHead};

use super::Precision;
use crate::input::Model;
use crate::ranks;

/// Below this, a micro-batch spends more time reading weights than using them.
const SMALLEST_CHOSEN_BUDGET: usize = 128;

pub struct Engine<B: Backend> {
    pub loader: Loader<B>,
    pub host: Host,
    /// Whether the token budget is the user's, and so not to be changed.
    is_budget_given: bool,
}

/// What planning a run needs to know of a back end.
pub struct Host {
    /// In words.
    pub name: String,
    pub precision: Precision,
    pub sizes: Sizes,
    /// A GPU's free bytes. The machine's own are counted when they are needed, once the data is read.
    pub device_memory: Option<u64>,
}

impl<B: Backend> Engine<B> {
    pub fn new(backend: B, host: Host, token_budget: Option<NonZero<usize>>) -> Self {
        let usual = if host.device_memory.is_some() { Limits::GPU } else { Limits::default() };
        let limits = Limits { token_budget: token_budget.map_or(usual.token_budget, NonZero::get), ..usual };
        Self { loader: Loader::new(backend, limits), host, is_budget_given: token_budget.is_some() }
    }

    pub fn language_model(&self, model: &Model, role: Role) -> Result<CausalModel<B>> {
        Ok(self.loader.language_model(&model.checkpoint, role, model.end_tokens())?)
    }

    pub fn scalar_model(&self, model: &Model, role: Role, head: ScoreHead) -> Result<ScalarModel<B>> {
        Ok(self.loader.scalar_model(&model.checkpoint, role, head)?)
    }

    /// Lowers the token budget until the models fit, and says how well they do. Refuses them if they can't.
    pub fn fit(&mut self, footprint: &Footprint) -> Result<String> {
        let own = self.host.device_memory.unwrap_or_else(|| available_memory() / ranks::local().ranks as u64);
        self.fit_within(footprint, ranks::all().gather(own)?.into_iter().fold(own, u64::min))
    }

    /// Starts from the limits that an earlier part of the run had, since they decide its rounding.
    pub fn keep_limits(&mut self, token_budget: usize, cache_tokens: usize) {
        let limits = &mut self.loader.limits;
        limits.cache_tokens = cache_tokens;
        if !self.is_budget_given {
            limits.token_budget = token_budget;
        }
    }

    fn fit_within(&mut self, footprint: &Footprint, available: u64) -> Result<String> {
        let (limits, sizes) = (&mut self.loader.limits, self.host.sizes.sharded(ranks::all().count()));
        while footprint.peak(*limits, sizes) > available {
            let Some(lower) = lowered(*limits, self.is_budget_given) else { break };
            *limits = lower;
        }

        let (needed, weights_fit, trains) = (
            footprint.peak(*limits, sizes),
            footprint.resident(sizes) < available,
            footprint.trained_weights() > 0,
        );
        let remedies = [
            (trains && self.loader.lora.is_none(), "--use-peft"),
            (weights_fit && trains && !self.loader.limits.gradient_checkpointing, "--gradient-checkpointing"),
            (weights_fit && self.is_budget_given, "a lower --token-budget"),
            (weights_fit, "a lower --max-length or --max-completion-length"),
            (true, "a smaller model"),
        ];
        let remedies: Vec<&str> =
            remedies.into_iter().filter_map(|(helps, remedy)| helps.then_some(remedy)).collect();
        let [total, resident, free] = [needed, footprint.resident(sizes), available].map(DecimalBytes);
        let memory = if self.host.device_memory.is_some() { "the GPU's memory" } else { "memory" };
        ensure!(
            needed <= available,
            "this needs about {total} of {memory}, {resident} of it for weights and optimiser state, \
             and {free} is available\nhint: try {}",
            remedies.join(", or ")
        );
        Ok(format!(
            "about {total} at {} tokens a micro-batch, of {free} available",
            self.loader.limits.token_budget
        ))
    }
}

/// With half the token budget and half the cache, where each may still fall. `None` if neither may.
fn lowered(limits: Limits, is_budget_given: bool) -> Option<Limits> {
    let keeps_budget = is_budget_given || limits.token_budget <= SMALLEST_CHOSEN_BUDGET;
    let lower = Limits {
        token_budget: if keeps_budget { limits.token_budget } else { limits.token_budget / 2 },
        cache_tokens: (limits.cache_tokens / 2).max(Limits::default().cache_tokens),
        ..limits
    };
    (lower != limits).then_some(lower)
}

pub fn available_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    if system.total_memory() == 0 {
        return u64::MAX;
    }
    // A container's own count of free memory leaves out cached files, which the kernel gives back.
    let container = system.cgroup_limits().map(|limits| limits.total_memory.saturating_sub(limits.rss));
    system.available_memory().min(container.unwrap_or(u64::MAX))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use pistar_kernels::Cpu;
    use pistar_model::Checkpoint;
    use pistar_model::memory::Output;

    use super::*;

    #[test]
    fn the_token_budget_falls_until_the_run_fits() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../model/tests/fixtures/gpt2");
        let mut footprint = Footprint::default();
        footprint.add(&Checkpoint::open(&folder).unwrap(), Role::Trained, None, Output::LogProbs, 8).unwrap();
        let room_for_300 = footprint.peak(Limits { token_budget: 300, ..Limits::default() }, Sizes::CPU);
        let fit = |budget, available| {
            let mut engine =
                Engine::new(Cpu::new(), crate::machine::host_of_cpu(&Cpu::new()), NonZero::new(budget));
            engine
                .fit_within(&footprint, available)
                .map(|_| engine.loader.limits.token_budget)
                .map_err(|error| error.to_string())
        };

        assert_eq!((fit(0, u64::MAX), fit(0, room_for_300)), (Ok(1024), Ok(256)));
        assert!(
            fit(512, room_for_300)
                .unwrap_err()
                .contains("--gradient-checkpointing, or a lower --token-budget")
        );
        assert!(
            fit(0, footprint.resident(Sizes::CPU) - 1)
                .unwrap_err()
                .ends_with("hint: try --use-peft, or a smaller model")
        );
    }
}
