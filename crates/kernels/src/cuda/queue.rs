//! Where commands wait for the stream. Most don't wait at all. A step of decoding is hundreds of tiny kernels,
//! which take longer to launch than to run, so its commands are held back; once the same ones come again, they
//! become a CUDA graph. Only the lists that the step uploads differ from one token to the next.

use std::collections::HashMap;

use bytemuck::Pod;
use cudarc::driver::sys::CUstream;
use rayon::prelude::*;

use super::arena::{ALIGNMENT, Allocation, Block};
use super::command::Command;
use super::device::Context;
use super::stream::{Graph, Stream};
use crate::Slowdown;
use crate::error::cuda::Result;
use crate::profile::{self, Timer};

/// A step with more to upload, some two million tokens of context, runs without a graph.
const INBOX_BYTES: usize = 16 << 20;
const MOST_GRAPHS: usize = 64;

#[derive(Default)]
struct Step {
    commands: Vec<Command>,
    /// What goes to the inbox before the commands run.
    uploads: Vec<u8>,
}

pub(super) struct Queue {
    step: Option<Step>,
    /// `None` for commands that have been seen once.
    graphs: HashMap<Vec<Command>, Option<Graph>>,
    /// A step's uploads arrive here in one copy. Their blocks may be in use by its earlier commands.
    inbox: Allocation,
    /// Until the driver refuses to make one.
    uses_graphs: bool,
    stream: Stream,
}

impl Queue {
    pub fn new(context: Context, stream: Stream) -> Result<Self> {
        let inbox = Allocation::new(context, INBOX_BYTES)?;
        Ok(Self { step: None, graphs: HashMap::new(), inbox, uses_graphs: true, stream })
    }

    /// Holds commands back until something is read. A profile times them one by one instead.
    pub fn begin_step(&mut self) {
        if self.uses_graphs && !profile::is_enabled() {
            self.step.get_or_insert_default();
        }
    }

    pub fn submit(&mut self, command: Command, timer: impl FnOnce() -> Timer) -> Result<()> {
        if let Some(step) = &mut self.step {
            step.commands.push(command);
            return Ok(());
        }
        if !profile::is_enabled() {
            return self.stream.run(&command);
        }
        if let Command::Launch(launch) = &command {
            self.stream.function(launch)?;
        }
        self.stream.synchronize()?;
        let _timer = timer();
        self.stream.run(&command)?;
        self.stream.synchronize()
    }

    pub fn write(&mut self, block: &Block, bytes: &[u8]) -> Result<()> {
        assert!(bytes.len() <= block.size());
        match &mut self.step {
            _ if bytes.is_empty() => {}
            Some(Step { commands, uploads }) if uploads.len() + bytes.len() <= INBOX_BYTES => {
                let from = self.inbox.address + uploads.len() as u64;
                commands.push(Command::Copy { from, to: block.address(), bytes: bytes.len() });
                uploads.extend(bytes);
                uploads.resize(uploads.len().next_multiple_of(ALIGNMENT), 0);
            }
            _ => {
                self.flush()?;
                // SAFETY: the block's size was checked above.
                unsafe { self.stream.write(block.address(), bytes) }?;
            }
        }
        Ok(())
    }

    /// Waits for all work so far.
    pub fn read<T: Pod + Send + Sync>(&mut self, block: &Block, count: usize) -> Result<Vec<T>> {
        // Fresh pages cost more than the copy does, so all threads touch them first.
        let mut values: Vec<T> = rayon::iter::repeat_n(T::zeroed(), count).with_min_len(1 << 18).collect();
        assert!(size_of_val(values.as_slice()) <= block.size());
        self.flush()?;
        // SAFETY: the block's size was checked above.
        unsafe { self.stream.read(block.address(), &mut values) }?;
        Ok(values)
    }

    /// For another library's work, which then follows all work so far.
    pub fn bare_stream(&mut self) -> Result<CUstream> {
        self.flush()?;
        self.stream.bound_handle()
    }

    pub fn take_slowdowns(&mut self) -> Vec<Slowdown> {
        std::mem::take(&mut self.stream.slowdowns)
    }

    /// Leaves nothing here that names a block, so that empty slabs can be freed.
    pub fn forget_memory(&mut self) -> Result<()> {
        self.flush()?;
        self.graphs.clear();
        Ok(())
    }

    /// Ends the step, if one is being held back, and puts it on the stream.
    fn flush(&mut self) -> Result<()> {
        let Some(Step { commands, uploads }) = self.step.take() else { return Ok(()) };
        if !uploads.is_empty() {
            // SAFETY: `write` keeps the uploads within the inbox's size.
            unsafe { self.stream.write(self.inbox.address, &uploads) }?;
        }
        match self.graphs.get_mut(&commands) {
            Some(Some(graph)) => self.stream.replay(graph),
            Some(place) => match self.stream.capture(&commands) {
                Ok(graph) => self.stream.replay(place.insert(graph)),
                // Nothing runs during a capture. If the commands themselves are at fault, they fail again here.
                Err(cause) => {
                    commands.iter().try_for_each(|command| self.stream.run(command))?;
                    self.uses_graphs = false;
                    self.stream.slowdowns.push(Slowdown::NoGraphs { cause: cause.without_hint() });
                    Ok(())
                }
            },
            None => {
                commands.iter().try_for_each(|command| self.stream.run(command))?;
                if self.graphs.len() == MOST_GRAPHS {
                    self.graphs.clear();
                }
                self.graphs.insert(commands, None);
                Ok(())
            }
        }
    }

    #[cfg(test)]
    pub fn graph_count(&self) -> usize {
        self.graphs.values().flatten().count()
    }
}
