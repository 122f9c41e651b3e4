//! A model's modules and the tensors that each uses, apart from their values.

use std::sync::Arc;

use super::embedding::Embedding;
use super::encoder_modules::EncoderModules;
use super::layer::Layer;
use super::linear::Linear;
use super::norm::NormModule;
use super::token_rows::TokenRows;
use crate::describe::adapter::{Adapter, HeadRows};
use crate::describe::architecture::{Architecture, LogitOptions};
use crate::describe::config::Head;
use crate::describe::tensor::Tensor;
use crate::describe::tensor_list::TensorList;

/// What checkpoints call a decoder's classification head.
pub(crate) const SCORE: &str = "score";

#[derive(Clone, Debug)]
pub(crate) struct Layout {
    pub tensors: Arc<TensorList>,
    pub embedding: Embedding,
    pub layers: Vec<Layer>,
    /// So many of the first layers are frozen. If any are, the embedding is too.
    pub frozen_layers: usize,
    pub final_norm: NormModule,
    pub encoder: Option<EncoderModules>,
    pub head: Linear,
    pub logits: LogitOptions,
    pub adapted_head_rows: Option<TokenRows>,
}

impl Layout {
    pub fn new(architecture: &Architecture, head: Head, adapter: Option<Adapter>) -> Self {
        let Architecture { names, vocabulary, hidden, .. } = *architecture;
        let mut tensors = TensorList::new(adapter);
        let mut embedding = Embedding::new(architecture, &mut tensors);
        let layers = (0..architecture.layers.len())
            .map(|index| Layer::new(architecture, &mut tensors, index))
            .collect();
        let final_norm = NormModule::if_named(
            architecture,
            &mut tensors,
            names.final_norm.map(|norm| names.in_backbone(norm)),
        );
        let encoder = EncoderModules::new(architecture, &mut tensors);

        let mut matrix = |module: &str, rows| tensors.add(Tensor::table(module.into(), rows, hidden));
        let head_module = match (head, &names.encoder) {
            (Head::Language, _) if architecture.tied => Linear::from_matrix(embedding.tokens),
            (Head::Language, _) => Linear::from_matrix(matrix(names.language_head, vocabulary)),
            (Head::Classifier { labels }, None) => Linear::from_matrix(matrix(SCORE, labels)),
            (Head::Classifier { labels }, Some(encoder)) => {
                Linear::new(architecture, &mut tensors, &[(encoder.output.into(), labels)], hidden, true)
            }
        };
        // PEFT trains a classification head whole, and stores it with the adapter.
        tensors[head_module.weight].in_adapter = tensors.adapter.is_some() && head != Head::Language;

        // These come last, so that no other tensor's place depends on them.
        let mut adapted_head_rows = None;
        if let Some(adapter) = tensors.adapter.clone() {
            let module = names.in_backbone(names.token_embedding);
            embedding.adapted_rows =
                TokenRows::new(&mut tensors, embedding.tokens, &module, &adapter.embedding_rows);
            adapted_head_rows = match &adapter.head_rows {
                _ if head != Head::Language => None,
                HeadRows::None => None,
                HeadRows::Shared => embedding.adapted_rows.clone().map(|rows| rows.over(head_module.weight)),
                HeadRows::Own { module, tokens } => {
                    TokenRows::new(&mut tensors, head_module.weight, module, tokens)
                }
            };
            if head_module.weight == embedding.tokens {
                let copy = adapter.replacements.get(&names.head_weight());
                tensors[embedding.tokens].second_name = copy.map(|copy| copy.stored_name.clone());
            }
        }
        tensors.apply_replacements();
        let tensors = Arc::new(tensors);
        let logits = if head == Head::Language { architecture.logits } else { LogitOptions::PLAIN };
        Self {
            tensors,
            embedding,
            layers,
            frozen_layers: 0,
            final_norm,
            encoder,
            head: head_module,
            logits,
            adapted_head_rows,
        }
    }

    /// Keeps the embedding and the first `count` layers out of training, unless that is 0. The last layer is always trained.
    pub fn freeze_layers(&mut self, count: usize) {
        self.frozen_layers = count.min(self.layers.len() - 1);
        if self.frozen_layers > 0 {
            Arc::make_mut(&mut self.tensors).freeze_before(self.layers[self.frozen_layers].first_tensor);
        }
    }

    pub fn token_rows(&self) -> impl Iterator<Item = &TokenRows> {
        self.embedding.adapted_rows.iter().chain(&self.adapted_head_rows)
    }

    /// The names of the modules that can have an adapter.
    pub fn linear_modules(&self) -> Vec<String> {
        let parts =
            self.tensors.iter().filter(|tensor| tensor.is_projection).flat_map(|tensor| &tensor.parts);
        parts.map(|part| part.name.trim_end_matches(".weight").into()).collect()
    }
}

impl Architecture {
    /// The number of weights that it has as a language model.
    pub fn parameters(&self) -> usize {
        Layout::new(self, Head::Language, None).tensors.parameter_count()
    }
}
