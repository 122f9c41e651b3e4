//! End-to-end tests, through the binary, on tiny random models.

mod adapters;
mod devices;
mod hub;
mod inference;
mod recipes;
mod refusals;
mod run_folder;
mod sandbox;
mod settings;
mod training;
