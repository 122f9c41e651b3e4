//! The native module of the Python package, `pistar._native`: a second client of the core.
//!
//! Rust never calls Python. A job runs on a thread of its own, and sends messages that the calling thread answers.
//! So rewards and callbacks run where the user's own code does, and the GIL is free for as long as Rust computes.

mod config;
mod error;
mod job;
mod lab;
mod model;
mod screen;
mod subject;
mod task;
mod world;

use std::ffi::OsString;

use anyhow::Context;
use pistar_data::{Row, Source};
use pistar_train::reward::{AnswerCheck, TagRule};
use pyo3::prelude::*;

/// Runs the `pistar` command, and gives its exit status.
#[pyfunction]
fn command(py: Python, interpreter: OsString, script: OsString, arguments: Vec<OsString>) -> PyResult<u8> {
    error::detached(py, || Ok(pistar::internal::hosted_main(interpreter, script, arguments)))
}

/// What one of pistar's rules pays a response. `row` is JSON, and has the answer if the rule needs one.
#[pyfunction]
fn rule_reward(py: Python, rule: &str, response: &str, row: &str) -> PyResult<f64> {
    error::detached(py, || {
        if let Some(rule) = TagRule::named(rule) {
            return Ok(rule.reward(response));
        }
        let check = AnswerCheck::named(rule).context("there is no such rule")?;
        let row = Row::from_json(serde_json::from_str(row)?, Source::new("the arguments", 1))?;
        Ok(check.is_right(response, &row)?.into())
    })
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    // This library has a panic hook of its own, which no other module shares.
    pistar_data::hide_caught_panics();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add("Error", module.py().get_type::<error::Error>())?;
    module.add_class::<job::Job>()?;
    module.add_class::<lab::Lab>()?;
    module.add_class::<model::Model>()?;
    module.add_class::<task::Task>()?;
    module.add_function(wrap_pyfunction!(command, module)?)?;
    module.add_function(wrap_pyfunction!(rule_reward, module)?)?;
    module.add_function(wrap_pyfunction!(config::check_arguments, module)?)?;
    module.add_function(wrap_pyfunction!(config::describe_settings, module)?)?;
    module.add_function(wrap_pyfunction!(config::is_trl_key, module)?)?;
    module.add_function(wrap_pyfunction!(config::tokenizer_summary, module)?)?;
    module.add_function(wrap_pyfunction!(world::is_first_rank, module)?)?;
    module.add_function(wrap_pyfunction!(world::leave_ranks, module)?)
}
