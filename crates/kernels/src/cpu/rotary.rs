//! Rotary position embeddings.

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::simd::{each_vector, vectorized};
use crate::{Heads, Result, Rotation, Shape, profile};

pub(super) fn angles(cpu: &Cpu, positions: &[u32], frequencies: &[f32], amplitude: f32) -> Result<Buffer> {
    let mut angles = Buffer::new(&cpu.arena, Shape::new(positions.len(), 2 * frequencies.len()))?;
    angles.par_rows().for_each(|(row, angles)| {
        let (cosines, sines) = angles.split_at_mut(frequencies.len());
        for ((cosine, sine), frequency) in cosines.iter_mut().zip(sines).zip(frequencies) {
            // In float32, as transformers does it: models were trained with that rounding.
            let angle = positions[row] as f32 * frequency;
            (*sine, *cosine) = (amplitude * angle.sin(), amplitude * angle.cos());
        }
    });
    Ok(angles)
}

pub(super) fn rotate(cpu: &Cpu, heads: Heads, angles: &Buffer, rotation: Rotation, qkv: &mut Buffer) {
    let _timer = profile::kernel("rotary");
    assert!(angles.shape.rows == qkv.shape.rows && angles.shape.columns <= heads.size);
    let sign = if rotation == Rotation::Forward { 1.0 } else { -1.0 };
    let rotated = heads.query_width() + heads.key_width();
    qkv.par_rows()
        .for_each(|(row, qkv)| rotate_row(cpu.isa, angles.row(row), sign, heads.size, &mut qkv[..rotated]));
}

vectorized! {
    fn rotate_row<S>(simd, angles: &[f32], sign: f32, size: usize, heads: &mut [f32]) {
        let half = angles.len() / 2;
        let (cosines, sines) = angles.split_at(half);
        for head in heads.chunks_exact_mut(size) {
            let (first, second) = head.split_at_mut(half);
            each_vector!(simd, half, |at| {
                let cosine = at.load(cosines);
                let sine = at.load(sines) * sign;
                let x = at.load(first);
                let y = at.load(second);
                at.store(first, x * cosine - y * sine);
                at.store(second, y * cosine + x * sine);
            });
        }
    }
}
