//! Finding NVIDIA's libraries. cudarc panics at a call into one that is missing, so every way into the back
//! end starts here.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use cudarc::driver::sys::CUresult;
use cudarc::{cublaslt, driver, nvrtc};

use crate::error::cuda::{Error, Result};
use crate::version::Version;

const OLDEST_CUDA: i32 = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Library {
    Nvrtc,
    Cublas,
}

/// Starts the driver, and gives the latest CUDA that it supports.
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

impl Library {
    pub const ALL: [Self; 2] = [Self::Nvrtc, Self::Cublas];

    pub fn name(self) -> &'static str {
        match self {
            Self::Nvrtc => "NVRTC",
            Self::Cublas => "cuBLAS",
        }
    }

    /// Loads the one on the library path, or else a toolkit's or a pip wheel's. The driver must be able to run it.
    pub fn load(self, driver: Version) -> Result<Version> {
        let wheels = match driver.major {
            12 => "nvidia-cublas-cu12 nvidia-cuda-nvrtc-cu12",
            _ => "nvidia-cublas nvidia-cuda-nvrtc",
        };
        let name = self.name();
        let majors = OLDEST_CUDA..=driver.major;
        let found_in = |folders: &[PathBuf]| {
            let mut choices =
                majors.clone().rev().flat_map(|major| folders.iter().map(move |at| (major, at)));
            choices.any(|(major, folder)| self.load_from(folder, major) && self.is_present())
        };
        // A suitable one is loaded first, since cudarc would settle for an older one on the library path.
        let on_the_path = [PathBuf::new()];
        if !(found_in(&on_the_path)
            || found_in(&toolkit_folders())
            || found_in(&WHEEL_FOLDERS)
            || self.is_present())
        {
            return Err(Error::NoLibrary { name, wheels });
        }
        let version = self.version()?;
        if !majors.contains(&version.major) {
            return Err(Error::UnsuitableLibrary { name, version, driver, wheels });
        }
        Ok(version)
    }

    fn is_present(self) -> bool {
        // SAFETY: these load NVIDIA's libraries, whose initialisers are sound.
        unsafe {
            match self {
                Self::Nvrtc => nvrtc::sys::is_culib_present(),
                Self::Cublas => cublaslt::sys::is_culib_present(),
            }
        }
    }

    /// cudarc asks the system for libraries by name alone, and the system knows the names of those it has loaded.
    fn load_from(self, folder: &Path, major: i32) -> bool {
        let keep_loaded = |path: PathBuf| {
            // SAFETY: as in `is_present`.
            unsafe { libloading::Library::new(path) }.map(std::mem::forget).is_ok()
        };
        match self {
            Self::Cublas => keep_loaded(folder.join(format!("libcublasLt.so.{major}"))),
            Self::Nvrtc => {
                // NVRTC itself asks for this one by name.
                let builtins = format!("libnvrtc-builtins.so.{major}.");
                let files = folder.read_dir().into_iter().flatten().flatten();
                for file in files.filter(|file| file.file_name().to_string_lossy().starts_with(&builtins)) {
                    keep_loaded(file.path());
                }
                keep_loaded(folder.join(format!("libnvrtc.so.{major}")))
            }
        }
    }

    fn version(self) -> Result<Version> {
        let mut version = Version { major: 0, minor: 0 };
        match self {
            Self::Nvrtc => {
                // SAFETY: the library is present, and the pointers are to live integers.
                unsafe { nvrtc::sys::nvrtcVersion(&mut version.major, &mut version.minor) }.result()?
            }
            Self::Cublas => {
                // SAFETY: the library is present.
                let number = unsafe { cublaslt::sys::cublasLtGetVersion() } as i32;
                version = Version { major: number / 10_000, minor: number % 10_000 / 100 };
            }
        }
        Ok(version)
    }
}

/// From the library path, or else from a toolkit or a pip wheel.
pub(super) fn load_by_name(name: &str) -> Option<libloading::Library> {
    // SAFETY: as in `Library::is_present`.
    let load = |path: PathBuf| unsafe { libloading::Library::new(path) }.ok();
    load(name.into()).or_else(|| {
        toolkit_folders().iter().chain(&*WHEEL_FOLDERS).find_map(|folder| load(folder.join(name)))
    })
}

fn toolkit_folders() -> Vec<PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"].into_iter().filter_map(std::env::var_os);
    let roots = named.map(PathBuf::from).chain(["/usr/local/cuda".into()]);
    roots.flat_map(|root| [root.join("lib64"), root.join("lib")]).collect()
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
