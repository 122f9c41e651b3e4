//! One transformer layer, forward and backward.

use pistar_kernels::{Backend, Rotation, Shape};

use crate::Result;
use crate::blueprint::Layer;
use crate::transformer::Transformer;

/// What a layer's backward pass needs. Norms and activations are cheaper to compute again than to keep.
pub(crate) struct LayerTape<B: Backend> {
    pub input: B::Buffer,
    qkv: B::Buffer,
    attended: B::Buffer,
    middle: B::Buffer,
    up: B::Buffer,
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
        let backend = self.backend();
        let mut qkv = self.linear(&layer.qkv, &self.norm(&layer.attention_norm, &input)?, None)?;
        if let Some(angles) = placement.angles {
            backend.rotate(self.architecture.heads, angles, Rotation::Forward, &mut qkv)?;
        }
        let mut attended = attend(&qkv)?;

        let mut kept_input = None;
        if let Some(rows) = placement.keep {
            attended = backend.gather(&attended, rows)?;
            kept_input = Some(backend.gather(&input, rows)?);
        }
        let middle = self.linear(&layer.attention_output, &attended, kept_input.as_ref().or(Some(&input)))?;

        let up = self.linear(&layer.up, &self.norm(&layer.feed_forward_norm, &middle)?, None)?;
        let output =
            self.linear(&layer.down, &backend.activate(self.architecture.activation, &up)?, Some(&middle))?;
        Ok((output, LayerTape { input, qkv, attended, middle, up }))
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
        let LayerTape { input, qkv, attended, middle, mut up } = tape;

        let d_activated =
            self.linear_backward(&layer.down, &backend.activate(activation, &up)?, &d_stream)?;
        backend.activate_backward(activation, &d_activated, &mut up)?;
        let d_normed =
            self.linear_backward(&layer.up, &self.norm(&layer.feed_forward_norm, &middle)?, &up)?;
        self.norm_backward(&layer.feed_forward_norm, &middle, &d_normed, &mut d_stream)?;
        drop((d_activated, d_normed, up, middle));

        let mut d_attended = self.linear_backward(&layer.attention_output, &attended, &d_stream)?;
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
        let d_normed =
            self.linear_backward(&layer.qkv, &self.norm(&layer.attention_norm, &input)?, &d_qkv)?;
        self.norm_backward(&layer.attention_norm, &input, &d_normed, &mut d_stream)?;
        Ok(d_stream)
    }
}
