//! The handle that every operation gets: an instruction set and an arena.

use super::arena::Arena;
use super::peak;
use super::simd::Isa;
use crate::{DType, Error, Instructions, Result};

/// Clones share their memory.
#[derive(Clone)]
pub struct Cpu {
    pub(super) instructions: Instructions,
    pub(super) isa: Isa,
    pub(super) arena: Arena,
    /// The type that the factors of linear layers' products are rounded to.
    pub(super) precision: DType,
}

impl Cpu {
    /// With the fastest instructions that the processor has.
    pub fn new() -> Self {
        let best = Instructions::available().pop().and_then(|set| Self::with_instructions(set).ok());
        best.expect("plain instructions are always available")
    }

    pub fn with_instructions(instructions: Instructions) -> Result<Self> {
        let isa = Isa::detect(instructions).ok_or(Error::NoInstructions(instructions))?;
        Ok(Self { instructions, isa, arena: Arena::default(), precision: DType::F32 })
    }

    /// Linear layers then multiply in bfloat16, and sum in float32. Any processor can, if only slowly.
    pub fn in_bfloat16(self) -> Self {
        Self { precision: DType::BF16, ..self }
    }

    /// Whether its instructions multiply bfloat16 faster than float32.
    pub fn has_bfloat16(&self) -> bool {
        self.isa.has_bfloat16()
    }

    pub fn precision(&self) -> DType {
        self.precision
    }

    pub fn instructions(&self) -> Instructions {
        self.instructions
    }

    /// Measures the floating-point operations a second of float32 multiply-adds that never leave the registers.
    pub fn peak_flops(&self) -> f64 {
        peak::flops(self.isa)
    }
}

impl Default for Cpu {
    fn default() -> Self {
        Self::new()
    }
}
