//! The modules that only encoders have: a norm before the layers, DeBERTa's table of distances, and the pooler, which
//! lies between a text's hidden state and the classification head.

use pistar_kernels::{Activation, Backend, DType};

use super::linear::Linear;
use super::norm::NormModule;
use super::parameters::Parameters;
use crate::describe::architecture::{Architecture, PoolerActivation};
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::{TensorId, TensorList};
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct EncoderModules {
    pub embedding_norm: NormModule,
    distances: Option<(TensorId, NormModule)>,
    pooler: Linear,
    pooler_activation: PoolerActivation,
    pooler_norm: NormModule,
}

impl EncoderModules {
    pub fn new(architecture: &Architecture, tensors: &mut TensorList) -> Option<Self> {
        let Architecture { names, hidden, encoder, .. } = *architecture;
        let (options, own) = encoder.zip(names.encoder)?;
        let distances = options.distances.zip(own.distances).map(|(buckets, [table, norm])| {
            let table = tensors.add(Tensor::table(names.in_backbone(table), 2 * buckets.span, hidden));
            (table, NormModule::new(architecture, tensors, names.in_backbone(norm)))
        });
        Some(Self {
            embedding_norm: NormModule::new(architecture, tensors, names.in_backbone(own.embedding_norm)),
            distances,
            pooler: Linear::new(
                architecture,
                tensors,
                &[(own.pooler.into(), hidden)],
                hidden,
                options.pooler_has_bias,
            ),
            pooler_activation: options.pooler_activation,
            pooler_norm: NormModule::if_named(architecture, tensors, own.pooler_norm.map(String::from)),
        })
    }

    pub fn distance_embeddings<B: Backend>(&self, parameters: &Parameters<B>) -> Result<Option<B::Buffer>> {
        let Some((table, norm)) = &self.distances else { return Ok(None) };
        let backend = &parameters.backend;
        let table = parameters.weight(*table);
        // A table may be kept in a type that only products and gathers read.
        let rows = backend.rows(&Vec::from_iter(0..backend.shape(table).rows as u32))?;
        norm.forward(parameters, &backend.gather(table, &rows)?, None).map(Some)
    }

    pub fn pool<B: Backend>(&self, parameters: &Parameters<B>, texts: &B::Buffer) -> Result<B::Buffer> {
        let backend = &parameters.backend;
        let projected = self.pooler.forward(parameters, texts, None)?;
        // With one row for each text, this is too little work for a kernel.
        let on_the_host = |function: fn(f32) -> f32| {
            let values = Vec::from_iter(backend.download(&projected)?.into_iter().map(function));
            backend.upload(&values, backend.shape(texts), DType::F32)
        };
        let activated = match self.pooler_activation {
            PoolerActivation::Tanh => on_the_host(f32::tanh),
            PoolerActivation::Relu => on_the_host(relu),
            PoolerActivation::Usual(function) => {
                backend.activate(Activation { function, gated: false }, &projected)
            }
        }?;
        self.pooler_norm.forward(parameters, &activated, None)
    }
}

/// Unlike `f32::max`, this keeps a NaN.
fn relu(value: f32) -> f32 {
    if value < 0.0 { 0.0 } else { value }
}
