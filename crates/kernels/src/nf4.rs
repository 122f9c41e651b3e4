//! NF4, bitsandbytes' format of four bits a weight: each is one of 16 levels, times its block's largest magnitude.

use rayon::prelude::*;

/// The weights that share a scale.
pub const BLOCK: usize = 64;
/// The quantiles of a normal distribution, from Dettmers et al., "QLoRA", appendix E.
pub const LEVELS: [f32; 16] = [
    -1.0,
    -0.696_192_8,
    -0.525_073_05,
    -0.394_917_5,
    -0.284_441_38,
    -0.184_773_43,
    -0.091_050_036,
    0.0,
    0.079_580_3,
    0.160_930_2,
    0.246_112_3,
    0.337_915_24,
    0.440_709_83,
    0.562_617,
    0.722_956_84,
    1.0,
];

/// A block's levels. Weight `8i + j` is in the `i`th four bits of word `j`, so that one shift brings out eight
/// weights in a row.
pub(crate) type Codes = [u32; 8];

/// Takes a block, or the start of one.
#[inline(always)]
pub(crate) fn quantise(block: &[f32]) -> (Codes, f32) {
    // Magnitudes are ordered as their bits are, and a NaN then spoils its block instead of vanishing.
    let scale = f32::from_bits(block.iter().map(|value| value.abs().to_bits()).fold(0, u32::max));
    let inverse = 1.0 / scale.max(1e-38);
    let mut levels = [0; BLOCK];
    for neighbours in LEVELS.windows(2) {
        let bound = (neighbours[0] + neighbours[1]) / 2.0;
        for (level, value) in levels.iter_mut().zip(block) {
            *level += u32::from(value * inverse > bound);
        }
    }
    let mut codes = Codes::default();
    for (place, levels) in levels.as_chunks::<8>().0.iter().enumerate() {
        for (word, level) in codes.iter_mut().zip(levels) {
            *word |= level << (4 * place);
        }
    }
    (codes, scale)
}

#[inline(always)]
pub(crate) fn level_of(codes: &Codes, weight: usize) -> usize {
    (codes[weight % 8] >> (weight / 8 * 4)) as usize % LEVELS.len()
}

/// Replaces a tensor's values with those that NF4 holds for them. Doing it again changes nothing.
pub fn round(values: &mut [f32]) {
    values.par_chunks_mut(BLOCK).with_min_len(256).for_each(|block| {
        let (codes, scale) = quantise(block);
        for (weight, value) in block.iter_mut().enumerate() {
            *value = LEVELS[level_of(&codes, weight)] * scale;
        }
    });
}
