//! Rewards for responses outside a training run.

use std::num::NonZero;

use anyhow::Result;
use pistar_train::reward::{Completion, RewardSet, TrainerState, WeightedSum};
use pistar_train::session::{ModelPlan, Session};
use pistar_train::source::{ModelFiles, Rows};
use pistar_train::wording::counted;

use super::inputs::note_losses;
use crate::terminal::note;

/// Keeps the rows that the rewards can score, and loads the reward models.
pub fn check_and_load(
    rows: &mut Rows,
    mut rewards: RewardSet,
    policy: Option<&ModelFiles>,
    max_length: Option<NonZero<usize>>,
    session: &Session,
) -> Result<WeightedSum> {
    rewards.limit_models_to(max_length.map_or(usize::MAX, NonZero::get));
    if let Some(reader) = policy.or(rewards.models().next().map(|model| &*model.files)) {
        rows.adapt_to(&reader.tokenizer);
    }
    // For each row, the most tokens that each reward model would read of it.
    let (lengths, report) = rows.retain_valid(|row| {
        let mut longest = vec![0; rewards.models().count()];
        for completion in Completion::written(row, policy.map(|policy| &*policy.tokenizer))? {
            rewards.check(row, &completion.exchange)?;
            for (most, model) in longest.iter_mut().zip(rewards.models()) {
                *most = model.tokens(row, &completion.exchange)?.len().max(*most);
            }
        }
        Ok(longest)
    })?;
    note_losses(&report);
    let mut plan = ModelPlan::default();
    let declared = rewards.declare(&mut plan, lengths.iter().flatten().copied().max().unwrap_or(0))?;
    let loader = session.loader(&plan, session.default_limits())?;
    for (index, model) in rewards.models().enumerate() {
        let long = lengths.iter().filter(|row| row[index] > model.limit).count();
        warn_of_long(long, model.limit, "so the reward model reads only their ends");
    }
    declared.load(&loader)
}

/// Scores the responses of several rows in one call. A row gets `None` if any of its responses got no verdict.
pub fn scores_by_row(reward: &WeightedSum, rows: Vec<Vec<Completion>>) -> Result<Vec<Option<Vec<f64>>>> {
    let sizes = Vec::from_iter(rows.iter().map(Vec::len));
    let completions = Vec::from_iter(rows.into_iter().flatten());
    let scores = reward.score(&completions, &TrainerState::default())?.known();
    let mut rest = scores.as_slice();
    Ok(sizes.into_iter().map(|size| rest.split_off(..size)?.iter().copied().collect()).collect())
}

pub fn warn_of_no_verdict(pairs: usize) {
    if pairs > 0 {
        note("warning", format_args!("left out {} with no verdict", counted(pairs, "pair")));
    }
}

pub fn warn_of_long(rows: usize, limit: usize, consequence: &str) {
    if rows > 0 {
        note("warning", format_args!("{rows} of the rows have more than {limit} tokens, {consequence}"));
    }
}
