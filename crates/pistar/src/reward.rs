//! What `--reward` can name.

use anyhow::{Result, anyhow, bail};
use pistar_data::Encoder;
use pistar_kernels::Backend;
use pistar_methods::{Episode, Error, Reward, Scorer, Sequence, Token};
use pistar_model::{Role, ScalarModel, ScoreHead};
use rayon::prelude::*;
use regex::Regex;

use crate::input::{Model, Prompts, Scope};
use crate::machine::Engine;

const REGEX: &str = "regex:";

pub enum Source {
    Model(Box<Model>),
    /// The response's number of tokens.
    Length,
    /// 1 if the pattern matches anywhere in the response, else 0.
    Regex(Regex),
}

/// A number that the named reward never exceeds.
pub fn upper_bound(names: &[String]) -> Option<f64> {
    names.iter().all(|name| name.starts_with(REGEX)).then_some(1.0)
}

impl Source {
    pub fn open(names: &[String], scope: &Scope) -> Result<Self> {
        let [name] = names else { bail!("--reward is given {} times\nhint: give one reward", names.len()) };
        if name == "length" {
            Ok(Self::Length)
        } else if let Some(pattern) = name.strip_prefix(REGEX) {
            let remedy = "correct the pattern; look-around and backreferences aren't supported";
            Regex::new(pattern).map(Self::Regex).map_err(|cause| anyhow!("--reward: {cause}\nhint: {remedy}"))
        } else {
            let model = Model::open(name, scope).map_err(|error| {
                error.context(format!(
                    "the reward `{name}` is not `length`, `regex:PATTERN` or a usable model"
                ))
            })?;
            Ok(Self::Model(Box::new(model.for_reward()?)))
        }
    }

    pub fn load<'a, B: Backend>(
        &'a self,
        engine: &Engine<B>,
        prompts: &'a Prompts,
    ) -> Result<Box<dyn Reward + 'a>> {
        Ok(match self {
            Self::Model(model) => Box::new(Judged { judge: Judge::load(model, engine)?, prompts }),
            Self::Length => Box::new(Length),
            Self::Regex(pattern) => Box::new(Matches { pattern, prompts }),
        })
    }
}

/// A loaded reward model, ours or anyone's.
pub struct Judge<'a, B: Backend> {
    model: &'a Model,
    scorer: ScalarModel<B>,
}

impl<'a, B: Backend> Judge<'a, B> {
    pub fn load(model: &'a Model, engine: &Engine<B>) -> Result<Self> {
        Ok(Self { model, scorer: engine.scalar_model(model, Role::Frozen, ScoreHead::Stored)? })
    }

    /// Raw scores of texts that aren't empty, each read at its last token that isn't the pad, as
    /// transformers reads it.
    pub fn scores(&self, texts: &[impl AsRef<[Token]>]) -> pistar_methods::Result<Vec<f64>> {
        let pad = self.model.checkpoint.config.pad_token;
        let unpadded = |tokens: &[Token]| {
            let last = tokens.iter().rposition(|&token| Some(token) != pad).unwrap_or(0);
            Sequence::from_response(&[], &tokens[..=last])
        };
        let sequences: Vec<_> = texts.iter().map(|tokens| unpadded(tokens.as_ref())).collect();
        self.scorer.scores(&Vec::from_iter(&sequences))
    }
}

struct Judged<'a, B: Backend> {
    judge: Judge<'a, B>,
    prompts: &'a Prompts,
}

impl<B: Backend> Reward for Judged<'_, B> {
    fn rewards(&self, episodes: &[Episode]) -> pistar_methods::Result<Vec<f64>> {
        let (model, prompts) = (self.judge.model, self.prompts);
        let encoder = Encoder::new(&model.tokenizer, model.context());
        let read = |episode| encoder.scorer_tokens(prompts.row(episode), &prompts.completion(episode));
        let texts: Result<Vec<_>, _> = episodes.par_iter().map(read).collect();
        self.judge.scores(&texts.map_err(Error::external)?)
    }

    fn center(&self) -> f64 {
        self.judge.model.checkpoint.config.reward_statistics.as_ref().map_or(0.0, |scores| scores.mean)
    }
}

struct Length;

impl Reward for Length {
    fn rewards(&self, episodes: &[Episode]) -> pistar_methods::Result<Vec<f64>> {
        Ok(episodes.iter().map(|episode| episode.response.tokens.len() as f64).collect())
    }
}

struct Matches<'a> {
    pattern: &'a Regex,
    prompts: &'a Prompts,
}

impl Reward for Matches<'_> {
    fn rewards(&self, episodes: &[Episode]) -> pistar_methods::Result<Vec<f64>> {
        Ok(episodes
            .iter()
            .map(|episode| self.pattern.is_match(&self.prompts.completion(episode)).into())
            .collect())
    }
}
