use pistar_methods::advantage::{Baseline, gae, whitened, within_group};
use pistar_methods::ppo::token_rewards;
use pistar_methods::{AdaptiveKl, Moments};

use crate::assert_close;

const REWARDS: [f64; 5] = [0.3, -0.1, 0.0, 0.25, 1.4];
const VALUES: [f64; 5] = [0.9, -0.2, 0.5, 1.1, 0.7];

#[test]
fn gae_is_the_weighted_mean_of_the_n_step_advantages() {
    for (gamma, lambda) in [(1.0, 1.0), (1.0, 0.95), (0.9, 0.5), (0.7, 0.0_f64)] {
        let n_step = |t: usize, n: usize| {
            let paid: f64 = (0..n).map(|k| f64::powi(gamma, k as i32) * REWARDS[t + k]).sum();
            paid + f64::powi(gamma, n as i32) * VALUES.get(t + n).unwrap_or(&0.0) - VALUES[t]
        };
        for (t, advantage) in gae(&REWARDS, &VALUES, gamma, lambda).into_iter().enumerate() {
            let left = REWARDS.len() - t;
            let shorter: f64 =
                (1..left).map(|n| (1.0 - lambda) * lambda.powi(n as i32 - 1) * n_step(t, n)).sum();
            assert_close(advantage, shorter + lambda.powi(left as i32 - 1) * n_step(t, left), 1e-12);
        }
    }
}

#[test]
fn each_token_pays_its_kl_and_the_last_gets_the_reward() {
    assert_eq!(token_rewards([1.0, -2.0, 4.0].into_iter(), 0.5, 10.0), [-0.5, 1.0, 8.0]);
}

#[test]
fn baselines_are_the_others_mean_or_the_groups() {
    assert_eq!(within_group(&[1.0, 2.0, 6.0], Baseline::LeaveOneOut, 0.0), [-3.0, -1.5, 4.5]);
    assert_eq!(within_group(&[1.0, 2.0, 6.0], Baseline::GroupMean, 0.0), [-2.0, -1.0, 3.0]);
}

#[test]
fn rewards_equal_but_for_rounding_give_exact_zeros() {
    for baseline in [Baseline::LeaveOneOut, Baseline::GroupMean] {
        assert_eq!(within_group(&[0.1; 7], baseline, 0.0), [0.0; 7]);
        assert_eq!(within_group(&[0.1 + 0.2, 0.3, 0.3], baseline, 0.0), [0.0; 3]);
        assert_eq!(within_group(&[1e-7, 0.0, -1e-7], baseline, 1e-6), [0.0; 3]);
        assert_ne!(within_group(&[1.0 + 1e-9, 1.0, 1.0], baseline, 0.0), [0.0; 3]);
    }
}

#[test]
fn whitening_gives_mean_0_and_standard_deviation_1_even_far_from_zero() {
    let advantages = REWARDS.map(|reward| reward + 1e8);
    let batch: Moments = advantages.into_iter().collect();
    let after: Moments = advantages.into_iter().map(|advantage| whitened(advantage, batch)).collect();
    assert_close(after.mean(), 0.0, 1e-6);
    assert_close(after.standard_deviation(), 1.0, 1e-6);
}

#[test]
fn beta_moves_with_the_kls_excess_up_to_a_fifth() {
    let control = AdaptiveKl { target: 4.0, horizon: Some(1000.0) };
    for (kl, factor) in [(4.0, 1.0), (4.4, 1.01), (40.0, 1.02), (0.0, 0.98), (f64::NAN, 1.0)] {
        assert_close(control.next_beta(0.3, kl, 100.0, &mut None), 0.3 * factor, 1e-12);
    }
}
