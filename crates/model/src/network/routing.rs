//! Which experts each token goes to and with what weights, and the auxiliary loss that keeps their loads even.
//! It is a few numbers for each token, and the host needs them to group the rows, so it is all worked out there.

use rayon::prelude::*;

use crate::describe::layer_kind::ExpertsKind;

/// Rows are tokens, and a visit is one token at one of its experts. Visits are in the order of their experts.
pub(crate) struct Routing {
    kind: ExpertsKind,
    /// The router's softmax over all experts, for each token.
    probabilities: Vec<f32>,
    /// The number of visits to each expert.
    pub groups: Vec<usize>,
    /// Each visit's token.
    pub tokens: Vec<u32>,
    /// Each visit's weight.
    pub weights: Vec<f32>,
}

/// The auxiliary loss of Switch Transformers, as transformers has it: `experts · Σ load · mean probability`, where an
/// expert's load is its visits for each token, and both are taken over all layers. This is what its gradient needs.
#[derive(Clone)]
pub(crate) struct Balance {
    /// The derivative for one token's probability of each expert.
    pub derivatives: Vec<f32>,
    /// How many sequences each row is in.
    pub multiplicities: Vec<f32>,
}

impl Routing {
    pub fn new(kind: ExpertsKind, mut logits: Vec<f32>) -> Self {
        let choose = |row: &mut [f32]| {
            let mut order = Vec::from_iter(0..kind.count);
            // Ties go to the lower number, so that no choice depends on the order of the comparisons.
            order.select_nth_unstable_by(kind.active - 1, |&a, &b| row[b].total_cmp(&row[a]).then(a.cmp(&b)));
            order.truncate(kind.active);
            softmax(row);
            let sum = if kind.normalises { order.iter().map(|&expert| row[expert]).sum() } else { 1.0 };
            Vec::from_iter(order.into_iter().map(|expert| (expert, row[expert] / sum)))
        };
        let chosen: Vec<_> = logits.par_chunks_mut(kind.count).with_min_len(256).map(choose).collect();
        let mut visits = vec![Vec::new(); kind.count];
        for (token, own) in (0..).zip(chosen) {
            for (expert, weight) in own {
                visits[expert].push((token, weight));
            }
        }
        let groups = visits.iter().map(Vec::len).collect();
        let (tokens, weights) = visits.into_iter().flatten().unzip();
        Self { kind, probabilities: logits, groups, tokens, weights }
    }

    /// Each visit's expert and token.
    fn visits(&self) -> impl Iterator<Item = (usize, usize)> {
        let experts =
            self.groups.iter().enumerate().flat_map(|(expert, &count)| std::iter::repeat_n(expert, count));
        experts.zip(self.tokens.iter().map(|&token| token as usize))
    }

    /// From the gradient of the visits' weights to that of the router's logits.
    pub fn backward(&self, d_weights: &[f32], balance: Option<&Balance>) -> Vec<f32> {
        let count = self.kind.count;
        let mut d_logits = vec![0.0; self.probabilities.len()];
        let mut means = vec![0.0; d_logits.len() / count];
        for (((expert, token), weight), d_weight) in self.visits().zip(&self.weights).zip(d_weights) {
            d_logits[token * count + expert] = weight * d_weight;
            means[token] += weight * d_weight;
        }
        // Normalised weights are a softmax over the chosen experts alone.
        if self.kind.normalises {
            for ((expert, token), weight) in self.visits().zip(&self.weights) {
                d_logits[token * count + expert] -= weight * means[token];
            }
            means.fill(0.0);
        }
        for (token, (d_logits, probabilities)) in
            d_logits.chunks_mut(count).zip(self.probabilities.chunks(count)).enumerate()
        {
            let mut mean = means[token];
            if let Some(Balance { derivatives, multiplicities }) = balance {
                for ((d_logit, probability), derivative) in
                    d_logits.iter_mut().zip(probabilities).zip(derivatives)
                {
                    let term = multiplicities[token] * probability * derivative;
                    *d_logit += term;
                    mean += term;
                }
            }
            for (d_logit, probability) in d_logits.iter_mut().zip(probabilities) {
                *d_logit -= probability * mean;
            }
        }
        d_logits
    }

    /// Adds to `[visits | probabilities]`, with one of each for an expert.
    pub fn add_to_totals(&self, multiplicities: &[f32], totals: &mut [f64]) {
        let (visits, probabilities) = totals.split_at_mut(self.kind.count);
        for (expert, token) in self.visits() {
            visits[expert] += f64::from(multiplicities[token]);
        }
        for (own, multiplicity) in self.probabilities.chunks(self.kind.count).zip(multiplicities) {
            for (sum, probability) in probabilities.iter_mut().zip(own) {
                *sum += f64::from(multiplicity * probability);
            }
        }
    }
}

/// From the totals of `Routing::add_to_totals`: the auxiliary loss, and its derivative for a token's probabilities.
pub(crate) fn auxiliary_loss(totals: &[f64]) -> (f64, Vec<f64>) {
    let (visits, probabilities) = totals.split_at(totals.len() / 2);
    let tokens = probabilities.iter().sum::<f64>().max(1.0);
    let derivatives = Vec::from_iter(visits.iter().map(|own| visits.len() as f64 * own / (tokens * tokens)));
    (derivatives.iter().zip(probabilities).map(|(derivative, sum)| derivative * sum).sum(), derivatives)
}

fn softmax(row: &mut [f32]) {
    let largest = row.iter().copied().fold(f32::NEG_INFINITY, f32::max);
    for value in row.iter_mut() {
        *value = (*value - largest).exp();
    }
    let sum: f32 = row.iter().sum();
    for value in row {
        *value /= sum;
    }
}
