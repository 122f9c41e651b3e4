//! The operations that a model asks of a device.

use std::ops::Range;

use crate::profile::MemoryUse;
use crate::{
    Activation, AdamW, DType, DeltaGradients, DeltaHeads, DeltaInput, DeltaOutput, Distances, Draw, Heads,
    Norm, Pick, PickScore, Reach, Result, Rotation, Sampled, Segments, Shape, Slowdown, Source, Storage,
    Truncation,
};

/// A device, and a layer's worth of work at a time on it.
///
/// Buffers are opaque: model code never indexes one, and only a few numbers for each token come back to
/// the host. A buffer's memory is reused once it is dropped. Operands whose shapes don't fit together are a
/// fault in the caller, and panic. Sums run in a fixed order, so equal calls give equal bytes.
pub trait Backend: Clone + Send + Sync + 'static {
    type Buffer: Send + Sync;
    /// A list of row numbers.
    type Rows: Send + Sync;
    /// Which tokens of a prefix tree see which.
    type Tree: Send + Sync;
    /// For each token being decoded, the rows of a key-value cache that it sees.
    type Contexts: Send + Sync;

    /// The type of the buffers that `columns` makes, which products read as they are.
    fn operand_type(&self) -> DType {
        DType::F32
    }

    /// `None` where the memory is the process's own, which the system counts.
    fn memory_use(&self) -> Option<MemoryUse> {
        None
    }

    /// Says how many bytes the buffers will come to, so that a GPU can take them in one piece.
    fn expect_memory(&self, _bytes: usize) -> Result<()> {
        Ok(())
    }

    /// Those that have been met since the last call.
    fn take_slowdowns(&self) -> Vec<Slowdown> {
        Vec::new()
    }

    fn zeros(&self, shape: Shape) -> Result<Self::Buffer>;

    /// A buffer of unspecified values, for rows that will be written before they are read.
    fn reserve(&self, shape: Shape) -> Result<Self::Buffer>;

    /// A buffer that holds `values`. `dtype` is a type that represents them exactly, and in which the back
    /// end may therefore keep them. Only weights that are never updated may be narrower than float32.
    fn upload(&self, values: &[f32], shape: Shape, dtype: DType) -> Result<Self::Buffer>;

    /// A weight that is never updated.
    fn upload_frozen(&self, source: Source, shape: Shape, storage: Storage) -> Result<Self::Buffer>;

    fn download(&self, buffer: &Self::Buffer) -> Result<Vec<f32>>;

    fn shape(&self, buffer: &Self::Buffer) -> Shape;

    fn dtype(&self, buffer: &Self::Buffer) -> DType;

    fn rows(&self, rows: &[u32]) -> Result<Self::Rows>;

    /// Tokens are in depth-first order, and k is q or its ancestor exactly when `k <= q < subtree_ends[k]`.
    fn tree(&self, subtree_ends: &[u32], reach: Reach) -> Result<Self::Tree>;

    /// Begins a step of decoding, which `sample` ends.
    fn contexts(&self, slots: &[&[u32]]) -> Result<Self::Contexts>;

    /// The given rows of `source`, in the order given.
    fn gather(&self, source: &Self::Buffer, rows: &Self::Rows) -> Result<Self::Buffer>;

    /// `target[rows[i]] += source[i]`: the gradient of `gather`.
    fn scatter_add(&self, source: &Self::Buffer, rows: &Self::Rows, target: &mut Self::Buffer) -> Result<()>;

    /// `target[to[i]] = source[from[i]]`, as far as the target's columns reach.
    fn copy_rows(
        &self,
        source: &Self::Buffer,
        from_and_to: [&Self::Rows; 2],
        target: &mut Self::Buffer,
    ) -> Result<()>;

    /// Multiplies each row by its factor.
    fn scale_rows(&self, factors: &[f32], target: &mut Self::Buffer) -> Result<()>;

    /// The dot product of each row of `a` with that of `b`.
    fn row_dots(&self, a: &Self::Buffer, b: &Self::Buffer) -> Result<Vec<f32>>;

    /// `factor` times some columns of `source`.
    fn columns(&self, source: &Self::Buffer, factor: f32, columns: Range<usize>) -> Result<Self::Buffer>;

    /// Adds `factor · source` to the columns of `target` from `first_column` on.
    fn add(
        &self,
        source: &Self::Buffer,
        factor: f32,
        first_column: usize,
        target: &mut Self::Buffer,
    ) -> Result<()>;

    /// Adds the sum of all rows to the one row of `target`: the gradient of a bias.
    fn add_row_sum(&self, source: &Self::Buffer, target: &mut Self::Buffer) -> Result<()>;

    /// `input · weightᵀ + bias + residual`.
    fn linear(
        &self,
        input: &Self::Buffer,
        weight: &Self::Buffer,
        bias: Option<&Self::Buffer>,
        residual: Option<&Self::Buffer>,
    ) -> Result<Self::Buffer>;

    /// `input · weightᵀ` in float32, whatever the back end computes in: bfloat16 would round a logit of 20 to
    /// the nearest eighth.
    fn logits(&self, input: &Self::Buffer, weight: &Self::Buffer) -> Result<Self::Buffer> {
        self.linear(input, weight, None, None)
    }

    /// `d_output · weight`.
    fn linear_input_gradient(&self, d_output: &Self::Buffer, weight: &Self::Buffer) -> Result<Self::Buffer>;

    /// Adds `d_outputᵀ · input` to `d_weight`. `None` stands for zeros, and saves a pass over them.
    fn linear_weight_gradient(
        &self,
        d_output: &Self::Buffer,
        input: &Self::Buffer,
        d_weight: &mut Option<Self::Buffer>,
    ) -> Result<()>;

    // An adapter works on some of a layer's outputs, and its products are so thin that their time goes on memory. A
    // back end can spare these four the passes that copy and add.

    /// Adds `input · weightᵀ` to the columns of `target` from `first_column` on.
    fn add_linear(
        &self,
        input: &Self::Buffer,
        weight: &Self::Buffer,
        first_column: usize,
        target: &mut Self::Buffer,
    ) -> Result<()> {
        self.add(&self.linear(input, weight, None, None)?, 1.0, first_column, target)
    }

    /// Adds `d_output · weight` to `d_input`.
    fn add_input_gradient(
        &self,
        d_output: &Self::Buffer,
        weight: &Self::Buffer,
        d_input: &mut Self::Buffer,
    ) -> Result<()> {
        self.add(&self.linear_input_gradient(d_output, weight)?, 1.0, 0, d_input)
    }

    /// `linear_input_gradient` of some columns of `d_output`.
    fn columns_input_gradient(
        &self,
        d_output: &Self::Buffer,
        columns: Range<usize>,
        weight: &Self::Buffer,
    ) -> Result<Self::Buffer> {
        self.linear_input_gradient(&self.columns(d_output, 1.0, columns)?, weight)
    }

    /// `linear_weight_gradient` of some columns of `d_output`.
    fn columns_weight_gradient(
        &self,
        d_output: &Self::Buffer,
        columns: Range<usize>,
        input: &Self::Buffer,
        d_weight: &mut Option<Self::Buffer>,
    ) -> Result<()> {
        self.linear_weight_gradient(&self.columns(d_output, 1.0, columns)?, input, d_weight)
    }

    /// `linear` with a matrix for each group of rows. `groups` has their numbers of rows, and `weight` has the matrices,
    /// one above another.
    fn grouped_linear(
        &self,
        groups: &[usize],
        input: &Self::Buffer,
        weight: &Self::Buffer,
    ) -> Result<Self::Buffer>;

    fn grouped_input_gradient(
        &self,
        groups: &[usize],
        d_output: &Self::Buffer,
        weight: &Self::Buffer,
    ) -> Result<Self::Buffer>;

    /// Adds to `d_weight`.
    fn grouped_weight_gradient(
        &self,
        groups: &[usize],
        d_output: &Self::Buffer,
        input: &Self::Buffer,
        d_weight: &mut Self::Buffer,
    ) -> Result<()>;

    /// `normalised input · weight + bias + residual`.
    fn norm(
        &self,
        norm: Norm,
        input: &Self::Buffer,
        weight: &Self::Buffer,
        bias: Option<&Self::Buffer>,
        residual: Option<&Self::Buffer>,
    ) -> Result<Self::Buffer>;

    /// Adds the gradients of the input and the weight to `d_input` and `d_weight`.
    fn norm_backward(
        &self,
        norm: Norm,
        d_output: &Self::Buffer,
        input: &Self::Buffer,
        weight: &Self::Buffer,
        d_input: &mut Self::Buffer,
        d_weight: Option<&mut Self::Buffer>,
    ) -> Result<()>;

    /// `qkv` with an RMS norm on each query and key. `weight` is one head's worth for queries, then one for
    /// keys if there are any.
    fn norm_heads(
        &self,
        norm: Norm,
        heads: Heads,
        qkv: &Self::Buffer,
        weight: &Self::Buffer,
    ) -> Result<Self::Buffer>;

    /// Replaces the output's gradient with that of `qkv`, and adds the weight's to `d_weight`.
    fn norm_heads_backward(
        &self,
        norm: Norm,
        heads: Heads,
        qkv: &Self::Buffer,
        weight: &Self::Buffer,
        gradient: &mut Self::Buffer,
        d_weight: Option<&mut Self::Buffer>,
    ) -> Result<()>;

    fn activate(&self, activation: Activation, input: &Self::Buffer) -> Result<Self::Buffer>;

    /// Replaces `input` with its gradient, and `d_output` with the output, which then need not have been kept.
    fn activate_backward(
        &self,
        activation: Activation,
        d_output: &mut Self::Buffer,
        input: &mut Self::Buffer,
    ) -> Result<()>;

    /// Replaces each logit x with `limit · tanh(x / limit)`.
    fn soft_cap(&self, limit: f32, logits: &mut Self::Buffer) -> Result<()>;

    /// Replaces the gradient of the capped logits with that of the logits before.
    fn soft_cap_backward(&self, limit: f32, capped: &Self::Buffer, gradient: &mut Self::Buffer)
    -> Result<()>;

    /// A row of `[cosines | sines]` of position × frequency for each position, times `amplitude`.
    fn rotary_angles(
        &self,
        positions: &Self::Rows,
        frequencies: &[f32],
        amplitude: f32,
    ) -> Result<Self::Buffer>;

    /// Rotates the start of each query and key in place, as far as a row of `angles` reaches, pairing the first
    /// half of that with the second.
    fn rotate(
        &self,
        heads: Heads,
        angles: &Self::Buffer,
        rotation: Rotation,
        qkv: &mut Self::Buffer,
    ) -> Result<()>;

    fn attention(&self, heads: Heads, tree: &Self::Tree, qkv: &Self::Buffer) -> Result<Self::Buffer>;

    /// The gradient of `qkv`. `output` must be the buffer that `attention` made of it.
    fn attention_backward(
        &self,
        heads: Heads,
        tree: &Self::Tree,
        d_output: &Self::Buffer,
        qkv: &Self::Buffer,
        output: &Self::Buffer,
    ) -> Result<Self::Buffer>;

    /// Writes each token's `[keys | values]` to its row of `cache`.
    fn store_keys_and_values(
        &self,
        heads: Heads,
        qkv: &Self::Buffer,
        slots: &Self::Rows,
        cache: &mut Self::Buffer,
    ) -> Result<()>;

    /// Attention of each token's queries over its context's rows of `cache`.
    fn cached_attention(
        &self,
        heads: Heads,
        contexts: &Self::Contexts,
        qkv: &Self::Buffer,
        cache: &Self::Buffer,
    ) -> Result<Self::Buffer>;

    /// Attention within whole texts, with each score as `q·k + q·k' + k·q'`. The primed vectors are those of the row of
    /// `positions`, which is laid out as `qkv` is, for the tokens' distance.
    fn relative_attention(
        &self,
        heads: Heads,
        distances: Distances,
        qkv: &Self::Buffer,
        positions: &Self::Buffer,
    ) -> Result<Self::Buffer>;

    /// Convolves each of the first columns of `input`. `taps` has a run of `Tap`s for each row, and `weight` is one row,
    /// with all columns' weights for one tap after another.
    fn convolve(
        &self,
        taps: &Self::Rows,
        input: &Self::Buffer,
        history: Option<&Self::Buffer>,
        weight: &Self::Buffer,
    ) -> Result<Self::Buffer>;

    /// Returns the gradient of the convolved columns, and adds the weight's to `d_weight`.
    fn convolve_backward(
        &self,
        taps: &Self::Rows,
        d_output: &Self::Buffer,
        input: &Self::Buffer,
        weight: &Self::Buffer,
        d_weight: Option<&mut Self::Buffer>,
    ) -> Result<Self::Buffer>;

    /// From rows of `[b | a]` and one of `[log rate | bias]` to `[σ(b) | exp(−rate · softplus(a + bias))]`, in float32.
    fn delta_gates(
        &self,
        heads: DeltaHeads,
        input: &Self::Buffer,
        parameters: &Self::Buffer,
    ) -> Result<Self::Buffer>;

    /// `states` has a float32 row for each of the segments' states, in a layout of the back end's own.
    fn delta_rule(
        &self,
        input: &DeltaInput<Self::Buffer>,
        segments: &Segments,
        states: &mut Self::Buffer,
    ) -> Result<DeltaOutput<Self::Buffer>>;

    fn delta_rule_backward(
        &self,
        input: &DeltaInput<Self::Buffer>,
        segments: &Segments,
        errors: &Self::Buffer,
        d_output: &Self::Buffer,
    ) -> Result<DeltaGradients<Self::Buffer>>;

    /// Scores the picked tokens at `temperature`, and replaces logits with what `softmax_backward` needs.
    fn softmax(&self, temperature: f64, picks: &[Pick], logits: &mut Self::Buffer) -> Result<Vec<PickScore>>;

    /// Replaces what `softmax` left with the logits' gradient, given the derivative for each pick's
    /// log-probability.
    fn softmax_backward(
        &self,
        temperature: f64,
        picks: &[Pick],
        derivatives: &[f64],
        probabilities: &mut Self::Buffer,
    ) -> Result<()>;

    /// Returns each row's KL(student ‖ teacher), and replaces the student's logits with the gradient of
    /// Σ weight · KL.
    fn kl_divergence(
        &self,
        temperature: f64,
        weights: &[f64],
        teacher_logits: &Self::Buffer,
        logits: &mut Self::Buffer,
    ) -> Result<Vec<f64>>;

    /// For each draw, the token at which the row's cumulative probability passes the draw's number.
    fn sample(
        &self,
        temperature: f64,
        truncation: Truncation,
        draws: &[Draw],
        logits: Self::Buffer,
    ) -> Result<Vec<Sampled>>;

    fn sum_of_squares(&self, buffers: &[&Self::Buffer]) -> Result<f64>;

    /// One update, as PyTorch makes it. `moments` are the first and the second.
    fn adamw(
        &self,
        update: AdamW,
        gradient: &Self::Buffer,
        moments: &mut [Self::Buffer; 2],
        weight: &mut Self::Buffer,
    ) -> Result<()>;
}
