//! Writing the file, with one of the model's tensors in memory at a time.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use rayon::prelude::*;

use super::dialect::Dialect;
use super::entries::{Entry, entries};
use super::format::{self, Metadata, TensorInfo};
use super::hyperparameters::Hyperparameters;
use crate::describe::config::Head;
use crate::error::{Error, Result, write_failed};
use crate::network::layout::Layout;
use crate::store::checkpoint::{AdapterMode, Checkpoint};
use crate::store::quantization::Quantization;

/// That of the layout of Q8_0's blocks.
const QUANTIZATION_VERSION: usize = 2;

/// A language model that llama.cpp can run, with its adapter merged.
pub struct Gguf<'a> {
    /// Less than the model's own, where it has a window that llama.cpp would ignore.
    pub context: usize,
    checkpoint: &'a Checkpoint,
    layout: Layout,
    metadata: Metadata,
    entries: Vec<Entry>,
    constants: Vec<(TensorInfo, Vec<f32>)>,
}

impl<'a> Gguf<'a> {
    /// Reads no weights.
    pub fn describe(checkpoint: &'a Checkpoint, quantization: Quantization) -> Result<Self> {
        let architecture = &checkpoint.config.architecture;
        let refuse = |feature| Error::NotInGguf { model_type: architecture.model_type().into(), feature };
        let dialect = Dialect::of(architecture).map_err(refuse)?;
        let own = Hyperparameters::of(architecture, dialect).map_err(refuse)?;
        let mut metadata: Metadata = vec![
            ("general.architecture".into(), dialect.name().into()),
            ("general.type".into(), "model".into()),
            ("general.file_type".into(), format::file_type(quantization).into()),
            ("general.quantization_version".into(), QUANTIZATION_VERSION.into()),
        ];
        metadata.extend(own.metadata);

        let mut constants = Vec::new();
        if let Some(divisors) = own.divisors {
            for &name in dialect.frequency_divisors() {
                let info =
                    TensorInfo { name: name.into(), dimensions: vec![divisors.len()], quantization: None };
                constants.push((info, divisors.clone()));
            }
        }
        let layout = Layout::new(architecture, Head::Language, None);
        let mut entries = entries(architecture, dialect, &layout.tensors, quantization);
        entries.sort_by_key(|entry| entry.source.0);
        Ok(Self { context: own.context, checkpoint, layout, metadata, entries, constants })
    }

    /// `more` has the model's name and its tokenizer.
    pub fn write(&self, more: &Metadata, path: &Path) -> Result<()> {
        let metadata = Vec::from_iter(self.metadata.iter().chain(more));
        let infos =
            self.constants.iter().map(|(info, _)| info).chain(self.entries.iter().map(|entry| &entry.info));
        let mut file = File::create(path).map_err(write_failed(path))?;
        let mut put = |bytes: Vec<u8>| file.write_all(&bytes).map_err(write_failed(path));
        put(format::header(&metadata, &Vec::from_iter(infos)))?;
        for (info, values) in &self.constants {
            put(encoded(info, values)?)?;
        }
        for of_one in self.entries.chunk_by(|a, b| a.source == b.source) {
            let (source, _) =
                self.checkpoint.read(&self.layout.tensors[of_one[0].source], AdapterMode::Merged)?;
            for entry in of_one {
                put(encoded(&entry.info, &entry.values(&source))?)?;
            }
        }
        Ok(())
    }
}

fn encoded(info: &TensorInfo, values: &[f32]) -> Result<Vec<u8>> {
    let largest = info.quantization.map_or(f32::MAX, Quantization::largest);
    if !values.par_iter().all(|value| value.abs() <= largest) {
        return Err(Error::NotFiniteInGguf { name: info.name.clone() });
    }
    let mut bytes = match info.quantization {
        Some(quantization) => quantization.encode(values),
        None => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
    };
    bytes.resize(info.padded_bytes(), 0);
    Ok(bytes)
}
