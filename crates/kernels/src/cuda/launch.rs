//! A kernel's launch, with its arguments as the driver takes them.

use super::arena::Block;
use super::compile::Family;
use super::grid::Grid;
use crate::DType;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Launch {
    pub kernel: Kernel,
    pub grid: Grid,
    pub arguments: Vec<u64>,
}

/// As `Values` in `common.cuh`.
pub(super) fn tagged(address: u64, dtype: DType) -> u64 {
    address | u64::from(dtype == DType::BF16)
}

/// By its name in its family's file.
pub(super) type Kernel = (Family, &'static str);

/// A kernel's parameter of up to 8 bytes. The driver reads as many as the kernel declares, which on a
/// little-endian host are the low ones.
pub(super) trait Argument {
    fn word(self) -> u64;
}

macro_rules! arguments {
    ($($argument:expr),* $(,)?) => {
        vec![$($crate::cuda::launch::Argument::word($argument)),*]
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

impl<T: Argument> Argument for Option<T> {
    fn word(self) -> u64 {
        self.map_or(0, T::word)
    }
}
