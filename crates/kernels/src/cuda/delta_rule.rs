//! The gated delta rule. Each level of segments is a launch.

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::{Grid, WARP};
use super::launch::arguments;
use super::rows::NONE;
use crate::error::cuda::Result;
use crate::segments::Segment;
use crate::{DType, DeltaGradients, DeltaHeads, DeltaInput, DeltaOutput, Segments, Shape};

/// The words of a `Segment` in `delta_rule.cu`.
const SEGMENT_WORDS: usize = 5;

/// A sweep's matrix has independent columns, so no sum crosses threads or lanes. That is why two of them hold the
/// transposes. As in `delta_rule.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Sweep {
    /// Forward with S. Gives the errors and the outputs.
    Outputs,
    /// Backward with D. Gives c.
    Corrections,
    /// Backward with Dᵀ. Gives the keys' gradient through what they write.
    WrittenKeys,
    /// Forward with Sᵀ. Gives the keys' gradient through what they read, and the queries' gradient.
    ReadKeys,
}

impl Sweep {
    fn is_backward(self) -> bool {
        matches!(self, Self::Corrections | Self::WrittenKeys)
    }

    fn has_two_results(self) -> bool {
        !self.is_backward()
    }

    /// Of one head's matrix.
    fn shape(self, heads: DeltaHeads) -> Shape {
        match self {
            Self::Outputs | Self::Corrections => Shape::new(heads.key_size, heads.value_size),
            Self::WrittenKeys | Self::ReadKeys => Shape::new(heads.value_size, heads.key_size),
        }
    }
}

fn family(heads: DeltaHeads) -> Family {
    Family::DeltaRule { key_size: heads.key_size, value_size: heads.value_size }
}

pub(super) fn gates(cuda: &Cuda, heads: DeltaHeads, input: &Buffer, parameters: &Buffer) -> Result<Buffer> {
    assert!(input.shape.columns == 2 * heads.value && parameters.shape == Shape::new(1, 2 * heads.value));
    let gates = Buffer::new(cuda, input.shape, DType::F32)?;
    let count = input.shape.rows * heads.value;
    let arguments = arguments![input, parameters, count, heads.value, &gates.block];
    cuda.launch("delta rule", (family(heads), "delta_gates"), Grid::thread_for_each(count), arguments)?;
    Ok(gates)
}

pub(super) fn forward(
    cuda: &Cuda,
    input: &DeltaInput<Buffer>,
    segments: &Segments,
    states: &mut Buffer,
) -> Result<DeltaOutput<Buffer>> {
    let mut errors = Buffer::new(cuda, input.values.shape, DType::F32)?;
    let mut output = Buffer::new(cuda, input.values.shape, cuda.precision())?;
    sweep(
        cuda,
        Sweep::Outputs,
        (input, [None; 3]),
        segments,
        states,
        [Some(&mut errors), Some(&mut output)],
    )?;
    Ok(DeltaOutput { output, errors })
}

pub(super) fn backward(
    cuda: &Cuda,
    input: &DeltaInput<Buffer>,
    segments: &Segments,
    [errors, d_output]: [&Buffer; 2],
) -> Result<DeltaGradients<Buffer>> {
    let heads = input.heads;
    let rows = segments.rows();
    assert!(errors.shape == input.values.shape && d_output.shape == input.values.shape);
    let wide = |rows, columns| Buffer::new(cuda, Shape::new(rows, columns), DType::F32);
    let states = &mut wide(segments.states(), heads.state_width())?;
    let mut d_values = wide(rows, heads.value_width())?;
    let operands = (input, [None, Some(d_output), None]);
    sweep(cuda, Sweep::Corrections, operands, segments, states, [Some(&mut d_values), None])?;

    let by_key = || wide(rows, heads.value * heads.key_size);
    let [mut d_written, mut d_read, mut d_queries] = [by_key()?, by_key()?, by_key()?];
    let operands = (input, [errors, d_output, &d_values].map(Some));
    sweep(cuda, Sweep::WrittenKeys, operands, segments, states, [Some(&mut d_written), None])?;
    sweep(cuda, Sweep::ReadKeys, operands, segments, states, [Some(&mut d_read), Some(&mut d_queries)])?;

    let mut d_queries_and_keys = Buffer::new(cuda, input.queries_and_keys.shape, cuda.precision())?;
    let d_gates = wide(rows, 2 * heads.value)?;
    let arguments = arguments![
        input.queries_and_keys,
        input.values,
        &input.gates.block,
        errors,
        &d_queries,
        &d_written,
        &d_read,
        heads.key,
        heads.value,
        &mut d_queries_and_keys,
        &mut d_values,
        &d_gates.block
    ];
    let grid = Grid::new([rows, heads.key], WARP);
    cuda.launch("delta rule, backward", (family(heads), "finish_gradients"), grid, arguments)?;
    Ok(DeltaGradients { queries_and_keys: d_queries_and_keys, values: d_values, gates: d_gates })
}

fn sweep(
    cuda: &Cuda,
    kind: Sweep,
    (input, [errors, d_output, d_corrections]): (&DeltaInput<Buffer>, [Option<&Buffer>; 3]),
    segments: &Segments,
    states: &mut Buffer,
    [mut first, mut second]: [Option<&mut Buffer>; 2],
) -> Result<()> {
    let heads = input.heads;
    input.assert_shapes(segments.rows(), |buffer| buffer.shape);
    assert!(states.shape.columns == heads.state_width() && states.shape.rows >= segments.states());
    assert!(states.dtype == DType::F32 && input.gates.dtype == DType::F32);
    assert_eq!(second.is_some(), kind.has_two_results());
    let (label, kernel) = match kind {
        Sweep::Outputs => ("delta rule", "sweep_outputs"),
        Sweep::Corrections => ("delta rule, backward", "sweep_corrections"),
        Sweep::WrittenKeys => ("delta rule, backward", "sweep_written_keys"),
        Sweep::ReadKeys => ("delta rule, backward", "sweep_read_keys"),
    };
    states.forget_derived();
    for level in if kind.is_backward() { &segments.backward } else { &segments.forward } {
        let list = cuda.list(&words_of(level))?;
        let arguments = arguments![
            input.queries_and_keys,
            input.values,
            &input.gates.block,
            errors,
            d_output,
            d_corrections,
            heads.key,
            &list,
            &states.block,
            first.as_deref_mut(),
            second.as_deref_mut(),
            heads.value
        ];
        let grid = Grid::new([level.len(), heads.value], kind.shape(heads).columns.next_multiple_of(WARP));
        cuda.launch(label, (family(heads), kernel), grid, arguments)?;
    }
    Ok(())
}

/// The segments, and after them their sources.
fn words_of(level: &[Segment]) -> Vec<u32> {
    let mut words = Vec::new();
    let mut end = SEGMENT_WORDS * level.len();
    for Segment { rows, sources, target } in level {
        let first = end;
        end += sources.len();
        words.extend([rows.start as u32, rows.end as u32, target.unwrap_or(NONE), first as u32, end as u32]);
    }
    words.extend(level.iter().flat_map(|segment| &segment.sources));
    words
}
