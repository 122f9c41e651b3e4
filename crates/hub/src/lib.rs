//! The Hugging Face hub, and the cache of it that Python's libraries use. Internal to pistar.
//!
//! A [`Repository`] names a model or a data set. [`download_model`] and [`dataset_files`] put its files in
//! the cache, and tell a [`Listener`] how that is going.

mod cache;
mod client;
mod dataset;
mod environment;
mod error;
mod hash;
mod http;
mod listing;
mod model;
mod progress;
mod repository;
mod retry;
mod snapshot;
mod transfer;

pub use dataset::dataset_files;
pub use error::{Error, Result};
pub use http::{http_agent, requested_wait};
pub use model::{Needs, cached_model, download_model, small_model_files};
pub use progress::{Download, Listener};
pub use repository::{Kind, Repository};
