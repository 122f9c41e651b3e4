//! A Bradley–Terry reward model: P(chosen wins) = σ(r_chosen − r_rejected).

use crate::loss::{Term, logistic, sigmoid};
use crate::statistics::correlation;
use crate::{
    Aim, Method, Moments, Pair, Preference, Purpose, RandomKey, Ranks, Result, Scorer, Sequence, Step, Target,
};

/// The scores' mean and spread are taken on this many training pairs, of two responses each.
const SAMPLED_PAIRS: usize = 128;
const CALIBRATION_BINS: usize = 5;

pub struct RewardModel<'a, S> {
    pub scorer: &'a mut S,
    pub pairs: &'a [Pair],
    pub held_out: &'a [Pair],
}

pub fn aim() -> Aim {
    Aim::at(Target::Preferences)
}

fn pair_loss(pair: &Pair, [chosen, rejected]: [f64; 2]) -> Term {
    logistic(chosen - rejected - pair.preference.margin(), pair.preference.target())
}

/// 1 if `lead` puts the chosen side ahead, 0 if behind, and ½ if level. A tie has no right answer.
pub(crate) fn agreement(pair: &Pair, lead: f64) -> Option<f64> {
    (pair.preference != Preference::Tie).then_some(if lead == 0.0 { 0.5 } else { f64::from(lead > 0.0) })
}

impl<S: Scorer> Method for RewardModel<'_, S> {
    type State = ();
    type Model = S;

    fn model(&self) -> &S {
        self.scorer
    }

    fn rows(&self) -> usize {
        self.pairs.len()
    }

    fn cost(&self, row: usize) -> usize {
        self.pairs[row].distinct_tokens()
    }

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        let batch = step.select(self.pairs);
        let count = step.total(batch.len())?;
        let mut scores = vec![[0.0; 2]; batch.len()];
        self.scorer.learn_scores(&batch, &mut |index, sides| {
            scores[index] = sides;
            let derivative = pair_loss(batch[index], sides).derivative / count;
            [derivative, -derivative]
        })?;

        let seen = Assessment::of(&batch, &scores);
        let loss = step.record_mean("loss", seen.loss)?;
        let norm = step.update(self.scorer, loss)?;
        step.record("grad_norm", norm);
        step.record_mean("accuracy", seen.accuracy)?;
        step.record_mean("margin", seen.margin)?;
        step.record_mean("mean_reward", seen.scores)?;
        step.record_tokens("num_tokens", batch.iter().flat_map(|pair| pair.sides()))
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        let seen = assess(self.scorer, &Vec::from_iter(self.held_out), step.ranks)?;
        step.record("eval_loss", seen.loss.mean());
        step.record("eval_accuracy", seen.accuracy.mean());
        step.record("eval_margin", seen.margin.mean());
        step.record("eval_longer_wins_accuracy", seen.longer_wins.mean());
        step.record("eval_calibration_error", seen.calibration_error);
        step.record("eval_length_correlation", seen.length_correlation);
        Ok(())
    }
}

/// How a reward model does on some pairs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assessment {
    pub loss: Moments,
    pub accuracy: Moments,
    pub margin: Moments,
    /// Of both sides' raw scores.
    pub scores: Moments,
    /// The accuracy of always preferring the longer response: a model must beat this to have learnt more.
    pub longer_wins: Moments,
    /// The mean distance between how sure the model is and how often it is right.
    pub calibration_error: f64,
    /// Between a response's score and its number of tokens.
    pub length_correlation: f64,
}

/// Every rank is given all the pairs, and scores its share of them.
pub fn assess(scorer: &impl Scorer, pairs: &[&Pair], ranks: &dyn Ranks) -> Result<Assessment> {
    let places = ranks.share(pairs.iter().map(|pair| pair.distinct_tokens()));
    let sides: Vec<&Sequence> = places.iter().flat_map(|&place| pairs[place].sides()).collect();
    let own = scorer.scores(&sides)?;
    let scores = ranks.reunite(places.into_iter().zip(own.as_chunks().0.iter().copied()).collect())?;
    Ok(Assessment::of(pairs, &scores))
}

/// The assessment on a sample of the training pairs, whose `scores` say where the model's zero lies.
pub fn assess_sample(scorer: &impl Scorer, pairs: &[Pair], seed: u64, ranks: &dyn Ranks) -> Result<Assessment> {
    let order = RandomKey::new(seed, Purpose::Evaluation).permutation(pairs.len());
    assess(scorer, &order.iter().take(SAMPLED_PAIRS).map(|&row| &pairs[row]).collect::<Vec<_>>(), ranks)
}

impl Assessment {
    fn of(pairs: &[&Pair], scores: &[[f64; 2]]) -> Self {
        let scored = || pairs.iter().zip(scores).map(|(&pair, &sides)| (pair, sides));
        let leads = || scored().map(|(pair, [chosen, rejected])| (pair, chosen - rejected));
        let length = |side: &Sequence| side.trained_count() as f64;
        let by_length: Vec<(f64, f64)> =
            scored().flat_map(|(pair, sides)| pair.sides().map(length).into_iter().zip(sides)).collect();
        Self {
            loss: scored().map(|(pair, sides)| pair_loss(pair, sides).value).collect(),
            accuracy: leads().filter_map(|(pair, lead)| agreement(pair, lead)).collect(),
            margin: leads().map(|(_, lead)| lead).collect(),
            scores: scores.iter().flatten().copied().collect(),
            longer_wins: pairs
                .iter()
                .filter_map(|pair| agreement(pair, length(&pair.chosen) - length(&pair.rejected)))
                .collect(),
            calibration_error: calibration_error(leads()),
            length_correlation: correlation(&by_length),
        }
    }
}

/// The expected calibration error, over equal bins of confidence from ½ to 1.
fn calibration_error<'a>(leads: impl Iterator<Item = (&'a Pair, f64)>) -> f64 {
    let (mut overconfidence, mut count) = ([0.0; CALIBRATION_BINS], 0.0_f64);
    for (pair, lead) in leads {
        let confidence = sigmoid(lead.abs());
        let bin = ((2.0 * confidence - 1.0) * CALIBRATION_BINS as f64) as usize;
        overconfidence[bin.min(CALIBRATION_BINS - 1)] += confidence - agreement(pair, lead).unwrap_or(0.5);
        count += 1.0;
    }
    overconfidence.iter().map(|gap: &f64| gap.abs()).sum::<f64>() / count.max(1.0)
}
