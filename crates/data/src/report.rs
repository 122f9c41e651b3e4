//! What became of the rows.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Notice, Source};

/// Items in the order of their rows. There is at least one.
#[derive(Clone, Debug, PartialEq)]
pub struct Prepared<T> {
    pub items: Vec<T>,
    /// For each item, the index of its row. A long text gives several items.
    pub rows: Vec<usize>,
    pub report: Report,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub rows: usize,
    /// Includes the rows that were cut or split.
    pub kept: usize,
    /// Rows that lost their tail.
    pub cut: usize,
    /// Long texts that became several sequences.
    pub split: usize,
    pub dropped: BTreeMap<DropReason, usize>,
    /// Skipped, and not counted in `dropped`.
    pub malformed: BadRows,
    /// The kept rows that are not trained quite as they are written.
    pub notices: BTreeMap<Notice, NoticedRows>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NoticedRows {
    pub count: usize,
    pub first: Source,
}

/// Malformed rows that were skipped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BadRows {
    pub count: usize,
    /// Its error.
    pub first: Option<String>,
}

impl BadRows {
    pub fn add(&mut self, error: impl fmt::Display) {
        self.count += 1;
        self.first.get_or_insert_with(|| error.to_string());
    }
}

impl Report {
    /// Of rows that never got as far as the encoder.
    pub fn of_unread(malformed: BadRows) -> Self {
        Self { rows: malformed.count, malformed, ..Self::default() }
    }

    pub fn add(&mut self, later: Self) {
        self.rows += later.rows;
        self.kept += later.kept;
        self.cut += later.cut;
        self.split += later.split;
        for (reason, count) in later.dropped {
            *self.dropped.entry(reason).or_default() += count;
        }
        self.malformed.count += later.malformed.count;
        self.malformed.first = self.malformed.first.take().or(later.malformed.first);
        for (notice, rows) in later.notices {
            self.add_notice(notice, rows);
        }
    }

    pub(crate) fn add_notice(&mut self, notice: Notice, rows: NoticedRows) {
        self.notices.entry(notice).and_modify(|earlier| earlier.count += rows.count).or_insert(rows);
    }

    /// Each is one line.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = Vec::new();
        if let Some(error) = &self.malformed.first {
            warnings.push(format!("the first malformed row is {}", error.lines().next().unwrap_or_default()));
        }
        for (notice, NoticedRows { count, first }) in &self.notices {
            warnings.push(match count {
                1 => format!("{notice} ({first})"),
                _ => format!("{notice} ({count} rows, of which the first is {first})"),
            });
        }
        warnings
    }

    /// The remedy for the commonest reason to drop.
    pub(crate) fn remedy(&self) -> &'static str {
        let commonest = self.dropped.iter().max_by_key(|(_, count)| **count);
        commonest.map_or("leave out [[skip_bad_rows]] to see what is wrong", |(reason, _)| reason.remedy())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kept {} of {} {}", self.kept, self.rows, if self.rows == 1 { "row" } else { "rows" })?;
        for (count, what) in [(self.cut, "cut"), (self.split, "split")] {
            if count > 0 {
                write!(f, ", {count} {what} at the length limit")?;
            }
        }
        for (reason, count) in &self.dropped {
            write!(f, ", dropped {count} ({reason})")?;
        }
        match self.malformed.count {
            0 => Ok(()),
            count => write!(f, ", skipped {count} (malformed)"),
        }
    }
}

/// Why a well-formed row can't be used.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum DropReason {
    EmptyPrompt,
    EmptyResponse,
    NoAssistantTurn,
    IdenticalSides,
    IdenticalAfterCut,
    PromptTooLong,
    TooLong,
    MarkedAgainstTraining,
    Tie,
}

impl DropReason {
    fn remedy(self) -> &'static str {
        match self {
            Self::EmptyPrompt => "give each row a prompt with some text",
            Self::EmptyResponse => "give each row a response with some text",
            Self::NoAssistantTurn => "give the messages to learn from the role \"assistant\"",
            Self::MarkedAgainstTraining => {
                "give rows whose `label` or weight is not false or 0; if `label` means something else, rename it with \
                 [[column=class=label]]"
            }
            Self::Tie => "give pairs of which one side is better",
            Self::IdenticalSides => "`chosen` and `rejected` must differ",
            Self::IdenticalAfterCut | Self::PromptTooLong | Self::TooLong => {
                "raise [[max_length]] if the model's context allows it, or use shorter rows"
            }
        }
    }
}

impl fmt::Display for DropReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::EmptyPrompt => "empty prompt",
            Self::EmptyResponse => "empty response",
            Self::NoAssistantTurn => "no assistant turn",
            Self::IdenticalSides => "identical sides",
            Self::IdenticalAfterCut => "identical sides once cut to the length limit",
            Self::PromptTooLong => "the prompt leaves no room in the length limit",
            Self::MarkedAgainstTraining => "marked against training by a label or a weight",
            Self::Tie => "a tie, which marks neither side good or bad",
            Self::TooLong => "longer than the length limit",
        })
    }
}
