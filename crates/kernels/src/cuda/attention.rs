//! Attention over a prefix tree, forward and backward.

use super::Cuda;
use super::buffer::Buffer;
use super::compile::Family;
use super::grid::Grid;
use super::launch::arguments;
use super::tiling::{TILE, Tiling};
use super::tree::Tree;
use crate::error::cuda::Result;
use crate::{DType, Heads, Shape};

pub(super) fn forward(cuda: &Cuda, heads: Heads, tree: &Tree, qkv: &Buffer) -> Result<Buffer> {
    assert_eq!(qkv.shape, Shape::new(tree.tokens, heads.width()));
    let tiling = tiling(cuda, heads);
    let qkv = &qkv.operand(cuda)?.block;
    let mut output = Buffer::new(cuda, Shape::new(tree.tokens, heads.query_width()), cuda.precision())?;
    let log_totals = cuda.allocate(heads.query * tree.tiles() * TILE * size_of::<f32>())?;
    cuda.launch(
        "attention",
        (Family::Attention(tiling), "attention"),
        tiling.tree_grid([heads.query, tree.tiles()], 1)?,
        arguments![
            qkv,
            tree.tokens,
            heads.key_value,
            &tree.places,
            &tree.sights.starts,
            &tree.sights.items,
            &output.block,
            &log_totals
        ],
    )?;
    output.normalisers = Some(log_totals);
    Ok(output)
}

pub(super) fn backward(
    cuda: &Cuda,
    heads: Heads,
    tree: &Tree,
    [qkv, output, d_output]: [&Buffer; 3],
) -> Result<Buffer> {
    let Tree { tokens, ref places, ref sights, .. } = *tree;
    let shares = tree.shares(cuda, heads)?;
    let log_totals = output.normalisers.as_ref().expect("the forward pass comes first");
    assert!(
        qkv.shape == Shape::new(tokens, heads.width())
            && d_output.shape == Shape::new(tokens, heads.query_width())
            && output.shape == d_output.shape
    );
    let tiling = tiling(cuda, heads);
    let family = Family::Attention(tiling);
    let mut d_qkv = Buffer::new(cuda, qkv.shape, cuda.precision())?;
    let qkv = &qkv.operand(cuda)?.block;
    let d_output = &d_output.operand(cuda)?.block;

    let summaries = cuda.allocate(heads.query * tree.tiles() * TILE * size_of::<[f32; 4]>())?;
    cuda.launch(
        "attention, queries' gradient",
        (family, "query_gradient"),
        tiling.tree_grid([heads.query, tree.tiles()], 2)?,
        arguments![
            qkv,
            &output.block,
            log_totals,
            d_output,
            tokens,
            heads.key_value,
            places,
            &sights.starts,
            &sights.items,
            &summaries,
            &d_qkv.block
        ],
    )?;
    let width = 2 * heads.key_width();
    let parts = Buffer::new(cuda, Shape::new(shares.count * TILE, width), DType::F32)?;
    cuda.launch(
        "attention, keys' gradient",
        (family, "key_gradient_parts"),
        tiling.tree_grid([heads.key_value, shares.count], 2)?,
        arguments![qkv, d_output, tokens, heads.query, places, &shares.items, &summaries, &parts.block],
    )?;
    cuda.launch(
        "attention, keys' sum",
        (family, "key_gradient"),
        Grid::packs(Shape::new(tokens, width)),
        arguments![&parts.block, &shares.starts, width, heads.width(), &mut d_qkv],
    )?;
    Ok(d_qkv)
}

fn tiling(cuda: &Cuda, heads: Heads) -> Tiling {
    let device = cuda.device();
    Tiling::for_trees(heads.size, cuda.precision(), device.shared_memory, device.capability)
}
