//! The cases of the operations that recurrent layers use.

use super::trial::Trial;
use crate::{Backend, DType, DeltaHeads, DeltaInput, Result, Segments, Shape, Tap};

pub(super) fn convolution<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    const LENGTH: usize = 4;
    for (rows, columns) in [(1, 3), (70, 40)] {
        let input = trial.activations(rows, columns + 5)?;
        let weight = trial.matrix(1, LENGTH * columns)?;
        let mut history = trial.matrix(3, columns)?;
        backend.copy_rows(&input, [&backend.rows(&[0, 0])?, &backend.rows(&[2, 0])?], &mut history)?;
        let numbers = trial.numbers(rows * LENGTH, rows + 2);
        let taps = |beyond: &dyn Fn(u32) -> Tap| {
            let tap = |&row: &u32| row.checked_sub(rows as u32).map_or(Tap::Input(row), beyond).into();
            backend.rows(&Vec::from_iter(numbers.iter().map(tap)))
        };
        trial.keep(&backend.convolve(&taps(&Tap::History)?, &input, Some(&history), &weight)?)?;

        let d_output = trial.activations(rows, columns)?;
        let mut d_weight = trial.matrix(1, LENGTH * columns)?;
        let taps = taps(&|_| Tap::Nothing)?;
        trial.keep(&backend.convolve_backward(&taps, &d_output, &input, &weight, Some(&mut d_weight))?)?;
        trial.keep(&d_weight)?;
    }
    Ok(())
}

pub(super) fn delta_rule<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    let heads = DeltaHeads { key: 2, value: 4, key_size: 12, value_size: 70 };
    // A prompt with two responses, one of which branches again, and a sequence alone.
    let ends = [&[20; 3][..], &[19; 11], &[16; 2], &[19; 3], &[20], &[22; 2]].concat();
    let rows = ends.len();
    let raw_gates = trial.activations(rows, 2 * heads.value)?;
    let input = DeltaInput {
        heads,
        queries_and_keys: &trial.scaled(rows, 2 * heads.key_width(), 0.5, DType::F32)?,
        values: &trial.activations(rows, heads.value_width())?,
        gates: &backend.delta_gates(heads, &raw_gates, &trial.matrix(1, 2 * heads.value)?)?,
    };
    let tree = Segments::of_tree(&ends, &[21]);
    let mut states = backend.zeros(Shape::new(tree.states(), heads.state_width()))?;
    let forward = backend.delta_rule(&input, &tree, &mut states)?;
    let d_output = trial.activations(rows, heads.value_width())?;
    let gradients = backend.delta_rule_backward(&input, &tree, &forward.errors, &d_output)?;
    let going_on = Segments::continuing([(1, tree.state_after(21)), (rows - 1, 0)].into_iter());
    let later = backend.delta_rule(&input, &going_on, &mut states)?;
    let outputs =
        [forward.output, gradients.queries_and_keys, gradients.values, gradients.gates, later.output];
    outputs.iter().try_for_each(|output| trial.keep(output))
}
