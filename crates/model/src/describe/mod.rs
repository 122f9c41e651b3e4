//! From config.json to an architecture and the names of its tensors. Nothing here knows a back end.

pub mod adapter;
pub mod architecture;
pub mod config;
mod families;
pub mod family;
pub mod layer_kind;
pub mod names;
pub mod options;
pub mod rotary;
pub mod tensor;
pub mod tensor_list;
