//! The model that a policy is held near.

use std::sync::Arc;

use anyhow::Result;

use super::inputs::Inputs;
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
}
