//! Downloads of a model, on a hub that works and on one that fails.

use std::fs::{self, File};
use std::thread;
use std::time::{Duration, Instant};

use pistar_hub::{Download, Kind, Needs, cached_model};

use crate::mock::{Fault, Hub, TEMPLATE, WEIGHTS, hash, names_in, weights};
use crate::{assert_error, warnings};

const STORE: &str = "GET /store";
const AT_ONCE: &str = "Retry-After: 0";

/// Checks that the weights arrive, and that each blob is a whole file.
fn download_whole(hub: &Hub) -> Vec<Download> {
    let (folder, events) = hub.download();
    assert_eq!(fs::read(folder.unwrap().join(WEIGHTS)).unwrap(), weights());
    assert_eq!(names_in(&hub.model_root().join("blobs")).len(), hub.state().files.len());
    events
}

fn ranges(hub: &Hub) -> Vec<String> {
    let range =
        |headers: &str| headers.lines().find_map(|line| line.strip_prefix("range: ")).unwrap_or("all").into();
    hub.requests(STORE).iter().map(|request| range(&request.headers)).collect()
}

fn is_cached(hub: &Hub) -> bool {
    cached_model(&hub.repository(Kind::Model), Needs::Weights).is_some()
}

#[test]
fn a_model_enters_the_cache_in_pythons_layout() {
    let hub = Hub::with_model();
    assert!(!is_cached(&hub));
    let events = download_whole(&hub);
    assert!(is_cached(&hub) && warnings(&events).is_empty());

    let root = hub.model_root();
    assert_eq!(fs::read(root.join("refs/main")).unwrap(), b"c1");
    let link =
        |file: &str| fs::read_link(root.join("snapshots/c1").join(file)).unwrap().display().to_string();
    assert_eq!(link(WEIGHTS), format!("../../blobs/{}", hash(WEIGHTS, &weights())));
    // As `git hash-object` gives it for "{}".
    assert_eq!(link("tokenizer.json"), "../../blobs/9e26dfeeb6e641a33dae4961196235bdb965b21b");

    let progress = |done| Download::Progress { file: WEIGHTS.into(), done, total: 40_000 };
    assert_eq!(events[0], Download::Started { repository: "someone/tiny".into(), cache: hub.cache() });
    assert!(events.contains(&progress(0)) && events.ends_with(&[progress(40_000), Download::FileFinished]));
}

#[test]
fn a_busy_hub_is_asked_again_when_it_says() {
    let hub = Hub::with_model();
    hub.state().faults = vec![
        ("/api/", Fault::Status(429, "Retry-After: 2")),
        ("HEAD", Fault::Status(500, "Retry-After: Wed, 21 Oct 2015 07:28:00 GMT")),
        (STORE, Fault::Status(503, "Server: mock")),
        (STORE, Fault::Status(429, "RateLimit: \"resolvers\";r=0;t=0")),
        (STORE, Fault::Status(502, AT_ONCE)),
    ];
    let start = Instant::now();
    let events = download_whole(&hub);
    assert!(start.elapsed() >= Duration::from_secs(3));
    let waits: Vec<_> = warnings(&events).iter().map(|text| text.rsplit_once(" in ").unwrap().1).collect();
    assert_eq!(waits, ["2 s", "0 s", "1 s", "0 s", "0 s"]);
}

#[test]
fn a_hub_that_keeps_failing_leaves_no_partial_file() {
    let hub = Hub::with_model();
    hub.state().faults.push((STORE, Fault::CutAfter(100)));
    hub.state().faults.extend((0..6).map(|_| (STORE, Fault::Status(503, AT_ONCE))));
    assert_error(hub.download().0, &["can't download model.safetensors", "503"]);
    assert_eq!(names_in(&hub.model_root().join("blobs")).len(), 4);
    assert_eq!(names_in(&hub.model_root().join("snapshots/c1")).len(), 4);
    assert!(!is_cached(&hub));
}

#[test]
fn a_transfer_that_breaks_off_is_resumed() {
    let hub = Hub::with_model();
    hub.state().faults = (0..8).map(|_| (STORE, Fault::CutAfter(1000))).collect();
    hub.state().faults.push((STORE, Fault::IgnoreRange));
    download_whole(&hub);
    let resumed = (1..=8).map(|count| format!("bytes={count}000-"));
    assert_eq!(ranges(&hub), ["all".into()].into_iter().chain(resumed).collect::<Vec<String>>());
}

#[test]
fn what_a_killed_run_left_is_resumed_if_it_is_sound() {
    let cases: [(Vec<u8>, &[&str]); 3] = [
        (weights()[..300].into(), &["bytes=300-"]),
        (vec![7; 300], &["bytes=300-", "all"]),
        (vec![7; 50_000], &["bytes=50000-", "all"]),
    ];
    for (left, expected) in cases {
        let hub = Hub::with_model();
        let blobs = hub.model_root().join("blobs");
        fs::create_dir_all(&blobs).unwrap();
        fs::write(blobs.join(hash(WEIGHTS, &weights()) + ".incomplete"), left).unwrap();
        download_whole(&hub);
        assert_eq!(ranges(&hub), expected);
    }
}

#[test]
fn a_file_with_the_wrong_hash_never_enters_the_cache() {
    for (request, file) in [(STORE, WEIGHTS), ("GET /someone/tiny/resolve/c1/chat", TEMPLATE)] {
        let hub = Hub::with_model();
        hub.state().faults = (0..3).map(|_| (request, Fault::Corrupt)).collect();
        assert_error(hub.download().0, &[file, "doesn't match the hash"]);
        assert!(!hub.model_root().join("snapshots/c1").join(file).exists());
        download_whole(&hub);
    }
}

#[test]
fn a_mirror_without_hashes_is_warned_of_once() {
    let hub = Hub::with_model();
    hub.state().omits_hashes = true;
    let events = download_whole(&hub);
    assert!(matches!(warnings(&events)[..], [only] if only.contains("no hash")));
}

#[test]
fn ranks_wait_for_the_lock_and_fetch_once() {
    let hub = Hub::with_model();
    let locks = hub.cache().join(".locks/models--someone--tiny");
    fs::create_dir_all(&locks).unwrap();
    let lock = File::create(locks.join(hash(WEIGHTS, &weights()) + ".lock")).unwrap();
    lock.lock().unwrap();
    thread::scope(|scope| {
        let ranks: Vec<_> = (0..4).map(|_| scope.spawn(|| download_whole(&hub))).collect();
        while hub.requests("HEAD /someone/tiny/resolve/c1/model").len() < 4
            && !ranks.iter().any(|rank| rank.is_finished())
        {
            thread::sleep(Duration::from_millis(10));
        }
        let early = hub.requests(STORE).len();
        drop(lock);
        assert_eq!(early, 0);
    });
    assert_eq!(hub.requests(STORE).len(), 1);
    assert_eq!(hub.requests("GET /someone/tiny/resolve/c1/config.json").len(), 1);
}

#[test]
fn a_copy_without_its_chat_template_is_completed() {
    for was_made_by_pistar in [true, false] {
        let mut hub = Hub::with_model();
        download_whole(&hub);
        let template = hub.model_root().join("snapshots/c1").join(TEMPLATE);
        fs::remove_file(&template).unwrap();
        if !was_made_by_pistar {
            fs::remove_dir_all(hub.model_root().join("pistar-listings")).unwrap();
        }
        assert!(!is_cached(&hub));

        hub.set("HF_HUB_OFFLINE", "1");
        let (outcome, events) = hub.download();
        if was_made_by_pistar {
            assert_error(outcome, &["lacks chat_template.jinja", "HF_HUB_OFFLINE"]);
        } else {
            assert!(outcome.is_ok() && warnings(&events)[0].contains("chat template"));
        }

        hub.set("HF_HUB_OFFLINE", "0");
        download_whole(&hub);
        assert!(template.is_file() && is_cached(&hub));
        assert_eq!(hub.requests("/revision/main").len(), 1);
    }
}

#[test]
fn pythons_mark_settles_that_a_model_has_no_chat_template() {
    let hub = Hub::with_model();
    hub.state().files.remove(TEMPLATE);
    download_whole(&hub);
    fs::remove_dir_all(hub.model_root().join("pistar-listings")).unwrap();
    assert!(!is_cached(&hub));
    fs::create_dir_all(hub.model_root().join(".no_exist/c1")).unwrap();
    fs::write(hub.model_root().join(".no_exist/c1").join(TEMPLATE), "").unwrap();
    assert!(is_cached(&hub));
}
