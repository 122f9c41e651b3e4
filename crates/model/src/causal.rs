//! A transformer with a vocabulary head: a policy, a reference or a teacher.

use std::path::Path;

use pistar_kernels::{Backend, DType, PickScore, profile};
use pistar_methods::{
    self as methods, Episodes, GroupLoss, LanguageModel, PerToken, Policy, SampleRequest, Sampling, Sequence,
    Student, Token, TokenLoss, TokenScore, Turn,
};
use serde_json::{Map, Value};

use crate::describe::architecture::Architecture;
use crate::describe::config::Head;
use crate::error::{Error, Result};
use crate::learner::learner;
use crate::network::batch::{Groups, OutputPositions, Readout, Request, zeros_per_token};
use crate::network::layout::Layout;
use crate::network::limits::Limits;
use crate::network::parameters::{Parameters, Role, initial_values};
use crate::network::transformer::Transformer;
use crate::sample::sampler::{self, Generation};
use crate::store::other_parts::OtherParts;
use crate::store::resume::{self, Resumable};
use crate::store::write::{SHARD_BYTES, write_weights};
use crate::store::{config_files, peft};

/// The standard deviation of a new model's matrices, as in transformers.
const INITIAL_STANDARD_DEVIATION: f32 = 0.02;

pub struct CausalModel<B: Backend> {
    pub(crate) transformer: Transformer<B>,
    pub(crate) end_tokens: Vec<Token>,
    pub(crate) generation_config: Map<String, Value>,
    pub(crate) other_parts: OtherParts,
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
        let layout = Layout::new(&architecture, Head::Language, None);
        let parameters = Parameters::from_values(backend, &layout.tensors, Role::Trained, |id, tensor| {
            Ok((initial_values(id, tensor, INITIAL_STANDARD_DEVIATION, seed), DType::F32))
        })?;
        Ok(Self {
            transformer: Transformer::new(&architecture, layout, parameters, limits),
            end_tokens,
            generation_config: Map::new(),
            other_parts: OtherParts::default(),
        })
    }

    /// The same weights, with no gradient and a new optimiser.
    pub fn copy(&self, role: Role) -> Result<Self> {
        let Transformer { architecture, layout, parameters: own, limits, .. } = &self.transformer;
        let parameters =
            Parameters::from_values(&own.backend, &layout.tensors, role, |id, _| own.values(id))?;
        Ok(Self {
            transformer: Transformer::new(architecture, layout.clone(), parameters, *limits),
            end_tokens: self.end_tokens.clone(),
            generation_config: self.generation_config.clone(),
            other_parts: self.other_parts.clone(),
        })
    }

    /// Samples as `LanguageModel::play` does, and tells `on_token` of each request's tokens as they come.
    pub fn generate(
        &self,
        requests: &[SampleRequest],
        generation: Generation,
        episodes: &mut dyn Episodes,
        on_token: &mut dyn FnMut(usize, Token),
    ) -> methods::Result<Vec<Vec<Turn>>> {
        sampler::generate(&self.transformer, &self.end_tokens, requests, generation, episodes, on_token)
    }

    /// Writes the adapter if the model has one, and otherwise the whole model.
    pub fn save(&self, folder: &Path, dtype: DType) -> Result<()> {
        let _timer = profile::phase("save");
        let layout = &self.transformer.layout;
        match &layout.tensors.adapter {
            Some(adapter) => peft::write_language_model(folder, adapter, layout)?,
            None => config_files::write_language_model(folder, self.architecture(), dtype, &self.end_tokens)?,
        }
        config_files::write_generation(folder, &self.generation_config, &self.end_tokens)?;
        write_weights(&self.transformer.parameters, &self.other_parts, folder, dtype, SHARD_BYTES)
    }
}

impl<B: Backend> Resumable for CausalModel<B> {
    fn store(&self, folder: &Path) -> Result<()> {
        resume::store(&self.transformer.parameters, folder, || self.save(folder, DType::F32))
    }

    fn finish_saving(&self) -> Result<()> {
        self.transformer.parameters.serve_master_weights()
    }

    fn restore(&mut self, folder: &Path) -> Result<()> {
        resume::restore(&mut self.transformer.parameters, folder)
    }
}

impl<B: Backend> LanguageModel for CausalModel<B> {
    fn play(
        &self,
        requests: &[SampleRequest],
        sampling: Sampling,
        episodes: &mut dyn Episodes,
    ) -> methods::Result<Vec<Vec<Turn>>> {
        self.generate(requests, Generation { sampling, top_k: None, top_p: None }, episodes, &mut |_, _| ())
    }

    fn log_probs(&self, sequences: &[&Sequence], temperature: f64) -> methods::Result<PerToken> {
        let _timer = profile::phase("log-probabilities");
        let mut log_probs = zeros_per_token(sequences);
        self.transformer.infer(
            Request::each(sequences, OutputPositions::BeforeTrained),
            |readouts, hidden| {
                for (readout, score) in
                    readouts.iter().zip(self.transformer.score_readouts(readouts, hidden, temperature)?)
                {
                    log_probs[readout.place.sequence][readout.place.token] = score.log_prob;
                }
                Ok(())
            },
        )?;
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
        let request = Request::each(sequences, OutputPositions::BeforeTrained);
        self.transformer.learn(request, |model, batch, hidden, d_hidden| {
            for readouts in model.chunks(&batch.readouts) {
                model.learn_readouts(readouts, hidden, d_hidden, temperature, |scores| {
                    token_derivatives(readouts, scores, loss)
                })?;
            }
            Ok(())
        })?;
        Ok(())
    }

    fn learn_groups(
        &mut self,
        groups: &[&[Sequence]],
        temperature: f64,
        loss: GroupLoss,
    ) -> methods::Result<()> {
        // A group with no trained token has no gradient, but the loss must still see it.
        for (index, group) in groups.iter().enumerate() {
            if group.iter().all(|sequence| sequence.trained_count() == 0) {
                loss(index, &vec![Vec::new(); group.len()]);
            }
        }
        let groups = Groups::new(groups);
        self.transformer.learn(
            groups.request(OutputPositions::BeforeTrained),
            |model, batch, hidden, d_hidden| {
                for readouts in runs_of_groups(&batch.readouts, &groups, model.chunk_limit()) {
                    if readouts.len() <= model.chunk_limit() {
                        model.learn_readouts(readouts, hidden, d_hidden, temperature, |scores| {
                            group_derivatives(readouts, scores, &groups, loss)
                        })?;
                        continue;
                    }
                    // No derivative is known until the whole group is scored, so its logits are made twice.
                    let scores = model.score_readouts(readouts, hidden, temperature)?;
                    let mut derivatives = group_derivatives(readouts, &scores, &groups, loss).into_iter();
                    for readouts in model.chunks(readouts) {
                        model.learn_readouts(readouts, hidden, d_hidden, temperature, |_| {
                            derivatives.by_ref().take(readouts.len()).collect()
                        })?;
                    }
                }
                Ok(())
            },
        )?;
        Ok(())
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
        let teacher = &teacher.transformer;
        let vocabulary = self.architecture().vocabulary;
        if vocabulary != teacher.architecture.vocabulary {
            return Err(Error::TeacherVocabulary {
                student: vocabulary,
                teacher: teacher.architecture.vocabulary,
            }
            .into());
        }
        let request = Request::each(sequences, OutputPositions::BeforeTrained);
        teacher.check_request(request)?;
        let mut kls = zeros_per_token(sequences);
        self.transformer.learn(request, |model, batch, hidden, d_hidden| {
            let teacher_hidden = teacher.hidden_states(batch)?;
            for readouts in model.chunks(&batch.readouts) {
                let terms = model.learn_divergence(
                    readouts,
                    hidden,
                    d_hidden,
                    (teacher, &teacher_hidden),
                    temperature,
                    weight,
                )?;
                for (readout, kl) in readouts.iter().zip(terms) {
                    kls[readout.place.sequence][readout.place.token] = kl;
                }
            }
            Ok(())
        })?;
        Ok(kls)
    }
}

fn token_derivatives(readouts: &[Readout], scores: &[PickScore], loss: TokenLoss<TokenScore>) -> Vec<f64> {
    let mut derivatives = Vec::with_capacity(readouts.len());
    for (readout, &PickScore { log_prob, entropy }) in readouts.iter().zip(scores) {
        derivatives.push(loss(readout.place, TokenScore { log_prob, entropy }));
    }
    derivatives
}

/// Cuts readouts between groups, into runs of at most `limit` unless one group has more.
fn runs_of_groups<'a>(readouts: &'a [Readout], groups: &Groups, limit: usize) -> Vec<&'a [Readout]> {
    let mut runs = Vec::new();
    let mut start = 0;
    let mut end = 0;
    for (_, group) in groups.split(readouts) {
        if end > start && end + group.len() - start > limit {
            runs.push(&readouts[start..end]);
            start = end;
        }
        end += group.len();
    }
    runs.push(&readouts[start..]);
    runs
}

fn group_derivatives(
    readouts: &[Readout],
    scores: &[PickScore],
    groups: &Groups,
    loss: GroupLoss,
) -> Vec<f64> {
    let mut derivatives = Vec::with_capacity(readouts.len());
    for (group, own) in groups.split(readouts) {
        let members = groups.members(group);
        let mut by_sequence = vec![Vec::new(); members.len()];
        for (readout, &PickScore { log_prob, entropy }) in own.iter().zip(&scores[derivatives.len()..]) {
            by_sequence[readout.place.sequence - members.start].push(TokenScore { log_prob, entropy });
        }
        derivatives.extend(loss(group, &by_sequence).into_iter().flatten());
    }
    derivatives
}
