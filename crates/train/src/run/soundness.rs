//! The last check of a trained model. No step follows the last update, so nothing else would show that it broke the model.

use anyhow::{Result, ensure};
use pistar_data::Tokenizer;
use pistar_methods::{LanguageModel, Moments, Sequence, Token};

/// Few enough for any model's context. Weights that overflow do so on nearly any text.
const PROBE_TOKENS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error(
    "training has broken the model, so it was not saved: its outputs are not finite, or are all the same\n\
     hint: lower [[learning_rate]]"
)]
pub struct BrokenModel;

/// An overflow gives NaN, or else a norm turns it into zero, and then every input has the same output.
pub fn check_outputs(outputs: Moments) -> Result<()> {
    ensure!(outputs.mean().is_finite() && outputs.standard_deviation() > 0.0, BrokenModel);
    Ok(())
}

pub fn check_policy(policy: &dyn LanguageModel, tokenizer: &Tokenizer) -> Result<()> {
    let vocabulary = tokenizer.vocabulary_size();
    let tokens: Vec<Token> =
        (0..PROBE_TOKENS).map(|index| (index * vocabulary / PROBE_TOKENS) as Token).collect();
    let probe = Sequence::from_response(&tokens[..1], &tokens[1..]);
    check_outputs(policy.log_probs(&[&probe], 1.0)?.into_iter().flatten().collect())
}
