//! Rewards for the responses that rows already have, as `score` and `eval` give them.

use std::num::NonZero;

use anyhow::Result;
use pistar_train::reward::{Completion, RewardSet, WeightedSum};
use pistar_train::session::{ModelPlan, Session};
use pistar_train::source::{ModelFiles, Rows};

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

pub fn warn_of_long(rows: usize, limit: usize, consequence: &str) {
    if rows > 0 {
        note("warning", format_args!("{rows} of the rows have more than {limit} tokens, {consequence}"));
    }
}
