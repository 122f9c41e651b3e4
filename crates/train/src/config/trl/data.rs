//! The three ways in which TRL and the recipes for it mix data sets, as pistar's sources.

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Value, json};

use crate::config::given::{Keys, mapping_in, texts_of};

/// Names that `datasets.load_dataset` takes for a format, where `data_files` has the path.
const FORMATS: [&str; 5] = ["json", "csv", "parquet", "arrow", "text"];

/// `dataset_mixture` of alignment-handbook and open-r1.
pub fn take_mixture(text: &str, keys: &mut Keys) -> Result<()> {
    let remedy = "give it `datasets`, and perhaps `seed` and `test_split_size`";
    let mixture =
        mapping_in(text).with_context(|| format!("`dataset_mixture` is no mapping\nhint: {remedy}"))?;
    for (key, value) in mixture {
        let setting = match key.as_str() {
            "datasets" => "data",
            "seed" => "dataset_seed",
            "test_split_size" => "test_split_size",
            _ => bail!("`dataset_mixture` has the unknown key `{key}`\nhint: {remedy}"),
        };
        keys.add(setting, texts_of(value));
    }
    Ok(())
}

/// An entry of TRL's `datasets`, which holds the arguments of `datasets.load_dataset`.
pub fn source_of_entry(text: &str) -> String {
    let Some(mut entry) = mapping_in(text) else { return text.into() };
    entry.retain(|_, value| !value.is_null());
    let names_a_format = entry.get("path").is_some_and(|path| FORMATS.iter().any(|format| path == format));
    if let [file] = &texts_of(entry.get("data_files").cloned().unwrap_or_default())[..]
        && names_a_format
        && mapping_in(file).is_none()
    {
        entry.insert("path".into(), file.as_str().into());
        entry.shift_remove("data_files");
    }
    Value::Object(entry).to_string()
}

/// The sources for training and for evaluation in alignment-handbook's older `dataset_mixer`. Its weights apply to
/// the training splits only.
pub fn sources_of_mixer(text: &str, original: &Keys) -> Result<[Vec<String>; 2]> {
    let weights =
        mapping_in(text).context("`dataset_mixer` is no mapping\nhint: give each data set its weight")?;
    let usual_splits = ["train".to_owned(), "test".to_owned()];
    let splits = Some(original.all("dataset_splits")).filter(|splits| !splits.is_empty());
    let configs = original.all("dataset_configs");
    ensure!(
        configs.is_empty() || configs.len() == weights.len(),
        "`dataset_configs` has {} names for {} data sets\nhint: give one for each",
        configs.len(),
        weights.len()
    );
    let mut training = Vec::new();
    let mut held_out = Vec::new();
    for (index, (path, weight)) in weights.iter().enumerate() {
        for split in splits.unwrap_or(&usual_splits) {
            let mut source = json!({"path": path, "config": configs.get(index), "split": split});
            if split.contains("train") {
                source["weight"] = weight.clone();
                training.push(source.to_string());
            } else if split.contains("test") {
                held_out.push(source.to_string());
            } else {
                bail!("`dataset_splits` has `{split}`\nhint: give names that hold `train` or `test`");
            }
        }
    }
    Ok([training, held_out])
}
