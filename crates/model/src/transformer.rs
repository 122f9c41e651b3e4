//! The backbone: tokens in, final hidden states out, and their gradient back to every weight.

use std::sync::Arc;

use pistar_kernels::{Backend, profile};
use pistar_methods::Token;

use crate::batch::{MicroBatch, Read, Request};
use crate::blueprint::Blueprint;
use crate::layer::{LayerTape, Placement};
use crate::parameters::Parameters;
use crate::rotary::Rotary;
use crate::{Architecture, Error, Limits, Result};

pub(crate) struct Transformer<B: Backend> {
    pub architecture: Architecture,
    pub parameters: Parameters<B>,
    pub limits: Limits,
}

/// Tokens on the back end, ready for a pass.
pub(crate) struct Input<B: Backend> {
    pub tokens: B::Rows,
    /// As rows of the table of positions, where there is one.
    pub positions: B::Rows,
    /// For each kind of attention.
    angles: Vec<Option<B::Buffer>>,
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
    fn placement(&self, architecture: &Architecture, layer: usize) -> Placement<'_, B> {
        Placement {
            angles: self.angles[architecture.attention_of(layer)].as_ref(),
            keep: self.read.as_ref().filter(|_| layer + 1 == architecture.layers),
        }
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
            let ((input, trees), mut kept) = (self.prepare(&batch)?, Vec::new());
            let keep = |tape: LayerTape<B>| {
                kept.push(if checkpointing { Kept::Input(tape.input) } else { Kept::Tape(tape) })
            };
            let output = self.layers_forward(&input, self.attention_over(&trees), keep)?;
            let hidden = self.norm(&blueprint.final_norm, &output)?;

            let shape = self.backend().shape(&output);
            let (mut d_hidden, mut d_output) = (self.backend().zeros(shape)?, self.backend().zeros(shape)?);
            head(self, &batch, &hidden, &mut d_hidden)?;
            self.norm_backward(&blueprint.final_norm, &output, &d_hidden, &mut d_output)?;
            self.layers_backward(&input, &trees, kept, d_output)?;
        }
        Ok(())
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
        self.norm(&self.parameters.blueprint.final_norm, &self.layers_forward(input, attend, drop)?)
    }

    pub fn input(&self, tokens: &[Token], positions: &[u32], read: &[u32]) -> Result<Input<B>> {
        let backend = self.backend();
        let first = self.architecture.embedding.first_position.unwrap_or(0) as u32;
        let positions = backend.rows(&Vec::from_iter(positions.iter().map(|position| first + position)))?;
        let angles_of =
            |rotary: Rotary| backend.rotary_angles(&positions, &rotary.frequencies(), rotary.amplitude);
        let angles =
            self.architecture.attentions().map(|attention| attention.rotary.map(angles_of).transpose());
        Ok(Input {
            angles: angles.collect::<Result<_, _>>()?,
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

    /// The tree as each kind of attention sees it.
    pub fn trees(&self, subtree_ends: &[u32]) -> Result<Vec<B::Tree>> {
        self.architecture
            .attentions()
            .map(|attention| Ok(self.backend().tree(subtree_ends, attention.reach)?))
            .collect()
    }

    pub fn attention_over(&self, trees: &[B::Tree]) -> impl Fn(usize, &B::Buffer) -> Result<B::Buffer> {
        |layer, qkv| {
            let tree = &trees[self.architecture.attention_of(layer)];
            Ok(self.backend().attention(self.architecture.heads, tree, qkv)?)
        }
    }

    fn prepare(&self, batch: &MicroBatch) -> Result<(Input<B>, Vec<B::Tree>)> {
        let tree = &batch.tree;
        Ok((self.input(&tree.tokens, &tree.depths, &batch.read_nodes)?, self.trees(&tree.subtree_ends)?))
    }

    fn layers_forward(
        &self,
        input: &Input<B>,
        mut attend: impl FnMut(usize, &B::Buffer) -> Result<B::Buffer>,
        mut keep: impl FnMut(LayerTape<B>),
    ) -> Result<B::Buffer> {
        let mut stream = self.embed(input)?;
        for (index, layer) in self.parameters.blueprint.layers.iter().enumerate() {
            let placement = input.placement(&self.architecture, index);
            let (output, tape) = self.layer_forward(layer, stream, placement, |qkv| attend(index, qkv))?;
            stream = output;
            keep(tape);
        }
        Ok(stream)
    }

    fn layers_backward(
        &mut self,
        input: &Input<B>,
        trees: &[B::Tree],
        kept: Vec<Kept<B>>,
        mut d_stream: B::Buffer,
    ) -> Result<()> {
        for (index, (layer, kept)) in self.blueprint().layers.iter().zip(kept).enumerate().rev() {
            let tape = match kept {
                Kept::Tape(tape) => tape,
                Kept::Input(stream) => {
                    let attend = |qkv: &_| self.attention_over(trees)(index, qkv);
                    self.layer_forward(layer, stream, input.placement(&self.architecture, index), attend)?.1
                }
            };
            let (placement, tree) =
                (input.placement(&self.architecture, index), &trees[self.architecture.attention_of(index)]);
            d_stream = self.layer_backward(layer, tape, placement, tree, d_stream)?;
        }
        self.embed_backward(input, d_stream)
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
