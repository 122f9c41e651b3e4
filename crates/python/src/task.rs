//! Work on a thread of its own, and the messages between it and Python. Each message is a JSON object with a `kind`.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use pistar_train::Stopped;
use pyo3::prelude::*;
use serde_json::{Value, json};

use crate::error::{Error, guarded, lock, with_arguments};

/// How long Python's signal handlers may have to wait.
const SIGNAL_INTERVAL: Duration = Duration::from_millis(50);
/// As much as a main thread has.
const STACK_BYTES: usize = 8 << 20;

/// Python's end.
#[pyclass(frozen, module = "pistar._native")]
pub struct Task {
    messages: Mutex<Receiver<Value>>,
    /// `None` once Python has given up on the task.
    replies: Mutex<Option<Sender<String>>>,
    must_stop: Arc<AtomicBool>,
}

/// The thread's end.
#[derive(Clone)]
pub struct Link {
    messages: Sender<Value>,
    replies: Arc<Mutex<Receiver<String>>>,
    must_stop: Arc<AtomicBool>,
}

impl Task {
    /// The last message has the kind `finished`, `stopped` or `failed`. All that `work` held has been freed by then.
    pub fn spawn(work: impl FnOnce(&Link) -> Result<()> + Send + 'static) -> PyResult<Self> {
        let (message_sender, messages) = mpsc::channel();
        let (reply_sender, replies) = mpsc::channel();
        let must_stop = Arc::<AtomicBool>::default();
        let link = Link {
            messages: message_sender,
            replies: Arc::new(replies.into()),
            must_stop: must_stop.clone(),
        };
        std::thread::Builder::new().stack_size(STACK_BYTES).spawn(move || {
            link.tell(match guarded(|| work(&link)) {
                Ok(()) => json!({"kind": "finished"}),
                Err(error) if error.is::<Stopped>() => json!({"kind": "stopped"}),
                Err(error) => json!({"kind": "failed", "text": with_arguments(format_args!("{error:#}"))}),
            });
        })?;
        Ok(Self { messages: messages.into(), replies: Some(reply_sender).into(), must_stop })
    }
}

#[pymethods]
impl Task {
    /// Waits for the next message.
    fn receive(&self, py: Python) -> PyResult<String> {
        loop {
            match py.detach(|| lock(&self.messages).recv_timeout(SIGNAL_INTERVAL)) {
                Ok(message) => return Ok(message.to_string()),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
                Err(RecvTimeoutError::Disconnected) => return Err(Error::new_err("the task has ended")),
            }
        }
    }

    fn reply(&self, reply: String) {
        // If the thread has gone, its last message says why.
        lock(&self.replies).iter().for_each(|replies| drop(replies.send(reply.clone())));
    }

    /// Asks a run to save a checkpoint after its step, and to end.
    fn stop(&self) {
        self.must_stop.store(true, Ordering::SeqCst);
    }

    /// As `stop`, and no further message will be answered.
    fn abandon(&self) {
        self.stop();
        *lock(&self.replies) = None;
    }
}

impl Link {
    pub fn tell(&self, message: Value) {
        // Nobody listens to a task that has been abandoned.
        self.messages.send(message).ok();
    }

    /// Waits for the reply.
    pub fn ask(&self, mut message: Value) -> Result<Value> {
        let replies = lock(&self.replies);
        message["needs_reply"] = true.into();
        self.tell(message);
        Ok(serde_json::from_str(&replies.recv().context("Python has given up on the run")?)?)
    }

    pub fn must_stop(&self) -> bool {
        self.must_stop.load(Ordering::SeqCst)
    }
}
