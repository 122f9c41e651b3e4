//! Work for the GPU as plain values, so that a step of decoding can be compared with the one before.

use super::arena::Block;
use super::buffer::Buffer;
use super::compile::Family;
use super::cublas::Product;
use crate::Shape;

/// Values that a thread moves at once, as in `common.cuh`.
pub(super) const PACK: usize = 8;
/// The most in a block that sums a row or a piece, as in `common.cuh`.
pub(super) const REDUCTION_THREADS: usize = 512;
const WARP: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Command {
    Launch { kernel: Kernel, grid: Grid, arguments: Vec<u64> },
    Multiply(Product),
    Zero { address: u64, bytes: usize },
    Copy { from: u64, to: u64, bytes: usize },
}

/// By its name in its family's file.
pub(super) type Kernel = (Family, &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Grid {
    pub blocks: [usize; 2],
    pub threads: usize,
    pub shared_bytes: usize,
}

impl Grid {
    pub fn new(blocks: [usize; 2], threads: usize) -> Self {
        Self { blocks, threads, shared_bytes: 0 }
    }

    pub fn thread_for_each(items: usize) -> Self {
        Self::new([items.div_ceil(256), 1], 256)
    }

    /// A thread for each pack of each row: what `Spot` expects.
    pub fn packs(shape: Shape) -> Self {
        let threads = Self::block_for_each_row(shape, 128).threads;
        Self::new([shape.rows, shape.columns.div_ceil(PACK * threads)], threads)
    }

    pub fn block_for_each_row(shape: Shape, most_threads: usize) -> Self {
        Self::new(
            [shape.rows, 1],
            shape.columns.div_ceil(PACK).next_multiple_of(WARP).clamp(WARP, most_threads),
        )
    }
}

/// A kernel's parameter of up to 8 bytes. The driver reads as many as the kernel declares, which on a
/// little-endian host are the low ones.
pub(super) trait Argument {
    fn word(self) -> u64;
}

macro_rules! arguments {
    ($($argument:expr),* $(,)?) => {
        vec![$($crate::cuda::command::Argument::word($argument)),*]
    };
}

pub(super) use arguments;

impl Argument for u64 {
    fn word(self) -> u64 {
        self
    }
}

impl Argument for usize {
    fn word(self) -> u64 {
        self as u64
    }
}

impl Argument for bool {
    fn word(self) -> u64 {
        self.into()
    }
}

impl Argument for f32 {
    fn word(self) -> u64 {
        self.to_bits().into()
    }
}

impl Argument for f64 {
    fn word(self) -> u64 {
        self.to_bits()
    }
}

/// As a pointer.
impl Argument for &Block {
    fn word(self) -> u64 {
        self.address()
    }
}

/// As `Values`.
impl Argument for &Buffer {
    fn word(self) -> u64 {
        self.tagged_address()
    }
}

/// As `Values` that the kernel changes.
impl Argument for &mut Buffer {
    fn word(self) -> u64 {
        self.forget_derived();
        self.tagged_address()
    }
}

impl<T: Argument> Argument for Option<T> {
    fn word(self) -> u64 {
        self.map_or(0, T::word)
    }
}
