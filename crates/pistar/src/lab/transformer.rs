//! The lab's other subject: a small real transformer, so that the measurements pass through the sampler,
//! the cache, prefix trees, the backward pass and the optimiser.

use pistar_exact::{Budget, Distribution, Lab, Language, Problem, Subject, Trainer};
use pistar_kernels::Backend;
use pistar_methods::sft::Sft;
use pistar_methods::{Result, RunState, Solo, train};
use pistar_model::{Architecture, CausalModel, Role, ScalarModel, ScoreHead};

use crate::machine::Engine;
use crate::terminal::note;

const WIDTH: usize = 64;
const LAYERS: usize = 2;
const CORPUS_ROWS_PER_PROMPT: usize = 4000;
const FITTING_STEPS: u64 = 600;
const FITTING_BATCH: usize = 512;
const FITTING_RATE: f64 = 1e-3;
const TEACHING_STEPS: u64 = 500;

/// All prefixes share the network's weights, so one's noise disturbs the rest, and batches must be larger
/// than the table's. They cost little more: a prefix tree holds each prefix once.
pub const BUDGET: Budget = Budget {
    learning_rate: 7e-4,
    ppo_learning_rate: 3e-4,
    responses_per_prompt: 32,
    rows: 2048,
    seeds: 1,
    ..Budget::TABLE
};

pub struct Transformer<B: Backend> {
    /// π_ref is this network's own distribution, whatever the corpus's was.
    fitted: CausalModel<B>,
}

impl<B: Backend> Transformer<B> {
    pub fn fit(engine: &Engine<B>, language: &Language, seed: u64) -> Result<Self> {
        let shape = language.shape();
        let architecture =
            Architecture::small_llama(shape.tokens(), WIDTH, LAYERS, shape.prompt_length() + shape.length);
        let end_tokens = Vec::from_iter(shape.end_token());
        let mut fitted = CausalModel::random(
            &engine.loader.backend,
            architecture,
            engine.loader.limits,
            end_tokens,
            seed,
        )?;

        let mut sft =
            Sft { policy: &mut fitted, sequences: &language.corpus(CORPUS_ROWS_PER_PROMPT), held_out: &[] };
        let plan = Budget::plan(FITTING_STEPS, FITTING_BATCH, FITTING_RATE, seed);
        train(&mut sft, &plan, &mut RunState::default(), &Solo, &mut |_: &_, _: &_, _| ())?;
        // From the table, since the other direction is infinite where it has no smoothing.
        let kl = Distribution::of(&language.reference(), shape)?.kl(&Distribution::of(&fitted, shape)?);
        note(
            "policy",
            format_args!(
                "a transformer of {LAYERS} layers and width {WIDTH}, fitted to {kl:.4} nats from the table"
            ),
        );
        Ok(Self { fitted })
    }
}

impl<B: Backend> Subject for Transformer<B> {
    type Policy = CausalModel<B>;
    type Critic = ScalarModel<B>;

    fn reference(&self) -> Result<CausalModel<B>> {
        Ok(self.fitted.copy(Role::Trained)?)
    }

    fn critic(&self, _: &Problem, _: usize) -> Result<ScalarModel<B>> {
        Ok(ScalarModel::from_backbone(&self.fitted, ScoreHead::Zero)?)
    }

    /// Whole-vocabulary distillation needs a network for a teacher, so one is taken to π* by exact ascent.
    fn teacher(&self, problem: &Problem) -> Result<CausalModel<B>> {
        let lab = Lab { subject: self, problem, budget: Budget { steps: TEACHING_STEPS, ..BUDGET } };
        Ok(lab.run(&Trainer::Exact, 0)?.policy)
    }
}
