//! A hub on a loopback port, with one repository and an empty cache.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::{fs, thread};

use pistar_hub::{Download, Kind, Needs, Repository, Result, download_model};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA256, digest};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const WEIGHTS: &str = "model.safetensors";
pub const TEMPLATE: &str = "chat_template.jinja";
const CONFIG: &str =
    r#"{"model_type": "gpt2", "vocab_size": 8, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 1}"#;

#[derive(Clone, Debug)]
pub struct Request {
    /// The method and the path.
    pub line: String,
    /// In lower case.
    pub headers: String,
}

pub enum Fault {
    /// With a header.
    Status(u16, &'static str),
    CutAfter(usize),
    IgnoreRange,
    Corrupt,
}

#[derive(Default)]
pub struct State {
    pub commit: String,
    pub files: BTreeMap<String, Vec<u8>>,
    /// More fields for the listing.
    pub listing: Value,
    /// Each is used once, on the first request whose line has that text.
    pub faults: Vec<(&'static str, Fault)>,
    pub requests: Vec<Request>,
    pub omits_hashes: bool,
}

pub struct Hub {
    pub url: String,
    pub home: TempDir,
    pub variables: Vec<(&'static str, String)>,
    state: Arc<Mutex<State>>,
}

impl Hub {
    pub fn with_files(files: &[(&str, &[u8])]) -> Self {
        let files = files.iter().map(|(name, bytes)| (name.to_string(), bytes.to_vec())).collect();
        let state = Arc::new(Mutex::new(State {
            commit: "c1".into(),
            files,
            listing: json!({}),
            ..State::default()
        }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let shared = state.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                answer(&stream, &shared);
            }
        });
        let home = tempfile::tempdir().unwrap();
        let variables = vec![("HOME", home.path().display().to_string()), ("HF_ENDPOINT", url.clone())];
        Self { url, home, variables, state }
    }

    pub fn with_model() -> Self {
        Self::with_files(&[
            ("config.json", CONFIG.as_bytes()),
            ("tokenizer.json", b"{}"),
            ("tokenizer_config.json", b"{ }"),
            (TEMPLATE, b"{{ messages }}"),
            (WEIGHTS, &weights()),
        ])
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn set(&mut self, name: &'static str, value: &str) {
        self.variables.push((name, value.into()));
    }

    pub fn repository(&self, kind: Kind) -> Repository {
        let get =
            |name: &str| self.variables.iter().rfind(|(own, _)| *own == name).map(|(_, value)| value.clone());
        Repository::named_with(kind, "someone/tiny", &get).unwrap()
    }

    pub fn download(&self) -> (Result<PathBuf>, Vec<Download>) {
        let events = RefCell::new(Vec::new());
        let repository = self.repository(Kind::Model);
        let outcome = download_model(&repository, Needs::Weights, &|event| events.borrow_mut().push(event));
        (outcome, events.into_inner())
    }

    pub fn requests(&self, part: &str) -> Vec<Request> {
        self.state().requests.iter().filter(|request| request.line.contains(part)).cloned().collect()
    }

    pub fn cache(&self) -> PathBuf {
        self.home.path().join(".cache/huggingface/hub")
    }

    pub fn model_root(&self) -> PathBuf {
        self.cache().join("models--someone--tiny")
    }
}

pub fn weights() -> Vec<u8> {
    (0..10_000_u32).flat_map(u32::to_le_bytes).collect()
}

/// As the hub has it: SHA-256 for weights, and Git's hash for the rest.
pub fn hash(file: &str, bytes: &[u8]) -> String {
    let hash = match file {
        WEIGHTS => digest(&SHA256, bytes),
        _ => {
            digest(&SHA1_FOR_LEGACY_USE_ONLY, &[format!("blob {}\0", bytes.len()).as_bytes(), bytes].concat())
        }
    };
    hash.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn names_in(folder: &Path) -> Vec<String> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

fn answer(mut stream: &TcpStream, state: &Mutex<State>) {
    let lines: Vec<_> =
        BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let request =
        Request { line: lines[0].replace(" HTTP/1.1", ""), headers: lines[1..].join("\n").to_lowercase() };
    let mut state = state.lock().unwrap();
    state.requests.push(request.clone());
    let index = state.faults.iter().position(|(part, _)| request.line.contains(part));
    let fault = index.map(|index| state.faults.remove(index).1);

    let (mut status, mut headers, mut body) = route(&request.line, &state);
    let range =
        request.headers.lines().find_map(|line| line.strip_prefix("range: bytes=")?.strip_suffix('-'));
    match range.map(|start| start.parse::<usize>().unwrap()) {
        Some(_) if status != 200 || matches!(fault, Some(Fault::IgnoreRange)) => {}
        Some(start) if start >= body.len() => status = 416,
        Some(start) => {
            status = 206;
            body.drain(..start);
        }
        None => {}
    }
    let length = body.len();
    match fault {
        Some(Fault::Status(code, header)) => {
            status = code;
            headers = format!("{header}\r\n");
        }
        Some(Fault::CutAfter(bytes)) => body.truncate(bytes),
        Some(Fault::Corrupt) => body[0] ^= 1,
        Some(Fault::IgnoreRange) | None => {}
    }
    if request.line.starts_with("HEAD") {
        body.clear();
    }
    let head =
        format!("HTTP/1.1 {status} \r\n{headers}Content-Length: {length}\r\nConnection: close\r\n\r\n");
    stream.write_all(&[head.as_bytes(), &body].concat()).ok();
}

/// Gives a status, headers and a body. Weights are in a store of their own, whose tags are not their hashes.
fn route(line: &str, state: &State) -> (u16, String, Vec<u8>) {
    if line.ends_with("someone/tiny/revision/main") || line.ends_with(&format!("/revision/{}", state.commit))
    {
        let mut listing = state.listing.clone();
        listing["sha"] = json!(state.commit);
        listing["siblings"] = state.files.keys().map(|name| json!({"rfilename": name})).collect();
        return (200, String::new(), listing.to_string().into());
    }
    if line.ends_with("/store") {
        return (200, format!("ETag: \"{}\"\r\n", "0".repeat(64)), state.files[WEIGHTS].clone());
    }
    let file = line.split_once(&format!("/resolve/{}/", state.commit)).map_or("", |(_, file)| file);
    match state.files.get(file) {
        None => (404, String::new(), Vec::new()),
        Some(bytes) if state.omits_hashes => (200, String::new(), bytes.clone()),
        Some(bytes) if file == WEIGHTS => {
            let linked =
                format!("X-Linked-Etag: \"{}\"\r\nX-Linked-Size: {}\r\n", hash(file, bytes), bytes.len());
            (302, format!("Location: /store\r\n{linked}"), Vec::new())
        }
        Some(bytes) => (200, format!("ETag: W/\"{}\"\r\n", hash(file, bytes)), bytes.clone()),
    }
}
