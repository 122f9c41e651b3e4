//! One layer: a mixer and a feed-forward block on the residual stream. The passes here are a decoder's.

use pistar_kernels::Backend;

use super::buffers::{gather_backward, scaled};
use super::feed_forward::{FeedForward, FeedForwardTape};
use super::input::{Backward, Forward, Input};
use super::mixer::{Mixer, MixerTape};
use super::norm::{NormModule, PreNorm};
use super::output_projection::{OutputProjection, OutputTape};
use super::parameters::Parameters;
use super::per_layer_embedding::{PerLayerBlock, PerLayerTape};
use crate::describe::architecture::{Architecture, Residual};
use crate::describe::tensor::{Part, Tensor, TensorKind};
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
    per_layer: Option<PerLayerBlock>,
    /// Multiplies the stream at the layer's end.
    scale: Option<TensorId>,
    residual: Residual,
    is_last: bool,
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
    pub feed_forward: FeedForwardTape<B>,
    per_layer: Option<PerLayerTape<B>>,
}

impl Layer {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList, index: usize) -> Self {
        let Architecture { names, residual, .. } = *architecture;
        let within = |module: &str| format!("{}.{module}", names.layer(index));
        let norm = |tensors: &mut TensorList, module: Option<&str>| {
            NormModule::if_named(architecture, tensors, module.map(within))
        };

        let first_tensor = tensors.next_id();
        // An encoder's norm of its embedding stands in for the first of its norms before a block.
        let follows_a_norm =
            index == 0 && architecture.encoder.is_some() && residual != Residual::NormedAfter;
        let mixer_norm = norm(tensors, names.attention_norm.filter(|_| !follows_a_norm));
        let (mixer, linear) = Mixer::new(architecture, tensors, index);
        let mut mixer_output = OutputProjection { linear, norm: None };
        let feed_forward_norm = norm(tensors, names.feed_forward_norm);
        let mut feed_forward = FeedForward::new(architecture, tensors, index);
        if let Some([after_mixer, after_feed_forward]) = names.output_norms {
            mixer_output.norm = Some(norm(tensors, Some(after_mixer)));
            feed_forward.set_output_norm(norm(tensors, Some(after_feed_forward)));
        }
        let per_layer = PerLayerBlock::new(architecture, tensors, index);
        let constant =
            |name| Tensor::of_parts(TensorKind::Constant, vec![Part::new(within(name), vec![1])], 1);
        let scale = names.layer_scale.map(|name| tensors.add(constant(name)));
        let is_last = index + 1 == architecture.layers.len();
        Self {
            first_tensor,
            mixer_norm,
            mixer,
            mixer_output,
            feed_forward_norm,
            feed_forward,
            per_layer,
            scale,
            residual,
            is_last,
        }
    }

    /// The rows that go on after the mixer, unless all do.
    fn output_rows<'a, B: Backend>(&self, input: &'a Input<B>) -> Option<&'a B::Rows> {
        input.output_rows.as_ref().filter(|_| self.is_last)
    }

    fn scaled<B: Backend>(&self, parameters: &Parameters<B>, stream: B::Buffer) -> Result<B::Buffer> {
        scaled(&parameters.backend, stream, self.scale.map_or(1.0, |scale| parameters.constant(scale)))
    }

    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        input: B::Buffer,
        pass: &mut Forward<B>,
    ) -> Result<(B::Buffer, LayerTape<B>)> {
        let normed = PreNorm { norm: &self.mixer_norm, stream: &input };
        let (mixed, mixer) = self.mixer.forward(parameters, normed, pass)?;

        let output_rows = self.output_rows(pass.input);
        let gathered = |all| output_rows.map(|rows| parameters.backend.gather(all, rows)).transpose();
        let gathered_mixed = gathered(&mixed)?;
        let gathered_input = gathered(&input)?;
        let before_mixer = gathered_input.as_ref().unwrap_or(&input);
        let going_on = gathered_mixed.as_ref().unwrap_or(&mixed);
        let (after_mixer, mixer_output) = self.mixer_output.forward(parameters, going_on, before_mixer)?;

        let is_parallel = self.residual == Residual::Parallel;
        let stream = if is_parallel { before_mixer } else { &after_mixer };
        let normed = PreNorm { norm: &self.feed_forward_norm, stream };
        let (mut output, feed_forward) = self.feed_forward.forward(parameters, normed, &after_mixer)?;

        let feed_forward_input = if is_parallel { gathered_input } else { Some(after_mixer) };

        let mut per_layer = None;
        if let Some((block, embeddings)) = self.per_layer.as_ref().zip(pass.side.per_layer_embedding.as_ref())
        {
            let (sum, tape) = block.forward(parameters, output, embeddings, output_rows)?;
            output = sum;
            per_layer = Some(tape);
        }
        let tape = LayerTape {
            input,
            mixer,
            mixed,
            gathered_mixed,
            mixer_output,
            feed_forward_input,
            feed_forward,
            per_layer,
        };
        Ok((self.scaled(parameters, output)?, tape))
    }

    /// Takes the gradient of the layer's output, and returns that of its input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        tape: LayerTape<B>,
        pass: &mut Backward<B>,
        d_stream: B::Buffer,
    ) -> Result<B::Buffer> {
        let output_rows = self.output_rows(pass.input);
        let all_rows = parameters.backend.shape(&tape.input).rows;
        let mut d_stream = self.scaled(parameters, d_stream)?;
        if let Some((block, tape)) = self.per_layer.as_ref().zip(tape.per_layer) {
            block.backward(
                parameters,
                tape,
                (output_rows, all_rows),
                &mut d_stream,
                &mut pass.d_side.per_layer_embedding,
            )?;
        }

        let stream = tape.feed_forward_input.as_ref().unwrap_or(&tape.input);
        let normed = PreNorm { norm: &self.feed_forward_norm, stream };
        let d_normed = self.feed_forward.backward(
            parameters,
            tape.feed_forward,
            normed,
            pass.input.balance.as_ref(),
            &d_stream,
        )?;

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

        if let Some(rows) = output_rows {
            let backend = &parameters.backend;
            d_mixed = gather_backward(backend, &d_mixed, rows, all_rows)?;
            d_stream = gather_backward(backend, &d_stream, rows, all_rows)?;
        }

        let normed = PreNorm { norm: &self.mixer_norm, stream: &tape.input };
        let d_normed = self.mixer.backward(parameters, tape.mixer, normed, pass, (&tape.mixed, d_mixed))?;
        self.mixer_norm.backward(parameters, &tape.input, &d_normed, &mut d_stream)?;
        Ok(d_stream)
    }
}
