//! The number formats in which matrices are exported.

use half::{bf16, f16};
use rayon::prelude::*;

use crate::describe::architecture::Architecture;
use crate::describe::tensor::{Tensor, TensorKind};

/// Q8_0 keeps so many neighbours in a row as signed bytes, after one float16 scale.
const BLOCK: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quantization {
    F16,
    Bf16,
    Q8_0,
}

impl Quantization {
    /// What one tensor gets. `None` is float32, which llama.cpp needs for vectors, routers and tables of positions.
    pub(crate) fn of_tensor(self, tensor: &Tensor, architecture: &Architecture) -> Option<Self> {
        let names = architecture.names;
        let is_router = tensor.parameter.as_ref().is_some_and(|parameter| parameter.name == "weight");
        let is_of_positions = tensor.parts[0].name.starts_with(&names.in_backbone(names.position_embedding));
        if tensor.kind != TensorKind::Matrix || is_router || is_of_positions {
            return None;
        }
        Some(if self == Self::Q8_0 && !tensor.shape.columns.is_multiple_of(BLOCK) { Self::F16 } else { self })
    }

    pub(crate) fn bytes(self, elements: usize) -> usize {
        if self == Self::Q8_0 { elements / BLOCK * (2 + BLOCK) } else { 2 * elements }
    }

    pub(crate) fn largest(self) -> f32 {
        match self {
            Self::F16 => f16::MAX.to_f32(),
            Self::Bf16 => bf16::MAX.to_f32(),
            Self::Q8_0 => f16::MAX.to_f32() * f32::from(i8::MAX),
        }
    }

    pub(crate) fn encode(self, values: &[f32]) -> Vec<u8> {
        let each = |encode: fn(f32) -> [u8; 2]| {
            values.par_iter().map(|&value| encode(value)).collect::<Vec<_>>().into_flattened()
        };
        match self {
            Self::F16 => each(|value| f16::from_f32(value).to_le_bytes()),
            Self::Bf16 => each(|value| bf16::from_f32(value).to_le_bytes()),
            Self::Q8_0 => values
                .par_chunks(BLOCK)
                .flat_map_iter(|block| {
                    let (scale, steps) = quantised(block);
                    scale.to_le_bytes().into_iter().chain(steps.map(i8::cast_unsigned))
                })
                .collect(),
        }
    }

    /// Leaves the values that a reader of the encoding gets.
    pub(crate) fn round(self, values: &mut [f32]) {
        match self {
            Self::F16 => values.par_iter_mut().for_each(|value| *value = f16::from_f32(*value).to_f32()),
            Self::Bf16 => values.par_iter_mut().for_each(|value| *value = bf16::from_f32(*value).to_f32()),
            Self::Q8_0 => values.par_chunks_mut(BLOCK).for_each(|block| {
                let (scale, steps) = quantised(block);
                block.copy_from_slice(&steps.map(|step| scale.to_f32() * f32::from(step)));
            }),
        }
    }
}

fn quantised(block: &[f32]) -> (f16, [i8; BLOCK]) {
    let scale = block.iter().fold(0.0, |largest, value| value.abs().max(largest)) / f32::from(i8::MAX);
    let inverse = if scale > 0.0 { 1.0 / scale } else { 0.0 };
    (f16::from_f32(scale), std::array::from_fn(|index| (block[index] * inverse).round() as i8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_its_scale_and_then_multiples_of_that() {
        let mut block = [0.0; BLOCK];
        block[..3].copy_from_slice(&[-63.5, 1.3, 0.2]);
        assert_eq!(Quantization::Q8_0.encode(&block)[..5], [0x00, 0x38, 129, 3, 0]);
        Quantization::Q8_0.round(&mut block);
        assert_eq!(block[..3], [-63.5, 1.5, 0.0]);
    }
}
