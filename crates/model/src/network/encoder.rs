//! The forward pass of the encoders. They are never trained, so there is no backward pass.
//!
//! Tokens also see what follows them, so texts with a common prefix share nothing. Most encoders also put each norm
//! after its block's sum, and not before the block.

use pistar_kernels::{Backend, Distances, Shape};
use pistar_methods::Token;

use super::feed_forward::FeedForward;
use super::input::{Forward, SideInputs};
use super::layer::Layer;
use super::mixer::Mixer;
use super::parameters::Parameters;
use super::paths::Paths;
use super::transformer::Transformer;
use crate::describe::architecture::{DistanceBuckets, Pooling, Residual};
use crate::error::Result;

/// One hidden state for each text.
pub(crate) fn forward<B: Backend>(model: &Transformer<B>, texts: &[&[Token]]) -> Result<B::Buffer> {
    let Transformer { architecture, layout, parameters, .. } = model;
    let (options, modules) = architecture.encoder.zip(layout.encoder.as_ref()).expect("it is an encoder");
    let backend = model.backend();
    let lengths = Vec::from_iter(texts.iter().map(|text| text.len()));
    let mut first_rows = Vec::new();
    let mut positions = Vec::new();
    let mut text_ends = Vec::new();
    for &length in &lengths {
        first_rows.push(positions.len() as u32);
        positions.extend(0..length as u32);
        text_ends.resize(positions.len(), positions.len() as u32);
    }
    let paths = Paths::new(backend, architecture, &text_ends, &[])?;
    let input = model.input(&texts.concat(), &positions, &positions)?;
    let distance_rows = options.distances.map(|buckets| rows_by_distance(buckets, &lengths));
    let distance_embeddings = modules.distance_embeddings(parameters)?;

    let embedded = layout.embedding.forward(parameters, &input)?;
    let mut stream = modules.embedding_norm.forward(parameters, &embedded, None)?;
    for layer in &layout.layers {
        if architecture.residual != Residual::NormedAfter {
            let pass = &mut Forward { input: &input, mixing: &mut &paths, side: &mut SideInputs::default() };
            stream = layer.forward(parameters, stream, pass)?.0;
            continue;
        }
        let distances = distance_rows.as_ref().map(|rows| Distances { lengths: &lengths, rows });
        stream =
            attention_block(parameters, layer, &paths, distances.zip(distance_embeddings.as_ref()), &stream)?;
        stream = feed_forward_block(parameters, layer, &stream)?;
    }
    let hidden = layout.final_norm.forward(parameters, &stream, None)?;
    match options.pooling {
        Pooling::First => Ok(backend.gather(&hidden, &backend.rows(&first_rows)?)?),
        Pooling::Mean => means(backend, &hidden, &lengths),
    }
}

/// As `Distances` has them.
fn rows_by_distance(buckets: DistanceBuckets, lengths: &[usize]) -> Vec<u32> {
    let longest = lengths.iter().max().map_or(1, |&length| length as isize);
    (1 - longest..longest).map(|distance| buckets.row(distance)).collect()
}

fn means<B: Backend>(backend: &B, hidden: &B::Buffer, lengths: &[usize]) -> Result<B::Buffer> {
    let texts =
        Vec::from_iter((0..).zip(lengths).flat_map(|(text, &length)| std::iter::repeat_n(text, length)));
    let mut means = backend.zeros(Shape::new(lengths.len(), backend.shape(hidden).columns))?;
    backend.scatter_add(hidden, &backend.rows(&texts)?, &mut means)?;
    backend.scale_rows(&Vec::from_iter(lengths.iter().map(|&length| 1.0 / length as f32)), &mut means)?;
    Ok(means)
}

fn attention_block<B: Backend>(
    parameters: &Parameters<B>,
    layer: &Layer,
    paths: &Paths<B>,
    distances: Option<(Distances, &B::Buffer)>,
    stream: &B::Buffer,
) -> Result<B::Buffer> {
    let Mixer::Attention(attention) = &layer.mixer else { unreachable!("encoders have attention") };
    let backend = &parameters.backend;
    let heads = attention.kind.heads;
    let project = |rows| attention.qkv.projection.forward(parameters, rows, None);
    let attended = match distances {
        Some((distances, table)) => {
            backend.relative_attention(heads, distances, &project(stream)?, &project(table)?)?
        }
        None => backend.attention(heads, paths.tree(attention.kind.reach), &project(stream)?)?,
    };
    let sum = layer.mixer_output.linear.forward(parameters, &attended, Some(stream))?;
    layer.mixer_norm.forward(parameters, &sum, None)
}

fn feed_forward_block<B: Backend>(
    parameters: &Parameters<B>,
    layer: &Layer,
    stream: &B::Buffer,
) -> Result<B::Buffer> {
    let FeedForward::Dense(dense) = &layer.feed_forward else { unreachable!("encoders are dense") };
    let up = dense.up.forward(parameters, stream, None)?;
    let activated = parameters.backend.activate(dense.activation, &up)?;
    drop(up);
    let sum = dense.down.linear.forward(parameters, &activated, Some(stream))?;
    layer.feed_forward_norm.forward(parameters, &sum, None)
}
