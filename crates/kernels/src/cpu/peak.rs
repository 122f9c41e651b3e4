//! The most arithmetic that the processor can do, as a yardstick for profiles.

use std::hint::black_box;
use std::time::Instant;

use super::simd::{Isa, Vector, lanes, vectorized};

/// Enough independent sums to keep every multiply-add unit busy.
const SUMS: usize = 12;
const ROUNDS: usize = 2_000_000;
/// Many short tries, since two threads may share a core for a while, which halves the rate.
const TRIES: usize = 200;

/// The best try with all threads at once, in floating-point operations a second.
pub(super) fn flops(isa: Isa) -> f64 {
    let attempt = |_| {
        let start = Instant::now();
        let operations: usize = rayon::broadcast(|_| multiply_and_add(isa)).into_iter().sum();
        operations as f64 / start.elapsed().as_secs_f64()
    };
    (0..TRIES).map(attempt).fold(0.0, f64::max)
}

vectorized! {
    fn multiply_and_add<S>(simd) -> usize {
        let half = Vector::splat(simd, black_box(0.5));
        let mut sums = black_box([half; SUMS]);
        for _ in 0..ROUNDS {
            for sum in &mut sums {
                *sum = sum.mul_add(half, half);
            }
        }
        black_box(sums);
        2 * ROUNDS * SUMS * lanes(simd)
    }
}
