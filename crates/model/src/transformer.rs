//! The backbone: tokens in, final hidden states out, and their gradient back to every weight.

use std::sync::Arc;

use pistar_kernels::{Backend, profile};
use pistar_methods::Token;

use crate::batch::{MicroBatch, Read, Request};
use crate::blueprint::Blueprint;
use crate::layer::{LayerTape, Placement};
use crate::parameters::Parameters;
use crate::{Architecture, Error, Limits, Result};

pub(crate) struct Transformer<B: Backend> {
    pub architecture: Architecture,
    pub parameters: Parameters<B>,
    pub limits: Limits,
}

/// Tokens on the back end, ready for a pass.
pub(crate) struct Input<B: Backend> {
    tokens: B::Rows,
    positions: B::Rows,
    angles: Option<B::Buffer>,
    /// The rows whose final hidden state is wanted, unless that is all of them.
    read: Option<B::Rows>,
}

/// What the forward pass leaves for one layer's backward pass.
enum Kept<B: Backend> {
    Tape(LayerTape<B>),
    /// With gradient checkpointing, the layer runs again from here.
    Input(B::Buffer),
}

impl<B: Backend> Input<B> {
    fn placement(&self, last_layer: bool) -> Placement<'_, B> {
        Placement { angles: self.angles.as_ref(), keep: self.read.as_ref().filter(|_| last_layer) }
    }
}

impl<B: Backend> Transformer<B> {
    pub fn backend(&self) -> &B {
        &self.parameters.backend
    }

    /// A handle that can be kept while gradients are written.
    pub fn blueprint(&self) -> Arc<Blueprint> {
        Arc::clone(&self.parameters.blueprint)
    }

    /// Calls `visit` with each micro-batch's reads and final hidden states.
    pub fn infer(
        &self,
        request: Request,
        mut visit: impl FnMut(&[Read], &B::Buffer) -> Result<()>,
    ) -> Result<()> {
        self.check_request(request)?;
        request
            .micro_batches(self.limits.token_budget)
            .try_for_each(|batch| visit(&batch.reads, &self.hidden_states(&batch)?))
    }

    /// As `infer`, where `head` adds to the hidden states' gradient, which is then taken back to the weights.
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
        let (blueprint, checkpointing) = (self.blueprint(), self.limits.gradient_checkpointing);
        for batch in request.micro_batches(self.limits.token_budget) {
            let ((input, tree), mut kept) = (self.prepare(&batch)?, Vec::new());
            let keep = |tape: LayerTape<B>| {
                kept.push(if checkpointing { Kept::Input(tape.input) } else { Kept::Tape(tape) })
            };
            let output = self.layers_forward(&input, self.attention_over(&tree), keep)?;
            let hidden = self.norm(&blueprint.final_norm, &output)?;

            let shape = self.backend().shape(&output);
            let (mut d_hidden, mut d_output) = (self.backend().zeros(shape)?, self.backend().zeros(shape)?);
            head(self, &batch, &hidden, &mut d_hidden)?;
            self.norm_backward(&blueprint.final_norm, &output, &d_hidden, &mut d_output)?;
            self.layers_backward(&input, &tree, kept, d_output)?;
        }
        Ok(())
    }

    pub fn hidden_states(&self, batch: &MicroBatch) -> Result<B::Buffer> {
        let (input, tree) = self.prepare(batch)?;
        self.forward(&input, self.attention_over(&tree))
    }

    /// The final hidden states, with `attend` giving a layer's attention from its number and its `qkv`.
    pub fn forward(
        &self,
        input: &Input<B>,
        attend: impl FnMut(usize, &B::Buffer) -> Result<B::Buffer>,
    ) -> Result<B::Buffer> {
        self.norm(&self.parameters.blueprint.final_norm, &self.layers_forward(input, attend, drop)?)
    }

    pub fn input(&self, tokens: &[Token], positions: &[u32], read: &[u32]) -> Result<Input<B>> {
        let backend = self.backend();
        let positions = backend.rows(positions)?;
        let frequencies = self.architecture.rotary_frequencies();
        Ok(Input {
            angles: frequencies
                .map(|frequencies| backend.rotary_angles(&positions, &frequencies))
                .transpose()?,
            read: (read.len() < tokens.len()).then(|| backend.rows(read)).transpose()?,
            tokens: backend.rows(tokens)?,
            positions,
        })
    }

    pub fn check_request(&self, request: Request) -> Result<()> {
        request.sequences.iter().try_for_each(|sequence| self.check_tokens(sequence.tokens(), 0))
    }

    /// Checks that the model knows the tokens, and has `room` for more after them.
    pub fn check_tokens(&self, tokens: &[Token], room: usize) -> Result<()> {
        let Architecture { vocabulary, context, .. } = self.architecture;
        match tokens.iter().max() {
            None => Err(Error::EmptySequence),
            Some(&token) if token as usize >= vocabulary => Err(Error::UnknownToken { token, vocabulary }),
            _ if tokens.len() + room > context => {
                Err(Error::TooLong { length: tokens.len() + room, context })
            }
            _ => Ok(()),
        }
    }

    fn prepare(&self, batch: &MicroBatch) -> Result<(Input<B>, B::Tree)> {
        let tree = &batch.tree;
        Ok((
            self.input(&tree.tokens, &tree.depths, &batch.read_nodes)?,
            self.backend().tree(&tree.subtree_ends)?,
        ))
    }

    fn attention_over(&self, tree: &B::Tree) -> impl Fn(usize, &B::Buffer) -> Result<B::Buffer> {
        |_, qkv| Ok(self.backend().attention(self.architecture.heads, tree, qkv)?)
    }

    fn layers_forward(
        &self,
        input: &Input<B>,
        mut attend: impl FnMut(usize, &B::Buffer) -> Result<B::Buffer>,
        mut keep: impl FnMut(LayerTape<B>),
    ) -> Result<B::Buffer> {
        let (backend, blueprint) = (self.backend(), &self.parameters.blueprint);
        let mut stream = backend.gather(self.parameters.weight(blueprint.token_embedding), &input.tokens)?;
        if let Some(table) = blueprint.position_embedding {
            backend.add(
                &backend.gather(self.parameters.weight(table), &input.positions)?,
                1.0,
                0,
                &mut stream,
            )?;
        }
        for (index, layer) in blueprint.layers.iter().enumerate() {
            let placement = input.placement(index + 1 == blueprint.layers.len());
            let (output, tape) = self.layer_forward(layer, stream, placement, |qkv| attend(index, qkv))?;
            stream = output;
            keep(tape);
        }
        Ok(stream)
    }

    fn layers_backward(
        &mut self,
        input: &Input<B>,
        tree: &B::Tree,
        kept: Vec<Kept<B>>,
        mut d_stream: B::Buffer,
    ) -> Result<()> {
        let (backend, blueprint) = (self.backend().clone(), self.blueprint());
        for (index, (layer, kept)) in blueprint.layers.iter().zip(kept).enumerate().rev() {
            let placement = || input.placement(index + 1 == blueprint.layers.len());
            let tape = match kept {
                Kept::Tape(tape) => tape,
                Kept::Input(stream) => {
                    self.layer_forward(layer, stream, placement(), |qkv| {
                        self.attention_over(tree)(index, qkv)
                    })?
                    .1
                }
            };
            d_stream = self.layer_backward(layer, tape, placement(), tree, d_stream)?;
        }
        let positions = blueprint.position_embedding.map(|table| (table, &input.positions));
        for (table, rows) in positions.into_iter().chain([(blueprint.token_embedding, &input.tokens)]) {
            if let (_, Some(sum)) = self.parameters.with_sum(table)? {
                backend.scatter_add(&d_stream, rows, sum)?;
            }
        }
        Ok(())
    }
}

/// Implements `Learner` for a model that has a `transformer`.
macro_rules! learner {
    ($model:ident) => {
        impl<B: Backend> pistar_methods::Learner for $model<B> {
            fn gradient_norm(&mut self) -> pistar_methods::Result<f64> {
                Ok(self.transformer.parameters.gradient_norm()?)
            }

            fn step(&mut self, update: pistar_methods::Update) -> pistar_methods::Result<()> {
                Ok(self.transformer.parameters.step(update)?)
            }

            fn discard_gradient(&mut self) {
                self.transformer.parameters.discard_gradient();
            }
        }

        impl<B: Backend> $model<B> {
            pub fn architecture(&self) -> &$crate::Architecture {
                &self.transformer.architecture
            }

            pub fn weights(&self) -> $crate::Result<$crate::NamedTensors> {
                self.transformer.parameters.named_weights()
            }

            /// The gradient gathered since the last step.
            pub fn gradients(&self) -> $crate::Result<$crate::NamedTensors> {
                self.transformer.parameters.named_gradients()
            }
        }
    };
}

pub(crate) use learner;
