//! A reward against labelled pairs.

use anyhow::{Result, ensure};
use pistar_methods::reward_model::{Assessment, Scored};
use pistar_train::reward::{Completion, RewardSet, assessment_json};
use pistar_train::session::Session;
use pistar_train::source::Rows;
use pistar_train::wording::decimal;
use serde_json::Value;

use super::settings::Eval;
use super::text::with_interval;
use crate::inference::scoring::{check_and_load, scores_by_row, warn_of_no_verdict};
use crate::terminal::{Progress, table};

const PAIRS_AT_A_TIME: usize = 64;

/// As JSON, and in words. Lengths are in characters, since not every reward has tokens.
pub fn measure(
    flags: &Eval,
    mut rows: Rows,
    rewards: RewardSet,
    session: &Session,
) -> Result<(Value, String)> {
    flags.refuse_sampling_settings("--model, --reference and --reward")?;
    ensure!(
        !rewards.needs_policy(),
        "this reward reads a response as a policy's tokens\nhint: `pistar score --model M --reward R` scores pairs with it"
    );
    rows.rows.truncate(flags.max_prompts.map_or(usize::MAX, |most| most.get()));
    if !flags.reading.skip_bad_rows {
        rows.rows.iter().try_for_each(|row| row.ranking().map(drop))?;
    }
    let loaded = check_and_load(&mut rows, rewards, None, flags.max_length, session)?;
    rows.rows.retain(|row| row.compares());
    ensure!(
        !rows.rows.is_empty(),
        "{} has no usable pair\nhint: leave out --skip-bad-rows to see why",
        rows.name
    );

    let mut progress = Progress::new("pairs", rows.rows.len() as u64);
    let mut scored = Vec::new();
    for part in rows.rows.chunks(PAIRS_AT_A_TIME) {
        let completions = part.iter().map(|row| Completion::written(row, None)).collect::<Result<_>>()?;
        for (row, scores) in part.iter().zip(scores_by_row(&loaded, completions)?) {
            let (responses, comparisons) = row.ranking()?;
            let Some(scores) = scores else { continue };
            scored.push(Scored {
                comparisons,
                scores,
                lengths: responses.iter().map(|one| one.response().chars().count() as f64).collect(),
            });
        }
        progress.advance_to(scored.len() as u64, "");
    }
    progress.finish();
    warn_of_no_verdict(rows.rows.len() - scored.len());
    ensure!(!scored.is_empty(), "no pair got a verdict\nhint: see the judge's replies with `pistar score`");
    let seen = Assessment::of(&scored);
    Ok((assessment_json(&seen), describe(&seen)))
}

pub fn describe(seen: &Assessment) -> String {
    let rows = [
        ("accuracy", with_interval(seen.accuracy), "without the ties"),
        (
            "accuracy of \"longer wins\"",
            with_interval(seen.longer_wins),
            "a model must beat this to have learnt more than length",
        ),
        ("loss", with_interval(seen.loss), "a coin has 0.693"),
        (
            "calibration error",
            decimal(seen.calibration_error),
            "between how sure it is and how often it is right",
        ),
        ("correlation with length", decimal(seen.length_correlation), "a policy will learn to exploit it"),
    ];
    let header = [format!("{} pairs", seen.loss.count()), "± 95%".into(), String::new()];
    table(&header, rows.map(|(name, value, meaning)| vec![name.into(), value, meaning.into()]))
}
