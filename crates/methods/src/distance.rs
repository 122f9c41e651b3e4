//! KL(π ‖ π*) = log Z − J/β for a bounded reward, with a two-sided interval.
//!
//! Each prompt has a Z of its own, E_ref[exp(r/β)]. It is estimated from the samples of both π_ref and π, by
//! multiple importance sampling with the balance heuristic, so π's samples find rewards that π_ref's seldom do.
//!
//! The interval comes from a Bayesian bootstrap within each prompt. A bootstrap knows only the responses that it has
//! seen, so each end adds an *unseen* response whose reward is at the least favourable bound. For one prompt and a
//! 0/1 reward, that gives the Clopper–Pearson interval of the chance of the reward.

use rand::RngExt;
use rand_distr::{Exp1, Gamma};

use crate::loss::sigmoid;
use crate::{Moments, Purpose, RandomKey, Sample, t_quantile};

const RESAMPLES: usize = 1000;
/// The frontier takes a bootstrap for each of many values of β, and is only drawn.
const FRONTIER_RESAMPLES: usize = 200;
/// The chance that an interval misses on one side.
const TAIL: f64 = 0.025;

/// No reward lies outside these, and `min` is below `max`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RewardBounds {
    pub min: f64,
    pub max: f64,
}

impl RewardBounds {
    pub fn range(self) -> f64 {
        self.max - self.min
    }

    /// Allows for the rounding of a weighted sum.
    pub fn contains(self, reward: f64) -> bool {
        let rounding = 1e-9 * self.range();
        (self.min - rounding..=self.max + rounding).contains(&reward)
    }
}

/// A response, as both models and the reward see it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ScoredResponse {
    pub reward: f64,
    /// log π − log π_ref
    pub log_ratio: f64,
}

impl From<&Sample> for ScoredResponse {
    fn from(sample: &Sample) -> Self {
        Self { reward: sample.reward.unwrap_or(0.0), log_ratio: sample.kl }
    }
}

/// A response of each model to one prompt. They may have been drawn with the same random numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PairedSample {
    pub policy: ScoredResponse,
    pub reference: ScoredResponse,
}

/// A value with its 95% confidence interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

/// Estimates means over the given prompts. The intervals say nothing about other prompts.
pub struct DistanceEstimator<'a> {
    /// `group` for each prompt, for at least one prompt.
    pub samples: &'a [PairedSample],
    /// At least 2.
    pub group: usize,
    pub bounds: RewardBounds,
    pub seed: u64,
}

impl DistanceEstimator<'_> {
    /// KL(π ‖ π*), in nats per response.
    pub fn of_policy(&self, beta: f64) -> Estimate {
        self.of_model(&Vec::from_iter(self.samples.iter().map(|sample| sample.policy)), beta)
    }

    /// The most reward that each amount of KL can buy.
    pub fn frontier(&self) -> Frontier {
        let log_partition = |half_octaves: i32| {
            let beta = self.bounds.range() * 2_f64.powf(f64::from(half_octaves) / 2.0);
            let partition = Partition::new(self, beta);
            let draws = partition.bootstrap(FRONTIER_RESAMPLES, |_| [0.0; 2]);
            (beta, self.estimate(partition.posterior_mean_log(FRONTIER_RESAMPLES), draws))
        };
        Frontier { log_partitions: (-14..=12).map(log_partition).collect(), bounds: self.bounds }
    }

    /// The distance of any model, from its own responses, which are in the order of `self.samples`.
    pub fn of_model(&self, own: &[ScoredResponse], beta: f64) -> Estimate {
        let objectives =
            Vec::from_iter(own.iter().map(|response| response.reward / beta - response.log_ratio));
        let mean_reward = own.iter().map(|response| response.reward).collect::<Moments>().mean();
        let minus_objective = |weights: &Weights| {
            let by_prompt = objectives.chunks(self.group).zip(weights.seen.chunks(self.group));
            let means = by_prompt.map(|(values, weights)| dot(values, weights) / weights.iter().sum::<f64>());
            let objective = means.collect::<Moments>().mean();
            let unseen_share = weights.unseen_overall / (weights.unseen_overall + own.len() as f64);
            [self.bounds.max, self.bounds.min]
                .map(|unseen_reward| -objective - unseen_share * (unseen_reward - mean_reward) / beta)
        };
        let partition = Partition::new(self, beta);
        let objective = objectives.iter().copied().collect::<Moments>().mean();
        let value = partition.posterior_mean_log(RESAMPLES) - objective;
        let Estimate { value, low, high } =
            self.estimate(value, partition.bootstrap(RESAMPLES, minus_objective));
        Estimate { value: value.max(0.0), low: low.max(0.0), high: high.max(0.0) }
    }

    fn estimate(&self, value: f64, draws: Draws) -> Estimate {
        let low = self.quantile(draws.low, TAIL);
        let high_by_prompt = self.quantile(draws.high_by_prompt, 1.0 - TAIL);
        let high = high_by_prompt.min(self.quantile(draws.high_pooled, 1.0 - TAIL)).max(low);
        Estimate { value: value.max(low).min(high), low, high }
    }

    /// A bootstrap of few samples is too narrow, so it is widened to match Student's t.
    fn quantile(&self, mut draws: Vec<f64>, level: f64) -> f64 {
        let group = self.group as f64;
        let degrees_of_freedom = self.samples.len() as f64 * (1.0 - 1.0 / group);
        let t_over_normal =
            t_quantile(1.0 - TAIL, degrees_of_freedom).map_or(1.0, |quantile| quantile / 1.96);
        let widening = t_over_normal * ((group + 1.0) / (group - 1.0)).sqrt();
        draws.sort_by(f64::total_cmp);
        let at = |level: f64| draws[(level * (draws.len() - 1) as f64).round() as usize];
        at(0.5) + widening * (at(level) - at(0.5))
    }
}

/// The best mean reward of any policy, as a function of its mean KL from the reference.
pub struct Frontier {
    /// The mean of log Z, for values of β that span the frontier.
    log_partitions: Vec<(f64, Estimate)>,
    bounds: RewardBounds,
}

impl Frontier {
    /// Every policy has reward ≤ β·(KL + log Z) for every β, and the optimum for a β has equality.
    pub fn best_reward(&self, kl: f64) -> Estimate {
        let tightest = |part: fn(&Estimate) -> f64| {
            let limits = self.log_partitions.iter().map(|(beta, log_z)| beta * (kl.max(0.0) + part(log_z)));
            limits.fold(self.bounds.max, f64::min).max(self.bounds.min)
        };
        Estimate {
            value: tightest(|log_z| log_z.value),
            low: tightest(|log_z| log_z.low),
            high: tightest(|log_z| log_z.high),
        }
    }
}

/// What the samples say about each prompt's Z, at one β.
///
/// It works with the *chance* p, which goes from 0 to 1 as Z goes from its least to its greatest possible value. For
/// a 0/1 reward, p is the chance that π_ref earns it.
struct Partition<'a> {
    estimator: &'a DistanceEstimator<'a>,
    beta: f64,
    /// The least possible Z over the greatest.
    floor: f64,
    /// Each pair's unbiased estimate of its prompt's p.
    chances: Vec<f64>,
    /// For each prompt, what a pair would estimate if its reference's response had the best reward and π never
    /// gave that response.
    unseen_chances: Vec<f64>,
}

/// One resample's weights, each from an exponential distribution.
struct Weights {
    seen: Vec<f64>,
    /// Of a single unseen response among all the prompts.
    unseen_overall: f64,
}

/// Resamples of the mean of log Z that err on one side.
#[derive(Default)]
struct Draws {
    /// The log of a mean of few samples errs low as it is, so one prompt alone gets an unseen response.
    low: Vec<f64>,
    /// Every prompt gets an unseen response. This is tight where each has earned the reward a few times.
    high_by_prompt: Vec<f64>,
    /// The log of the mean Z, which is no less than the mean of log Z. This is tight where the prompts are alike,
    /// and is the better bound where the reward is rare.
    high_pooled: Vec<f64>,
}

impl<'a> Partition<'a> {
    fn new(estimator: &'a DistanceEstimator<'a>, beta: f64) -> Self {
        let DistanceEstimator { samples, group, bounds, .. } = *estimator;
        let floor = (-bounds.range() / beta).exp();
        let weighted = |response: ScoredResponse| {
            // (e^(r/β) − e^(min/β)) / (e^(max/β) − e^(min/β)), in a form that neither overflows nor cancels.
            let reward = response.reward.clamp(bounds.min, bounds.max);
            let above_floor = ((bounds.min - reward) / beta).exp_m1() / (-bounds.range() / beta).exp_m1();
            let chance = ((reward - bounds.max) / beta).exp() * above_floor;
            // The balance heuristic: π_ref / (π_ref + π).
            chance * sigmoid(-response.log_ratio)
        };
        let unseen_chance = |samples: &[PairedSample]| {
            1.0 + samples.iter().map(|sample| weighted(sample.policy)).collect::<Moments>().mean()
        };
        let chances = samples.iter().map(|sample| weighted(sample.policy) + weighted(sample.reference));
        Self {
            estimator,
            beta,
            floor,
            chances: chances.collect(),
            unseen_chances: samples.chunks(group).map(unseen_chance).collect(),
        }
    }

    fn log_z(&self, chance: f64) -> f64 {
        let RewardBounds { min, max } = self.estimator.bounds;
        let log_z = max / self.beta + (self.floor + (1.0 - self.floor) * chance).ln();
        // The floor underflows where β is tiny.
        log_z.max(min / self.beta)
    }

    /// `shift` gives what is added to a resample's low and high values.
    fn bootstrap(&self, resamples: usize, shift: impl Fn(&Weights) -> [f64; 2]) -> Draws {
        let DistanceEstimator { group, bounds, seed, .. } = *self.estimator;
        let prompts = self.unseen_chances.len();
        let mut generator = RandomKey::new(seed, Purpose::Bootstrap).generator();
        let mut weights = Weights { seen: vec![0.0; self.chances.len()], unseen_overall: 0.0 };
        let mut draws = Draws::default();
        for resample in 0..resamples {
            weights.seen.fill_with(|| generator.sample(Exp1));
            weights.unseen_overall = generator.sample(Exp1);
            let unlucky_prompt = resample % prompts;
            let mut low = Moments::default();
            let mut high = Moments::default();
            let mut pooled_sum = weights.unseen_overall * self.unseen_chances[unlucky_prompt];
            let mut pooled_weight = weights.unseen_overall;
            let by_prompt = self.chances.chunks(group).zip(weights.seen.chunks(group));
            for (prompt, (chances, seen)) in by_prompt.enumerate() {
                let sum = dot(chances, seen);
                let weight: f64 = seen.iter().sum();
                let unseen: f64 = generator.sample(Exp1);
                let unseen_failure = if prompt == unlucky_prompt { unseen } else { 0.0 };
                low.add(self.log_z(sum / (weight + unseen_failure)));
                high.add(self.log_z((sum + unseen * self.unseen_chances[prompt]) / (weight + unseen)));
                pooled_sum += sum;
                pooled_weight += weight;
            }
            let [low_shift, high_shift] = shift(&weights);
            let greatest = bounds.max / self.beta;
            draws.low.push(low.mean().min(greatest) + low_shift);
            draws.high_by_prompt.push(high.mean().min(greatest) + high_shift);
            draws.high_pooled.push(self.log_z(pooled_sum / pooled_weight).min(greatest) + high_shift);
        }
        draws
    }

    /// The best guess at the mean of log Z, by empirical Bayes.
    ///
    /// The log of each prompt's own estimate would be far too low, as a prompt with no success would count as
    /// impossible. So the prompts' chances get a gamma prior, fitted to how much more they differ than noise explains.
    fn posterior_mean_log(&self, resamples: usize) -> f64 {
        let DistanceEstimator { group, seed, .. } = *self.estimator;
        let by_prompt: Vec<Moments> =
            self.chances.chunks(group).map(|chances| chances.iter().copied().collect()).collect();
        let estimates: Moments = by_prompt.iter().map(Moments::mean).collect();
        let noise = by_prompt.iter().map(Moments::variance).collect::<Moments>().mean() / group as f64;
        let prior_variance = estimates.variance() - noise;
        if prior_variance <= 0.0 {
            return self.log_z(estimates.mean().min(1.0));
        }
        let prior_rate = estimates.mean() / prior_variance;
        // An estimate is treated as a Poisson count over this many samples, which has the noise that was seen.
        let effective_samples = estimates.mean() / noise;
        let mut generator = RandomKey::new(seed, Purpose::Bootstrap).at_step(1).generator();
        let mut mean_log = Moments::default();
        for estimate in by_prompt.iter().map(Moments::mean) {
            let shape = prior_rate * estimates.mean() + effective_samples * estimate;
            // Without noise there is no such distribution, and the estimate is exact.
            let posterior = Gamma::new(shape, 1.0 / (prior_rate + effective_samples)).ok();
            for _ in 0..resamples {
                mean_log.add(self.log_z(posterior.map_or(estimate, |posterior| generator.sample(posterior))));
            }
        }
        mean_log.mean().min(self.log_z(1.0))
    }
}

fn dot(values: &[f64], weights: &[f64]) -> f64 {
    values.iter().zip(weights).map(|(value, weight)| value * weight).sum()
}
