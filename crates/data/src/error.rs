//! What can go wrong. Each message is the cause, then the remedy on a line that starts with `hint: `.

use std::io;
use std::path::{Path, PathBuf};

use crate::limits::MOST_GROWTH;
use crate::{Report, RowProblem, Source};

const FORMATS: &str = ".jsonl, .json, .parquet, .arrow, .csv, .tsv and .txt";

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't read {path}: {cause}\nhint: check that the path names a file that you may read")]
    Read { path: PathBuf, cause: io::Error },

    #[error("can't write {path}: {cause}\nhint: check the folder's permissions and the free disk space")]
    Write { path: PathBuf, cause: io::Error },

    #[error("{path} has no rows\nhint: check that it is the file that you mean")]
    NoRows { path: PathBuf },

    #[error(
        "{path} has no data file of the split `{split}`{}\n\
         hint: name the file itself, or a pattern in quotes; pistar reads {FORMATS}",
        if splits.is_empty() { String::new() } else { format!("; its splits are {}", splits.join(", ")) }
    )]
    NoFiles { path: PathBuf, split: String, splits: Vec<String> },

    #[error(
        "{path} is {format}, which pistar doesn't read\nhint: save or unpack its rows as one of {FORMATS}"
    )]
    UnsupportedFormat { path: PathBuf, format: &'static str },

    #[error(
        "the split `{split}` can't be used: {cause}\n\
         hint: write a name, perhaps with a slice, as in train, train[:90%], train[100:200] or train+test"
    )]
    BadSplit { split: String, cause: String },

    #[error(
        "{path} is damaged, or is not {format}: {cause}\nhint: download or copy it again, or correct its extension"
    )]
    DamagedFile { path: PathBuf, format: &'static str, cause: String },

    #[error(
        "{path} unpacks to more than {MOST_GROWTH} times its size\nhint: if that is right, give it as plain JSON Lines"
    )]
    UnpacksTooFar { path: PathBuf },

    #[error(
        "{path} has no header that names a column such as `prompt` or `text`; it starts `{first}`\n\
         hint: add a header, or say which column is which, as in [[column=prompt=question]]"
    )]
    NoHeader { path: PathBuf, first: String },

    #[error("every row is malformed; the first is {first}")]
    OnlyBadRows { first: String },

    #[error(
        "the chat template can't be used: {cause}\nhint: [[chat_template=plain]] works with any tokenizer"
    )]
    UnfitTemplate { cause: String },

    #[error(
        "the chat template doesn't suit tools or an environment: {cause}\n\
         hint: give another as [[chat_template]]; `smollm2-tools` suits SmolLM2 and other models that write ChatML"
    )]
    NoToolTemplate { cause: String },

    #[error("{at}: {problem}")]
    Row { at: Source, problem: RowProblem },

    #[error("{at}: none of the rows can be used: {report}\nhint: {}", report.remedy())]
    NothingKept { at: String, report: Box<Report> },

    #[error(
        "{folder} has no tokenizer.json or vocab.txt\n\
         hint: save the model's tokenizer there with transformers' `tokenizer.save_pretrained`"
    )]
    NoTokenizer { folder: PathBuf },

    #[error("{path} is damaged: {cause}\nhint: download the model again, or save its tokenizer again")]
    DamagedTokenizer { path: PathBuf, cause: String },

    #[error(
        "the tokenizer in {folder} has no end token\n\
         hint: set `eos_token` in tokenizer_config.json to a token of its vocabulary"
    )]
    NoEndToken { folder: PathBuf },

    #[error("[[eos_token]] is {token:?}, which is no token of {}\nhint: give one that its tokenizer has", folder.display())]
    UnknownEndToken { token: String, folder: PathBuf },

    #[error(
        "the tokenizer in {folder} has no token that could pad a reward model's batches\n\
         hint: add a `pad_token` that is not an end token"
    )]
    NoPadToken { folder: PathBuf },
}

impl Error {
    pub(crate) fn damaged_file(path: &Path, format: &'static str, cause: impl ToString) -> Self {
        Self::DamagedFile { path: path.into(), format, cause: cause.to_string() }
    }
}

impl Source {
    pub(crate) fn error(&self, problem: RowProblem) -> Error {
        Error::Row { at: self.clone(), problem }
    }
}
