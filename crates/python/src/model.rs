//! The verbs that the methods use, for a loss of the user's own.

use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use pistar_methods::{
    Optimizer, PerToken, Purpose, RandomKey, SampleRequest, Sampling, Sequence, Token, Update,
};
use pistar_model::{Resumable, Role};
use pistar_train::config::{Given, LARGEST_BATCH, Schema, SettingType, Values, unless_zero};
use pistar_train::disk;
use pyo3::prelude::*;
use serde_json::Value;

use crate::error::{detached, lock};
use crate::screen::{Telling, on_screen};
use crate::subject::{NetworkSettings, Subject};
use crate::task::Task;

#[pyclass(frozen, module = "pistar._native")]
pub struct Model(Arc<Mutex<Option<Subject>>>);

/// What is scored.
#[derive(FromPyObject)]
enum Item {
    /// The tokens of a prompt and of its response.
    Sampled(Vec<Token>, Vec<Token>),
    /// As JSON.
    Row(String),
}

/// The prompt's tokens, and the response's text, tokens, log-probabilities and whether it has ended.
type Sampled = (Vec<Token>, String, Vec<Token>, Vec<f64>, bool);

impl From<Subject> for Model {
    fn from(subject: Subject) -> Self {
        Self(Arc::new(Some(subject).into()))
    }
}

impl Model {
    pub fn with<T: Send>(
        &self,
        py: Python,
        work: impl FnOnce(&mut Subject) -> Result<T> + Send,
    ) -> PyResult<T> {
        detached(py, || work(lock(&self.0).as_mut().context("the model has not been loaded")?))
    }
}

#[pymethods]
impl Model {
    /// The model can be used once the task has finished.
    #[staticmethod]
    fn open(settings: String) -> PyResult<(Self, Task)> {
        let subject = Arc::<Mutex<_>>::default();
        let model = Self(subject.clone());
        let task = Task::spawn(move |link| {
            let mut given = Given::new(Schema::of::<NetworkSettings>("Model"));
            given.set_all(&serde_json::from_str::<Values>(&settings)?.into())?;
            *lock(&subject) = Some(Subject::open(&given.resolve()?, &on_screen(link, Telling::Little))?);
            Ok(())
        })?;
        Ok((model, task))
    }

    fn copy(&self, py: Python, is_trainable: bool) -> PyResult<Self> {
        let role = if is_trainable { Role::Trained } else { Role::Frozen };
        self.with(py, |subject| subject.copy(role)).map(Self::from)
    }

    /// `each` responses to each of the rows, which are JSON. A prompt's responses are neighbours.
    fn sample(
        &self,
        py: Python,
        rows: &str,
        each: usize,
        max_tokens: usize,
        temperature: f64,
        seed: u64,
    ) -> PyResult<Vec<Sampled>> {
        self.with(py, |subject| {
            let sampling = Sampling { temperature, max_tokens };
            sampling.check()?;
            let prompts = subject.prompts(&serde_json::from_str::<Vec<Value>>(rows)?)?;
            let total = prompts.len().saturating_mul(each);
            ensure!(
                each > 0 && total <= LARGEST_BATCH,
                "[[num_generations]] is {each}\nhint: sample from 1 to {LARGEST_BATCH} responses at a time"
            );
            let key = RandomKey::new(seed, Purpose::Sampling);
            let request =
                |index: usize| SampleRequest { prompt: &prompts[index / each], key: key.at_index(index) };
            let requests = Vec::from_iter((0..total).map(request));
            let responses = subject.policy().sample(&requests, sampling)?;
            let sampled = requests.iter().zip(responses).map(|(SampleRequest { prompt, .. }, response)| {
                let text = subject.text(prompt, &response.tokens);
                (prompt.to_vec(), text, response.tokens, response.log_probs, response.ended)
            });
            Ok(sampled.collect())
        })
    }

    fn logprobs(&self, py: Python, items: Vec<Item>, temperature: f64) -> PyResult<PerToken> {
        self.with(py, |subject| {
            let sequences = sequences(subject, items, temperature)?;
            Ok(subject.policy().log_probs(&Vec::from_iter(&sequences), temperature)?)
        })
    }

    fn backward(
        &self,
        py: Python,
        items: Vec<Item>,
        derivatives: PerToken,
        temperature: f64,
    ) -> PyResult<()> {
        self.with(py, |subject| {
            let sequences = sequences(subject, items, temperature)?;
            check_derivatives(&sequences, &derivatives)?;
            let batch = Vec::from_iter(&sequences);
            Ok(subject
                .policy()
                .learn_tokens(&batch, temperature, &mut |at, _| derivatives[at.sequence][at.token])?)
        })
    }

    /// Returns the gradient's norm before clipping.
    fn step(
        &self,
        py: Python,
        learning_rate: f64,
        weight_decay: f64,
        max_norm: f64,
        betas: [f64; 2],
        epsilon: f64,
    ) -> PyResult<f64> {
        self.with(py, |subject| {
            let optimizer = Optimizer { betas, epsilon, ..Optimizer::ADAMW };
            optimizer.check()?;
            let numbers = [
                ("learning_rate", learning_rate),
                ("weight_decay", weight_decay),
                ("max_grad_norm", max_norm),
            ];
            for (name, value) in numbers {
                ensure!(
                    value >= 0.0 && value.is_finite(),
                    "`{name}` is {value}\nhint: give a number that is 0 or more"
                );
            }
            let policy = subject.policy();
            let norm = policy.gradient_norm()?;
            if !norm.is_finite() {
                policy.discard_gradient();
            }
            ensure!(
                norm.is_finite(),
                "the gradient is not finite, so it has been cleared and the weights are as they were\n\
                 hint: look for very large derivatives, or lower `learning_rate`"
            );
            let gradient_scale = Update::clipping(norm, unless_zero(max_norm));
            policy.step(Update { optimizer, learning_rate, weight_decay, gradient_scale })?;
            Ok(norm)
        })
    }

    /// With its optimiser, the weights are in float32 whatever `dtype` is.
    fn save(&self, py: Python, folder: PathBuf, dtype: &str, with_optimizer: bool) -> PyResult<()> {
        self.with(py, |subject| {
            let known = SettingType::from_value(&dtype.into());
            let dtype = known.with_context(|| {
                format!("`dtype` can't be `{dtype}`\nhint: give float32, float16 or bfloat16")
            })?;
            let (handle, files) = subject.network()?;
            disk::create_folder(&folder)?;
            files.tokenizer.save(&folder)?;
            if with_optimizer { Ok(handle.store(&folder)?) } else { handle.save(&folder, dtype) }
        })
    }

    fn restore(&self, py: Python, folder: PathBuf) -> PyResult<()> {
        self.with(py, |subject| Ok(subject.network()?.0.restore(&folder)?))
    }
}

fn sequences(subject: &mut Subject, items: Vec<Item>, temperature: f64) -> Result<Vec<Sequence>> {
    Sampling { temperature, max_tokens: 1 }.check()?;
    let rows = items.iter().filter_map(|item| match item {
        Item::Row(row) => Some(serde_json::from_str(row)),
        Item::Sampled(..) => None,
    });
    let mut encoded = subject.sequences(&rows.collect::<Result<Vec<Value>, _>>()?)?.into_iter();
    let sequence = |item| match item {
        Item::Sampled(prompt, response) => Some(Sequence::from_response(&prompt, &response)),
        Item::Row(_) => encoded.next(),
    };
    Ok(items.into_iter().filter_map(sequence).collect())
}

/// Before any of them reaches the gradient.
fn check_derivatives(sequences: &[Sequence], derivatives: &PerToken) -> Result<()> {
    let remedy = "give one finite number for each of those that `logprobs` returns";
    ensure!(
        sequences.len() == derivatives.len(),
        "there are {} lists of derivatives for {} samples\nhint: {remedy}",
        derivatives.len(),
        sequences.len()
    );
    for (index, (sequence, derivatives)) in sequences.iter().zip(derivatives).enumerate() {
        ensure!(
            sequence.trained_count() == derivatives.len(),
            "derivatives[{index}] has {} numbers for {} trained tokens\nhint: {remedy}",
            derivatives.len(),
            sequence.trained_count()
        );
        ensure!(
            derivatives.iter().all(|value| value.is_finite()),
            "derivatives[{index}] is not finite\nhint: {remedy}"
        );
    }
    Ok(())
}
