//! Chooses how many of a policy's first layers training leaves as they are.

use anyhow::{Result, ensure};

use super::inputs::Inputs;
use super::learning_rate::SHORT_RUN;
use crate::source::ModelFiles;
use crate::wording::counted;

/// The first layers get as much of a policy gradient's noise as the others, and less of its signal. A short run needs
/// all the speed that it can get, but a long one is held back by noise, and leaves one in so many layers out.
const LAYERS_FOR_EACH_FROZEN: usize = 3;

impl Inputs<'_> {
    /// Comes after the groups are known, and before any model is declared for training.
    pub(super) fn freeze_layers(&mut self, given: Option<usize>, policy: &ModelFiles) -> Result<()> {
        if self.models.lora.is_some() {
            return Ok(());
        }
        let layers = policy.checkpoint.config.architecture.layer_count();
        // Whoever gives a rate has found it for all the weights.
        let is_long_and_untuned =
            self.chooses_rate && self.on_policy_steps().is_some_and(|steps| steps > SHORT_RUN);
        let count = given.unwrap_or(if is_long_and_untuned { layers / LAYERS_FOR_EACH_FROZEN } else { 0 });
        ensure!(
            count < layers,
            "[[freeze_layers={count}]] leaves no layer to train, since the model has {layers}\nhint: give at most {}",
            layers - 1
        );
        self.models.frozen_layers = count;
        if count > 0 {
            let reason = if given.is_some() {
                ""
            } else {
                ", which add mostly noise in a run of this length; [[freeze_layers=0]] trains them too"
            };
            self.note(
                "frozen",
                format!("the embeddings and the first {count} of {}{reason}", counted(layers, "layer")),
            );
        }
        Ok(())
    }
}
