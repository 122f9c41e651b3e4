//! An adapter's own rows for some tokens, in the place of a frozen embedding's or output head's.
//!
//! The table is shared with other models and is never written. It is used as it is, and the result is then
//! corrected by the difference between the two sets of rows. While that is zero, no bit of the result changes.

use std::ops::Range;

use pistar_kernels::Backend;
use pistar_methods::Token;

use super::parameters::Parameters;
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct TokenRows {
    /// The name under which the rows are stored.
    pub module: String,
    pub table: TensorId,
    /// One for each of `tokens`.
    pub rows: TensorId,
    pub tokens: Vec<Token>,
}

/// Where the adapted tokens are in an input.
struct Occurrences<B: Backend> {
    positions: B::Rows,
    /// The adapter's row for each.
    rows: B::Rows,
}

/// Adapted tokens whose ids follow one another, and whose logits are therefore one block.
struct Run {
    rows: Vec<u32>,
    columns: Range<usize>,
}

impl TokenRows {
    /// Adds the rows to `tensors`. `None` without tokens.
    pub fn new(tensors: &mut TensorList, table: TensorId, module: &str, tokens: &[Token]) -> Option<Self> {
        if tokens.is_empty() {
            return None;
        }
        let rows = tensors.add(Tensor::token_rows(module, tokens.len(), tensors[table].shape.columns));
        Some(Self { module: module.into(), table, rows, tokens: tokens.to_vec() })
    }

    /// The same rows, in the place of another table's.
    pub fn over(self, table: TensorId) -> Self {
        Self { table, ..self }
    }

    /// Corrects `embedded`, which has the table's row for each token of `input`.
    pub fn embed<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: &[Token],
        embedded: &mut B::Buffer,
    ) -> Result<()> {
        let backend = &parameters.backend;
        let Some(found) = self.occurrences(backend, input)? else { return Ok(()) };
        let corrections = backend.gather(&self.difference(parameters)?, &found.rows)?;
        Ok(backend.scatter_add(&corrections, &found.positions, embedded)?)
    }

    pub fn embed_backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        input: &[Token],
        d_embedded: &B::Buffer,
    ) -> Result<()> {
        let backend = parameters.backend.clone();
        if let Some(found) = self.occurrences(&backend, input)?
            && let (_, Some(d_rows)) = parameters.with_gradient_buffer(self.rows)?
        {
            backend.scatter_add(&backend.gather(d_embedded, &found.positions)?, &found.rows, d_rows)?;
        }
        Ok(())
    }

    /// Corrects `logits`, which the table made of `hidden`.
    pub fn project<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        hidden: &B::Buffer,
        logits: &mut B::Buffer,
    ) -> Result<()> {
        let backend = &parameters.backend;
        let difference = self.difference(parameters)?;
        for run in self.runs() {
            let difference = backend.gather(&difference, &backend.rows(&run.rows)?)?;
            backend.add(&backend.logits(hidden, &difference)?, 1.0, run.columns.start, logits)?;
        }
        Ok(())
    }

    /// Adds to the rows' gradient, and corrects `d_hidden`, which came back through the table.
    pub fn project_backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        hidden: &B::Buffer,
        d_logits: &B::Buffer,
        d_hidden: &mut B::Buffer,
    ) -> Result<()> {
        let backend = parameters.backend.clone();
        let difference = self.difference(parameters)?;
        for run in self.runs() {
            let rows = backend.rows(&run.rows)?;
            let d_block = backend.columns(d_logits, 1.0, run.columns)?;
            let correction = backend.linear_input_gradient(&d_block, &backend.gather(&difference, &rows)?)?;
            backend.add(&correction, 1.0, 0, d_hidden)?;

            let mut d_run = None;
            backend.linear_weight_gradient(&d_block, hidden, &mut d_run)?;
            if let (Some(d_run), (_, Some(d_rows))) = (d_run, parameters.with_gradient_buffer(self.rows)?) {
                backend.scatter_add(&d_run, &rows, d_rows)?;
            }
        }
        Ok(())
    }

    /// The adapter's rows minus the table's.
    fn difference<B: Backend>(&self, parameters: &Parameters<B>) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let own = parameters.weight(self.rows);
        let replaced = backend.gather(parameters.weight(self.table), &backend.rows(&self.tokens)?)?;
        let mut difference = backend.zeros(backend.shape(own))?;
        backend.add(own, 1.0, 0, &mut difference)?;
        backend.add(&replaced, -1.0, 0, &mut difference)?;
        Ok(difference)
    }

    fn occurrences<B: Backend>(&self, backend: &B, input: &[Token]) -> Result<Option<Occurrences<B>>> {
        let mut positions = Vec::new();
        let mut rows = Vec::new();
        for (position, token) in (0..).zip(input) {
            if let Some(row) = self.tokens.iter().position(|adapted| adapted == token) {
                positions.push(position);
                rows.push(row as u32);
            }
        }
        if positions.is_empty() {
            return Ok(None);
        }
        Ok(Some(Occurrences { positions: backend.rows(&positions)?, rows: backend.rows(&rows)? }))
    }

    fn runs(&self) -> Vec<Run> {
        let mut runs: Vec<Run> = Vec::new();
        for (row, &token) in (0..).zip(&self.tokens) {
            let column = token as usize;
            match runs.last_mut() {
                Some(run) if run.columns.end == column => {
                    run.rows.push(row);
                    run.columns.end += 1;
                }
                _ => runs.push(Run { rows: vec![row], columns: column..column + 1 }),
            }
        }
        runs
    }
}
