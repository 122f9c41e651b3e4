//! Labels from a reward, in place of a person's.

use anyhow::{Result, ensure};
use pistar_data::Row;
use pistar_train::config::{Machine, RewardSettings};
use pistar_train::reward::{Completion, RewardSet};
use pistar_train::session::Session;
use pistar_train::source::Rows;

use super::candidate::Candidate;
use super::store::Store;
use crate::inference::{inputs, scoring};
use crate::machine::{Task, Workspace};
use crate::preference::{self, Labeller};
use crate::terminal::Progress;

/// Their labels are saved together.
const PAIRS_AT_A_TIME: usize = 64;

pub struct Judging<'a> {
    pub judge: &'a RewardSettings,
    pub machine: Machine,
    /// Those that have no label yet.
    pub pairs: Vec<&'a Candidate>,
    /// How many more labels are wanted.
    pub wanted: usize,
    pub store: &'a mut Store,
}

pub fn open(settings: &RewardSettings, workspace: &Workspace) -> Result<RewardSet> {
    let judge = inputs::rewards(settings, workspace)?;
    ensure!(
        !judge.needs_policy(),
        "this judge reads a response as a policy's tokens\nhint: give it to `pairs`, which has the policy"
    );
    Ok(judge)
}

impl Task for Judging<'_> {
    type Output = ();

    fn machine(&self) -> Machine {
        self.machine
    }

    fn run(self, session: &Session, workspace: &Workspace) -> Result<()> {
        let as_row = |pair: &&Candidate| Row::from_json(pair.as_tie(), pair.row.source().clone());
        let mut rows = Rows::of(self.pairs.iter().map(as_row).collect::<Result<_, _>>()?);
        let judge = scoring::check_and_load(&mut rows, open(self.judge, workspace)?, None, None, session)?;
        let mut progress = Progress::new("pairs", self.wanted as u64);
        let mut taken = 0;
        let mut labelled = 0;
        while labelled < self.wanted && taken < self.pairs.len() {
            let part = taken..self.pairs.len().min(taken + PAIRS_AT_A_TIME.min(self.wanted - labelled));
            let completions = rows.rows[part.clone()].iter().map(|row| Completion::written(row, None));
            let scores = scoring::scores_by_row(&judge, completions.collect::<Result<_>>()?)?;
            let label = |(pair, scores): (&&Candidate, Option<Vec<f64>>)| {
                let scores = &scores?;
                let by = Labeller::Judge { names: &self.judge.reward, scores };
                Some(pair.labelled(&preference::ranks_of(scores), by))
            };
            let labels = Vec::from_iter(self.pairs[part.clone()].iter().zip(scores).filter_map(label));
            labelled += labels.len();
            taken = part.end;
            self.store.labels.catch_up()?;
            self.store.labels.append(labels)?;
            progress.advance_to(labelled as u64, "");
        }
        progress.finish();
        scoring::warn_of_no_verdict(taken - labelled);
        Ok(())
    }
}
