//! The sampler and its cache.

mod kv_cache;
pub mod sampler;
