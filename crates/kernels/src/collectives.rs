//! Sharing buffers between the processes of a run. Each is cut into equal parts, one for each rank.

use std::ops::Range;

use crate::{Backend, Result, Shape};

/// One process's place among all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub rank: usize,
    pub ranks: usize,
}

impl Shard {
    pub const WHOLE: Self = Self { rank: 0, ranks: 1 };

    /// The same on every rank: zeros follow the values where they run out.
    pub fn part_shape(self, whole: Shape) -> Shape {
        if self.ranks == 1 { whole } else { Shape::new(whole.elements().div_ceil(self.ranks), 1) }
    }

    /// Which of the whole's values are in this rank's part.
    pub fn range(self, whole: Shape) -> Range<usize> {
        let [start, end] = [self.rank, self.rank + 1].map(|rank| rank * self.part_shape(whole).elements());
        start.min(whole.elements())..end.min(whole.elements())
    }
}

/// A sum over the ranks that is under way. Calling it adds this rank's part to a total, in which `None` is zero.
pub type PendingSum<B> = Box<dyn FnOnce(&mut Option<<B as Backend>::Buffer>) -> Result<()>>;

/// Parts are float32. All ranks must make the same calls in the same order.
pub trait Collectives<B: Backend>: Send + Sync {
    fn shard(&self) -> Shard;

    /// The largest of all ranks' numbers.
    fn largest(&self, own: usize) -> Result<usize>;

    /// Of a float32 buffer.
    fn own_part(&self, backend: &B, whole: &B::Buffer) -> Result<B::Buffer>;

    /// Starts to sum all ranks' float32 buffers. A GPU goes on computing meanwhile.
    fn start_sum(&self, backend: &B, whole: B::Buffer) -> Result<PendingSum<B>>;

    /// Replaces `whole` with all ranks' parts, rounded to its own type.
    fn join_parts(&self, backend: &B, part: &B::Buffer, whole: &mut B::Buffer) -> Result<()>;
}

/// What the CPU back end needs of a library such as MPI. A `whole` is exactly as long as all parts together.
pub trait HostCollectives: Send + Sync {
    fn shard(&self) -> Shard;

    fn largest(&self, own: usize) -> usize;

    fn reduce_scatter(&self, whole: &[f32], part: &mut [f32]);

    fn all_gather(&self, part: &[f32], whole: &mut [f32]);
}
