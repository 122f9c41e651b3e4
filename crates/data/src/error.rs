//! What can go wrong. Each message is the cause, then the remedy on a line that starts with `hint: `.

use std::io;
use std::path::{Path, PathBuf};

use crate::file::{MOST_GROWTH, MOST_ROW_BYTES};
use crate::{Purpose, Report, Source};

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
        "{path} has no data file of the split `{split}`\n\
         hint: name the file itself, or a pattern in quotes; pistar reads .jsonl, .json, .parquet, .csv, .tsv and .txt"
    )]
    NoFiles { path: PathBuf, split: String },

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
         hint: add a header, or say which column is which, as in --column prompt=question"
    )]
    NoHeader { path: PathBuf, first: String },

    #[error("every row is malformed; the first is {first}")]
    OnlyBadRows { first: String },

    #[error("the chat template can't be used: {cause}\nhint: --chat-template plain works with any tokenizer")]
    UnfitTemplate { cause: String },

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

/// What is wrong with one row.
#[derive(Debug, thiserror::Error)]
pub enum RowProblem {
    #[error("this is not UTF-8 text\nhint: save the file in UTF-8, with the extension of its format")]
    NotText,

    #[error("the row is larger than {} MB\nhint: split it; in a table, look for a quote that isn't closed", MOST_ROW_BYTES >> 20)]
    TooLarge,

    #[error("the row is nested more than 127 levels deep\nhint: remove the row, or its deepest column")]
    TooDeep,

    #[error("a quote opens here and is never closed\nhint: close it, and write a quote inside a cell as two")]
    OpenQuote,

    #[error(
        "the row has {cells} cells, and the header {columns}\nhint: put quotes round a cell that holds the separator"
    )]
    CellCount { cells: usize, columns: usize },

    #[error(
        "`{key}` is a list as Python prints it, not as JSON\nhint: write it with json.dumps, or save JSON Lines"
    )]
    PythonList { key: String },

    #[error(
        "--column names `{name}`, and the row has `{keys}`\nhint: write --column as PISTARS_NAME=YOUR_NAME"
    )]
    NoColumn { name: String, keys: String },

    #[error(
        "this is not valid JSON: {cause} at column {column}\n\
         hint: write one whole JSON object on each line, or name a file of plain text *.txt"
    )]
    NotJson { cause: String, column: usize },

    #[error("the row is {found}, not an object\nhint: write one object a line, like {{\"text\": \"...\"}}")]
    NotAnObject { found: &'static str },

    #[error("`{key}` is {found}\nhint: make it {expected}")]
    WrongType { key: String, found: &'static str, expected: &'static str },

    #[error("`{key}` appears twice, perhaps in different letter cases\nhint: rename or remove one of them")]
    RepeatedKey { key: String },

    #[error("the row has `{has}` but no `{lacks}`\nhint: add `{lacks}`, or remove the row")]
    MissingKey { has: &'static str, lacks: &'static str },

    #[error(
        "one of `chosen` and `rejected` is plain text and the other is chat messages\n\
         hint: write both in the same form"
    )]
    MixedSides,

    #[error("a row with {keys} is not {purpose}\nhint: give rows with {}; --column maps other names", purpose.shapes())]
    WrongShape { keys: String, purpose: Purpose },

    #[error(
        "these are chat messages, but the tokenizer in {folder} has no chat template\n\
         hint: use a model that has one (often named Instruct), or give it one with --chat-template plain"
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
