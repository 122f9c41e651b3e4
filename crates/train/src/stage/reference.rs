//! The model that a policy is held near.

use std::sync::Arc;

use anyhow::Result;
use pistar_model::Role;
use pistar_model::memory::Output;

use super::inputs::Inputs;
use crate::session::{CausalHandle, Declared};
use crate::settings;
use crate::source::ModelFiles;

settings! {
    pub struct Reference under "Objective" {
        /// Another reference with the same tokenizer: a folder or a hub name
        #[setting(placeholder("MODEL"), otherwise("the starting model"), before(None::<String>))]
        ref_model: Option<String>,
    }
}

impl Reference {
    pub fn open(&self, policy: &Arc<ModelFiles>, inputs: &mut Inputs) -> Result<Arc<ModelFiles>> {
        let reference = match &self.ref_model {
            Some(name) => Arc::new(inputs.model("ref_model", name)?),
            None => inputs.reference(policy)?,
        };
        reference.require_language_model()?;
        policy.require_same_tokens(&reference)?;
        Ok(reference)
    }

    /// For a method that samples. The reference does too, to measure the reward's scale, and stops where the policy does.
    /// The two never sample at once, so the policy's caches count for both.
    pub fn declare(
        &self,
        policy: &Arc<ModelFiles>,
        inputs: &mut Inputs,
        longest: usize,
    ) -> Result<Declared<CausalHandle>> {
        let reference = self.open(policy, inputs)?;
        inputs.models.causal_ending_at(
            policy.end_tokens(),
            &reference,
            Role::Frozen,
            Output::LogProbs,
            longest,
        )
    }
}
