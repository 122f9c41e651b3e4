//! Work for the GPU as plain values, so that a step of decoding can be compared with the one before.

use super::launch::Launch;
use super::product::Product;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Command {
    Launch(Launch),
    Multiply(Product),
    Zero { address: u64, bytes: usize },
    Copy { from: u64, to: u64, bytes: usize },
}
