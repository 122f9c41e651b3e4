//! Linear layers, forward and backward.

use super::buffer::Buffer;
use super::command::Command;
use super::cublas::Factor::{self, Plain, Transposed};
use super::cublas::{Form, Product};
use super::{Cuda, rows};
use crate::error::cuda::Result;
use crate::{DType, Shape, profile};

/// Up to this many tokens, a product waits for its weights and not for arithmetic.
const FEW_TOKENS: usize = 256;

/// With a residual the output is float32, whatever `dtype` says.
pub(super) fn forward(
    cuda: &Cuda,
    [input, weight]: [&Buffer; 2],
    bias: Option<&Buffer>,
    residual: Option<&Buffer>,
    dtype: DType,
) -> Result<Buffer> {
    let shape = Shape::new(input.shape.rows, weight.shape.rows);
    assert!(bias.is_none_or(|bias| bias.shape == Shape::new(1, shape.columns) && bias.dtype == DType::F32));
    assert!(residual.is_none_or(|residual| residual.shape == shape));
    let widened = residual.map(|residual| residual.widened(cuda)).transpose()?.flatten();
    let mut output = Buffer::new(cuda, shape, if residual.is_some() { DType::F32 } else { dtype })?;
    // Some releases of cuBLASLt refuse a bias for a single output.
    let (fused, apart) = if shape.columns == 1 { (None, bias) } else { (bias, None) };
    let bias = fused.map(|bias| if output.dtype == DType::F32 { Ok(bias) } else { bias.operand(cuda) });

    let product = Product {
        bias: bias.transpose()?.map(|bias| bias.block.address()),
        addend: widened.as_ref().or(residual).map(|residual| residual.block.address()),
        ..product(cuda, (input, Plain(input.padded())), (weight, Transposed(weight.shape)), &output)?
    };
    run(cuda, if shape.rows <= FEW_TOKENS { "linear, few tokens" } else { "linear" }, product)?;
    apart.into_iter().try_for_each(|bias| rows::add_to_each(cuda, bias, &mut output))?;
    Ok(output)
}

pub(super) fn input_gradient(cuda: &Cuda, d_output: &Buffer, weight: &Buffer) -> Result<Buffer> {
    let d_input = Buffer::new(cuda, Shape::new(d_output.shape.rows, weight.shape.columns), cuda.precision())?;
    let product =
        product(cuda, (d_output, Plain(d_output.padded())), (weight, Plain(weight.shape)), &d_input)?;
    run(cuda, "linear, input gradient", product)?;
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
    let product =
        product(cuda, (d_output, Transposed(d_output.shape)), (input, Plain(input.shape)), d_weight)?;
    run(cuda, "linear, weight gradient", Product { addend, ..product })
}

fn product(
    cuda: &Cuda,
    left: (&Buffer, Factor),
    right: (&Buffer, Factor),
    output: &Buffer,
) -> Result<Product> {
    Ok(Product {
        form: Form { left: left.1, right: right.1, factor_type: cuda.precision(), output_type: output.dtype },
        left: left.0.operand(cuda)?.block.address(),
        right: right.0.operand(cuda)?.block.address(),
        output: output.block.address(),
        addend: None,
        bias: None,
    })
}

fn run(cuda: &Cuda, name: &'static str, product: Product) -> Result<()> {
    let multiplications = product.form.output().elements() * product.form.left.shape().columns;
    cuda.queue().submit(Command::Multiply(product), || profile::product(name, multiplications))
}
