//! Asking for memory ahead of its use. These are hints: any address will do, and only x86-64 acts on them.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{_MM_HINT_T0, _MM_HINT_T1, _mm_prefetch};

/// The floats in a cache line.
pub(super) const LINE: usize = 16;

/// A distance between rows of so many floats. It is an odd number of cache lines, which spreads the rows over L1's sets.
pub(super) fn spread_stride(floats: usize) -> usize {
    (floats.div_ceil(LINE) | 1) * LINE
}

/// Asks for a cache line in L1.
#[inline(always)]
pub(super) fn prefetch<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch reads nothing and can't fault, and every x86-64 processor has it.
    unsafe {
        _mm_prefetch::<_MM_HINT_T0>(_address.cast());
    }
}

#[inline(always)]
pub(super) fn prefetch_all(values: &[f32]) {
    for line in values.chunks(LINE) {
        prefetch(line.as_ptr());
    }
}

#[inline(always)]
pub(super) fn prefetch_to_l2<T>(_address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: as for `prefetch`.
    unsafe {
        _mm_prefetch::<_MM_HINT_T1>(_address.cast());
    }
}

/// Brings a run of memory into L2 a little at a time, while other work goes on.
#[derive(Clone, Copy)]
pub(super) struct Stream {
    next: *const f32,
    pace: usize,
}

impl Stream {
    /// Spreads `values` over `turns` calls of `fetch`, or as much of them as two lines a turn allow.
    #[inline(always)]
    pub fn over(values: &[f32], turns: usize) -> Self {
        // An empty run may lie on an unmapped page, where every prefetch would walk the page tables.
        let next = if values.is_empty() { &0.0 } else { values.as_ptr() };
        Self { next, pace: values.len().div_ceil(turns.max(1)).min(2 * LINE) }
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        prefetch_to_l2(self.next);
        prefetch_to_l2(self.next.wrapping_add(LINE));
        self.skip(1);
    }

    #[inline(always)]
    pub fn skip(&mut self, turns: usize) {
        self.next = self.next.wrapping_add(turns * self.pace);
    }
}
