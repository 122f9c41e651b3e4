//! The key-value cache, and attention of one new token for each sequence over it.

use rayon::prelude::*;

use super::Cpu;
use super::attention::sharpness;
use super::buffer::{Buffer, TASK_ELEMENTS};
use super::prefetch::prefetch_all;
use super::simd::{add_scaled, dot, vectorized};
use super::softmax::normalise;
use crate::{Heads, Result, Shape, profile};

/// How many tokens ahead keys are fetched. Slots lie apart, so the processor can't guess them.
const KEYS_AHEAD: usize = 4;

pub(super) fn store(heads: Heads, qkv: &Buffer, slots: &[u32], cache: &mut Buffer) {
    let _timer = profile::kernel("cache store");
    assert_eq!(qkv.shape, Shape::new(slots.len(), heads.width()));
    for (row, &slot) in slots.iter().enumerate() {
        cache.row_mut(slot as usize).copy_from_slice(&qkv.row(row)[heads.query_width()..]);
    }
}

pub(super) fn attend(
    cpu: &Cpu,
    heads: Heads,
    contexts: &[Vec<u32>],
    qkv: &Buffer,
    cache: &Buffer,
) -> Result<Buffer> {
    let _timer = profile::kernel("attention, cached");
    assert_eq!(qkv.shape, Shape::new(contexts.len(), heads.width()));
    let mut output = Buffer::new(&cpu.arena, Shape::new(contexts.len(), heads.query_width()))?;
    // A task is the query heads of one token that share a key-value head.
    let width = heads.query_width() / heads.key_value;
    let longest = contexts.iter().map(Vec::len).max().unwrap_or(1);
    let tasks = output
        .values_mut()
        .par_chunks_mut(width)
        .enumerate()
        .with_min_len(TASK_ELEMENTS.div_ceil(longest * width));
    tasks.for_each_init(Vec::new, |scores, (task, output)| {
        let token = task / heads.key_value;
        let head = task % heads.key_value;
        scores.resize(contexts[token].len() * width / heads.size, 0.0);
        let context = Context { heads, slots: &contexts[token], cache: &cache.values()[head * heads.size..] };
        attend_group(cpu.isa, context, &qkv.row(token)[head * width..][..width], scores, output);
    });
    Ok(output)
}

#[derive(Clone, Copy)]
struct Context<'a> {
    heads: Heads,
    slots: &'a [u32],
    /// From the first key of one key-value head.
    cache: &'a [f32],
}

vectorized! {
    fn attend_group<S>(simd, context: Context, queries: &[f32], scores: &mut [f32], output: &mut [f32]) {
        let Context { heads, slots, cache } = context;
        let size = heads.size;
        let stride = 2 * heads.key_width();
        let length = slots.len();
        let key = |slot: u32| &cache[slot as usize * stride..][..size];
        let value = |slot: u32| &cache[slot as usize * stride + heads.key_width()..][..size];
        for (position, &slot) in slots.iter().enumerate() {
            prefetch_all(key(slots[(position + KEYS_AHEAD).min(length - 1)]));
            prefetch_all(value(slot));
            for head in 0..queries.len() / size {
                scores[head * length + position] = dot(simd, key(slot), &queries[head * size..]);
            }
        }
        for scores in scores.chunks_exact_mut(length) {
            normalise(simd, sharpness(heads), scores);
        }
        output.fill(0.0);
        for (position, &slot) in slots.iter().enumerate() {
            for head in 0..queries.len() / size {
                let weight = scores[head * length + position];
                add_scaled(simd, weight, value(slot), &mut output[head * size..][..size]);
            }
        }
    }
}
