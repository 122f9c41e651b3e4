//! A second stream, on which ranks exchange gradients while the main one goes on computing.

use cudarc::driver::result::{event, stream};
use cudarc::driver::sys::{CUevent, CUevent_flags, CUevent_wait_flags, CUstream};

use super::Cuda;
use super::buffer::Buffer;
use crate::error::cuda::Result;

/// It is kept for the life of the process, as its communicator is.
pub(super) struct SideStream(CUstream);

/// Work on the side stream, and the buffers that it uses. The arena knows of one stream only, so they stay out of it
/// until the main stream has been made to wait for the work.
pub(super) struct SideWork {
    cuda: Cuda,
    done: Event,
    buffers: Vec<Buffer>,
}

impl SideStream {
    /// With the highest priority, so that a long kernel on the main stream doesn't keep the other ranks waiting.
    pub fn new(cuda: &Cuda) -> Result<Self> {
        cuda.context().bind()?;
        let (_, highest) = stream::get_priority_range()?;
        Ok(Self(stream::create_with_priority(stream::StreamKind::NonBlocking, highest)?))
    }

    /// Starts `work` after all that is on the main stream so far. It may use no memory but that of `buffers`.
    pub fn start(
        &self,
        cuda: &Cuda,
        buffers: Vec<Buffer>,
        work: impl FnOnce(CUstream) -> Result<()>,
    ) -> Result<SideWork> {
        Event::after(cuda.queue().bare_stream()?)?.hold_back(self.0)?;
        work(self.0)?;
        Ok(SideWork { cuda: cuda.clone(), done: Event::after(self.0)?, buffers })
    }
}

impl SideWork {
    /// Makes later work on the main stream wait for this, and gives back its buffers. The host doesn't wait.
    pub fn finish(&mut self) -> Result<Vec<Buffer>> {
        self.done.hold_back(self.cuda.queue().bare_stream()?)?;
        Ok(std::mem::take(&mut self.buffers))
    }
}

impl Drop for SideWork {
    fn drop(&mut self) {
        if !self.buffers.is_empty() {
            let _ = self.finish();
        }
    }
}

struct Event(CUevent);

impl Event {
    /// It happens once the stream's work so far is done. The stream's context must be bound.
    fn after(stream: CUstream) -> Result<Self> {
        let event = Self(event::create(CUevent_flags::CU_EVENT_DISABLE_TIMING)?);
        // SAFETY: the event and the stream are alive.
        unsafe { event::record(event.0, stream) }?;
        Ok(event)
    }

    fn hold_back(&self, stream: CUstream) -> Result<()> {
        // SAFETY: as above.
        Ok(unsafe { stream::wait_event(stream, self.0, CUevent_wait_flags::CU_EVENT_WAIT_DEFAULT) }?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is not used again, and the driver keeps it until whatever waits for it is done.
        let _ = unsafe { event::destroy(self.0) };
    }
}
