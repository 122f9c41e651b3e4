//! The core's errors and messages, as Python's.

use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Mutex, MutexGuard, PoisonError};

use anyhow::{Result, anyhow};
use pistar_train::spelling::respell;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

pyo3::create_exception!(
    pistar,
    Error,
    PyValueError,
    "pistar refused its input, or a run failed. The message has the cause and a hint."
);

/// The settings that Python gives in another way than by their names.
const ARGUMENTS: [(&str, &str); 8] = [
    ("data", "train_dataset"),
    ("eval_data", "eval_dataset"),
    ("output", "output_dir"),
    ("overwrite", "overwrite_output_dir=True"),
    ("resume", "train(resume_from_checkpoint=True)"),
    ("reward", "reward_funcs"),
    ("teacher", "teacher_model"),
    ("use_peft", "peft_config"),
];

/// A message from the core, with the settings that it names spelt as arguments.
pub fn with_arguments(message: impl Display) -> String {
    respell(&message.to_string(), |name, value| {
        let name =
            ARGUMENTS.iter().find(|(setting, _)| *setting == name).map_or(name, |(_, argument)| argument);
        match value {
            None => format!("`{name}`"),
            Some(number) if number.parse::<f64>().is_ok() => format!("`{name}={number}`"),
            Some(text) => format!("`{name}={text:?}`"),
        }
    })
}

/// A panic becomes an error like any other.
pub fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let cause =
            panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(anyhow!("pistar has a fault: {}\nhint: please report it", cause.unwrap_or("it panicked")))
    })
}

/// Does `work` without the GIL.
pub fn detached<T: Send>(py: Python, work: impl FnOnce() -> Result<T> + Send) -> PyResult<T> {
    py.detach(|| guarded(work)).map_err(|error| Error::new_err(with_arguments(format_args!("{error:#}"))))
}

/// What a panic leaves behind is still fit to be used.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
