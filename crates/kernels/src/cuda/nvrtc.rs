//! NVRTC, NVIDIA's compiler as a library.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use super::libraries::{self, Place, Releases, functions};
use crate::error::cuda::{Error, Result};
use crate::version::Version;

/// A file's name and text.
pub(super) type Source = (&'static str, &'static str);

type Status = c_int;
type ProgramHandle = *mut c_void;
type Strings = *const *const c_char;

functions! {
    struct Functions {
        fn nvrtcVersion(*mut c_int, *mut c_int) -> Status;
        fn nvrtcGetErrorString(Status) -> *const c_char;
        fn nvrtcGetNumSupportedArchs(*mut c_int) -> Status;
        fn nvrtcGetSupportedArchs(*mut c_int) -> Status;
        fn nvrtcCreateProgram(*mut ProgramHandle, *const c_char, *const c_char, c_int, Strings, Strings) -> Status;
        fn nvrtcDestroyProgram(*mut ProgramHandle) -> Status;
        fn nvrtcCompileProgram(ProgramHandle, c_int, Strings) -> Status;
        fn nvrtcGetCUBINSize(ProgramHandle, *mut usize) -> Status;
        fn nvrtcGetCUBIN(ProgramHandle, *mut c_char) -> Status;
        fn nvrtcGetProgramLogSize(ProgramHandle, *mut usize) -> Status;
        fn nvrtcGetProgramLog(ProgramHandle, *mut c_char) -> Status;
    }
}

#[derive(Clone, Copy)]
pub(super) struct Nvrtc {
    functions: Functions,
    pub version: Version,
    pub place: Place,
}

impl Nvrtc {
    pub const NAME: &str = "NVRTC";

    /// The first that can compile for the card. Older ones are passed over.
    pub fn find(releases: Releases, capability: Version) -> Result<Self> {
        let mut failure = releases.missing(Self::NAME);
        for place in Place::ALL {
            for major in releases.newest_first() {
                for (folder, library) in place.open(format!("libnvrtc.so.{major}")) {
                    let Some(functions) = Functions::of(library) else { continue };
                    let version = functions.version()?;
                    load_builtins(&folder, version);
                    if functions.capabilities()?.contains(&(10 * capability.major + capability.minor)) {
                        return Ok(Self { functions, version, place });
                    }
                    failure = Error::OldCompiler { version, capability, wheels: releases.wheels() };
                }
            }
        }
        Err(failure)
    }

    /// Machine code for the architecture that `options` name.
    pub fn compile(&self, source: Source, headers: &[Source], options: &[String]) -> Result<Vec<u8>> {
        let functions = &self.functions;
        let program = Program::new(functions, source, headers)?;
        let options = CStrings::new(options.iter().map(String::as_str));
        // SAFETY: the program is alive, and the list has as many strings as NVRTC is told.
        let status = unsafe {
            (functions.nvrtcCompileProgram)(program.handle, options.count(), options.pointers.as_ptr())
        };
        if let Err(cause) = functions.check(status) {
            let log = program.output(functions.nvrtcGetProgramLogSize, functions.nvrtcGetProgramLog)?;
            let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
            return Err(Error::Compile { file: source.0, log: format!("{cause}\n{}", log.trim()) });
        }
        program.output(functions.nvrtcGetCUBINSize, functions.nvrtcGetCUBIN)
    }
}

/// NVRTC asks the system for this library by name, and the system knows the names of those that it has loaded.
fn load_builtins(folder: &Path, version: Version) {
    std::mem::forget(libraries::open(folder.join(format!("libnvrtc-builtins.so.{version}"))));
}

impl Functions {
    fn check(&self, status: Status) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC gives a static string for any status.
        let text = unsafe { CStr::from_ptr((self.nvrtcGetErrorString)(status)) };
        Err(Error::Nvrtc(text.to_string_lossy().into_owned()))
    }

    fn version(&self) -> Result<Version> {
        let mut version = Version { major: 0, minor: 0 };
        // SAFETY: the pointers are to live integers.
        self.check(unsafe { (self.nvrtcVersion)(&mut version.major, &mut version.minor) })?;
        Ok(version)
    }

    /// Those that it can compile for, with 8.6 as 86.
    fn capabilities(&self) -> Result<Vec<c_int>> {
        let mut count = 0;
        // SAFETY: the list has the length that NVRTC asks for.
        unsafe {
            self.check((self.nvrtcGetNumSupportedArchs)(&mut count))?;
            let mut known = vec![0; count as usize];
            self.check((self.nvrtcGetSupportedArchs)(known.as_mut_ptr()))?;
            Ok(known)
        }
    }
}

struct Program<'a> {
    functions: &'a Functions,
    handle: ProgramHandle,
}

impl<'a> Program<'a> {
    fn new(functions: &'a Functions, (file, text): Source, headers: &[Source]) -> Result<Self> {
        let own = CStrings::new([text, file]);
        let names = CStrings::new(headers.iter().map(|&(name, _)| name));
        let texts = CStrings::new(headers.iter().map(|&(_, text)| text));
        let mut handle = ptr::null_mut();
        // SAFETY: the strings outlive the call, which copies them, and both lists have as many as NVRTC is told.
        functions.check(unsafe {
            (functions.nvrtcCreateProgram)(
                &mut handle,
                own.pointers[0],
                own.pointers[1],
                names.count(),
                texts.pointers.as_ptr(),
                names.pointers.as_ptr(),
            )
        })?;
        Ok(Self { functions, handle })
    }

    /// What `get` writes, of the size that `get_size` gives.
    fn output(
        &self,
        get_size: unsafe extern "C" fn(ProgramHandle, *mut usize) -> Status,
        get: unsafe extern "C" fn(ProgramHandle, *mut c_char) -> Status,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is alive, and the buffer has the size that NVRTC asks for.
        unsafe {
            self.functions.check(get_size(self.handle, &mut size))?;
            let mut bytes = vec![0u8; size];
            self.functions.check(get(self.handle, bytes.as_mut_ptr().cast()))?;
            Ok(bytes)
        }
    }
}

impl Drop for Program<'_> {
    fn drop(&mut self) {
        // SAFETY: the program is alive, and is not used again.
        unsafe { (self.functions.nvrtcDestroyProgram)(&mut self.handle) };
    }
}

/// Strings as C takes a list of them.
struct CStrings {
    _owned: Vec<CString>,
    pointers: Vec<*const c_char>,
}

impl CStrings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let terminated = |text| CString::new(text).expect("sources hold no zero byte");
        let owned = Vec::from_iter(texts.into_iter().map(terminated));
        Self { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }
}
