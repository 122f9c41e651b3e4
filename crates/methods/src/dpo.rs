//! Direct preference optimisation (DPO): the Bradley–Terry loss on the reward that a policy implies,
//! β·log(π/π_ref).

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{require, require_not_negative};
use crate::loss::{logistic, sigmoid, squared_error};
use crate::reward_model::agreement;
use crate::{
    Aim, Algorithm, Departure, LanguageModel, Moments, Plan, Policy, Preference, Ranking, Result, Step,
    Target,
};

pub struct Dpo<'a, P> {
    pub policy: &'a mut P,
    pub reference: &'a dyn LanguageModel,
    pub rankings: &'a [Ranking],
    pub held_out: &'a [Ranking],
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
    /// Raises the chosen side above the reference and lowers the rejected side below it, each on its own.
    ApoZero,
}

impl Default for Settings {
    fn default() -> Self {
        Self { beta: 0.1, loss: Loss::Sigmoid { label_smoothing: 0.0 }, sft_weight: 0.0 }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    /// log π_ref of each row's responses, cached by the first step that uses the row.
    pub reference_log_probs: BTreeMap<usize, Vec<f64>>,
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
            .departs_if(self.loss == Loss::Ipo, Departure::Ipo)
            .departs_if(self.loss == Loss::ApoZero, Departure::ApoZero)
            .departs_if(smoothed, Departure::LabelSmoothing)
            .departs_if(self.sft_weight > 0.0, Departure::SftTerm)
    }

    /// A pair's loss, and its derivative with respect to each side's log(π/π_ref).
    fn pair_loss(
        &self,
        preference: Preference,
        [chosen, rejected]: [f64; 2],
        lengths: [f64; 2],
    ) -> (f64, [f64; 2]) {
        let target = preference.target();
        // The sigmoid loss and IPO's are functions of chosen_scale·chosen − rejected_scale·rejected.
        let (loss, [chosen_scale, rejected_scale]) = match self.loss {
            Loss::ApoZero => return self.anchored_loss(target, [chosen, rejected]),
            Loss::Sigmoid { label_smoothing } => {
                let smoothed_target = target + label_smoothing * (1.0 - 2.0 * target);
                (logistic(self.beta * (chosen - rejected), smoothed_target), [self.beta; 2])
            }
            Loss::Ipo => {
                let scales = lengths.map(|length| 1.0 / length.max(1.0));
                let gap = scales[0] * chosen - scales[1] * rejected;
                (squared_error(gap, (target - 0.5) / self.beta), scales)
            }
        };
        (loss.value, [loss.derivative * chosen_scale, -loss.derivative * rejected_scale])
    }

    /// 1 − σ(β·chosen) + σ(β·rejected). A tie counts both ways round, which leaves a constant.
    fn anchored_loss(&self, target: f64, log_ratios: [f64; 2]) -> (f64, [f64; 2]) {
        let direction = 2.0 * target - 1.0;
        let [chosen, rejected] = log_ratios.map(|log_ratio| sigmoid(self.beta * log_ratio));
        let slope = |side: f64| direction * self.beta * side * (1.0 - side);
        (1.0 + direction * (rejected - chosen), [-slope(chosen), slope(rejected)])
    }
}

impl<P: Policy> Algorithm for Dpo<'_, P> {
    type State = State;
    type Model = P;

    fn step(&mut self, state: &mut State, step: &mut Step) -> Result<()> {
        let batch = step.select(self.rankings);
        let reference = self.reference_log_probs(state, step)?;
        let mut batch_loss = BatchLoss::new(self.settings, &batch, step)?;
        self.policy.learn_totals(&Ranking::groups_of(&batch), 1.0, &mut |i, log_probs| {
            batch_loss.add(batch[i], log_probs, &reference[i])
        })?;

        let loss = batch_loss.record(step)?;
        let norm = step.update(self.policy, loss)?;
        step.record("grad_norm", norm);
        step.record_tokens("num_tokens", Ranking::responses_of(&batch))
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        let batch = step.select(self.held_out);
        let policy = total_log_probs(self.policy, &batch)?;
        let reference = total_log_probs(self.reference, &batch)?;
        let mut batch_loss = BatchLoss::new(self.settings, &batch, step)?;
        for (i, ranking) in batch.iter().enumerate() {
            batch_loss.add(ranking, &policy[i], &reference[i]);
        }
        batch_loss.record(step)?;
        Ok(())
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        self.settings.check(plan)
    }

    fn model(&self) -> &P {
        self.policy
    }

    fn rows(&self) -> usize {
        self.rankings.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.rankings[row].distinct_tokens()
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }
}

impl<P> Dpo<'_, P> {
    /// log π_ref of the step's responses. The reference runs only on rows that aren't cached yet.
    fn reference_log_probs(&self, state: &mut State, step: &Step) -> Result<Vec<Vec<f64>>> {
        let cache = &mut state.reference_log_probs;
        let new_rows: Vec<usize> = step.rows.iter().copied().filter(|row| !cache.contains_key(row)).collect();
        let new_rankings: Vec<&Ranking> = new_rows.iter().map(|&row| &self.rankings[row]).collect();
        let log_probs = total_log_probs(self.reference, &new_rankings)?;
        let mut entries: Vec<(usize, Vec<f64>)> = new_rows.into_iter().zip(log_probs).collect();
        // A checkpoint can hold only finite numbers. A row with others gets NaN below, which skips its step.
        entries.retain(|(_, totals)| totals.iter().all(|total| total.is_finite()));
        cache.extend(step.ranks.gather(entries)?.into_iter().flatten());
        let unknown = |row: usize| vec![f64::NAN; self.rankings[row].responses.len()];
        Ok(step.rows.iter().map(|&row| cache.get(&row).cloned().unwrap_or_else(|| unknown(row))).collect())
    }
}

fn total_log_probs(model: &dyn LanguageModel, rankings: &[&Ranking]) -> Result<Vec<Vec<f64>>> {
    Ok(Ranking::regroup(rankings, model.total_log_probs(&Ranking::responses_of(rankings))?))
}

/// A batch's loss and metrics, added up row by row.
struct BatchLoss {
    settings: Settings,
    /// Over all ranks, as is `chosen_token_count`.
    row_count: f64,
    chosen_token_count: f64,
    loss: f64,
    chosen_rewards: Moments,
    rejected_rewards: Moments,
    margins: Moments,
    accuracy: Moments,
}

impl BatchLoss {
    fn new(settings: Settings, batch: &[&Ranking], step: &Step) -> Result<Self> {
        let chosen_tokens = |ranking: &&Ranking| {
            let chosen = ranking.comparisons.iter().map(|comparison| &ranking.responses[comparison.chosen]);
            chosen.map(|response| response.trained_count() as f64).collect::<Moments>().mean()
        };
        Ok(Self {
            settings,
            chosen_token_count: step.sum(batch.iter().map(chosen_tokens).sum())?.max(1.0),
            row_count: step.total(batch.len())?,
            loss: 0.0,
            chosen_rewards: Moments::default(),
            rejected_rewards: Moments::default(),
            margins: Moments::default(),
            accuracy: Moments::default(),
        })
    }

    /// Returns the derivative of the batch's loss with respect to each response's log-probability.
    fn add(&mut self, ranking: &Ranking, policy: &[f64], reference: &[f64]) -> Vec<f64> {
        let log_ratios = Vec::from_iter(policy.iter().zip(reference).map(|(ours, theirs)| ours - theirs));
        let lengths = ranking.lengths();
        let pairs = ranking.comparisons.len() as f64;
        let divisor = self.row_count * pairs;
        let sft_weight = self.settings.sft_weight / (self.chosen_token_count * pairs);

        let mut derivatives = vec![0.0; policy.len()];
        for pair in &ranking.comparisons {
            let log_ratios = pair.sides(&log_ratios);
            let (loss, slopes) = self.settings.pair_loss(pair.preference, log_ratios, pair.sides(&lengths));
            self.loss += loss / divisor - sft_weight * policy[pair.chosen];
            derivatives[pair.chosen] += slopes[0] / divisor - sft_weight;
            derivatives[pair.rejected] += slopes[1] / divisor;

            let [chosen, rejected] = log_ratios.map(|log_ratio| self.settings.beta * log_ratio);
            self.chosen_rewards.add(chosen);
            self.rejected_rewards.add(rejected);
            self.margins.add(chosen - rejected);
            if let Some(correct) = agreement(pair.preference, chosen - rejected) {
                self.accuracy.add(correct);
            }
        }
        derivatives
    }

    /// Records the metrics, and returns the loss over all ranks.
    fn record(self, step: &mut Step) -> Result<f64> {
        step.record_mean("rewards/chosen", self.chosen_rewards)?;
        step.record_mean("rewards/rejected", self.rejected_rewards)?;
        step.record_mean("rewards/margins", self.margins)?;
        step.record_mean("rewards/accuracies", self.accuracy)?;
        let loss = step.sum(self.loss)?;
        step.record("loss", loss);
        Ok(loss)
    }
}
