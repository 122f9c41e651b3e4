//! The cases of the operations that mixtures of experts use.

use super::trial::Trial;
use crate::{Backend, DType, Result};

const GROUPS: [usize; 5] = [1, 0, 70, 17, 0];

pub(super) fn products<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    let tokens = GROUPS.iter().sum();
    for (inputs, outputs, dtype) in [(7, 3, DType::F32), (72, 136, DType::BF16), (131, 41, DType::F32)] {
        let input = trial.activations(tokens, inputs)?;
        let d_output = trial.activations(tokens, outputs)?;
        let weight = trial.scaled(GROUPS.len() * outputs, inputs, 1.0, dtype)?;
        let mut d_weight = trial.matrix(GROUPS.len() * outputs, inputs)?;
        trial.keep(&backend.grouped_linear(&GROUPS, &input, &weight)?)?;
        trial.keep(&backend.grouped_input_gradient(&GROUPS, &d_output, &weight)?)?;
        backend.grouped_weight_gradient(&GROUPS, &d_output, &input, &mut d_weight)?;
        trial.keep(&d_weight)?;
    }
    Ok(())
}

pub(super) fn weighted_rows<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (rows, columns) in [(1, 3), (19, 300)] {
        let mut matrix = trial.activations(rows, columns)?;
        let dots = backend.row_dots(&matrix, &trial.matrix(rows, columns)?)?;
        backend.scale_rows(&dots, &mut matrix)?;
        trial.keep_numbers(dots.into_iter().map(f64::from));
        trial.keep(&matrix)?;
    }
    Ok(())
}
