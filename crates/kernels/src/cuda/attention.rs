//! Attention over a prefix tree, forward and backward.

use super::Cuda;
use super::buffer::Buffer;
use super::command::{Grid, arguments};
use super::compile::Family;
use super::error::{Error, Result};
use super::tree::{TILE, Tree};
use crate::{DType, Heads, Shape};

/// As in `tiles.cuh`.
pub(super) const WARPS: usize = 4;
/// The side of a tensor core's tile.
pub(super) const FRAGMENT: usize = 16;
/// More than any kernel declares for itself.
const STATIC_SHARED_BYTES: usize = 2048;

/// What the attention kernels are compiled for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Tiling {
    head_size: usize,
    dtype: DType,
    /// The rows that a warp meets at once.
    pub step: usize,
}

impl Tiling {
    pub fn for_trees(head_size: usize, dtype: DType) -> Self {
        Self::new(head_size, dtype, TILE)
    }

    /// Wide heads get the smallest step. In bfloat16, heads of 256 then fit a consumer card's 99 kB of shared memory.
    pub fn new(head_size: usize, dtype: DType, step: usize) -> Self {
        Self { head_size, dtype, step: if head_size * dtype.bytes() <= 256 { step } else { FRAGMENT } }
    }

    pub fn definitions(self) -> [(&'static str, usize); 4] {
        let narrow = (self.dtype == DType::BF16).into();
        [("HEAD_SIZE", self.head_size), ("NARROW", narrow), ("STRIDE", self.stride()), ("STEP", self.step)]
    }

    /// With shared memory for so many rows.
    pub fn grid(self, cuda: &Cuda, blocks: [usize; 2], rows: usize) -> Result<Grid> {
        let shared_bytes = rows * self.stride() * self.dtype.bytes();
        if shared_bytes + STATIC_SHARED_BYTES > cuda.device().shared_memory {
            return Err(Error::HeadTooLarge { size: self.head_size });
        }
        Ok(Grid { blocks, threads: 32 * WARPS, shared_bytes })
    }

    /// 16 spare bytes put neighbouring rows in different banks.
    fn stride(self) -> usize {
        self.head_size.next_multiple_of(FRAGMENT) + 16 / self.dtype.bytes()
    }
}

pub(super) fn forward(cuda: &Cuda, heads: Heads, tree: &Tree, qkv: &Buffer) -> Result<Buffer> {
    assert_eq!(qkv.shape, Shape::new(tree.tokens, heads.width()));
    let (tiling, qkv) = (Tiling::for_trees(heads.size, cuda.precision()), &qkv.operand(cuda)?.block);
    let output = Buffer::new(cuda, Shape::new(tree.tokens, heads.query_width()), cuda.precision())?;
    cuda.launch(
        "attention",
        (Family::Attention(tiling), "attention"),
        tiling.grid(cuda, [heads.query, tree.tiles()], TILE + 2 * tiling.step)?,
        arguments![
            qkv,
            tree.tokens,
            heads.key_value,
            &tree.places,
            &tree.sights.starts,
            &tree.sights.items,
            &output.block
        ],
    )?;
    Ok(output)
}

pub(super) fn backward(
    cuda: &Cuda,
    heads: Heads,
    tree: &Tree,
    d_output: &Buffer,
    qkv: &Buffer,
) -> Result<Buffer> {
    let Tree { tokens, ref places, ref sights, ref shares } = *tree;
    assert!(
        qkv.shape == Shape::new(tokens, heads.width())
            && d_output.shape == Shape::new(tokens, heads.query_width())
    );
    let tiling = Tiling::for_trees(heads.size, cuda.precision());
    let (family, rows) = (Family::Attention(tiling), 2 * (TILE + tiling.step));
    let mut d_qkv = Buffer::new(cuda, qkv.shape, cuda.precision())?;
    let (qkv, d_output) = (&qkv.operand(cuda)?.block, &d_output.operand(cuda)?.block);

    let summaries = cuda.allocate(heads.query * tree.tiles() * TILE * size_of::<[f32; 4]>())?;
    cuda.launch(
        "attention, queries' gradient",
        (family, "query_gradient"),
        tiling.grid(cuda, [heads.query, tree.tiles()], rows)?,
        arguments![
            qkv,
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
    let parts = Buffer::new(cuda, Shape::new(shares.count * TILE, 2 * heads.query_width()), DType::F32)?;
    cuda.launch(
        "attention, keys' gradient",
        (family, "key_gradient_parts"),
        tiling.grid(cuda, [heads.query, shares.count], rows)?,
        arguments![qkv, d_output, tokens, heads.key_value, places, &shares.items, &summaries, &parts.block],
    )?;
    cuda.launch(
        "attention, keys' sum",
        (family, "key_gradient"),
        Grid::packs(Shape::new(tokens, 2 * heads.key_value * heads.size.next_multiple_of(FRAGMENT))),
        arguments![&parts, &shares.starts, heads.query, heads.key_value, &mut d_qkv],
    )?;
    Ok(d_qkv)
}
