//! Linear layers, forward and backward.

use super::buffer::Buffer;
use super::command::Command;
use super::product::Factor::{self, Plain, Transposed};
use super::product::{Form, Product};
use super::{Cuda, quantised, rows};
use crate::error::cuda::Result;
use crate::{DType, Shape, profile};

/// Up to this many tokens, a product waits for its weights and not for arithmetic.
const FEW_TOKENS: usize = 256;

/// With a residual the output is float32.
pub(super) fn forward(
    cuda: &Cuda,
    [input, weight]: [&Buffer; 2],
    bias: Option<&Buffer>,
    residual: Option<&Buffer>,
) -> Result<Buffer> {
    let widened_weight = quantised::widened(cuda, weight, cuda.precision())?;
    let weight = widened_weight.as_ref().unwrap_or(weight);
    let shape = Shape::new(input.shape.rows, weight.shape.rows);
    assert!(bias.is_none_or(|bias| bias.shape == Shape::new(1, shape.columns) && bias.dtype == DType::F32));
    assert!(residual.is_none_or(|residual| residual.shape == shape && residual.stride == shape.columns));
    let widened = residual.map(|residual| residual.widened(cuda)).transpose()?.flatten();
    let mut output = Buffer::new(cuda, shape, residual.map_or(cuda.precision(), |_| DType::F32))?;
    // Some releases of cuBLASLt refuse a bias for a single output, and some get it wrong where the output is wider
    // than the factors.
    let fuses_bias = shape.columns > 1 && output.dtype == cuda.precision();
    let fused = bias.filter(|_| fuses_bias).map(|bias| bias.operand(cuda)).transpose()?;

    let product = Product {
        bias: fused.map(|bias| bias.block.address()),
        addend: widened.as_ref().or(residual).map(|residual| residual.block.address()),
        ..product(cuda, (input, Plain(input.padded())), (weight, Transposed(weight.shape)), &output)?
    };
    run(cuda, if shape.rows <= FEW_TOKENS { "linear, few tokens" } else { "linear" }, product)?;
    if let Some(bias) = bias.filter(|_| !fuses_bias) {
        rows::add_to_each(cuda, bias, &mut output)?;
    }
    Ok(output)
}

/// The weight's extra rows make the gap at the end of each row of logits, which nothing reads.
pub(super) fn logits(cuda: &Cuda, input: &Buffer, weight: &Buffer) -> Result<Buffer> {
    let logits = Buffer::for_logits(cuda, Shape::new(input.shape.rows, weight.shape.rows))?;
    let table = Transposed(Shape::new(logits.stride, weight.shape.columns));
    run(cuda, "logits", product(cuda, (input, Plain(input.padded())), (weight, table), &logits)?)?;
    Ok(logits)
}

pub(super) fn input_gradient(cuda: &Cuda, d_output: &Buffer, weight: &Buffer) -> Result<Buffer> {
    assert_eq!(d_output.shape.columns, weight.shape.rows);
    let d_input = Buffer::new(cuda, Shape::new(d_output.shape.rows, weight.shape.columns), cuda.precision())?;
    let d_output = d_output.operand(cuda)?;
    let widened_weight = quantised::widened(cuda, weight, cuda.precision())?;
    let weight = widened_weight.as_ref().unwrap_or(weight).operand(cuda)?;
    // The gaps between the gradient's rows hold zeros, but what those meet might be a NaN.
    let row_bytes = weight.shape.columns * weight.dtype.bytes();
    let bytes = (d_output.stride - weight.shape.rows) * row_bytes;
    if bytes > 0 {
        let address = weight.block.address() + (weight.shape.rows * row_bytes) as u64;
        cuda.queue().submit(Command::Zero { address, bytes }, || profile::kernel("zeros"))?;
    }
    let left = Plain(Shape::new(d_output.padded().rows, d_output.stride));
    let right = Plain(Shape::new(d_output.stride, weight.shape.columns));
    run(cuda, "linear, input gradient", product(cuda, (d_output, left), (weight, right), &d_input)?)?;
    Ok(d_input)
}

pub(super) fn weight_gradient(
    cuda: &Cuda,
    d_output: &Buffer,
    input: &Buffer,
    d_weight: &mut Option<Buffer>,
) -> Result<()> {
    let shape = Shape::new(d_output.shape.columns, input.shape.columns);
    let addend = d_weight.as_ref().map(|sum| sum.block.address());
    let d_weight = match d_weight {
        Some(sum) => sum,
        None => d_weight.insert(Buffer::new(cuda, shape, DType::F32)?),
    };
    assert_eq!(d_weight.shape, shape);
    d_weight.forget_derived();
    // Gaps between the rows of `d_output` go to the extra rows of `d_weight`.
    let d_output = d_output.operand(cuda)?;
    let left = Transposed(Shape::new(d_output.shape.rows, d_output.stride));
    let product = product(cuda, (d_output, left), (input, Plain(input.shape)), d_weight)?;
    run(cuda, "linear, weight gradient", Product { addend, ..product })
}

fn product(
    cuda: &Cuda,
    left: (&Buffer, Factor),
    right: (&Buffer, Factor),
    output: &Buffer,
) -> Result<Product> {
    let [left_operand, right_operand] = [left.0.operand(cuda)?, right.0.operand(cuda)?];
    assert!(
        left_operand.stride == left.1.stored().columns && right_operand.stride == right.1.stored().columns
    );
    Ok(Product {
        form: Form { left: left.1, right: right.1, factor_type: cuda.precision(), output_type: output.dtype },
        left: left_operand.block.address(),
        right: right_operand.block.address(),
        output: output.block.address(),
        addend: None,
        bias: None,
    })
}

fn run(cuda: &Cuda, name: &'static str, product: Product) -> Result<()> {
    let multiplications = product.form.output().elements() * product.form.left.shape().columns;
    cuda.queue().submit(Command::Multiply(product), || profile::product(name, multiplications))
}
