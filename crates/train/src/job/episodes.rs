//! A run's length given in episodes, as TRL's PPO takes it.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::config::{Given, SettingGroup, Training, Values, batch_on_a_rank};

/// `batch_size` turns a step's batch on one rank into that over all. Returns a warning, if one is due.
pub fn set_steps_from_episodes(
    values: &mut Values,
    given: &Given,
    batch_size: impl Fn(usize) -> usize,
) -> Result<Option<String>> {
    let training = Training::from_values(values)?;
    let Some(episodes) = training.total_episodes else { return Ok(None) };
    ensure!(
        given.get("max_steps").is_none() || training.max_steps < 0,
        "[[total_episodes]] and [[max_steps]] both give the run's length\nhint: leave out one of them"
    );
    ensure!(episodes > 0, "[[total_episodes]] is 0\nhint: give a number above 0");
    let steps_with = |batch: usize| Value::from(episodes.div_ceil(batch.max(1) as u64).min(i64::MAX as u64));
    let on_a_rank = batch_on_a_rank(values);

    let steps = steps_with(batch_size(on_a_rank));

    // The first release counted one rank's episodes only, and a resumed run keeps the length that it began with.
    let kept = &values["max_steps"];
    if *kept != steps && *kept == steps_with(on_a_rank) {
        return Ok(Some(format!(
            "the run goes on with the {kept} steps that it began with, though [[total_episodes]] comes to {steps}"
        )));
    }
    values.insert("max_steps".into(), steps);
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Schema;

    #[test]
    fn episodes_are_counted_over_all_ranks_unless_the_run_began_otherwise() {
        let mut given = Given::new(Schema::of::<Training>("ppo"));
        given.set("learning_rate", 1).unwrap();
        given.set("total_episodes", 100).unwrap();
        for (ranks, kept, steps, warns) in [(1, -1, 13, false), (4, -1, 4, false), (4, 13, 13, true)] {
            let mut values = given.complete(&Values::from_iter([("max_steps".into(), kept.into())])).unwrap();
            let warning = set_steps_from_episodes(&mut values, &given, |batch| batch * ranks).unwrap();
            assert_eq!(values["max_steps"], steps);
            assert_eq!(warning.is_some(), warns);
        }
    }
}
