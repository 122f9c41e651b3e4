//! The formats of data files, by their extensions.

use std::path::Path;

use crate::{Error, Result};

/// Of the same rows in several formats, the first in this order is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Format {
    Parquet,
    Arrow,
    /// JSON Lines, or one JSON document.
    Json,
    Csv,
    Tsv,
    Text,
    /// With what it is called.
    Unsupported(&'static str),
}

#[derive(Clone, Copy)]
pub(super) enum Packing {
    Gzip,
    Zstandard,
}

impl Packing {
    pub fn of(path: &Path) -> Option<Self> {
        match extension(path)?.as_str() {
            "gz" | "gzip" => Some(Self::Gzip),
            "zst" | "zstd" => Some(Self::Zstandard),
            _ => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Gzip => "gzip",
            Self::Zstandard => "Zstandard",
        }
    }
}

impl Format {
    /// By the extension that comes before any of packing. In `.parquet.gzip`, that one names the codec inside.
    pub fn of(path: &Path) -> Option<Self> {
        Some(match extension(unpacked_name(path))?.as_str() {
            "jsonl" | "ndjson" | "json" => Self::Json,
            "parquet" | "pq" => Self::Parquet,
            "arrow" | "feather" => Self::Arrow,
            "csv" => Self::Csv,
            "tsv" => Self::Tsv,
            "txt" => Self::Text,
            other => Self::Unsupported(unsupported(other)?),
        })
    }
}

fn unsupported(extension: &str) -> Option<&'static str> {
    Some(match extension {
        "xlsx" | "xlsm" | "xls" => "an Excel workbook",
        "ods" | "numbers" => "a spreadsheet",
        "docx" | "doc" | "odt" | "rtf" => "a word processor's document",
        "pdf" => "a PDF document",
        "zip" => "a ZIP archive",
        "tar" | "tgz" => "a tar archive",
        "7z" => "a 7-Zip archive",
        "rar" => "a RAR archive",
        "bz2" => "packed with bzip2",
        "xz" => "packed with xz",
        "lz4" => "packed with LZ4",
        "pkl" | "pickle" => "a Python pickle",
        "pt" | "pth" => "a PyTorch file",
        "npy" | "npz" => "a NumPy file",
        "h5" | "hdf5" => "an HDF5 file",
        "db" | "sqlite" | "sqlite3" | "duckdb" => "a database",
        "avro" => "an Avro file",
        "orc" => "an ORC file",
        "tfrecord" | "tfrecords" => "a TFRecord file",
        "xml" => "an XML file",
        "yaml" | "yml" => "a YAML file",
        _ => return None,
    })
}

/// Whether its extension is that of a format that pistar reads.
pub fn is_data_file(name: &Path) -> bool {
    !matches!(Format::of(name), None | Some(Format::Unsupported(_)))
}

pub fn require_supported_format(path: &Path) -> Result<()> {
    match Format::of(path) {
        Some(Format::Unsupported(format)) => Err(Error::UnsupportedFormat { path: path.into(), format }),
        _ => Ok(()),
    }
}

/// The file's name without the extensions of its format and packing, in lower case.
pub(super) fn stem(path: &Path) -> String {
    unpacked_name(path).file_stem().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn unpacked_name(path: &Path) -> &Path {
    if Packing::of(path).is_some() { Path::new(path.file_stem().unwrap_or_default()) } else { path }
}

fn extension(path: &Path) -> Option<String> {
    Some(path.extension()?.to_string_lossy().to_lowercase())
}
