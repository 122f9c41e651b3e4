//! Rewards for the responses that rows already have, as `score` and `eval` give them.

use std::num::NonZero;

use anyhow::Result;
use pistar_data::{Encoder, Exchange, Row, Tokenizer};
use pistar_methods::Sequence;
use pistar_train::reward::{Completion, PolicyView, RewardSet, WeightedSum};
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
    let (lengths, report) = rows.retain_sound(|row| {
        let mut longest = vec![0; rewards.models().count()];
        for completion in completions(row, policy)? {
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
    let loader = session.loader(&plan, session.usual_limits())?;
    for (index, model) in rewards.models().enumerate() {
        let long = lengths.iter().filter(|row| row[index] > model.limit).count();
        warn_of_long(long, model.limit, "so the reward model reads only their ends");
    }
    declared.load(&loader)
}

/// A pair's two, or a demonstration's one.
pub fn completions<'a>(row: &'a Row, policy: Option<&ModelFiles>) -> Result<Vec<Completion<'a>>> {
    let plain =
        |exchange: Exchange| Completion { row, text: exchange.response(), exchange, policy_view: None };
    let mut completions: Vec<Completion> = row.exchanges()?.into_iter().map(plain).collect();
    let Some(ModelFiles { tokenizer, .. }) = policy else { return Ok(completions) };
    for (completion, side) in completions.iter_mut().zip(sides(Encoder::new(tokenizer, usize::MAX), row)?) {
        let tokens = side.tokens();
        let start = side.trained_positions().next().unwrap_or(0);
        let response = side.trained_positions().map(|position| tokens[position]).collect();
        completion.text = response_text(tokenizer, &side);
        completion.policy_view =
            Some(PolicyView { prompt: tokenizer.decode_all(&tokens[..start]), response });
    }
    Ok(completions)
}

/// A pair's two sequences, or a demonstration's one.
fn sides(encoder: Encoder, row: &Row) -> Result<Vec<Sequence>> {
    if !row.is_pair() {
        return Ok(vec![encoder.sequence(row)?]);
    }
    let pair = encoder.pair(row)?;
    Ok(vec![pair.chosen, pair.rejected])
}

/// The text of the trained tokens.
fn response_text(tokenizer: &Tokenizer, sequence: &Sequence) -> String {
    let tokens = sequence.tokens();
    let trained = Vec::from_iter(sequence.trained_positions().map(|position| tokens[position]));
    // With no prompt, the first token is the response's too, though nothing predicts it.
    match sequence.trained_positions().next() {
        Some(start @ 2..) => tokenizer.decode_response(&tokens[..start], &trained),
        _ => tokenizer.decode(tokens),
    }
}

pub fn warn_of_long(rows: usize, limit: usize, consequence: &str) {
    if rows > 0 {
        note("warning", format_args!("{rows} of the rows have more than {limit} tokens, {consequence}"));
    }
}
