//! `pistar pairs`, and the server of `pistar label`. `scripts/check-pages` tries the page in a browser.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Child;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, numbers};

const PAIRS: &str = "pairs --model base --data prompts.jsonl --max-completion-length 3";

#[test]
fn pairs_differ_and_only_a_judge_orders_them() {
    let sandbox = Sandbox::new();
    sandbox.succeed(&format!("{PAIRS} --output open.jsonl"));
    sandbox.succeed(&format!("{PAIRS} --output judged.jsonl --judge regex:e"));
    let (open, judged) = (sandbox.rows("open.jsonl"), sandbox.rows("judged.jsonl"));
    assert_eq!((open.len(), judged.len()), (8, 8));
    for (open, judged) in open.iter().zip(&judged) {
        let sides = [&judged["chosen"], &judged["rejected"]];
        assert!(
            sides[0] != sides[1]
                && sides.iter().all(|side| open["responses"].as_array().unwrap().contains(side))
        );
        let scores = sides.map(|side| f64::from(side.as_str().unwrap().contains('e')));
        assert!(scores[0] >= scores[1] && numbers(&judged["judge_scores"]) == scores);
        assert!(judged["tie"] == (scores[0] == scores[1]) && judged["provenance"] == "model-labelled");
    }
    sandbox.succeed("dpo --model base --data judged.jsonl --max-steps 1 --output dpo");
    sandbox.refuse("dpo --model base --data open.jsonl --output out", &["not a preference pair"]);
    sandbox.refuse(&format!("{PAIRS} --output open.jsonl"), &["exists"]);
    sandbox.refuse(&format!("{PAIRS} --output prompts.jsonl --overwrite"), &["is the input"]);
    sandbox.refuse(&format!("{PAIRS} --output out --temperature 0"), &["same response"]);
}

struct Server {
    process: Child,
    host: String,
}

impl Server {
    fn start(sandbox: &Sandbox) -> Self {
        let (mut process, mut url) = (
            sandbox.command("label pairs.jsonl --output labels.jsonl --port 0").spawn().unwrap(),
            String::new(),
        );
        BufReader::new(process.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
        Self { process, host: url.trim().trim_start_matches("http://").trim_end_matches('/').into() }
    }

    /// The status and the body.
    fn post(&self, headers: &str, body: &Value) -> (u16, String) {
        let (mut stream, body, mut answer) =
            (TcpStream::connect(&self.host).unwrap(), body.to_string(), String::new());
        write!(stream, "POST /action HTTP/1.0\r\n{headers}\r\nContent-Length: {}\r\n\r\n{body}", body.len())
            .unwrap();
        stream.read_to_string(&mut answer).unwrap();
        (answer[9..12].parse().unwrap(), answer.split_once("\r\n\r\n").unwrap().1.into())
    }

    /// On the pair of an earlier view.
    fn act(&self, tab: &str, action: &str, view: &Value) -> Value {
        let headers = format!("Host: {0}\r\nOrigin: http://{0}", self.host);
        serde_json::from_str(
            &self.post(&headers, &json!({"tab": tab, "action": action, "pair": view["pair"]["id"]})).1,
        )
        .unwrap()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).unwrap();
    }
}

#[test]
fn two_tabs_lose_nothing_and_each_undoes_its_own() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let [first, second] = ["a", "b"].map(|tab| server.act(tab, "next", &Value::Null));
    assert_ne!(first["pair"], second["pair"]);
    server.act("a", "left", &first);
    server.act("b", "right", &second);
    server.act("b", "right", &first);
    let chosen = || Vec::from_iter(sandbox.rows("labels.jsonl").iter().map(|row| row["chosen"].clone()));
    let side = |view: &Value, side: usize| view["pair"]["responses"][side].clone();
    assert_eq!(chosen(), [side(&first, 0), side(&second, 1), side(&first, 1)]);
    assert_eq!(server.act("a", "undo", &Value::Null)["pair"], first["pair"]);
    assert_eq!(chosen(), [side(&second, 1), side(&first, 1)]);
}

#[test]
fn the_sides_are_shuffled_and_a_restart_survives_a_half_written_line() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let mut view = server.act("a", "next", &Value::Null);
    for action in ["left", "left", "left", "skip", "left", "left", "tie"] {
        view = server.act("a", action, &view);
    }
    drop(server);
    let (rows, whole) = (sandbox.rows("labels.jsonl"), sandbox.read("labels.jsonl"));
    assert!([" was good.", " was bad!"].iter().all(|side| rows.iter().any(|row| row["chosen"] == *side)));
    assert_eq!((rows.len(), &rows[5]["tie"]), (6, &json!(true)));

    sandbox.write("labels.jsonl", [&whole[..], &whole[..20]].concat());
    let server = Server::start(&sandbox);
    assert_eq!(server.act("b", "next", &Value::Null), view);
    assert_eq!(
        (server.act("b", "undo", &view)["done"].as_u64(), sandbox.rows("labels.jsonl")),
        (Some(6), rows[..5].to_vec())
    );
    sandbox.refuse("label pairs.jsonl --output labels.jsonl --port 0", &["another pistar"]);
}

#[test]
fn only_its_own_page_may_write() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let action =
        json!({"tab": "a", "action": "left", "pair": server.act("a", "next", &Value::Null)["pair"]["id"]});
    for headers in [
        format!("Host: {}", server.host),
        format!("Host: {}\r\nOrigin: http://127.0.0.1:1", server.host),
        "Host: other.example\r\nOrigin: http://other.example".into(),
    ] {
        assert_eq!(server.post(&headers, &action).0, 403);
    }
    assert!(sandbox.read("labels.jsonl").is_empty());
}

#[test]
fn a_port_in_use_and_files_that_are_not_labels_are_refused() {
    let (sandbox, taken) = (Sandbox::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    sandbox.refuse(
        &format!("label pairs.jsonl --output out --port {}", taken.local_addr().unwrap().port()),
        &["another --port"],
    );
    let before = sandbox.contents("");
    sandbox.refuse("label pairs.jsonl --output demos.jsonl --port 0", &["line 1", "no label of pistar's"]);
    sandbox.refuse("label pairs.jsonl --output pairs.jsonl --port 0", &["is the input"]);
    sandbox.refuse("label demos.jsonl --output out --port 0", &["this is no pair"]);
    assert!(sandbox.contents("") == before);
}
