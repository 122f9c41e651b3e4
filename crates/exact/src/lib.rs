//! Languages small enough to enumerate, so that π* and every divergence are known exactly, and the
//! experiments that measure the real trainers against them. Internal to pistar: this API may change.

pub mod audit;
pub mod frontier;
pub mod overoptimization;

mod budget;
mod critic;
mod distribution;
mod enumerated;
mod grammar;
mod lab;
mod language;
mod parameters;
mod problem;
mod reward;
mod route;
mod scorer;
mod subject;
mod table;
mod tool;

pub use budget::Budget;
pub use critic::TableCritic;
pub use distribution::Distribution;
pub use grammar::{Grammar, PerResponse};
pub use lab::{Lab, Outcome, Point, Run, Trainer};
pub use language::{Language, LanguageError, Lengths};
pub use problem::{Position, Problem};
pub use reward::RewardTable;
pub use route::Route;
pub use scorer::LinearScorer;
pub use subject::{Subject, TableSubject};
pub use table::Table;
