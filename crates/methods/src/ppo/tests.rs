//! PPO on a trajectory of several turns. No sampler makes one yet, so the test starts from the rollout.

use super::{Ppo, Settings};
use crate::*;
use crate::{Episodes, SingleTurn};

const TOOL_RESULT: [Token; 3] = [70, 80, 90];

/// As a reference, it gives token n the log-probability −n. As a critic, it values a token at its position.
struct Fixed;

fn per_token(sequences: &[&Sequence], number: impl Fn(&Sequence, usize) -> f64) -> Result<PerToken> {
    let of_sequence =
        |sequence: &&Sequence| sequence.trained_positions().map(|at| number(sequence, at)).collect();
    Ok(sequences.iter().map(of_sequence).collect())
}

impl LanguageModel for Fixed {
    fn play(&self, _: &[SampleRequest], _: Sampling, _: &mut dyn Episodes) -> Result<Vec<Vec<Turn>>> {
        unreachable!()
    }

    fn log_probs(&self, sequences: &[&Sequence], _: f64) -> Result<PerToken> {
        per_token(sequences, |sequence, at| -f64::from(sequence.tokens()[at]))
    }
}

impl Critic for Fixed {
    fn values(&self, sequences: &[&Sequence]) -> Result<PerToken> {
        per_token(sequences, |_, at| at as f64)
    }

    fn learn_values(&mut self, _: &[&Sequence], _: TokenLoss<f64>) -> Result<()> {
        unreachable!()
    }
}

impl Reward for Fixed {
    fn rewards(&self, trajectories: &[Trajectory]) -> Result<Rewards> {
        Ok(vec![10.0; trajectories.len()].into())
    }
}

impl Learner for Fixed {
    fn gradient_norm(&mut self) -> Result<f64> {
        unreachable!()
    }

    fn step(&mut self, _: Update) -> Result<()> {
        unreachable!()
    }

    fn discard_gradient(&mut self) {}
}

impl Policy for Fixed {
    fn learn_tokens(&mut self, _: &[&Sequence], _: f64, _: TokenLoss<TokenScore>) -> Result<()> {
        unreachable!()
    }

    fn learn_groups(&mut self, _: &[&[Sequence]], _: f64, _: GroupLoss) -> Result<()> {
        unreachable!()
    }
}

#[test]
fn kl_lengths_values_and_advantages_skip_the_environments_tokens() {
    let trajectory = Trajectory {
        record: None,
        prompt: Prompt { id: 0, tokens: vec![9] },
        turns: vec![
            Turn::Policy(Response { tokens: vec![1, 2], log_probs: vec![-0.5, -1.0], ended: true }),
            Turn::Environment(TOOL_RESULT.to_vec()),
            Turn::Policy(Response { tokens: vec![3], log_probs: vec![-1.0], ended: false }),
        ],
    };
    let settings = Settings {
        gamma: 0.5,
        lambda: 1.0,
        whiten_advantages: false,
        missing_end_penalty: 1.0,
        ..Settings::new(4)
    };
    let ppo = Ppo {
        environment: &SingleTurn,
        policy: &mut Fixed,
        reference: Some(&Fixed),
        reward: &Fixed,
        critic: &mut Fixed,
        prompts: &[],
        held_out: &[],
        pretraining_text: &[],
        settings,
    };
    let plan = Plan {
        length: Length::Steps(1),
        batch_size: 1,
        schedule: Schedule::constant(0.1),
        optimizer: crate::Optimizer::ADAMW,
        weight_decay: 0.0,
        max_grad_norm: None,
        seed: 0,
        shuffle: false,
        eval_steps: None,
    };
    let mut step = Step::new(&[0], &[0], &plan, &Solo);

    let rollout = ppo.sampler().score(vec![trajectory], &mut step).unwrap();
    let metrics = &step.report.metrics;
    assert_eq!(metrics["kl"], 0.5 + 1.0 + 2.0);
    assert_eq!(metrics["completions/mean_length"], 3.0);
    assert_eq!(metrics["completions/clipped_ratio"], 1.0);
    assert_eq!(metrics["num_tokens"], 7.0);

    // At β = 0.5 the tokens' rewards are −0.25, −0.5 and −1 + 10 − 1. The tool's result adds no discount.
    let batch = ppo.estimate_advantages(&rollout, 0.5, &mut step).unwrap();
    assert_eq!(batch[0].old_log_probs, [-0.5, -1.0, -1.0]);
    assert_eq!(batch[0].old_values, [1.0, 2.0, 6.0]);
    assert_eq!(batch[0].returns, [1.5, 3.5, 8.0]);
    assert_eq!(batch[0].advantages, [0.5, 1.5, 2.0]);
}
