//! How far rounding moves a model, beside how far training did.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use pistar_data::Encoder;
use pistar_methods::{LanguageModel, Purpose, RandomKey, SampleRequest, Sampling, Sequence, Token};
use pistar_model::Role;
use pistar_model::memory::Output;
use pistar_train::config::DatasetSettings;
use pistar_train::session::{CausalHandle, ModelPlan, Session};
use pistar_train::source::{ModelFiles, Usage};
use pistar_train::wording::{counted, two_digits};

use crate::inference::inputs;
use crate::machine::Workspace;
use crate::terminal::note;

const SAMPLING: Sampling = Sampling { temperature: 1.0, max_tokens: 32 };
/// Above this share of training's KL, the rounding is no longer small beside it.
const TOLERATED_SHARE: f64 = 0.1;
/// Far more than are sampled, since some may be too long.
const MOST_ROWS: usize = 1000;
const GENERAL_PROMPTS: [&str; 4] =
    ["What is a comet?", "Write a short note to a neighbour.", "How do I sort a list?", "Yesterday I saw"];

pub struct Drift {
    pub model: Arc<ModelFiles>,
    pub rounded: Arc<ModelFiles>,
    pub reference: Option<Arc<ModelFiles>>,
    pub prompts: Vec<Vec<Token>>,
    pub samples: usize,
}

pub fn prompts_in(
    name: &Path,
    reading: &DatasetSettings,
    model: &ModelFiles,
    workspace: &Workspace,
) -> Result<Vec<Vec<Token>>> {
    let mut rows = inputs::dataset(name, Usage::Training, reading, workspace)?.read()?;
    rows.rows.truncate(MOST_ROWS);
    let prompts = inputs::prompts(rows, model, None, SAMPLING)?;
    Ok(prompts.training().iter().map(|prompt| prompt.tokens.to_vec()).collect())
}

pub fn general_prompts(reading: &DatasetSettings, model: &ModelFiles) -> Result<Vec<Vec<Token>>> {
    let encoder = Encoder::new(&model.tokenizer, model.context());
    GENERAL_PROMPTS
        .iter()
        .map(|text| Ok(encoder.prompt(&inputs::row_of_prompt(text, reading, model))?))
        .collect()
}

impl Drift {
    /// Holds one model in memory at a time.
    pub fn report(&self, session: &Session) -> Result<()> {
        let prompts = Vec::from_iter(self.prompts.iter().cycle().take(self.samples));
        let longest = prompts.iter().map(|prompt| prompt.len()).max().unwrap_or(0) + SAMPLING.max_tokens;
        let load = |files: &Arc<ModelFiles>, role| -> Result<CausalHandle> {
            let mut plan = ModelPlan::default();
            let declared = plan.causal(files, role, Output::Samples, longest.min(files.context()))?;
            session.loader(&plan, session.default_limits())?.load(&declared)
        };

        let model = load(&self.model, Role::Frozen)?;
        let key = RandomKey::new(0, Purpose::Sampling);
        let requests = prompts
            .iter()
            .enumerate()
            .map(|(index, prompt)| SampleRequest { prompt, key: key.at_index(index) });
        let samples = model.sample(&Vec::from_iter(requests), SAMPLING)?;
        let sequences = prompts
            .iter()
            .zip(&samples)
            .map(|(prompt, sample)| Sequence::from_response(prompt, &sample.tokens));
        let sequences = Vec::from_iter(sequences);
        let log_probs = |model: CausalHandle| -> Result<Vec<f64>> {
            Ok(model.log_probs(&Vec::from_iter(&sequences), SAMPLING.temperature)?.concat())
        };
        let own = log_probs(model)?;
        let kl_to = |files, role| -> Result<f64> { Ok(mean_kl(&own, &log_probs(load(files, role)?)?)) };

        let rounding = kl_to(&self.rounded, Role::Merged)?;
        let tokens = counted(own.len(), "token");
        note(
            "rounding",
            format_args!(
                "moves the model by a KL of {} nats a token, on {tokens} of its own",
                two_digits(rounding)
            ),
        );
        let Some(reference) = &self.reference else { return Ok(()) };
        let training = kl_to(reference, Role::Frozen)?;
        note("training", format_args!("moved it by {}", two_digits(training)));
        if rounding > TOLERATED_SHARE * training {
            note(
                "warning",
                "the rounding is not small beside what training did, and may hide it; f16 is the finest --quantization",
            );
        }
        Ok(())
    }
}

/// From the first model to the second, by their log-probabilities of the first's samples. The estimator is k3, which
/// has little variance while the two are close.
fn mean_kl(own: &[f64], other: &[f64]) -> f64 {
    let estimate = |(own, other): (&f64, &f64)| (other - own).exp_m1() - (other - own);
    own.iter().zip(other).map(estimate).sum::<f64>() / own.len().max(1) as f64
}
