//! The learning rate, the order of the data, and when the loop evaluates.

use std::cell::RefCell;

use pistar_methods::{Algorithm, Decay, Error, Length, Plan, Result, RunState, Schedule, Solo, Step, train};

use crate::{assert_close, plan};

/// A method that only notes what the loop asks of it.
#[derive(Default)]
struct Recorder {
    rows: usize,
    batches: Vec<Vec<usize>>,
    evaluated_after: RefCell<Vec<usize>>,
}

impl Algorithm for Recorder {
    type State = ();
    type Model = ();

    fn model(&self) -> &() {
        &()
    }

    fn rows(&self) -> usize {
        self.rows
    }

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        self.batches.push(step.rows.to_vec());
        Ok(())
    }

    fn held_out_rows(&self) -> usize {
        1
    }

    fn evaluate(&self, _: &mut Step) -> Result<()> {
        self.evaluated_after.borrow_mut().push(self.batches.len());
        Ok(())
    }
}

fn recorded(rows: usize, plan: Plan) -> Result<Recorder> {
    let mut recorder = Recorder { rows, ..Default::default() };
    train(&mut recorder, &plan, &mut RunState::default(), &Solo, &mut |_: &_, _: &_, _| ())?;
    Ok(recorder)
}

#[test]
fn schedules_warm_up_and_decay() {
    let half_root_two = std::f64::consts::FRAC_1_SQRT_2;
    for (decay, floor, expected) in [
        (Decay::Constant, 0.0, [0.0, 0.5, 1.0, 1.0, 1.0, 1.0]),
        (Decay::Linear, 0.0, [0.0, 0.5, 1.0, 0.75, 0.5, 0.25]),
        (Decay::Cosine, 0.2, [0.0, 0.5, 1.0, 0.6 + 0.4 * half_root_two, 0.6, 0.6 - 0.4 * half_root_two]),
    ] {
        let schedule = Schedule { peak: 3.0, warmup_steps: 2, decay, floor };
        for (done, factor) in (0..).zip(expected) {
            assert_close(schedule.factor(done, 6), factor, 1e-12);
        }
    }
}

#[test]
fn each_epoch_sees_every_row_once_in_an_order_of_its_own() {
    let batches = recorded(10, Plan { length: Length::Epochs(2.0), ..plan(0, 4) }).unwrap().batches;
    assert_eq!(batches.iter().map(Vec::len).collect::<Vec<_>>(), [4, 4, 2, 4, 4, 2]);
    let epochs = [batches[..3].concat(), batches[3..].concat()];
    assert_ne!(epochs[0], epochs[1]);
    for mut epoch in epochs {
        assert!(!epoch.is_sorted());
        epoch.sort();
        assert_eq!(epoch, (0..10).collect::<Vec<_>>());
    }
}

#[test]
fn the_order_follows_the_seed_and_not_the_batch_size() {
    let order = |seed, steps, batch_size| {
        recorded(10, Plan { seed, ..plan(steps, batch_size) }).unwrap().batches.concat()
    };
    assert_eq!(order(1, 6, 4), order(1, 8, 3));
    assert_ne!(order(1, 6, 4), order(2, 6, 4));
}

#[test]
fn a_number_of_steps_cycles_data_smaller_than_a_batch() {
    let batches = recorded(3, Plan { shuffle: false, ..plan(2, 4) }).unwrap().batches;
    assert_eq!(batches, [[0, 1, 2, 0], [1, 2, 0, 1]]);
}

#[test]
fn a_part_of_an_epoch_is_rounded_up_to_a_step() {
    assert_eq!(recorded(10, Plan { length: Length::Epochs(0.5), ..plan(0, 4) }).unwrap().batches.len(), 2);
}

#[test]
fn evaluation_comes_on_schedule_and_once_at_the_end() {
    for (steps, expected) in [(7, vec![3, 6, 7]), (6, vec![3, 6])] {
        let recorder = recorded(10, Plan { eval_steps: Some(3), ..plan(steps, 4) }).unwrap();
        assert_eq!(recorder.evaluated_after.into_inner(), expected);
    }
}

#[test]
fn no_rows_is_an_error() {
    assert!(matches!(recorded(0, plan(1, 4)), Err(Error::NoRows)));
}
