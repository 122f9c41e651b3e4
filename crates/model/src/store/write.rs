//! Writing weights as safetensors, one tensor in memory at a time.

use std::borrow::Cow;
use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::path::Path;

use half::{bf16, f16};
use pistar_kernels::{Backend, DType};
use rayon::prelude::*;
use safetensors::{Dtype, View};
use serde_json::json;

use super::full_weights::{INDEX, WEIGHTS};
use super::other_parts::OtherParts;
use super::peft::{self, AdapterConfig};
use crate::describe::tensor::{Order, Part};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::{Error, Result, write_failed};
use crate::json::write_json;
use crate::network::parameters::Parameters;

pub(crate) const SHARD_BYTES: usize = 5_000_000_000;

/// The file that holds a model's own weights unless they are sharded, and what their names start with there.
pub(crate) fn weights_file(tensors: &TensorList) -> (&'static str, &'static str) {
    if tensors.adapter.is_some() { (AdapterConfig::WEIGHTS_FILE, peft::PREFIX) } else { (WEIGHTS, "") }
}

pub(crate) fn write_weights<B: Backend>(
    parameters: &Parameters<B>,
    other_parts: &OtherParts,
    folder: &Path,
    dtype: DType,
    shard_bytes: usize,
) -> Result<()> {
    let tensors = &parameters.tensors;
    let (unsharded_name, prefix) = weights_file(tensors);
    // PEFT reads an adapter from one file, whatever its size.
    let shard_bytes = if tensors.adapter.is_some() { usize::MAX } else { shard_bytes };
    let recent = &Recent { parameters, held: RefCell::default() };
    let mut all = Vec::new();
    for (id, tensor) in tensors.with_ids().filter(|&(id, _)| tensors.is_saved(id)) {
        let names = tensor.parts.iter().map(|part| &part.name).enumerate();
        for (index, name) in names.chain(tensor.second_name.iter().map(|name| (0, name))) {
            let dimensions = tensor.parts[index].dimensions.clone();
            all.push(LazyTensor::new(format!("{prefix}{name}"), dimensions, dtype, move || {
                recent.part(id, index)
            }));
        }
    }
    if tensors.adapter.is_none() {
        for (name, stored) in &other_parts.tensors {
            let dtype = stored.float_type().unwrap_or(DType::F32);
            let copy =
                LazyTensor::new(name.clone(), stored.dimensions.clone(), dtype, move || stored.read(dtype));
            // They were not trained, and some hold infinite bounds.
            all.push(LazyTensor { must_be_finite: false, ..copy });
        }
        other_parts.copy_files(folder)?;
    }

    let mut shards: Vec<Vec<LazyTensor>> = Vec::new();
    let mut total = 0;
    let mut in_shard = 0;
    for lazy in all {
        let bytes = (&lazy).data_len();
        match shards.last_mut() {
            Some(shard) if in_shard + bytes <= shard_bytes => shard.push(lazy),
            _ => {
                shards.push(vec![lazy]);
                in_shard = 0;
            }
        }
        in_shard += bytes;
        total += bytes;
    }

    let count = shards.len();
    let mut weight_map = BTreeMap::new();
    for (number, shard) in (1..).zip(shards) {
        let name = if count == 1 {
            unsharded_name.into()
        } else {
            format!("model-{number:05}-of-{count:05}.safetensors")
        };
        weight_map.extend(shard.iter().map(|lazy| (lazy.name.clone(), name.clone())));
        write_tensors(&folder.join(name), shard)?;
    }
    if count > 1 {
        write_json(
            &folder.join(INDEX),
            &json!({"metadata": {"total_size": total}, "weight_map": weight_map}),
        )?;
    }
    Ok(())
}

/// The tensors that were fetched last. A file has its parts in the order of their names, in which those of a layer's two
/// stacks of experts alternate.
struct Recent<'a, B: Backend> {
    parameters: &'a Parameters<B>,
    held: RefCell<Vec<(TensorId, Vec<f32>)>>,
}

impl<B: Backend> Recent<'_, B> {
    const COUNT: usize = 2;

    fn part(&self, id: TensorId, index: usize) -> Result<Vec<f32>> {
        let tensor = &self.parameters.tensors[id];
        let mut held = self.held.borrow_mut();
        let values = match held.iter().position(|(own, _)| *own == id) {
            Some(place) => held.remove(place).1,
            None => self.parameters.values(id)?.0,
        };
        if let [Part { order: Order::Same, .. }] = tensor.parts[..] {
            return Ok(values);
        }
        let part = tensor.stored_part(&values, index);
        held.insert(0, (id, values));
        held.truncate(Self::COUNT);
        Ok(part)
    }
}

pub(crate) fn write_tensors(path: &Path, tensors: Vec<LazyTensor>) -> Result<()> {
    let format = HashMap::from([("format".into(), "pt".into())]);
    // The library renames a private temporary file into place, which nobody else could then read.
    let usual_permissions =
        File::create(path).and_then(|file| file.metadata()).map_err(write_failed(path))?.permissions();
    safetensors::serialize_to_file(tensors.iter().map(|lazy| (&lazy.name, lazy)), Some(format), path)
        .map_err(write_failed(path))?;
    std::fs::set_permissions(path, usual_permissions).map_err(write_failed(path))?;
    tensors.into_iter().find_map(|lazy| lazy.failure.into_inner()).map_or(Ok(()), Err)
}

/// A tensor that is fetched from the back end when its turn comes.
pub(crate) struct LazyTensor<'a> {
    name: String,
    dimensions: Vec<usize>,
    dtype: DType,
    fetch: Box<dyn Fn() -> Result<Vec<f32>> + 'a>,
    /// `View::data` can't fail, so a failure waits here.
    failure: OnceCell<Error>,
    must_be_finite: bool,
}

impl<'a> LazyTensor<'a> {
    pub fn new(
        name: String,
        dimensions: Vec<usize>,
        dtype: DType,
        fetch: impl Fn() -> Result<Vec<f32>> + 'a,
    ) -> Self {
        Self {
            name,
            dimensions,
            dtype,
            fetch: Box::new(fetch),
            failure: OnceCell::new(),
            must_be_finite: true,
        }
    }
}

impl View for &LazyTensor<'_> {
    fn dtype(&self) -> Dtype {
        match self.dtype {
            DType::F32 => Dtype::F32,
            DType::F16 => Dtype::F16,
            DType::BF16 => Dtype::BF16,
        }
    }

    fn shape(&self) -> &[usize] {
        &self.dimensions
    }

    fn data(&self) -> Cow<'_, [u8]> {
        let values = (self.fetch)().unwrap_or_else(|error| {
            self.failure.get_or_init(|| error);
            Vec::new()
        });

        let largest = match self.dtype {
            DType::F32 => f32::MAX,
            DType::F16 => f16::MAX.to_f32(),
            DType::BF16 => bf16::MAX.to_f32(),
        };
        if self.must_be_finite
            && !values.par_chunks(1 << 16).all(|part| part.iter().all(|value| value.abs() <= largest))
        {
            self.failure.get_or_init(|| Error::NotFiniteWeights { name: self.name.clone() });
        }
        fn encode_all<const N: usize>(
            values: Vec<f32>,
            encode: impl Fn(f32) -> [u8; N] + Send + Sync,
        ) -> Vec<u8> {
            values.into_par_iter().map(encode).collect::<Vec<_>>().into_flattened()
        }
        Cow::Owned(match self.dtype {
            DType::F32 => encode_all(values, f32::to_le_bytes),
            DType::F16 => encode_all(values, |value| f16::from_f32(value).to_le_bytes()),
            DType::BF16 => encode_all(values, |value| bf16::from_f32(value).to_le_bytes()),
        })
    }

    fn data_len(&self) -> usize {
        self.dimensions.iter().product::<usize>() * self.dtype.bytes()
    }
}

#[cfg(test)]
mod tests {
    use pistar_kernels::Cpu;

    use super::*;
    use crate::{Architecture, CausalModel, Checkpoint, Limits, Loader, Role};

    #[test]
    fn a_sharded_model_loads_back() {
        let cpu = Cpu::new();
        let limits = Limits::default();
        let folder = tempfile::tempdir().unwrap();
        let model =
            CausalModel::random(&cpu, Architecture::small_llama(11, 16, 2, 8), limits, vec![], 0).unwrap();
        model.save(folder.path(), DType::F32).unwrap();
        std::fs::remove_file(folder.path().join(WEIGHTS)).unwrap();
        write_weights(&model.transformer.parameters, &OtherParts::default(), folder.path(), DType::F32, 5000)
            .unwrap();

        let checkpoint = Checkpoint::open(folder.path()).unwrap();
        assert!(checkpoint.files().len() > 3);
        let loaded = Loader::new(cpu, limits).language_model(&checkpoint, Role::Frozen, vec![]).unwrap();
        assert_eq!(loaded.weights().unwrap(), model.weights().unwrap());
    }
}
