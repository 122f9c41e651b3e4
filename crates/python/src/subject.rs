//! The two kinds of model that Python can hold, and their ways from text to tokens and back.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use pistar_data::{Encoder, Reader, Row};
use pistar_exact::{Grammar, Table};
use pistar_methods::{Policy, Sequence, Token};
use pistar_model::memory::Output;
use pistar_model::{Limits, Role};
use pistar_train::config::{Machine, ModelVariant, Peft};
use pistar_train::events::Observers;
use pistar_train::session::{CausalHandle, ModelPlan, Priority, Runtime};
use pistar_train::settings;
use pistar_train::source::{ModelFiles, Scope};
use serde_json::Value;

/// The length for which memory is estimated. Longer sequences work too, if they fit.
const USUAL_LENGTH: usize = 1024;

settings! {
    pub struct NetworkSettings {
        /// A folder or a Hugging Face hub name
        model: String,
        /// Whether it has a gradient and an optimiser
        trainable: bool = true,
        /// The seed of a new adapter's weights
        seed: u64 = 42,
        /// Run each layer again in the backward pass
        gradient_checkpointing: bool,
    }
    includes {
        peft: Peft,
        variant: ModelVariant,
        machine: Machine,
    }
}

pub enum Subject {
    Network {
        handle: CausalHandle,
        files: Arc<ModelFiles>,
    },
    /// The lab's policy, with a softmax for each prefix.
    Table {
        table: Box<Table>,
        grammar: Grammar,
    },
}

/// What Python calls a prompt of the lab's.
pub fn prompt_name(id: usize) -> String {
    format!("prompt {id}")
}

impl Subject {
    pub fn open(settings: &NetworkSettings, observers: &Observers) -> Result<Self> {
        let files = Arc::new(settings.variant.open(&settings.model, &Scope::default(), observers)?);
        files.require_language_model()?;
        let session = Runtime::default().session(settings.machine, Priority::Speed, observers)?;
        let mut plan = ModelPlan { lora: settings.peft.lora(settings.seed), ..ModelPlan::default() };
        let role = if settings.trainable { Role::Trained } else { Role::Frozen };
        let declared = plan.causal(&files, role, Output::Samples, files.context().min(USUAL_LENGTH))?;
        let limits =
            Limits { gradient_checkpointing: settings.gradient_checkpointing, ..session.default_limits() };
        Ok(Self::Network { handle: session.loader(&plan, limits)?.load(&declared)?, files })
    }

    pub fn copy(&self, role: Role) -> Result<Self> {
        Ok(match self {
            Self::Network { handle, files } => {
                Self::Network { handle: handle.copy(role)?, files: files.clone() }
            }
            Self::Table { table, grammar } => {
                Self::Table { table: table.map_logits(|_, logit| logit).into(), grammar: *grammar }
            }
        })
    }

    pub fn policy(&mut self) -> &mut dyn Policy {
        match self {
            Self::Network { handle, .. } => handle,
            Self::Table { table, .. } => &mut **table,
        }
    }

    pub fn network(&mut self) -> Result<(&mut CausalHandle, &ModelFiles)> {
        match self {
            Self::Network { handle, files } => Ok((handle, files)),
            Self::Table { .. } => {
                bail!("the lab's table has no files and reads no text\nhint: give it its own samples")
            }
        }
    }

    pub fn prompts(&mut self, rows: &[Value]) -> Result<Vec<Vec<Token>>> {
        let Self::Table { grammar, .. } = self else {
            return self.encode("prompts", rows, |encoder, row| encoder.prompt(row));
        };
        let tokens = |row: &Value| {
            let id = (0..grammar.prompts).find(|&id| row["prompt"] == prompt_name(id));
            let id = id.with_context(|| {
                format!("{row} is no prompt of the lab's\nhint: take them from `lab.prompts`")
            })?;
            Ok(grammar.prompt(id).tokens)
        };
        rows.iter().map(tokens).collect()
    }

    /// Rows that have responses, as `sft` would train on them.
    pub fn sequences(&mut self, rows: &[Value]) -> Result<Vec<Sequence>> {
        self.encode("rows", rows, |encoder, row| encoder.sequence(row))
    }

    fn encode<T: Send>(
        &mut self,
        name: &str,
        values: &[Value],
        encode: fn(Encoder, &Row) -> pistar_data::Result<T>,
    ) -> Result<Vec<T>> {
        if values.is_empty() {
            return Ok(Vec::new());
        }
        let (handle, files) = self.network()?;
        let encoder = Encoder::new(&files.tokenizer, usize::MAX);
        handle.install(|| {
            let (mut rows, _) = Reader::default().read_values(name, values)?;
            rows.iter_mut().for_each(|row| row.adapt_to(&files.tokenizer));
            rows.iter().map(|row| Ok(encode(encoder, row)?)).collect()
        })
    }

    pub fn text(&self, prompt: &[Token], response: &[Token]) -> String {
        match self {
            Self::Network { files, .. } => files.tokenizer.decode_response(prompt, response),
            Self::Table { grammar, .. } => grammar.spell(response),
        }
    }
}
