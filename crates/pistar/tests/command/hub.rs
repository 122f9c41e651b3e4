//! Hub names, against a small server on a loopback port.

use std::collections::BTreeMap;
use std::net::TcpListener;
use std::sync::mpsc::Receiver;

use serde_json::{Value, json};

use crate::sandbox::{SFT, Sandbox};
use crate::server::{Request, serve as serve_with};

const SCORE: &str = "score --model someone/tiny --data demos.jsonl";

/// Serves the model `base` as someone/tiny.
fn serve(sandbox: &mut Sandbox) -> Receiver<Request> {
    sandbox.write("base/pytorch_model.bin", "unwanted");
    let named = |(path, bytes): (std::path::PathBuf, _)| {
        (path.file_name().unwrap().to_str().unwrap().to_owned(), bytes)
    };
    let files = sandbox.contents("base").into_iter().map(named).collect();
    serve_repository(sandbox, "", files, json!({}))
}

/// With the routes of the hub's API. `prefix` is `datasets/` for a data set. A gated one needs a token.
fn serve_repository(
    sandbox: &mut Sandbox,
    prefix: &'static str,
    files: BTreeMap<String, Vec<u8>>,
    mut listing: Value,
) -> Receiver<Request> {
    listing["siblings"] = files.keys().map(|name| json!({"rfilename": name})).collect();
    listing["sha"] = json!("abc123");
    let api = format!("/api/{}someone/tiny/revision/", if prefix.is_empty() { "models/" } else { prefix });
    let (url, requests) = serve_with(move |request| {
        let file = request.path.strip_prefix(&format!("/{prefix}someone/tiny/resolve/abc123/"));
        match (request.path.strip_prefix(&api), file.and_then(|file| files.get(&file.replace("%20", " ")))) {
            (Some("main" | "refs%2Fpr%2F1"), _) => (200, listing.to_string().into()),
            (_, Some(_)) if listing["gated"].is_string() && !request.head.contains("bearer") => {
                (401, Vec::new())
            }
            (_, Some(bytes)) => (200, bytes.clone()),
            _ => (404, Vec::new()),
        }
    });
    sandbox.variables.retain(|(name, _)| *name != "HF_HUB_OFFLINE");
    sandbox.variables.push(("HF_ENDPOINT", format!("{url}/")));
    requests
}

#[test]
fn a_model_is_downloaded_once_into_the_shared_cache() {
    let mut sandbox = Sandbox::new();
    let requests = serve(&mut sandbox);
    sandbox.variables.push(("HF_TOKEN", "made-up".into()));
    let expected = sandbox.succeed("score --model base --data demos.jsonl").stdout;
    assert_eq!(sandbox.succeed(SCORE).stdout, expected);
    for Request { head, .. } in requests.try_iter() {
        assert!(head.contains("authorization: bearer made-up") && !head.contains("pytorch_model"), "{head}");
    }
    let repository = "hf/hub/models--someone--tiny";
    assert_eq!(sandbox.read(&format!("{repository}/refs/main")), b"abc123");

    assert_eq!(sandbox.succeed(SCORE).stdout, expected);
    assert_eq!(requests.try_iter().count(), 0);
    std::fs::remove_file(sandbox.path(&format!("{repository}/snapshots/abc123/model.safetensors"))).unwrap();
    assert_eq!(sandbox.succeed(SCORE).stdout, expected);
    assert_eq!(requests.try_iter().count(), 1);

    sandbox.variables.extend([("HF_HUB_CACHE", "elsewhere".into()), ("HF_HUB_OFFLINE", "1".into())]);
    sandbox.refuse(SCORE, &["elsewhere", "HF_HUB_OFFLINE"]);
    assert_eq!(requests.try_iter().count(), 0);
}

#[test]
fn an_unknown_architecture_is_refused_before_its_weights_are_fetched() {
    let mut sandbox = Sandbox::new();
    sandbox.edit_json("base/config.json", |config| config["model_type"] = json!("mamba"));
    let requests = serve(&mut sandbox);
    sandbox.refuse(SCORE, &["mamba"]);
    assert!(requests.try_iter().all(|request| !request.path.contains("safetensors")));
    sandbox.refuse(&format!("{SFT} --model someone/else --output out"), &["has no such model", "HF_TOKEN"]);
}

#[test]
fn an_unreachable_hub_is_named() {
    let mut sandbox = Sandbox::new();
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    sandbox.variables = vec![("HF_ENDPOINT", format!("http://{closed}"))];
    sandbox.refuse(
        &format!("{SFT} --model someone/tiny --output out"),
        &["can't be reached", &closed.to_string()],
    );
}

#[test]
fn a_revision_is_asked_for_and_inspect_fetches_no_weights() {
    let mut sandbox = Sandbox::new();
    let requests = serve(&mut sandbox);
    sandbox.succeed("inspect --model someone/tiny --model-revision refs/pr/1 --data demos.jsonl");
    let paths: Vec<String> = requests.try_iter().map(|request| request.path).collect();
    assert!(
        paths[0].ends_with("/revision/refs%2Fpr%2F1") && !paths.concat().contains("safetensors"),
        "{paths:?}"
    );
    sandbox.succeed("score --model someone/tiny@refs/pr/1 --data demos.jsonl");
    sandbox.refuse("score --model someone/tiny@v9 --data demos.jsonl", &["the revision v9"]);
}

#[test]
fn a_gated_model_is_explained() {
    let mut sandbox = Sandbox::new();
    let files = BTreeMap::from([("config.json".into(), sandbox.read("base/config.json"))]);
    let _requests = serve_repository(&mut sandbox, "", files, json!({"gated": "manual"}));
    sandbox.refuse(SCORE, &["is gated", "accept its terms at http", "HF_TOKEN"]);
}

#[test]
fn a_data_set_gives_the_files_of_its_config_and_split_and_then_works_offline() {
    let mut sandbox = Sandbox::new();
    let rows = |count: usize| "{\"text\": \"the film\"}\n".repeat(count).into_bytes();
    let files =
        [("big/train-0.jsonl", 1), ("big/train-1.jsonl", 2), ("big/held out.jsonl", 4), ("small.jsonl", 8)];
    let splits =
        json!([{"split": "train", "path": "big/train-*"}, {"split": "test", "path": ["big/held out.jsonl"]}]);
    let configs = json!([{"config_name": "big", "data_files": splits}, {"config_name": "small", "data_files": "small.jsonl"}]);
    let files = files.map(|(name, count)| (name.to_owned(), rows(count))).into();
    let _requests =
        serve_repository(&mut sandbox, "datasets/", files, json!({"cardData": {"configs": configs}}));

    let inspect = "inspect --model base --json --data someone/tiny";
    sandbox.refuse(inspect, &["has the configs big, small"]);
    sandbox.refuse(&format!("{inspect} --dataset-config big --split dev"), &["its splits are train, test"]);
    for _ in ["online", "offline"] {
        for (flags, count) in [("big", 3), ("big --split test", 4), ("small", 8)] {
            assert_eq!(
                sandbox.succeed(&format!("{inspect} --dataset-config {flags}")).rows()[0]["rows"],
                count
            );
        }
        sandbox.variables.push(("HF_HUB_OFFLINE", "1".into()));
    }
    let line =
        format!("{SFT} --data someone/tiny --eval-data someone/tiny --dataset-config big --output out");
    sandbox.succeed(&line).says(&[
        "someone/tiny (train: train-0.jsonl, train-1.jsonl): kept 3",
        "someone/tiny (test: held out.jsonl): kept 4",
    ]);
}

#[test]
fn a_data_set_with_no_card_is_split_by_its_files_names() {
    let mut sandbox = Sandbox::new();
    let names = ["data/train-00000.jsonl", "data/test-00000.jsonl", "README.md"];
    let files = names.map(|name| (name.to_owned(), b"{\"text\": \"the film\"}".to_vec())).into();
    let requests = serve_repository(&mut sandbox, "datasets/", files, json!({}));
    assert_eq!(sandbox.succeed("inspect --model base --json --data someone/tiny").rows()[0]["rows"], 1);
    assert!(requests.try_iter().last().unwrap().path.ends_with(names[0]));
}
