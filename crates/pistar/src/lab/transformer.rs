//! The lab's other subject: a small real transformer, so that the measurements pass through the sampler,
//! the cache, prefix trees, the backward pass and the optimiser.

use pistar_exact::{Budget, Distribution, Lab, Language, Problem, Subject, Trainer};
use pistar_methods::sft::Sft;
use pistar_methods::{Error, Result, RunState, Solo, train};
use pistar_model::{Architecture, Role, ScoreHead};
use pistar_train::session::{CausalHandle, ModelPlan, ScalarHandle, Session};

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

pub struct Transformer {
    /// π_ref is this network's own distribution, whatever the corpus's was.
    fitted: CausalHandle,
}

impl Transformer {
    pub fn fit(session: &Session, language: &Language, seed: u64) -> anyhow::Result<Self> {
        let grammar = language.grammar();
        let architecture = Architecture::small_llama(
            grammar.tokens(),
            WIDTH,
            LAYERS,
            grammar.prompt_length() + grammar.sampling().max_tokens,
        );
        let end_tokens = Vec::from_iter(grammar.end_token());
        let loader = session.loader(&ModelPlan::default(), session.default_limits())?;
        let mut fitted = loader.random(architecture, end_tokens, seed)?;

        let mut sft =
            Sft { policy: &mut fitted, sequences: &language.corpus(CORPUS_ROWS_PER_PROMPT), held_out: &[] };
        let plan = Budget::plan(FITTING_STEPS, FITTING_BATCH, FITTING_RATE, seed);
        train(&mut sft, &plan, &mut RunState::default(), &Solo, &mut |_: &_, _: &_, _| ())?;
        // From the table, since the other direction is infinite where it has no smoothing.
        let kl = Distribution::of(&language.reference(), grammar)?.kl(&Distribution::of(&fitted, grammar)?);
        note(
            "policy",
            format_args!(
                "a transformer of {LAYERS} layers and width {WIDTH}, fitted to {kl:.4} nats from the table"
            ),
        );
        Ok(Self { fitted })
    }
}

impl Subject for Transformer {
    type Policy = CausalHandle;
    type Critic = ScalarHandle;

    fn reference(&self) -> Result<CausalHandle> {
        self.fitted.copy(Role::Trained).map_err(Error::external)
    }

    fn critic(&self, _: &Problem, _: usize) -> Result<ScalarHandle> {
        self.fitted.with_score_head(ScoreHead::Zero).map_err(Error::external)
    }

    /// Whole-vocabulary distillation needs a network for a teacher, so one is taken to π* by exact ascent.
    fn teacher(&self, problem: &Problem) -> Result<CausalHandle> {
        let lab = Lab { subject: self, problem, budget: Budget { steps: TEACHING_STEPS, ..BUDGET } };
        Ok(lab.run(&Trainer::Exact, 0)?.policy)
    }
}
