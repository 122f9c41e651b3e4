//! A decoder's backbone: tokens in, final hidden states out, and their gradient back to every weight.

use pistar_kernels::{Backend, profile};
use pistar_methods::Token;

use super::batch::{MicroBatch, Readout, Request};
use super::input::Input;
use super::layer::LayerTape;
use super::layout::Layout;
use super::limits::Limits;
use super::parameters::Parameters;
use super::sharding::LayerwiseSum;
use crate::describe::architecture::Architecture;
use crate::error::{Error, Result};

pub(crate) struct Transformer<B: Backend> {
    pub architecture: Architecture,
    pub layout: Layout,
    pub parameters: Parameters<B>,
    pub limits: Limits,
}

/// What the forward pass saves for one layer's backward pass.
enum Saved<B: Backend> {
    Tape(LayerTape<B>),
    /// With gradient checkpointing, the layer runs again from its input.
    Input(B::Buffer),
}

impl<B: Backend> Transformer<B> {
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
        let batches = Vec::from_iter(request.micro_batches(self.limits.token_budget));
        let passes = self.parameters.passes_to_sum(batches.len())?;
        for batch in &batches {
            let (input, trees) = self.prepare(batch)?;
            let mut saved = Vec::new();
            let output = self.layers_forward(&input, self.attention_over(&trees), |tape| {
                if self.limits.gradient_checkpointing {
                    saved.push(Saved::Input(tape.input));
                } else {
                    saved.push(Saved::Tape(tape));
                }
            })?;
            let hidden = self.layout.final_norm.forward(&self.parameters, &output, None)?;

            let shape = self.backend().shape(&output);
            let mut d_hidden = self.backend().zeros(shape)?;
            let mut d_output = self.backend().zeros(shape)?;
            head(self, batch, &hidden, &mut d_hidden)?;
            self.layout.final_norm.backward(&mut self.parameters, &output, &d_hidden, &mut d_output)?;
            self.layers_backward(&input, &trees, saved, d_output)?;
        }
        (batches.len()..passes).try_for_each(|_| self.sum_without_a_pass())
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
        let (input, trees) = self.prepare(batch)?;
        self.forward(&input, self.attention_over(&trees))
    }

    /// The final hidden states, with `attend` giving a layer's attention from its number and its `qkv`.
    pub fn forward(
        &self,
        input: &Input<B>,
        attend: impl FnMut(usize, &B::Buffer) -> Result<B::Buffer>,
    ) -> Result<B::Buffer> {
        let output = self.layers_forward(input, attend, drop)?;
        self.layout.final_norm.forward(&self.parameters, &output, None)
    }

    /// The head's outputs, without any bias.
    pub fn logits(&self, hidden: &B::Buffer) -> Result<B::Buffer> {
        let mut logits = self.backend().logits(hidden, self.parameters.weight(self.layout.head.weight))?;
        if let Some(rows) = &self.layout.adapted_head_rows {
            rows.project(&self.parameters, hidden, &mut logits)?;
        }
        Ok(logits)
    }

    /// Adds to the head's gradient, and returns that of `hidden`.
    pub fn logits_backward(&mut self, hidden: &B::Buffer, d_logits: &B::Buffer) -> Result<B::Buffer> {
        let mut d_hidden = self.layout.head.backward(&mut self.parameters, hidden, d_logits)?;
        if let Some(rows) = &self.layout.adapted_head_rows {
            rows.project_backward(&mut self.parameters, hidden, d_logits, &mut d_hidden)?;
        }
        Ok(d_hidden)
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

    /// The prefix tree as each kind of attention sees it.
    pub fn trees(&self, subtree_ends: &[u32]) -> Result<Vec<B::Tree>> {
        let kinds = self.architecture.attention_kinds();
        kinds.map(|kind| Ok(self.backend().tree(subtree_ends, kind.reach)?)).collect()
    }

    pub fn attention_over(&self, trees: &[B::Tree]) -> impl Fn(usize, &B::Buffer) -> Result<B::Buffer> {
        |layer, qkv| {
            let tree = &trees[self.architecture.attention_kind_of(layer)];
            Ok(self.backend().attention(self.architecture.heads, tree, qkv)?)
        }
    }

    fn prepare(&self, batch: &MicroBatch) -> Result<(Input<B>, Vec<B::Tree>)> {
        let input = self.input(&batch.tree.tokens, &batch.tree.depths, &batch.output_nodes)?;
        let trees = self.trees(&batch.tree.subtree_ends)?;
        Ok((input, trees))
    }

    fn layers_forward(
        &self,
        input: &Input<B>,
        mut attend: impl FnMut(usize, &B::Buffer) -> Result<B::Buffer>,
        mut save: impl FnMut(LayerTape<B>),
    ) -> Result<B::Buffer> {
        let mut stream = self.layout.embedding.forward(&self.parameters, input)?;
        for (index, layer) in self.layout.layers.iter().enumerate() {
            let context = input.context(&self.architecture, index);
            let (output, tape) =
                layer.forward(&self.parameters, stream, &context, |qkv| attend(index, qkv))?;
            stream = output;
            save(tape);
        }
        Ok(stream)
    }

    fn layers_backward(
        &mut self,
        input: &Input<B>,
        trees: &[B::Tree],
        saved: Vec<Saved<B>>,
        mut d_stream: B::Buffer,
    ) -> Result<()> {
        let mut sum = LayerwiseSum::new(&self.parameters);
        for (index, (layer, saved)) in self.layout.layers.iter().zip(saved).enumerate().rev() {
            let context = input.context(&self.architecture, index);
            let tape = match saved {
                Saved::Tape(tape) => tape,
                Saved::Input(stream) => {
                    let attend = |qkv: &_| self.attention_over(trees)(index, qkv);
                    let (_, tape) = layer.forward(&self.parameters, stream, &context, attend)?;
                    tape
                }
            };
            let tree = &trees[self.architecture.attention_kind_of(index)];
            d_stream = layer.backward(&mut self.parameters, tape, &context, tree, d_stream)?;
            sum.advance_to(layer.first_tensor, &mut self.parameters)?;
        }
        self.layout.embedding.backward(&mut self.parameters, input, d_stream)?;
        sum.finish(&mut self.parameters)
    }
}
