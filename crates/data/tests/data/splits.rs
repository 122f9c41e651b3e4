//! Which files, and which of their rows, a split means.

use pistar_data::{Reader, Result, Selection, Split, SplitFiles, data_files};

use super::*;

fn folder_of(files: &[(&str, String)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

/// With a blank line after each row.
fn numbered(numbers: std::ops::Range<usize>) -> String {
    numbers.map(|number| format!("{{\"prompt\": \"{number}\"}}\n \n")).collect()
}

fn find(folder: &Path, name: &str, split: &str) -> Result<Selection> {
    split.parse::<Split>()?.find(folder, Path::new(name))
}

fn prompts(selection: &Selection, reader: &Reader) -> Result<Vec<String>> {
    Ok(selection.read(reader)?.0.iter().map(|row| row.prompt().unwrap().to_string()).collect())
}

fn numbers(folder: &TempDir, name: &str, split: &str) -> Result<Vec<usize>> {
    let prompts = prompts(&find(folder.path(), name, split)?, &Reader::default())?;
    Ok(prompts.iter().map(|prompt| prompt.parse().unwrap()).collect())
}

#[test]
fn a_slice_takes_the_rows_that_the_datasets_library_takes() {
    let folder = folder_of(&[
        ("all.jsonl", numbered(0..250)),
        ("set/train-0.jsonl", numbered(0..120)),
        ("set/train-1.jsonl", numbered(120..250)),
    ]);
    // As `ReadInstruction.from_spec(split).to_absolute({"train": 250})` gives them in datasets 5.2.
    for (split, expected) in [
        ("train[:]", 0..250),
        ("train[:90%]", 0..225),
        ("train[90%:]", 225..250),
        ("train[100:200]", 100..200),
        ("train[1%:3%]", 2..8),
        ("train[-5%:]", 238..250),
        ("train[10:50%]", 25..125),
        ("train[-30:-10]", 220..240),
        ("train[-999:1_000]", 0..250),
        ("train[50%:100%](pct1_dropremainder)", 100..200),
    ] {
        for name in ["all.jsonl", "set", "set/*.jsonl"] {
            assert_eq!(
                numbers(&folder, name, split).unwrap(),
                Vec::from_iter(expected.clone()),
                "{name} {split}"
            );
        }
    }
}

#[test]
fn splits_are_added_and_shown_with_their_files() {
    let folder = folder_of(&[("set/train.jsonl", numbered(0..10)), ("set/test.jsonl", numbered(10..12))]);
    let split = "train[:2] + train[-10%:]+test";
    assert_eq!(numbers(&folder, "set", split).unwrap(), [0, 1, 9, 10, 11]);
    assert_eq!(find(folder.path(), "set", split).unwrap().file_names(), "train.jsonl, test.jsonl");
}

#[test]
fn rows_in_memory_are_sliced_too() {
    let values = Vec::from_iter((0..10).map(|number| json!({"prompt": number.to_string()})));
    let read = |split: &str| {
        let selection = split.parse::<Split>()?.select(|_| Result::Ok(Vec::new()))?;
        let (rows, _) = selection.read_values(&Reader::default(), "memory", &values)?;
        Result::Ok(Vec::from_iter(rows.iter().map(|row| row.prompt().unwrap().to_string())))
    };
    assert_eq!(read("train[80%:]+train[:1]").unwrap(), ["8", "9", "0"]);
    assert_error(read("train[10:]"), &["which number 10"]);
}

#[test]
fn a_malformed_row_keeps_its_place_in_a_slice() {
    let folder = folder_of(&[("a.jsonl", format!("broken\n{}", numbered(1..4)))]);
    let reader = Reader { skips_bad_rows: true, ..Reader::default() };
    assert_eq!(prompts(&find(folder.path(), "a.jsonl", "train[:50%]").unwrap(), &reader).unwrap(), ["1"]);
    assert_eq!(numbers(&folder, "a.jsonl", "train[50%:]").unwrap(), [2, 3]);
}

#[test]
fn a_split_that_cannot_be_honoured_is_refused() {
    let folder = folder_of(&[("a.jsonl", numbered(0..10))]);
    for (split, cause) in [
        ("train[90%]", "not a name with a slice"),
        ("train[:0.9]", "not a name with a slice"),
        ("train+", "not a name with a slice"),
        ("train[:110%]", "over 100"),
        ("train[:5](closest)", "only percentages"),
        ("train[10:]", "which number 10"),
        ("train[:1%]", "none of the rows"),
        ("train+test", "the same files"),
    ] {
        assert_error(numbers(&folder, "a.jsonl", split), &[split, cause]);
    }
    assert_error(data_files(folder.path(), Path::new("a.jsonl"), "train[:5]"), &["only a plain name"]);
}

#[test]
fn files_are_chosen_by_their_names_and_doubtful_ones_are_named() {
    let held_out = "data.jsonl dev.jsonl eval.jsonl held-out.jsonl holdout.jsonl testset.jsonl";
    let shards = "data/train_sft-00000-of-00001.parquet data/train_gen-00000-of-00001.parquet";
    // The files, the split, those that are read, and one that is warned of.
    for (files, split, expected, warned) in [
        ("train_1M.jsonl train_2M.jsonl train_10M.jsonl", "train_1M", "train_1M.jsonl", ""),
        ("train_1M/a.jsonl train_1M_old/a.jsonl", "train_1M", "train_1M/a.jsonl", "train_1M_old"),
        ("train1.jsonl Training_2.csv test.jsonl README.txt", "train", "Training_2.csv train1.jsonl", ""),
        (held_out, "train", "data.jsonl", "holdout.jsonl"),
        (held_out, "eval", "eval.jsonl", "holdout.jsonl"),
        ("dev.jsonl train.jsonl", "validation", "dev.jsonl", ""),
        ("train.csv train.jsonl train.parquet", "train", "train.parquet", "train.csv, train.jsonl"),
        ("a.jsonl a.jsonl.gz b.jsonl.gz", "train", "a.jsonl b.jsonl.gz", "a.jsonl.gz"),
        (
            "train.jsonl data/train-00000-of-00001.parquet",
            "train",
            "data/train-00000-of-00001.parquet",
            "train.jsonl",
        ),
        ("en/train.jsonl fr/train.jsonl.gz", "train", "en/train.jsonl fr/train.jsonl.gz", ""),
        ("train_test_split/train.csv train_test_split/test.csv", "train", "train_test_split/train.csv", ""),
        ("a_cat.txt a_train.txt", "train", "a_train.txt", "a_cat.txt"),
        ("sft_train.jsonl sft_test.jsonl", "sft", "sft_train.jsonl", "sft_test.jsonl"),
        ("a.jsonl b.jsonl.xz __MACOSX/c.jsonl .cache/d.json ~$e.csv", "train", "a.jsonl", "b.jsonl.xz"),
        (shards, "train_sft", "data/train_sft-00000-of-00001.parquet", ""),
        (shards, "train", "", ""),
        ("train-00001-of-00002.csv", "train", "train-00001-of-00002.csv", "number 1, and their names say 2"),
        ("a.jsonl b.txt", "train", "a.jsonl", "b.txt"),
        ("train/train.parquet val/val.parquet", "train", "train/train.parquet", ""),
        ("train.jsonl extra.jsonl", "test", "", ""),
    ] {
        let choice = SplitFiles::choose(files.split(' ').map(PathBuf::from).collect(), split);
        let chosen: Vec<_> = choice.files.iter().map(|file| file.to_str().unwrap()).collect();
        assert_eq!(chosen.join(" "), expected, "{split} of {files}");
        let warnings = choice.warnings.concat();
        assert!(warnings.contains(warned) && warnings.is_empty() == warned.is_empty(), "{files}: {warnings}");
    }
}

#[test]
fn a_folder_says_what_it_has_in_place_of_what_was_asked_for() {
    let folder = folder_of(&[
        ("set/train.jsonl", numbered(0..1)),
        ("set/extra.jsonl", numbered(1..2)),
        ("whole/rows.jsonl", numbered(2..3)),
        ("excel/train.xlsx", "PK".into()),
    ]);
    assert_error(
        numbers(&folder, "set", "test"),
        &["no data file of the split `test`; its splits are train"],
    );
    assert!(find(folder.path(), "set", "train").unwrap().warnings[0].ends_with("extra.jsonl"));
    assert_eq!(numbers(&folder, "whole", "test").unwrap(), [2]);
    assert_error(numbers(&folder, "excel", "train"), &["train.xlsx is an Excel workbook"]);
}

#[test]
fn what_save_to_disk_wrote_is_read_without_what_it_left_behind() {
    let read =
        |base: &Path, name, split| prompts(&find(base, name, split).unwrap(), &Reader::default()).unwrap();
    let saved = fixture("parquet/saved");
    assert_eq!(read(&saved, "", "train"), ["café", "x"]);
    assert_eq!(read(&saved, "", "test"), ["x"]);

    let folder = tempfile::tempdir().unwrap();
    for entry in fs::read_dir(saved.join("train")).unwrap().flatten() {
        fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    for name in ["data-00000-of-00001.arrow", "cache-0123.arrow"] {
        fs::copy(saved.join("test/data-00000-of-00001.arrow"), folder.path().join(name)).unwrap();
    }
    assert_eq!(read(folder.path(), "", "train"), ["café", "x"]);
}
