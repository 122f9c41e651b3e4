//! What is asked of each operation. Sizes are chosen to fall both on and off the boundaries of tiles and vectors.

use super::attention::{self, HEADS};
use super::trial::{Run, Trial};
use super::{experts, recurrence};
use crate::Storage;
use crate::{
    Activation, AdamW, Backend, DType, Draw, Nonlinearity, Norm, NormKind, Pick, Result, Rotation, Shape,
    Truncation,
};

/// Rows and columns.
const SHAPES: [(usize, usize); 4] = [(1, 3), (19, 64), (270, 21), (5, 4200)];
/// Tokens, inputs and outputs.
const PRODUCTS: [(usize, usize, usize); 8] = [
    (1, 7, 3),
    (2, 100, 9),
    (19, 64, 1),
    (37, 21, 53),
    (40, 801, 13),
    (7, 3100, 9),
    (330, 48, 40),
    (35, 67, 41),
];
const VOCABULARIES: [usize; 3] = [3, 1001, 20_480];
const TEMPERATURE: f64 = 0.8;

pub(super) struct Case<B> {
    pub name: &'static str,
    /// Whether its outputs may be rounded to the type that the back end computes in.
    pub rounds: bool,
    pub run: Run<B>,
}

pub(super) fn cases<B: Backend>() -> Vec<Case<B>> {
    let exact = |name, run: Run<B>| Case { name, rounds: false, run };
    let rounded = |name, run: Run<B>| Case { name, rounds: true, run };
    vec![
        exact("upload and download", transfers),
        exact("gather and scatter", gather_and_scatter),
        exact("columns and sums", columns_and_sums),
        rounded("linear", linear),
        exact("logits and residuals", wide_products),
        rounded("linear, input gradient", input_gradient),
        exact("linear, weight gradient", weight_gradient),
        rounded("linear, in four bits", quantised_products),
        rounded("adapters", adapter_products),
        rounded("norm", norm),
        exact("norm, backward", norm_backward),
        rounded("norm of heads", norm_heads),
        rounded("activation", activation),
        rounded("rotary", rotary),
        rounded("attention", attention::forward),
        rounded("attention, backward", attention::backward),
        rounded("attention, cached", attention::cached),
        rounded("steps of decoding", attention::decoding),
        rounded("attention, relative", attention::relative),
        rounded("experts", experts::products),
        rounded("weighted rows", experts::weighted_rows),
        rounded("convolution", recurrence::convolution),
        rounded("delta rule", recurrence::delta_rule),
        rounded("soft cap", soft_cap),
        exact("softmax", softmax),
        rounded("softmax, backward", softmax_backward),
        rounded("KL divergence", kl_divergence),
        exact("sample", sample),
        rounded("output head", output_head),
        exact("gradient norm", sum_of_squares),
        exact("AdamW", adamw),
        rounded("products of changed weights", changed_weights),
    ]
}

fn transfers<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (rows, columns) in SHAPES {
        for dtype in [DType::F32, DType::F16, DType::BF16] {
            let matrix = trial.scaled(rows, columns, 1.0, dtype)?;
            trial.keep(&matrix)?;
        }
        trial.keep(&backend.zeros(Shape::new(rows, columns))?)?;
    }
    Ok(())
}

fn gather_and_scatter<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (rows, columns) in SHAPES {
        let table = trial.scaled(rows, columns, 1.0, DType::BF16)?;
        let mut sum = trial.matrix(rows, columns)?;
        let chosen = backend.rows(&trial.numbers(23, rows))?;
        trial.keep(&backend.gather(&table, &chosen)?)?;
        backend.scatter_add(&trial.activations(23, columns)?, &chosen, &mut sum)?;
        trial.keep(&sum)?;
    }
    Ok(())
}

fn columns_and_sums<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (rows, columns) in SHAPES {
        let mut matrix = trial.matrix(rows, columns)?;
        let mut sum = trial.matrix(1, columns)?;
        let part = backend.columns(&matrix, 0.5, columns / 2..columns)?;
        backend.add(&part, -3.0, columns / 4, &mut matrix)?;
        backend.add_row_sum(&matrix, &mut sum)?;
        [part, matrix, sum].iter().try_for_each(|output| trial.keep(output))?;
    }
    Ok(())
}

fn linear<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (tokens, inputs, outputs) in PRODUCTS {
        let input = trial.activations(tokens, inputs)?;
        let bias = trial.scaled(1, outputs, 4.0, DType::BF16)?;
        for (dtype, bias) in [(DType::F32, Some(&bias)), (DType::BF16, None)] {
            let weight = trial.scaled(outputs, inputs, 1.0, dtype)?;
            trial.keep(&backend.linear(&input, &weight, bias, None)?)?;
        }
    }
    Ok(())
}

fn quantised_products<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (tokens, inputs, outputs) in [(1, 192, 37), (19, 64, 70), (130, 128, 33)] {
        let values = backend.download(&trial.matrix(outputs, inputs)?)?;
        let source = |start, piece: &mut [f32]| piece.copy_from_slice(&values[start..][..piece.len()]);
        let weight = backend.upload_frozen(&source, Shape::new(outputs, inputs), Storage::Nf4)?;
        let input = trial.activations(tokens, inputs)?;
        let d_output = trial.activations(tokens, outputs)?;
        trial.keep(&backend.linear(&input, &weight, None, None)?)?;
        trial.keep(&backend.linear_input_gradient(&d_output, &weight)?)?;
        trial.keep(&weight)?;
    }
    Ok(())
}

fn adapter_products<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (tokens, rank, outputs) in [(3, 1, 5), (37, 16, 530)] {
        let columns = 7..7 + outputs;
        let narrow = trial.activations(tokens, rank)?;
        let a = trial.matrix(rank, outputs + 9)?;
        let b = trial.matrix(outputs, rank)?;
        let mut wide = trial.activations(tokens, outputs + 9)?;
        let mut d_b = None;
        trial.keep(&backend.columns_input_gradient(&wide, columns.clone(), &b)?)?;
        backend.columns_weight_gradient(&wide, columns.clone(), &narrow, &mut d_b)?;
        backend.add_linear(&narrow, &b, columns.start, &mut wide)?;
        backend.add_input_gradient(&narrow, &a, &mut wide)?;
        d_b.iter().chain([&wide]).try_for_each(|output| trial.keep(output))?;
    }
    Ok(())
}

fn wide_products<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (tokens, inputs, outputs) in PRODUCTS {
        let input = trial.matrix(tokens, inputs)?;
        let weight = trial.matrix(outputs, inputs)?;
        let bias = trial.matrix(1, outputs)?;
        let residual = trial.matrix(tokens, outputs)?;
        trial.keep(&backend.logits(&input, &weight)?)?;
        for bias in [None, Some(&bias)] {
            trial.keep(&backend.linear(&input, &weight, bias, Some(&residual))?)?;
        }
    }
    Ok(())
}

fn input_gradient<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (tokens, inputs, outputs) in PRODUCTS {
        let d_output = trial.matrix(tokens, outputs)?;
        let weight = trial.matrix(outputs, inputs)?;
        trial.keep(&backend.linear_input_gradient(&d_output, &weight)?)?;
    }
    Ok(())
}

fn weight_gradient<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (tokens, inputs, outputs) in PRODUCTS {
        let mut sum = None;
        for _ in 0..2 {
            let d_output = trial.matrix(tokens, outputs)?;
            let input = trial.activations(tokens, inputs)?;
            backend.linear_weight_gradient(&d_output, &input, &mut sum)?;
            sum.iter().try_for_each(|sum| trial.keep(sum))?;
        }
    }
    Ok(())
}

fn norms() -> impl Iterator<Item = (Norm, (usize, usize))> {
    [NormKind::Layer, NormKind::Rms, NormKind::RmsPlusOne]
        .into_iter()
        .flat_map(|kind| SHAPES.map(|shape| (Norm { kind, epsilon: 0.01 }, shape)))
}

fn norm<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (norm, (rows, columns)) in norms() {
        let input = trial.matrix(rows, columns)?;
        let weight = trial.matrix(1, columns)?;
        let bias = trial.matrix(1, columns)?;
        let bias = (norm.kind == NormKind::Layer).then_some(&bias);
        trial.keep(&backend.norm(
            norm,
            &input,
            &weight,
            bias,
            (norm.kind == NormKind::RmsPlusOne).then_some(&input),
        )?)?;
    }
    Ok(())
}

fn norm_backward<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (norm, (rows, columns)) in norms() {
        let d_output = trial.activations(rows, columns)?;
        let input = trial.matrix(rows, columns)?;
        let weight = trial.matrix(1, columns)?;
        let mut d_weight = trial.matrix(1, columns)?;
        let mut d_input = trial.matrix(rows, columns)?;
        backend.norm_backward(norm, &d_output, &input, &weight, &mut d_input, Some(&mut d_weight))?;
        backend.norm_backward(norm, &d_output, &input, &weight, &mut d_input, None)?;
        [d_input, d_weight].iter().try_for_each(|output| trial.keep(output))?;
    }
    Ok(())
}

fn norm_heads<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (heads, kind) in HEADS.into_iter().zip([NormKind::Rms, NormKind::RmsPlusOne, NormKind::Rms]) {
        let norm = Norm { kind, epsilon: 0.01 };
        let qkv = trial.activations(19, heads.width())?;
        let weight = trial.matrix(1, 2 * heads.size)?;
        let mut d_weight = trial.matrix(1, 2 * heads.size)?;
        trial.keep(&backend.norm_heads(norm, heads, &qkv, &weight)?)?;
        for d_weight in [None, Some(&mut d_weight)] {
            let mut gradient = trial.activations(19, heads.width())?;
            backend.norm_heads_backward(norm, heads, &qkv, &weight, &mut gradient, d_weight)?;
            trial.keep(&gradient)?;
        }
        trial.keep(&d_weight)?;
    }
    Ok(())
}

fn activation<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (function, gated) in
        [Nonlinearity::Silu, Nonlinearity::Gelu, Nonlinearity::GeluTanh, Nonlinearity::Sigmoid]
            .map(|f| [(f, false), (f, true)])
            .concat()
    {
        for ((rows, columns), scale) in SHAPES.into_iter().zip([1.0, 4.0, 128.0, 2.0]) {
            let activation = Activation { function, gated };
            let mut input =
                trial.scaled(rows, if gated { 2 * columns } else { columns }, scale, DType::F32)?;
            trial.keep(&backend.activate(activation, &input)?)?;
            let mut d_output = trial.activations(rows, columns)?;
            backend.activate_backward(activation, &mut d_output, &mut input)?;
            trial.keep(&d_output)?;
            trial.keep(&input)?;
        }
    }
    Ok(())
}

fn rotary<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (heads, pairs) in HEADS.into_iter().zip([3, 32, 12]) {
        let frequencies: Vec<f32> = (0..pairs).map(|index| 0.8f32.powi(index)).collect();
        let angles = backend.rotary_angles(&backend.rows(&trial.numbers(19, 30_000))?, &frequencies, 1.25)?;
        for rotation in [Rotation::Forward, Rotation::Backward] {
            let mut qkv = trial.activations(19, heads.width())?;
            backend.rotate(heads, &angles, rotation, &mut qkv)?;
            trial.keep(&qkv)?;
        }
    }
    Ok(())
}

fn soft_cap<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    let mut logits = backend.logits(&trial.activations(5, 16)?, &trial.matrix(1001, 16)?)?;
    backend.soft_cap(3.0, &mut logits)?;
    trial.keep(&logits)?;
    let capped = backend.columns(&logits, 1.0, 0..1001)?;
    backend.soft_cap_backward(3.0, &capped, &mut logits)?;
    trial.keep(&logits)
}

/// Of three rows: one with a repeated pick, and one with none.
fn picks() -> [Pick; 4] {
    [(0, 1), (2, 0), (0, 2), (0, 1)].map(|(row, token)| Pick { row, token })
}

fn softmax<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for vocabulary in VOCABULARIES {
        let scores =
            backend.softmax(TEMPERATURE, &picks(), &mut trial.scaled(3, vocabulary, 16.0, DType::F32)?)?;
        trial.keep_numbers(scores.iter().flat_map(|score| [score.log_prob, score.entropy]));
    }
    Ok(())
}

fn softmax_backward<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for vocabulary in VOCABULARIES {
        let mut logits = trial.scaled(3, vocabulary, 16.0, DType::F32)?;
        backend.softmax(TEMPERATURE, &picks(), &mut logits)?;
        backend.softmax_backward(TEMPERATURE, &picks(), &[0.5, -1.0, 2.0, 0.25], &mut logits)?;
        trial.keep(&logits)?;
        // The tokens that nothing picked have far smaller gradients.
        trial.keep(&backend.columns(&logits, 1.0, vocabulary / 2..vocabulary)?)?;
    }
    Ok(())
}

fn kl_divergence<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for vocabulary in VOCABULARIES {
        let mut logits = trial.matrix(3, vocabulary)?;
        let teacher = trial.scaled(3, vocabulary, 8.0, DType::F32)?;
        trial.keep_numbers(backend.kl_divergence(TEMPERATURE, &[0.5, 0.0, 2.0], &teacher, &mut logits)?);
        trial.keep(&logits)?;
    }
    Ok(())
}

fn sample<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    let cuts = [(None, None), (Some(1), None), (Some(40), None), (None, Some(0.7)), (Some(200), Some(0.5))];
    for vocabulary in VOCABULARIES {
        for (top_k, top_p) in cuts {
            let draws: Vec<Draw> =
                (0..5).map(|draw| Draw { row: draw % 2, uniform: trial.uniform() }).collect();
            let logits = trial.scaled(2, vocabulary, 32.0, DType::F32)?;
            let sampled = backend.sample(TEMPERATURE, Truncation { top_k, top_p }, &draws, logits)?;
            trial.keep_numbers(sampled.iter().map(|sampled| sampled.token.into()));
            trial.keep_numbers(sampled.iter().map(|sampled| sampled.log_prob.exp()));
        }
    }
    Ok(())
}

/// A back end may lay out the logits that it has made otherwise than those that it is given.
fn output_head<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for vocabulary in [3, 1001, 64] {
        let hidden = trial.matrix(3, 24)?;
        let table = trial.matrix(vocabulary, 24)?;
        let draws = [0, 2].map(|row| Draw { row, uniform: trial.uniform() });
        let sampled =
            backend.sample(TEMPERATURE, Truncation::default(), &draws, backend.logits(&hidden, &table)?)?;
        trial.keep_numbers(sampled.iter().map(|sampled| sampled.log_prob));

        let mut scored = backend.logits(&hidden, &table)?;
        backend.add(&backend.logits(&hidden, &trial.matrix(2, 24)?)?, 1.0, 1, &mut scored)?;
        let mut distilled = backend.logits(&trial.matrix(3, 24)?, &table)?;
        trial.keep_numbers(backend.kl_divergence(TEMPERATURE, &[0.5, 1.0, 2.0], &scored, &mut distilled)?);
        backend.softmax(TEMPERATURE, &picks(), &mut scored)?;
        backend.softmax_backward(TEMPERATURE, &picks(), &[0.5, -1.0, 2.0, 0.25], &mut scored)?;
        let mut d_table = None;
        for d_logits in [scored, distilled] {
            trial.keep(&backend.columns(&d_logits, 1.0, 1..vocabulary)?)?;
            trial.keep(&backend.linear_input_gradient(&d_logits, &table)?)?;
            backend.linear_weight_gradient(&d_logits, &hidden, &mut d_table)?;
        }
        d_table.iter().try_for_each(|sum| trial.keep(sum))?;
    }
    Ok(())
}

fn sum_of_squares<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    let small = trial.scaled(3, 7, 64.0, DType::F32)?;
    let large = trial.matrix(301, 501)?;
    trial.keep_numbers([backend.sum_of_squares(&[&small, &large])?, backend.sum_of_squares(&[])?]);
    Ok(())
}

fn update(step: u64) -> AdamW {
    AdamW {
        learning_rate: 0.3,
        weight_decay: 0.1,
        gradient_scale: 0.7,
        betas: [0.9, 0.99],
        epsilon: 0.01,
        step,
    }
}

fn adamw<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    for (rows, columns) in SHAPES {
        let mut weight = trial.matrix(rows, columns)?;
        let zeros = || backend.zeros(Shape::new(rows, columns));
        let mut moments = [zeros()?, zeros()?];
        for step in 1..=2 {
            backend.adamw(update(step), &trial.matrix(rows, columns)?, &mut moments, &mut weight)?;
        }
        moments.iter().chain([&weight]).try_for_each(|output| trial.keep(output))?;
    }
    Ok(())
}

/// A back end may keep a narrow copy of a buffer for products, which must follow every change to it.
fn changed_weights<B: Backend>(backend: &B, trial: &mut Trial<B>) -> Result<()> {
    let rows = 9;
    let columns = 24;
    let norm = Norm { kind: NormKind::Rms, epsilon: 0.01 };
    let input = trial.matrix(rows, columns)?;
    let gain = trial.matrix(1, columns)?;
    let mut weight = trial.matrix(rows, columns)?;
    let change = trial.matrix(rows, columns)?;
    let mut moments = [backend.zeros(Shape::new(rows, columns))?, backend.zeros(Shape::new(rows, columns))?];
    trial.keep(&backend.logits(&input, &weight)?)?;
    backend.adamw(update(1), &change, &mut moments, &mut weight)?;
    trial.keep(&backend.logits(&input, &weight)?)?;
    backend.norm_backward(norm, &change, &input, &gain, &mut weight, None)?;
    trial.keep(&backend.logits(&input, &weight)?)?;
    backend.add(&change, 1.0, 0, &mut weight)?;
    trial.keep(&backend.logits(&input, &weight)?)
}
