//! The CPU back end. It works on whichever rayon pool it is called from.

mod activation;
mod arena;
mod attention;
mod buffer;
mod cache;
mod collectives;
mod convolution;
mod delta_rule;
mod grouped;
mod handle;
mod linear;
mod matmul;
mod norm;
mod operations;
mod optimizer;
mod peak;
mod prefetch;
mod quantised;
mod relative_attention;
mod rotary;
mod rows;
mod sample;
mod simd;
mod softmax;
#[cfg(test)]
mod tests;
mod tree;
mod view;

pub use handle::Cpu;
