//! The lab's toy language, on which a policy's distance to π* is exact.

use anyhow::{Context, ensure};
use pistar_exact::{Distribution, Language, Lengths, Problem};
use pistar_methods::{Response, Reward, Token, Trajectory};
use pyo3::prelude::*;

use crate::error::detached;
use crate::model::Model;
use crate::subject::{Subject, prompt_name};

#[pyclass(frozen, module = "pistar._native")]
pub struct Lab {
    language: Language,
    problem: Problem,
}

#[pymethods]
impl Lab {
    /// `language` is the text of a language's file. Without one, `seed` makes a language.
    #[new]
    fn new(py: Python, beta: f64, seed: u64, has_end_token: bool, language: Option<&str>) -> PyResult<Self> {
        detached(py, || {
            ensure!(
                beta > 0.0 && beta.is_finite(),
                "`beta` is {beta}, and π* is π_ref·exp(r/β)\nhint: give a β above 0"
            );
            let language = match language {
                Some(text) => Language::from_json(text)?,
                None => {
                    Language::generate(if has_end_token { Lengths::Variable } else { Lengths::Fixed }, seed)
                }
            };
            let reference = Distribution::of(&language.reference(), language.grammar())?;
            Ok(Self { problem: Problem::new(reference, language.reward(), beta), language })
        })
    }

    fn prompts(&self) -> Vec<String> {
        (0..self.language.grammar().prompts).map(prompt_name).collect()
    }

    fn model(&self) -> Model {
        Subject::Table { table: self.language.reference().into(), grammar: self.language.grammar() }.into()
    }

    /// Takes the tokens of each prompt and of its response.
    fn rewards(&self, py: Python, samples: Vec<(Vec<Token>, Vec<Token>)>) -> PyResult<Vec<f64>> {
        detached(py, || {
            let prompts = self.language.grammar().all_prompts();
            let mut trajectories = Vec::new();
            for (prompt, tokens) in samples {
                let prompt = prompts.iter().find(|known| known.tokens == prompt);
                let prompt =
                    prompt.context("a sample is not in the lab's language\nhint: sample `lab.model()`")?;
                trajectories.push(Trajectory::single_turn(
                    prompt.clone(),
                    Response { tokens, ..Response::default() },
                ));
            }
            Ok(self.problem.reward.rewards(&trajectories)?.totals)
        })
    }

    /// The model's KL to π*, its KL to the reference, and its mean reward.
    fn locate(&self, py: Python, model: &Model) -> PyResult<(f64, f64, f64)> {
        model.with(py, |subject| {
            let grammar = self.language.grammar();
            let is_own = matches!(subject, Subject::Table { grammar: its, .. } if *its == grammar);
            ensure!(is_own, "the model doesn't speak this lab's language\nhint: take one from `lab.model()`");
            let position = self.problem.locate(&Distribution::of(subject.policy(), grammar)?);
            Ok((position.kl_to_optimum, position.kl_to_reference, position.reward))
        })
    }
}
