//! What can go wrong. Each message is the cause, then the remedy on a line that starts with `hint: `.

use std::io;
use std::path::PathBuf;

use crate::{Purpose, Report, Source};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't read {path}: {cause}\nhint: check that the path names a file that you may read")]
    Read { path: PathBuf, cause: io::Error },

    #[error("can't write {path}: {cause}\nhint: check the folder's permissions and the free disk space")]
    Write { path: PathBuf, cause: io::Error },

    #[error("{path} has no rows\nhint: write one JSON object a line, or one text a line in a .txt file")]
    NoRows { path: PathBuf },

    #[error("{at}: {problem}")]
    Row { at: Source, problem: RowProblem },

    #[error("{at}: none of the rows can be used: {report}\nhint: {}", report.remedy())]
    NothingKept { at: String, report: Report },

    #[error(
        "{folder} has no tokenizer.json\n\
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

    #[error(
        "the tokenizer in {folder} has no token that could pad a reward model's batches\n\
         hint: add a `pad_token` that is not an end token"
    )]
    NoPadToken { folder: PathBuf },
}

/// What is wrong with one row.
#[derive(Debug, thiserror::Error)]
pub enum RowProblem {
    #[error("this is not UTF-8 text\nhint: save the file as JSON Lines or .txt, in UTF-8 and uncompressed")]
    NotText,

    #[error(
        "this is not valid JSON: {cause} at column {column}\n\
         hint: write one whole JSON object on each line, or name a file of plain text *.txt"
    )]
    NotJson { cause: String, column: usize },

    #[error("the row is {found}, not an object\nhint: write one object a line, like {{\"text\": \"...\"}}")]
    NotAnObject { found: &'static str },

    #[error("`{key}` is {found}\nhint: make it {expected}")]
    WrongType { key: String, found: &'static str, expected: &'static str },

    #[error("`{key}` appears twice, in different letter cases\nhint: rename or remove one of them")]
    RepeatedKey { key: &'static str },

    #[error("the row has `{has}` but no `{lacks}`\nhint: add `{lacks}`, or remove the row")]
    MissingKey { has: &'static str, lacks: &'static str },

    #[error(
        "one of `chosen` and `rejected` is plain text and the other is chat messages\n\
         hint: write both in the same form"
    )]
    MixedSides,

    #[error("a row with {keys} is not {purpose}\nhint: give rows with {}", purpose.shapes())]
    WrongShape { keys: String, purpose: Purpose },

    #[error(
        "these are chat messages, but the tokenizer in {folder} has no chat template\n\
         hint: use plain text, or a model with a chat template (often named Instruct)"
    )]
    NoChatTemplate { folder: PathBuf },

    #[error(
        "the model's chat template failed: {cause}\n\
         hint: give the roles that the template expects, in its order, or correct the template"
    )]
    Template { cause: String },

    #[error("the tokenizer failed: {cause}\nhint: remove the text that its vocabulary can't spell")]
    Tokenizer { cause: String },
}
