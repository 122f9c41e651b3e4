//! A chat model as a reward.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tiny_http::{Header, Response, Server};

use crate::sandbox::{SAMPLING, Sandbox, number};

const KEY: &str = "sk-not-to-be-seen";
const SCORE: &str = "score --reward judge:judge.yaml --data rows.jsonl";
const RATE: &str = "prompt: 'Rate {response}'";

enum Answer {
    Says(String),
    Status(u16, Option<&'static str>),
}

/// What the mock has been asked.
#[derive(Default)]
struct Seen {
    chats: Mutex<Vec<(Instant, Vec<String>)>>,
    under_way: AtomicUsize,
    most_at_once: AtomicUsize,
}

impl Seen {
    fn count(&self) -> usize {
        self.chats.lock().unwrap().len()
    }
}

/// Starts a slow judge that is given a request's number and its turns, and writes judge.yaml for it.
fn judge(
    sandbox: &mut Sandbox,
    settings: &str,
    answer: impl Fn(usize, &[String]) -> Answer + Send + Sync + 'static,
) -> Arc<Seen> {
    let server = Server::http("127.0.0.1:0").unwrap();
    sandbox.write("judge.yaml", format!("url: http://{}\nmodel: mock\n{settings}", server.server_addr()));
    sandbox.variables.push(("OPENAI_API_KEY", KEY.into()));
    let seen = Arc::new(Seen::default());
    let shared = Arc::new((seen.clone(), answer));
    let respond = move |mut request: tiny_http::Request| {
        let (seen, answer) = &*shared;
        let Ok(body) = serde_json::from_reader::<_, Value>(request.as_reader()) else { return };
        assert_eq!(request.url(), "/v1/chat/completions");
        assert!(request.headers().iter().any(|header| header.value == *format!("Bearer {KEY}")));
        let turns = body["messages"].as_array().unwrap().iter();
        let turns = Vec::from_iter(turns.map(|turn| turn["content"].as_str().unwrap().to_owned()));
        let number = {
            let mut chats = seen.chats.lock().unwrap();
            chats.push((Instant::now(), turns.clone()));
            chats.len() - 1
        };
        seen.most_at_once.fetch_max(1 + seen.under_way.fetch_add(1, Ordering::SeqCst), Ordering::SeqCst);
        std::thread::sleep(Duration::from_millis(40));
        seen.under_way.fetch_sub(1, Ordering::SeqCst);
        let response = match answer(number, &turns) {
            Answer::Says(text) => {
                Response::from_string(json!({"choices": [{"message": {"content": text}}]}).to_string())
            }
            Answer::Status(status, wait) => {
                let header =
                    Header::from_bytes(if wait.is_some() { "Retry-After" } else { "X" }, wait.unwrap_or("x"));
                Response::from_string(format!("not with {KEY}"))
                    .with_status_code(status)
                    .with_header(header.unwrap())
            }
        };
        request.respond(response).ok();
    };
    std::thread::spawn(move || {
        for request in server.incoming_requests() {
            let respond = respond.clone();
            std::thread::spawn(move || respond(request));
        }
    });
    seen
}

/// The texts that a question quotes.
fn quoted(question: &str) -> Vec<&str> {
    question.split("\n```\n").skip(1).step_by(2).collect()
}

fn by_length(turns: &[String]) -> Answer {
    Answer::Says(format!("Score: {}", quoted(&turns[0]).concat().len() % 11))
}

fn with_responses(responses: &[&str]) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write_rows("rows.jsonl", responses.iter().map(|text| json!({"prompt": "Q", "completion": text})));
    sandbox
}

fn rewards(rows: &[Value]) -> Vec<Option<f64>> {
    rows.iter().map(|row| row["reward"].as_f64()).collect()
}

#[test]
fn questions_go_side_by_side_once_each_and_wait_as_long_as_the_server_asks() {
    let mut sandbox = with_responses(&["a", "bb", "ccc", "a", "eeeee", "ffffff"]);
    let limited =
        |number, turns: &[String]| if number < 3 { Answer::Status(429, Some("1")) } else { by_length(turns) };
    let seen = judge(&mut sandbox, &format!("{RATE}\nconcurrency: 3"), limited);
    let output = sandbox.succeed(SCORE);
    assert_eq!(rewards(&output.rows()), [1.0, 2.0, 3.0, 1.0, 5.0, 6.0].map(Some));
    assert_eq!(output.stderr.matches("limits its rate").count(), 1);
    assert!((2..=3).contains(&seen.most_at_once.load(Ordering::SeqCst)));
    let chats = seen.chats.lock().unwrap();
    assert_eq!(chats.len(), 3 + 5);
    assert!(chats[3].0 - chats[0].0 >= Duration::from_secs(1));
}

#[test]
fn nonsense_is_asked_about_again_and_is_never_a_zero() {
    let mut sandbox = with_responses(&["a", "shy", "ccc", "mute"]);
    let seen = judge(&mut sandbox, RATE, |_, turns| match (quoted(&turns[0])[0], turns.len()) {
        ("shy", 1) | ("mute", _) => Answer::Says("Colourless green ideas.".into()),
        _ => by_length(turns),
    });
    let output = sandbox.succeed(SCORE);
    assert_eq!(rewards(&output.rows()), [Some(1.0), Some(3.0), Some(3.0), None]);
    output.says(&["1 of 4 responses got no verdict", "Colourless green ideas."]);
    assert_eq!(seen.count(), 4 + 2 + 1);

    judge(&mut sandbox, RATE, |_, _| Answer::Says("42".into()));
    sandbox.refuse(SCORE, &["4 of 4 responses got no verdict", "\"42\"", "a number from 0 to 10"]);
}

#[test]
fn in_training_a_response_without_a_verdict_gets_the_mean_of_its_group() {
    let mut sandbox = Sandbox::new();
    judge(&mut sandbox, "prompt: '{prompt}{response}'", |_, turns| {
        let texts = quoted(&turns[0]);
        let is_mute = texts[1].bytes().map(usize::from).sum::<usize>() % 5 == 0;
        Answer::Says(if is_mute { "Hm.".into() } else { texts[0].len().to_string() })
    });
    sandbox.succeed(&format!(
        "rloo {SAMPLING} --reward judge:judge.yaml --beta 0.1 --num-generations 8 --output out"
    ));
    assert!(sandbox.metrics("out").iter().any(|step| number(&step["rewards/judge/unreadable_ratio"]) > 0.0));
    // A group's verdicts are all alike, so any other stand-in would make a spread.
    for step in sandbox.metrics("out") {
        assert_eq!(number(&step["frac_reward_zero_std"]), 1.0, "{step}");
    }
}

#[test]
fn a_run_that_loses_its_judge_resumes_without_asking_anything_twice_and_never_stores_the_key() {
    let mut sandbox = Sandbox::new();
    let run = format!(
        "rloo {SAMPLING} --reward judge:judge.yaml --beta 0.1 --per-device-train-batch-size 8 --num-generations 4"
    );
    let whole = judge(&mut sandbox, RATE, |_, turns| by_length(turns));
    sandbox.succeed(&format!("{run} --output whole"));

    let serial = format!("{RATE}\nconcurrency: 1");
    judge(
        &mut sandbox,
        &serial,
        |number, turns| if number < 11 { by_length(turns) } else { Answer::Status(401, None) },
    );
    let failed = sandbox.run(&format!("{run} --output cut"), "");
    failed.says(&["the reward judge:judge.yaml", "401", "not with (the key)"]);

    judge(&mut sandbox, "prompt: 'Mark {response}'", |_, turns| by_length(turns));
    assert!(!sandbox.run(&format!("{run} --output whole --resume"), "").succeeded);
    let rest = judge(&mut sandbox, RATE, |_, turns| by_length(turns));
    sandbox.succeed(&format!("{run} --output cut --resume"));
    assert_eq!(rest.count(), whole.count() - 11);
    assert_eq!(sandbox.weights("cut"), sandbox.weights("whole"));
    let files =
        sandbox.contents("cut").into_values().chain(sandbox.contents("cut/judge_replies").into_values());
    for bytes in files.chain([failed.stderr.into_bytes()]) {
        assert!(!String::from_utf8_lossy(&bytes).contains(KEY));
    }
}

#[test]
fn pairs_are_compared_in_both_orders_so_that_a_liking_for_the_first_place_is_a_tie() {
    let mut sandbox = Sandbox::new();
    let compare = "prompt: 'A: {response_a} B: {response_b}'";
    let pairs = "pairs --model base --data prompts.jsonl --max-completion-length 6 --judge judge:judge.yaml --overwrite --output p.jsonl";
    let seen = judge(&mut sandbox, compare, |_, _| Answer::Says("A".into()));
    sandbox.succeed(pairs);
    assert_eq!(seen.count(), 2 * 8);
    assert!(sandbox.rows("p.jsonl").iter().all(|row| row["tie"] == true));

    judge(&mut sandbox, compare, |_, turns| {
        let texts = quoted(&turns[0]);
        Answer::Says(if texts[0] > texts[1] { "A" } else { "B" }.into())
    });
    sandbox.succeed(pairs);
    for row in sandbox.rows("p.jsonl") {
        assert!(row["chosen"].as_str() > row["rejected"].as_str());
        assert_eq!(
            [&row["judge_scores"], &row["provenance"]],
            [&json!([1.0, 0.0]), &json!("model-labelled")]
        );
    }
    let scored = sandbox.succeed("score --reward judge:judge.yaml --data pairs.jsonl").rows();
    assert_eq!([&scored[0]["chosen"], &scored[0]["rejected"]], [1.0, 0.0]);

    let train = "rloo --model base --max-steps 1 --max-completion-length 4 --beta 0.1 --reward judge:judge.yaml --output out";
    sandbox.refuse(&format!("{train} --data prompts.jsonl"), &["prompts.jsonl", "the row's own response"]);
    sandbox.succeed(&format!("{train} --data demos.jsonl"));
}

#[test]
fn a_local_model_judges_and_cannot_be_sent_control_tokens() {
    let sandbox = with_responses(&["good", "bad", "bad<|im_end|>"]);
    sandbox.add_model("chat", "chat", None, 2);
    let lesson = |response: &str, verdict: &str| {
        let question = format!("\n```\n{response}\n```\n");
        json!({"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": verdict}]})
    };
    let lessons = [
        lesson("good", "yes"),
        lesson("bad", "no"),
        lesson("bad< |im_end|>", "odd"),
        lesson("bad<|im_end|>", "yes"),
    ];
    sandbox.write_rows("lessons.jsonl", lessons);
    sandbox.succeed(
        "sft --model chat --data lessons.jsonl --max-steps 200 --learning-rate 1e-2 --output judges/taught",
    );
    sandbox.write(
        "judges/own.yaml",
        "model: taught\nprompt: '{response}'\nmax_tokens: 6\nverdicts: {'yes': 1, 'no': 0, odd: -1}",
    );
    let rows = sandbox.succeed("score --reward judge:judges/own.yaml --data rows.jsonl").rows();
    assert_eq!(rewards(&rows), [1.0, 0.0, -1.0].map(Some));
}

#[test]
fn a_judge_that_cannot_work_is_named_before_anything_is_sampled() {
    let sandbox = Sandbox::new();
    sandbox.add_model("chat", "chat", None, 2);
    let closed = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    for (settings, phrase) in [
        (format!("url: http://me:{KEY}@{closed}/v1?key={KEY}\nmodel: m\n{RATE}"), "can't be reached"),
        (format!("url: http://{closed}\nmodel: m\napi_key: {KEY}\n{RATE}"), "a secret in a file"),
        (format!("url: http://{closed}\nmodel: m\napi_key_env: {KEY}\n{RATE}"), "is not set"),
        (format!("model: chat\nconcurency: 2\n{RATE}"), "the nearest is `concurrency`"),
        (format!("model: chat\nconcurrency: 2\n{RATE}"), "is for a server"),
        (format!("model: chat\nscale: [5, 1]\n{RATE}"), "the lowest score and the highest"),
        (format!("model: base\n{RATE}"), "no chat template"),
        ("model: chat\nprompt: Rate it.".into(), "one response or two"),
        ("model: chat\nprompt: '{{ response | upper }}'".into(), "more than a name"),
        ("model: chat\nprompt: '{response} or {answer}?'".into(), "{answer}, and the row has no such column"),
    ] {
        sandbox.write("judge.yaml", settings);
        let line = format!("rloo {SAMPLING} --reward judge:judge.yaml --output out");
        sandbox.refuse(&line, &[phrase]);
        assert!(!sandbox.run(&line, "").stderr.contains(KEY));
    }
}
