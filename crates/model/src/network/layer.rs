//! One layer: a mixer and a feed-forward block on the residual stream. The passes here are a decoder's.

use pistar_kernels::{Backend, Shape};

use super::feed_forward::{FeedForward, FeedForwardTape};
use super::input::LayerContext;
use super::linear::Linear;
use super::mixer::{Mixer, MixerTape};
use super::norm::{NormModule, PreNorm};
use super::output_projection::{OutputProjection, OutputTape};
use super::parameters::Parameters;
use crate::describe::architecture::{Architecture, Residual};
use crate::describe::tensor::stack;
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Layer {
    /// Its tensors follow one another from this one.
    pub first_tensor: TensorId,
    pub mixer_norm: NormModule,
    pub mixer: Mixer,
    pub mixer_output: OutputProjection,
    pub feed_forward_norm: NormModule,
    pub feed_forward: FeedForward,
    residual: Residual,
}

/// What a layer's backward pass needs from its forward pass.
pub(crate) struct LayerTape<B: Backend> {
    pub input: B::Buffer,
    mixer: MixerTape<B>,
    mixed: B::Buffer,
    /// Those rows of it that went on, unless all did.
    gathered_mixed: Option<B::Buffer>,
    mixer_output: OutputTape<B>,
    /// The stream that the feed-forward block read, unless that is `input`.
    feed_forward_input: Option<B::Buffer>,
    feed_forward: FeedForwardTape<B>,
}

impl Layer {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, index: usize) -> Self {
        let Architecture { names, hidden, biases, residual, .. } = *architecture;
        let layer = names.in_backbone(&format!("{}.{index}", names.layers));
        let norm = |tensors: &mut TensorList, module: &str| {
            NormModule::new(architecture, tensors, format!("{layer}.{module}"))
        };

        let first_tensor = tensors.next_id();
        let mixer_norm = norm(tensors, names.attention_norm);
        let mixer = Mixer::new(architecture, tensors, &layer);
        let output_stack = stack(&layer, &[names.attention_output], &[hidden]);
        let linear =
            Linear::new(architecture, tensors, &output_stack, mixer.width(), biases.attention_output);
        let mut mixer_output = OutputProjection { linear, norm: None };
        let feed_forward_norm = norm(tensors, names.feed_forward_norm);
        let mut feed_forward = FeedForward::new(architecture, tensors, &layer);
        if let Some([after_mixer, after_feed_forward]) = names.output_norms {
            mixer_output.norm = Some(norm(tensors, after_mixer));
            feed_forward.set_output_norm(norm(tensors, after_feed_forward));
        }
        Self { first_tensor, mixer_norm, mixer, mixer_output, feed_forward_norm, feed_forward, residual }
    }

    pub fn linear_modules(&self) -> Vec<&Linear> {
        let mut modules = self.mixer.linear_modules();
        modules.push(&self.mixer_output.linear);
        modules.extend(self.feed_forward.linear_modules());
        modules
    }

    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: B::Buffer,
        context: &LayerContext<B>,
        attend: impl FnOnce(&B::Buffer) -> Result<B::Buffer>,
    ) -> Result<(B::Buffer, LayerTape<B>)> {
        let normed = PreNorm { norm: &self.mixer_norm, stream: &input };
        let (mixed, mixer) = self.mixer.forward(parameters, normed, context.angles, attend)?;

        let gathered = |all| context.output_rows.map(|rows| parameters.backend.gather(all, rows)).transpose();
        let gathered_mixed = gathered(&mixed)?;
        let gathered_input = gathered(&input)?;
        let before_mixer = gathered_input.as_ref().unwrap_or(&input);
        let going_on = gathered_mixed.as_ref().unwrap_or(&mixed);
        let (after_mixer, mixer_output) = self.mixer_output.forward(parameters, going_on, before_mixer)?;

        let stream = match self.residual {
            Residual::Sequential => &after_mixer,
            Residual::Parallel => before_mixer,
        };
        let normed = PreNorm { norm: &self.feed_forward_norm, stream };
        let (output, feed_forward) = self.feed_forward.forward(parameters, normed, &after_mixer)?;

        let feed_forward_input = match self.residual {
            Residual::Sequential => Some(after_mixer),
            Residual::Parallel => gathered_input,
        };
        Ok((
            output,
            LayerTape { input, mixer, mixed, gathered_mixed, mixer_output, feed_forward_input, feed_forward },
        ))
    }

    /// Takes the gradient of the layer's output, and returns that of its input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: LayerTape<B>,
        context: &LayerContext<B>,
        tree: &B::Tree,
        mut d_stream: B::Buffer,
    ) -> Result<B::Buffer> {
        let stream = tape.feed_forward_input.as_ref().unwrap_or(&tape.input);
        let normed = PreNorm { norm: &self.feed_forward_norm, stream };
        let d_normed = self.feed_forward.backward(parameters, tape.feed_forward, normed, &d_stream)?;

        // With a parallel residual the feed-forward block never read the mixer's output, so its gradient joins
        // the stream only after the mixer has taken its own.
        if self.residual == Residual::Sequential {
            self.feed_forward_norm.backward(parameters, stream, &d_normed, &mut d_stream)?;
        }
        let went_on = tape.gathered_mixed.as_ref().unwrap_or(&tape.mixed);
        let mut d_mixed = self.mixer_output.backward(parameters, tape.mixer_output, went_on, &d_stream)?;
        if self.residual == Residual::Parallel {
            self.feed_forward_norm.backward(parameters, stream, &d_normed, &mut d_stream)?;
        }
        drop(d_normed);
        drop(tape.feed_forward_input);

        if let Some(rows) = context.output_rows {
            let backend = &parameters.backend;
            let all_rows = backend.shape(&tape.input).rows;
            d_mixed = gather_backward(backend, &d_mixed, rows, all_rows)?;
            d_stream = gather_backward(backend, &d_stream, rows, all_rows)?;
        }

        let normed = PreNorm { norm: &self.mixer_norm, stream: &tape.input };
        let d_normed = self.mixer.backward(
            parameters,
            tape.mixer,
            normed,
            context.angles,
            tree,
            [&tape.mixed, &d_mixed],
        )?;
        self.mixer_norm.backward(parameters, &tape.input, &d_normed, &mut d_stream)?;
        Ok(d_stream)
    }
}

/// The gradient of all the rows, from that of the ones that were gathered.
fn gather_backward<B: Backend>(
    backend: &B,
    d_gathered: &B::Buffer,
    rows: &B::Rows,
    all_rows: usize,
) -> Result<B::Buffer> {
    let mut d_all = backend.zeros(Shape::new(all_rows, backend.shape(d_gathered).columns))?;
    backend.scatter_add(d_gathered, rows, &mut d_all)?;
    Ok(d_all)
}
