//! Hub names, against a small server on a loopback port.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};

use serde_json::json;

use crate::sandbox::{SFT, Sandbox};

const SCORE: &str = "score --model someone/tiny --data demos.jsonl";

/// Serves the model `base` as someone/tiny, and passes on each request's head in lower case.
fn serve(sandbox: &mut Sandbox) -> Receiver<String> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.variables = vec![("HF_ENDPOINT", format!("http://{}/", listener.local_addr().unwrap()))];
    sandbox.write("base/pytorch_model.bin", "unwanted");
    let (folder, files) = (sandbox.path("base"), sandbox.contents("base"));
    let siblings = files.keys().map(|path| json!({"rfilename": path.file_name().unwrap().to_str()}));
    let listing = json!({"sha": "abc123", "siblings": Vec::from_iter(siblings)}).to_string().into_bytes();
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines =
                BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let head = Vec::from_iter(lines).join("\n").to_lowercase();
            let path = head.split(' ').nth(1).unwrap();
            let body = match path.strip_prefix("/someone/tiny/resolve/abc123/") {
                Some(file) => files.get(&folder.join(file)),
                None => (path == "/api/models/someone/tiny/revision/main").then_some(&listing),
            };
            let (status, body) = body.map_or(("404 Not Found", &[][..]), |body| ("200 OK", body));
            sender.send(head).ok();
            let head =
                format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len());
            stream.write_all(&[head.as_bytes(), body].concat()).ok();
        }
    });
    requests
}

#[test]
fn a_model_is_downloaded_once_into_the_shared_cache() {
    let mut sandbox = Sandbox::new();
    let requests = serve(&mut sandbox);
    sandbox.variables.push(("HF_TOKEN", "made-up".into()));
    let expected = sandbox.succeed("score --model base --data demos.jsonl").stdout;
    assert_eq!(sandbox.succeed(SCORE).stdout, expected);
    for head in requests.try_iter() {
        assert!(head.contains("authorization: bearer made-up") && !head.contains("pytorch_model"), "{head}");
    }
    let repository = "hf/hub/models--someone--tiny";
    assert_eq!(sandbox.read(&format!("{repository}/refs/main")), b"abc123");

    assert_eq!(sandbox.succeed(SCORE).stdout, expected);
    assert_eq!(requests.try_iter().count(), 0);
    std::fs::remove_file(sandbox.path(&format!("{repository}/snapshots/abc123/model.safetensors"))).unwrap();
    assert_eq!(sandbox.succeed(SCORE).stdout, expected);
    assert_eq!(requests.try_iter().count(), 2);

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
    assert!(requests.try_iter().all(|head| !head.contains("safetensors")));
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
