//! From the `.cu` files to machine code, by NVRTC at first use and from the user's cache folder after that.

use std::fs;
use std::io::Write;
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64;

use super::nvrtc::{Nvrtc, Source};
use super::tiling::Tiling;
use crate::DType;
use crate::error::cuda::Result;
use crate::version::Version;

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
    Product,
    Grouped(DType),
    Convolution,
    DeltaRule { key_size: usize, value_size: usize },
    RelativeAttention,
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
            Self::Product => source!("product.cu"),
            Self::Grouped(_) => source!("grouped.cu"),
            Self::Convolution => source!("convolution.cu"),
            Self::DeltaRule { .. } => source!("delta_rule.cu"),
            Self::RelativeAttention => source!("relative_attention.cu"),
        }
    }

    fn definitions(self) -> Vec<(&'static str, usize)> {
        match self {
            Self::Attention(tiling) | Self::Decode(tiling) => tiling.definitions().into(),
            Self::Grouped(dtype) => vec![("NARROW", (dtype == DType::BF16).into())],
            Self::DeltaRule { key_size, value_size } => {
                vec![("KEY_SIZE", key_size), ("VALUE_SIZE", value_size)]
            }
            _ => Vec::new(),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Compiler {
    pub nvrtc: Nvrtc,
    pub capability: Version,
}

impl Compiler {
    /// The cache only saves time, so a folder that can't be read or written is no error.
    pub fn cached(self, family: Family) -> Result<Vec<u8>> {
        let Some(folder) = dirs::cache_dir().map(|cache| cache.join("pistar").join("kernels")) else {
            return self.compile(family);
        };
        let inputs = format!("{:?}", (self.nvrtc.version, self.options(family), family.source(), HEADERS));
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
        self.nvrtc.compile(family.source(), &HEADERS, &self.options(family))
    }

    fn options(self, family: Family) -> Vec<String> {
        let Version { major, minor } = self.capability;
        let tiling = match family {
            Family::Attention(tiling) | Family::Decode(tiling) => Some(tiling),
            _ => None,
        };
        let suffix = if tiling.is_some_and(Tiling::is_specific) { "a" } else { "" };
        let mut options = vec!["--std=c++17".into(), format!("--gpu-architecture=sm_{major}{minor}{suffix}")];
        options.extend(family.definitions().into_iter().map(|(name, value)| format!("-D{name}={value}")));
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
