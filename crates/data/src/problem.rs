//! What can be wrong with one row. Each message is the cause, then the remedy on a line that starts with `hint: `.

use std::path::PathBuf;

use crate::Purpose;
use crate::limits::MOST_ROW_BYTES;

#[derive(Debug, thiserror::Error)]
pub enum RowProblem {
    #[error("this is not UTF-8 text\nhint: save the file in UTF-8, with the extension of its format")]
    NotText,

    #[error("the row is larger than {} MB\nhint: split it; in a table, look for a quote that isn't closed; from pandas, save JSON with orient=\"records\"", MOST_ROW_BYTES >> 20)]
    TooLarge,

    #[error("the row is nested more than 127 levels deep\nhint: remove the row, or its deepest column")]
    TooDeep,

    #[error("a quote opens here and is never closed\nhint: close it, and write a quote inside a cell as two")]
    OpenQuote,

    #[error(
        "a cell starts with a quote, and goes on after the quote that closes it\n\
         hint: put quotes round the whole cell, and write a quote inside it as two"
    )]
    StrayQuote,

    #[error("a quoted cell has a space before it\nhint: remove the space after each separator")]
    SpaceBeforeQuote,

    #[error(
        "the answer `{cell}` may have a decimal comma, or be a list\n\
         hint: write a decimal with a point, and a list with a space after each comma"
    )]
    DecimalComma { cell: String },

    #[error(
        "the row has {cells} cells, and the header {columns}\nhint: put quotes round a cell that holds the separator"
    )]
    CellCount { cells: usize, columns: usize },

    #[error(
        "`{key}` is a list as Python prints it, not as JSON\nhint: write it with json.dumps, or save JSON Lines"
    )]
    PythonList { key: String },

    #[error(
        "[[column]] names `{name}`, and the row has `{keys}`\nhint: write [[column]] as PISTARS_NAME=YOUR_NAME"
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

    #[error(
        "`{key}` is {role:?}, which is not a role that pistar knows\n\
         hint: make it \"system\", \"user\", \"assistant\" or \"tool\""
    )]
    UnknownRole { key: String, role: String },

    #[error(
        "`{key}` keeps a part of a turn out of training, and pistar trains whole turns\n\
         hint: end `prompt` with the part that isn't to be trained, and give the rest as `completion`"
    )]
    PartialMark { key: String },

    #[error("`{key}` appears twice, perhaps in different letter cases\nhint: rename or remove one of them")]
    RepeatedKey { key: String },

    #[error("the row has `{has}` but no `{lacks}`\nhint: add `{lacks}`, or remove the row")]
    MissingKey { has: &'static str, lacks: &'static str },

    #[error(
        "one of the row's responses is plain text and another is chat messages\n\
         hint: write them all in the same form"
    )]
    MixedSides,

    #[error(
        "the row is not a preference pair or a ranking: `{key}` has {responses} responses, with {numbers} scores or ranks\n\
         hint: give two or more, and a number for each in `scores` (highest is best) or `ranks` (lowest is best), \
         or label pairs with `pistar label`"
    )]
    Unranked { key: &'static str, responses: usize, numbers: usize },

    #[error("`{key}` has more than {most} entries\nhint: divide them among several rows")]
    TooManyResponses { key: &'static str, most: usize },

    #[error("a row with {keys} is not {purpose}\nhint: give rows with {}; [[column]] maps other names", purpose.shapes())]
    WrongShape { keys: String, purpose: Purpose },

    #[error(
        "these are chat messages, but the tokenizer in {folder} has no chat template\n\
         hint: use a model that has one (often named Instruct), or give it one with [[chat_template=plain]]"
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
