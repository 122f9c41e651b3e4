//! Products in which each group of rows has a matrix of its own, as experts do. Threads take whole groups.

use std::ops::Range;

use rayon::prelude::*;

use super::Cpu;
use super::buffer::Buffer;
use super::linear::{Weight, add_weight_gradient, timer};
use super::view::{Target, View, Write};
use crate::operands::group_ranges;
use crate::{Result, Shape};

/// Calls `task` with the rows of each group that has any, and with the rows of its matrix.
fn each_group(
    groups: &[usize],
    weight: Shape,
    task: impl Fn(Range<usize>, Range<usize>) -> Result<()> + Sync,
) -> Result<()> {
    let groups = Vec::from_iter(group_ranges(groups, weight));
    groups.into_par_iter().with_max_len(1).try_for_each(|(rows, matrix)| task(rows, matrix))
}

fn matrix_shape(groups: &[usize], weight: Shape) -> Shape {
    Shape::new(weight.rows / groups.len(), weight.columns)
}

pub(super) fn forward(cpu: &Cpu, groups: &[usize], input: &Buffer, weight: &Buffer) -> Result<Buffer> {
    let shape = matrix_shape(groups, weight.shape);
    let _timer = timer("experts", input.shape.rows, shape);
    map_groups(cpu, groups, [input, weight], shape.rows, |matrix, input, output| {
        matrix.forward(cpu, input, output, Write::Replace)
    })
}

pub(super) fn input_gradient(
    cpu: &Cpu,
    groups: &[usize],
    d_output: &Buffer,
    weight: &Buffer,
) -> Result<Buffer> {
    let shape = matrix_shape(groups, weight.shape);
    let _timer = timer("experts, input gradient", d_output.shape.rows, shape);
    map_groups(cpu, groups, [d_output, weight], shape.columns, |matrix, d_output, d_input| {
        matrix.backward(cpu, d_output, d_input, Write::Replace)
    })
}

/// A result of this `width`, whose rows `product` makes from each group's matrix and its rows of `source`.
fn map_groups(
    cpu: &Cpu,
    groups: &[usize],
    [source, weight]: [&Buffer; 2],
    width: usize,
    product: impl Fn(Weight, View, Target) -> Result<()> + Sync,
) -> Result<Buffer> {
    let matrices = Weight::of(cpu, weight, matrix_shape(groups, weight.shape))?;
    let mut result = Buffer::new(&cpu.arena, Shape::new(source.shape.rows, width))?;
    let target = result.target();
    each_group(groups, weight.shape, |rows, matrix| {
        // SAFETY: groups have their own rows.
        let own = unsafe { target.shared_part(rows.clone(), 0..width) };
        product(matrices.rows(matrix), source.view().part(rows, 0..source.shape.columns), own)
    })?;
    Ok(result)
}

pub(super) fn weight_gradient(
    cpu: &Cpu,
    groups: &[usize],
    [d_output, input]: [&Buffer; 2],
    d_weight: &mut Buffer,
) -> Result<()> {
    let all = d_weight.shape;
    let shape = matrix_shape(groups, all);
    let _timer = timer("experts, weight gradient", input.shape.rows, shape);
    let target: Target = d_weight.target();
    each_group(groups, all, |rows, matrix| {
        // SAFETY: groups have their own matrices.
        let own = unsafe { target.shared_part(matrix, 0..shape.columns) };
        let factors = [d_output, input].map(|all| all.view().part(rows.clone(), 0..all.shape.columns));
        add_weight_gradient(cpu, factors, own, Write::Add)
    })
}
