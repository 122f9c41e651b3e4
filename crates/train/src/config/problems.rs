//! All that is wrong with a config, so that one message can say it.

use anyhow::{Error, Result, bail};

#[derive(Default)]
pub struct Problems(Vec<Error>);

impl Problems {
    pub fn add(&mut self, problem: Error) {
        self.0.push(problem);
    }

    /// Keeps the error, if it is one.
    pub fn note<T>(&mut self, outcome: Result<T>) -> Option<T> {
        outcome.map_err(|problem| self.add(problem)).ok()
    }

    pub fn into_result(mut self) -> Result<()> {
        if self.0.len() < 2 {
            return self.0.pop().map_or(Ok(()), Err);
        }
        let item =
            |problem: &Error| format!("\n  - {}", format!("{problem:#}").replace("\nhint: ", "\n    "));
        let list = String::from_iter(self.0.iter().map(item));
        bail!("there are {} problems{list}\nhint: mend each of them", self.0.len())
    }
}
