//! The forward pass of BERT and its relatives. They are never trained, so there is no backward pass.
//!
//! It differs from a decoder's in two ways. Each norm comes after its block's sum, and not before the block.
//! Tokens also see what follows them, so texts with a common prefix share nothing.

use pistar_kernels::Backend;
use pistar_methods::Token;

use super::feed_forward::FeedForward;
use super::layer::Layer;
use super::mixer::Mixer;
use super::parameters::Parameters;
use super::transformer::Transformer;
use crate::error::Result;

/// The final hidden state of each text's first token.
pub(crate) fn forward<B: Backend>(model: &Transformer<B>, texts: &[&[Token]]) -> Result<B::Buffer> {
    let Transformer { architecture, layout, parameters, .. } = model;
    let backend = model.backend();
    let mut first_rows = Vec::new();
    let mut positions = Vec::new();
    let mut text_ends = Vec::new();
    for text in texts {
        first_rows.push(positions.len() as u32);
        positions.extend(0..text.len() as u32);
        text_ends.resize(positions.len(), positions.len() as u32);
    }
    let tree = backend.tree(&text_ends, architecture.attention.reach)?;
    let embedded =
        layout.embedding.forward(parameters, &model.input(&texts.concat(), &positions, &first_rows)?)?;

    // An encoder's one norm outside its layers comes before them.
    let mut stream = layout.final_norm.forward(parameters, &embedded, None)?;
    for layer in &layout.layers {
        stream = attention_block(parameters, layer, &tree, &stream)?;
        stream = feed_forward_block(parameters, layer, &stream)?;
    }
    Ok(backend.gather(&stream, &backend.rows(&first_rows)?)?)
}

fn attention_block<B: Backend>(
    parameters: &Parameters<B>,
    layer: &Layer,
    tree: &B::Tree,
    stream: &B::Buffer,
) -> Result<B::Buffer> {
    let Mixer::Attention(attention) = &layer.mixer;
    let qkv = attention.qkv.forward(parameters, stream, None)?;
    let attended = parameters.backend.attention(attention.heads, tree, &qkv)?;
    drop(qkv);
    let sum = layer.mixer_output.linear.forward(parameters, &attended, Some(stream))?;
    layer.mixer_norm.forward(parameters, &sum, None)
}

fn feed_forward_block<B: Backend>(
    parameters: &Parameters<B>,
    layer: &Layer,
    stream: &B::Buffer,
) -> Result<B::Buffer> {
    let FeedForward::Dense(dense) = &layer.feed_forward;
    let up = dense.up.forward(parameters, stream, None)?;
    let activated = parameters.backend.activate(dense.activation, &up)?;
    drop(up);
    let sum = dense.down.linear.forward(parameters, &activated, Some(stream))?;
    layer.feed_forward_norm.forward(parameters, &sum, None)
}
