//! How a reward does on labelled pairs, as run.json and `pistar eval` give it.

use pistar_methods::evaluation::interval;
use pistar_methods::reward_model::Assessment;
use serde_json::{Value, json};

pub fn assessment_json(seen: &Assessment) -> Value {
    json!({
        "pairs": seen.loss.count() as u64,
        "accuracy": seen.accuracy.mean(),
        "longer_wins_accuracy": seen.longer_wins.mean(),
        "loss": seen.loss.mean(),
        "calibration_error": seen.calibration_error,
        "length_correlation": seen.length_correlation,
        "intervals": {
            "accuracy": interval(seen.accuracy),
            "longer_wins_accuracy": interval(seen.longer_wins),
            "loss": interval(seen.loss),
        },
    })
}
