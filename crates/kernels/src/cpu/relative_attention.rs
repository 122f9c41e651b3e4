//! DeBERTa's attention, in which a score also has terms for the distance between its two tokens.

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::matmul::{multiply_alone, product_alone};
use super::simd::vectorized;
use super::softmax::normalise;
use super::view::{View, Write};
use crate::{Distances, Heads, Result, Shape, profile};

pub(super) fn forward(
    cpu: &Cpu,
    heads: Heads,
    distances: Distances,
    [qkv, positions]: [&Buffer; 2],
) -> Result<Buffer> {
    let _timer = profile::kernel("attention, relative");
    let texts = Vec::from_iter(distances.texts());
    let mut output = Buffer::new(&cpu.arena, Shape::new(qkv.shape.rows, heads.query_width()))?;
    let target = output.target();
    let dots = |left: View, right: View| product_alone(cpu, left, right.transposed());
    (0..texts.len() * heads.query).into_par_iter().try_for_each(|task| {
        let text = &texts[task / heads.query];
        let columns = |kind: usize| {
            let first = kind * heads.query_width() + task % heads.query * heads.size;
            first..first + heads.size
        };
        let [queries, keys, values] = [0, 1, 2].map(|kind| qkv.view().part(text.clone(), columns(kind)));
        let [position_queries, position_keys] =
            [0, 1].map(|kind| positions.view().part(0..positions.shape.rows, columns(kind)));
        let by_query = dots(queries, position_keys)?;
        let by_key = dots(keys, position_queries)?;
        let mut scores = dots(queries, keys)?;
        for query in 0..text.len() {
            let scores = scores.row_mut(query);
            for (key, score) in scores.iter_mut().enumerate() {
                let row = distances.row_between(query, key);
                *score += by_query.row(query)[row] + by_key.row(key)[row];
            }
            softmax(cpu.isa, Distances::sharpness(heads), scores);
        }
        // SAFETY: each task has its own text and head.
        let own = unsafe { target.shared_part(text.clone(), columns(0)) };
        multiply_alone(cpu, [scores.view(), values], own, Write::Replace)
    })?;
    Ok(output)
}

vectorized! {
    fn softmax<S>(simd, sharpness: f32, scores: &mut [f32]) {
        normalise(simd, sharpness, scores);
    }
}
