//! The formats of data files.

use std::path::Path;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    /// JSON Lines, or one JSON document.
    Json,
    Parquet,
    /// With commas, semicolons or tabs.
    Table,
    Text,
}

impl Format {
    /// By the name's extension, before any `.gz`.
    pub fn of(path: &Path) -> Option<Self> {
        let name = path.file_name()?.to_string_lossy().to_lowercase();
        match name.trim_end_matches(".gz").rsplit_once('.')?.1 {
            "jsonl" | "ndjson" | "json" => Some(Self::Json),
            "parquet" => Some(Self::Parquet),
            "csv" | "tsv" => Some(Self::Table),
            "txt" => Some(Self::Text),
            _ => None,
        }
    }
}
