//! PPO's update against its definition, and each of its options doing its job.

use pistar_exact::{Problem, RewardTable, Route, Table, TableCritic, Trainer};
use pistar_methods::SingleTurn;
use pistar_methods::ppo::{Ppo, PretrainingMix, Settings};
use pistar_methods::{
    AdaptiveKl, Critic, Learner, PerToken, Place, Plan, Result, Reward, Rewards, Sampling, Sequence,
    StepReport, TokenLoss, Trajectory, Update,
};

use crate::support::{
    BETA, Toy, Watched, assert_close, assert_gradient_of, mean, plan, run, standard_deviation, surrogate,
    token_log_probs,
};

/// A critic whose value is a fixed, arbitrary function of the tokens so far.
#[derive(Default)]
struct FixedCritic {
    /// For each update, the derivative at each context.
    derivatives: Vec<Vec<(Vec<u32>, f64)>>,
    rates: Vec<f64>,
}

fn value(context: &[u32]) -> f64 {
    context.iter().fold(0.3, |value: f64, &token| (3.0 * value + f64::from(token)).sin())
}

impl Learner for FixedCritic {
    fn gradient_norm(&mut self) -> Result<f64> {
        Ok(1.0)
    }

    fn step(&mut self, update: Update) -> Result<()> {
        self.rates.push(update.learning_rate);
        Ok(())
    }

    fn discard_gradient(&mut self) {}
}

impl Critic for FixedCritic {
    fn values(&self, sequences: &[&Sequence]) -> Result<PerToken> {
        Ok(sequences
            .iter()
            .map(|s| s.trained_positions().map(|at| value(&s.tokens()[..at])).collect())
            .collect())
    }

    fn learn_values(&mut self, sequences: &[&Sequence], loss: TokenLoss<f64>) -> Result<()> {
        let mut derivatives = Vec::new();
        for (sequence, tokens) in sequences.iter().enumerate() {
            for (token, at) in tokens.trained_positions().enumerate() {
                let context = &tokens.tokens()[..at];
                derivatives.push((context.to_vec(), loss(Place { sequence, token }, value(context))));
            }
        }
        self.derivatives.push(derivatives);
        Ok(())
    }
}

struct Centred(RewardTable, f64);

impl Reward for Centred {
    fn rewards(&self, trajectories: &[Trajectory]) -> Result<Rewards> {
        self.0.rewards(trajectories)
    }

    fn center(&self) -> f64 {
        self.1
    }
}

fn sampled_log_probs(model: &Table, report: &StepReport, settings: &Settings) -> PerToken {
    let of =
        |e: &Trajectory| token_log_probs(model, &e.prompt.tokens, &e.tokens(), settings.sampling.temperature);
    report.samples.iter().map(|sample| of(&sample.trajectory)).collect()
}

/// Every sampled token's context and A_t = Σ_k (γλ)^k·δ_t+k.
fn advantages(
    toy: &Toy,
    old: &Table,
    report: &StepReport,
    settings: &Settings,
    centre: f64,
) -> Vec<(Vec<u32>, f64)> {
    let [old, reference] = [old, toy.reference()].map(|model| sampled_log_probs(model, report, settings));
    let mut all = Vec::new();
    for (i, sample) in report.samples.iter().enumerate() {
        let prompt = &sample.trajectory.prompt;
        let response = sample.trajectory.tokens();
        let length = response.len();
        let context = |t: usize| [&prompt.tokens, &response[..t]].concat();
        let penalty = if sample.trajectory.ended() { 0.0 } else { settings.missing_end_penalty };
        let delta = |t: usize| {
            let last = t + 1 == length;
            let after = if last {
                sample.reward.unwrap() - centre - penalty
            } else {
                settings.gamma * value(&context(t + 1))
            };
            -settings.beta * (old[i][t] - reference[i][t]) + after - value(&context(t))
        };
        let decay = settings.gamma * settings.lambda;
        all.extend(
            (0..length)
                .map(|t| (context(t), (t..length).map(|k| decay.powi((k - t) as i32) * delta(k)).sum())),
        );
    }
    all
}

#[test]
fn an_update_follows_the_definition() {
    let toy = Toy::variable();
    let reward = Centred(toy.random_reward(0), 0.4);
    let text = [2, 40, 700].map(|response| toy.grammar.sequence(1, response));
    let plain =
        Settings { beta: BETA, epochs: 3, clip_range: 0.06, whiten_advantages: false, ..Settings::new(4) };
    let with_options = Settings {
        sampling: Sampling { temperature: 0.8, max_tokens: 4 },
        gamma: 0.9,
        lambda: 0.7,
        whiten_advantages: true,
        missing_end_penalty: 0.6,
        critic_learning_rate: Some(0.007),
        pretraining: Some(PretrainingMix { coefficient: 0.3, rows: text.len() }),
        ..plain
    };
    for settings in [plain, with_options] {
        let mut policy = Watched::new(toy.random_policy(1));
        let mut critic = FixedCritic::default();
        let method = Ppo {
            environment: &SingleTurn,
            policy: &mut policy,
            reference: Some(toy.reference()),
            reward: &reward,
            critic: &mut critic,
            prompts: &toy.prompts,
            held_out: &[],
            pretraining_text: &text,
            settings,
        };
        let report = &run(method, plan(1, 24))[0];
        assert!(report.metrics["policy/clipfrac_avg"] > 0.0 && report.metrics["policy/sampler_gap"] < 1e-12);
        assert_eq!(critic.rates, [settings.critic_learning_rate.unwrap_or(0.05); 3]);

        let old = &policy.updates[0].0;
        let (contexts, raw): (Vec<_>, Vec<f64>) =
            advantages(&toy, old, report, &settings, reward.1).into_iter().unzip();
        // The return is A + V, so the derivative of the mean of ½(V − return)² is −A/tokens.
        for context in &contexts {
            let expected: f64 =
                contexts.iter().zip(&raw).filter(|(at, _)| *at == context).map(|(_, a)| -a).sum();
            let got: f64 =
                critic.derivatives[0].iter().filter(|(at, _)| at == context).map(|(_, slope)| slope).sum();
            assert_close(got, expected / raw.len() as f64, 1e-12);
        }

        let (centre, scale) =
            if settings.whiten_advantages { (mean(&raw), standard_deviation(&raw)) } else { (0.0, 1.0) };
        let loss = |table: &Table| {
            let [now, old] = [table, old].map(|model| sampled_log_probs(model, report, &settings).concat());
            let term = |t: usize| surrogate(now[t], old[t], (raw[t] - centre) / scale, 0.06, 0.06);
            let of_text =
                |row: &Sequence| token_log_probs(table, &row.tokens()[..2], &row.tokens()[2..], 1.0);
            let coefficient = settings.pretraining.map_or(0.0, |mix| mix.coefficient);
            mean(&(0..raw.len()).map(term).collect::<Vec<_>>())
                - coefficient * mean(&text.each_ref().map(of_text).concat())
        };
        assert_eq!(policy.updates.len(), 3);
        for (table, _) in &policy.updates {
            assert_gradient_of(table, loss);
        }
    }
}

fn lab_settings(toy: &Toy) -> Settings {
    let Trainer::Ppo(settings) = Route::Ppo.trainer(&toy.problem, &toy.lab().budget) else { unreachable!() };
    settings
}

fn train_ppo(toy: &Toy, settings: Settings, text: &[Sequence], steps: u64) -> (Table, Vec<StepReport>) {
    let mut policy = toy.reference().clone();
    let method = Ppo {
        environment: &SingleTurn,
        policy: &mut policy,
        reference: Some(toy.reference()),
        reward: &toy.problem.reward,
        critic: &mut TableCritic::new(&toy.problem, settings.epochs),
        prompts: &toy.prompts,
        held_out: &[],
        pretraining_text: text,
        settings,
    };
    let mut plan: Plan = plan(steps, 32);
    plan.schedule.peak = 0.02;
    let reports = run(method, plan);
    (policy, reports)
}

#[test]
fn minibatches_share_out_each_epochs_responses() {
    let toy = Toy::variable();
    let mut policy = toy.reference().clone();
    let mut critic = FixedCritic::default();
    let method = Ppo {
        environment: &SingleTurn,
        policy: &mut policy,
        reference: Some(toy.reference()),
        reward: &toy.problem.reward,
        critic: &mut critic,
        prompts: &toy.prompts,
        held_out: &[],
        pretraining_text: &[],
        settings: Settings { epochs: 2, minibatches: 3, ..Settings::new(4) },
    };
    let tokens = run(method, plan(1, 20))[0].metrics["completions/mean_length"] * 20.0;

    let contexts: Vec<Vec<_>> =
        critic.derivatives.iter().map(|update| update.iter().map(|(at, _)| at).collect()).collect();
    assert_eq!(contexts.len(), 6);
    assert_ne!(contexts[..3], contexts[3..]);
    let [mut first, mut second] = [contexts[..3].concat(), contexts[3..].concat()];
    first.sort();
    second.sort();
    assert_eq!(first, second);
    assert_close(first.len() as f64, tokens, 1e-9);
}

#[test]
fn adaptive_beta_settles_at_the_target_kl_and_that_betas_optimum() {
    let toy = Toy::variable();
    // At the first β, π* is 0.45 from the reference.
    for target in [0.15, 0.9] {
        let adaptive_kl = Some(AdaptiveKl { target, horizon: Some(2000.0) });
        let (policy, reports) = train_ppo(&toy, Settings { adaptive_kl, ..lab_settings(&toy) }, &[], 1000);
        let beta = reports.last().unwrap().metrics["beta"];
        let end = toy.problem.at_beta(beta).locate(&toy.enumerate(&policy));
        assert_close(end.kl_to_reference, target, 0.15 * target);

        // How near PPO gets depends on β, so the yardstick is a run that had this β from the start.
        let (fixed, _) = train_ppo(&toy, Settings { beta, ..lab_settings(&toy) }, &[], 1000);
        let yardstick = toy.problem.at_beta(beta).locate(&toy.enumerate(&fixed)).kl_to_optimum;
        assert!(end.kl_to_optimum < 1.5 * yardstick, "{end:?} against {yardstick} at β = {beta}");
        assert!(toy.enumerate(&policy).kl(&toy.problem.optimum) > 3.0 * end.kl_to_optimum);
    }
}

#[test]
fn the_end_penalty_leads_to_the_optimum_of_the_penalised_reward() {
    let toy = Toy::variable();
    let (policy, _) = train_ppo(&toy, Settings { missing_end_penalty: 0.5, ..lab_settings(&toy) }, &[], 1000);
    let policy = toy.enumerate(&policy);

    let mut reward = toy.problem.reward.clone();
    for (response, value) in reward.values.iter_mut().flat_map(|row| row.iter_mut().enumerate()) {
        if toy.grammar.response(response).last().copied() != toy.grammar.end_token() {
            *value -= 0.5;
        }
    }
    assert!(policy.kl(&Problem::new(toy.problem.reference.clone(), reward, BETA).optimum) < 0.02);
    assert!(policy.kl(&toy.problem.optimum) > 0.08);
}

#[test]
fn ptx_keeps_the_pretraining_text_likelier() {
    let toy = Toy::variable();
    let pairs = toy.problem.reference.comparisons(&toy.problem.reward, 500, 0);
    let text: Vec<Sequence> = pairs.into_iter().flat_map(|pair| pair.responses).collect();
    // The text is samples of π_ref, so the loss on held-out text is this KL plus a constant.
    let forgetting = |pretraining| {
        let (policy, _) = train_ppo(&toy, Settings { pretraining, ..lab_settings(&toy) }, &text, 200);
        toy.problem.reference.kl(&toy.enumerate(&policy))
    };
    let with = forgetting(Some(PretrainingMix { coefficient: 1.0, rows: 32 }));
    let without = forgetting(None);
    assert!(with < 0.5 * without, "{with} with ptx, {without} without");
}
