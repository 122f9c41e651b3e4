//! End-to-end tests, through the binary, on tiny random models.

mod adapters;
mod devices;
mod eval;
mod failures;
mod faults;
mod hub;
mod inference;
mod inspect;
mod installing;
mod labels;
mod python_rewards;
mod ranks;
mod recipes;
mod refusals;
mod reports;
mod resume;
mod reward_text;
mod rewards;
mod run_folder;
mod sandbox;
mod server;
mod settings;
mod splits;
mod training;
mod trl_configs;
