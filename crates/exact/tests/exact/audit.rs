//! What an audit passes, and what it blames.

use pistar_exact::Trainer;
use pistar_exact::audit::{Audit, audit};
use pistar_methods::grpo::{self, KlPenalty};
use pistar_methods::{AdaptiveKl, ppo};

use crate::support::{BETA, Toy, assert_close};

fn audited(settings: Trainer, defaults: Trainer) -> Audit {
    audit(&Toy::variable().lab(), settings, defaults, &|_| ()).unwrap()
}

fn blamed(audit: &Audit) -> Vec<&'static str> {
    audit.suspects.iter().filter(|suspect| suspect.to_blame).map(|suspect| suspect.setting).collect()
}

#[test]
fn defaults_pass_at_their_own_beta() {
    let grpo = Trainer::Grpo(grpo::Settings::grpo(256));
    let ppo = Trainer::Ppo(ppo::Settings::new(256));
    for defaults in [grpo, ppo] {
        let audit = audited(defaults, defaults);
        assert!(audit.passed && audit.suspects.is_empty());
        assert_close(audit.beta, 0.05, 0.0);
        assert_close(audit.kl_magnification, 1.0, 0.2);
        assert!(audit.rloo.end.kl_to_optimum < 0.014);
    }
}

#[test]
fn the_guilty_setting_is_told_from_the_harmless() {
    let defaults = grpo::Settings::grpo(256);
    let settings = grpo::Settings { kl: KlPenalty::LossK3, group: 48, beta: 0.04, ..defaults };
    let audit = audited(Trainer::Grpo(settings), Trainer::Grpo(defaults));
    assert!(!audit.passed);
    assert_eq!((blamed(&audit), audit.suspects.len()), (vec!["[[kl_in]]"], 2));
}

#[test]
fn normalising_the_kl_penalty_is_blamed_though_the_table_gets_near_the_optimum_with_it() {
    let grpo = grpo::Settings::grpo(256);
    let ppo = ppo::Settings::new(256);
    for (settings, defaults) in [
        (Trainer::Grpo(grpo::Settings { scale_with_kl: true, ..grpo }), Trainer::Grpo(grpo)),
        (Trainer::Ppo(ppo::Settings { scale_with_kl: true, ..ppo }), Trainer::Ppo(ppo)),
    ] {
        let audit = audited(settings, defaults);
        assert!(!audit.passed && audit.settings.end.kl_to_optimum < audit.limit);
        assert!(audit.kl_magnification > 50.0, "{}", audit.kl_magnification);
        assert_eq!(blamed(&audit), ["[[scale_with_kl]]"]);
    }
}

#[test]
fn two_faults_are_both_blamed_though_mending_one_is_not_enough() {
    let defaults = ppo::Settings::new(256);
    let audit =
        audited(Trainer::Ppo(ppo::Settings { beta: 0.0, gamma: 0.3, ..defaults }), Trainer::Ppo(defaults));
    assert_eq!(blamed(&audit), ["[[beta]]", "[[gamma]]"]);
}

#[test]
fn a_run_that_steers_beta_is_measured_against_the_optimum_for_its_last() {
    let toy = Toy::variable();
    let adaptive_kl = Some(AdaptiveKl { target: 0.05, horizon: Some(2000.0) });
    let settings = ppo::Settings { beta: BETA, adaptive_kl, ..ppo::Settings::new(toy.grammar.length) };
    let run = toy.lab().run(&Trainer::Ppo(settings), 0).unwrap();
    let to_the_first = toy.enumerate(&run.policy).kl(&toy.problem.optimum);
    assert!(run.outcome.end.kl_to_optimum < 0.03 && to_the_first > 0.15, "{:?}", run.outcome.end);
}
