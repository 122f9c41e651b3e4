//! Settings that can't work are refused, and those that aim elsewhere than π* say so.

use pistar_methods::grpo::{KlEstimator, KlPenalty, KlPlace};
use pistar_methods::{AdaptiveKl, Departure, Length, Plan, Result, Sampling, dpo, grpo, ppo, rft};

use crate::plan;

const SAMPLING: Sampling = Sampling { temperature: 1.0, max_tokens: 16 };
const RFT: rft::Settings = rft::Settings {
    beta: 0.05,
    sampling: SAMPLING,
    proposals_per_prompt: 8,
    rule: rft::Rule::KnownBound(1.0),
};

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(result: Result<T>, cause: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(cause) && message.contains("\nhint: "), "{message}");
}

#[test]
fn defaults_are_accepted_and_aim_at_the_optimum() {
    let plan = plan(1, 16);
    let ppo = ppo::Settings::new(16);
    let dpo = dpo::Settings::default();
    let rloo = grpo::Settings::rloo(16);
    let grpo = grpo::Settings::grpo(16);
    for checked in [ppo.check(&plan), rloo.check(&plan), grpo.check(&plan), dpo.check(&plan), RFT.check()] {
        checked.unwrap();
    }
    for aim in [ppo.aim(), rloo.aim(), grpo.aim(), RFT.aim()] {
        assert_eq!(aim.to_string(), "aims at π* at β = 0.05");
    }
    assert_eq!(dpo.aim().to_string(), "aims at π* at β = 0.1");
}

#[test]
fn settings_that_aim_elsewhere_say_why() {
    let ppo = ppo::Settings::new(16);
    let grpo = grpo::Settings::grpo(16);
    let dpo = dpo::Settings::default();
    let pretraining = Some(ppo::PretrainingMix { coefficient: 0.1, rows: 4 });
    let sampling = Sampling { temperature: 0.7, ..SAMPLING };
    for (aim, departure) in [
        (grpo::Settings { kl: KlPenalty::LossK3, ..grpo }.aim(), Departure::KlInLossK3),
        (grpo::Settings { kl: KlPenalty::LossK2, ..grpo }.aim(), Departure::KlInLossK2),
        (grpo::Settings { beta: 0.0, ..grpo }.aim(), Departure::NoKl),
        (grpo::Settings { sampling, ..grpo }.aim(), Departure::Temperature(0.7)),
        (ppo::Settings { gamma: 0.9, ..ppo }.aim(), Departure::Discount { gamma: 0.9 }),
        (ppo::Settings { missing_end_penalty: 1.0, ..ppo }.aim(), Departure::EndPenalty),
        (ppo::Settings { pretraining, ..ppo }.aim(), Departure::Pretraining),
        (dpo::Settings { loss: dpo::Loss::Ipo, ..dpo }.aim(), Departure::Ipo),
        (
            dpo::Settings { loss: dpo::Loss::Sigmoid { label_smoothing: 0.1 }, ..dpo }.aim(),
            Departure::LabelSmoothing,
        ),
        (dpo::Settings { sft_weight: 1.0, ..dpo }.aim(), Departure::SftTerm),
        (rft::Settings { rule: rft::Rule::BestOfN, ..RFT }.aim(), Departure::BestOfN),
        (rft::Settings { rule: rft::Rule::BestSeen, ..RFT }.aim(), Departure::EstimatedBound),
    ] {
        assert_eq!(aim.departures, [departure]);
        assert!(aim.to_string().starts_with("aims elsewhere"));
    }
}

#[test]
fn plans_that_cannot_work_are_refused() {
    let good = plan(1, 16);
    assert_refused(plan(0, 16).check(1), "[[max_steps]] is 0");
    assert_refused(plan(1, 0).check(1), "[[per_device_train_batch_size]]");
    assert_refused(good.check(5), "groups of 5");
    assert_refused(Plan { length: Length::Epochs(f64::NAN), ..good }.check(1), "[[num_train_epochs]]");
    assert_refused(Plan { eval_steps: Some(0), ..good }.check(1), "[[eval_steps]]");
    assert_refused(Plan { weight_decay: -0.1, ..good }.check(1), "[[weight_decay]]");
}

#[test]
fn methods_that_cannot_work_are_refused() {
    let plan = plan(1, 16);
    let ppo = ppo::Settings::new(16);
    let grpo = grpo::Settings::grpo(16);
    let dpo = dpo::Settings::default();
    let greedy = Sampling { temperature: 0.0, ..SAMPLING };
    assert_refused(grpo::Settings { group: 1, ..grpo }.check(&plan), "[[num_generations]] is 1");
    assert_refused(grpo::Settings { beta: -1.0, ..grpo }.check(&plan), "[[beta]] is -1");
    assert_refused(grpo::Settings { sampling: greedy, ..grpo }.check(&plan), "[[temperature]] is 0");
    assert_refused(KlPenalty::new(KlPlace::Loss, Some(KlEstimator::K1)), "penalises nothing");
    assert_refused(KlPenalty::new(KlPlace::Reward, Some(KlEstimator::K3)), "k3 in the reward");

    let adaptive = |horizon| Some(AdaptiveKl { target: 6.0, horizon: Some(horizon) });
    assert_refused(ppo::Settings { minibatches: 17, ..ppo }.check(&plan), "17 minibatches");
    assert_refused(ppo::Settings { gamma: 1.1, ..ppo }.check(&plan), "[[gamma]]");
    assert_refused(ppo::Settings { beta: 0.0, adaptive_kl: adaptive(1e4), ..ppo }.check(&plan), "β is 0");
    assert_refused(ppo::Settings { adaptive_kl: adaptive(3.0), ..ppo }.check(&plan), "could make β negative");

    let even_odds = dpo::Loss::Sigmoid { label_smoothing: 0.5 };
    assert_refused(dpo::Settings { beta: 0.0, ..dpo }.check(&plan), "[[beta]] is 0");
    assert_refused(dpo::Settings { loss: even_odds, ..dpo }.check(&plan), "[[label_smoothing]]");
    assert_refused(rft::Settings { beta: 0.0, ..RFT }.check(), "[[beta]] is 0");
    assert_refused(
        rft::Settings { proposals_per_prompt: 1, rule: rft::Rule::BestSeen, ..RFT }.check(),
        "is 1",
    );
}
