//! One case on one back end: the same random inputs wherever it runs, and a record of its outputs.

use rand::{RngExt, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::{Backend, DType, Result, Shape};

pub(super) type Run<B> = fn(&B, &mut Trial<B>) -> Result<()>;

pub(super) struct Trial<B> {
    backend: B,
    random: ChaCha8Rng,
    outputs: Vec<Vec<f64>>,
}

impl<B: Backend> Trial<B> {
    pub fn outputs(backend: &B, run: Run<B>) -> Result<Vec<Vec<f64>>> {
        let mut trial =
            Self { backend: backend.clone(), random: ChaCha8Rng::seed_from_u64(0), outputs: Vec::new() };
        run(backend, &mut trial)?;
        Ok(trial.outputs)
    }

    pub fn matrix(&mut self, rows: usize, columns: usize) -> Result<B::Buffer> {
        self.scaled(rows, columns, 1.0, DType::F32)
    }

    /// As the back end keeps activations: in the type that it computes in.
    pub fn activations(&mut self, rows: usize, columns: usize) -> Result<B::Buffer> {
        let matrix = self.matrix(rows, columns)?;
        self.backend.columns(&matrix, 1.0, 0..columns)
    }

    /// Values within ± `scale`, a power of two, that bfloat16 holds exactly.
    pub fn scaled(&mut self, rows: usize, columns: usize, scale: f32, dtype: DType) -> Result<B::Buffer> {
        let value = |_| f32::from(self.random.random_range(-127..=127i8)) / 128.0 * scale;
        let values: Vec<f32> = (0..rows * columns).map(value).collect();
        self.backend.upload(&values, Shape::new(rows, columns), dtype)
    }

    pub fn numbers(&mut self, count: usize, below: usize) -> Vec<u32> {
        (0..count).map(|_| self.random.random_range(0..below as u32)).collect()
    }

    pub fn uniform(&mut self) -> f64 {
        self.random.random()
    }

    pub fn keep(&mut self, buffer: &B::Buffer) -> Result<()> {
        let values = self.backend.download(buffer)?;
        self.keep_numbers(values.into_iter().map(f64::from));
        Ok(())
    }

    pub fn keep_numbers(&mut self, numbers: impl IntoIterator<Item = f64>) {
        self.outputs.push(numbers.into_iter().collect());
    }
}
