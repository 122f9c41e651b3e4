//! Which of a folder's or a hub data set's files belong to a split, going by their names.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use super::format::{Format, stem};
use super::selection::list_of;

const TRAINING: &[&str] = &["train", "training"];
/// Each usual split's names.
const SPLITS: [&[&str]; 3] = [
    TRAINING,
    &["validation", "valid", "val", "dev"],
    &["test", "testing", "eval", "evaluation", "holdout", "heldout"],
];
/// Files that lie beside data and look like it.
const NOT_DATA: [&str; 8] =
    ["readme", "license", "requirements", "config", "dataset_info", "dataset_infos", "dataset_dict", "state"];

/// As in `train_sft-00000-of-00003`, which is how `datasets` names the files of a split.
static SHARD: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^(.+)-[0-9]{5}-of-([0-9]{5})").expect("the pattern is valid"));

#[derive(Debug, Default)]
pub struct SplitFiles {
    /// In order of name.
    pub files: Vec<PathBuf>,
    /// The splits that any of the files name.
    pub splits: Vec<String>,
    /// About files that might have been meant, and were left out.
    pub warnings: Vec<String>,
}

/// The files that [`SplitFiles::choose`] chooses.
pub fn files_of_split(files: Vec<PathBuf>, split: &str) -> Vec<PathBuf> {
    SplitFiles::choose(files, split).files
}

impl SplitFiles {
    /// The paths are relative. Where none names the training split, that is the files that name no split.
    pub fn choose(mut files: Vec<PathBuf>, split: &str) -> Self {
        files.retain(|file| is_data(file));
        files.sort();

        let mut choice = Self { files, ..Self::default() };
        if choice.files.iter().any(|file| Format::of(file) < Some(Format::Text)) {
            let is_text = |file: &Path| Format::of(file) == Some(Format::Text);
            choice.leave_out("text beside files of rows is taken for notes", is_text);
        }
        choice.splits =
            BTreeSet::from_iter(choice.files.iter().filter_map(|file| split_of(file))).into_iter().collect();

        let split = split.to_lowercase();
        match synonyms(&split) {
            Some(names) => choice.keep_usual_split(&split, names),
            None => choice.keep_other_split(&split),
        }
        choice.leave_out_copies();
        choice.prefer("they are in a format that pistar doesn't read", |file| !is_unsupported(file));
        choice.count_shards();
        if choice.files.is_empty() {
            choice.warnings.clear();
        }
        choice
    }

    pub(super) fn is_usual(split: &str) -> bool {
        synonyms(&split.to_lowercase()).is_some()
    }

    fn keep_usual_split(&mut self, split: &str, names: &[&str]) {
        let is_named = |file: &Path| usual_name(file).is_some_and(|name| names.contains(&name));
        if !self.files.iter().any(|file| is_named(file) && !is_unsupported(file)) && names == TRAINING {
            self.leave_out("their names say that they are held out", |file| {
                usual_name(file).is_some() && !is_named(file)
            });
            return;
        }
        self.files.retain(|file| is_named(file) || usual_name(file).is_none());
        let reason = format!("their names don't say `{split}`");
        self.leave_out(&reason, |file| !is_named(file));
        self.prefer(&reason, |file| usual_name(file) == Some(split) || names == TRAINING);

        // Shards name their split exactly, so `train_sft` and `train_gen` are not `train`, nor one split.
        self.prefer("they are shards of other splits", |file| {
            shard_of(file).is_none_or(|name| name == split)
        });
        let sharded: BTreeSet<String> = self.files.iter().filter_map(|file| shard_of(file)).collect();
        if sharded.iter().filter(|name| name.starts_with(split)).count() > 1 {
            self.files.clear();
        }
    }

    /// Digits count, so `train_1M` is not `train_2M`.
    fn keep_other_split(&mut self, split: &str) {
        let words = |text: &str| format!(" {} ", text.replace(|c: char| !c.is_alphanumeric(), " "));
        self.files.retain(|file| parts(file).iter().any(|part| words(part).contains(&words(split))));
        let reason = format!("their names say more than `{split}`");
        self.prefer(&reason, |file| parts(file).iter().any(|part| part == split));
        if usual_name_in(split).is_none() {
            self.prefer("their names say that they are held out", |file| {
                usual_name(file).is_none_or(|name| TRAINING.contains(&name))
            });
        }
    }

    /// A copy has another's name with a different extension. In another folder, it has a different format too.
    fn leave_out_copies(&mut self) {
        let name = |file: &Path| shard_of(file).unwrap_or_else(|| stem(file));
        let rank = |file: &Path| (Format::of(file), extensions(file));
        let mut best: HashMap<String, PathBuf> = HashMap::new();
        for file in &self.files {
            let known = best.entry(name(file)).or_insert_with(|| file.clone());
            if rank(file) < rank(known) {
                known.clone_from(file);
            }
        }
        self.leave_out("they look like copies, in other formats, of files that are read", |file| {
            let original = &best[&name(file)];
            let is_beside = file.parent() == original.parent();
            Format::of(file) != Format::of(original)
                || (is_beside && extensions(file) != extensions(original))
        });
    }

    /// A copy that broke off leaves too few, and saving again in other sizes leaves too many.
    fn count_shards(&mut self) {
        let mut totals: BTreeMap<PathBuf, Vec<usize>> = BTreeMap::new();
        for file in &self.files {
            if let Some(shard) = SHARD.captures(&stem(file)) {
                totals.entry(file.with_file_name(&shard[1])).or_default().extend(shard[2].parse::<usize>());
            }
        }
        for (name, totals) in totals {
            if let Some(total) = totals.iter().find(|&&total| total != totals.len()) {
                self.warnings.push(format!(
                    "the shards of {} number {}, and their names say {total}, so rows may be missing or repeated",
                    name.display(),
                    totals.len()
                ));
            }
        }
    }

    /// If any file is wanted, the others are left out.
    fn prefer(&mut self, reason: &str, is_wanted: impl Fn(&Path) -> bool) {
        if self.files.iter().any(|file| is_wanted(file)) {
            self.leave_out(reason, |file| !is_wanted(file));
        }
    }

    fn leave_out(&mut self, reason: &str, is_unwanted: impl Fn(&Path) -> bool) {
        let unwanted: Vec<PathBuf> = self.files.extract_if(.., |file| is_unwanted(file)).collect();
        if !unwanted.is_empty() {
            self.warnings.push(format!("these files are left out, since {reason}: {}", list_of(&unwanted)));
        }
    }
}

fn is_data(file: &Path) -> bool {
    // Such as .ipynb_checkpoints, __MACOSX, and the file that Excel keeps beside an open one.
    let is_private =
        |part: &String| part.starts_with('.') || part.starts_with("__") || part.starts_with("~$");
    let name = stem(file);
    let is_cache = Format::of(file) == Some(Format::Arrow) && name.starts_with("cache-");
    Format::of(file).is_some()
        && !NOT_DATA.contains(&name.as_str())
        && !is_cache
        && !parts(file).iter().any(is_private)
}

fn is_unsupported(file: &Path) -> bool {
    matches!(Format::of(file), Some(Format::Unsupported(_)))
}

/// Its folders' names and its own, in lower case, without extensions or a shard's number.
fn parts(file: &Path) -> Vec<String> {
    let folders = file.parent().into_iter().flatten().map(|folder| folder.to_string_lossy().to_lowercase());
    folders.chain([shard_of(file).unwrap_or_else(|| stem(file))]).collect()
}

fn extensions(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    name.strip_prefix(&stem(file)).unwrap_or_default().into()
}

fn shard_of(file: &Path) -> Option<String> {
    Some(SHARD.captures(&stem(file))?[1].into())
}

fn split_of(file: &Path) -> Option<String> {
    let usual = usual_name(file)?;
    Some(shard_of(file).filter(|name| name.contains(usual)).unwrap_or(usual.into()))
}

fn synonyms(name: &str) -> Option<&'static [&'static str]> {
    SPLITS.into_iter().find(|names| names.contains(&name))
}

/// Where a path names several splits, as `train_test_split/test.jsonl` does, the last one counts.
fn usual_name(file: &Path) -> Option<&'static str> {
    usual_name_in(&parts(file).join("/"))
}

fn usual_name_in(text: &str) -> Option<&'static str> {
    let words = text
        .replace(|c: char| !c.is_alphabetic(), " ")
        .replace("held out", "heldout")
        .replace("hold out", "holdout");
    words.split(' ').rev().find_map(|word| {
        let word = word.strip_suffix("set").or(word.strip_suffix("data")).unwrap_or(word);
        SPLITS.into_iter().flatten().copied().find(|&name| name == word)
    })
}
