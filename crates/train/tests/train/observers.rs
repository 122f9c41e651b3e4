//! Jobs that run side by side, and what their observers and rewards can do to them.

use std::process::Command;
use std::sync::{Arc, Barrier};
use std::{env, fs, thread};

use anyhow::{Result, bail};
use pistar_train::Stopped;
use pistar_train::events::{Event, Observers, Requests};
use pistar_train::reward::{Completion, RewardContext, RewardFunction};
use pistar_train::session::Runtime;

use crate::workshop::{STEPS, Workshop, demonstrations, train};

/// Calls `act` after each step, with the step's number.
fn after_each_step(mut act: impl FnMut(u64, &mut Requests) -> Result<()> + Send + 'static) -> Observers {
    let observers = Observers::default();
    observers.add(move |event: &Event, requests: &mut Requests| match event {
        Event::Stepped(measurement) => act(measurement.step, requests),
        _ => Ok(()),
    });
    observers
}

fn train_two_at_once_and_stop_one() {
    let workshop = Workshop::new();
    // Neither run can leave its second step until the other is in its own.
    let meeting = Arc::new(Barrier::new(2));
    let [stopping, watching] = [true, false].map(|stops| {
        let meeting = meeting.clone();
        after_each_step(move |step, requests| {
            if step == 2 {
                meeting.wait();
                requests.stop = stops;
            }
            Ok(())
        })
    });
    thread::scope(|scope| {
        let sft = scope.spawn(|| train(workshop.sft("stopped"), &stopping));
        train(workshop.grpo("beside", "regex:e"), &watching).unwrap();
        assert!(sft.join().unwrap().unwrap_err().is::<Stopped>());
    });
    assert_eq!(workshop.metrics("stopped").len(), 2);
    assert_eq!(workshop.metrics("beside").len(), STEPS);

    let silent = Observers::default();
    train(workshop.grpo("alone", "regex:e"), &silent).unwrap();
    assert!(workshop.weights("beside") == workshop.weights("alone"));
    train(workshop.sft("stopped"), &silent).unwrap();
    train(workshop.sft("whole"), &silent).unwrap();
    assert!(workshop.weights("stopped") == workshop.weights("whole"));
    assert!(workshop.weights("whole") != workshop.weights("base"));
}

/// It runs itself as a child process, since only that shows all that reaches stdout and stderr.
#[test]
fn two_stages_train_at_once_in_silence_and_an_observer_stops_one() {
    const IS_CHILD: &str = "PISTAR_TEST_CHILD";
    if env::var_os(IS_CHILD).is_some() {
        print!("<training>");
        train_two_at_once_and_stop_one();
        print!("</training>");
        return;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child.args(["two_stages_train_at_once", "--nocapture"]).env(IS_CHILD, "1").output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stderr), "");
    assert!(String::from_utf8_lossy(&output.stdout).contains("<training></training>"));
    assert!(output.status.success());
}

#[test]
fn an_observer_can_ask_for_a_checkpoint_and_an_evaluation_which_change_no_weight() {
    let workshop = Workshop::new();
    let asking = after_each_step(|step, requests| {
        requests.save = step == 2;
        requests.evaluate = step == 3;
        Ok(())
    });
    let mut job = workshop.sft("asked");
    job.set_rows("eval_data", &demonstrations()[..2]).unwrap();
    train(job, &asking).unwrap();

    assert!(workshop.path("asked/checkpoints/step-2").exists());
    assert!(!workshop.path("asked/checkpoints/step-3").exists());
    let evaluated = workshop.metrics("asked").into_iter().filter(|line| line.get("eval_loss").is_some());
    assert_eq!(Vec::from_iter(evaluated.map(|line| line["step"].clone())), [3, STEPS]);
    train(workshop.sft("plain"), &Observers::default()).unwrap();
    assert!(workshop.weights("asked") == workshop.weights("plain"));
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the client's own error")]
struct OwnError(usize);

struct Failing;

impl RewardFunction for Failing {
    fn score(&self, completions: &[Completion], _: &mut RewardContext) -> Result<Vec<Option<f64>>> {
        bail!(OwnError(completions.len()))
    }

    fn label(&self) -> String {
        "failing".into()
    }
}

fn own_error(error: &anyhow::Error) -> Option<&OwnError> {
    error.chain().find_map(|cause| cause.downcast_ref())
}

#[test]
fn the_error_of_a_reward_or_an_observer_keeps_its_type() {
    let workshop = Workshop::new();
    let mut job = workshop.grpo("reward", "failing");
    job.rewards.insert("failing".into(), Arc::new(Failing));
    let error = train(job, &Observers::default()).unwrap_err();
    assert!(own_error(&error).is_some_and(|OwnError(batch)| *batch > 1), "{error:#}");

    let failing = after_each_step(|step, _| if step == 2 { bail!(OwnError(0)) } else { Ok(()) });
    let error = train(workshop.sft("observer"), &failing).unwrap_err();
    assert_eq!(own_error(&error), Some(&OwnError(0)));
}

/// A recipe prepares each stage twice: to check it, and to train it.
#[test]
fn a_job_that_is_prepared_again_does_not_read_its_data_again() {
    let workshop = Workshop::new();
    let file = workshop.path("rows.jsonl");
    fs::write(&file, String::from_iter(demonstrations().iter().map(|row| format!("{row}\n")))).unwrap();
    let mut job = workshop.sft("from-file");
    job.settings.set("data", file.display()).unwrap();
    let silent = Observers::default();
    job.prepare(&Runtime::default(), &silent).unwrap();
    fs::remove_file(file).unwrap();
    train(job, &silent).unwrap();

    train(workshop.sft("from-memory"), &silent).unwrap();
    assert!(workshop.weights("from-file") == workshop.weights("from-memory"));
}
