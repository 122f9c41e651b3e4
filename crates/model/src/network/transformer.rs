//! A decoder's backbone: tokens in, final hidden states out, and their gradient back to every weight.

use pistar_kernels::{Backend, profile};
use pistar_methods::Token;

use super::batch::{MicroBatch, Readout, Request};
use super::buffers::{scaled, scaled_factor};
use super::input::{Backward, Forward, Input, SideInputs};
use super::layer::LayerTape;
use super::layout::Layout;
use super::limits::Limits;
use super::parameters::Parameters;
use super::paths::{Mixing, Paths};
use super::routing::{Balance, auxiliary_loss};
use super::sharding::LayerwiseSum;
use crate::describe::architecture::Architecture;
use crate::error::{Error, Result};

pub(crate) struct Transformer<B: Backend> {
    pub architecture: Architecture,
    pub layout: Layout,
    pub parameters: Parameters<B>,
    pub limits: Limits,
    pub router_loss: RouterLoss,
}

/// The auxiliary loss that keeps experts' loads even.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RouterLoss {
    /// 0 turns it off.
    pub coefficient: f64,
    /// In the latest pass that learnt it, before the coefficient.
    pub value: Option<f64>,
}

/// What the forward pass saves for one layer's backward pass.
enum Saved<B: Backend> {
    Tape(LayerTape<B>),
    /// With gradient checkpointing, the layer runs again from its input.
    Input(B::Buffer),
}

impl<B: Backend> Transformer<B> {
    pub fn new(
        architecture: &Architecture,
        layout: Layout,
        parameters: Parameters<B>,
        limits: Limits,
    ) -> Self {
        Self {
            architecture: architecture.clone(),
            layout,
            parameters,
            limits,
            router_loss: RouterLoss::default(),
        }
    }

    pub fn backend(&self) -> &B {
        &self.parameters.backend
    }

    /// Calls `visit` with each micro-batch's readouts and final hidden states.
    pub fn infer(
        &self,
        request: Request,
        mut visit: impl FnMut(&[Readout], &B::Buffer) -> Result<()>,
    ) -> Result<()> {
        self.check_request(request)?;
        for batch in request.micro_batches(self.limits.token_budget) {
            visit(&batch.readouts, &self.hidden_states(&batch)?)?;
        }
        Ok(())
    }

    /// Runs each micro-batch forward and backward. In between, `head` gets the final hidden states and adds to
    /// their gradient. All ranks must call it, even those with no sequences.
    pub fn learn(
        &mut self,
        request: Request,
        mut head: impl FnMut(&mut Self, &MicroBatch, &B::Buffer, &mut B::Buffer) -> Result<()>,
    ) -> Result<()> {
        let _timer = profile::phase("forward and backward");
        if self.parameters.is_frozen() {
            return Err(Error::Frozen);
        }
        self.check_request(request)?;
        let mut batches = Vec::from_iter(request.micro_batches(self.limits.token_budget));
        let balancing = self.measure_router_loss(&mut batches)?;
        let passes = self.parameters.passes_to_sum(batches.len())?;
        for batch in &batches {
            let (mut input, paths) = self.prepare(batch)?;
            input.balance = balancing
                .clone()
                .map(|derivatives| Balance { derivatives, multiplicities: batch.multiplicities() });
            let mut saved = Vec::new();
            let (output, side) = self.layers_forward(&input, &mut &paths, |layer, tape| {
                if layer >= self.layout.frozen_layers {
                    let keeps_only_input = self.limits.gradient_checkpointing;
                    saved.push(if keeps_only_input { Saved::Input(tape.input) } else { Saved::Tape(tape) });
                }
            })?;
            let hidden = self.layout.final_norm.forward(&self.parameters, &output, None)?;

            let shape = self.backend().shape(&output);
            let mut d_hidden = self.backend().zeros(shape)?;
            let mut d_output = self.backend().zeros(shape)?;
            head(self, batch, &hidden, &mut d_hidden)?;
            self.layout.final_norm.backward(&mut self.parameters, &output, &d_hidden, &mut d_output)?;
            self.layers_backward(&input, &paths, (saved, side), d_output)?;
        }
        (batches.len()..passes).try_for_each(|_| self.sum_without_a_pass())
    }

    /// If the routers' auxiliary loss is learnt, its derivative for a token's probability of each expert. That depends on
    /// the experts' loads in the whole step, so it takes a forward pass of its own.
    fn measure_router_loss(&mut self, batches: &mut [MicroBatch]) -> Result<Option<Vec<f32>>> {
        let coefficient = self.router_loss.coefficient;
        let experts = self.architecture.layers.iter().find_map(|layer| layer.experts());
        let Some(experts) = experts.filter(|_| coefficient != 0.0) else { return Ok(None) };
        let mut totals = vec![0.0; 2 * experts.count];
        for batch in batches {
            batch.read_all_nodes();
            let (input, paths) = self.prepare(batch)?;
            let multiplicities = batch.multiplicities();
            self.layers_forward(&input, &mut &paths, |_, tape| {
                if let Some(routing) = tape.feed_forward.routing() {
                    routing.add_to_totals(&multiplicities, &mut totals);
                }
            })?;
        }
        let (value, derivatives) = auxiliary_loss(&self.parameters.sum_over_ranks(totals)?);
        self.router_loss.value = Some(value);
        Ok(Some(derivatives.into_iter().map(|derivative| (coefficient * derivative) as f32).collect()))
    }

    /// Takes part in the sums of a backward pass that only other ranks make.
    fn sum_without_a_pass(&mut self) -> Result<()> {
        let mut sum = LayerwiseSum::new(&self.parameters);
        for layer in self.layout.layers.iter().rev() {
            sum.advance_to(layer.first_tensor, &mut self.parameters)?;
        }
        sum.finish(&mut self.parameters)
    }

    pub fn hidden_states(&self, batch: &MicroBatch) -> Result<B::Buffer> {
        let (input, paths) = self.prepare(batch)?;
        self.forward(&input, &mut &paths)
    }

    /// The final hidden states.
    pub fn forward(&self, input: &Input<B>, mixing: &mut dyn Mixing<B>) -> Result<B::Buffer> {
        let (output, _) = self.layers_forward(input, mixing, |_, _| ())?;
        self.layout.final_norm.forward(&self.parameters, &output, None)
    }

    /// The head's outputs, without any bias.
    pub fn logits(&self, hidden: &B::Buffer) -> Result<B::Buffer> {
        let scaled = self.scaled_for_head(hidden)?;
        let hidden = scaled.as_ref().unwrap_or(hidden);
        let mut logits = self.backend().logits(hidden, self.parameters.weight(self.layout.head.weight))?;
        if let Some(rows) = &self.layout.adapted_head_rows {
            rows.project(&self.parameters, hidden, &mut logits)?;
        }
        if let Some(limit) = self.layout.logits.cap {
            self.backend().soft_cap(limit, &mut logits)?;
        }
        Ok(logits)
    }

    /// Adds to the head's gradient, and returns that of `hidden`. `d_logits` is that of the logits before any cap.
    pub fn logits_backward(&mut self, hidden: &B::Buffer, d_logits: &B::Buffer) -> Result<B::Buffer> {
        let scaled_hidden = self.scaled_for_head(hidden)?;
        let hidden = scaled_hidden.as_ref().unwrap_or(hidden);
        let mut d_hidden = self.layout.head.backward(&mut self.parameters, hidden, d_logits)?;
        if let Some(rows) = &self.layout.adapted_head_rows {
            rows.project_backward(&mut self.parameters, hidden, d_logits, &mut d_hidden)?;
        }
        scaled(self.backend(), d_hidden, self.layout.logits.scale)
    }

    /// The logits' scale goes here, where there are far fewer values.
    fn scaled_for_head(&self, hidden: &B::Buffer) -> Result<Option<B::Buffer>> {
        let scale = self.layout.logits.scale;
        (scale != 1.0).then(|| scaled_factor(self.backend(), hidden, scale)).transpose()
    }

    /// `output_rows` are the tokens whose final hidden states are wanted.
    pub fn input(&self, tokens: &[Token], positions: &[u32], output_rows: &[u32]) -> Result<Input<B>> {
        Input::new(self.backend(), &self.architecture, tokens, positions, output_rows)
    }

    pub fn check_request(&self, request: Request) -> Result<()> {
        for sequence in request.sequences {
            self.check_tokens(sequence.tokens(), 0)?;
        }
        Ok(())
    }

    /// Checks that the model knows the tokens, and has `room` for more after them.
    pub fn check_tokens(&self, tokens: &[Token], room: usize) -> Result<()> {
        let Architecture { vocabulary, context, .. } = self.architecture;
        let length = tokens.len() + room;
        match tokens.iter().max() {
            None => Err(Error::EmptySequence),
            Some(&token) if token as usize >= vocabulary => Err(Error::UnknownToken { token, vocabulary }),
            _ if length > context => Err(Error::TooLong { length, context }),
            _ => Ok(()),
        }
    }

    fn prepare(&self, batch: &MicroBatch) -> Result<(Input<B>, Paths<B>)> {
        let input = self.input(&batch.tree.tokens, &batch.tree.depths, &batch.output_nodes)?;
        Ok((input, Paths::new(self.backend(), &self.architecture, &batch.tree.subtree_ends, &[])?))
    }

    fn layers_forward(
        &self,
        input: &Input<B>,
        mixing: &mut dyn Mixing<B>,
        mut save: impl FnMut(usize, LayerTape<B>),
    ) -> Result<(B::Buffer, SideInputs<B>)> {
        let mut stream = self.layout.embedding.forward(&self.parameters, input)?;
        let mut side = self.layout.embedding.side_inputs(&self.parameters, input, &stream)?;
        for (index, layer) in self.layout.layers.iter().enumerate() {
            let (output, tape) =
                layer.forward(&self.parameters, stream, &mut Forward { input, mixing, side: &mut side })?;
            stream = output;
            save(index, tape);
        }
        Ok((stream, side))
    }

    fn layers_backward(
        &mut self,
        input: &Input<B>,
        mut paths: &Paths<B>,
        (saved, mut side): (Vec<Saved<B>>, SideInputs<B>),
        mut d_stream: B::Buffer,
    ) -> Result<()> {
        let mut sum = LayerwiseSum::new(&self.parameters);
        let mut d_side = SideInputs::default();
        for (layer, saved) in self.layout.layers[self.layout.frozen_layers..].iter().zip(saved).rev() {
            let tape = match saved {
                Saved::Tape(tape) => tape,
                Saved::Input(stream) => {
                    layer
                        .forward(
                            &self.parameters,
                            stream,
                            &mut Forward { input, mixing: &mut paths, side: &mut side },
                        )?
                        .1
                }
            };
            let pass = &mut Backward { input, paths, d_side: &mut d_side };
            d_stream = layer.backward(&mut self.parameters, tape, pass, d_stream)?;
            sum.advance_to(layer.first_tensor, &mut self.parameters)?;
        }
        if self.layout.frozen_layers == 0 {
            self.layout.embedding.backward(&mut self.parameters, input, d_stream, d_side)?;
        }
        sum.finish(&mut self.parameters)
    }
}
