//! The trainers, run on the table and checked against exact answers.

mod audit;
mod distance;
mod evaluation;
mod feedback;
mod gradients;
mod language;
mod ppo;
mod rejection;
mod routes;
mod steering;
mod studies;
mod support;
mod target;
mod training;
