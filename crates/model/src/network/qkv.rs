//! From the normed stream to a layer's own queries, keys and values, before they are rotated.

use std::ops::Range;

use pistar_kernels::{Backend, Heads, Norm};

use super::buffers::{joined, part};
use super::group_norm::GroupNorm;
use super::linear::Linear;
use super::parameters::Parameters;
use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::{AttentionKind, KeySource, QkvNorms};
use crate::describe::names::Storage;
use crate::describe::tensor::{Order, Tensor, TensorKind, stack};
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Qkv {
    pub projection: Linear,
    finish: Finish,
    /// The projection's columns that hold the gates of the heads' outputs.
    gates: Option<Range<usize>>,
}

/// What turns the projection's result into `[queries | keys | values]`.
#[derive(Clone, Debug)]
enum Finish {
    Nothing,
    /// One kernel norms each query and key. `gains` has the queries' and then the keys'.
    HeadNorms {
        norm: Norm,
        heads: Heads,
        gains: TensorId,
    },
    /// Each of the three that the layer has is some of the columns, perhaps under a norm.
    Parts(Vec<(Range<usize>, Option<GroupNorm>)>),
}

impl Qkv {
    /// `layer` is the layer's name in a checkpoint.
    pub fn new(
        architecture: &Architecture,
        tensors: &mut TensorList,
        layer: &str,
        kind: &AttentionKind,
    ) -> Self {
        let Architecture { names, hidden, biases, norm, .. } = *architecture;
        let heads = kind.heads;
        let queries = heads.query_width();
        let gates = kind.is_gated.then_some(queries..2 * queries);
        let first_key = gates.as_ref().map_or(queries, |gates| gates.end);
        let keys = first_key..first_key + heads.key_width();
        let (modules, columns) = match kind.keys {
            KeySource::Own => (3, vec![0..queries, keys.clone(), keys.end..keys.end + keys.len()]),
            KeySource::OwnAsValues => (2, vec![0..queries, keys.clone(), keys.clone()]),
            KeySource::Layer(_) => (1, Vec::from([0..queries; 1])),
        };
        let widths = [first_key, keys.len(), keys.len()];
        let modules = stack(layer, &names.qkv[..modules.min(names.qkv.len())], &widths[..modules]);
        let projection = Linear::new(architecture, tensors, &modules, hidden, biases.qkv);
        if names.storage == Storage::QkvByHead || kind.is_gated {
            let kinds = if kind.is_gated { 2 } else { 3 };
            projection.set_order_of_first_module(tensors, Order::ByHead { heads: heads.query, kinds });
        }

        let finish = match kind.norms {
            QkvNorms::None if !kind.is_gated => Finish::Nothing,
            QkvNorms::ByHead if !kind.is_gated => {
                let gains =
                    Tensor::new(TensorKind::Gain, &stack(layer, &names.qk_norms, &[heads.size; 2]), 1);
                Finish::HeadNorms { norm, heads, gains: tensors.add(gains) }
            }
            norms => {
                let with_norm = |(index, columns): (usize, Range<usize>)| {
                    let size = if norms == QkvNorms::Whole { columns.len() } else { heads.size };
                    let own = match names.qk_norms.get(index) {
                        _ if norms == QkvNorms::None => None,
                        Some(module) => {
                            Some(GroupNorm::learnt(tensors, format!("{layer}.{module}"), norm, size))
                        }
                        None => {
                            (norms == QkvNorms::ByHeadWithValues).then(|| GroupNorm::fixed(norm, size, 1.0))
                        }
                    };
                    (columns, own)
                };
                Finish::Parts(columns.into_iter().enumerate().map(with_norm).collect())
            }
        };
        Self { projection, finish, gates }
    }

    /// Also returns what the projection gave, if that is something else.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        normed: &B::Buffer,
    ) -> Result<(B::Buffer, Option<B::Buffer>)> {
        let backend = &parameters.backend;
        let projected = self.projection.forward(parameters, normed, None)?;
        let qkv = match &self.finish {
            Finish::Nothing => return Ok((projected, None)),
            &Finish::HeadNorms { norm, heads, gains } => {
                backend.norm_heads(norm, heads, &projected, parameters.weight(gains))?
            }
            Finish::Parts(parts) => {
                let mut finished = Vec::new();
                for (columns, norm) in parts {
                    let own = part(backend, &projected, columns.clone())?;
                    finished.push(if let Some(norm) = norm { norm.forward(parameters, &own)? } else { own });
                }
                joined(backend, &Vec::from_iter(&finished))?
            }
        };
        Ok((qkv, Some(projected)))
    }

    pub fn gates<B: Backend>(&self, backend: &B, projected: Option<&B::Buffer>) -> Result<Option<B::Buffer>> {
        self.gates
            .clone()
            .zip(projected)
            .map(|(columns, projected)| part(backend, projected, columns))
            .transpose()
    }

    /// Returns the gradient of the projection's result.
    pub fn norms_backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        projected: Option<B::Buffer>,
        mut d_qkv: B::Buffer,
        d_gates: Option<B::Buffer>,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend.clone();
        match (&self.finish, projected) {
            (&Finish::HeadNorms { norm, heads, gains }, Some(projected)) => {
                let (gains, d_gains) = parameters.with_gradient_buffer(gains)?;
                backend.norm_heads_backward(norm, heads, &projected, gains, &mut d_qkv, d_gains)?;
                Ok(d_qkv)
            }
            (Finish::Parts(parts), Some(projected)) => {
                let mut d_projected = backend.zeros(backend.shape(&projected))?;
                let mut first = 0;
                for (columns, norm) in parts {
                    let mut gradient = part(backend, &d_qkv, first..first + columns.len())?;
                    if let Some(norm) = norm {
                        gradient = norm.backward(
                            parameters,
                            &part(backend, &projected, columns.clone())?,
                            gradient,
                        )?;
                    }
                    backend.add(&gradient, 1.0, columns.start, &mut d_projected)?;
                    first += columns.len();
                }
                if let Some((columns, d_gates)) = self.gates.as_ref().zip(d_gates) {
                    backend.add(&d_gates, 1.0, columns.start, &mut d_projected)?;
                }
                Ok(d_projected)
            }
            _ => Ok(d_qkv),
        }
    }
}
