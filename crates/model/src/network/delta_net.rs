//! A gated DeltaNet as a layer's mixer, forward and backward: a short convolution, the gated delta rule on unit queries
//! and keys, and a gated norm of its output.

use std::ops::Range;

use pistar_kernels::{
    Activation, Backend, DType, DeltaHeads, DeltaInput, Nonlinearity, Norm, NormKind, Shape,
};

use super::buffers::{joined, part};
use super::gate::Gate;
use super::group_norm::GroupNorm;
use super::input::{Backward, Forward};
use super::linear::Linear;
use super::norm::PreNorm;
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::DeltaNetKind;
use crate::describe::tensor::{Order, Part, Tensor, TensorKind, stack};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

const OUTPUT_GATE: Gate = Gate(Nonlinearity::Silu);
/// Added to the square of a query's or a key's length.
const LENGTH_EPSILON: f32 = 1e-6;

#[derive(Clone, Debug)]
pub(crate) struct DeltaNet {
    pub kind: DeltaNetKind,
    /// To `[queries | keys | values | the output's gates | b | a]`.
    pub projection: Linear,
    layer: usize,
    convolution: TensorId,
    activation: Activation,
    to_unit_length: GroupNorm,
    /// `[log rate | bias]`, with one of each for a head.
    decay: TensorId,
    output_norm: GroupNorm,
}

pub(crate) struct DeltaNetTape<B: Backend> {
    projected: B::Buffer,
    convolved: B::Buffer,
    errors: B::Buffer,
    output: B::Buffer,
}

/// What the delta rule takes. It is cheaper to compute again than to keep.
struct Operands<B: Backend> {
    unnormed: B::Buffer,
    queries_and_keys: B::Buffer,
    values: B::Buffer,
    /// `[b | a]`.
    raw_gates: B::Buffer,
    gates: B::Buffer,
}

impl<B: Backend> Operands<B> {
    fn as_input(&self, heads: DeltaHeads) -> DeltaInput<'_, B::Buffer> {
        DeltaInput {
            heads,
            queries_and_keys: &self.queries_and_keys,
            values: &self.values,
            gates: &self.gates,
        }
    }
}

impl DeltaNet {
    pub fn new(
        architecture: &Architecture,
        tensors: &mut TensorList,
        layer: usize,
        kind: DeltaNetKind,
    ) -> Self {
        let names = architecture.names.delta_net.expect("the family names its recurrent layers");
        let prefix = architecture.names.layer(layer);
        let heads = kind.heads;
        let widths = [kind.width(), heads.value_width(), heads.value, heads.value];
        let inputs = stack(&prefix, &names.inputs, &widths);
        let projection = Linear::new(architecture, tensors, &inputs, architecture.hidden, false);
        let taps = Part {
            order: Order::Transposed { columns: kind.taps },
            ..Part::new(format!("{prefix}.{}.weight", names.convolution), vec![kind.width(), 1, kind.taps])
        };
        let decay = names.decay.map(|name| Part::new(format!("{prefix}.{name}"), vec![heads.value]));

        let size = heads.key_size as f32;
        let rms = |epsilon| Norm { kind: NormKind::Rms, epsilon };
        // transformers also divides the queries by √size. The output's norm undoes that, but for its epsilon.
        let output_norm = rms(architecture.norm.epsilon * size);
        Self {
            kind,
            projection,
            layer,
            convolution: tensors.add(Tensor::of_parts(TensorKind::Taps, vec![taps], 1)),
            activation: Activation { gated: false, ..architecture.activation },
            to_unit_length: GroupNorm::fixed(rms(LENGTH_EPSILON / size), heads.key_size, size.powf(-0.5)),
            decay: tensors.add(Tensor::of_parts(TensorKind::Bias, decay.into(), 1)),
            output_norm: GroupNorm::learnt(
                tensors,
                format!("{prefix}.{}", names.norm),
                output_norm,
                heads.value_size,
            ),
        }
    }

    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        normed: PreNorm<B>,
        pass: &mut Forward<B>,
    ) -> Result<(B::Buffer, DeltaNetTape<B>)> {
        let backend = &parameters.backend;
        let projected = self.projection.forward(parameters, &normed.compute(parameters)?, None)?;
        let convolved = pass.mixing.convolve(self.layer, &projected, parameters.weight(self.convolution))?;
        let operands = self.operands(parameters, &projected, &convolved)?;
        let result = pass.mixing.recur(self.layer, &operands.as_input(self.kind.heads))?;
        let gates = part(backend, &projected, self.gate_columns())?;
        let mixed =
            OUTPUT_GATE.forward(backend, [&gates, &self.output_norm.forward(parameters, &result.output)?])?;
        Ok((mixed, DeltaNetTape { projected, convolved, errors: result.errors, output: result.output }))
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: DeltaNetTape<B>,
        normed: PreNorm<B>,
        pass: &Backward<B>,
        d_mixed: B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend.clone();
        let DeltaNetTape { projected, convolved, errors, output } = tape;
        let recurrence = pass.paths.recurrence();
        let gates = part(backend, &projected, self.gate_columns())?;
        let normed_output = self.output_norm.forward(parameters, &output)?;
        let [d_gates, d_normed_output] = OUTPUT_GATE.backward(backend, [&gates, &normed_output], d_mixed)?;
        let d_output = self.output_norm.backward(parameters, &output, d_normed_output)?;

        let operands = self.operands(parameters, &projected, &convolved)?;
        let input = operands.as_input(self.kind.heads);
        let gradients = backend.delta_rule_backward(&input, &recurrence.segments, &errors, &d_output)?;
        let d_raw_gates =
            self.gates_backward(parameters, &operands.raw_gates, &gradients.gates, &recurrence.subtree_ends)?;
        let d_unnormed =
            self.to_unit_length.backward(parameters, &operands.unnormed, gradients.queries_and_keys)?;

        let mut d_convolved = convolved;
        backend.activate_backward(
            self.activation,
            &mut joined(backend, &[&d_unnormed, &gradients.values])?,
            &mut d_convolved,
        )?;
        let (weight, d_weight) = parameters.with_gradient_buffer(self.convolution)?;
        let d_qkv =
            backend.convolve_backward(&recurrence.taps, &d_convolved, &projected, weight, d_weight)?;
        let normed = normed.compute(parameters)?;
        self.projection.backward(parameters, &normed, &joined(backend, &[&d_qkv, &d_gates, &d_raw_gates])?)
    }

    fn gate_columns(&self) -> Range<usize> {
        self.kind.width()..self.kind.width() + self.kind.heads.value_width()
    }

    fn operands<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        projected: &B::Buffer,
        convolved: &B::Buffer,
    ) -> Result<Operands<B>> {
        let backend = &parameters.backend;
        let heads = self.kind.heads;
        let activated = backend.activate(self.activation, convolved)?;
        let unnormed = part(backend, &activated, 0..2 * heads.key_width())?;
        let raw_gates = part(backend, projected, self.gate_columns().end..backend.shape(projected).columns)?;
        Ok(Operands {
            queries_and_keys: self.to_unit_length.forward(parameters, &unnormed)?,
            values: part(backend, &activated, 2 * heads.key_width()..self.kind.width())?,
            gates: backend.delta_gates(heads, &raw_gates, parameters.weight(self.decay))?,
            unnormed,
            raw_gates,
        })
    }

    /// Adds to the decay's gradient, and returns that of `[b | a]`. A decay's gradient is a sum over a subtree whose terms
    /// nearly cancel, so these few numbers are worked out on the host, in float64.
    fn gates_backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        raw_gates: &B::Buffer,
        d_gates: &B::Buffer,
        subtree_ends: &[u32],
    ) -> Result<B::Buffer> {
        let backend = parameters.backend.clone();
        let heads = self.kind.heads.value;
        let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
        let raw = backend.download(raw_gates)?;
        let decay = backend.download(parameters.weight(self.decay))?;
        let mut gradient = backend.download(d_gates)?;
        let mut d_decay = vec![0.0; 2 * heads];
        for head in 0..heads {
            let rate = f64::from(decay[head]).exp();
            let mut sums_from = vec![0.0; subtree_ends.len() + 1];
            for (row, &end) in subtree_ends.iter().enumerate().rev() {
                let b = 2 * row * heads + head;
                let a = b + heads;
                sums_from[row] = sums_from[row + 1] + f64::from(gradient[a]);
                let d_softplus = -rate * (sums_from[row] - sums_from[end as usize]);
                let step = f64::from(raw[a] + decay[heads + head]);
                let beta = sigmoid(raw[b].into());
                gradient[b] *= (beta * (1.0 - beta)) as f32;
                gradient[a] = (d_softplus * sigmoid(step)) as f32;
                d_decay[head] += d_softplus * (step.max(0.0) + (-step.abs()).exp().ln_1p());
                d_decay[heads + head] += d_softplus * sigmoid(step);
            }
        }
        let d_decay = Vec::from_iter(d_decay.into_iter().map(|sum| sum as f32));
        parameters.add_to_bias_gradient(
            self.decay,
            &backend.upload(&d_decay, Shape::new(1, 2 * heads), DType::F32)?,
        )?;
        Ok(backend.upload(&gradient, backend.shape(d_gates), DType::F32)?)
    }
}
