//! The cases of attention.

use super::trial::Trial;
use crate::{Backend, DType, Distances, Heads, Reach, Result, Shape};

pub(super) const HEADS: [Heads; 3] = [
    Heads { query: 17, key_value: 1, size: 6 },
    Heads { query: 4, key_value: 2, size: 64 },
    Heads { query: 1, key_value: 1, size: 128 },
];

/// Prompts with the lengths of their responses.
type Forest = &'static [(u32, &'static [u32])];

fn forests() -> impl Iterator<Item = (Heads, Reach, Vec<u32>)> {
    let single = Heads { query: 1, ..HEADS[0] };
    let forests: [(Heads, Reach, Forest); 6] = [
        (HEADS[0], Reach::Ancestors, &[(1, &[]), (3, &[2, 1, 60])]),
        (HEADS[1], Reach::Ancestors, &[(70, &[150, 1, 60, 50]), (9, &[])]),
        (HEADS[2], Reach::Ancestors, &[(5, &[]), (200, &[3])]),
        (single, Reach::Window(140), &[(70, &[300, 1, 90])]),
        (single, Reach::WholeSequence, &[(1, &[]), (40, &[]), (190, &[])]),
        (single, Reach::Around(70), &[(3, &[]), (210, &[])]),
    ];
    forests.into_iter().map(|(heads, reach, trees)| {
        let mut ends = Vec::new();
        for &(prompt, responses) in trees {
            ends.resize(
                ends.len() + prompt as usize,
                ends.len() as u32 + prompt + responses.iter().sum::<u32>(),
            );
            for &length in responses {
                ends.resize(ends.len() + length as usize, ends.len() as u32 + length);
            }
        }
        (heads, reach, ends)
    })
}

pub(super) fn relative<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for size in [6, 64] {
        let heads = Heads { query: 2, key_value: 2, size };
        let distances = Distances { lengths: &[1, 40, 7], rows: &trial.numbers(81, 11) };
        let [qkv, positions] = [trial.activations(48, heads.width())?, trial.activations(11, heads.width())?];
        trial.keep(&backend.relative_attention(heads, distances, &qkv, &positions)?)?;
    }
    Ok(())
}

pub(super) fn forward<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (heads, reach, ends) in forests() {
        let qkv = trial.scaled(ends.len(), heads.width(), 2.0, DType::F32)?;
        trial.keep(&backend.attention(heads, &backend.tree(&ends, reach)?, &qkv)?)?;
    }
    Ok(())
}

pub(super) fn backward<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (heads, reach, ends) in forests() {
        let qkv = trial.scaled(ends.len(), heads.width(), 2.0, DType::F32)?;
        let d_output = trial.matrix(ends.len(), heads.query_width())?;
        let tree = backend.tree(&ends, reach)?;
        let output = backend.attention(heads, &tree, &qkv)?;
        let d_qkv = backend.attention_backward(heads, &tree, &d_output, &qkv, &output)?;
        // Apart, since the values' gradient is much the largest.
        let [keys, values] = [heads.query_width(), heads.query_width() + heads.key_width()];
        for part in [0..keys, keys..values, values..heads.width()] {
            trial.keep(&backend.columns(&d_qkv, 1.0, part)?)?;
        }
    }
    Ok(())
}

pub(super) fn cached<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    const SLOTS: usize = 90;
    for heads in HEADS {
        let mut cache = backend.reserve(Shape::new(SLOTS, 2 * heads.key_width()))?;
        let slots = backend.rows(&Vec::from_iter((0..SLOTS as u32).rev()))?;
        let earlier = trial.scaled(SLOTS, heads.width(), 2.0, DType::F32)?;
        backend.store_keys_and_values(heads, &earlier, &slots, &mut cache)?;
        for lengths in [[1, 33], [128, 301]] {
            let contexts = lengths.map(|length| trial.numbers(length, SLOTS));
            let qkv = trial.scaled(contexts.len(), heads.width(), 2.0, DType::F32)?;
            let contexts = backend.contexts(&contexts.each_ref().map(Vec::as_slice))?;
            trial.keep(&backend.cached_attention(heads, &contexts, &qkv, &cache)?)?;
        }
    }
    Ok(())
}

/// A GPU replays the later steps as a graph, which must still read each one's own tokens and contexts.
pub(super) fn decoding<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    let heads = HEADS[1];
    let vocabulary = 9;
    let width = 16;
    let slots = 20;
    let embedding = trial.matrix(vocabulary, width)?;
    let bias = trial.matrix(1, heads.width())?;
    let weight = trial.scaled(heads.width(), width, 0.25, DType::BF16)?;
    let cache = trial.matrix(slots, 2 * heads.key_width())?;
    for length in 1..6 {
        let contexts = [length, 2 * length].map(|length| trial.numbers(length, slots));
        let contexts = backend.contexts(&contexts.each_ref().map(Vec::as_slice))?;
        let input = backend.gather(&embedding, &backend.rows(&trial.numbers(2, vocabulary))?)?;
        let qkv = backend.linear(&input, &weight, Some(&bias), None)?;
        trial.keep(&backend.cached_attention(heads, &contexts, &qkv, &cache)?)?;
    }
    Ok(())
}
