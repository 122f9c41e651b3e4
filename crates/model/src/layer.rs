//! One layer of a decoder, forward and backward.

use pistar_kernels::{Backend, Rotation, Shape};

use crate::Result;
use crate::architecture::Wiring;
use crate::blueprint::{Layer, Module};
use crate::transformer::Transformer;

/// What a layer's backward pass needs. Norms and activations are cheaper to compute again than to keep.
pub(crate) struct LayerTape<B: Backend> {
    pub input: B::Buffer,
    /// Where heads have norms, what went into them.
    raw_qkv: Option<B::Buffer>,
    qkv: B::Buffer,
    attended: B::Buffer,
    /// What the feed-forward block read, unless that is `input`.
    middle: Option<B::Buffer>,
    up: B::Buffer,
    /// Where the two blocks' outputs have norms, what went into them.
    raw_outputs: [Option<B::Buffer>; 2],
}

/// What a layer needs to know of the tokens.
pub(crate) struct Placement<'a, B: Backend> {
    pub angles: Option<&'a B::Buffer>,
    /// In the last layer, the only rows that anything reads. The others are needed as keys and values only.
    pub keep: Option<&'a B::Rows>,
}

impl<B: Backend> Transformer<B> {
    pub fn layer_forward(
        &self,
        layer: &Layer,
        input: B::Buffer,
        placement: Placement<B>,
        attend: impl FnOnce(&B::Buffer) -> Result<B::Buffer>,
    ) -> Result<(B::Buffer, LayerTape<B>)> {
        let (backend, heads) = (self.backend(), self.architecture.heads);
        let mut qkv = self.linear(&layer.qkv, &self.norm(&layer.attention_norm, &input)?, None)?;
        let mut raw_qkv = None;
        if let Some(gains) = layer.head_gains {
            let normed =
                backend.norm_heads(self.architecture.norm, heads, &qkv, self.parameters.weight(gains))?;
            raw_qkv = Some(std::mem::replace(&mut qkv, normed));
        }
        if let Some(angles) = placement.angles {
            backend.rotate(heads, angles, Rotation::Forward, &mut qkv)?;
        }
        let mut attended = attend(&qkv)?;

        let mut kept_input = None;
        if let Some(rows) = placement.keep {
            attended = backend.gather(&attended, rows)?;
            kept_input = Some(backend.gather(&input, rows)?);
        }
        let stream = kept_input.as_ref().unwrap_or(&input);
        let (sum, raw_attention) =
            self.block_end(&layer.attention_output, &layer.output_norms[0], &attended, stream)?;

        let in_turn = self.architecture.wiring == Wiring::InTurn;
        let up = self.linear(
            &layer.up,
            &self.norm(&layer.feed_forward_norm, if in_turn { &sum } else { stream })?,
            None,
        )?;
        let activated = backend.activate(self.architecture.activation, &up)?;
        let (output, raw_down) = self.block_end(&layer.down, &layer.output_norms[1], &activated, &sum)?;
        let middle = if in_turn { Some(sum) } else { kept_input };
        Ok((
            output,
            LayerTape { input, raw_qkv, qkv, attended, middle, up, raw_outputs: [raw_attention, raw_down] },
        ))
    }

    /// Takes the gradient of the layer's output, and returns that of its input.
    pub fn layer_backward(
        &mut self,
        layer: &Layer,
        tape: LayerTape<B>,
        placement: Placement<B>,
        tree: &B::Tree,
        mut d_stream: B::Buffer,
    ) -> Result<B::Buffer> {
        let (backend, heads, activation) =
            (self.backend().clone(), self.architecture.heads, self.architecture.activation);
        let LayerTape {
            input,
            raw_qkv,
            qkv,
            attended,
            middle,
            mut up,
            raw_outputs: [raw_attention, raw_down],
        } = tape;
        let [after_attention, after_down] = layer.output_norms.each_ref().map(Option::as_ref);

        let activated = backend.activate(activation, &up)?;
        let d_activated =
            self.block_end_backward(&layer.down, after_down.zip(raw_down), &activated, &d_stream)?;
        backend.activate_backward(activation, &d_activated, &mut up)?;
        drop((activated, d_activated));
        let read = middle.as_ref().unwrap_or(&input);
        let d_normed = self.linear_backward(&layer.up, &self.norm(&layer.feed_forward_norm, read)?, &up)?;

        // Side by side, the feed-forward block never read attention's output, so none of its gradient goes there.
        let in_turn = self.architecture.wiring == Wiring::InTurn;
        if in_turn {
            self.norm_backward(&layer.feed_forward_norm, read, &d_normed, &mut d_stream)?;
        }
        let mut d_attended = self.block_end_backward(
            &layer.attention_output,
            after_attention.zip(raw_attention),
            &attended,
            &d_stream,
        )?;
        if !in_turn {
            self.norm_backward(&layer.feed_forward_norm, read, &d_normed, &mut d_stream)?;
        }
        drop((d_normed, up, middle));

        if let Some(rows) = placement.keep {
            for gradient in [&mut d_attended, &mut d_stream] {
                let mut all =
                    backend.zeros(Shape::new(backend.shape(&input).rows, backend.shape(gradient).columns))?;
                backend.scatter_add(gradient, rows, &mut all)?;
                *gradient = all;
            }
        }

        let mut d_qkv = backend.attention_backward(heads, tree, &d_attended, &qkv)?;
        if let Some(angles) = placement.angles {
            backend.rotate(heads, angles, Rotation::Backward, &mut d_qkv)?;
        }
        if let Some((gains, raw_qkv)) = layer.head_gains.zip(raw_qkv) {
            let (gains, d_gains) = self.parameters.with_sum(gains)?;
            backend.norm_heads_backward(
                self.architecture.norm,
                heads,
                &raw_qkv,
                gains,
                &mut d_qkv,
                d_gains,
            )?;
        }
        let d_normed =
            self.linear_backward(&layer.qkv, &self.norm(&layer.attention_norm, &input)?, &d_qkv)?;
        self.norm_backward(&layer.attention_norm, &input, &d_normed, &mut d_stream)?;
        Ok(d_stream)
    }

    /// The stream with a block's output added, and what went into that output's norm, if it has one.
    fn block_end(
        &self,
        projection: &Module,
        norm: &Option<Module>,
        input: &B::Buffer,
        stream: &B::Buffer,
    ) -> Result<(B::Buffer, Option<B::Buffer>)> {
        let Some(norm) = norm else { return Ok((self.linear(projection, input, Some(stream))?, None)) };
        let raw = self.linear(projection, input, None)?;
        Ok((self.norm_onto(norm, &raw, Some(stream))?, Some(raw)))
    }

    /// Returns the gradient of `input`.
    fn block_end_backward(
        &mut self,
        projection: &Module,
        norm: Option<(&Module, B::Buffer)>,
        input: &B::Buffer,
        d_stream: &B::Buffer,
    ) -> Result<B::Buffer> {
        let Some((norm, raw)) = norm else { return self.linear_backward(projection, input, d_stream) };
        let mut d_raw = self.backend().zeros(self.backend().shape(&raw))?;
        self.norm_backward(norm, &raw, d_stream, &mut d_raw)?;
        self.linear_backward(projection, input, &d_raw)
    }
}
