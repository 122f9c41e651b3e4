//! The settings that say where models run.

use std::num::NonZero;

use super::setting::OnResume::{FollowsMachine, MayChange, NotKept};
use crate::{choices, settings};

settings! {
    #[derive(Copy, PartialEq)]
    pub struct Machine under "Machine" {
        /// Where to run; auto takes the first NVIDIA GPU if there is one
        #[setting(on_resume(MayChange))]
        device: Device = Device::Auto,
        /// The precision to compute in; auto is bfloat16 on a GPU or processor that has it, except that a CPU measures in float32
        #[setting(derived())]
        dtype: Precision = Precision::Auto,
        /// CPU threads; results don't depend on their number
        #[setting(otherwise("every core, or this rank's share"), on_resume(FollowsMachine))]
        threads: Option<NonZero<u16>>,
        /// The CPU's vector instructions to use
        #[setting(placeholder("SET"), on_resume(MayChange))]
        instructions: InstructionSet = InstructionSet::Auto,
        /// Tokens in a micro-batch; fewer need less memory, and change only rounding
        #[setting(otherwise("256 to 1024 by the model's size, 16384 on a GPU, or what fits"), on_resume(FollowsMachine))]
        token_budget: Option<NonZero<usize>>,
        /// Print the time spent in each phase and kernel at the end
        #[setting(on_resume(NotKept))]
        profile: bool,
    }
}

choices!(
    pub enum Device {
        Auto = "auto",
        Cpu = "cpu",
        Gpu = "cuda",
    }
);
choices!(
    pub enum Precision {
        Auto = "auto",
        Float32 = "float32",
        Bfloat16 = "bfloat16",
    }
);
choices!(
    pub enum InstructionSet {
        Auto = "auto",
        Avx512 = "avx512",
        Avx2 = "avx2",
        Neon = "neon",
        Plain = "plain",
    }
);

impl Machine {
    /// For work that a GPU would not speed up.
    pub fn preferring_cpu(self) -> Self {
        Self { device: if self.device == Device::Auto { Device::Cpu } else { self.device }, ..self }
    }
}
