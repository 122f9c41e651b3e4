//! A Bradley–Terry reward model: P(chosen wins) = σ(r_chosen − r_rejected).

use crate::loss::{Term, logistic, sigmoid};
use crate::statistics::correlation;
use crate::{
    Aim, Algorithm, Moments, Pair, Preference, Purpose, RandomKey, Ranks, Result, Scorer, Sequence, Step,
    Target,
};

/// The scores' mean and standard deviation are measured on this many training pairs, of two responses each.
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
        self.pairs.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.pairs[row].distinct_tokens()
    }

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        let batch = step.select(self.pairs);
        let count = step.total(batch.len())?;
        let mut scores = vec![[0.0; 2]; batch.len()];
        self.scorer.learn_scores(&batch, &mut |index, sides| {
            scores[index] = sides;
            let derivative = pair_loss(batch[index].preference, sides).derivative / count;
            [derivative, -derivative]
        })?;

        let assessment = Assessment::of_pairs(&batch, &scores);
        let loss = step.record_mean("loss", assessment.loss)?;
        let norm = step.update(self.scorer, loss)?;
        step.record("grad_norm", norm);
        step.record_mean("accuracy", assessment.accuracy)?;
        step.record_mean("margin", assessment.margin)?;
        step.record_mean("mean_reward", assessment.scores)?;
        step.record_tokens("num_tokens", batch.iter().flat_map(|pair| pair.sides()))
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        let assessment = assess(self.scorer, &Vec::from_iter(self.held_out), step.ranks)?;
        step.record("loss", assessment.loss.mean());
        step.record("accuracy", assessment.accuracy.mean());
        step.record("margin", assessment.margin.mean());
        step.record("longer_wins_accuracy", assessment.longer_wins.mean());
        step.record("calibration_error", assessment.calibration_error);
        step.record("length_correlation", assessment.length_correlation);
        Ok(())
    }
}

/// A pair's scores and lengths. The chosen side comes first.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scored {
    pub preference: Preference,
    pub scores: [f64; 2],
    pub lengths: [f64; 2],
}

/// How a reward model does on some pairs.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Assessment {
    pub loss: Moments,
    pub accuracy: Moments,
    pub margin: Moments,
    /// The raw scores of both sides.
    pub scores: Moments,
    /// The accuracy of always preferring the longer response: a model must beat this to have learnt more.
    pub longer_wins: Moments,
    /// The mean distance between how sure the model is and how often it is right.
    pub calibration_error: f64,
    /// The correlation between a response's score and its length.
    pub length_correlation: f64,
}

/// Every rank is given all the pairs, and scores its share of them.
pub fn assess(scorer: &impl Scorer, pairs: &[&Pair], ranks: &dyn Ranks) -> Result<Assessment> {
    let places = ranks.share(pairs.iter().map(|pair| pair.distinct_tokens()));
    let sides: Vec<&Sequence> = places.iter().flat_map(|&place| pairs[place].sides()).collect();
    let own = scorer.scores(&sides)?;
    let scores = ranks.reunite(places.into_iter().zip(own.as_chunks().0.iter().copied()).collect())?;
    Ok(Assessment::of_pairs(pairs, &scores))
}

/// Assesses a random sample of the training pairs, to find the mean and standard deviation of the scores.
pub fn assess_sample(
    scorer: &impl Scorer,
    pairs: &[Pair],
    seed: u64,
    ranks: &dyn Ranks,
) -> Result<Assessment> {
    let order = RandomKey::new(seed, Purpose::Evaluation).permutation(pairs.len());
    let sample: Vec<&Pair> = order.iter().take(SAMPLED_PAIRS).map(|&row| &pairs[row]).collect();
    assess(scorer, &sample, ranks)
}

impl Assessment {
    fn of_pairs(pairs: &[&Pair], scores: &[[f64; 2]]) -> Self {
        let mut scored = Vec::with_capacity(pairs.len());
        for (pair, &scores) in pairs.iter().zip(scores) {
            let lengths = pair.sides().map(|side| side.trained_count() as f64);
            scored.push(Scored { preference: pair.preference, scores, lengths });
        }
        Self::of(&scored)
    }

    pub fn of(pairs: &[Scored]) -> Self {
        let margins = || pairs.iter().map(|pair| (pair.preference, pair.scores[0] - pair.scores[1]));
        let by_length: Vec<(f64, f64)> =
            pairs.iter().flat_map(|pair| pair.lengths.into_iter().zip(pair.scores)).collect();
        Self {
            loss: pairs.iter().map(|pair| pair_loss(pair.preference, pair.scores).value).collect(),
            accuracy: margins().filter_map(|(preference, margin)| agreement(preference, margin)).collect(),
            margin: margins().map(|(_, margin)| margin).collect(),
            scores: pairs.iter().flat_map(|pair| pair.scores).collect(),
            longer_wins: pairs
                .iter()
                .filter_map(|pair| agreement(pair.preference, pair.lengths[0] - pair.lengths[1]))
                .collect(),
            calibration_error: calibration_error(margins()),
            length_correlation: correlation(&by_length),
        }
    }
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
