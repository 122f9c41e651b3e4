//! The handle that every operation gets: an instruction set and an arena.

use super::arena::Arena;
use super::peak;
use super::simd::Isa;
use crate::{Error, Instructions, Result};

/// Clones share their memory.
#[derive(Clone)]
pub struct Cpu {
    pub(super) instructions: Instructions,
    pub(super) isa: Isa,
    pub(super) arena: Arena,
}

impl Cpu {
    /// With the fastest instructions that the processor has.
    pub fn new() -> Self {
        let best = Instructions::available().pop().and_then(|set| Self::with_instructions(set).ok());
        best.expect("plain instructions are always available")
    }

    pub fn with_instructions(instructions: Instructions) -> Result<Self> {
        let isa = Isa::detect(instructions).ok_or(Error::NoInstructions(instructions))?;
        Ok(Self { instructions, isa, arena: Arena::default() })
    }

    pub fn instructions(&self) -> Instructions {
        self.instructions
    }

    /// Measures the floating-point operations a second of multiply-adds that never leave the registers.
    pub fn peak_flops(&self) -> f64 {
        peak::flops(self.isa)
    }
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}
