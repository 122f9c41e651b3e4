//! A policy with one softmax for each (prompt, prefix). It can be any distribution over the responses.

use std::borrow::Cow;
use std::ops::Range;

use pistar_methods::{
    Episodes, GroupLoss, LanguageModel, Learner, PerToken, Place, Policy, Response, Result, SampleRequest,
    Sampling, Sequence, Student, Token, TokenLoss, TokenScore, Turn, Update, largest,
};

use crate::distribution::pick;
use crate::grammar::{Choice, not_in_language};
use crate::parameters::Parameters;
use crate::{Distribution, Grammar, PerResponse};

#[derive(Clone, Debug, PartialEq)]
pub struct Table {
    grammar: Grammar,
    logits: Parameters,
    /// The softmaxes of `logits` at temperature 1.
    softmaxes: Softmaxes,
}

impl Table {
    /// `logits` gives each context's row in turn. A logit of −∞ rules its token out.
    fn new(grammar: Grammar, logits: Vec<f64>) -> Self {
        Self {
            grammar,
            softmaxes: Softmaxes::new(&logits, grammar.tokens(), 1.0),
            logits: Parameters::new(logits),
        }
    }

    /// Each logit is the log of `smoothing` plus the weight of the responses that make that choice.
    pub(crate) fn from_weights(grammar: Grammar, weights: &PerResponse, smoothing: f64) -> Self {
        let mut totals = vec![smoothing; grammar.contexts() * grammar.tokens()];
        for (sequence, weight) in grammar.all_sequences().iter().zip(weights.iter().flatten()) {
            for Choice { context, token } in grammar.choices(sequence).expect("the grammar spelled it") {
                totals[context * grammar.tokens() + token] += weight;
            }
        }
        // No response reaches these contexts, but their rows must still be distributions.
        for row in totals.chunks_mut(grammar.tokens()).filter(|row| largest(row.iter()) == 0.0) {
            row.fill(1.0);
        }
        Self::new(grammar, totals.iter().map(|total| total.ln()).collect())
    }

    /// The next-token conditionals of a distribution.
    pub fn from_distribution(distribution: &Distribution) -> Self {
        Self::from_weights(distribution.grammar, &distribution.probabilities(), 0.0)
    }

    /// A table with a fresh optimiser, whose logits are `change(index, logit)`.
    pub fn map_logits(&self, mut change: impl FnMut(usize, f64) -> f64) -> Self {
        Self::new(
            self.grammar,
            self.logits().iter().enumerate().map(|(index, &logit)| change(index, logit)).collect(),
        )
    }

    pub fn logits(&self) -> &[f64] {
        &self.logits.values
    }

    /// The gradient held for the next step, in the order of `logits`.
    pub fn gradient(&self) -> &[f64] {
        &self.logits.gradient
    }
}

/// Every context's next-token distribution, one row after another.
#[derive(Clone, Debug, PartialEq)]
struct Softmaxes {
    width: usize,
    temperature: f64,
    log_probs: Vec<f64>,
    probabilities: Vec<f64>,
}

impl Softmaxes {
    fn new(logits: &[f64], width: usize, temperature: f64) -> Self {
        let mut log_probs = logits.to_vec();
        let mut probabilities = vec![0.0; logits.len()];
        for (log_probs, probabilities) in log_probs.chunks_mut(width).zip(probabilities.chunks_mut(width)) {
            let top = largest(log_probs.iter());
            for (logit, weight) in log_probs.iter_mut().zip(&mut *probabilities) {
                *logit = (*logit - top) / temperature;
                *weight = logit.exp();
            }
            let total: f64 = probabilities.iter().sum();
            let log_total = total.ln();
            for (log_prob, probability) in log_probs.iter_mut().zip(probabilities) {
                *log_prob -= log_total;
                *probability /= total;
            }
        }
        Self { width, temperature, log_probs, probabilities }
    }

    fn at(&self, temperature: f64) -> Cow<'_, Self> {
        if temperature == self.temperature {
            return Cow::Borrowed(self);
        }
        Cow::Owned(Self::new(&self.log_probs, self.width, temperature))
    }

    fn row(&self, context: usize) -> Range<usize> {
        context * self.width..(context + 1) * self.width
    }

    /// The places in a context's row of the tokens that can be chosen.
    fn possible(&self, context: usize) -> impl Iterator<Item = usize> {
        self.row(context).filter(|&place| self.probabilities[place] != 0.0)
    }

    fn log_prob(&self, choice: Choice) -> f64 {
        self.log_probs[choice.context * self.width + choice.token]
    }

    fn score(&self, choice: Choice) -> TokenScore {
        TokenScore { log_prob: self.log_prob(choice), entropy: self.entropy(choice.context) }
    }

    fn entropy(&self, context: usize) -> f64 {
        self.possible(context).map(|place| -self.probabilities[place] * self.log_probs[place]).sum()
    }

    /// Adds `derivative` × the gradient of the choice's log-probability.
    fn backward(&self, choice: Choice, derivative: f64, gradient: &mut [f64]) {
        let row = self.row(choice.context);
        let slope = derivative / self.temperature;
        gradient[row.start + choice.token] += slope;
        for (gradient, probability) in gradient[row.clone()].iter_mut().zip(&self.probabilities[row]) {
            *gradient -= slope * probability;
        }
    }
}

impl LanguageModel for Table {
    fn play(
        &self,
        requests: &[SampleRequest],
        sampling: Sampling,
        episodes: &mut dyn Episodes,
    ) -> Result<Vec<Vec<Turn>>> {
        let softmaxes = self.softmaxes.at(sampling.temperature);
        let play = |(episode, request): (usize, &SampleRequest)| {
            let (prompt, []) = self.grammar.split(request.prompt)? else {
                return Err(not_in_language(request.prompt));
            };
            let mut uniforms = request.key.uniforms();
            let mut room = sampling.max_tokens.min(self.grammar.sampling().max_tokens);
            let mut chosen = Vec::new();
            let mut turns = Vec::new();
            loop {
                let mut response = Response::default();
                while room > 0 && !episodes.ends_turn(&response) {
                    let context = self.grammar.context(prompt, &chosen);
                    let token = pick(&softmaxes.probabilities[softmaxes.row(context)], uniforms.draw());
                    chosen.push(token as Token);
                    response.tokens.push(token as Token);
                    response.log_probs.push(softmaxes.log_prob(Choice { context, token }));
                    response.ended = Some(token as Token) == self.grammar.end_token();
                    room -= 1;
                }
                let reply =
                    if episodes.act(episode, &response, room)? { episodes.reply(episode)? } else { None };
                turns.push(Turn::Policy(response));
                let Some(reply) = reply else { return Ok(turns) };
                room -= reply.len();
                turns.push(Turn::Environment(reply));
            }
        };
        requests.iter().enumerate().map(play).collect()
    }

    fn log_probs(&self, sequences: &[&Sequence], temperature: f64) -> Result<PerToken> {
        let softmaxes = self.softmaxes.at(temperature);
        let score =
            |sequence| Ok(self.grammar.choices(sequence)?.map(|choice| softmaxes.log_prob(choice)).collect());
        sequences.iter().copied().map(score).collect()
    }
}

impl Learner for Table {
    fn gradient_norm(&mut self) -> Result<f64> {
        Ok(self.logits.gradient_norm())
    }

    fn step(&mut self, update: Update) -> Result<()> {
        self.logits.step(update);
        self.softmaxes = Softmaxes::new(&self.logits.values, self.grammar.tokens(), 1.0);
        Ok(())
    }

    fn discard_gradient(&mut self) {
        self.logits.discard_gradient();
    }
}

impl Policy for Table {
    fn learn_tokens(
        &mut self,
        sequences: &[&Sequence],
        temperature: f64,
        loss: TokenLoss<TokenScore>,
    ) -> Result<()> {
        let softmaxes = self.softmaxes.at(temperature);
        for (sequence, tokens) in sequences.iter().enumerate() {
            for (token, choice) in self.grammar.choices(tokens)?.enumerate() {
                let derivative = loss(Place { sequence, token }, softmaxes.score(choice));
                softmaxes.backward(choice, derivative, &mut self.logits.gradient);
            }
        }
        Ok(())
    }

    fn learn_groups(&mut self, groups: &[&[Sequence]], temperature: f64, loss: GroupLoss) -> Result<()> {
        let softmaxes = self.softmaxes.at(temperature);
        for (index, group) in groups.iter().enumerate() {
            let scores = |sequence| {
                Ok(self.grammar.choices(sequence)?.map(|choice| softmaxes.score(choice)).collect())
            };
            let derivatives = loss(index, &group.iter().map(scores).collect::<Result<Vec<_>>>()?);
            for (sequence, derivatives) in group.iter().zip(derivatives) {
                for (choice, derivative) in self.grammar.choices(sequence)?.zip(derivatives) {
                    softmaxes.backward(choice, derivative, &mut self.logits.gradient);
                }
            }
        }
        Ok(())
    }
}

impl Student<Table> for Table {
    fn learn_from(
        &mut self,
        teacher: &Table,
        sequences: &[&Sequence],
        temperature: f64,
        weight: f64,
    ) -> Result<PerToken> {
        let ours = self.softmaxes.at(temperature);
        let theirs = teacher.softmaxes.at(temperature);
        let log_ratio = |place: usize| ours.log_probs[place] - theirs.log_probs[place];
        let mut learn = |Choice { context, .. }| {
            let kl: f64 =
                ours.possible(context).map(|place| ours.probabilities[place] * log_ratio(place)).sum();
            for place in ours.possible(context) {
                self.logits.gradient[place] +=
                    weight / temperature * ours.probabilities[place] * (log_ratio(place) - kl);
            }
            kl
        };
        sequences
            .iter()
            .map(|sequence| Ok(self.grammar.choices(sequence)?.map(&mut learn).collect()))
            .collect()
    }
}
