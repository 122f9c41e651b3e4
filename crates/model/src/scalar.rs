//! A transformer with one number as its head: a reward model or a critic.

use std::path::Path;

use pistar_kernels::{Backend, DType, Shape, profile};
use pistar_methods::{self as methods, Critic, Pair, PairLoss, PerToken, Scorer, Sequence, Token, TokenLoss};

use crate::batch::{Read, Reading, Request, sides, zeros_per_token};
use crate::blueprint::{Blueprint, TensorId};
use crate::config::Head;
use crate::parameters::{Parameters, initial_values};
use crate::save::{SHARD_BYTES, write_weights};
use crate::tensor::Tensor;
use crate::transformer::{Transformer, learner};
use crate::{CausalModel, Error, Result, RewardStatistics, Role, config, peft};

/// Where the head's weights come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScoreHead {
    /// The checkpoint's own, which must be a classifier with one label.
    Stored,
    /// With a standard deviation of 1/√(width + 1), so that first scores are of about unit size.
    Random {
        seed: u64,
    },
    Zero,
}

impl ScoreHead {
    /// `None` for a head that is to be read.
    pub(crate) fn values(self, id: TensorId, tensor: &Tensor) -> Option<Vec<f32>> {
        match self {
            Self::Stored => None,
            Self::Random { seed } => {
                Some(initial_values(id, tensor, 1.0 / (tensor.shape.columns as f32 + 1.0).sqrt(), seed))
            }
            Self::Zero => Some(vec![0.0; tensor.shape.elements()]),
        }
    }
}

pub struct ScalarModel<B: Backend> {
    pub(crate) transformer: Transformer<B>,
    pub(crate) value_offset: f64,
}

learner!(ScalarModel);

impl<B: Backend> ScalarModel<B> {
    /// A trainable model on a copy of a language model's backbone.
    pub fn from_backbone(model: &CausalModel<B>, head: ScoreHead) -> Result<Self> {
        let Transformer { architecture, parameters: theirs, limits } = &model.transformer;
        let blueprint = Blueprint::new(architecture, Head::SCORE, theirs.blueprint.adapter.clone());
        let head_id = blueprint.head.weight;
        let parameters = Parameters::from_values(&theirs.backend, blueprint, Role::Trained, |id, tensor| {
            if id != head_id {
                return theirs.values(id);
            }
            let no_head = || Error::NotARewardModel { folder: "a language model".into() };
            Ok((head.values(id, tensor).ok_or_else(no_head)?, DType::F32))
        })?;
        let transformer = Transformer { architecture: architecture.clone(), parameters, limits: *limits };
        Ok(Self { transformer, value_offset: 0.0 })
    }

    /// Subtracts `offset` from the model's values as a critic, and not from its scores.
    pub fn with_value_offset(self, offset: f64) -> Self {
        Self { value_offset: offset, ..self }
    }

    /// Writes the adapter and the head if the model has an adapter, and otherwise the whole model.
    pub fn save(
        &self,
        folder: &Path,
        dtype: DType,
        statistics: Option<RewardStatistics>,
        pad_token: Option<Token>,
    ) -> Result<()> {
        let _timer = profile::phase("save");
        match &self.transformer.parameters.blueprint.adapter {
            Some(adapter) => peft::write_reward_model(folder, adapter, statistics, pad_token)?,
            None => config::write_reward_model(folder, self.architecture(), dtype, statistics, pad_token)?,
        }
        write_weights(&self.transformer.parameters, folder, dtype, SHARD_BYTES)
    }

    fn infer(&self, request: Request, mut visit: impl FnMut(&Read, f64)) -> Result<()> {
        self.transformer.infer(request, |reads, hidden| {
            reads
                .iter()
                .zip(outputs(&self.transformer, reads, hidden)?)
                .for_each(|(read, output)| visit(read, output));
            Ok(())
        })
    }

    /// `loss` turns a micro-batch's outputs into their derivatives.
    fn learn(&mut self, request: Request, mut loss: impl FnMut(&[Read], &[f64]) -> Vec<f64>) -> Result<()> {
        self.transformer.learn(request, |model, batch, hidden, d_hidden| {
            let mut by_row = vec![0.0; batch.read_nodes.len()];
            for (read, derivative) in
                batch.reads.iter().zip(loss(&batch.reads, &outputs(model, &batch.reads, hidden)?))
            {
                by_row[read.row as usize] += derivative as f32;
            }
            let d_outputs = model.backend().upload(&by_row, Shape::new(by_row.len(), 1), DType::F32)?;
            *d_hidden = model.linear_backward(&model.blueprint().head, hidden, &d_outputs)?;
            Ok(())
        })
    }
}

fn outputs<B: Backend>(model: &Transformer<B>, reads: &[Read], hidden: &B::Buffer) -> Result<Vec<f64>> {
    let by_row = model.backend().download(&model.logits(hidden)?)?;
    Ok(reads.iter().map(|read| f64::from(by_row[read.row as usize])).collect())
}

impl<B: Backend> Scorer for ScalarModel<B> {
    fn scores(&self, sequences: &[&Sequence]) -> methods::Result<Vec<f64>> {
        let _timer = profile::phase("scores");
        let mut scores = vec![0.0; sequences.len()];
        self.infer(Request::each(sequences, Reading::Last), |read, score| {
            scores[read.place.sequence] = score
        })?;
        Ok(scores)
    }

    fn learn_scores(&mut self, pairs: &[&Pair], loss: PairLoss) -> methods::Result<()> {
        Ok(self.learn(Request::pairs(&sides(pairs), Reading::Last), |reads, scores| {
            let pairs = reads.iter().step_by(2).zip(scores.as_chunks().0);
            pairs.flat_map(|(chosen, &scores)| loss(chosen.place.sequence / 2, scores)).collect()
        })?)
    }
}

impl<B: Backend> Critic for ScalarModel<B> {
    fn values(&self, sequences: &[&Sequence]) -> methods::Result<PerToken> {
        let _timer = profile::phase("values");
        let mut values = zeros_per_token(sequences);
        self.infer(Request::each(sequences, Reading::BeforeTrained), |read, value| {
            values[read.place.sequence][read.place.token] = value - self.value_offset;
        })?;
        Ok(values)
    }

    fn learn_values(&mut self, sequences: &[&Sequence], loss: TokenLoss<f64>) -> methods::Result<()> {
        let offset = self.value_offset;
        Ok(self.learn(Request::each(sequences, Reading::BeforeTrained), |reads, values| {
            reads.iter().zip(values).map(|(read, value)| loss(read.place, value - offset)).collect()
        })?)
    }
}
