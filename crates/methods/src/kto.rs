//! Kahneman–Tversky optimisation (KTO), from single responses that are marked good or bad.
//!
//! A good response's log(π/π_ref) is pushed above a reference point, and a bad one's below it. That point is an
//! estimate of the KL, from each of the batch's prompts with the response of the row before it.

use crate::error::{require, require_positive};
use crate::loss::{Term, sigmoid};
use crate::{
    Aim, Algorithm, Departure, LanguageModel, Moments, Plan, Policy, Rated, Result, Sequence, Step, Target,
};

pub struct Kto<'a, P> {
    pub policy: &'a mut P,
    pub reference: &'a dyn LanguageModel,
    pub rows: &'a [Rated],
    pub held_out: &'a [Rated],
    /// A prompt with another row's response is cut to this many tokens.
    pub max_length: usize,
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub beta: f64,
    pub desirable_weight: f64,
    pub undesirable_weight: f64,
    pub reference_point: ReferencePoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReferencePoint {
    Kl,
    /// APO-zero's, for unpaired rows.
    Zero,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            beta: 0.1,
            desirable_weight: 1.0,
            undesirable_weight: 1.0,
            reference_point: ReferencePoint::Kl,
        }
    }
}

impl Settings {
    pub fn check(&self, plan: &Plan) -> Result<()> {
        plan.check(1)?;
        require_positive("[[beta]]", self.beta)?;
        require_positive("[[desirable_weight]]", self.desirable_weight)?;
        require_positive("[[undesirable_weight]]", self.undesirable_weight)?;
        require(
            plan.batch_size > 1 || self.reference_point == ReferencePoint::Zero,
            "a step has one row, and KTO estimates the KL from the responses of the step's other rows",
            "raise [[per_device_train_batch_size]]",
        )
    }

    pub fn aim(&self) -> Aim {
        Aim::at(Target::Optimum { beta: self.beta }).departs_if(true, Departure::Kto)
    }

    /// 1 − σ(±β·gain), where the gain is the response's log(π/π_ref) less the reference point.
    fn loss(&self, is_desirable: bool, gain: f64) -> Term {
        let (weight, slope) = if is_desirable {
            (self.desirable_weight, self.beta)
        } else {
            (self.undesirable_weight, -self.beta)
        };
        let utility = sigmoid(slope * gain);
        Term { value: weight * (1.0 - utility), derivative: -weight * slope * utility * (1.0 - utility) }
    }
}

impl<P: Policy> Algorithm for Kto<'_, P> {
    type State = ();
    type Model = P;

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        let batch = step.select(self.rows);
        let mut batch_loss = self.batch_loss(self.rows, step)?;
        let groups = Vec::from_iter(batch.iter().map(|row| std::slice::from_ref(&row.sequence)));
        self.policy
            .learn_totals(&groups, 1.0, &mut |i, totals| vec![batch_loss.add(i, batch[i], totals[0])])?;

        let loss = batch_loss.record(step)?;
        let norm = step.update(self.policy, loss)?;
        step.record("grad_norm", norm);
        step.record_tokens("num_tokens", sequences(&batch))
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        let batch = step.select(self.held_out);
        let mut batch_loss = self.batch_loss(self.held_out, step)?;
        for (i, log_prob) in self.policy.total_log_probs(&sequences(&batch))?.into_iter().enumerate() {
            batch_loss.add(i, batch[i], log_prob);
        }
        batch_loss.record(step).map(drop)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        self.settings.check(plan)
    }

    fn model(&self) -> &P {
        self.policy
    }

    fn rows(&self) -> usize {
        self.rows.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.rows[row].sequence.tokens().len()
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }
}

impl<P: Policy> Kto<'_, P> {
    /// For the step's rows of `data`.
    fn batch_loss(&self, data: &[Rated], step: &mut Step) -> Result<BatchLoss> {
        let reference_point = match self.settings.reference_point {
            ReferencePoint::Kl => self.estimate_kl(data, step)?,
            ReferencePoint::Zero => 0.0,
        };
        Ok(BatchLoss {
            settings: self.settings,
            reference_point,
            reference_log_probs: self.reference.total_log_probs(&sequences(&step.select(data)))?,
            row_count: step.total(step.rows.len())?,
            loss: 0.0,
            desirable_rewards: Moments::default(),
            undesirable_rewards: Moments::default(),
        })
    }

    /// The rows' own responses would not do, since training moves just those.
    fn estimate_kl(&self, data: &[Rated], step: &mut Step) -> Result<f64> {
        let own = Vec::from_iter(step.places.iter().copied().zip(step.rows.iter().copied()));
        let all_rows = step.ranks.reunite(own.clone())?;
        let mismatched = Vec::from_iter(own.into_iter().map(|(place, row)| {
            let row_before = all_rows[(place + all_rows.len() - 1) % all_rows.len()];
            data[row_before].sequence.after_prompt_of(&data[row].sequence).truncated(self.max_length)
        }));
        let mismatched = Vec::from_iter(&mismatched);
        let policy = self.policy.total_log_probs(&mismatched)?;
        let reference = self.reference.total_log_probs(&mismatched)?;
        let log_ratios: Moments = policy.iter().zip(reference).map(|(ours, theirs)| ours - theirs).collect();
        let kl = log_ratios.across_ranks(step.ranks)?.mean().clamp(0.0, f64::INFINITY);
        step.record("kl", kl);
        Ok(kl)
    }
}

fn sequences<'a>(rows: &[&'a Rated]) -> Vec<&'a Sequence> {
    rows.iter().map(|row| &row.sequence).collect()
}

/// A batch's loss and metrics, added up row by row.
struct BatchLoss {
    settings: Settings,
    reference_point: f64,
    reference_log_probs: Vec<f64>,
    /// Over all ranks.
    row_count: f64,
    loss: f64,
    desirable_rewards: Moments,
    undesirable_rewards: Moments,
}

impl BatchLoss {
    /// Returns the derivative of the batch's loss with respect to the row's log-probability.
    fn add(&mut self, index: usize, row: &Rated, log_prob: f64) -> f64 {
        let log_ratio = log_prob - self.reference_log_probs[index];
        let rewards =
            if row.is_desirable { &mut self.desirable_rewards } else { &mut self.undesirable_rewards };
        rewards.add(self.settings.beta * log_ratio);
        let loss = self.settings.loss(row.is_desirable, log_ratio - self.reference_point);
        self.loss += loss.value / self.row_count;
        loss.derivative / self.row_count
    }

    /// Records the metrics under TRL's names, and returns the loss over all ranks.
    fn record(self, step: &mut Step) -> Result<f64> {
        let chosen = self.desirable_rewards.across_ranks(step.ranks)?;
        let rejected = self.undesirable_rewards.across_ranks(step.ranks)?;
        // A batch may have rows of one kind only.
        for (name, rewards) in [("rewards/chosen", chosen), ("rewards/rejected", rejected)] {
            if rewards.count() > 0.0 {
                step.record(name, rewards.mean());
            }
        }
        if chosen.count() > 0.0 && rejected.count() > 0.0 {
            step.record("rewards/margins", chosen.mean() - rejected.mean());
        }
        let loss = step.sum(self.loss)?;
        step.record("loss", loss);
        Ok(loss)
    }
}
