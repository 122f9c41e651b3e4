//! What can go wrong with a GPU, and what to do about it.

use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;

use crate::version::Version;

pub(crate) type Result<T> = std::result::Result<T, Error>;

const LESS_MEMORY: &str = "try a lower [[token_budget]] or [[max_length]], [[gradient_checkpointing]], [[use_peft]], \
     or a smaller model";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "NVIDIA's driver is not installed (libcuda was not found)\n\
         hint: install it from nvidia.com/drivers, or give the container access to the GPUs"
    )]
    NoDriver,

    #[error("NVIDIA's driver finds no GPU\nhint: see what nvidia-smi says, and check CUDA_VISIBLE_DEVICES")]
    NoDevice,

    #[error("NVIDIA's driver supports CUDA {0}, and pistar needs 12 or later\nhint: update the driver")]
    OldDriver(Version),

    #[error(
        "the {name} has compute capability {capability}, and bfloat16 needs 8.0 (Ampere) or later\n\
         hint: leave out [[dtype]], to compute in float32"
    )]
    NoBfloat16 { name: String, capability: Version },

    #[error(
        "NVIDIA's {name} library was not found, in a version for CUDA {}\n\
         hint: run `pip install {wheels}`, or set CUDA_HOME",
        if *newest_cuda == 12 { "12".into() } else { format!("12 to {newest_cuda}") }
    )]
    NoLibrary { name: &'static str, newest_cuda: i32, wheels: &'static str },

    #[error(
        "NVRTC {version} can't compile for compute capability {capability}\n\
         hint: run `pip install --upgrade {wheels}`"
    )]
    OldCompiler { version: Version, capability: Version, wheels: &'static str },

    #[error("the GPU ran out of memory while asking for {} MB more\nhint: {LESS_MEMORY}", bytes.div_ceil(1 << 20))]
    OutOfMemory { bytes: usize },

    #[error("attention heads of {size} need more shared memory than this GPU has\nhint: use [[device=cpu]]")]
    HeadTooLarge { size: usize },

    #[error("NVRTC can't compile {file}:\n{log}")]
    Compile { file: &'static str, log: String },

    #[error("NVIDIA's driver failed: {}\nhint: {}", describe(.0), remedy(.0.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY))]
    Driver(DriverError),

    #[error("cuBLAS failed: {status}\nhint: {}", remedy(*is_out_of_memory))]
    Cublas { status: String, is_out_of_memory: bool },

    #[error("NCCL failed: {0}\nhint: each rank needs a GPU of its own; NCCL_DEBUG=WARN shows the cause")]
    Nccl(String),

    #[error("NVRTC failed: {0}")]
    Nvrtc(String),
}

/// The driver's error is part of the message. As a source, it would be printed after the hint.
impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

impl Error {
    /// Whether the machine simply has no GPU, as opposed to one that can't be used.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::NoDriver | Self::NoDevice)
    }

    pub(crate) fn without_hint(&self) -> String {
        self.to_string().lines().next().unwrap_or_default().into()
    }
}

/// The driver and cuBLAS take memory of their own, for code and graphs.
fn remedy(is_out_of_memory: bool) -> &'static str {
    if is_out_of_memory { LESS_MEMORY } else { "`pistar doctor` checks the GPU" }
}

fn describe(error: &DriverError) -> String {
    match error.error_string() {
        Ok(text) => format!("{} ({:?})", text.to_string_lossy(), error.0),
        Err(_) => format!("{:?}", error.0),
    }
}
