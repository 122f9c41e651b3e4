//! What can go wrong with a GPU, and what to do about it.

use cudarc::cublaslt::result::CublasError;
use cudarc::cublaslt::sys::cublasStatus_t;
use cudarc::driver::DriverError;
use cudarc::driver::sys::CUresult;
use cudarc::nvrtc::result::NvrtcError;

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

    #[error("the {name} has compute capability {capability}, and pistar needs 8.0 (Ampere) or later")]
    OldDevice { name: String, capability: Version },

    #[error("NVIDIA's {name} library was not found\nhint: run `pip install {wheels}`, or set CUDA_HOME")]
    NoLibrary { name: &'static str, wheels: &'static str },

    #[error(
        "{name} {version} was found, which doesn't suit a driver for CUDA {driver}\n\
         hint: take it off the library path, and run `pip install {wheels}`"
    )]
    UnsuitableLibrary { name: &'static str, version: Version, driver: Version, wheels: &'static str },

    #[error(
        "NVRTC {version} can't compile for compute capability {capability}\n\
         hint: install a later one, in place of this one"
    )]
    OldCompiler { version: Version, capability: Version },

    #[error("the GPU ran out of memory while asking for {} MB more\nhint: {LESS_MEMORY}", bytes.div_ceil(1 << 20))]
    OutOfMemory { bytes: usize },

    #[error(
        "attention heads of {size} need more shared memory than this GPU has\n\
         hint: use [[dtype=bfloat16]] or [[device=cpu]]"
    )]
    HeadTooLarge { size: usize },

    #[error("NVRTC can't compile {file}:\n{log}")]
    Compile { file: &'static str, log: String },

    #[error("NVIDIA's driver failed: {}\nhint: {}", describe(.0), remedy(.0.0 == CUresult::CUDA_ERROR_OUT_OF_MEMORY))]
    Driver(#[from] DriverError),

    #[error("cuBLAS failed: {:?}\nhint: {}", .0.0, remedy(.0.0 == cublasStatus_t::CUBLAS_STATUS_ALLOC_FAILED))]
    Cublas(#[from] CublasError),

    #[error("NCCL failed: {0}\nhint: each rank needs a GPU of its own; NCCL_DEBUG=WARN shows the cause")]
    Nccl(String),

    #[error("NVRTC failed: {:?}", .0.0)]
    Nvrtc(#[from] NvrtcError),
}

impl Error {
    /// Whether the machine simply has no GPU, as opposed to one that can't be used.
    pub fn is_absence(&self) -> bool {
        matches!(self, Self::NoDriver | Self::NoDevice)
    }
}

/// The driver and cuBLAS take memory of their own, for code and graphs.
fn remedy(is_out_of_memory: bool) -> &'static str {
    if is_out_of_memory { LESS_MEMORY } else { "`pistar doctor` checks the GPU" }
}

fn describe(error: &DriverError) -> String {
    error.error_string().map_or_else(|_| format!("{:?}", error.0), |text| text.to_string_lossy().into_owned())
}
