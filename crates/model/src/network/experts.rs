//! A mixture of experts as a feed-forward block, forward and backward. Each token's row is copied once for each of its
//! experts, and the copies are grouped by expert, so the work is that of the active weights alone.

use pistar_kernels::{Activation, Backend, DType, Shape};

use super::buffers::scaled_copy;
use super::grouped_linear::GroupedLinear;
use super::linear::Linear;
use super::norm::PreNorm;
use super::parameters::Parameters;
use super::routing::{Balance, Routing};
use crate::describe::architecture::Architecture;
use crate::describe::layer_kind::ExpertsKind;
use crate::describe::names::{ExpertNames, ExpertStorage};
use crate::describe::tensor::{Parameter, Part, Tensor, TensorKind};
use crate::describe::tensor_list::TensorList;
use crate::error::Result;

#[derive(Clone, Debug)]
pub(crate) struct Experts {
    kind: ExpertsKind,
    router: Linear,
    /// With the gates.
    up: GroupedLinear,
    activation: Activation,
    down: GroupedLinear,
}

pub(crate) struct ExpertsTape<B: Backend> {
    pub routing: Routing,
    up: B::Buffer,
}

impl Experts {
    /// `layer` is the layer's name in a checkpoint.
    pub fn new(
        architecture: &Architecture,
        tensors: &mut TensorList,
        layer: &str,
        kind: ExpertsKind,
    ) -> Self {
        let Architecture { names, hidden, activation, .. } = *architecture;
        let names = names.experts.expect("the family names its experts");
        let ExpertsKind { count, intermediate, .. } = kind;
        let router = tensors.add(Tensor {
            parameter: Some(Parameter {
                module: format!("{layer}.{}", names.router),
                name: "weight",
                experts: 1,
            }),
            ..Tensor::table(format!("{layer}.{}", names.stored_router), count, hidden)
        });
        let router = Linear::of_parameter(tensors, router);

        let module = format!("{layer}.{}", names.experts);
        let mut stacked = |index: usize, separate: &[&str], Shape { rows, columns }| {
            let parts = match names.storage {
                ExpertStorage::Stacked(stored) => {
                    vec![Part::new(
                        format!("{layer}.{}.weight", stored[index]),
                        vec![count, separate.len() * rows, columns],
                    )]
                }
                ExpertStorage::Separate => (0..count)
                    .flat_map(|expert| separate.iter().map(move |name| (expert, name)))
                    .map(|(expert, name)| {
                        Part::new(format!("{module}.{expert}.{name}.weight"), vec![rows, columns])
                    })
                    .collect(),
            };
            let parameter =
                Parameter { module: module.clone(), name: ExpertNames::PARAMETERS[index], experts: count };
            GroupedLinear::new(
                tensors,
                Tensor { parameter: Some(parameter), ..Tensor::of_parts(TensorKind::Matrix, parts, columns) },
            )
        };
        let up = stacked(0, &ExpertNames::SEPARATE_UP, Shape::new(intermediate, hidden));
        let down = stacked(1, &ExpertNames::PARAMETERS[1..], Shape::new(hidden, intermediate));
        Self { kind, router, up, activation, down }
    }

    /// Returns `stream` with the block's output added.
    pub fn forward<B: Backend>(
        &self,
        parameters: &Parameters<B>,
        normed: PreNorm<B>,
        stream: &B::Buffer,
    ) -> Result<(B::Buffer, ExpertsTape<B>)> {
        let backend = &parameters.backend;
        let normed = normed.compute(parameters)?;
        // With a residual, the logits are float32. Rounded ones would often tie.
        let zeros = backend.zeros(Shape::new(backend.shape(&normed).rows, self.kind.count))?;
        let routing = Routing::new(
            self.kind,
            backend.download(&self.router.forward(parameters, &normed, Some(&zeros))?)?,
        );
        let tokens = backend.rows(&routing.tokens)?;

        let up = self.up.forward(parameters, &routing.groups, &backend.gather(&normed, &tokens)?)?;
        let mut activated = backend.activate(self.activation, &up)?;
        backend.scale_rows(&routing.weights, &mut activated)?;
        let mut sum = scaled_copy(backend, stream, 1.0)?;
        backend.scatter_add(
            &self.down.forward(parameters, &routing.groups, &activated)?,
            &tokens,
            &mut sum,
        )?;
        Ok((sum, ExpertsTape { routing, up }))
    }

    /// Returns the gradient of the normed input.
    pub fn backward<B: Backend>(
        &self,
        parameters: &mut Parameters<B>,
        ExpertsTape { routing, up }: ExpertsTape<B>,
        normed: PreNorm<B>,
        balance: Option<&Balance>,
        d_stream: &B::Buffer,
    ) -> Result<B::Buffer> {
        let backend = &parameters.backend.clone();
        let groups = &routing.groups;
        let tokens = backend.rows(&routing.tokens)?;
        let activated = backend.activate(self.activation, &up)?;
        let weighted = || {
            let mut weighted = backend.activate(self.activation, &up)?;
            backend.scale_rows(&routing.weights, &mut weighted)?;
            Ok(weighted)
        };
        let mut d_activated =
            self.down.backward(parameters, groups, weighted, &backend.gather(d_stream, &tokens)?)?;
        let d_weights = backend.row_dots(&activated, &d_activated)?;
        drop(activated);
        backend.scale_rows(&routing.weights, &mut d_activated)?;
        let mut d_up = up;
        backend.activate_backward(self.activation, &mut d_activated, &mut d_up)?;
        drop(d_activated);

        let normed = normed.compute(parameters)?;
        let shape = Shape::new(backend.shape(&normed).rows, self.kind.count);
        let d_logits = backend.upload(&routing.backward(&d_weights, balance), shape, DType::F32)?;
        let mut d_normed = self.router.backward(parameters, &normed, &d_logits)?;
        let d_visits =
            self.up.backward(parameters, groups, || Ok(backend.gather(&normed, &tokens)?), &d_up)?;
        backend.scatter_add(&d_visits, &tokens, &mut d_normed)?;
        Ok(d_normed)
    }
}
