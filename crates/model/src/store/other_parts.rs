//! What a multimodal checkpoint holds besides its text model. pistar never runs it, and saves it as it came.

use std::path::{Path, PathBuf};

use super::read::StoredTensor;
use crate::error::{Result, write_failed};

/// The files from which transformers makes a processor.
pub const PROCESSOR_FILES: [&str; 3] =
    ["processor_config.json", "preprocessor_config.json", "video_preprocessor_config.json"];

#[derive(Clone, Default)]
pub(crate) struct OtherParts {
    /// By the names that transformers 5 has for them in memory.
    pub tensors: Vec<(String, StoredTensor)>,
    pub files: Vec<PathBuf>,
}

impl OtherParts {
    pub fn copy_files(&self, folder: &Path) -> Result<()> {
        for file in &self.files {
            let target = folder.join(file.file_name().unwrap_or_default());
            std::fs::read(file)
                .and_then(|bytes| std::fs::write(&target, bytes))
                .map_err(write_failed(&target))?;
        }
        Ok(())
    }
}
