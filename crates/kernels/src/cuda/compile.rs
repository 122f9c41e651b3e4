//! From the `.cu` files to machine code, by NVRTC at first use and from the user's cache folder after that.

use std::ffi::{CStr, CString};
use std::io::Write;
use std::path::Path;
use std::{fs, ptr};

use cudarc::nvrtc::{result as nvrtc, sys};
use xxhash_rust::xxh3::xxh3_64;

use super::libraries::Library;
use super::tiling::Tiling;
use crate::error::cuda::{Error, Result};
use crate::version::Version;

/// A file's name and text.
type Source = (&'static str, &'static str);

macro_rules! source {
    ($name:literal) => {
        ($name, include_str!(concat!("device_code/", $name)))
    };
}

const HEADERS: [Source; 4] =
    [source!("hardware.cuh"), source!("common.cuh"), source!("normaliser.cuh"), source!("tiles.cuh")];

/// Kernels that are compiled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Family {
    Rows,
    Norm,
    Activation,
    Rotary,
    Attention(Tiling),
    Decode(Tiling),
    Softmax,
    Sample,
    Optimizer,
}

impl Family {
    pub fn source(self) -> Source {
        match self {
            Self::Rows => source!("rows.cu"),
            Self::Norm => source!("norm.cu"),
            Self::Activation => source!("activation.cu"),
            Self::Rotary => source!("rotary.cu"),
            Self::Attention(_) => source!("attention.cu"),
            Self::Decode(_) => source!("decode.cu"),
            Self::Softmax => source!("softmax.cu"),
            Self::Sample => source!("sample.cu"),
            Self::Optimizer => source!("optimizer.cu"),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Compiler {
    version: Version,
    capability: Version,
}

impl Compiler {
    pub fn new(driver: Version, capability: Version) -> Result<Self> {
        let version = Library::Nvrtc.load(driver)?;
        let mut count = 0;
        // SAFETY: NVRTC is loaded, and the list has the length that it asks for.
        let known = unsafe {
            sys::nvrtcGetNumSupportedArchs(&mut count).result()?;
            let mut known = vec![0; count as usize];
            sys::nvrtcGetSupportedArchs(known.as_mut_ptr()).result()?;
            known
        };
        if !known.contains(&(10 * capability.major + capability.minor)) {
            return Err(Error::OldCompiler { version, capability });
        }
        Ok(Self { version, capability })
    }

    /// The cache only saves time, so a folder that can't be read or written is no error.
    pub fn cached(self, family: Family) -> Result<Vec<u8>> {
        let Some(folder) = dirs::cache_dir().map(|cache| cache.join("pistar").join("kernels")) else {
            return self.compile(family);
        };
        let inputs = format!("{:?}", (self.version, self.options(family), family.source(), HEADERS));
        let path = folder.join(format!("{}.{:016x}", family.source().0, xxh3_64(inputs.as_bytes())));
        if let Some((checksum, code)) = fs::read(&path).unwrap_or_default().split_first_chunk()
            && *checksum == xxh3_64(code).to_le_bytes()
        {
            return Ok(code.to_vec());
        }
        let code = self.compile(family)?;
        let _ = store(&folder, &path, &code);
        Ok(code)
    }

    pub fn compile(self, family: Family) -> Result<Vec<u8>> {
        let (file, text) = family.source();
        let program = Program::new(file, text)?;
        // SAFETY: the program is alive.
        match unsafe { nvrtc::compile_program(program.0, &self.options(family)) } {
            Ok(()) => program.machine_code(),
            Err(status) => Err(Error::Compile { file, log: format!("{:?}\n{}", status.0, program.log()?) }),
        }
    }

    fn options(self, family: Family) -> Vec<String> {
        let Version { major, minor } = self.capability;
        let mut options = vec!["--std=c++17".into(), format!("--gpu-architecture=sm_{major}{minor}")];
        if let Family::Attention(tiling) | Family::Decode(tiling) = family {
            options.extend(tiling.definitions().map(|(name, value)| format!("-D{name}={value}")));
        }
        options
    }
}

fn store(folder: &Path, path: &Path, code: &[u8]) -> std::io::Result<()> {
    fs::create_dir_all(folder)?;
    let mut file = tempfile::NamedTempFile::new_in(folder)?;
    file.write_all(&[&xxh3_64(code).to_le_bytes(), code].concat())?;
    file.persist(path)?;
    Ok(())
}

struct Program(sys::nvrtcProgram);

impl Program {
    fn new(file: &str, text: &str) -> Result<Self> {
        let terminated = |text: &str| CString::new(text).expect("sources hold no zero byte");
        let file = terminated(file);
        let text = terminated(text);
        let names = HEADERS.map(|(name, _)| terminated(name));
        let texts = HEADERS.map(|(_, text)| terminated(text));
        let [names, texts] = [&names, &texts].map(|strings| strings.each_ref().map(|string| string.as_ptr()));
        let mut program = ptr::null_mut();
        let count = HEADERS.len() as i32;
        // SAFETY: the strings outlive the call, which copies them, and both lists have `count` entries.
        unsafe {
            sys::nvrtcCreateProgram(
                &mut program,
                text.as_ptr(),
                file.as_ptr(),
                count,
                texts.as_ptr(),
                names.as_ptr(),
            )
        }
        .result()?;
        Ok(Self(program))
    }

    fn machine_code(&self) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is compiled, and the buffer has the size that NVRTC asks for.
        unsafe {
            sys::nvrtcGetCUBINSize(self.0, &mut size).result()?;
            let mut code = vec![0u8; size];
            sys::nvrtcGetCUBIN(self.0, code.as_mut_ptr().cast()).result()?;
            Ok(code)
        }
    }

    fn log(&self) -> Result<String> {
        // SAFETY: the program is alive.
        let log = unsafe { nvrtc::get_program_log(self.0) }?;
        let log = CStr::from_bytes_until_nul(bytemuck::cast_slice(&log)).unwrap_or_default();
        Ok(log.to_string_lossy().trim().into())
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and is not used again.
        let _ = unsafe { sys::nvrtcDestroyProgram(&mut self.0) };
    }
}
