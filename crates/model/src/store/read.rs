//! Tensors in safetensors files, found by name and read one at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use pistar_kernels::{DType, MappedFile};
use rayon::prelude::*;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use xxhash_rust::xxh3::xxh3_128;

use crate::error::{Error, Result};

/// Tensors by their names.
pub(crate) type Listing = BTreeMap<String, StoredTensor>;

#[derive(Clone)]
pub(crate) struct StoredTensor {
    path: PathBuf,
    bytes: Range<usize>,
    pub dtype: Dtype,
    pub dimensions: Vec<usize>,
}

/// What a file holds. Refuses one that is cut short.
pub(crate) fn list(path: &Path) -> Result<Listing> {
    let damaged =
        |cause: SafeTensorError| Error::DamagedWeights { path: path.into(), cause: cause.to_string() };
    let (header, metadata) = SafeTensors::read_metadata(&map(path)?).map_err(damaged)?;
    let data = size_of::<u64>() + header;
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        let bytes = data + info.data_offsets.0..data + info.data_offsets.1;
        (name, StoredTensor { path: path.into(), bytes, dtype: info.dtype, dimensions: info.shape.clone() })
    });
    Ok(tensors.collect())
}

impl StoredTensor {
    /// `None` for a type that pistar doesn't read.
    pub fn float_type(&self) -> Option<DType> {
        match self.dtype {
            Dtype::F32 => Some(DType::F32),
            Dtype::F16 => Some(DType::F16),
            Dtype::BF16 => Some(DType::BF16),
            _ => None,
        }
    }

    pub fn read(&self, dtype: DType) -> Result<Vec<f32>> {
        fn decode_all<const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> f32 + Sync) -> Vec<f32> {
            bytes.as_chunks().0.par_iter().with_min_len(1 << 16).map(|&bytes| decode(bytes)).collect()
        }
        self.with_bytes(|bytes| match dtype {
            DType::F32 => decode_all(bytes, f32::from_le_bytes),
            DType::F16 => decode_all(bytes, |bytes| f16::from_le_bytes(bytes).to_f32()),
            DType::BF16 => decode_all(bytes, |bytes| bf16::from_le_bytes(bytes).to_f32()),
        })
    }

    pub fn digest(&self) -> Result<u128> {
        self.with_bytes(xxh3_128)
    }

    pub fn has_same_values(&self, other: &Self) -> Result<bool> {
        match (self.float_type(), other.float_type()) {
            _ if self.dimensions != other.dimensions => Ok(false),
            (Some(ours), Some(theirs)) if ours != theirs => Ok(self.read(ours)? == other.read(theirs)?),
            _ => self.with_bytes(|ours| other.with_bytes(|theirs| ours == theirs))?,
        }
    }

    /// The file is mapped for one tensor at a time, so that its pages don't stay in the process.
    fn with_bytes<T>(&self, work: impl FnOnce(&[u8]) -> T) -> Result<T> {
        let file = map(&self.path)?;
        let shrunk =
            || Error::DamagedWeights { path: self.path.clone(), cause: "it changed while in use".into() };
        Ok(work(file.get(self.bytes.clone()).ok_or_else(shrunk)?))
    }
}

fn map(path: &Path) -> Result<MappedFile> {
    MappedFile::open(path).map_err(|cause| Error::Read { path: path.into(), cause })
}
