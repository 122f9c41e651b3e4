//! A Hugging Face model folder, checked before any weight is read.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use pistar_kernels::{DType, MappedFile};
use rayon::prelude::*;
use safetensors::{Dtype, SafeTensors};
use serde::Deserialize;

use crate::blueprint::{Blueprint, Head, Part, Tensor, TensorKind, transposed};
use crate::config::read_json;
use crate::{Config, Error, HeadKind, Result};

pub(crate) const WEIGHTS: &str = "model.safetensors";
pub(crate) const INDEX: &str = "model.safetensors.index.json";

pub struct Checkpoint {
    pub config: Config,
    pub(crate) folder: PathBuf,
    files: Vec<PathBuf>,
    stored: HashMap<String, Stored>,
}

struct Stored {
    file: usize,
    bytes: Range<usize>,
    dtype: Dtype,
    dimensions: Vec<usize>,
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

impl Checkpoint {
    pub fn open(folder: &Path) -> Result<Self> {
        let config = Config::read(folder)?;
        let files = weight_files(folder)?;
        let mut stored = HashMap::new();
        for (file, path) in files.iter().enumerate() {
            let damaged = |cause: safetensors::SafeTensorError| Error::DamagedWeights {
                path: path.clone(),
                cause: cause.to_string(),
            };
            let (header, metadata) = SafeTensors::read_metadata(&map(path)?).map_err(damaged)?;
            let data = size_of::<u64>() + header;
            stored.extend(metadata.tensors().into_iter().map(|(name, info)| {
                let bytes = data + info.data_offsets.0..data + info.data_offsets.1;
                (name, Stored { file, bytes, dtype: info.dtype, dimensions: info.shape.clone() })
            }));
        }
        let checkpoint = Self { config, folder: folder.into(), files, stored };
        checkpoint.own_parts().try_for_each(|part| checkpoint.find(&part).map(drop))?;
        checkpoint.refuse_extra_layers()?;
        Ok(checkpoint)
    }

    /// They would otherwise be left out without a word.
    fn refuse_extra_layers(&self) -> Result<()> {
        let architecture = &self.config.architecture;
        let names = architecture.family.names();
        let next = format!("{}.{}.", names.layers, architecture.layers);
        match self
            .stored
            .keys()
            .filter(|name| name.trim_start_matches(names.backbone).starts_with(&next))
            .min()
        {
            Some(name) => Err(self.wrong(name, "shows more layers than config.json has".into())),
            None => Ok(()),
        }
    }

    fn wrong(&self, tensor: &str, problem: String) -> Error {
        Error::Tensor { folder: self.folder.clone(), name: tensor.into(), problem }
    }

    /// The files that hold the weights.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// The narrowest type that holds all of the weights exactly.
    pub fn stored_dtype(&self) -> DType {
        let dtypes = self.own_parts().filter_map(|part| self.find(&part).ok().map(|(_, dtype)| dtype));
        dtypes.reduce(|a, b| if a == b { a } else { DType::F32 }).unwrap_or(DType::F32)
    }

    /// A tensor's values in float32, laid out as the model uses them.
    pub(crate) fn read(&self, tensor: &Tensor) -> Result<Vec<f32>> {
        let mut values = Vec::new();
        for part in &tensor.parts {
            let (stored, dtype) = self.find(part)?;
            // Mapped for one tensor at a time, so that the file's pages don't stay in the process.
            let path = &self.files[stored.file];
            let file = map(path)?;
            let shrunk =
                || Error::DamagedWeights { path: path.clone(), cause: "it changed while in use".into() };
            let part_values = decode(file.get(stored.bytes.clone()).ok_or_else(shrunk)?, dtype);
            match tensor.kind {
                TensorKind::TransposedMatrix => values.extend(transposed(&part_values, part.dimensions[1])),
                _ if values.is_empty() => values = part_values,
                _ => values.extend(part_values),
            }
        }
        Ok(values)
    }

    pub(crate) fn blueprint(&self) -> Blueprint {
        let head = if self.config.head == HeadKind::Language { Head::Vocabulary } else { Head::Score };
        Blueprint::new(&self.config.architecture, head)
    }

    /// What the checkpoint must hold. Of a classifier with several labels, only the backbone can be used.
    fn own_parts(&self) -> impl Iterator<Item = Part> {
        let mut blueprint = self.blueprint();
        if matches!(self.config.head, HeadKind::Classifier { labels } if labels != 1) {
            blueprint.tensors.remove(blueprint.head.weight.0);
        }
        blueprint.tensors.into_iter().flat_map(|tensor| tensor.parts)
    }

    fn find(&self, part: &Part) -> Result<(&Stored, DType)> {
        let wrong = |problem: String| self.wrong(&part.name, problem);
        let bare = part.name.strip_prefix(self.config.architecture.family.names().backbone);
        let stored = self.stored.get(&part.name).or_else(|| self.stored.get(bare?));
        let stored = stored.ok_or_else(|| wrong("is missing".into()))?;
        if stored.dimensions != part.dimensions {
            return Err(wrong(format!("has the shape {:?}, not {:?}", stored.dimensions, part.dimensions)));
        }
        match stored.dtype {
            Dtype::F32 => Ok((stored, DType::F32)),
            Dtype::F16 => Ok((stored, DType::F16)),
            Dtype::BF16 => Ok((stored, DType::BF16)),
            other => Err(wrong(format!("is {other}, not float32, float16 or bfloat16"))),
        }
    }
}

fn weight_files(folder: &Path) -> Result<Vec<PathBuf>> {
    if folder.join(WEIGHTS).exists() {
        return Ok(vec![folder.join(WEIGHTS)]);
    }
    if !folder.join(INDEX).exists() {
        return Err(Error::NoWeights { folder: folder.into() });
    }
    let shards: BTreeSet<String> =
        read_json::<Index>(&folder.join(INDEX))?.weight_map.into_values().collect();
    Ok(shards.iter().map(|shard| folder.join(shard)).collect())
}

fn map(path: &Path) -> Result<MappedFile> {
    MappedFile::open(path).map_err(|cause| Error::Read { path: path.into(), cause })
}

fn decode(bytes: &[u8], dtype: DType) -> Vec<f32> {
    fn each<const N: usize>(bytes: &[u8], decode: impl Fn([u8; N]) -> f32 + Sync) -> Vec<f32> {
        bytes.as_chunks().0.par_iter().with_min_len(1 << 16).map(|&bytes| decode(bytes)).collect()
    }
    match dtype {
        DType::F32 => each(bytes, f32::from_le_bytes),
        DType::F16 => each(bytes, |bytes| f16::from_le_bytes(bytes).to_f32()),
        DType::BF16 => each(bytes, |bytes| bf16::from_le_bytes(bytes).to_f32()),
    }
}
