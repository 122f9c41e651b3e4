//! Teaching a model to end its turns under LoRA.
//!
//! A base model has hardly seen the token with which a chat template ends a turn. Its row of the output head is much
//! like those of all other unused tokens, so nothing that an adapter does to the layers can single it out.

use pistar_methods::Token;
use pistar_model::TokenReach;

use crate::source::{Example, ModelFiles};

/// The end tokens that a model is yet to learn, by what can be done about them.
#[derive(Default)]
pub(super) struct NewEndTokens {
    /// Their rows are to be added to the adapter.
    pub added: Vec<Token>,
    /// The model's own adapter trains their rows.
    held: Vec<Token>,
    /// [[train_end_token]] is off.
    declined: Vec<Token>,
    /// The model's own adapter leaves no room for them.
    frozen: Vec<Token>,
}

impl NewEndTokens {
    /// Those that are in the data, and that the base model's configs don't list.
    pub fn find<T: Example>(model: &ModelFiles, examples: &[T], may_add: bool) -> Self {
        let listed = model.checkpoint.base_end_tokens();
        // A model whose configs list none is taken to know its tokenizer's.
        let is_known = |token: Token| {
            listed.contains(&token) || (listed.is_empty() && token == model.tokenizer.end_token())
        };
        let is_in_data =
            |token| examples.iter().flat_map(T::token_lists).any(|tokens| tokens.contains(&token));
        let mut new = Self::default();
        for &token in model.tokenizer.end_tokens() {
            if is_known(token) || !is_in_data(token) {
                continue;
            }
            match model.checkpoint.reach_of(token) {
                TokenReach::Trained => new.held.push(token),
                TokenReach::OnRequest if may_add => new.added.push(token),
                TokenReach::OnRequest => new.declined.push(token),
                TokenReach::Frozen => new.frozen.push(token),
            }
        }
        new
    }

    pub fn note(&self, model: &ModelFiles) -> Option<String> {
        let trained = spelt(&[&self.added[..], &self.held].concat(), model)?;
        Some(format!("the base model doesn't end at {trained}, so that token's rows are trained too"))
    }

    pub fn warnings(&self, model: &ModelFiles) -> impl Iterator<Item = String> {
        let remedies = [
            (&self.declined, "[[train_end_token]] would train it"),
            (&self.frozen, "merge the adapter with `pistar merge`, and train the result"),
        ];
        remedies.into_iter().filter_map(|(tokens, remedy)| {
            let tokens = spelt(tokens, model)?;
            Some(format!(
                "the base model doesn't end at {tokens} and that token's row is frozen, so responses may never stop; {remedy}"
            ))
        })
    }
}

fn spelt(tokens: &[Token], model: &ModelFiles) -> Option<String> {
    let texts = tokens.iter().map(|&token| format!("`{}`", model.tokenizer.decode_all(&[token])));
    texts.reduce(|first, second| format!("{first} or {second}"))
}
