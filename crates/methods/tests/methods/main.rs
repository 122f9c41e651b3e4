//! The parts of the methods that need no model. The exact crate tests the rest, on its table.

mod advantages;
mod losses;
mod plans;
mod settings;
mod trajectories;

#[track_caller]
fn assert_close(got: f64, expected: f64, tolerance: f64) {
    assert!((got - expected).abs() <= tolerance, "got {got}, expected {expected} ± {tolerance}");
}

/// A run of `steps` steps with nothing else of note.
fn plan(steps: u64, batch_size: usize) -> pistar_methods::Plan {
    pistar_methods::Plan {
        length: pistar_methods::Length::Steps(steps),
        batch_size,
        schedule: pistar_methods::Schedule::constant(0.1),
        optimizer: pistar_methods::Optimizer::ADAMW,
        weight_decay: 0.0,
        max_grad_norm: None,
        seed: 0,
        shuffle: true,
        eval_steps: None,
    }
}
