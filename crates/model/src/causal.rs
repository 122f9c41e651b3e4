//! A transformer with a vocabulary head: a policy, a reference or a teacher.

use std::path::Path;

use pistar_kernels::{Backend, DType, PickScore, profile};
use pistar_methods::{
    self as methods, LanguageModel, Pair, PairLoss, PerToken, Policy, Response, SampleRequest, Sampling,
    Sequence, Student, Token, TokenLoss, TokenScore,
};
use serde_json::{Map, Value};

use crate::batch::{Read, Reading, Request, sides, zeros_per_token};
use crate::blueprint::Blueprint;
use crate::config::Head;
use crate::parameters::{Parameters, initial_values};
use crate::save::{SHARD_BYTES, write_weights};
use crate::transformer::{Transformer, learner};
use crate::{Architecture, Error, Generation, Limits, Result, Role, config, peft, sampler};

/// The standard deviation of a new model's matrices, as in transformers.
const INITIAL_SPREAD: f32 = 0.02;

pub struct CausalModel<B: Backend> {
    pub(crate) transformer: Transformer<B>,
    pub(crate) end_tokens: Vec<Token>,
    pub(crate) generation_config: Map<String, Value>,
}

learner!(CausalModel);

impl<B: Backend> CausalModel<B> {
    pub fn random(
        backend: &B,
        architecture: Architecture,
        limits: Limits,
        end_tokens: Vec<Token>,
        seed: u64,
    ) -> Result<Self> {
        let parameters = Parameters::from_values(
            backend,
            Blueprint::new(&architecture, Head::Language, None),
            Role::Trained,
            |id, tensor| Ok((initial_values(id, tensor, INITIAL_SPREAD, seed), DType::F32)),
        )?;
        Ok(Self {
            transformer: Transformer { architecture, parameters, limits },
            end_tokens,
            generation_config: Map::new(),
        })
    }

    /// The same weights, with no gradient and a new optimiser.
    pub fn copy(&self, role: Role) -> Result<Self> {
        let Transformer { architecture, parameters: own, limits } = &self.transformer;
        let parameters =
            Parameters::from_values(&own.backend, Blueprint::clone(&own.blueprint), role, |id, _| {
                own.values(id)
            })?;
        Ok(Self {
            transformer: Transformer { architecture: architecture.clone(), parameters, limits: *limits },
            end_tokens: self.end_tokens.clone(),
            generation_config: self.generation_config.clone(),
        })
    }

    /// Samples as `LanguageModel::sample` does, and tells `on_token` of each request's tokens as they come.
    pub fn generate(
        &self,
        requests: &[SampleRequest],
        generation: Generation,
        on_token: &mut dyn FnMut(usize, Token),
    ) -> Result<Vec<Response>> {
        sampler::generate(&self.transformer, &self.end_tokens, requests, generation, on_token)
    }

    /// Writes the adapter if the model has one, and otherwise the whole model.
    pub fn save(&self, folder: &Path, dtype: DType) -> Result<()> {
        let _timer = profile::phase("save");
        match &self.transformer.parameters.blueprint.adapter {
            Some(adapter) => peft::write_language_model(folder, adapter)?,
            None => config::write_language_model(
                folder,
                self.architecture(),
                dtype,
                &self.generation_config,
                &self.end_tokens,
            )?,
        }
        write_weights(&self.transformer.parameters, folder, dtype, SHARD_BYTES)
    }
}

impl<B: Backend> LanguageModel for CausalModel<B> {
    fn sample(&self, requests: &[SampleRequest], sampling: Sampling) -> methods::Result<Vec<Response>> {
        Ok(self.generate(requests, Generation { sampling, top_k: None, top_p: None }, &mut |_, _| ())?)
    }

    fn log_probs(&self, sequences: &[&Sequence], temperature: f64) -> methods::Result<PerToken> {
        let _timer = profile::phase("log-probabilities");
        let mut log_probs = zeros_per_token(sequences);
        self.transformer.infer(Request::each(sequences, Reading::BeforeTrained), |reads, hidden| {
            for (read, score) in reads.iter().zip(self.transformer.score_reads(reads, hidden, temperature)?) {
                log_probs[read.place.sequence][read.place.token] = score.log_prob;
            }
            Ok(())
        })?;
        Ok(log_probs)
    }
}

impl<B: Backend> Policy for CausalModel<B> {
    fn learn_tokens(
        &mut self,
        sequences: &[&Sequence],
        temperature: f64,
        loss: TokenLoss<TokenScore>,
    ) -> methods::Result<()> {
        Ok(self.transformer.learn(
            Request::each(sequences, Reading::BeforeTrained),
            |model, batch, hidden, d_hidden| {
                for reads in model.chunks(&batch.reads) {
                    model.learn_reads(reads, hidden, d_hidden, temperature, |scores| {
                        let derivative = |(read, &PickScore { log_prob, entropy }): (&Read, _)| {
                            loss(read.place, TokenScore { log_prob, entropy })
                        };
                        reads.iter().zip(scores).map(derivative).collect()
                    })?;
                }
                Ok(())
            },
        )?)
    }

    fn learn_pairs(&mut self, pairs: &[&Pair], loss: PairLoss) -> methods::Result<()> {
        if pairs.iter().any(|pair| pair.sides().iter().all(|side| side.trained_count() == 0)) {
            return Err(Error::EmptySequence.into());
        }
        let sides = sides(pairs);
        Ok(self.transformer.learn(
            Request::pairs(&sides, Reading::BeforeTrained),
            |model, batch, hidden, d_hidden| {
                for reads in runs_of_pairs(&batch.reads, model.chunk_limit()) {
                    if reads.len() <= model.chunk_limit() {
                        model.learn_reads(reads, hidden, d_hidden, 1.0, |scores| {
                            pair_derivatives(reads, scores, loss)
                        })?;
                        continue;
                    }
                    // No token's derivative is known until the whole pair is scored, so its logits are made twice.
                    let mut derivatives =
                        pair_derivatives(reads, &model.score_reads(reads, hidden, 1.0)?, loss).into_iter();
                    for reads in model.chunks(reads) {
                        model.learn_reads(reads, hidden, d_hidden, 1.0, |_| {
                            derivatives.by_ref().take(reads.len()).collect()
                        })?;
                    }
                }
                Ok(())
            },
        )?)
    }
}

impl<B: Backend> Student<Self> for CausalModel<B> {
    fn learn_from(
        &mut self,
        teacher: &Self,
        sequences: &[&Sequence],
        temperature: f64,
        weight: f64,
    ) -> methods::Result<PerToken> {
        let (teacher, request) = (&teacher.transformer, Request::each(sequences, Reading::BeforeTrained));
        let (ours, theirs) = (self.architecture().vocabulary, teacher.architecture.vocabulary);
        if ours != theirs {
            return Err(Error::TeacherVocabulary { student: ours, teacher: theirs }.into());
        }
        teacher.check_request(request)?;
        let mut kls = zeros_per_token(sequences);
        self.transformer.learn(request, |model, batch, hidden, d_hidden| {
            let teacher_hidden = teacher.hidden_states(batch)?;
            for reads in model.chunks(&batch.reads) {
                let terms = model.learn_divergence(
                    reads,
                    hidden,
                    d_hidden,
                    (teacher, &teacher_hidden),
                    temperature,
                    weight,
                )?;
                reads
                    .iter()
                    .zip(terms)
                    .for_each(|(read, kl)| kls[read.place.sequence][read.place.token] = kl);
            }
            Ok(())
        })?;
        Ok(kls)
    }
}

fn by_pair(reads: &[Read]) -> impl Iterator<Item = &[Read]> {
    reads.chunk_by(|a, b| a.place.sequence / 2 == b.place.sequence / 2)
}

/// Cuts reads between pairs, into runs of at most `limit` unless one pair has more.
fn runs_of_pairs(reads: &[Read], limit: usize) -> Vec<&[Read]> {
    let (mut runs, mut start, mut end) = (Vec::new(), 0, 0);
    for pair in by_pair(reads) {
        if end > start && end + pair.len() - start > limit {
            runs.push(&reads[start..end]);
            start = end;
        }
        end += pair.len();
    }
    runs.push(&reads[start..]);
    runs
}

/// Each token gets the derivative of its side's total.
fn pair_derivatives(reads: &[Read], scores: &[PickScore], loss: PairLoss) -> Vec<f64> {
    let mut derivatives = Vec::with_capacity(reads.len());
    for pair in by_pair(reads) {
        let mut totals = [0.0; 2];
        pair.iter()
            .zip(&scores[derivatives.len()..])
            .for_each(|(read, score)| totals[read.place.sequence % 2] += score.log_prob);
        let sides = loss(pair[0].place.sequence / 2, totals);
        derivatives.extend(pair.iter().map(|read| sides[read.place.sequence % 2]));
    }
    derivatives
}
