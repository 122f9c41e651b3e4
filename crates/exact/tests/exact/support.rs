//! The toy problems, stand-in models and assertions that these tests share.

use pistar_exact::{
    Budget, Distribution, Grammar, Lab, Language, Lengths, Problem, RewardTable, Table, TableSubject,
};
use pistar_methods::{
    Actor, Algorithm, Episodes, GroupLoss, LanguageModel, Learner, PerToken, Plan, Policy, Prompt, Purpose,
    RandomKey, Result, RunState, SampleRequest, Sampling, Sequence, Solo, StepReport, Student, TokenLoss,
    TokenScore, Turn, Update, train,
};

pub const BETA: f64 = 0.5;

pub struct Toy {
    pub grammar: Grammar,
    pub subject: TableSubject,
    pub problem: Problem,
    pub prompts: Vec<Prompt>,
}

impl Toy {
    pub fn of(language: &Language) -> Self {
        let grammar = language.grammar();
        let reference = language.reference();
        let problem = Problem::new(Distribution::of(&reference, grammar).unwrap(), language.reward(), BETA);
        Self { grammar, subject: TableSubject(reference), problem, prompts: grammar.all_prompts() }
    }

    pub fn fixed() -> Self {
        Self::of(&Language::generate(Lengths::Fixed, 0))
    }

    pub fn variable() -> Self {
        Self::of(&Language::generate(Lengths::Variable, 0))
    }

    pub fn reference(&self) -> &Table {
        &self.subject.0
    }

    pub fn actor(&self, sampling: Sampling) -> Actor<'_> {
        Actor { model: self.reference(), environment: &self.grammar, sampling }
    }

    /// With one seed.
    pub fn lab(&self) -> Lab<'_, TableSubject> {
        Lab { subject: &self.subject, problem: &self.problem, budget: Budget { seeds: 1, ..Budget::TABLE } }
    }

    pub fn enumerate(&self, model: &dyn LanguageModel) -> Distribution {
        Distribution::of(model, self.grammar).unwrap()
    }

    /// π_ref with every logit moved by up to 1.
    pub fn random_policy(&self, seed: u64) -> Table {
        let mut noise = noise(seed);
        self.reference().map_logits(|_, logit| logit + noise())
    }

    pub fn random_reward(&self, seed: u64) -> RewardTable {
        let mut noise = noise(seed);
        RewardTable::from_fn(self.grammar, |_, _| noise())
    }
}

/// Numbers from −1 to 1.
pub fn noise(seed: u64) -> impl FnMut() -> f64 {
    let mut uniforms = RandomKey::new(seed, Purpose::Evaluation).uniforms();
    move || 2.0 * uniforms.draw() - 1.0
}

pub fn plan(steps: u64, batch_size: usize) -> Plan {
    Budget::plan(steps, batch_size, 0.05, 0)
}

pub fn try_run(mut method: impl Algorithm, plan: Plan) -> Result<Vec<StepReport>> {
    let mut reports = Vec::new();
    train(&mut method, &plan, &mut RunState::default(), &Solo, &mut |_: &_, _: &_, report| {
        reports.push(report)
    })?;
    Ok(reports)
}

pub fn run(method: impl Algorithm, plan: Plan) -> Vec<StepReport> {
    try_run(method, plan).unwrap()
}

#[track_caller]
pub fn assert_close(got: f64, expected: f64, tolerance: f64) {
    assert!((got - expected).abs() <= tolerance, "got {got}, expected {expected} ± {tolerance}");
}

/// A table that remembers its updates, and can be made to spoil some.
pub struct Watched {
    pub table: Table,
    /// The table just before each update, with its gradient.
    pub updates: Vec<(Table, Update)>,
    /// Whether the nth backward pass gives a gradient that isn't a number.
    pub spoiled: fn(usize) -> bool,
    /// Makes the sampler round the logits to multiples of this, so that it disagrees with the scorer.
    pub sampler_resolution: Option<f64>,
    passes: usize,
}

impl Watched {
    pub fn new(table: Table) -> Self {
        Self { table, updates: Vec::new(), spoiled: |_| false, sampler_resolution: None, passes: 0 }
    }
}

impl LanguageModel for Watched {
    fn play(
        &self,
        requests: &[SampleRequest],
        sampling: Sampling,
        episodes: &mut dyn Episodes,
    ) -> Result<Vec<Vec<Turn>>> {
        let Some(unit) = self.sampler_resolution else {
            return self.table.play(requests, sampling, episodes);
        };
        self.table.map_logits(|_, logit| (logit / unit).round() * unit).play(requests, sampling, episodes)
    }

    fn log_probs(&self, sequences: &[&Sequence], temperature: f64) -> Result<PerToken> {
        self.table.log_probs(sequences, temperature)
    }
}

impl Learner for Watched {
    fn gradient_norm(&mut self) -> Result<f64> {
        self.table.gradient_norm()
    }

    fn step(&mut self, update: Update) -> Result<()> {
        self.updates.push((self.table.clone(), update));
        self.table.step(update)
    }

    fn discard_gradient(&mut self) {
        self.table.discard_gradient();
    }
}

impl Policy for Watched {
    fn learn_tokens(
        &mut self,
        sequences: &[&Sequence],
        temperature: f64,
        loss: TokenLoss<TokenScore>,
    ) -> Result<()> {
        let factor = if (self.spoiled)(self.passes) { f64::NAN } else { 1.0 };
        self.passes += 1;
        self.table.learn_tokens(sequences, temperature, &mut |at, score| factor * loss(at, score))
    }

    fn learn_groups(&mut self, groups: &[&[Sequence]], temperature: f64, loss: GroupLoss) -> Result<()> {
        self.table.learn_groups(groups, temperature, loss)
    }
}

impl Student<Table> for Watched {
    fn learn_from(
        &mut self,
        teacher: &Table,
        sequences: &[&Sequence],
        temperature: f64,
        weight: f64,
    ) -> Result<PerToken> {
        self.table.learn_from(teacher, sequences, temperature, weight)
    }
}

/// Checks the gradient that `table` holds against finite differences of `loss`, in a few random directions.
#[track_caller]
pub fn assert_gradient_of(table: &Table, loss: impl Fn(&Table) -> f64) {
    const NUDGE: f64 = 1e-6;
    for seed in 100..103 {
        let direction: Vec<f64> = std::iter::repeat_with(noise(seed)).take(table.logits().len()).collect();
        let moved = |by: f64| loss(&table.map_logits(|index, logit| logit + by * direction[index]));
        let slope: f64 = table.gradient().iter().zip(&direction).map(|(slope, along)| slope * along).sum();
        assert!(slope.abs() > 1e-6, "a slope of {slope} would agree with almost anything");
        assert_close(slope, (moved(NUDGE) - moved(-NUDGE)) / (2.0 * NUDGE), 1e-8 + 1e-6 * slope.abs());
    }
}

/// The log-probability of each token of a response, the end token included.
pub fn token_log_probs(model: &Table, prompt: &[u32], response: &[u32], temperature: f64) -> Vec<f64> {
    let sequence = Sequence::new([prompt, response].concat(), Some(prompt.len()..usize::MAX));
    model.log_probs(&[&sequence], temperature).unwrap().remove(0)
}

pub fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

pub fn standard_deviation(values: &[f64]) -> f64 {
    let centre = mean(values);
    (values.iter().map(|value| (value - centre).powi(2)).sum::<f64>() / (values.len() - 1) as f64).sqrt()
}

/// The loss −min(ρ·A, clip(ρ)·A), as the PPO paper writes it.
pub fn surrogate(log_prob: f64, old: f64, advantage: f64, low: f64, high: f64) -> f64 {
    let ratio = (log_prob - old).exp();
    -(ratio * advantage).min(ratio.clamp(1.0 - low, 1.0 + high) * advantage)
}
