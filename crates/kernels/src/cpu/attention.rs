//! Attention over a prefix tree, forward and backward.
//!
//! A task is one branch and one key-value head. It copies the keys and values on the branch's path, and
//! takes the queries a block at a time, so the scores it holds grow linearly with the sequence. The backward
//! pass computes them again.

use std::ops::Range;

use rayon::prelude::*;

use super::Cpu;
use super::arena::Block;
use super::buffer::Buffer;
use super::matmul::{Panels, multiply_small, pack_small, packed_length, parts};
use super::prefetch::prefetch_all;
use super::rows::add_row;
use super::simd::{dot, each_vector, vectorized};
use super::softmax::normalise;
use super::tree::{Branch, Tree};
use super::view::{Target, View, Write};
use crate::{Heads, Reach, Result, Shape, profile};

const QUERIES_IN_A_BLOCK: usize = 36;
/// A head's part of a row is too short for the processor to fetch the next by itself.
const TOKENS_AHEAD: usize = 8;

pub(super) fn forward(cpu: &Cpu, heads: Heads, tree: &Tree, qkv: &Buffer) -> Result<Buffer> {
    let _timer = profile::kernel("attention");
    assert_eq!(qkv.shape, Shape::new(tree.tokens, heads.width()));
    let mut output = Buffer::new(&cpu.arena, Shape::new(tree.tokens, heads.query_width()))?;
    let target = output.target();
    tasks(cpu, heads, tree.reach, &tree.branches, qkv).try_for_each(|task| task.forward(&target))?;
    Ok(output)
}

pub(super) fn backward(
    cpu: &Cpu,
    heads: Heads,
    tree: &Tree,
    d_output: &Buffer,
    qkv: &Buffer,
) -> Result<Buffer> {
    let _timer = profile::kernel("attention, backward");
    let mut d_qkv = Buffer::zeros(&cpu.arena, qkv.shape)?;
    for wave in tree.waves() {
        let target = d_qkv.target();
        let tasks = tasks(cpu, heads, tree.reach, &tree.branches[wave.clone()], qkv);
        let d_paths: Vec<[Buffer; 2]> =
            tasks.map(|task| task.backward(d_output, &target)).collect::<Result<_>>()?;

        // Branches share ancestors, so each token adds up its own gradients, in the branches' order.
        d_qkv.par_rows().for_each(|(token, row)| {
            let d_keys_and_values = &mut row[heads.query_width()..];
            for (branch, depth) in tree.branches_through(token, wave.clone()) {
                let first_task = (branch - wave.start) * heads.key_value;
                for (head, d_path) in d_paths[first_task..][..heads.key_value].iter().enumerate() {
                    for (half, d_half) in d_keys_and_values.chunks_mut(heads.key_width()).zip(d_path) {
                        add_row(cpu.isa, d_half.row(depth), &mut half[head * heads.size..][..heads.size]);
                    }
                }
            }
        });
    }
    Ok(d_qkv)
}

fn tasks<'a>(
    cpu: &'a Cpu,
    heads: Heads,
    reach: Reach,
    branches: &'a [Branch],
    qkv: &'a Buffer,
) -> impl IndexedParallelIterator<Item = Task<'a>> {
    assert_eq!(qkv.shape.columns, heads.width());
    (0..branches.len() * heads.key_value).into_par_iter().with_max_len(1).map(move |index| Task {
        cpu,
        heads,
        reach,
        qkv,
        branch: &branches[index / heads.key_value],
        head: index % heads.key_value,
    })
}

struct Task<'a> {
    cpu: &'a Cpu,
    heads: Heads,
    reach: Reach,
    qkv: &'a Buffer,
    branch: &'a Branch,
    /// Which key-value head.
    head: usize,
}

/// Some of a branch's tokens, in one query head.
struct Queries {
    tokens: Range<usize>,
    columns: Range<usize>,
    /// The first one's place on the path.
    depth: usize,
    /// Of their scores: one column for each token on the path that the last of them sees.
    shape: Shape,
}

impl Queries {
    fn of<'a>(&self, buffer: &'a Buffer) -> View<'a> {
        buffer.view().part(self.tokens.clone(), self.columns.clone())
    }

    /// # Safety
    /// No other part of `output` may exist for these queries.
    unsafe fn in_output<'a>(&self, output: &'a Target) -> Target<'a> {
        // SAFETY: the caller's promise.
        unsafe { output.shared_part(self.tokens.clone(), self.columns.clone()) }
    }
}

impl Task<'_> {
    fn forward(&self, output: &Target) -> Result<()> {
        let isa = self.cpu.isa;
        let [keys, values] = self.path()?;
        let [mut a, mut b, mut scores] = self.scratch()?;
        let keys_across = pack_small(isa, keys.view().transposed(), &mut a);
        let values = pack_small(isa, values.view(), &mut b);
        for queries in self.blocks() {
            let weights = self.weights(&queries, keys_across, &mut scores);
            // SAFETY: a token is in one branch and a query head has one key-value head, so only this task has
            // these queries, and it takes them once.
            let target = unsafe { queries.in_output(output) };
            multiply_small(isa, weights, values, target, Write::Replace);
        }
        Ok(())
    }

    /// Writes the queries' gradient, and returns those of the path's keys and values.
    fn backward(&self, d_output: &Buffer, d_qkv: &Target) -> Result<[Buffer; 2]> {
        let isa = self.cpu.isa;
        let [keys, values] = self.path()?;
        let [mut d_keys, mut d_values] =
            [Buffer::zeros(&self.cpu.arena, keys.shape)?, Buffer::zeros(&self.cpu.arena, keys.shape)?];
        let [mut a, mut b, mut c, mut block, mut scores, mut d_scores] = self.scratch()?;
        let keys_across = pack_small(isa, keys.view().transposed(), &mut a);
        let values_across = pack_small(isa, values.view().transposed(), &mut b);
        let keys = pack_small(isa, keys.view(), &mut c);

        for queries in self.blocks() {
            let shape = queries.shape;
            let d_mixed = queries.of(d_output);
            let seen = 0..shape.columns;
            let size = 0..self.heads.size;
            let weights = self.weights(&queries, keys_across, &mut scores);
            let d_block = pack_small(isa, d_mixed, &mut block);
            multiply_small(
                isa,
                weights.transposed(),
                d_block,
                d_values.target().part(seen.clone(), size.clone()),
                Write::Add,
            );

            multiply_small(isa, d_mixed, values_across, Target::new(&mut d_scores, shape), Write::Replace);
            softmax_backward(isa, sharpness(self.heads), shape, &scores, &mut d_scores);
            let d_scores = View::of(&d_scores, shape);
            // SAFETY: as in `forward`.
            let d_queries = unsafe { queries.in_output(d_qkv) };
            multiply_small(isa, d_scores, keys, d_queries, Write::Replace);
            let query_block = pack_small(isa, queries.of(self.qkv), &mut block);
            multiply_small(
                isa,
                d_scores.transposed(),
                query_block,
                d_keys.target().part(seen, size),
                Write::Add,
            );
        }
        Ok([d_keys, d_values])
    }

    /// The keys and the values on the branch's path.
    fn path(&self) -> Result<[Buffer; 2]> {
        let Heads { size, .. } = self.heads;
        let path = &self.branch.path;
        let copy = |first_column: usize| {
            let mut copy = Buffer::new(&self.cpu.arena, Shape::new(path.len(), size))?;
            let own = |token: usize| &self.qkv.row(token)[first_column + self.head * size..][..size];
            for (depth, to) in copy.values_mut().chunks_mut(size).enumerate() {
                if let Some(&coming) = path.get(depth + TOKENS_AHEAD) {
                    prefetch_all(own(coming));
                }
                to.copy_from_slice(own(path[depth]));
            }
            Result::Ok(copy)
        };
        Ok([copy(self.heads.query_width())?, copy(self.heads.query_width() + self.heads.key_width())?])
    }

    /// Blocks that each have room for the path packed either way, or for a block's scores.
    fn scratch<const N: usize>(&self) -> Result<[Block; N]> {
        let isa = self.cpu.isa;
        let depth = self.branch.path.len();
        let size = self.heads.size;
        let packed =
            packed_length(isa, Shape::new(depth, size)).max(packed_length(isa, Shape::new(size, depth)));
        let blocks: Vec<Block> = (0..N)
            .map(|_| self.cpu.arena.take(packed.max(QUERIES_IN_A_BLOCK * depth)))
            .collect::<Result<_>>()?;
        Ok(blocks.try_into().unwrap_or_else(|_| unreachable!("there are N blocks")))
    }

    fn blocks(&self) -> impl Iterator<Item = Queries> {
        let tokens = &self.branch.tokens;
        let size = self.heads.size;
        let ancestors = self.branch.path.len() - tokens.len();
        let group = self.heads.query / self.heads.key_value;
        parts(tokens.len(), QUERIES_IN_A_BLOCK).flat_map(move |block| {
            let seen = if self.reach.sees_later_tokens() { tokens.len() } else { ancestors + block.end };
            (self.head * group..(self.head + 1) * group).map(move |head| Queries {
                tokens: tokens.start + block.start..tokens.start + block.end,
                columns: head * size..(head + 1) * size,
                depth: ancestors + block.start,
                shape: Shape::new(block.len(), seen),
            })
        })
    }

    fn weights<'s>(&self, queries: &Queries, keys_across: Panels, scores: &'s mut [f32]) -> View<'s> {
        let isa = self.cpu.isa;
        let shape = queries.shape;
        multiply_small(isa, queries.of(self.qkv), keys_across, Target::new(scores, shape), Write::Replace);
        masked_softmax(isa, sharpness(self.heads), self.reach, queries.depth, shape, scores);
        View::of(scores, shape)
    }
}

pub(super) fn sharpness(heads: Heads) -> f32 {
    1.0 / (heads.size as f32).sqrt()
}

vectorized! {
    /// The first row is the token of the column `depth`.
    fn masked_softmax<S>(simd, sharpness: f32, reach: Reach, depth: usize, shape: Shape, scores: &mut [f32]) {
        for (row, scores) in scores.chunks_exact_mut(shape.columns).take(shape.rows).enumerate() {
            let past_own = depth + row + 1;
            let seen = match reach {
                Reach::Ancestors => 0..past_own,
                Reach::Window(tokens) => past_own.saturating_sub(tokens)..past_own,
                Reach::WholeSequence => 0..shape.columns,
                Reach::Around(tokens) => (past_own - 1).saturating_sub(tokens)..shape.columns.min(past_own + tokens),
            };
            scores[..seen.start].fill(0.0);
            scores[seen.end..].fill(0.0);
            normalise(simd, sharpness, &mut scores[seen]);
        }
    }
}

vectorized! {
    /// Turns the gradient of the weights into that of the scores.
    fn softmax_backward<S>(simd, sharpness: f32, shape: Shape, weights: &[f32], gradient: &mut [f32]) {
        let rows = weights.chunks_exact(shape.columns).zip(gradient.chunks_exact_mut(shape.columns));
        for (weights, gradient) in rows.take(shape.rows) {
            let mean = dot(simd, weights, gradient);
            each_vector!(simd, shape.columns, |at| {
                at.store(gradient, at.load(weights) * (at.load(gradient) - mean) * sharpness);
            });
        }
    }
}
