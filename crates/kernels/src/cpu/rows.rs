//! Moving and adding whole rows.

use std::ops::Range;

use rayon::prelude::*;

use super::Cpu;
use super::buffer::{Buffer, TASK_ELEMENTS};
use super::simd::{Isa, add_scaled, dot, vectorized};
use crate::{Result, Shape, profile};

vectorized! {
    fn add_scaled_row<S>(simd, factor: f32, source: &[f32], target: &mut [f32]) {
        add_scaled(simd, factor, source, target);
    }
}

vectorized! {
    pub(super) fn scale_row<S>(simd, factor: f32, row: &mut [f32]) {
        super::simd::scale(simd, factor, row);
    }
}

pub(super) fn add_row(isa: Isa, source: &[f32], target: &mut [f32]) {
    add_scaled_row(isa, 1.0, source, target);
}

pub(super) fn gather(cpu: &Cpu, source: &Buffer, rows: &[u32]) -> Result<Buffer> {
    let _timer = profile::kernel("gather");
    let columns = source.shape.columns;
    let mut output = Buffer::new(&cpu.arena, Shape::new(rows.len(), columns))?;
    output
        .par_rows()
        .for_each(|(row, output)| source.elements().widen_into(rows[row] as usize * columns, output));
    Ok(output)
}

/// Each thread owns a run of the target's rows, so repeated rows are added in order.
pub(super) fn scatter_add(cpu: &Cpu, source: &Buffer, rows: &[u32], target: &mut Buffer) {
    let _timer = profile::kernel("scatter");
    let Shape { rows: height, columns } = target.shape;
    assert!(
        source.shape == Shape::new(rows.len(), columns) && rows.iter().all(|&row| (row as usize) < height)
    );
    let run = height.div_ceil(threads_for(source.shape));
    target.values_mut().par_chunks_mut(run * columns).enumerate().for_each(|(task, owned)| {
        for (from, &to) in rows.iter().enumerate().filter(|&(_, &to)| to as usize / run == task) {
            add_row(cpu.isa, source.row(from), &mut owned[to as usize % run * columns..][..columns]);
        }
    });
}

pub(super) fn columns(cpu: &Cpu, source: &Buffer, factor: f32, columns: Range<usize>) -> Result<Buffer> {
    let _timer = profile::kernel("columns");
    let mut output = Buffer::new(&cpu.arena, Shape::new(source.shape.rows, columns.len()))?;
    output.par_rows().for_each(|(row, output)| {
        for (to, from) in output.iter_mut().zip(&source.row(row)[columns.clone()]) {
            *to = factor * from;
        }
    });
    Ok(output)
}

pub(super) fn add(cpu: &Cpu, source: &Buffer, factor: f32, first_column: usize, target: &mut Buffer) {
    let _timer = profile::kernel("add");
    assert_eq!(source.shape.rows, target.shape.rows);
    target.par_rows().for_each(|(row, target)| {
        add_scaled_row(cpu.isa, factor, source.row(row), &mut target[first_column..][..source.shape.columns]);
    });
}

pub(super) fn add_row_sum(cpu: &Cpu, source: &Buffer, target: &mut Buffer) {
    assert_eq!(target.shape, Shape::new(1, source.shape.columns));
    let run = source.shape.columns.div_ceil(threads_for(source.shape)).next_multiple_of(16);
    target.values_mut().par_chunks_mut(run).enumerate().for_each(|(task, owned)| {
        for row in 0..source.shape.rows {
            add_row(cpu.isa, &source.row(row)[task * run..], owned);
        }
    });
}

fn threads_for(work: Shape) -> usize {
    (work.elements() / TASK_ELEMENTS).clamp(1, rayon::current_num_threads())
}

pub(super) fn copy(source: &Buffer, [from, to]: [&[u32]; 2], target: &mut Buffer) {
    let _timer = profile::kernel("copy");
    assert_eq!(from.len(), to.len());
    let columns = target.shape.columns;
    for (&from, &to) in from.iter().zip(to) {
        target.row_mut(to as usize).copy_from_slice(&source.row(from as usize)[..columns]);
    }
}

pub(super) fn scale(cpu: &Cpu, factors: &[f32], target: &mut Buffer) {
    let _timer = profile::kernel("scale rows");
    assert_eq!(factors.len(), target.shape.rows);
    target.par_rows().for_each(|(row, values)| scale_row(cpu.isa, factors[row], values));
}

vectorized! {
    fn dot_of_rows<S>(simd, a: &[f32], b: &[f32]) -> f32 {
        dot(simd, a, b)
    }
}

pub(super) fn dots(cpu: &Cpu, a: &Buffer, b: &Buffer) -> Vec<f32> {
    let _timer = profile::kernel("row dots");
    assert_eq!(a.shape, b.shape);
    let rows = (0..a.shape.rows).into_par_iter().with_min_len(TASK_ELEMENTS.div_ceil(a.shape.columns));
    rows.map(|row| dot_of_rows(cpu.isa, a.row(row), b.row(row))).collect()
}
