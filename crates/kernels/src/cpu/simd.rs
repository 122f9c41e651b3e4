//! Kernels are written once over `Vector`, and compiled for each instruction set.

#[cfg(target_arch = "x86_64")]
use std::any::Any;
use std::ops::{Add, Div, Mul, Sub};

use pulp::Simd;

use crate::Instructions;

/// The floats in the widest vector, AVX-512's.
pub(super) const MOST_LANES: usize = 16;

impl Instructions {
    /// Those that this processor has, with the fastest last.
    pub fn available() -> Vec<Self> {
        [Self::Plain, Self::Neon, Self::Avx2, Self::Avx512]
            .into_iter()
            .filter(|&set| Isa::detect(set).is_some())
            .collect()
    }
}

/// Proof that the processor has an instruction set.
#[derive(Clone, Copy, Debug)]
pub(super) enum Isa {
    Plain,
    #[cfg(target_arch = "x86_64")]
    Avx2(pulp::x86::V3),
    #[cfg(target_arch = "x86_64")]
    Avx512(pulp::x86::V4),
    #[cfg(target_arch = "aarch64")]
    Neon(pulp::aarch64::Neon),
    /// AVX-512's vector width in plain code, so that any machine can test what depends on the width.
    #[cfg(test)]
    Emulated512,
}

impl Isa {
    pub fn has_bfloat16(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => is_x86_feature_detected!("avx512bf16"),
            _ => false,
        }
    }

    pub fn detect(instructions: Instructions) -> Option<Self> {
        match instructions {
            Instructions::Plain => Some(Self::Plain),
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx2 => pulp::x86::V3::try_new().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Instructions::Avx512 => pulp::x86::V4::try_new().map(Self::Avx512),
            #[cfg(target_arch = "aarch64")]
            Instructions::Neon => pulp::aarch64::Neon::try_new().map(Self::Neon),
            _ => None,
        }
    }
}

/// Defines `fn name(isa: Isa, arguments…)`, whose body is compiled once for each instruction set, with
/// `simd: S` in scope. Whatever the body calls with vectors must be `#[inline(always)]`, and no closure:
/// code that is not inlined is compiled without the instructions.
macro_rules! vectorized {
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident<$S:ident>($simd:ident $(, $argument:ident: $type:ty)* $(,)?) $(-> $output:ty)? $body:block) => {
        $(#[$attribute])*
        $visibility fn $name(isa: $crate::cpu::simd::Isa $(, $argument: $type)*) $(-> $output)? {
            use $crate::cpu::simd::Isa;
            #[inline(always)]
            fn generic<$S: pulp::Simd>($simd: $S $(, $argument: $type)*) $(-> $output)? $body
            macro_rules! with {
                ($set:expr) => {{
                    let body = $crate::cpu::simd::once(#[inline(always)] move || generic($set $(, $argument)*));
                    pulp::Simd::vectorize($set, body)
                }};
            }
            match isa {
                Isa::Plain => with!(pulp::Scalar),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx2(set) => with!(set),
                #[cfg(target_arch = "x86_64")]
                Isa::Avx512(set) => with!(set),
                #[cfg(target_arch = "aarch64")]
                Isa::Neon(set) => with!(set),
                #[cfg(test)]
                Isa::Emulated512 => with!(pulp::Scalar512b),
            }
        }
    };
}

/// Runs the body for each vector's worth of `0..length`, the last of which may be short.
macro_rules! each_vector {
    ($simd:expr, $length:expr, |$at:ident| $body:expr) => {{
        let length = $length;
        let lanes = $crate::cpu::simd::lanes($simd);
        let whole = length / lanes;
        for index in 0..whole {
            let $at = $crate::cpu::simd::Span::whole($simd, index * lanes);
            $body;
        }
        if whole * lanes < length {
            let $at =
                $crate::cpu::simd::Span { simd: $simd, start: whole * lanes, short: Some(length % lanes) };
            $body;
        }
    }};
}

pub(super) use {each_vector, vectorized};

/// A closure that could be called twice is called once through a shim, which the compiler may fail to inline.
#[inline(always)]
pub(super) fn once<Output>(body: impl FnOnce() -> Output) -> impl FnOnce() -> Output {
    body
}

#[inline(always)]
pub(super) fn lanes<S: Simd>(_: S) -> usize {
    S::F32_LANES
}

/// Where one vector lies in a slice.
#[derive(Clone, Copy)]
pub(super) struct Span<S> {
    pub simd: S,
    pub start: usize,
    /// The number of lanes, if it isn't all of them.
    pub short: Option<usize>,
}

impl<S: Simd> Span<S> {
    #[inline(always)]
    pub fn whole(simd: S, start: usize) -> Self {
        Self { simd, start, short: None }
    }

    /// Missing lanes are zero.
    #[inline(always)]
    pub fn load(self, values: &[f32]) -> Vector<S> {
        let lanes = match self.short {
            None => bytemuck::pod_read_unaligned(bytemuck::cast_slice(
                &values[self.start..self.start + S::F32_LANES],
            )),
            Some(count) => self.simd.partial_load_f32s(&values[self.start..self.start + count]),
        };
        Vector { simd: self.simd, lanes }
    }

    /// Puts `fill` in the missing lanes, for a sum or a maximum that they must not disturb.
    #[inline(always)]
    pub fn or(self, mut vector: Vector<S>, fill: f32) -> Vector<S> {
        if let Some(count) = self.short {
            bytemuck::cast_slice_mut::<_, f32>(std::slice::from_mut(&mut vector.lanes))[count..].fill(fill);
        }
        vector
    }

    #[inline(always)]
    pub fn store(self, values: &mut [f32], vector: Vector<S>) {
        match self.short {
            None => values[self.start..self.start + S::F32_LANES]
                .copy_from_slice(bytemuck::cast_slice(std::slice::from_ref(&vector.lanes))),
            Some(count) => {
                self.simd.partial_store_f32s(&mut values[self.start..self.start + count], vector.lanes)
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Vector<S: Simd> {
    simd: S,
    lanes: S::f32s,
}

macro_rules! operator {
    ($trait:ident, $method:ident, $instruction:ident) => {
        impl<S: Simd> $trait for Vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                self.with(self.simd.$instruction(self.lanes, other.lanes))
            }
        }

        impl<S: Simd> $trait<f32> for Vector<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.all(other))
            }
        }
    };
}

operator!(Add, add, add_f32s);
operator!(Sub, sub, sub_f32s);
operator!(Mul, mul, mul_f32s);
operator!(Div, div, div_f32s);

impl<S: Simd> Vector<S> {
    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self { simd, lanes: simd.splat_f32s(value) }
    }

    /// Of two vectors' worth of bfloat16, the even-numbered and the odd-numbered: one shift and one mask.
    #[inline(always)]
    pub fn even_and_odd(simd: S, values: &[half::bf16]) -> [Self; 2] {
        Self { simd, lanes: bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..2 * S::F32_LANES])) }
            .halves()
    }

    /// The same, where each lane holds a pair of bfloat16 in a float's place.
    #[inline(always)]
    pub fn halves(self) -> [Self; 2] {
        let simd = self.simd;
        let pairs = simd.transmute_u32s_f32s(self.lanes);
        let low = simd.transmute_f32s_u32s(simd.wrapping_dyn_shl_u32s(pairs, simd.splat_u32s(16)));
        let high = simd.transmute_f32s_u32s(simd.and_u32s(pairs, simd.splat_u32s(0xffff_0000)));
        let (even, odd) = if cfg!(target_endian = "little") { (low, high) } else { (high, low) };
        [Self { simd, lanes: even }, Self { simd, lanes: odd }]
    }

    /// Adds the products of both halves of each lane to `addend`.
    ///
    /// # Safety
    /// The vectors must be AVX-512's, and the processor must have AVX512-BF16.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub unsafe fn mul_add_pairs(self, factor: Self, addend: Self) -> Self {
        use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps};
        use std::mem::transmute_copy;
        // SAFETY: by the caller's promise, all three types are 64 bytes for which any bits are valid.
        unsafe {
            let pairs: __m512bh = transmute_copy(&self.lanes);
            let sum: __m512 =
                _mm512_dpbf16_ps(transmute_copy(&addend.lanes), pairs, transmute_copy(&factor.lanes));
            self.with(transmute_copy(&sum))
        }
    }

    /// The lanes of both in turn: first those of their lower halves, then those of their upper ones.
    #[inline(always)]
    fn zip(self, other: Self) -> [Self; 2] {
        #[cfg(target_arch = "x86_64")]
        {
            use bytemuck::cast;
            use pulp::x86::{V3, V4};
            // The compiler doesn't find these instructions by itself. It does resolve the types when it compiles.
            let simd: &dyn Any = &self.simd;
            if let Some(V4 { avx512f, .. }) = simd.downcast_ref() {
                const LOW: [u32; 16] = [0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23];
                const HIGH: [u32; 16] = [8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31];
                let low = avx512f._mm512_permutex2var_ps(cast(self.lanes), cast(LOW), cast(other.lanes));
                let high = avx512f._mm512_permutex2var_ps(cast(self.lanes), cast(HIGH), cast(other.lanes));
                return [self.with(cast(low)), self.with(cast(high))];
            }
            if let Some(V3 { avx, .. }) = simd.downcast_ref() {
                let even = avx._mm256_unpacklo_ps(cast(self.lanes), cast(other.lanes));
                let odd = avx._mm256_unpackhi_ps(cast(self.lanes), cast(other.lanes));
                let low = avx._mm256_permute2f128_ps::<0x20>(even, odd);
                let high = avx._mm256_permute2f128_ps::<0x31>(even, odd);
                return [self.with(cast(low)), self.with(cast(high))];
            }
        }
        let sources = [self.lanes, other.lanes];
        let mut zipped = sources;
        let from: &[f32] = bytemuck::cast_slice(&sources);
        for (index, to) in bytemuck::cast_slice_mut(&mut zipped).iter_mut().enumerate() {
            *to = from[index % 2 * S::F32_LANES + index / 2];
        }
        [self.with(zipped[0]), self.with(zipped[1])]
    }

    /// Transposes the square that the first vectors make, of which there are as many as a vector has lanes.
    #[inline(always)]
    pub fn transposed(mut square: [Self; MOST_LANES]) -> [Self; MOST_LANES] {
        let half = S::F32_LANES / 2;
        for _ in 0..S::F32_LANES.ilog2() {
            let before = square;
            for row in 0..half {
                [square[2 * row], square[2 * row + 1]] = before[row].zip(before[row + half]);
            }
        }
        square
    }

    /// # Safety
    /// A vector's worth of floats at `from` must be readable.
    #[inline(always)]
    pub unsafe fn read(simd: S, from: *const f32) -> Self {
        // SAFETY: the caller's promise.
        Self { simd, lanes: unsafe { from.cast::<S::f32s>().read_unaligned() } }
    }

    /// # Safety
    /// A vector's worth of floats at `to` must be writable.
    #[inline(always)]
    pub unsafe fn write(self, to: *mut f32) {
        // SAFETY: the caller's promise.
        unsafe { to.cast::<S::f32s>().write_unaligned(self.lanes) }
    }

    #[inline(always)]
    fn with(self, lanes: S::f32s) -> Self {
        Self { simd: self.simd, lanes }
    }

    #[inline(always)]
    pub fn all(self, value: f32) -> Self {
        Self::splat(self.simd, value)
    }

    /// `self · factor + addend`, fused where the processor can.
    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        self.with(self.simd.mul_add_e_f32s(self.lanes, factor.lanes, addend.lanes))
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        self.with(self.simd.max_f32s(self.lanes, other.lanes))
    }

    #[inline(always)]
    pub fn by_sign(self, if_negative: Self, otherwise: Self) -> Self {
        let negative = self.simd.less_than_f32s(self.lanes, self.simd.splat_f32s(0.0));
        self.with(self.simd.select_f32s(negative, if_negative.lanes, otherwise.lanes))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        self.with(self.simd.sqrt_f32s(self.lanes))
    }

    #[inline(always)]
    pub fn sum(self) -> f32 {
        self.simd.reduce_sum_f32s(self.lanes)
    }

    #[inline(always)]
    pub fn largest(self) -> f32 {
        self.simd.reduce_max_f32s(self.lanes)
    }

    /// e^x for x up to 88, to about one part in 10⁷. Below −60 it is zero, which keeps subnormal numbers,
    /// slow on many processors, out of the products that follow. NaN stays NaN.
    #[inline(always)]
    pub fn exp(self) -> Self {
        // Adding 1.5·2²³ rounds to an integer n and leaves it in the low bits, here with the exponent's bias.
        const ROUNDER: f32 = 12_582_912.0 + 127.0;
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let simd = self.simd;
        let rounded = self.mul_add(self.all(std::f32::consts::LOG2_E), self.all(ROUNDER));
        let n = rounded - ROUNDER;
        let rest = n.mul_add(self.all(-LN_2_LOW), n.mul_add(self.all(-LN_2_HIGH), self));
        let mut series = self.all(1.0 / 5040.0);
        for coefficient in [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0] {
            series = series.mul_add(rest, self.all(coefficient));
        }
        let power = simd.wrapping_dyn_shl_u32s(simd.transmute_u32s_f32s(rounded.lanes), simd.splat_u32s(23));
        let result = series * self.with(simd.transmute_f32s_u32s(power));
        let tiny = simd.less_than_f32s(self.lanes, simd.splat_f32s(-60.0));
        self.with(simd.select_f32s(tiny, simd.splat_f32s(0.0), result.lanes))
    }

    #[inline(always)]
    pub fn sigmoid(self) -> Self {
        self.all(1.0) / ((self.max(self.all(-60.0)) * -1.0).exp() + 1.0)
    }
}

#[inline(always)]
pub(super) fn dot<S: Simd>(simd: S, a: &[f32], b: &[f32]) -> f32 {
    let mut sum = Vector::splat(simd, 0.0);
    let b = &b[..a.len()];
    each_vector!(simd, a.len(), |at| sum = at.load(a).mul_add(at.load(b), sum));
    sum.sum()
}

#[inline(always)]
pub(super) fn sum<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut sum = Vector::splat(simd, 0.0);
    each_vector!(simd, values.len(), |at| sum = sum + at.load(values));
    sum.sum()
}

#[inline(always)]
pub(super) fn largest<S: Simd>(simd: S, values: &[f32]) -> f32 {
    let mut most = Vector::splat(simd, f32::NEG_INFINITY);
    each_vector!(simd, values.len(), |at| most = most.max(at.or(at.load(values), f32::NEG_INFINITY)));
    most.largest()
}

#[inline(always)]
pub(super) fn scale<S: Simd>(simd: S, factor: f32, values: &mut [f32]) {
    each_vector!(simd, values.len(), |at| at.store(values, at.load(values) * factor));
}

/// `target += factor · source`.
#[inline(always)]
pub(super) fn add_scaled<S: Simd>(simd: S, factor: f32, source: &[f32], target: &mut [f32]) {
    let factor = Vector::splat(simd, factor);
    let source = &source[..target.len()];
    each_vector!(simd, target.len(), |at| at.store(target, at.load(source).mul_add(factor, at.load(target))));
}
