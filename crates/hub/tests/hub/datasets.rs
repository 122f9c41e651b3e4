//! The files of a data set's split.

use pistar_data::{Reader, Split};
use pistar_hub::{Kind, Result, dataset_files};
use serde_json::json;

use crate::assert_error;
use crate::mock::Hub;

fn lines(hub: &Hub, config: Option<&str>, split: &str) -> Result<String> {
    let repository = hub.repository(Kind::Dataset);
    let selection =
        split.parse::<Split>()?.select(|name| dataset_files(&repository, config, name, &|_| {}))?;
    Ok(selection.read(&Reader::default())?.0.iter().map(|row| row.prompt().unwrap().to_string()).collect())
}

#[test]
fn a_split_is_sliced_and_then_works_offline() {
    let mut hub = Hub::with_files(&[("big/0.txt", b"a\nb"), ("big/1.txt", b"c\nd"), ("small.txt", b"e")]);
    let big = json!({"config_name": "big", "data_files": [{"split": "train", "path": "big/*"}]});
    let small = json!({"config_name": "small", "data_files": "small.txt"});
    hub.state().listing = json!({"cardData": {"configs": [big, small]}});
    assert_error(lines(&hub, None, "train"), &["has the configs big, small", "[[dataset_config]]"]);
    assert_eq!(lines(&hub, Some("big"), "train[:75%]").unwrap(), "abc");

    hub.set("HF_DATASETS_OFFLINE", "1");
    assert_eq!(lines(&hub, Some("big"), "train[75%:]").unwrap(), "d");
    assert_error(lines(&hub, Some("big"), "test"), &["its splits are train"]);
    assert_error(lines(&hub, Some("small"), "train"), &["lacks small.txt", "HF_DATASETS_OFFLINE"]);
    let unsliced = dataset_files(&hub.repository(Kind::Dataset), Some("big"), "train[:1]", &|_| {});
    assert_error(unsliced, &["only a plain name"]);
}

#[test]
fn without_a_card_only_the_named_split_is_fetched() {
    let hub = Hub::with_files(&[
        ("train_1M.txt", b"a"),
        ("train_2M.txt", b"b"),
        ("all.txt", b"c"),
        ("dev.zip", b"PK"),
    ]);
    assert_eq!(lines(&hub, None, "train_1M").unwrap(), "a");
    assert_error(lines(&hub, None, "test"), &["no data files of the split `test`"]);
    assert_error(lines(&hub, None, "dev"), &["dev.zip is a ZIP archive"]);
    assert_eq!(hub.requests("GET /datasets/").len(), 1);
}

#[test]
fn splits_come_from_one_commit_for_as_long_as_the_hub_has_it() {
    let hub = Hub::with_files(&[("train.txt", b"a"), ("test.txt", b"b"), ("dev.txt", b"c")]);
    assert_eq!(lines(&hub, None, "train+test").unwrap(), "ab");
    assert_eq!(hub.requests("/api/").len(), 1);
    hub.state().commit = "c2".into();
    assert_eq!(lines(&hub, None, "dev").unwrap(), "c");
    assert_eq!(hub.requests("GET /datasets/someone/tiny/resolve/c2/").len(), 1);
}
