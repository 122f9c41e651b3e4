//! The libraries that suit one card and its driver.

use super::cublas::CublasLibrary;
use super::device::Device;
use super::libraries::{Releases, driver_version};
use super::nvrtc::Nvrtc;
use crate::error::cuda::Result;
use crate::version::Version;

pub struct Toolkit {
    pub(super) nvrtc: Nvrtc,
    pub(super) cublas: CublasLibrary,
}

impl Toolkit {
    pub fn find(device: &Device) -> Result<Self> {
        let releases = Releases::new(driver_version()?, device.capability);
        let nvrtc = Nvrtc::find(releases, device.capability)?;
        Ok(Self { nvrtc, cublas: CublasLibrary::find(releases, nvrtc.place)? })
    }

    /// Each library's name and version.
    pub fn versions(&self) -> [(&'static str, Version); 2] {
        [(Nvrtc::NAME, self.nvrtc.version), (CublasLibrary::NAME, self.cublas.version())]
    }
}
