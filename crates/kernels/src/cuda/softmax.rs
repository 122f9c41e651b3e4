//! Softmax over the vocabulary, its gradient, and the KL between two rows of logits.

use std::collections::BTreeMap;

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::{Grid, REDUCTION_THREADS};
use super::launch::arguments;
use crate::error::cuda::Result;
use crate::operands::sharpness_at;
use crate::{Pick, PickScore, Shape};

/// Of `Normaliser` in `normaliser.cuh`.
const NORMALISER_BYTES: usize = size_of::<[f32; 4]>();

pub(super) fn forward(
    cuda: &Cuda,
    temperature: f64,
    picks: &[Pick],
    logits: &mut Buffer,
) -> Result<Vec<PickScore>> {
    let shape = logits.shape;
    let count = picks.len();
    let picks = cuda.list(&picks.iter().map(|&pick| place(pick, shape)).collect::<Vec<_>>())?;
    let normalisers = cuda.allocate(shape.rows * NORMALISER_BYTES)?;
    let scores = cuda.allocate(count * size_of::<[f64; 2]>())?;
    let (values, stride) = (logits.tagged_address(), logits.stride);
    let arguments = arguments![values, stride, shape.columns, sharpness_at(temperature), &normalisers];
    cuda.launch(
        "softmax",
        (Family::Softmax, "normalise"),
        Grid::block_for_each_row(shape, REDUCTION_THREADS),
        arguments,
    )?;
    let arguments = arguments![values, stride, &normalisers, &picks, count, &scores];
    cuda.launch("softmax", (Family::Softmax, "score_picks"), Grid::thread_for_each(count), arguments)?;
    logits.normalisers = Some(normalisers);
    let scores: Vec<[f64; 2]> = cuda.queue().read(&scores, count)?;
    Ok(scores.into_iter().map(|[log_prob, entropy]| PickScore { log_prob, entropy }).collect())
}

/// The gradient of log p(token) is (one-hot − p) / temperature.
pub(super) fn backward(
    cuda: &Cuda,
    temperature: f64,
    picks: &[Pick],
    derivatives: &[f64],
    logits: &Buffer,
) -> Result<Buffer> {
    assert_eq!(picks.len(), derivatives.len());
    let shape = logits.shape;
    let normalisers = logits.normalisers.as_ref().expect("softmax comes first");
    let mut factors = vec![0.0; shape.rows];
    let mut terms = BTreeMap::new();
    for (&pick, derivative) in picks.iter().zip(derivatives) {
        *terms.entry(place(pick, shape)).or_insert(0.0) += derivative / temperature;
        factors[pick.row as usize] -= derivative / temperature;
    }
    let (picks, terms): (Vec<[u32; 2]>, Vec<f64>) = terms.into_iter().unzip();
    let count = picks.len();
    let picks = cuda.list(&picks)?;
    let factors = cuda.list(&floats(&factors))?;
    let terms = cuda.list(&floats(&terms))?;

    let gradient = logits.for_gradient(cuda)?;
    let [from, to] = [logits, &gradient].map(Buffer::tagged_address);
    let arguments = arguments![from, logits.stride, shape.columns, normalisers, &factors, to];
    cuda.launch(
        "softmax, backward",
        (Family::Softmax, "scale_probabilities"),
        Grid::packs(shape),
        arguments,
    )?;
    let arguments = arguments![from, logits.stride, normalisers, &factors, &picks, &terms, count, to];
    cuda.launch(
        "softmax, backward",
        (Family::Softmax, "add_picks"),
        Grid::thread_for_each(count),
        arguments,
    )?;
    Ok(gradient)
}

pub(super) fn kl_divergence(
    cuda: &Cuda,
    temperature: f64,
    weights: &[f64],
    teacher: &Buffer,
    logits: &mut Buffer,
) -> Result<Vec<f64>> {
    let shape = logits.shape;
    assert!(teacher.shape == shape && weights.len() == shape.rows);
    let weights = cuda.list(&floats(weights))?;
    let kls = cuda.allocate(shape.rows * size_of::<f32>())?;
    let gradient = logits.for_gradient(cuda)?;
    cuda.launch(
        "KL divergence",
        (Family::Softmax, "kl_divergence"),
        Grid::block_for_each_row(shape, REDUCTION_THREADS),
        arguments![
            logits.tagged_address(),
            logits.stride,
            teacher.tagged_address(),
            teacher.stride,
            shape.columns,
            sharpness_at(temperature),
            &weights,
            &kls,
            gradient.tagged_address()
        ],
    )?;
    *logits = gradient;
    Ok(cuda.queue().read::<f32>(&kls, shape.rows)?.into_iter().map(f64::from).collect())
}

fn place(Pick { row, token }: Pick, logits: Shape) -> [u32; 2] {
    assert!((row as usize) < logits.rows && (token as usize) < logits.columns);
    [row, token]
}

fn floats(values: &[f64]) -> Vec<f32> {
    values.iter().map(|&value| value as f32).collect()
}
