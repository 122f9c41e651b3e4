//! The key-value cache, and attention of one new token for each sequence over it.

use super::Cuda;
use super::arena::Block;
use super::buffer::{Buffer, ROW_MULTIPLE};
use super::compile::Family;
use super::grid::Grid;
use super::launch::arguments;
use super::rows::Rows;
use super::tiling::{FRAGMENT, Tiling};
use super::tree::starts_of;
use crate::error::cuda::Result;
use crate::{Heads, Shape};

pub struct Contexts {
    /// As `cached_attention` in `decode.cu` reads it.
    block: Block,
    count: usize,
    highest_slot: Option<u32>,
}

impl Contexts {
    pub(super) fn new(cuda: &Cuda, slots: &[&[u32]]) -> Result<Self> {
        let padded = slots.len().next_multiple_of(ROW_MULTIPLE);
        let mut list =
            starts_of(padded + 1, (0..padded).map(|row| slots.get(row).map_or(0, |slots| slots.len())));
        for slots in slots {
            list.extend_from_slice(slots);
        }
        let highest_slot = list[padded + 1..].iter().copied().max();
        // The list grows with every token, and the step's commands change only when its size does.
        list.resize(list.len().next_power_of_two(), 0);
        Ok(Self { block: cuda.list(&list)?, count: slots.len(), highest_slot })
    }
}

pub(super) fn store(cuda: &Cuda, heads: Heads, qkv: &Buffer, slots: &Rows, cache: &mut Buffer) -> Result<()> {
    slots.assert_within(cache);
    let width = 2 * heads.key_width();
    assert!(qkv.shape == Shape::new(slots.numbers.len(), heads.width()) && cache.shape.columns == width);
    let grid = Grid::packs(Shape::new(qkv.padded().rows, width));
    let arguments = arguments![qkv, heads.width(), &slots.block, width, cache];
    cuda.launch("cache store", (Family::Rows, "store_in_cache"), grid, arguments)
}

pub(super) fn attend(
    cuda: &Cuda,
    heads: Heads,
    contexts: &Contexts,
    qkv: &Buffer,
    cache: &Buffer,
) -> Result<Buffer> {
    assert!(
        qkv.shape == Shape::new(contexts.count, heads.width())
            && cache.shape.columns == 2 * heads.key_width()
    );
    assert!(contexts.highest_slot.is_none_or(|slot| (slot as usize) < cache.shape.rows));
    let tiling = Tiling::for_decoding(heads.size, cuda.precision(), cuda.device().shared_memory);
    let output = Buffer::new(cuda, Shape::new(contexts.count, heads.query_width()), cuda.precision())?;
    let blocks = [qkv.padded().rows, heads.key_value * (heads.query / heads.key_value).div_ceil(FRAGMENT)];
    let qkv = &qkv.operand(cuda)?.block;
    let cache = &cache.operand(cuda)?.block;
    cuda.launch(
        "attention, cached",
        (Family::Decode(tiling), "cached_attention"),
        tiling.decoding_grid(blocks)?,
        arguments![qkv, cache, &contexts.block, heads.query, heads.key_value, &output.block],
    )?;
    Ok(output)
}
