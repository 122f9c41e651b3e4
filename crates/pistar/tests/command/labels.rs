//! `pistar pairs`, and the server of `pistar label`. `scripts/check-pages` tries the page in a browser.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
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

    fn ask(&self, request: &Value) -> Value {
        let headers = format!("Host: {0}\r\nOrigin: http://{0}", self.host);
        serde_json::from_str(&self.post(&headers, request).1).unwrap()
    }

    /// On the pair of an earlier view.
    fn act(&self, tab: &str, action: &str, view: &Value) -> Value {
        self.ask(&json!({"tab": tab, "action": action, "pair": view["pair"]["id"]}))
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
    server.ask(&json!({"tab": "c", "labeller": "bo", "action": "right", "pair": first["pair"]["id"]}));
    let chosen = || Vec::from_iter(sandbox.rows("labels.jsonl").iter().map(|row| row["chosen"].clone()));
    let side = |view: &Value, side: usize| view["pair"]["responses"][side].clone();
    assert_eq!(chosen(), [side(&first, 0), side(&second, 1), side(&first, 1)]);
    assert_eq!(server.act("a", "undo", &Value::Null)["pair"], first["pair"]);
    assert_eq!(chosen(), [side(&second, 1), side(&first, 1)]);
}

#[test]
fn a_request_that_comes_after_a_later_one_changes_nothing() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let pair = &server.act("a", "next", &Value::Null)["pair"];
    for (sequence, action) in [(1, "tie"), (3, "right"), (2, "left")] {
        server.ask(&json!({"tab": "a", "sequence": sequence, "action": action, "pair": pair["id"]}));
    }
    let [row] = &sandbox.rows("labels.jsonl")[..] else { panic!("there is one label") };
    assert_eq!((&row["chosen"], &row["tie"]), (&pair["responses"][1], &json!(false)));
}

#[test]
fn labels_of_format_1_open_whole_and_can_be_changed() {
    let sandbox = Sandbox::new();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/format-1");
    for file in ["pairs.jsonl", "labels.jsonl", ".labels.jsonl.skipped"] {
        sandbox.write(file, fs::read(fixtures.join(file)).unwrap());
    }
    let before = sandbox.read("labels.jsonl");
    let server = Server::start(&sandbox);
    let view = server.act("a", "undo", &Value::Null);
    assert_eq!([&view["labelled"], &view["skipped"]], [2, 1]);
    assert_eq!(sandbox.read("labels.jsonl"), before);
    let history = &server.ask(&json!({"tab": "a", "action": "history", "offset": 0}))["entries"];
    let choices = Vec::from_iter(history.as_array().unwrap().iter().map(|entry| entry["choice"].clone()));
    assert_eq!(choices, [json!({"ranks": [1, 1]}), json!("skipped"), json!({"ranks": [1, 2]})]);
    server.ask(&json!({"tab": "a", "action": "left", "pair": history[0]["id"]}));
    assert_eq!(Vec::from_iter(sandbox.rows("labels.jsonl").iter().map(|row| row["tie"] == true)), [false; 2]);
}

#[test]
fn a_judges_labels_keep_each_column_with_its_response_and_no_earlier_label() {
    let sandbox = Sandbox::new();
    let pair = json!({"prompt": "It", "chosen": " a", "rejected": " b", "chosen_model": "A", "rejected_model": "B", "margin": 2});
    let ranking = json!({"prompt": "It", "responses": [" a", " b", " c"], "scores": [3, 2, 1], "models": ["A", "B", "C"]});
    sandbox.write_rows("given.jsonl", [pair, ranking]);
    sandbox.succeed("label given.jsonl --output labels.jsonl --judge regex:b");
    let [pair, ranking] = &sandbox.rows("labels.jsonl")[..] else { panic!("there are two labels") };
    assert_eq!([&pair["chosen"], &pair["chosen_model"], &pair["provenance"]], [" b", "B", "model-labelled"]);
    assert_eq!([&pair["margin"], &pair["source_margin"]], [&Value::Null, &json!(2)]);
    assert_eq!(
        [&ranking["ranks"], &ranking["models"], &ranking["scores"]],
        [&json!([2, 1, 2]), &json!(["A", "B", "C"]), &Value::Null]
    );
}

#[test]
fn pairs_keeps_those_that_a_reward_is_least_sure_of() {
    let sandbox = Sandbox::new();
    let gaps = |file: &str| {
        let gap = |row: &Value| numbers(&row["judge_scores"])[0] - numbers(&row["judge_scores"])[1];
        Vec::from_iter(sandbox.rows(file).iter().map(gap))
    };
    sandbox.succeed("reward --model base --data pairs.jsonl --max-steps 1 --output reward");
    sandbox.succeed(&format!("{PAIRS} --judge reward --output all.jsonl"));
    sandbox
        .succeed(&format!("{PAIRS} --judge reward --reward-model reward --num-pairs 4 --output few.jsonl"));
    let mut all = gaps("all.jsonl");
    all.sort_by(f64::total_cmp);
    let few = gaps("few.jsonl");
    assert!(
        few.len() == 4 && few.iter().zip(&all).all(|(kept, least)| (kept - least).abs() < 0.02),
        "{few:?} {all:?}"
    );
    sandbox.succeed(&format!("{PAIRS} --num-responses 4 --output four.jsonl"));
    assert_eq!(sandbox.rows("four.jsonl")[0]["responses"].as_array().unwrap().len(), 4);
    sandbox.refuse(&format!("{PAIRS} --num-responses 5 --output out"), &["from 2 to 4"]);
}

#[test]
fn the_sides_are_shuffled_and_a_restart_survives_a_half_written_line() {
    let sandbox = Sandbox::new();
    let server = Server::start(&sandbox);
    let mut view = server.act("a", "next", &Value::Null);
    let mut on_the_left = Vec::new();
    for action in ["left", "left", "left", "skip", "left", "left", "tie"] {
        view = server.act("a", action, &view);
        on_the_left.push(view["pair"]["responses"][0].clone());
    }
    drop(server);
    let (rows, whole) = (sandbox.rows("labels.jsonl"), sandbox.read("labels.jsonl"));
    assert!([" was good.", " was bad!"].iter().all(|side| on_the_left.contains(&json!(side))));
    assert_eq!((rows.len(), &rows[5]["tie"]), (6, &json!(true)));

    sandbox.write("labels.jsonl", [&whole[..], &whole[..20]].concat());
    let server = Server::start(&sandbox);
    assert_eq!(server.act("b", "undo", &view)["pair"], view["pair"]);
    assert_eq!(sandbox.read("labels.jsonl"), whole);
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
