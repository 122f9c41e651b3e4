//! Direct preference optimisation: Bradley–Terry on the reward that a policy implies, β·log(π/π_ref).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{require, require_not_negative};
use crate::loss::{Term, logistic, squared_error};
use crate::reward_model::agreement;
use crate::{
    Aim, Algorithm, Departure, LanguageModel, Moments, Pair, Plan, Policy, Result, Sequence, Step, Target,
};

pub struct Dpo<'a, P> {
    pub policy: &'a mut P,
    pub reference: &'a dyn LanguageModel,
    pub pairs: &'a [Pair],
    pub held_out: &'a [Pair],
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub beta: f64,
    pub loss: Loss,
    /// The weight of the next-token loss on chosen responses.
    pub sft_weight: f64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// `label_smoothing` is the share of labels taken to be flipped.
    Sigmoid { label_smoothing: f64 },
    /// Pulls the gap between the sides' log-ratios per token to 1/(2β).
    Ipo,
}

impl Default for Settings {
    fn default() -> Self {
        Self { beta: 0.1, loss: Loss::Sigmoid { label_smoothing: 0.0 }, sft_weight: 0.0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// log π_ref of both sides, by row, from the step that first used the row.
    pub reference_log_probs: BTreeMap<usize, [f64; 2]>,
}

impl Settings {
    pub fn check(&self, plan: &Plan) -> Result<()> {
        plan.check(1)?;
        require(
            self.beta > 0.0 && self.beta.is_finite(),
            format!("[[beta]] is {}, and DPO's target is π_ref·exp(r/β)", self.beta),
            "give a β above 0; 0.1 is usual",
        )?;
        if let Loss::Sigmoid { label_smoothing } = self.loss {
            require(
                (0.0..0.5).contains(&label_smoothing),
                format!("[[label_smoothing]] is {label_smoothing}"),
                "give the share of labels that are wrong, from 0 to below 0.5",
            )?;
        }
        require_not_negative("[[sft_weight]]", self.sft_weight)
    }

    pub fn aim(&self) -> Aim {
        let smoothed = matches!(self.loss, Loss::Sigmoid { label_smoothing } if label_smoothing > 0.0);
        Aim::at(Target::Optimum { beta: self.beta })
            .unless(self.loss == Loss::Ipo, Departure::Ipo)
            .unless(smoothed, Departure::LabelSmoothing)
            .unless(self.sft_weight > 0.0, Departure::SftTerm)
    }

    /// A pair's loss, and its derivative with respect to each side's log(π/π_ref).
    fn pair_loss(&self, pair: &Pair, [chosen, rejected]: [f64; 2]) -> (f64, [f64; 2]) {
        let target = pair.preference.target();
        let both = |term: Term, scales: [f64; 2]| {
            (term.value, [term.derivative * scales[0], -term.derivative * scales[1]])
        };
        match self.loss {
            Loss::Sigmoid { label_smoothing } => {
                let smoothed = target + label_smoothing * (1.0 - 2.0 * target);
                both(logistic(self.beta * (chosen - rejected), smoothed), [self.beta; 2])
            }
            Loss::Ipo => {
                let scales = pair.sides().map(|side| 1.0 / side.trained_count().max(1) as f64);
                both(
                    squared_error(scales[0] * chosen - scales[1] * rejected, (target - 0.5) / self.beta),
                    scales,
                )
            }
        }
    }
}

impl<P: Policy> Algorithm for Dpo<'_, P> {
    type State = State;
    type Model = P;

    fn step(&mut self, state: &mut State, step: &mut Step) -> Result<()> {
        let batch = step.select(self.pairs);
        let reference = self.reference_log_probs(state, step)?;
        let mut tally = Tally::new(self.settings, &batch, step)?;
        self.policy.learn_pairs(&batch, &mut |i, log_probs| tally.add(batch[i], log_probs, reference[i]))?;

        let loss = tally.record(step)?;
        let norm = step.update(self.policy, loss)?;
        step.record("grad_norm", norm);
        step.record_tokens("num_tokens", batch.iter().flat_map(|pair| pair.sides()))
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        let batch = step.select(self.held_out);
        let (policy, reference) =
            (total_log_probs(self.policy, &batch)?, total_log_probs(self.reference, &batch)?);
        let mut tally = Tally::new(self.settings, &batch, step)?;
        for (i, pair) in batch.iter().enumerate() {
            tally.add(pair, policy[i], reference[i]);
        }
        tally.record(step).map(drop)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        self.settings.check(plan)
    }

    fn model(&self) -> &P {
        self.policy
    }

    fn rows(&self) -> usize {
        self.pairs.len()
    }

    fn cost(&self, row: usize) -> usize {
        self.pairs[row].distinct_tokens()
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }
}

impl<P> Dpo<'_, P> {
    fn reference_log_probs(&self, state: &mut State, step: &Step) -> Result<Vec<[f64; 2]>> {
        let known = &mut state.reference_log_probs;
        let new: Vec<usize> = step.rows.iter().copied().filter(|row| !known.contains_key(row)).collect();
        let pairs: Vec<&Pair> = new.iter().map(|&row| &self.pairs[row]).collect();
        let mut found: Vec<_> = new.into_iter().zip(total_log_probs(self.reference, &pairs)?).collect();
        // A checkpoint holds only finite numbers. Such a row's step is skipped either way.
        found.retain(|(_, sides)| sides.iter().all(|side| side.is_finite()));
        known.extend(step.ranks.gather(found)?.into_iter().flatten());
        Ok(step.rows.iter().map(|row| known.get(row).copied().unwrap_or([f64::NAN; 2])).collect())
    }
}

fn total_log_probs(model: &dyn LanguageModel, pairs: &[&Pair]) -> Result<Vec<[f64; 2]>> {
    let sides: Vec<&Sequence> = pairs.iter().flat_map(|pair| pair.sides()).collect();
    let totals: Vec<f64> = model.log_probs(&sides, 1.0)?.iter().map(|tokens| tokens.iter().sum()).collect();
    Ok(totals.as_chunks().0.to_vec())
}

/// The names of `Tally::means`.
const MEANS: [&str; 4] = ["rewards/chosen", "rewards/rejected", "rewards/margins", "rewards/accuracies"];

/// A batch's loss, added up pair by pair.
struct Tally {
    settings: Settings,
    pairs: f64,
    chosen_tokens: f64,
    loss: f64,
    means: [Moments; 4],
}

impl Tally {
    fn new(settings: Settings, batch: &[&Pair], step: &Step) -> Result<Self> {
        let chosen_tokens = step.total(batch.iter().map(|pair| pair.chosen.trained_count()).sum())?.max(1.0);
        Ok(Self {
            settings,
            pairs: step.total(batch.len())?,
            chosen_tokens,
            loss: 0.0,
            means: Default::default(),
        })
    }

    /// Returns the derivatives of the batch's loss with respect to the pair's two log-probabilities.
    fn add(&mut self, pair: &Pair, policy: [f64; 2], reference: [f64; 2]) -> [f64; 2] {
        let log_ratios = [policy[0] - reference[0], policy[1] - reference[1]];
        let (loss, derivatives) = self.settings.pair_loss(pair, log_ratios);
        let sft = self.settings.sft_weight / self.chosen_tokens;
        self.loss += loss / self.pairs - sft * policy[0];

        let [chosen, rejected] = log_ratios.map(|log_ratio| self.settings.beta * log_ratio);
        let seen = [
            Some(chosen),
            Some(rejected),
            Some(chosen - rejected),
            agreement(pair.preference, chosen - rejected),
        ];
        for (mean, value) in self.means.iter_mut().zip(seen) {
            value.into_iter().for_each(|value| mean.add(value));
        }
        [derivatives[0] / self.pairs - sft, derivatives[1] / self.pairs]
    }

    fn record(self, step: &mut Step) -> Result<f64> {
        for (name, mean) in MEANS.into_iter().zip(self.means) {
            step.record_mean(name, mean)?;
        }
        let loss = step.sum(self.loss)?;
        step.record("loss", loss);
        Ok(loss)
    }
}
