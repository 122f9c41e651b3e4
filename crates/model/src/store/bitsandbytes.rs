//! A tensor as bitsandbytes saves it in NF4: two levels a byte, a scale for each block, and a note of its shape.
//! The scales may be quantised in turn, to a byte each.

use pistar_kernels::nf4::{BLOCK, LEVELS};
use serde::Deserialize;

/// After a tensor's own name.
pub const STATE: &str = ".quant_state.bitsandbytes__nf4";
pub const SCALES: &str = ".absmax";
pub const LEVELS_TABLE: &str = ".quant_map";
pub const SCALES_OF_SCALES: &str = ".nested_absmax";
pub const LEVELS_OF_SCALES: &str = ".nested_quant_map";

#[derive(Deserialize)]
pub struct State {
    pub shape: Vec<usize>,
    blocksize: usize,
    nested_blocksize: Option<usize>,
    #[serde(default)]
    nested_offset: f32,
}

impl State {
    /// `stored` gives the bytes of the tensor with a suffix.
    pub fn scales(&self, stored: impl Fn(&str) -> Option<Vec<u8>>) -> Result<Vec<f32>, String> {
        if self.blocksize != BLOCK {
            return Err(format!("has blocks of {}, and pistar reads only those of {BLOCK}", self.blocksize));
        }
        let bytes = |suffix: &str| stored(suffix).ok_or_else(|| format!("lacks its `{suffix}`"));
        let floats = |suffix: &str| {
            Ok::<_, String>(Vec::from_iter(
                bytes(suffix)?.as_chunks().0.iter().copied().map(f32::from_le_bytes),
            ))
        };
        let scales = match self.nested_blocksize {
            None => Some(floats(SCALES)?),
            Some(size) => {
                let levels = floats(LEVELS_OF_SCALES)?;
                let scales = floats(SCALES_OF_SCALES)?;
                let scale = |(index, code): (usize, u8)| {
                    Some(
                        levels.get(usize::from(code))? * scales.get(index.checked_div(size)?)?
                            + self.nested_offset,
                    )
                };
                bytes(SCALES)?.into_iter().enumerate().map(scale).collect()
            }
        };
        let blocks = self.elements().div_ceil(BLOCK);
        scales.filter(|scales| scales.len() == blocks).ok_or_else(|| "has the wrong number of scales".into())
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().fold(1, |product, &size| product.saturating_mul(size))
    }
}

/// Fills `target` with the values from `start` on.
pub fn decode(codes: &[u8], scales: &[f32], start: usize, target: &mut [f32]) {
    for (index, value) in (start..).zip(target) {
        let level = if index.is_multiple_of(2) { codes[index / 2] >> 4 } else { codes[index / 2] & 15 };
        *value = LEVELS[usize::from(level)] * scales[index / BLOCK];
    }
}
