use pistar_methods::loss::{
    ClipRange, Term, clipped_surrogate, clipped_value, kl_k2, kl_k3, logistic, squared_error,
};

use crate::assert_close;

const RANGE: ClipRange = ClipRange { low: 0.2, high: 0.28 };

#[track_caller]
fn assert_derivative(loss: impl Fn(f64) -> Term) {
    for x in (-40..40).map(|tenths| 0.1 * f64::from(tenths) + 0.013) {
        let numerical = (loss(x + 1e-6).value - loss(x - 1e-6).value) / 2e-6;
        assert_close(loss(x).derivative, numerical, 1e-6 * (1.0 + numerical.abs()));
    }
}

#[test]
fn derivatives_match_finite_differences() {
    for target in [0.0, 0.5, 0.9, 1.0] {
        assert_derivative(|x| logistic(x, target));
        assert_derivative(|x| squared_error(x, target));
        assert_derivative(|x| clipped_value(x, -0.4, target, None).term);
        assert_derivative(|x| clipped_value(x, -0.4, target, Some(0.2)).term);
    }
    for advantage in [-1.7, 0.0, 0.6] {
        assert_derivative(|x| clipped_surrogate(x, -1.0, advantage, RANGE).term);
    }
    assert_derivative(|x| kl_k2(x, -1.0));
    assert_derivative(|x| kl_k3(x, -1.0));
    // Across the point where the exponential is guarded.
    assert_derivative(|x| kl_k3(x - 21.0, -1.0));
}

#[test]
fn clipping_stops_only_moves_that_went_far_enough_the_right_way() {
    for (ratio, advantage, loss, clipped) in [
        (1.25, 2.0, -2.5, false),
        (1.5, 2.0, -2.56, true),
        (0.5, 2.0, -1.0, false),
        (0.75, -2.0, 1.6, true),
        (1.5, -2.0, 3.0, false),
    ] {
        let got = clipped_surrogate(f64::ln(ratio) - 1.0, -1.0, advantage, RANGE);
        assert_close(got.term.value, loss, 1e-12);
        assert_eq!((got.clipped, got.term.derivative == 0.0), (clipped, clipped));
    }
}

#[test]
fn a_clipped_value_pays_the_larger_of_its_two_errors() {
    assert_close(clipped_value(0.9, 0.0, 1.0, Some(0.2)).term.value, 0.5 * 0.8 * 0.8, 1e-12);
    assert_close(clipped_value(-0.5, 0.0, 1.0, Some(0.2)).term.value, 0.5 * 1.5 * 1.5, 1e-12);
    assert_close(clipped_value(0.9, 0.0, 1.0, None).term.value, 0.5 * 0.1 * 0.1, 1e-12);
}

#[test]
fn extreme_inputs_give_finite_losses() {
    assert_eq!(logistic(-1e4, 1.0), Term { value: 1e4, derivative: -1.0 });
    assert_eq!(logistic(1e4, 1.0), Term { value: 0.0, derivative: 0.0 });
    let far = kl_k3(-1e4, 0.0);
    assert!(far.value.is_finite() && (far.derivative as f32).is_finite());
}

#[test]
fn k2_follows_the_reverse_kl_and_k3_the_forward() {
    let policy = [0.2, 0.5, 0.3_f64];
    let reference = [0.6, 0.1, 0.3_f64];
    let reverse: f64 = (0..3).map(|i| policy[i] * (policy[i] / reference[i]).ln()).sum();
    let expectation = |value: &dyn Fn(usize) -> f64| (0..3).map(|i| policy[i] * value(i)).sum::<f64>();
    assert_close(expectation(&|i| kl_k3(policy[i].ln(), reference[i].ln()).value), reverse, 1e-12);

    for logit in 0..3 {
        let slope = |loss: fn(f64, f64) -> Term| {
            expectation(&|i| {
                loss(policy[i].ln(), reference[i].ln()).derivative * (f64::from(i == logit) - policy[logit])
            })
        };
        assert_close(
            slope(kl_k2),
            policy[logit] * ((policy[logit] / reference[logit]).ln() - reverse),
            1e-12,
        );
        assert_close(slope(kl_k3), policy[logit] - reference[logit], 1e-12);
    }
}
