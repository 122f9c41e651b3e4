//! From checkpoints to models. Frozen weights that several models have in common are held once.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use pistar_kernels::{Backend, Collectives, DType, Shard};
use pistar_methods::Token;

use crate::causal::CausalModel;
use crate::classifier::Classifier;
use crate::describe::config::Head;
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::TensorId;
use crate::error::{Error, Result};
use crate::network::limits::Limits;
use crate::network::lora::Lora;
use crate::network::parameters::{Parameters, Role, Weight, initial_values};
use crate::network::transformer::Transformer;
use crate::scalar::{ScalarModel, ScoreHead};
use crate::store::checkpoint::{AdapterMode, Checkpoint};

/// The frozen weights that are loaded, by their base model's folder, their name, their number of rows, and whether they
/// are in four bits.
type SharedWeights<B> = HashMap<(PathBuf, String, usize, bool), Weak<<B as Backend>::Buffer>>;

#[derive(Clone)]
pub struct Loader<B: Backend> {
    pub backend: B,
    pub limits: Limits,
    /// With this, training changes an adapter: the checkpoint's own, or else a new one. Without it, training
    /// changes the weights themselves, and a checkpoint's adapter is merged in first.
    pub lora: Option<Lora>,
    /// Without `lora`, training leaves so many of the first layers as they are, and if any, the embedding too.
    pub frozen_layers: usize,
    /// With this, the ranks sum their gradients, and each updates a part of the weights.
    pub collectives: Option<Arc<dyn Collectives<B>>>,
    /// The weight of the routers' auxiliary loss, in a model with experts that is trained.
    pub router_loss_coefficient: f64,
    shared: Arc<Mutex<SharedWeights<B>>>,
}

impl<B: Backend> Loader<B> {
    pub fn new(backend: B, limits: Limits) -> Self {
        Self {
            backend,
            limits,
            lora: None,
            frozen_layers: 0,
            collectives: None,
            router_loss_coefficient: 0.0,
            shared: Arc::default(),
        }
    }

    pub fn language_model(
        &self,
        checkpoint: &Checkpoint,
        role: Role,
        end_tokens: Vec<Token>,
    ) -> Result<CausalModel<B>> {
        if checkpoint.config.head != Head::Language {
            return Err(Error::NotALanguageModel { folder: checkpoint.folder.clone() });
        }
        let transformer = self.transformer(checkpoint, role, Head::Language, ScoreHead::Stored)?;
        Ok(CausalModel {
            transformer,
            end_tokens,
            generation_config: checkpoint.config.generation.clone(),
            other_parts: checkpoint.other_parts(),
        })
    }

    pub fn scalar_model(
        &self,
        checkpoint: &Checkpoint,
        role: Role,
        head: ScoreHead,
    ) -> Result<ScalarModel<B>> {
        checkpoint.require_decoder()?;
        if head == ScoreHead::Stored && checkpoint.config.head != Head::SCORE {
            return Err(Error::NotARewardModel { folder: checkpoint.folder.clone() });
        }
        Ok(ScalarModel {
            transformer: self.transformer(checkpoint, role, Head::SCORE, head)?,
            value_offset: 0.0,
            other_parts: checkpoint.other_parts(),
        })
    }

    pub fn classifier(&self, checkpoint: &Checkpoint) -> Result<Classifier<B>> {
        if checkpoint.config.head == Head::Language {
            return Err(Error::NotARewardModel { folder: checkpoint.folder.clone() });
        }
        let transformer =
            self.transformer(checkpoint, Role::Frozen, checkpoint.config.head, ScoreHead::Stored)?;
        Ok(Classifier { transformer })
    }

    fn transformer(
        &self,
        checkpoint: &Checkpoint,
        role: Role,
        head: Head,
        head_source: ScoreHead,
    ) -> Result<Transformer<B>> {
        let layout = checkpoint.layout_for(role, self.lora.as_ref(), self.frozen_layers, head)?;
        let mode = if layout.tensors.adapter.is_some() { AdapterMode::Separate } else { AdapterMode::Merged };
        let new_adapter = self.lora.as_ref().filter(|_| !checkpoint.has_adapter());

        let shard = self.collectives.as_ref().map_or(Shard::WHOLE, |collectives| collectives.shard());

        let weight = |id: TensorId, tensor: &Tensor| {
            let new_values = match new_adapter {
                _ if id == layout.head.weight => head_source.values(id, tensor),
                Some(lora) if tensor.kind.is_low_rank() => Some(initial_values(id, tensor, 0.0, lora.seed)),
                _ => checkpoint.new_token_rows(&layout, id)?,
            };
            let role = checkpoint.role_of_tensor(role, &layout.tensors, id);
            match new_values {
                Some(values) => Weight::new(&self.backend, tensor, role, shard, (values, DType::F32)),
                None if role == Role::Frozen && !tensor.in_adapter => self.share(checkpoint, tensor),
                None => Weight::new(&self.backend, tensor, role, shard, checkpoint.read(tensor, mode)?),
            }
        };
        let mut parameters = Parameters::new(&self.backend, &layout.tensors, weight)?;
        parameters.collectives = self.collectives.clone();
        let mut transformer =
            Transformer::new(&checkpoint.config.architecture, layout, parameters, self.limits);
        transformer.router_loss.coefficient = self.router_loss_coefficient;
        Ok(transformer)
    }

    fn share(&self, checkpoint: &Checkpoint, tensor: &Tensor) -> Result<Weight<B>> {
        let is_in_4bit = tensor.is_projection && checkpoint.is_in_4bit();
        let key = (checkpoint.base.clone(), tensor.parts[0].name.clone(), tensor.shape.rows, is_in_4bit);
        let shared = || self.shared.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(buffer) = shared().get(&key).and_then(Weak::upgrade) {
            return Ok(Weight::Frozen(buffer));
        }
        let buffer = Arc::new(checkpoint.upload_frozen(&self.backend, tensor)?);
        shared().insert(key, Arc::downgrade(&buffer));
        Ok(Weight::Frozen(buffer))
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use pistar_kernels::Cpu;

    use super::*;
    use crate::{AdapterConfig, LoraTargets};

    #[test]
    fn ppos_four_models_hold_one_backbone() {
        let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
        let base = || Checkpoint::open(&fixtures.join("llama")).unwrap();
        let adapter = AdapterConfig::read(&fixtures.join("lora/llama-reward")).unwrap().unwrap();
        let policy = base();
        let reward = base().with_adapter(adapter).unwrap();
        let lora = Lora {
            rank: 2,
            alpha: 4.0,
            targets: LoraTargets::AllLinear,
            parameters: vec![],
            seed: 0,
            tokens: vec![],
        };
        let loader = Loader { lora: Some(lora), ..Loader::new(Cpu::new(), Limits::default()) };

        let roles = [Role::Trained, Role::Frozen];
        let language = roles.map(|role| loader.language_model(&policy, role, vec![]).unwrap().transformer);
        let scalar =
            roles.map(|role| loader.scalar_model(&reward, role, ScoreHead::Stored).unwrap().transformer);
        let backbone = |model: &Transformer<Cpu>| -> Vec<*const <Cpu as Backend>::Buffer> {
            let before_head = model.layout.tensors.with_ids().take(model.layout.head.weight.0);
            let frozen = before_head.filter(|(_, tensor)| !tensor.in_adapter);
            frozen.map(|(id, _)| std::ptr::from_ref(model.parameters.weight(id))).collect()
        };
        assert_eq!(backbone(&language[0]).len(), 14);
        assert!(language.iter().chain(&scalar).all(|model| backbone(model) == backbone(&language[0])));
    }
}
