//! The gradient's norm, and AdamW's update. With several ranks, each updates its own part of every weight.

use pistar_kernels::{AdamW, Backend, profile};
use pistar_methods::Update;

use super::parameters::{Parameters, Weight, each_trained};
use crate::error::Result;

impl<B: Backend> Parameters<B> {
    /// With several ranks, that of this rank's part.
    pub fn gradient_norm(&mut self) -> Result<f64> {
        let _timer = profile::phase("optimiser");
        self.sum_remaining_gradients()?;
        let trained = self.weights.iter().filter_map(Weight::trained);
        let gradients = Vec::from_iter(
            trained.filter_map(|weight| weight.summed_gradient.as_ref().or(weight.gradient.as_ref())),
        );
        Ok(self.backend.sum_of_squares(&gradients)?.sqrt())
    }

    pub fn step(&mut self, update: Update) -> Result<()> {
        let _timer = profile::phase("optimiser");
        self.sum_remaining_gradients()?;
        self.updates += 1;
        self.are_gradients_summed = false;
        let shard = self.shard();
        let backend = &self.backend;
        for (weight, tensor) in each_trained(&mut self.weights, &self.tensors) {
            let zeros = || backend.zeros(shard.part_shape(tensor.shape));
            let moments = match &mut weight.moments {
                Some(moments) => moments,
                None => weight.moments.insert([zeros()?, zeros()?]),
            };
            let adamw = AdamW {
                learning_rate: update.learning_rate,
                weight_decay: if tensor.kind.decays() { update.weight_decay } else { 0.0 },
                gradient_scale: update.gradient_scale,
                betas: update.optimizer.betas,
                epsilon: update.optimizer.epsilon,
                step: update.optimizer.step_for_bias(self.updates),
            };
            let gradient = weight.summed_gradient.take().or(weight.gradient.take()).map_or_else(zeros, Ok)?;
            let Some(collectives) = &self.collectives else {
                backend.adamw(adamw, &gradient, moments, &mut weight.buffer)?;
                continue;
            };
            let part = match &mut weight.master_part {
                Some(part) => part,
                None => &mut collectives.own_part(backend, &weight.buffer)?,
            };
            backend.adamw(adamw, &gradient, moments, part)?;
            collectives.join_parts(backend, part, &mut weight.buffer)?;
        }
        Ok(())
    }

    pub fn discard_gradient(&mut self) {
        self.are_gradients_summed = false;
        for (weight, _) in each_trained(&mut self.weights, &self.tensors) {
            weight.gradient = None;
            weight.summed_gradient = None;
        }
    }
}
