//! Tensors in safetensors files, found by name and read one at a time.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};

use half::f16;
use pistar_kernels::{DType, MappedFile};
use rayon::prelude::*;
use safetensors::{Dtype, SafeTensorError, SafeTensors};
use xxhash_rust::xxh3::xxh3_128;

use super::bitsandbytes::{self, LEVELS_OF_SCALES, LEVELS_TABLE, SCALES, SCALES_OF_SCALES, STATE, State};
use crate::error::{Error, Result};

/// Tensors by their names.
pub(crate) type Listing = BTreeMap<String, StoredTensor>;

#[derive(Clone)]
pub(crate) struct StoredTensor {
    path: PathBuf,
    bytes: Range<usize>,
    pub dtype: Dtype,
    pub dimensions: Vec<usize>,
    /// The tensors that go with the bytes of one in NF4, by their suffixes.
    companions: Listing,
}

/// A stored tensor whose values can be read in pieces, from any thread.
pub(crate) struct OpenTensor {
    file: MappedFile,
    bytes: Range<usize>,
    encoding: Encoding,
    pub length: usize,
}

enum Encoding {
    Float(DType),
    /// With each block's scale.
    Nf4(Vec<f32>),
}

const PIECE: usize = 1 << 16;

/// What a file holds. Refuses one that is cut short.
pub(crate) fn list(path: &Path) -> Result<Listing> {
    let damaged =
        |cause: SafeTensorError| Error::DamagedWeights { path: path.into(), cause: cause.to_string() };
    let (header, metadata) = SafeTensors::read_metadata(&map(path)?).map_err(damaged)?;
    let data = size_of::<u64>() + header;
    let tensors = metadata.tensors().into_iter().map(|(name, info)| {
        let bytes = data + info.data_offsets.0..data + info.data_offsets.1;
        (
            name,
            StoredTensor {
                path: path.into(),
                bytes,
                dtype: info.dtype,
                dimensions: info.shape.clone(),
                companions: Listing::new(),
            },
        )
    });
    Ok(tensors.collect())
}

/// Makes one tensor of each that bitsandbytes has saved as several.
pub(crate) fn join_quantised(listing: &mut Listing, folder: &Path) -> Result<()> {
    let names = Vec::from_iter(listing.keys().filter_map(|name| name.strip_suffix(STATE)).map(String::from));
    for name in names {
        let wrong = |problem| Error::Tensor { folder: folder.into(), name: name.clone(), problem };
        let suffixes = [STATE, SCALES, LEVELS_TABLE, SCALES_OF_SCALES, LEVELS_OF_SCALES];
        let take = |suffix: &str| Some((suffix.to_owned(), listing.remove(&format!("{name}{suffix}"))?));
        let companions = suffixes.into_iter().filter_map(take).collect();
        let tensor = listing.get_mut(&name).ok_or_else(|| wrong("is missing".into()))?;
        tensor.companions = companions;
        tensor.dimensions = tensor.nf4_scales().map_err(wrong)?.0.shape;
    }
    Ok(())
}

impl OpenTensor {
    /// Fills `target` with the values from `start` on.
    pub fn read_into(&self, start: usize, target: &mut [f32]) {
        fn decode_all<const N: usize>(bytes: &[u8], target: &mut [f32], decode: impl Fn([u8; N]) -> f32) {
            for (value, &bytes) in target.iter_mut().zip(bytes.as_chunks().0) {
                *value = decode(bytes);
            }
        }
        let bytes = &self.file[self.bytes.clone()];
        match &self.encoding {
            Encoding::Nf4(scales) => bitsandbytes::decode(bytes, scales, start, target),
            Encoding::Float(dtype) => {
                let bytes = &bytes[start * dtype.bytes()..];
                match dtype {
                    DType::F32 => decode_all(bytes, target, f32::from_le_bytes),
                    DType::F16 => decode_all(bytes, target, |bytes| f16::from_le_bytes(bytes).to_f32()),
                    DType::BF16 => {
                        decode_all(bytes, target, |[low, high]| f32::from_le_bytes([0, 0, low, high]))
                    }
                }
            }
        }
    }
}

impl StoredTensor {
    pub fn is_quantised(&self) -> bool {
        !self.companions.is_empty()
    }

    /// `None` for a type that pistar doesn't read.
    pub fn float_type(&self) -> Option<DType> {
        match self.dtype {
            _ if self.is_quantised() => Some(DType::F32),
            Dtype::F32 => Some(DType::F32),
            Dtype::F16 => Some(DType::F16),
            Dtype::BF16 => Some(DType::BF16),
            _ => None,
        }
    }

    /// `dtype` is its `float_type`.
    pub fn open(&self, dtype: DType) -> Result<OpenTensor> {
        let damaged = |cause| Error::DamagedWeights { path: self.path.clone(), cause };
        let encoding = match self.is_quantised() {
            true => Encoding::Nf4(self.nf4_scales().map_err(damaged)?.1),
            false => Encoding::Float(dtype),
        };
        Ok(OpenTensor {
            file: self.map()?,
            bytes: self.bytes.clone(),
            encoding,
            length: self.dimensions.iter().product(),
        })
    }

    pub fn read(&self, dtype: DType) -> Result<Vec<f32>> {
        let open = self.open(dtype)?;
        let mut values = vec![0.0; open.length];
        values
            .par_chunks_mut(PIECE)
            .enumerate()
            .for_each(|(piece, values)| open.read_into(piece * PIECE, values));
        Ok(values)
    }

    fn nf4_scales(&self) -> Result<(State, Vec<f32>), String> {
        let companion = |suffix: &str| self.companions.get(suffix)?.with_bytes(<[u8]>::to_vec).ok();
        let state = serde_json::from_slice(&companion(STATE).unwrap_or_default());
        let state: State = state.map_err(|cause| format!("has a `{STATE}` that can't be read: {cause}"))?;
        if self.bytes.len() < state.elements().div_ceil(2) {
            return Err("has too few bytes for its shape".into());
        }
        let scales = state.scales(companion)?;
        Ok((state, scales))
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

    fn with_bytes<T>(&self, work: impl FnOnce(&[u8]) -> T) -> Result<T> {
        Ok(work(&self.map()?[self.bytes.clone()]))
    }

    /// The file is mapped for one tensor at a time, so that its pages don't stay in the process.
    fn map(&self) -> Result<MappedFile> {
        let shrunk =
            || Error::DamagedWeights { path: self.path.clone(), cause: "it changed while in use".into() };
        Some(map(&self.path)?).filter(|file| file.len() >= self.bytes.end).ok_or_else(shrunk)
    }
}

fn map(path: &Path) -> Result<MappedFile> {
    MappedFile::open(path).map_err(|cause| Error::Read { path: path.into(), cause })
}
