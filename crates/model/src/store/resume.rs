//! A model in training, written to a folder and read back without the loss of a bit.
//!
//! The weights are an ordinary model or adapter in float32. Beside them, each rank writes its part of AdamW's
//! moments, flattened as `Tensor` lays them out. Any number of ranks can read those.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};

use pistar_kernels::{Backend, DType, Shard, profile};
use serde::{Deserialize, Serialize};

use super::full_weights::weight_files;
use super::read::{self, Listing, StoredTensor};
use super::write::{LazyTensor, weights_file, write_tensors};
use crate::describe::tensor::Tensor;
use crate::error::{Error, Result};
use crate::json::{read_json, write_json};
use crate::network::parameters::{Parameters, Trained, each_trained, upload_part};

const SUMMARY: &str = "optimizer.json";
/// As PyTorch names them.
const MOMENTS: [&str; 2] = ["exp_avg", "exp_avg_sq"];

pub trait Resumable {
    /// Every rank calls it with the same folder. Rank 0 writes the weights, so `finish_saving` must follow.
    fn store(&self, folder: &Path) -> Result<()>;

    /// Every rank calls it after rank 0 has saved or stored the model, or has failed to. The other ranks spend the
    /// call in sending rank 0 their parts of the float32 weights, one tensor at a time.
    fn finish_saving(&self) -> Result<()>;

    /// The model must have been loaded as the stored one was.
    fn restore(&mut self, folder: &Path) -> Result<()>;
}

#[derive(Serialize, Deserialize)]
struct Summary {
    updates: u64,
    ranks: usize,
}

fn moments_file(folder: &Path, rank: usize) -> PathBuf {
    folder.join(format!("optimizer-{rank}.safetensors"))
}

/// The rank that writes one of a stored model's files.
pub fn writer_of(file: &Path) -> usize {
    let rank = || file.file_stem()?.to_str()?.strip_prefix("optimizer-")?.parse().ok();
    rank().unwrap_or(0)
}

fn moment_name(tensor: &Tensor, moment: &str) -> String {
    format!("{}.{moment}", tensor.parts[0].name)
}

/// `save` writes the weights.
pub(crate) fn store<B: Backend>(
    parameters: &Parameters<B>,
    folder: &Path,
    save: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let shard = parameters.shard();
    if shard.rank == 0 {
        save()?;
        write_json(&folder.join(SUMMARY), &Summary { updates: parameters.updates, ranks: shard.ranks })?;
    }
    let _timer = profile::phase("save");
    let mut tensors = Vec::new();
    for (weight, tensor) in parameters.weights.iter().zip(parameters.tensors.iter()) {
        let Some(Trained { moments: Some(moments), .. }) = weight.trained() else { continue };
        let length = shard.range(tensor.shape).len();
        for (buffer, name) in moments.iter().zip(MOMENTS) {
            let fetch = move || {
                let mut values = parameters.backend.download(buffer)?;
                values.truncate(length);
                Ok(values)
            };
            tensors.push(LazyTensor::new(moment_name(tensor, name), vec![length], DType::F32, fetch));
        }
    }
    write_tensors(&moments_file(folder, shard.rank), tensors)
}

pub(crate) fn restore<B: Backend>(parameters: &mut Parameters<B>, folder: &Path) -> Result<()> {
    let _timer = profile::phase("load");
    let Summary { updates, ranks } = read_json(&folder.join(SUMMARY))?;
    let (file, prefix) = weights_file(&parameters.tensors);
    let files =
        if parameters.tensors.adapter.is_some() { vec![folder.join(file)] } else { weight_files(folder)? };
    let mut weights = Listing::new();
    for path in files {
        weights.extend(read::list(&path)?);
    }

    let shard = parameters.shard();
    let backend = &parameters.backend;
    let mut listings = BTreeMap::new();
    for (weight, tensor) in each_trained(&mut parameters.weights, &parameters.tensors) {
        let mut values = Vec::new();
        for part in &tensor.parts {
            let stored = read_exact(folder, &weights, &format!("{prefix}{}", part.name), part.elements())?;
            values.extend(part.deinterleaved(part.untransposed(stored)));
        }
        *weight = Trained::new(backend, tensor, shard, &values)?;

        let mut moment = |name| -> Result<B::Buffer> {
            let values = read_moment(folder, &mut listings, tensor, name, ranks, shard)?;
            upload_part(backend, tensor, shard, values)
        };
        weight.moments = if updates == 0 { None } else { Some([moment(MOMENTS[0])?, moment(MOMENTS[1])?]) };
    }
    parameters.updates = updates;
    Ok(())
}

/// Reads `shard`'s part of a moment that was written by `writers` ranks, from the files that overlap it.
fn read_moment(
    folder: &Path,
    listings: &mut BTreeMap<usize, Listing>,
    tensor: &Tensor,
    moment: &str,
    writers: usize,
    shard: Shard,
) -> Result<Vec<f32>> {
    let wanted = shard.range(tensor.shape);
    let mut values = Vec::new();
    for rank in 0..writers {
        let held = Shard { rank, ranks: writers }.range(tensor.shape);
        let start = held.start.max(wanted.start);
        let end = held.end.min(wanted.end);
        if start < end {
            let listing = match listings.entry(rank) {
                Entry::Occupied(listed) => listed.into_mut(),
                Entry::Vacant(place) => place.insert(read::list(&moments_file(folder, rank))?),
            };
            let theirs = read_exact(folder, listing, &moment_name(tensor, moment), held.len())?;
            values.extend(&theirs[start - held.start..end - held.start]);
        }
    }
    Ok(values)
}

fn read_exact(folder: &Path, listing: &Listing, name: &str, length: usize) -> Result<Vec<f32>> {
    let fits = |stored: &&StoredTensor| {
        stored.float_type() == Some(DType::F32) && stored.dimensions.iter().product::<usize>() == length
    };
    let wrong = || Error::Tensor {
        folder: folder.into(),
        name: name.into(),
        problem: "is missing or has another size".into(),
    };
    listing.get(name).filter(fits).ok_or_else(wrong)?.read(DType::F32)
}
