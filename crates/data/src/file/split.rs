//! A split as a user names it: `train`, `train[:90%]` or `train[:100]+test`.

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::LazyLock;

use regex::Regex;

use super::search::find_files;
use super::selection::{Part, Selection};
use super::slice::{Slice, Unit};
use crate::{Error, Result};

static TERM: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"(?x) ^ (?<name> [^\[\]():%]+ )
        (?:
            \[ \s* (?: (?<start> -?[0-9_]+ ) %? )? \s* : \s* (?: (?<end> -?[0-9_]+ ) %? )? \s* \]
            (?: \( (?<rounding> [^)]* ) \) )?
        )? $";
    Regex::new(pattern).expect("the pattern is valid")
});

/// It gives up its names only in exchange for a [`Selection`], which applies its slices.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Split {
    text: String,
    terms: Vec<Term>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Term {
    name: String,
    slice: Slice,
}

impl FromStr for Split {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let terms = text.split('+').map(|term| parse_term(term.trim())).collect::<Result<_, _>>();
        let terms = terms.map_err(|cause| Error::BadSplit { split: text.into(), cause: cause.into() })?;
        Ok(Self { text: text.into(), terms })
    }
}

fn parse_term(text: &str) -> Result<Term, &'static str> {
    let found = TERM.captures(text).ok_or("it is not a name with a slice")?;
    let part = |name: &str| found.name(name).map(|part| part.as_str());
    let bound = |name: &str| {
        let bound = part(name).map(|digits| digits.replace('_', "").parse::<i64>());
        bound.transpose().or(Err("a bound is not a number of rows"))
    };
    // One percent sign serves for both bounds.
    let unit = match (text.contains('%'), part("rounding")) {
        (false, None) => Unit::Rows,
        (true, None | Some("closest")) => Unit::Percent,
        (true, Some("pct1_dropremainder")) => Unit::EqualPercent,
        _ => return Err("only percentages are rounded, by `closest` or `pct1_dropremainder`"),
    };
    let slice = Slice { start: bound("start")?, end: bound("end")?, unit };
    if unit != Unit::Rows && [slice.start, slice.end].iter().flatten().any(|bound| bound.unsigned_abs() > 100)
    {
        return Err("a percentage is over 100");
    }
    Ok(Term { name: found["name"].trim().into(), slice })
}

impl Split {
    /// `name` is a file, a folder or a pattern, relative to `base`. Only a folder has splits, but a slice applies
    /// to all three.
    pub fn find(&self, base: &Path, name: &Path) -> Result<Selection> {
        let mut warnings = Vec::new();
        let mut selection = self.select(|split| {
            let found = find_files(base, name, split)?;
            warnings.extend(found.warnings);
            Ok::<_, Error>(found.files)
        })?;
        warnings.dedup();
        selection.warnings = warnings;
        Ok(selection)
    }

    /// `files_of` gives the files of a split by its plain name.
    pub fn select<E: From<Error>>(
        &self,
        mut files_of: impl FnMut(&str) -> Result<Vec<PathBuf>, E>,
    ) -> Result<Selection, E> {
        let mut parts: Vec<Part> = Vec::new();
        for term in &self.terms {
            let files = files_of(&term.name)?;
            let mut earlier = self.terms.iter().zip(&parts);
            if let Some((other, _)) =
                earlier.find(|(other, part)| other.name != term.name && part.files == files)
            {
                let cause = format!("`{}` and `{}` are the same files", other.name, term.name);
                return Err(Error::BadSplit { split: self.text.clone(), cause }.into());
            }
            parts.push(Part { files, slice: term.slice });
        }
        Ok(Selection { split: self.text.clone(), parts, warnings: Vec::new() })
    }

    /// For a function that gives only files, and so would lose a slice.
    pub fn require_plain(text: &str) -> Result<()> {
        match text.parse::<Self>()?.terms.as_slice() {
            [term] if term.name == text.trim() => Ok(()),
            _ => Err(Error::BadSplit { split: text.into(), cause: "only a plain name is taken here".into() }),
        }
    }
}

/// The files that [`Split::find`] finds for a plain name: at least one, in order.
pub fn data_files(base: &Path, name: &Path, split: &str) -> Result<Vec<PathBuf>> {
    Split::require_plain(split)?;
    Ok(find_files(base, name, split)?.files)
}
