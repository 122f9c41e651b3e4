//! A way to an interpreter: a worker's, or that of the program which has called pistar.

use std::sync::{Arc, Mutex, PoisonError};

use anyhow::Result;
use serde_json::Value;

/// An interpreter that has the functions.
pub trait Interpreter: Send {
    /// Takes a request, and gives the answer, both as `_reward_calls.py` and `_tool_calls.py` have them.
    fn exchange(&mut self, request: Value) -> Result<Value>;
}

/// Its clones lead to the same interpreter, which answers one request at a time.
#[derive(Clone)]
pub struct PythonLink(Arc<Mutex<dyn Interpreter>>);

impl PythonLink {
    pub fn new(interpreter: impl Interpreter + 'static) -> Self {
        Self(Arc::new(Mutex::new(interpreter)))
    }

    pub(crate) fn exchange(&self, request: Value) -> Result<Value> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).exchange(request)
    }
}
