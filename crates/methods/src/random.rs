//! Random numbers that depend only on a key (seed, purpose, step and index), so that batching, ranks and
//! restarts can't change them.

use rand::{RngExt, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

/// What random numbers are for. The discriminants go into the seed, so changing one changes users' results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    DataOrder = 0,
    Sampling = 1,
    Minibatches = 2,
    PretrainingOrder = 3,
    Acceptance = 4,
    Evaluation = 5,
    Initialisation = 6,
    RewardScale = 7,
    Bootstrap = 8,
    Mixing = 9,
    HoldingOut = 10,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RandomKey {
    pub seed: u64,
    pub purpose: Purpose,
    pub step: u64,
    pub index: u64,
}

impl RandomKey {
    pub fn new(seed: u64, purpose: Purpose) -> Self {
        Self { seed, purpose, step: 0, index: 0 }
    }

    pub fn at_step(self, step: u64) -> Self {
        Self { step, ..self }
    }

    pub fn at_index(self, index: usize) -> Self {
        Self { index: index as u64, ..self }
    }

    pub fn generator(self) -> ChaCha8Rng {
        let words = [self.seed, self.purpose as u64, self.step, self.index].map(u64::to_le_bytes);
        ChaCha8Rng::from_seed(std::array::from_fn(|byte| words[byte / 8][byte % 8]))
    }

    /// The key's stream of numbers in [0, 1). A sampler uses one for each token.
    pub fn uniforms(self) -> Uniforms {
        Uniforms(self.generator())
    }

    pub fn permutation(self, length: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..length).collect();
        order.shuffle(&mut self.generator());
        order
    }
}

pub struct Uniforms(ChaCha8Rng);

impl Uniforms {
    pub fn draw(&mut self) -> f64 {
        self.0.random()
    }
}
