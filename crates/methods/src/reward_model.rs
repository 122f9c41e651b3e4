//! A Bradley–Terry reward model: P(chosen wins) = σ(r_chosen − r_rejected).

use crate::error::require_not_negative;
use crate::loss::{Term, logistic, sigmoid};
use crate::statistics::correlation;
use crate::{
    Aim, Algorithm, Comparison, Departure, Moments, Plan, Preference, Purpose, RandomKey, Ranking, Ranks,
    Result, Scorer, Step, Target,
};

/// The scores' mean and standard deviation are measured on this many training rows.
const SAMPLED_ROWS: usize = 128;
const CALIBRATION_BINS: usize = 5;

pub struct RewardModel<'a, S> {
    pub scorer: &'a mut S,
    pub rankings: &'a [Ranking],
    pub held_out: &'a [Ranking],
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Settings {
    /// The weight of an added (r_chosen + r_rejected)², which holds the scores near zero.
    pub centering: f64,
}

impl Settings {
    pub fn check(&self, plan: &Plan) -> Result<()> {
        plan.check(1)?;
        require_not_negative("[[center_rewards_coefficient]]", self.centering)
    }

    pub fn aim(&self) -> Aim {
        Aim::at(Target::Preferences).departs_if(self.centering > 0.0, Departure::Centering)
    }

    /// The derivative of a row's share of the loss with respect to each of its scores.
    fn derivatives(&self, comparisons: &[Comparison], scores: &[f64], rows: f64) -> Vec<f64> {
        let divisor = rows * comparisons.len() as f64;
        let mut derivatives = vec![0.0; scores.len()];
        for pair in comparisons {
            let [chosen, rejected] = pair.sides(scores);
            let apart = pair_loss(pair.preference, [chosen, rejected]).derivative;
            let together = 2.0 * self.centering * (chosen + rejected);
            derivatives[pair.chosen] += (together + apart) / divisor;
            derivatives[pair.rejected] += (together - apart) / divisor;
        }
        derivatives
    }

    fn record_loss(&self, loss: Moments, squared_sum: Moments, step: &mut Step) -> f64 {
        let loss = loss.mean() + self.centering * squared_sum.mean();
        step.record("loss", loss);
        loss
    }
}

fn pair_loss(preference: Preference, [chosen, rejected]: [f64; 2]) -> Term {
    logistic(chosen - rejected - preference.margin(), preference.target())
}

/// 1 if `margin` puts the chosen side ahead, 0 if behind, and ½ if equal. A tie has no right answer.
pub(crate) fn agreement(preference: Preference, margin: f64) -> Option<f64> {
    (preference != Preference::Tie).then_some(if margin == 0.0 { 0.5 } else { f64::from(margin > 0.0) })
}

impl<S: Scorer> Algorithm for RewardModel<'_, S> {
    type State = ();
    type Model = S;

    fn model(&self) -> &S {
        self.scorer
    }

    fn rows(&self) -> usize {
        self.rankings.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.rankings[row].distinct_tokens()
    }

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        let batch = step.select(self.rankings);
        let count = step.total(batch.len())?;
        let settings = self.settings;
        let mut scores = vec![Vec::new(); batch.len()];
        self.scorer.learn_scores(&Ranking::groups_of(&batch), &mut |index, own| {
            scores[index] = own.to_vec();
            settings.derivatives(&batch[index].comparisons, own, count)
        })?;

        let assessment = Assessment::of_rankings(&batch, scores);
        let loss = assessment.loss.across_ranks(step.ranks)?;
        let loss = settings.record_loss(loss, assessment.squared_sum.across_ranks(step.ranks)?, step);
        let norm = step.update(self.scorer, loss)?;
        step.record("grad_norm", norm);
        step.record_mean("accuracy", assessment.accuracy)?;
        step.record_mean("margin", assessment.margin)?;
        step.record_mean("mean_reward", assessment.scores)?;
        step.record_tokens("num_tokens", Ranking::responses_of(&batch))
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        let assessment = assess(self.scorer, &Vec::from_iter(self.held_out), step.ranks)?;
        self.settings.record_loss(assessment.loss, assessment.squared_sum, step);
        step.record("accuracy", assessment.accuracy.mean());
        step.record("margin", assessment.margin.mean());
        step.record("longer_wins_accuracy", assessment.longer_wins.mean());
        step.record("calibration_error", assessment.calibration_error);
        step.record("length_correlation", assessment.length_correlation);
        Ok(())
    }
}

/// A row's comparisons, and the score and length of each of its responses.
#[derive(Clone, Debug, PartialEq)]
pub struct Scored {
    pub comparisons: Vec<Comparison>,
    pub scores: Vec<f64>,
    pub lengths: Vec<f64>,
}

/// How a reward model does on some rows. The first five figures have a value for each row: its pairs' mean.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assessment {
    pub loss: Moments,
    pub accuracy: Moments,
    pub margin: Moments,
    /// (r_chosen + r_rejected)².
    pub squared_sum: Moments,
    /// The accuracy of always preferring the longer response: a model must beat this to have learnt more.
    pub longer_wins: Moments,
    /// The raw scores of all responses.
    pub scores: Moments,
    /// The mean distance between how sure the model is and how often it is right.
    pub calibration_error: f64,
    /// The correlation between a response's score and its length.
    pub length_correlation: f64,
}

/// Every rank is given all the rows, and scores its share of them.
pub fn assess(scorer: &impl Scorer, rankings: &[&Ranking], ranks: &dyn Ranks) -> Result<Assessment> {
    let places = ranks.share(rankings.iter().map(|ranking| ranking.distinct_tokens()));
    let own = Vec::from_iter(places.iter().map(|&place| rankings[place]));
    let scores = Ranking::regroup(&own, scorer.scores(&Ranking::responses_of(&own))?);
    Ok(Assessment::of_rankings(rankings, ranks.reunite(places.into_iter().zip(scores).collect())?))
}

/// Assesses a random sample of the training rows, to find the mean and standard deviation of the scores.
pub fn assess_sample(
    scorer: &impl Scorer,
    rankings: &[Ranking],
    seed: u64,
    ranks: &dyn Ranks,
) -> Result<Assessment> {
    let order = RandomKey::new(seed, Purpose::Evaluation).permutation(rankings.len());
    let sample: Vec<&Ranking> = order.iter().take(SAMPLED_ROWS).map(|&row| &rankings[row]).collect();
    assess(scorer, &sample, ranks)
}

impl Assessment {
    pub fn of_rankings(rankings: &[&Ranking], scores: Vec<Vec<f64>>) -> Self {
        let scored = |(ranking, scores): (&&Ranking, _)| Scored {
            comparisons: ranking.comparisons.clone(),
            scores,
            lengths: ranking.lengths(),
        };
        Self::of(&Vec::from_iter(rankings.iter().zip(scores).map(scored)))
    }

    pub fn of(rows: &[Scored]) -> Self {
        let by_length: Vec<(f64, f64)> =
            rows.iter().flat_map(|row| row.lengths.iter().copied().zip(row.scores.iter().copied())).collect();
        let margins = rows.iter().flat_map(|row| {
            row.comparisons.iter().map(|&pair| (pair.preference, difference(pair, &row.scores)))
        });
        Self {
            loss: row_means(rows, |row, pair| {
                Some(pair_loss(pair.preference, pair.sides(&row.scores)).value)
            }),
            accuracy: row_means(rows, |row, pair| agreement(pair.preference, difference(pair, &row.scores))),
            margin: row_means(rows, |row, pair| Some(difference(pair, &row.scores))),
            squared_sum: row_means(rows, |row, pair| {
                Some(pair.sides(&row.scores).iter().sum::<f64>().powi(2))
            }),
            longer_wins: row_means(rows, |row, pair| {
                agreement(pair.preference, difference(pair, &row.lengths))
            }),
            scores: rows.iter().flat_map(|row| row.scores.iter().copied()).collect(),
            calibration_error: calibration_error(margins),
            length_correlation: correlation(&by_length),
        }
    }
}

fn difference(pair: Comparison, values: &[f64]) -> f64 {
    values[pair.chosen] - values[pair.rejected]
}

/// A row's pairs aren't independent, so each row counts once. A row whose pairs have no figure is left out.
fn row_means(rows: &[Scored], figure: impl Fn(&Scored, Comparison) -> Option<f64>) -> Moments {
    let of_row = |row: &Scored| row.comparisons.iter().filter_map(|&pair| figure(row, pair)).collect();
    rows.iter().map(of_row).filter(|pairs: &Moments| pairs.count() > 0.0).map(|pairs| pairs.mean()).collect()
}

/// The expected calibration error, over equal bins of confidence from ½ to 1.
fn calibration_error(margins: impl Iterator<Item = (Preference, f64)>) -> f64 {
    let mut overconfidence = [0.0; CALIBRATION_BINS];
    let mut count = 0.0_f64;
    for (preference, margin) in margins {
        let confidence = sigmoid(margin.abs());
        let bin = ((2.0 * confidence - 1.0) * CALIBRATION_BINS as f64) as usize;
        overconfidence[bin.min(CALIBRATION_BINS - 1)] +=
            confidence - agreement(preference, margin).unwrap_or(0.5);
        count += 1.0;
    }
    overconfidence.iter().map(|gap: &f64| gap.abs()).sum::<f64>() / count.max(1.0)
}
