//! Choosing limits at which some models fit in the memory that there is.

use anyhow::{Result, bail};
use pistar_model::Limits;
use pistar_model::memory::{Footprint, Sizes};

use crate::wording::size;

/// Below this, a micro-batch spends more time reading weights than using them.
const SMALLEST_CHOSEN_BUDGET: usize = 128;
/// Activations may take this much whatever the model's size.
const UNMISSED_BYTES: u64 = 750_000_000;

/// How much a device holds.
#[derive(Clone, Copy)]
pub struct Capacity {
    pub sizes: Sizes,
    /// A GPU's free bytes. The machine's own are counted when they are needed, once the data is read.
    pub gpu_memory: Option<u64>,
}

/// What is to be fitted.
#[derive(Clone, Copy)]
pub(super) struct Demand<'a> {
    pub footprint: &'a Footprint,
    /// The limits to start from.
    pub limits: Limits,
    /// Whether the token budget is the user's, and so not to be changed.
    pub is_budget_given: bool,
    pub has_adapter: bool,
}

impl Capacity {
    pub(super) const CPU: Self = Self { sizes: Sizes::CPU, gpu_memory: None };
    pub(super) const CPU_BFLOAT16: Self = Self { sizes: Sizes::CPU_BFLOAT16, gpu_memory: None };

    /// Lowers the limits until the models fit in `available` bytes, and also gives their peak. Fails if they can't.
    pub(super) fn fit(&self, demand: Demand, available: u64) -> Result<(Limits, u64)> {
        let mut limits = demand.limits;
        if self.gpu_memory.is_none() && !demand.is_budget_given {
            limits.token_budget = limits.token_budget.min(self.thrifty_budget(demand));
        }
        loop {
            let needed = demand.footprint.peak(limits, self.sizes);
            if needed <= available {
                return Ok((limits, needed));
            }
            match lowered(limits, demand.is_budget_given) {
                Some(lower) => limits = lower,
                None => bail!("{}", self.refusal(demand, needed, available)),
            }
        }
    }

    /// A CPU is nearly as fast on a few hundred tokens as on more, so a large model's activations are kept small
    /// beside its weights. Whoever loads them in four bits is short of memory, and gets smaller ones still.
    fn thrifty_budget(&self, demand: Demand) -> usize {
        let divisor = if demand.footprint.has_weights_in_4bit() { 3 } else { 2 };
        let room = (demand.footprint.resident(self.sizes) / divisor).max(UNMISSED_BYTES);
        let tokens = room / demand.footprint.tape_for_a_token(demand.limits, self.sizes).max(1);
        (tokens as usize / SMALLEST_CHOSEN_BUDGET).max(2) * SMALLEST_CHOSEN_BUDGET
    }

    fn refusal(&self, demand: Demand, needed: u64, available: u64) -> String {
        let resident = demand.footprint.resident(self.sizes);
        let weights_fit = resident < available;
        let trains = demand.footprint.trained_weights() > 0;
        let remedies = [
            (trains && !demand.has_adapter, "[[use_peft]]"),
            (!weights_fit && demand.has_adapter, "[[load_in_4bit]]"),
            (weights_fit && trains && !demand.limits.gradient_checkpointing, "[[gradient_checkpointing]]"),
            (weights_fit && demand.is_budget_given, "a lower [[token_budget]]"),
            (weights_fit, "a lower [[max_length]] or [[max_completion_length]]"),
            (true, "a smaller model"),
        ];
        let remedies: Vec<&str> =
            remedies.into_iter().filter_map(|(helps, remedy)| helps.then_some(remedy)).collect();
        format!(
            "this needs about {} of {}, {} of it for weights and optimiser state, and {} is available\nhint: try {}",
            size(needed),
            if self.gpu_memory.is_some() { "the GPU's memory" } else { "memory" },
            size(resident),
            size(available),
            remedies.join(", or ")
        )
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

    use pistar_model::memory::Output;
    use pistar_model::{Checkpoint, Role};

    use super::*;

    #[test]
    fn the_token_budget_falls_until_the_run_fits() {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../model/tests/fixtures/gpt2");
        let mut footprint = Footprint::default();
        footprint
            .add(&Checkpoint::open(&folder).unwrap(), Role::Trained, None, 0, Output::LogProbs, 8)
            .unwrap();
        let room_for_300 = footprint.peak(Limits { token_budget: 300, ..Limits::default() }, Sizes::CPU);
        let fit = |budget: Option<usize>, available| {
            let limits = Limits { token_budget: budget.unwrap_or(1024), ..Limits::default() };
            let demand = Demand {
                footprint: &footprint,
                limits,
                is_budget_given: budget.is_some(),
                has_adapter: false,
            };
            let fitted = Capacity::CPU.fit(demand, available);
            fitted.map(|(limits, _)| limits.token_budget).map_err(|error| error.to_string())
        };

        assert_eq!(fit(None, u64::MAX), Ok(1024));
        assert_eq!(fit(None, room_for_300), Ok(256));
        let given = fit(Some(512), room_for_300).unwrap_err();
        assert!(given.contains("[[gradient_checkpointing]], or a lower [[token_budget]]"));
        let hopeless = fit(None, footprint.resident(Sizes::CPU) - 1).unwrap_err();
        assert!(hopeless.ends_with("hint: try [[use_peft]], or a smaller model"));
    }
}
