//! Finding NVIDIA's libraries. Each is called through the handle that was opened here. Asking the system for it again
//! by name could give another copy, such as an old toolkit's.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use cudarc::driver;
use cudarc::driver::sys::CUresult;

use crate::error::cuda::{Error, Result};
use crate::version::Version;

const OLDEST_CUDA: i32 = 12;
/// CUDA 13 has dropped the cards before this one, which is Turing.
const OLDEST_CAPABILITY_OF_CUDA_13: Version = Version { major: 7, minor: 5 };

/// Declares a library's functions, and `of`, which finds them in it and keeps it loaded for good.
macro_rules! functions {
    (struct $name:ident { $(fn $function:ident($($parameter:ty),* $(,)?) -> $result:ty;)* }) => {
        #[allow(non_snake_case)]
        #[derive(Clone, Copy)]
        struct $name {
            $($function: unsafe extern "C" fn($($parameter),*) -> $result,)*
        }

        impl $name {
            fn of(library: libloading::Library) -> Option<Self> {
                let library = std::mem::ManuallyDrop::new(library);
                // SAFETY: the types are those of the library's header, with device pointers as 64-bit numbers.
                Some(unsafe { Self { $($function: *library.get(stringify!($function)).ok()?,)* } })
            }
        }
    };
}

pub(super) use functions;

/// Starts the driver, and gives the latest CUDA that it supports. cudarc panics at a call into a driver that is
/// missing, so every way into the back end starts here.
pub fn driver_version() -> Result<Version> {
    // SAFETY: this loads NVIDIA's driver library, whose initialisers are sound.
    if !unsafe { driver::sys::is_culib_present() } {
        return Err(Error::NoDriver);
    }
    driver::result::init().map_err(|error| match error.0 {
        CUresult::CUDA_ERROR_NO_DEVICE => Error::NoDevice,
        CUresult::CUDA_ERROR_STUB_LIBRARY => Error::NoDriver,
        _ => error.into(),
    })?;
    let mut number = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { driver::sys::cuDriverGetVersion(&mut number) }.result()?;
    let version = Version { major: number / 1000, minor: number % 1000 / 10 };
    if version.major < OLDEST_CUDA { Err(Error::OldDriver(version)) } else { Ok(version) }
}

/// Where a library may be installed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    LibraryPath,
    Toolkit,
    Wheel,
}

impl Place {
    pub const ALL: [Self; 3] = [Self::LibraryPath, Self::Toolkit, Self::Wheel];

    /// The copies of a library that are here and can be loaded, each with its folder.
    pub fn open(self, file: String) -> impl Iterator<Item = (PathBuf, libloading::Library)> {
        self.folders().into_iter().filter_map(move |folder| {
            let library = open(folder.join(&file))?;
            Some((folder, library))
        })
    }

    fn folders(self) -> Vec<PathBuf> {
        match self {
            // The system searches for a name that has no folder.
            Self::LibraryPath => vec![PathBuf::new()],
            Self::Toolkit => {
                let named =
                    ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
                let roots = named.map(PathBuf::from).chain(["/usr/local/cuda".into()]);
                roots.flat_map(|root| [root.join("lib64"), root.join("lib")]).collect()
            }
            Self::Wheel => WHEEL_FOLDERS.clone(),
        }
    }
}

pub(super) fn open(path: impl AsRef<OsStr>) -> Option<libloading::Library> {
    // SAFETY: the paths are those of NVIDIA's libraries, whose initialisers are sound.
    unsafe { libloading::Library::new(path.as_ref()) }.ok()
}

/// Where pip puts NVIDIA's wheels for the Python on the PATH. `-I` keeps the working folder's modules from running.
static WHEEL_FOLDERS: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
    let script = "import site; print(*site.getsitepackages(), site.getusersitepackages(), sep='\\n')";
    let output = Command::new("python3").args(["-I", "-c", script]).output();
    let sites = output.map(|output| String::from_utf8_lossy(&output.stdout).into_owned()).unwrap_or_default();
    let packages =
        sites.lines().flat_map(|site| Path::new(site).join("nvidia").read_dir()).flatten().flatten();
    packages.map(|package| package.path().join("lib")).collect()
});

/// The major versions of CUDA whose libraries run on both a driver and a card.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Releases {
    newest: i32,
}

impl Releases {
    pub fn new(driver: Version, capability: Version) -> Self {
        Self { newest: if capability < OLDEST_CAPABILITY_OF_CUDA_13 { OLDEST_CUDA } else { driver.major } }
    }

    pub fn newest_first(self) -> impl Iterator<Item = i32> {
        (OLDEST_CUDA..=self.newest).rev()
    }

    /// What to give `pip install` for NVRTC and cuBLAS.
    pub fn wheels(self) -> &'static str {
        match self.newest {
            OLDEST_CUDA => "nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12",
            _ => "nvidia-cublas nvidia-cuda-nvrtc",
        }
    }

    pub fn missing(self, name: &'static str) -> Error {
        Error::NoLibrary { name, newest_cuda: self.newest, wheels: self.wheels() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_card_that_cuda_13_has_dropped_gets_the_libraries_of_cuda_12() {
        let releases =
            |major, minor| Releases::new(Version { major: 13, minor: 0 }, Version { major, minor });
        assert_eq!(Vec::from_iter(releases(7, 5).newest_first()), [13, 12]);
        assert_eq!(Vec::from_iter(releases(7, 0).newest_first()), [12]);
        assert!(releases(6, 0).wheels().contains("nvidia-cuda-nvrtc-cu12"));
    }
}
