//! The environment's variables: the cache's place, tokens and proxies.

use std::process::Command;
use std::{env, fs};

use pistar_hub::{Download, http_agent};
use serde_json::json;

use crate::mock::{Fault, Hub, WEIGHTS};
use crate::{assert_error, warnings};

#[test]
fn the_cache_is_where_python_would_put_it() {
    let mut hub = Hub::with_model();
    hub.set("SCRATCH", &format!("{}/scratch", hub.home.path().display()));
    for (name, value, expected) in [
        ("XDG_CACHE_HOME", "~/xdg", "xdg/huggingface/hub"),
        ("HF_HOME", "~/home", "home/hub"),
        ("HUGGINGFACE_HUB_CACHE", "$SCRATCH/old", "scratch/old"),
        ("HF_HUB_CACHE", "${SCRATCH}/new", "scratch/new"),
    ] {
        hub.set(name, value);
        let expected = hub.home.path().join(expected).join("models--someone--tiny/snapshots/c1");
        assert_eq!(hub.download().0.unwrap(), expected);
    }
}

#[test]
fn a_refused_token_is_named_by_where_it_came_from() {
    let mut hub = Hub::with_model();
    let refuse = |hub: &Hub, parts: &[&str]| {
        hub.state().faults.push(("/api/", Fault::Status(401, "Server: mock")));
        assert_error(hub.download().0, parts);
        let headers = hub.requests("").pop().unwrap().headers;
        headers.lines().find_map(|line| line.strip_prefix("authorization: bearer ")).map(String::from)
    };
    assert_eq!(refuse(&hub, &["without a token", "HF_TOKEN"]), None);

    fs::write(hub.home.path().join("token"), "a\n").unwrap();
    fs::write(hub.home.path().join("other"), "b\r\n").unwrap();
    for (name, value, place, token) in [
        ("HF_HOME", "~", "/token", "a"),
        ("HF_TOKEN_PATH", "~/other", "/other", "b"),
        ("HUGGING_FACE_HUB_TOKEN", "c", "in HUGGING_FACE_HUB_TOKEN", "c"),
        ("HF_TOKEN", "d", "in HF_TOKEN", "d"),
    ] {
        hub.set(name, value);
        assert_eq!(refuse(&hub, &["refused the token", place]).unwrap(), token);
    }
    hub.set("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
    assert_eq!(refuse(&hub, &["without a token"]), None);
}

#[test]
fn a_gated_model_is_told_from_a_bad_token() {
    for (token, status, cause) in
        [("", 401, "is gated"), ("a", 403, "is gated"), ("a", 401, "refused the token")]
    {
        let mut hub = Hub::with_model();
        hub.set("HF_TOKEN", token);
        hub.state().listing = json!({"gated": "manual"});
        hub.state().faults.push(("/resolve/", Fault::Status(status, "Server: mock")));
        assert_error(hub.download().0, &[cause]);
    }
}

#[test]
fn the_switches_are_obeyed() {
    let mut hub = Hub::with_model();
    hub.set("TRANSFORMERS_OFFLINE", "yes");
    assert_error(hub.download().0, &["TRANSFORMERS_OFFLINE is set"]);
    assert!(hub.requests("").is_empty());

    hub.set("HF_HUB_OFFLINE", "0");
    hub.set("HF_HUB_DISABLE_SYMLINKS", "1");
    hub.set("HF_HUB_DISABLE_PROGRESS_BARS", "1");
    hub.set("HF_HUB_ETAG_TIMEOUT", "1500000000");
    hub.set("HF_HUB_DOWNLOAD_TIMEOUT", "soon");
    let (folder, events) = hub.download();
    assert!(folder.unwrap().join(WEIGHTS).symlink_metadata().unwrap().is_file());
    assert!(!events.iter().any(|event| matches!(event, Download::Progress { .. })));
    assert!(matches!(warnings(&events)[..], [only] if only.contains("HF_HUB_DOWNLOAD_TIMEOUT")));
}

/// A proxy is read from the real environment, so this runs itself again with one set.
#[test]
fn a_proxy_is_used_for_every_host_but_this_machine() {
    if env::var_os("PISTAR_TEST_HAS_PROXY").is_some() {
        let hub = Hub::with_model();
        for url in [hub.url.clone(), hub.url.replace("127.0.0.1", "localhost")] {
            http_agent().get(format!("{url}/api/models/someone/tiny/revision/main")).call().unwrap();
        }
        let agent = http_agent();
        let proxy = agent.config().proxy().unwrap();
        let is_direct = |url: &str| proxy.is_no_proxy(&url.parse().unwrap());
        assert!(
            is_direct("http://[::1]:1") && is_direct("http://b.invalid") && !is_direct("http://c.invalid")
        );
        assert_eq!([proxy.username(), proxy.password()], [Some("me"), Some("p@ss")]);
        return;
    }
    let proxy = Hub::with_model();
    let output = Command::new(env::current_exe().unwrap())
        .arg("a_proxy_is_used_for_every_host")
        .env_clear()
        .env("PISTAR_TEST_HAS_PROXY", "1")
        .env("http_proxy", proxy.url.replace("//", "//me:p%40ss@"))
        .env("no_proxy", "a.invalid, b.invalid")
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{printed}");
    assert!(proxy.requests("").is_empty());
}
