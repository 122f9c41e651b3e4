//! What the loop promises of every method.

use pistar_methods::SingleTurn;
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, Sender, channel};

use pistar_exact::{Problem, RewardTable, Table, TableCritic};
use pistar_methods::dpo::{self, Dpo};
use pistar_methods::grpo::{self, Grpo};
use pistar_methods::ppo::{self, Ppo, PretrainingMix};
use pistar_methods::sft::Sft;
use pistar_methods::{
    AdaptiveKl, Algorithm, Callbacks, Error, Plan, Policy, Ranks, Result, Reward, RewardScale, Rewards,
    RunState, Sequence, Solo, StepReport, Trajectory, evaluate, rft, train,
};

use crate::support::{BETA, Toy, Watched, assert_close, plan, run, try_run};

fn grpo<'a, P: Policy>(toy: &'a Toy, policy: &'a mut P, reward: &'a dyn Reward) -> Grpo<'a, P> {
    let settings = grpo::Settings { beta: BETA, ..grpo::Settings::grpo(4) };
    Grpo {
        environment: &SingleTurn,
        policy,
        reference: Some(toy.reference()),
        reward,
        prompts: &toy.prompts,
        held_out: &[],
        settings,
    }
}

fn ppo<'a, P: Policy>(
    toy: &'a Toy,
    policy: &'a mut P,
    critic: &'a mut TableCritic,
    text: &'a [Sequence],
) -> Ppo<'a, P, TableCritic> {
    let settings = ppo::Settings {
        adaptive_kl: Some(AdaptiveKl { target: 0.1, horizon: Some(100.0) }),
        pretraining: Some(PretrainingMix { coefficient: 0.1, rows: 5 }),
        ..ppo::Settings::new(4)
    };
    Ppo {
        environment: &SingleTurn,
        policy,
        reference: Some(toy.reference()),
        reward: &toy.problem.reward,
        critic,
        prompts: &toy.prompts,
        held_out: &[],
        pretraining_text: text,
        settings,
    }
}

fn text(toy: &Toy) -> Vec<Sequence> {
    (0..12).map(|row| toy.grammar.sequence(row % 4, row * row * 5)).collect()
}

#[test]
fn equal_rewards_move_nothing() {
    let toy = Toy::variable();
    // Eight of these don't sum to eight times one of them.
    let reward = RewardTable::from_fn(toy.grammar, |_, _| 0.1 + 0.2);
    let mut policy = toy.reference().clone();
    let reports = run(grpo(&toy, &mut policy, &reward), plan(5, 32));
    assert_eq!(policy.logits(), toy.reference().logits());
    assert!(reports.iter().all(|report| report.metrics["frac_reward_zero_std"] == 1.0));
}

#[test]
fn equal_rewards_move_nothing_though_the_sampler_rounds_differently() {
    let toy = Toy::variable();
    let reward = RewardTable::from_fn(toy.grammar, |_, _| 0.0);
    let problem = Problem::new(toy.problem.reference.clone(), reward.clone(), BETA);
    let rounding = || {
        let mut policy = Watched::new(toy.reference().clone());
        policy.sampler_resolution = Some(1.0 / 64.0);
        policy
    };
    for scale_with_kl in [false, true] {
        let mut grpo_policy = rounding();
        let mut method = grpo(&toy, &mut grpo_policy, &reward);
        method.settings.scale_with_kl = scale_with_kl;
        run(method, plan(5, 32));

        let mut ppo_policy = rounding();
        let critic = &mut TableCritic::new(&problem, 4);
        let settings = ppo::Settings { scale_with_kl, ..ppo::Settings::new(4) };
        run(Ppo { reward: &reward, settings, ..ppo(&toy, &mut ppo_policy, critic, &[]) }, plan(5, 32));

        for policy in [grpo_policy, ppo_policy] {
            assert_eq!(policy.table.logits() != toy.reference().logits(), scale_with_kl);
        }
    }
}

#[test]
fn a_group_with_equal_rewards_carries_the_kl_penalty_at_its_true_weight() {
    let toy = Toy::variable();
    let reward = RewardTable::from_fn(toy.grammar, |_, _| 1.0);
    let gradient = |scale| {
        let mut policy = Watched::new(toy.random_policy(0));
        let mut method = grpo(&toy, &mut policy, &reward);
        method.settings = grpo::Settings { scale, beta: 0.05, ..method.settings };
        run(method, plan(1, 32));
        policy.updates[0].0.gradient().to_vec()
    };
    let unscaled = gradient(grpo::Scale::None);
    assert!(unscaled.iter().any(|&slope| slope != 0.0));
    assert!(gradient(grpo::Scale::Group) == unscaled && gradient(grpo::Scale::Batch) == unscaled);
}

#[test]
fn at_the_optimum_every_response_is_worth_the_same_and_nothing_moves() {
    let toy = Toy::variable();
    let optimum = Table::from_distribution(&toy.problem.optimum);
    let mut policy = optimum.clone();
    run(grpo(&toy, &mut policy, &toy.problem.reward), plan(20, 32));
    assert_eq!(policy.logits(), optimum.logits());
}

#[test]
fn a_gradient_that_is_not_finite_never_reaches_the_weights() {
    let toy = Toy::variable();
    let mut policy = Watched::new(toy.reference().clone());
    policy.spoiled = |pass| pass % 2 == 1;
    let reports = run(grpo(&toy, &mut policy, &toy.problem.reward), plan(12, 32));
    assert_eq!((policy.updates.len(), reports[11].metrics["skipped_updates"]), (6, 6.0));
    assert!(policy.table.logits().iter().all(|logit| logit.is_finite()));
    assert_ne!(policy.table.logits(), toy.reference().logits());
}

#[test]
fn a_loss_that_is_not_finite_is_skipped_and_a_run_of_them_ends_the_training() {
    let toy = Toy::variable();
    // The first row's only token is impossible. Its loss is infinite, though the gradient is finite.
    let end = toy.grammar.end_token().unwrap() as usize;
    let start =
        toy.reference().map_logits(|index, logit| if index == end { f64::NEG_INFINITY } else { logit });
    let mut policy = start.clone();
    let error = try_run(Sft { policy: &mut policy, sequences: &text(&toy), held_out: &[] }, plan(50, 12))
        .unwrap_err();
    assert!(matches!(error, Error::Diverged { steps: 5, last: 5 }), "{error}");
    assert_eq!(policy, start);
}

#[test]
fn a_reward_that_is_not_finite_is_an_error() {
    let toy = Toy::variable();
    let reward = RewardTable::from_fn(toy.grammar, |_, _| f64::NAN);
    let mut policy = toy.reference().clone();
    let error = try_run(grpo(&toy, &mut policy, &reward), plan(1, 32)).unwrap_err();
    let Error::RewardFailed(cause) = error else { panic!("{error}") };
    assert!(matches!(*cause, Error::RewardNotFinite(_)));
}

#[test]
fn a_rewards_error_keeps_its_type() {
    struct Failing;

    impl Reward for Failing {
        fn rewards(&self, _: &[Trajectory]) -> Result<Rewards> {
            Err(Error::external(std::io::Error::from(std::io::ErrorKind::TimedOut)))
        }
    }

    let toy = Toy::variable();
    let error = try_run(grpo(&toy, &mut toy.reference().clone(), &Failing), plan(1, 32)).unwrap_err();
    let Error::RewardFailed(error) = error else { panic!("{error}") };
    let Error::External(cause) = *error else { panic!("{error}") };
    assert_eq!(cause.downcast::<std::io::Error>().unwrap().kind(), std::io::ErrorKind::TimedOut);
}

/// Trains with PPO, and with GRPO and each kind of KL penalty. Returns each run's policy and reports.
fn on_policy_runs(toy: &Toy, beta: f64, has_reference: bool) -> Vec<(Table, Result<Vec<StepReport>>)> {
    let mut runs = Vec::new();
    for kl in [grpo::KlPenalty::RewardK1, grpo::KlPenalty::LossK2, grpo::KlPenalty::LossK3] {
        let mut policy = toy.random_policy(0);
        let mut method = grpo(toy, &mut policy, &toy.problem.reward);
        method.settings = grpo::Settings { beta, kl, iterations: 2, ..method.settings };
        method.reference = method.reference.filter(|_| has_reference);
        let reports = try_run(method, plan(3, 32));
        runs.push((policy, reports));
    }
    let mut policy = toy.random_policy(0);
    let mut critic = TableCritic::new(&toy.problem, 4);
    let mut method = ppo(toy, &mut policy, &mut critic, &[]);
    method.settings = ppo::Settings { beta, ..ppo::Settings::new(4) };
    method.reference = method.reference.filter(|_| has_reference);
    let reports = try_run(method, plan(3, 32));
    runs.push((policy, reports));
    runs
}

#[test]
fn at_beta_0_leaving_out_the_reference_changes_nothing_but_the_kl_metric() {
    let toy = Toy::variable();
    let with = on_policy_runs(&toy, 0.0, true);
    let without = on_policy_runs(&toy, 0.0, false);
    for ((expected_policy, expected_reports), (policy, reports)) in with.into_iter().zip(without) {
        assert_eq!(policy.logits(), expected_policy.logits());
        assert_ne!(policy.logits(), toy.random_policy(0).logits());
        for (mut expected, report) in expected_reports.unwrap().into_iter().zip(reports.unwrap()) {
            assert!(expected.metrics.remove("kl").is_some());
            assert_eq!(report.metrics, expected.metrics);
        }
    }
}

#[test]
fn a_kl_penalty_without_a_reference_is_refused() {
    for (_, reports) in on_policy_runs(&Toy::variable(), 0.1, false) {
        let message = reports.unwrap_err().to_string();
        assert!(message.starts_with("[[beta]] is 0.1, and there is no reference"), "{message}");
    }
}

#[test]
fn rejection_fine_tuning_reports_a_kl_only_with_a_reference() {
    let toy = Toy::variable();
    let mut method = rft::FineTuning {
        environment: &SingleTurn,
        policy: &mut toy.random_policy(0),
        kept: Vec::new(),
        reference: Some(toy.reference()),
        reward: &toy.problem.reward,
        held_out: &toy.prompts,
        sampling: toy.grammar.sampling(),
    };
    let mut expected = evaluate(&method, &plan(1, 1), &Solo).unwrap().metrics;
    assert!(expected.remove("eval_kl").is_some());
    method.reference = None;
    assert_eq!(evaluate(&method, &plan(1, 1), &Solo).unwrap().metrics, expected);
}

#[test]
fn clipping_scales_the_gradient_to_the_limit() {
    let toy = Toy::variable();
    for limit in [0.01, 100.0] {
        let mut policy = Watched::new(toy.reference().clone());
        let plan = Plan { max_grad_norm: Some(limit), ..plan(1, 12) };
        let reports = run(Sft { policy: &mut policy, sequences: &text(&toy), held_out: &[] }, plan);
        let norm = reports[0].metrics["grad_norm"];
        assert!(0.01 < norm && norm < 100.0);
        assert_close(norm * policy.updates[0].1.gradient_scale, norm.min(limit), 1e-6);
    }
}

struct StopEvery(u64);

impl<M: Algorithm> Callbacks<M> for StopEvery {
    fn stepped(&mut self, _: &M, _: &RunState<M::State>, _: StepReport) -> Result<()> {
        Ok(())
    }

    fn between_steps(&mut self, _: &M, state: &RunState<M::State>) -> Result<ControlFlow<()>> {
        Ok(if state.steps_done.is_multiple_of(self.0) {
            ControlFlow::Break(())
        } else {
            ControlFlow::Continue(())
        })
    }
}

/// Trains for 14 steps, and stores and reloads the run's state every `interval` of them.
fn run_in_pieces<M: Algorithm>(mut method: M, interval: u64) -> String {
    let mut saved = serde_json::to_string(&RunState::<M::State>::default()).unwrap();
    for _ in 0..14_u64.div_ceil(interval) {
        let mut state = serde_json::from_str(&saved).unwrap();
        train(&mut method, &plan(14, 24), &mut state, &Solo, &mut StopEvery(interval)).unwrap();
        saved = serde_json::to_string(&state).unwrap();
    }
    assert!(saved.contains(r#""steps_done":14"#));
    saved
}

#[test]
fn stopping_and_going_on_gives_the_same_bits() {
    let toy = Toy::variable();
    let pairs = &toy.problem.reference.comparisons(&toy.problem.reward, 25, 0);
    let trained = |interval| {
        let [mut first, mut second, mut third] = [(); 3].map(|()| toy.reference().clone());
        let mut critic = TableCritic::new(&toy.problem, 4);
        let settings = dpo::Settings::default();
        let mut steered = grpo(&toy, &mut second, &toy.problem.reward);
        steered.settings.adaptive_kl = Some(AdaptiveKl { target: 0.1, horizon: None });
        steered.settings.max_step_kl = Some(1e-4);
        let states = [
            run_in_pieces(ppo(&toy, &mut first, &mut critic, &text(&toy)), interval),
            run_in_pieces(steered, interval),
            run_in_pieces(
                Dpo {
                    policy: &mut third,
                    reference: toy.reference(),
                    rankings: pairs,
                    held_out: &[],
                    settings,
                },
                interval,
            ),
        ];
        (states, [first, second, third], critic)
    };
    assert!(trained(3) == trained(14));
}

/// One of two threads that share a step.
struct Rank {
    index: usize,
    to_other: Sender<Vec<u8>>,
    from_other: Receiver<Vec<u8>>,
}

impl Ranks for Rank {
    fn rank(&self) -> usize {
        self.index
    }

    fn count(&self) -> usize {
        2
    }

    fn exchange(&self, own: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.to_other.send(own.to_vec()).unwrap();
        let mut both = vec![self.from_other.recv().unwrap()];
        both.insert(self.index, own.to_vec());
        Ok(both)
    }
}

fn on_two_ranks<T: Send>(work: impl Fn(&dyn Ranks) -> T + Sync) -> [T; 2] {
    let [(to_first, for_first), (to_second, for_second)] = [channel(), channel()];
    let ranks = [
        Rank { index: 0, to_other: to_second, from_other: for_first },
        Rank { index: 1, to_other: to_first, from_other: for_second },
    ];
    let work = &work;
    std::thread::scope(|scope| {
        ranks.map(|rank| scope.spawn(move || work(&rank))).map(|thread| thread.join().unwrap())
    })
}

#[test]
fn every_rank_measures_the_reward_scale_that_one_process_does() {
    let toy = Toy::variable();
    let reward = toy.random_reward(0);
    let sampling = toy.grammar.sampling();
    let measure = |ranks: &dyn Ranks| {
        RewardScale::measure(toy.actor(sampling), &reward, &toy.prompts, 36, 0, ranks).unwrap()
    };
    assert_eq!(on_two_ranks(measure), [measure(&Solo), measure(&Solo)]);
}

#[test]
fn ranks_share_a_step_by_its_tokens() {
    let costs = [10, 100, 20, 30, 40, 5];
    let shares = [0, 1].map(|index| {
        let (to_other, from_other) = channel();
        (&Rank { index, to_other, from_other } as &dyn Ranks).share(costs.into_iter())
    });
    assert_eq!(shares, [vec![1, 5], vec![0, 2, 3, 4]]);
}

#[test]
fn the_ranks_gradients_add_up_to_the_whole() {
    let toy = Toy::variable();
    let pairs = &toy.problem.reference.comparisons(&toy.problem.reward, 6, 0);
    let first_gradients = |ranks: &dyn Ranks| {
        fn step(mut method: impl Algorithm, ranks: &dyn Ranks) {
            train(&mut method, &plan(1, 24), &mut RunState::default(), ranks, &mut StopEvery(1)).unwrap();
        }
        let mut policies = [(); 4].map(|()| Watched::new(toy.random_policy(0)));
        let [first, second, third, fourth] = &mut policies;
        let settings = dpo::Settings { sft_weight: 0.5, ..Default::default() };
        step(ppo(&toy, first, &mut TableCritic::new(&toy.problem, 4), &text(&toy)), ranks);
        step(grpo(&toy, second, &toy.problem.reward), ranks);
        step(
            Dpo { policy: third, reference: toy.reference(), rankings: pairs, held_out: &[], settings },
            ranks,
        );
        step(Sft { policy: fourth, sequences: &text(&toy), held_out: &[] }, ranks);
        policies.map(|policy| policy.updates[0].0.gradient().to_vec()).concat()
    };
    let [first, second] = on_two_ranks(first_gradients);
    for (index, whole) in first_gradients(&Solo).into_iter().enumerate() {
        assert_close(first[index] + second[index], whole, 1e-12);
    }
}
