//! What a method's file provides, and the same with its types erased, for the list of methods.

use std::any::Any;

use anyhow::Result;
use pistar_methods::Plan;
use pistar_model::Head;

use super::inputs::Inputs;
use super::learning_rate::LearningRates;
use crate::config::{Common, Schema, Setting, SettingGroup, Values, batch_on_a_rank};
use crate::run::Run;

/// The training itself, which runs once all the inputs have been checked.
pub type Work = Box<dyn FnOnce(&mut Run) -> Result<()> + Send>;

/// Implemented by a method's config, which includes [`Common`].
pub(crate) trait MethodConfig: SettingGroup + Send + Sync + 'static {
    const NAME: &str;
    /// One line for the help.
    const SUMMARY: &str;
    /// The head of the model that this method produces.
    const HEAD: Head = Head::Language;
    const LEARNING_RATES: LearningRates;

    /// The settings of its algorithm.
    type Settings: Copy + Send + Sync + 'static;

    /// Fills in the defaults that follow from other settings, and refuses settings that can't work.
    fn resolve(&mut self, plan: &Plan) -> Result<Self::Settings>;

    /// Finds and checks its inputs, and declares its models. It reads no weights and writes nothing.
    fn prepare(&self, settings: Self::Settings, inputs: &mut Inputs) -> Result<Work>;
}

pub struct Definition {
    pub name: &'static str,
    pub summary: &'static str,
    pub head: Head,
    pub(crate) learning_rates: LearningRates,
    declarations: fn() -> Vec<Setting>,
    resolve: fn(&Values, &BatchSize) -> Result<Resolved>,
}

/// From a step's batch on one rank to that over all.
type BatchSize<'a> = dyn Fn(usize) -> usize + 'a;

/// A stage's settings, complete and checked.
pub struct Resolved {
    pub common: Common,
    pub plan: Plan,
    /// All of them, by name.
    pub values: Values,
    algorithm: Box<dyn Any + Send + Sync>,
    prepare: Box<Prepare>,
}

type Prepare = dyn Fn(&mut Inputs) -> Result<Work> + Send + Sync;

impl Definition {
    pub(super) const fn of<S: MethodConfig>() -> Self {
        Self {
            name: S::NAME,
            summary: S::SUMMARY,
            head: S::HEAD,
            learning_rates: S::LEARNING_RATES,
            declarations: S::declarations,
            resolve: resolve::<S>,
        }
    }

    pub fn schema(&self) -> Schema {
        Schema { owner: self.name, settings: (self.declarations)() }
    }

    /// `values` has every setting. `batch_size` turns a step's batch on one rank into that over all ranks.
    pub fn resolve(&self, values: &Values, batch_size: impl Fn(usize) -> usize) -> Result<Resolved> {
        (self.resolve)(values, &batch_size)
    }
}

fn resolve<S: MethodConfig>(values: &Values, batch_size: &BatchSize) -> Result<Resolved> {
    let common = Common::from_values(values)?;
    let plan = common.training.plan(batch_size(batch_on_a_rank(values)))?;
    let files = &common.files;
    common.evaluation.check(!files.eval_data.0.is_empty() || files.sampled.test_split_size.is_some())?;
    let mut stage = S::from_values(values)?;
    let algorithm = stage.resolve(&plan)?;
    let mut values = Values::new();
    stage.write_values(&mut values);
    Ok(Resolved {
        common,
        plan,
        values,
        algorithm: Box::new(algorithm),
        prepare: Box::new(move |inputs| stage.prepare(algorithm, inputs)),
    })
}

impl Resolved {
    /// The settings of the stage's algorithm, if they are a `T`.
    pub fn algorithm<T: Copy + 'static>(&self) -> Option<T> {
        self.algorithm.downcast_ref().copied()
    }

    pub(crate) fn prepare(&self, inputs: &mut Inputs) -> Result<Work> {
        (self.prepare)(inputs)
    }
}
