//! The sampler and its cache.

mod kv_cache;
mod passes;
mod recurrent_cache;
pub mod sampler;
