//! The transformer's modules, each with its forward and backward pass, and the batches that they run on.

mod attention;
pub mod batch;
pub mod bert;
mod dense;
mod embedding;
mod feed_forward;
mod input;
mod layer;
pub mod layout;
pub mod limits;
mod linear;
pub mod lora;
mod mixer;
mod norm;
mod optimizer;
mod output_projection;
pub mod parameters;
mod pooler;
pub mod prefix_tree;
pub mod sharding;
mod token_rows;
pub mod transformer;
mod vocabulary_head;
