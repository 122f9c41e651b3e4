//! How ranks share a model's training, so that none holds whole gradients or the whole model in float32.
//!
//! A large matrix's gradient is summed as soon as the backward pass has left its layer, and each rank keeps a part
//! of the sum. Vectors and adapters are small, so their gradients are summed just once for each update.

use pistar_kernels::{Backend, Collectives, DType, PendingSum, Shape};

use super::parameters::{Parameters, Trained, Weight, each_trained};
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::TensorId;
use crate::error::Result;

/// What no rank asks for when it asks for a weight.
const NO_REQUEST: usize = 0;

/// The sums of one backward pass. It goes through the tensors from the last to the first, as the pass does.
pub(crate) struct LayerwiseSum<B: Backend> {
    /// The tensors from here on have been dealt with.
    end: usize,
    under_way: Vec<(TensorId, PendingSum<B>)>,
}

impl<B: Backend> LayerwiseSum<B> {
    pub fn new(parameters: &Parameters<B>) -> Self {
        Self { end: parameters.weights.len(), under_way: Vec::new() }
    }

    /// Starts on the tensors from `first` on, to whose gradients this pass will add no more.
    pub fn advance_to(&mut self, first: TensorId, parameters: &mut Parameters<B>) -> Result<()> {
        self.wait(parameters)?;
        let Some(collectives) = &parameters.collectives else { return Ok(()) };
        for id in (first.0..self.end).rev().map(TensorId) {
            let tensor = &parameters.tensors[id];
            if let Weight::Trained(weight) = &mut parameters.weights[id.0]
                && tensor.is_sharded()
            {
                self.under_way.push((id, start_sum(&parameters.backend, &**collectives, weight, tensor)?));
            }
        }
        self.end = first.0;
        Ok(())
    }

    pub fn finish(mut self, parameters: &mut Parameters<B>) -> Result<()> {
        self.advance_to(TensorId(0), parameters)?;
        self.wait(parameters)
    }

    fn wait(&mut self, parameters: &mut Parameters<B>) -> Result<()> {
        for (id, add_to) in self.under_way.drain(..) {
            if let Weight::Trained(weight) = &mut parameters.weights[id.0] {
                add_to(&mut weight.summed_gradient)?;
            }
        }
        Ok(())
    }
}

/// A rank that has no gradient still takes part, with zeros.
fn start_sum<B: Backend>(
    backend: &B,
    collectives: &dyn Collectives<B>,
    weight: &mut Trained<B>,
    tensor: &Tensor,
) -> Result<PendingSum<B>> {
    let own = weight.gradient.take().map_or_else(|| backend.zeros(tensor.shape), Ok)?;
    Ok(collectives.start_sum(backend, own)?)
}

impl<B: Backend> Parameters<B> {
    /// How many backward passes' sums this rank must take part in, when it has `own` passes to make.
    pub fn passes_to_sum(&self, own: usize) -> Result<usize> {
        let is_sharded =
            |(id, tensor): (TensorId, &Tensor)| self.tensors.is_trainable(id) && tensor.is_sharded();
        match &self.collectives {
            Some(collectives) if self.tensors.with_ids().any(is_sharded) => Ok(collectives.largest(own)?),
            _ => Ok(own),
        }
    }

    /// Each number's sum over all ranks, to the precision of float32 where there are several.
    pub fn sum_over_ranks(&self, own: Vec<f64>) -> Result<Vec<f64>> {
        let Some(collectives) = &self.collectives else { return Ok(own) };
        let backend = &self.backend;
        let shape = Shape::new(1, own.len());
        let own =
            backend.upload(&Vec::from_iter(own.iter().map(|&number| number as f32)), shape, DType::F32)?;
        let mut part = None;
        collectives.start_sum(backend, own)?(&mut part)?;
        let mut sums = backend.zeros(shape)?;
        collectives.join_parts(backend, &part.expect("a sum leaves a part"), &mut sums)?;
        Ok(backend.download(&sums)?.into_iter().map(f64::from).collect())
    }

    /// Moves into `summed_gradient` whatever the backward passes have not.
    pub fn sum_remaining_gradients(&mut self) -> Result<()> {
        let Some(collectives) = &self.collectives else { return Ok(()) };
        if std::mem::replace(&mut self.are_gradients_summed, true) {
            return Ok(());
        }
        for (weight, tensor) in each_trained(&mut self.weights, &self.tensors) {
            if !tensor.is_sharded() {
                let add_to = start_sum(&self.backend, &**collectives, weight, tensor)?;
                add_to(&mut weight.summed_gradient)?;
            }
        }
        Ok(())
    }

    /// Asks the other ranks for their parts of a float32 weight. `None` if this rank has it whole.
    pub fn request_master_weight(&self, id: TensorId) -> Result<Option<B::Buffer>> {
        let Some((collectives, _)) = self.collectives.as_ref().zip(self.master_part(id)) else {
            return Ok(None);
        };
        collectives.largest(id.0 + 1)?;
        self.gather_master_weight(&**collectives, id)
    }

    /// Answers one rank's requests until that rank calls this too. It can thus ask in any order, or fail half way.
    pub fn serve_master_weights(&self) -> Result<()> {
        let has_parts = self.tensors.with_ids().any(|(id, _)| self.master_part(id).is_some());
        let Some(collectives) = self.collectives.as_ref().filter(|_| has_parts) else { return Ok(()) };
        loop {
            match collectives.largest(NO_REQUEST)? {
                NO_REQUEST => return Ok(()),
                request => drop(self.gather_master_weight(&**collectives, TensorId(request - 1))?),
            }
        }
    }

    fn master_part(&self, id: TensorId) -> Option<&B::Buffer> {
        self.weights[id.0].trained()?.master_part.as_ref()
    }

    fn gather_master_weight(
        &self,
        collectives: &dyn Collectives<B>,
        id: TensorId,
    ) -> Result<Option<B::Buffer>> {
        let Some(part) = self.master_part(id) else { return Ok(None) };
        let mut whole = self.backend.zeros(self.tensors[id].shape)?;
        collectives.join_parts(&self.backend, part, &mut whole)?;
        Ok(Some(whole))
    }
}
