//! A transformer with one number as its head: a reward model or a critic.

use std::path::Path;

use pistar_kernels::{Backend, DType, Shape, profile};
use pistar_methods::{self as methods, Critic, PerToken, Scorer, Sequence, Token, TokenLoss, TotalsLoss};

use crate::causal::CausalModel;
use crate::describe::config::{Head, RewardStatistics};
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::TensorId;
use crate::error::{Error, Result};
use crate::learner::learner;
use crate::network::batch::{Groups, OutputPositions, Readout, Request, zeros_per_token};
use crate::network::layout::Layout;
use crate::network::parameters::{Parameters, Role, initial_values};
use crate::network::transformer::Transformer;
use crate::store::other_parts::OtherParts;
use crate::store::resume::{self, Resumable};
use crate::store::write::{SHARD_BYTES, write_weights};
use crate::store::{config_files, peft};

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
                let standard_deviation = 1.0 / (tensor.shape.columns as f32 + 1.0).sqrt();
                Some(initial_values(id, tensor, standard_deviation, seed))
            }
            Self::Zero => Some(vec![0.0; tensor.shape.elements()]),
        }
    }
}

pub struct ScalarModel<B: Backend> {
    pub(crate) transformer: Transformer<B>,
    pub(crate) value_offset: f64,
    pub(crate) other_parts: OtherParts,
}

learner!(ScalarModel);

impl<B: Backend> ScalarModel<B> {
    /// A trainable model on a copy of a language model's backbone.
    pub fn from_backbone(model: &CausalModel<B>, head: ScoreHead) -> Result<Self> {
        let Transformer { architecture, parameters: backbone, limits, .. } = &model.transformer;
        let layout = Layout::new(architecture, Head::SCORE, backbone.tensors.adapter.clone());
        let parameters =
            Parameters::from_values(&backbone.backend, &layout.tensors, Role::Trained, |id, tensor| {
                let name = &tensor.parts[0].name;
                let same = backbone.tensors.with_ids().find(|(_, theirs)| theirs.parts[0].name == *name);
                if let Some((theirs, _)) = same {
                    return backbone.values(theirs);
                }
                let no_head = || Error::NotARewardModel { folder: "a language model".into() };
                Ok((head.values(id, tensor).ok_or_else(no_head)?, DType::F32))
            })?;
        let transformer = Transformer::new(architecture, layout, parameters, *limits);
        Ok(Self { transformer, value_offset: 0.0, other_parts: model.other_parts.clone() })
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
        let layout = &self.transformer.layout;
        match &layout.tensors.adapter {
            Some(adapter) => peft::write_reward_model(folder, adapter, layout, statistics, pad_token)?,
            None => {
                config_files::write_reward_model(folder, self.architecture(), dtype, statistics, pad_token)?
            }
        }
        write_weights(&self.transformer.parameters, &self.other_parts, folder, dtype, SHARD_BYTES)
    }

    fn infer(&self, request: Request, mut visit: impl FnMut(&Readout, f64)) -> Result<()> {
        self.transformer.infer(request, |readouts, hidden| {
            for (readout, output) in readouts.iter().zip(outputs(&self.transformer, readouts, hidden)?) {
                visit(readout, output);
            }
            Ok(())
        })
    }

    /// `loss` turns a micro-batch's outputs into their derivatives.
    fn learn(
        &mut self,
        request: Request,
        mut loss: impl FnMut(&[Readout], &[f64]) -> Vec<f64>,
    ) -> Result<()> {
        self.transformer.learn(request, |model, batch, hidden, d_hidden| {
            let mut by_row = vec![0.0; batch.output_nodes.len()];
            let derivatives = loss(&batch.readouts, &outputs(model, &batch.readouts, hidden)?);
            for (readout, derivative) in batch.readouts.iter().zip(derivatives) {
                by_row[readout.row as usize] += derivative as f32;
            }
            let d_outputs = model.backend().upload(&by_row, Shape::new(by_row.len(), 1), DType::F32)?;
            *d_hidden = model.logits_backward(hidden, &d_outputs)?;
            Ok(())
        })
    }
}

fn outputs<B: Backend>(model: &Transformer<B>, readouts: &[Readout], hidden: &B::Buffer) -> Result<Vec<f64>> {
    let by_row = model.backend().download(&model.logits(hidden)?)?;
    Ok(readouts.iter().map(|readout| f64::from(by_row[readout.row as usize])).collect())
}

impl<B: Backend> Resumable for ScalarModel<B> {
    fn store(&self, folder: &Path) -> Result<()> {
        resume::store(&self.transformer.parameters, folder, || self.save(folder, DType::F32, None, None))
    }

    fn finish_saving(&self) -> Result<()> {
        self.transformer.parameters.serve_master_weights()
    }

    fn restore(&mut self, folder: &Path) -> Result<()> {
        resume::restore(&mut self.transformer.parameters, folder)
    }
}

impl<B: Backend> Scorer for ScalarModel<B> {
    fn scores(&self, sequences: &[&Sequence]) -> methods::Result<Vec<f64>> {
        let _timer = profile::phase("scores");
        let mut scores = vec![0.0; sequences.len()];
        self.infer(Request::each(sequences, OutputPositions::Last), |readout, score| {
            scores[readout.place.sequence] = score
        })?;
        Ok(scores)
    }

    fn learn_scores(&mut self, groups: &[&[Sequence]], loss: TotalsLoss) -> methods::Result<()> {
        let groups = Groups::new(groups);
        Ok(self.learn(groups.request(OutputPositions::Last), |readouts, scores| {
            let mut derivatives = Vec::with_capacity(scores.len());
            for (group, own) in groups.split(readouts) {
                derivatives.extend(loss(group, &scores[derivatives.len()..][..own.len()]));
            }
            derivatives
        })?)
    }
}

impl<B: Backend> Critic for ScalarModel<B> {
    fn values(&self, sequences: &[&Sequence]) -> methods::Result<PerToken> {
        let _timer = profile::phase("values");
        let mut values = zeros_per_token(sequences);
        self.infer(Request::each(sequences, OutputPositions::BeforeTrained), |readout, value| {
            values[readout.place.sequence][readout.place.token] = value - self.value_offset;
        })?;
        Ok(values)
    }

    fn learn_values(&mut self, sequences: &[&Sequence], loss: TokenLoss<f64>) -> methods::Result<()> {
        let offset = self.value_offset;
        Ok(self.learn(Request::each(sequences, OutputPositions::BeforeTrained), |readouts, values| {
            readouts.iter().zip(values).map(|(readout, value)| loss(readout.place, value - offset)).collect()
        })?)
    }
}
