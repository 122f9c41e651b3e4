//! The output head, on scored positions only and a chunk at a time: tokens × vocabulary is never held whole.

use pistar_kernels::{Backend, Pick, PickScore};

use crate::Result;
use crate::batch::{Read, renumber};
use crate::transformer::Transformer;

/// Some reads, as rows of their own logits.
pub(crate) struct Chunk<B: Backend> {
    /// The distinct rows of the hidden states that the reads use.
    rows: B::Rows,
    row_count: usize,
    picks: Vec<Pick>,
}

impl<B: Backend> Transformer<B> {
    /// The most reads in one chunk.
    pub fn chunk_limit(&self) -> usize {
        self.limits.logit_rows(self.architecture.vocabulary)
    }

    /// Cuts reads into chunks of about equal size.
    pub fn chunks<'a>(&self, reads: &'a [Read]) -> std::slice::Chunks<'a, Read> {
        reads.chunks(reads.len().div_ceil(reads.len().div_ceil(self.chunk_limit()).max(1)).max(1))
    }

    pub fn logits(&self, hidden: &B::Buffer) -> Result<B::Buffer> {
        Ok(self.backend().logits(hidden, self.parameters.weight(self.parameters.blueprint.head.weight))?)
    }

    pub fn score_reads(
        &self,
        reads: &[Read],
        hidden: &B::Buffer,
        temperature: f64,
    ) -> Result<Vec<PickScore>> {
        let mut scores = Vec::with_capacity(reads.len());
        for reads in self.chunks(reads) {
            let chunk = self.chunk(reads)?;
            let mut logits = self.logits(&self.backend().gather(hidden, &chunk.rows)?)?;
            scores.extend(self.backend().softmax(temperature, &chunk.picks, &mut logits)?);
        }
        Ok(scores)
    }

    /// Scores one chunk's reads, asks `loss` for their derivatives, and takes those back while the logits
    /// are still there.
    pub fn learn_reads(
        &mut self,
        reads: &[Read],
        hidden: &B::Buffer,
        d_hidden: &mut B::Buffer,
        temperature: f64,
        loss: impl FnOnce(&[PickScore]) -> Vec<f64>,
    ) -> Result<()> {
        let backend = self.backend().clone();
        self.through_head(reads, hidden, d_hidden, |chunk, logits| {
            let derivatives = loss(&backend.softmax(temperature, &chunk.picks, logits)?);
            Ok(backend.softmax_backward(temperature, &chunk.picks, &derivatives, logits)?)
        })
    }

    /// The same for `weight` × the KL to a teacher at each read, which it returns.
    pub fn learn_divergence(
        &mut self,
        reads: &[Read],
        hidden: &B::Buffer,
        d_hidden: &mut B::Buffer,
        (teacher, teacher_hidden): (&Self, &B::Buffer),
        temperature: f64,
        weight: f64,
    ) -> Result<Vec<f64>> {
        let backend = teacher.backend();
        self.through_head(reads, hidden, d_hidden, |chunk, logits| {
            let mut weights = vec![0.0; chunk.row_count];
            chunk.picks.iter().for_each(|pick| weights[pick.row as usize] += weight);
            let teacher_logits = teacher.logits(&backend.gather(teacher_hidden, &chunk.rows)?)?;
            let kls = backend.kl_divergence(temperature, &weights, &teacher_logits, logits)?;
            Ok(chunk.picks.iter().map(|pick| kls[pick.row as usize]).collect())
        })
    }

    /// `differentiate` replaces the chunk's logits with their gradient.
    fn through_head<T>(
        &mut self,
        reads: &[Read],
        hidden: &B::Buffer,
        d_hidden: &mut B::Buffer,
        differentiate: impl FnOnce(&Chunk<B>, &mut B::Buffer) -> Result<T>,
    ) -> Result<T> {
        let chunk = self.chunk(reads)?;
        let rows = self.backend().gather(hidden, &chunk.rows)?;
        let mut logits = self.logits(&rows)?;
        let result = differentiate(&chunk, &mut logits)?;
        let d_rows = self.linear_backward(&self.blueprint().head, &rows, &logits)?;
        self.backend().scatter_add(&d_rows, &chunk.rows, d_hidden)?;
        Ok(result)
    }

    fn chunk(&self, reads: &[Read]) -> Result<Chunk<B>> {
        let mut picks: Vec<Pick> =
            reads.iter().map(|read| Pick { row: read.row, token: read.token }).collect();
        let rows = renumber(picks.iter_mut().map(|pick| &mut pick.row));
        Ok(Chunk { rows: self.backend().rows(&rows)?, row_count: rows.len(), picks })
    }
}
