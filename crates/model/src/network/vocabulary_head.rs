//! The output head, on scored positions only and a chunk at a time: tokens × vocabulary is never held whole.

use pistar_kernels::{Backend, Pick, PickScore};

use super::batch::{Readout, renumber};
use super::buffers::scaled_factor;
use super::transformer::Transformer;
use crate::error::Result;

/// Some readouts, as rows of their own logits.
struct Chunk<B: Backend> {
    /// The distinct rows of the hidden states that the readouts use.
    rows: B::Rows,
    row_count: usize,
    picks: Vec<Pick>,
}

impl<B: Backend> Transformer<B> {
    /// The most readouts in one chunk.
    pub fn chunk_limit(&self) -> usize {
        self.limits.logit_rows(self.architecture.vocabulary)
    }

    /// Cuts readouts into chunks of about equal size.
    pub fn chunks<'a>(&self, readouts: &'a [Readout]) -> std::slice::Chunks<'a, Readout> {
        let count = readouts.len().div_ceil(self.chunk_limit()).max(1);
        readouts.chunks(readouts.len().div_ceil(count).max(1))
    }

    pub fn score_readouts(
        &self,
        readouts: &[Readout],
        hidden: &B::Buffer,
        temperature: f64,
    ) -> Result<Vec<PickScore>> {
        let mut scores = Vec::with_capacity(readouts.len());
        for readouts in self.chunks(readouts) {
            let chunk = self.chunk(readouts)?;
            let mut logits = self.logits(&self.backend().gather(hidden, &chunk.rows)?)?;
            scores.extend(self.backend().softmax(temperature, &chunk.picks, &mut logits)?);
        }
        Ok(scores)
    }

    /// Scores one chunk's readouts, asks `loss` for their derivatives, and takes those back while the logits
    /// are still there.
    pub fn learn_readouts(
        &mut self,
        readouts: &[Readout],
        hidden: &B::Buffer,
        d_hidden: &mut B::Buffer,
        temperature: f64,
        loss: impl FnOnce(&[PickScore]) -> Vec<f64>,
    ) -> Result<()> {
        let backend = self.backend().clone();
        self.through_head(readouts, hidden, d_hidden, |chunk, logits| {
            let derivatives = loss(&backend.softmax(temperature, &chunk.picks, logits)?);
            Ok(backend.softmax_backward(temperature, &chunk.picks, &derivatives, logits)?)
        })
    }

    /// Takes back the gradient of `weight` × the KL to a teacher, and returns the KL at each readout.
    pub fn learn_divergence(
        &mut self,
        readouts: &[Readout],
        hidden: &B::Buffer,
        d_hidden: &mut B::Buffer,
        (teacher, teacher_hidden): (&Self, &B::Buffer),
        temperature: f64,
        weight: f64,
    ) -> Result<Vec<f64>> {
        let backend = teacher.backend();
        self.through_head(readouts, hidden, d_hidden, |chunk, logits| {
            let mut weights = vec![0.0; chunk.row_count];
            for pick in &chunk.picks {
                weights[pick.row as usize] += weight;
            }
            let teacher_logits = teacher.logits(&backend.gather(teacher_hidden, &chunk.rows)?)?;
            let kls = backend.kl_divergence(temperature, &weights, &teacher_logits, logits)?;
            Ok(chunk.picks.iter().map(|pick| kls[pick.row as usize]).collect())
        })
    }

    /// `differentiate` replaces the chunk's logits with their gradient.
    fn through_head<T>(
        &mut self,
        readouts: &[Readout],
        hidden: &B::Buffer,
        d_hidden: &mut B::Buffer,
        differentiate: impl FnOnce(&Chunk<B>, &mut B::Buffer) -> Result<T>,
    ) -> Result<T> {
        let chunk = self.chunk(readouts)?;
        let rows = self.backend().gather(hidden, &chunk.rows)?;
        let mut logits = self.logits(&rows)?;
        let cap = self.layout.logits.cap;
        let capped = cap.map(|_| scaled_factor(self.backend(), &logits, 1.0)).transpose()?;
        let result = differentiate(&chunk, &mut logits)?;
        if let Some((limit, capped)) = cap.zip(capped) {
            self.backend().soft_cap_backward(limit, &capped, &mut logits)?;
        }
        let d_rows = self.logits_backward(&rows, &logits)?;
        self.backend().scatter_add(&d_rows, &chunk.rows, d_hidden)?;
        Ok(result)
    }

    fn chunk(&self, readouts: &[Readout]) -> Result<Chunk<B>> {
        let mut picks: Vec<Pick> =
            readouts.iter().map(|readout| Pick { row: readout.row, token: readout.token }).collect();
        let rows = renumber(picks.iter_mut().map(|pick| &mut pick.row));
        Ok(Chunk { rows: self.backend().rows(&rows)?, row_count: rows.len(), picks })
    }
}
