//! Between a run and its rewards, which the method calls: the run's state goes one way, and their logs the other.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use anyhow::Result;
use pistar_methods::{Ranks, Sample, Trajectory};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3;

use super::context::{Extra, LoggedMetrics, TrainerState};
use crate::folder::RewardDetails;

/// Its clones are the same channel.
#[derive(Clone, Default)]
pub struct RewardChannel(Arc<Mutex<Shared>>);

#[derive(Default)]
pub(super) struct Shared {
    pub trainer: TrainerState,
    pub log: RewardLog,
}

impl RewardChannel {
    pub fn update(&self, change: impl FnOnce(&mut TrainerState)) {
        change(&mut self.lock().trainer);
    }

    /// What all ranks' rewards have logged since the last call. All ranks must call it.
    pub fn take_log(&self, ranks: &dyn Ranks) -> Result<RewardLog> {
        // As JSON, since the ranks' binary format can't hold values of any type.
        let own = serde_json::to_string(&std::mem::take(&mut self.lock().log))?;
        let mut log = RewardLog::default();
        for text in ranks.gather(own)? {
            log.merge(serde_json::from_str(&text)?);
        }
        Ok(log)
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Shared> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct RewardLog {
    pub metrics: LoggedMetrics,
    extras: BySample,
    /// Format 1's checkpoints have none.
    #[serde(default)]
    parts: BySample,
}

impl RewardLog {
    pub(super) fn add_details(&mut self, trajectory: &Trajectory, reward: f64, details: RewardDetails) {
        self.extras.add(trajectory, reward, details.extra);
        self.parts.add(trajectory, reward, details.rewards);
    }

    pub fn take_details(&mut self, sample: &Sample) -> RewardDetails {
        RewardDetails { rewards: self.parts.take(sample), extra: self.extras.take(sample) }
    }

    /// Adds all of `other`'s metrics, and its details of the `kept` samples only.
    pub fn merge_kept(&mut self, mut other: Self, kept: &[Sample]) {
        for sample in kept {
            self.add_details(
                &sample.trajectory,
                sample.reward.unwrap_or_default(),
                other.take_details(sample),
            );
        }
        self.metrics.merge(other.metrics);
    }

    fn merge(&mut self, other: Self) {
        self.extras.merge(other.extras);
        self.parts.merge(other.parts);
        self.metrics.merge(other.metrics);
    }
}

/// Columns by [`sample_key`]. Samples that are alike have theirs in the order in which they were scored.
#[derive(Default, Serialize, Deserialize)]
struct BySample(BTreeMap<String, VecDeque<Extra>>);

impl BySample {
    fn add(&mut self, trajectory: &Trajectory, reward: f64, columns: Extra) {
        if !columns.is_empty() {
            self.0.entry(sample_key(trajectory, reward)).or_default().push_back(columns);
        }
    }

    fn take(&mut self, sample: &Sample) -> Extra {
        let alike = sample.reward.and_then(|reward| self.0.get_mut(&sample_key(&sample.trajectory, reward)));
        alike.and_then(VecDeque::pop_front).unwrap_or_default()
    }

    fn merge(&mut self, other: Self) {
        for (key, columns) in other.0 {
            self.0.entry(key).or_default().extend(columns);
        }
    }
}

/// Finds a scored response again among a step's samples, which the method has gathered from all ranks.
fn sample_key(trajectory: &Trajectory, reward: f64) -> String {
    let mut hash = Xxh3::new();
    hash.update(&(trajectory.prompt.id as u64).to_le_bytes());
    hash.update(&reward.to_le_bytes());
    for token in trajectory.tokens() {
        hash.update(&token.to_le_bytes());
    }
    format!("{:032x}", hash.digest128())
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use pistar_methods::{Prompt, Response};
    use serde_json::json;

    use super::super::context::RewardContext;
    use super::*;

    /// One of two threads that make one exchange.
    struct Thread<'a>(usize, &'a Mutex<Vec<Vec<u8>>>, &'a Barrier);

    impl Ranks for Thread<'_> {
        fn rank(&self) -> usize {
            self.0
        }

        fn count(&self) -> usize {
            2
        }

        fn exchange(&self, own: &[u8]) -> pistar_methods::Result<Vec<Vec<u8>>> {
            self.1.lock().unwrap()[self.0] = own.to_vec();
            self.2.wait();
            Ok(self.1.lock().unwrap().clone())
        }
    }

    fn sample(row: usize) -> Sample {
        let trajectory = Trajectory::single_turn(Prompt { id: row, tokens: vec![1] }, Response::default());
        Sample { trajectory, reward: Some(1.0), kl: 0.0 }
    }

    #[test]
    fn every_rank_gets_the_mean_of_all_values_and_each_samples_own_columns() {
        let posted = Mutex::new(vec![Vec::new(); 2]);
        let barrier = Barrier::new(2);
        let run_rank = |rank: usize, values: &[f64]| {
            let trainer = TrainerState::default();
            let mut context = RewardContext::new(&trainer, 1);
            for &value in values {
                context.log_metric("x".into(), value);
            }
            context.log_extra("rank".into(), vec![json!(rank)]).unwrap();
            let channel = RewardChannel::default();
            channel.lock().log.metrics.merge(context.metrics);
            channel.lock().log.extras.add(&sample(rank).trajectory, 1.0, context.extras.remove(0));

            let mut log = channel.take_log(&Thread(rank, &posted, &barrier)).unwrap();
            assert_eq!(Vec::from_iter(log.metrics.means()), [("x", 3.0)]);
            assert_eq!([1, 0].map(|rank| log.take_details(&sample(rank)).extra["rank"].clone()), [1, 0]);
        };
        std::thread::scope(|scope| {
            scope.spawn(|| run_rank(0, &[1.0, 2.0]));
            run_rank(1, &[6.0]);
        });
    }
}
