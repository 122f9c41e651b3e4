//! The GPU's peak speed, which a profile compares the products with.

use std::time::{Duration, Instant};

use super::buffer::Buffer;
use super::{Cuda, linear};
use crate::Shape;
use crate::error::cuda::Result;

impl Cuda {
    /// Measures the floating-point operations a second of cuBLAS's best square product of zeros.
    pub fn peak_flops(&self) -> Result<f64> {
        let mut best = 0f64;
        for side in (7..=13).map(|power| 1 << power) {
            let square = Buffer::zeros(self, Shape::new(side, side))?;
            let time = |rounds: usize| {
                let start = Instant::now();
                for _ in 0..rounds {
                    linear::forward(self, [&square; 2], None, None)?;
                }
                self.queue().read::<f32>(&square.block, 1).map(|_| start.elapsed())
            };
            let _warm_up = time(1)?;
            let taken = time(4)?;
            best = best.max(4.0 * 2.0 * (side as f64).powi(3) / taken.as_secs_f64());
            if taken > Duration::from_millis(20) {
                break;
            }
        }
        Ok(best)
    }
}
