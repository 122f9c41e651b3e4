//! Each trainer's gradient against finite differences of its loss, written out here from the definition.
//! The policy isn't the reference and lengths vary, so a wrong sign, model, mask or mean shows.

use pistar_exact::Table;
use pistar_methods::SingleTurn;
use pistar_methods::advantage::Baseline;
use pistar_methods::distill::{self, Distill, Estimate};
use pistar_methods::dpo::{self, Dpo};
use pistar_methods::grpo::{self, Aggregation, Grpo, KlPenalty, Scale};
use pistar_methods::loss::ClipRange;
use pistar_methods::sft::Sft;
use pistar_methods::{Plan, Policy, Preference, Ranking, Sampling, Sequence, StepReport, Trajectory};

use crate::support::{
    BETA, Toy, Watched, assert_close, assert_gradient_of, mean, plan, run, standard_deviation, surrogate,
    token_log_probs,
};

const TEMPERATURE: f64 = 1.3;

fn in_order(batch_size: usize) -> Plan {
    Plan { shuffle: false, ..plan(1, batch_size) }
}

fn response_log_probs(toy: &Toy, model: &Table, sequence: &Sequence) -> Vec<f64> {
    let (prompt, response) = sequence.tokens().split_at(toy.grammar.prompt_length());
    token_log_probs(model, prompt, response, 1.0)
}

fn sampled_log_probs(model: &Table, trajectory: &Trajectory) -> Vec<f64> {
    token_log_probs(model, &trajectory.prompt.tokens, &trajectory.tokens(), TEMPERATURE)
}

fn trajectories(report: &StepReport) -> Vec<&Trajectory> {
    let trajectories: Vec<&Trajectory> = report.samples.iter().map(|sample| &sample.trajectory).collect();
    assert!(trajectories.iter().any(|e| e.ended()) && trajectories.iter().any(|e| !e.ended()));
    trajectories
}

#[test]
fn sft_takes_the_mean_over_all_tokens() {
    let toy = Toy::variable();
    let sequences = [0, 3, 17, 99, 500, 780].map(|response| toy.grammar.sequence(response % 4, response));
    let mut policy = Watched::new(toy.random_policy(0));
    let reports = run(Sft { policy: &mut policy, sequences: &sequences, held_out: &[] }, in_order(6));

    let loss =
        |table: &Table| -mean(&sequences.each_ref().map(|s| response_log_probs(&toy, table, s)).concat());
    assert_gradient_of(&policy.updates[0].0, loss);
    assert_close(reports[0].metrics["loss"], loss(&policy.updates[0].0), 1e-12);
}

#[test]
fn a_loss_on_each_sequences_total_has_its_gradient() {
    let toy = Toy::variable();
    let sequences = [0, 3, 17, 99, 500, 780].map(|response| toy.grammar.sequence(response % 4, response));
    let mut policy = toy.random_policy(5);
    // The loss is the sum of (index + 1)·sin(total), so each derivative depends on both arguments.
    policy
        .learn_totals(&Vec::from_iter(sequences.chunks(1)), TEMPERATURE, &mut |index, totals| {
            vec![(index + 1) as f64 * totals[0].cos()]
        })
        .unwrap();

    assert_gradient_of(&policy, |table| {
        let mut loss = 0.0;
        for (index, sequence) in sequences.iter().enumerate() {
            let (prompt, response) = sequence.tokens().split_at(toy.grammar.prompt_length());
            let total: f64 = token_log_probs(table, prompt, response, TEMPERATURE).iter().sum();
            loss += (index + 1) as f64 * total.sin();
        }
        loss
    });
}

fn dpo_loss(toy: &Toy, table: &Table, pairs: &[Ranking], settings: dpo::Settings) -> f64 {
    let log_sigmoid = |x: f64| -(1.0 + (-x).exp()).ln();
    let of_pair = |pair: &Ranking| {
        let [chosen, rejected] = [&pair.responses[0], &pair.responses[1]].map(|side| {
            let [ours, theirs] = [table, toy.reference()].map(|model| response_log_probs(toy, model, side));
            (ours.iter().sum::<f64>() - theirs.iter().sum::<f64>(), ours.len() as f64)
        });
        let tie = pair.comparisons[0].preference == Preference::Tie;
        match settings.loss {
            dpo::Loss::Sigmoid { label_smoothing } => {
                let margin = settings.beta * (chosen.0 - rejected.0);
                let flipped = if tie { 0.5 } else { label_smoothing };
                -(1.0 - flipped) * log_sigmoid(margin) - flipped * log_sigmoid(-margin)
            }
            dpo::Loss::ApoZero if tie => 1.0,
            dpo::Loss::ApoZero => {
                1.0 - log_sigmoid(settings.beta * chosen.0).exp()
                    + log_sigmoid(settings.beta * rejected.0).exp()
            }
            dpo::Loss::Ipo => {
                let gap = if tie { 0.0 } else { 1.0 / (2.0 * settings.beta) };
                (chosen.0 / chosen.1 - rejected.0 / rejected.1 - gap).powi(2)
            }
        }
    };
    let chosen: Vec<f64> =
        pairs.iter().flat_map(|pair| response_log_probs(toy, table, &pair.responses[0])).collect();
    mean(&pairs.iter().map(of_pair).collect::<Vec<_>>()) - settings.sft_weight * mean(&chosen)
}

#[test]
fn dpo_follows_its_loss_with_every_option() {
    let toy = Toy::variable();
    let mut pairs = toy.problem.reference.comparisons(&toy.problem.reward, 4, 0);
    pairs[3].comparisons[0].preference = Preference::Tie;
    let sigmoid = |label_smoothing| dpo::Loss::Sigmoid { label_smoothing };
    for (loss, sft_weight) in [
        (sigmoid(0.0), 0.0),
        (sigmoid(0.2), 0.0),
        (dpo::Loss::Ipo, 0.0),
        (dpo::Loss::ApoZero, 0.0),
        (sigmoid(0.0), 0.7),
    ] {
        let settings = dpo::Settings { beta: BETA, loss, sft_weight };
        let mut policy = Watched::new(toy.random_policy(1));
        let method = Dpo {
            policy: &mut policy,
            reference: toy.reference(),
            rankings: &pairs,
            held_out: &[],
            settings,
        };
        // The second step reads the reference's log-probabilities from the first's store.
        let reports = run(method, plan(2, pairs.len()));
        for ((table, _), report) in policy.updates.iter().zip(reports) {
            assert_gradient_of(table, |table| dpo_loss(&toy, table, &pairs, settings));
            assert_close(report.metrics["loss"], dpo_loss(&toy, table, &pairs, settings), 1e-12);
        }
    }
}

fn group_advantages(toy: &Toy, old: &Table, report: &StepReport, settings: grpo::Settings) -> Vec<f64> {
    let price = if settings.kl == KlPenalty::RewardK1 { settings.beta } else { 0.0 };
    let total = |model, trajectory| sampled_log_probs(model, trajectory).iter().sum::<f64>();
    let rewards: Vec<f64> = (report.samples.iter())
        .map(|s| {
            s.reward.unwrap() - price * (total(old, &s.trajectory) - total(toy.reference(), &s.trajectory))
        })
        .collect();
    let tasks: Vec<f64> = report.samples.iter().map(|sample| sample.reward.unwrap()).collect();
    let penalties: Vec<f64> = tasks.iter().zip(&rewards).map(|(task, net)| task - net).collect();
    let advantage = |(i, reward): (usize, &f64)| {
        let group = rewards.chunks(settings.group).nth(i / settings.group).unwrap();
        let baseline = match settings.baseline {
            Baseline::GroupMean => mean(group),
            Baseline::LeaveOneOut => (group.iter().sum::<f64>() - reward) / (settings.group - 1) as f64,
        };
        let in_group = i / settings.group * settings.group..(i / settings.group + 1) * settings.group;
        let compared = match settings.scale {
            Scale::Group => in_group.clone(),
            Scale::Batch => 0..rewards.len(),
            Scale::None => return reward - baseline,
        };
        let [task, penalty, net] =
            [&tasks, &penalties, &rewards].map(|values| standard_deviation(&values[compared.clone()]));
        let is_mostly_kl =
            2.0 * standard_deviation(&tasks[in_group.clone()]) <= standard_deviation(&penalties[in_group]);
        let divisor = match (settings.scale_with_kl, is_mostly_kl) {
            (true, _) => net + 1e-4,
            (false, true) => (task.max(penalty) + 1e-4).max(1.0),
            (false, false) => task.max(penalty) + 1e-4,
        };
        (reward - baseline) / divisor
    };
    rewards.iter().enumerate().map(advantage).collect()
}

fn grpo_loss(toy: &Toy, table: &Table, old: &Table, report: &StepReport, settings: grpo::Settings) -> f64 {
    let ClipRange { low, high } = settings.clip_range;
    let of_response = |(trajectory, advantage): (&Trajectory, f64)| -> Vec<f64> {
        let [now, old, reference] =
            [table, old, toy.reference()].map(|model| sampled_log_probs(model, trajectory));
        let of_token = |t: usize| {
            let d = reference[t] - now[t];
            let penalty = match settings.kl {
                KlPenalty::RewardK1 => 0.0,
                KlPenalty::LossK2 => d * d / 2.0,
                KlPenalty::LossK3 => d.exp() - d - 1.0,
            };
            surrogate(now[t], old[t], advantage, low, high) + settings.beta * penalty
        };
        (0..now.len()).map(of_token).collect()
    };
    let advantages = group_advantages(toy, old, report, settings);
    let losses: Vec<Vec<f64>> = trajectories(report).into_iter().zip(advantages).map(of_response).collect();
    match settings.aggregation {
        Aggregation::PerSequence => mean(&losses.iter().map(|tokens| mean(tokens)).collect::<Vec<_>>()),
        Aggregation::PerToken => mean(&losses.concat()),
        Aggregation::Constant => {
            losses.concat().iter().sum::<f64>() / (losses.len() * toy.grammar.length) as f64
        }
    }
}

#[test]
fn rloo_and_grpo_follow_their_loss_with_every_switch() {
    let toy = Toy::variable();
    let reward = toy.random_reward(2);
    let base = grpo::Settings {
        beta: BETA,
        group: 4,
        iterations: 3,
        clip_range: ClipRange { low: 0.05, high: 0.08 },
        sampling: Sampling { temperature: TEMPERATURE, ..toy.grammar.sampling() },
        ..grpo::Settings::rloo(0)
    };
    for kl in [KlPenalty::RewardK1, KlPenalty::LossK2, KlPenalty::LossK3] {
        for (baseline, scale, aggregation, scale_with_kl) in [
            (Baseline::LeaveOneOut, Scale::None, Aggregation::Constant, false),
            (Baseline::GroupMean, Scale::Group, Aggregation::PerSequence, false),
            (Baseline::GroupMean, Scale::Batch, Aggregation::PerToken, false),
            (Baseline::GroupMean, Scale::Group, Aggregation::PerSequence, true),
            (Baseline::GroupMean, Scale::Batch, Aggregation::PerToken, true),
        ] {
            let settings = grpo::Settings { kl, baseline, scale, aggregation, scale_with_kl, ..base };
            let mut policy = Watched::new(toy.random_policy(3));
            let method = Grpo {
                environment: &SingleTurn,
                policy: &mut policy,
                reference: Some(toy.reference()),
                reward: &reward,
                prompts: &toy.prompts,
                held_out: &[],
                settings,
            };
            let report = &run(method, plan(1, 16))[0];

            assert_eq!(policy.updates.len(), 3);
            assert!(
                report.metrics["policy/clipfrac_avg"] > 0.0 && report.metrics["policy/sampler_gap"] < 1e-12
            );
            for (table, _) in &policy.updates {
                assert_gradient_of(table, |table| {
                    grpo_loss(&toy, table, &policy.updates[0].0, report, settings)
                });
            }
        }
    }
}

#[test]
fn the_gradients_of_a_steps_minibatches_average_to_that_of_the_whole() {
    let toy = Toy::variable();
    let reward = toy.random_reward(2);
    let gradients = |minibatches| {
        let settings = grpo::Settings { beta: BETA, group: 4, minibatches, ..grpo::Settings::rloo(4) };
        let mut policy = Watched::new(toy.random_policy(3));
        let reference = Some(toy.reference() as _);
        let method = Grpo {
            environment: &SingleTurn,
            policy: &mut policy,
            reference,
            reward: &reward,
            prompts: &toy.prompts,
            held_out: &[],
            settings,
        };
        run(method, Plan { schedule: pistar_methods::Schedule::constant(0.0), ..plan(1, 16) });
        Vec::from_iter(policy.updates.iter().map(|(table, _)| table.gradient().to_vec()))
    };
    let parts = gradients(4);
    assert!(parts.len() == 4 && parts[0] != parts[1]);
    for (index, whole) in gradients(1)[0].iter().enumerate() {
        assert_close(mean(&Vec::from_iter(parts.iter().map(|part| part[index]))), *whole, 1e-12);
    }
}

fn distil(toy: &Toy, estimate: Estimate) -> (Table, StepReport) {
    let sampling = Sampling { temperature: TEMPERATURE, ..toy.grammar.sampling() };
    let settings = distill::Settings { sampling, responses_per_prompt: 4, estimate };
    let mut policy = Watched::new(toy.random_policy(4));
    let method = Distill {
        environment: &SingleTurn,
        policy: &mut policy,
        teacher: toy.reference(),
        prompts: &toy.prompts,
        held_out: &[],
        settings,
    };
    let report = run(method, plan(1, 16)).remove(0);
    (policy.updates.remove(0).0, report)
}

#[test]
fn distillation_lowers_the_kl_at_every_visited_prefix() {
    let toy = Toy::variable();
    let (student, report) = distil(&toy, Estimate::Vocabulary);
    let loss = |table: &Table| {
        let mut kls = Vec::new();
        for trajectory in trajectories(&report) {
            let response = trajectory.tokens();
            for t in 0..response.len() {
                let term = |token| {
                    let tokens = [&response[..t], &[token]].concat();
                    let [ours, theirs] = [table, toy.reference()].map(|model| {
                        token_log_probs(model, &trajectory.prompt.tokens, &tokens, TEMPERATURE)[t]
                    });
                    ours.exp() * (ours - theirs)
                };
                kls.push((0..toy.grammar.tokens() as u32).map(term).sum());
            }
        }
        mean(&kls)
    };
    assert_gradient_of(&student, loss);
    assert_close(report.metrics["loss"], loss(&student), 1e-12);
}

#[test]
fn sampled_distillation_weights_each_token_by_the_teachers_lead() {
    let toy = Toy::variable();
    let (student, report) = distil(&toy, Estimate::Sampled);
    let all = |model: &Table| -> Vec<f64> {
        trajectories(&report).iter().flat_map(|e| sampled_log_probs(model, e)).collect()
    };
    let weights: Vec<f64> =
        all(toy.reference()).iter().zip(all(&student)).map(|(theirs, ours)| theirs - ours).collect();
    assert_gradient_of(&student, |table| {
        -mean(
            &all(table).iter().zip(&weights).map(|(log_prob, weight)| weight * log_prob).collect::<Vec<_>>(),
        )
    });
}
