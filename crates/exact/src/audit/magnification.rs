//! Measures whether normalising the advantages magnifies the KL penalty.
//!
//! That leaves π* a fixed point, and a table still gets there. But in a network, whose responses share weights, the
//! magnified penalty undoes what a rare success has taught. So an audit measures it directly.

use pistar_methods::grpo::{self, Grpo, Scale};
use pistar_methods::ppo::{self, Ppo};
use pistar_methods::{Algorithm, Result, RunState, Solo, StepReport, train};

use crate::{Budget, Lab, Problem, RewardTable, Subject, Trainer};

/// With equal rewards and a policy just off the reference: the norm of the trainer's gradient, divided by its norm
/// without any normalising. It is 1 for the methods that don't normalise.
pub fn kl_magnification<S: Subject>(lab: &Lab<S>, trainer: &Trainer) -> Result<f64> {
    let Lab { subject, problem, budget } = *lab;
    let one_step = Lab { budget: Budget { steps: 1, ..budget }, ..*lab };
    let policy = &mut one_step.run(&Trainer::Exact, budget.first_seed)?.policy;
    let reference = &subject.reference()?;
    let reward = &RewardTable::from_fn(problem.grammar(), |_, _| 0.0);
    let prompts = &problem.grammar().all_prompts();
    let responses = prompts.len() * budget.responses_per_prompt;

    let [normalised, plain] = match *trainer {
        Trainer::Grpo(settings) => {
            [settings, grpo::Settings { scale: Scale::None, ..settings }].map(|settings| {
                let method = Grpo {
                    policy,
                    reference: Some(reference),
                    reward,
                    environment: &problem.grammar(),
                    prompts,
                    held_out: &[],
                    settings,
                };
                gradient_norm(method, responses)
            })
        }
        Trainer::Ppo(settings) => [settings.whiten_advantages, false].map(|whiten_advantages| {
            let unrewarded = Problem::new(problem.reference.clone(), reward.clone(), problem.beta);
            let method = Ppo {
                environment: &problem.grammar(),
                policy,
                reference: Some(reference),
                reward,
                critic: &mut subject.critic(&unrewarded, settings.epochs)?,
                prompts,
                held_out: &[],
                pretraining_text: &[],
                settings: ppo::Settings {
                    whiten_advantages,
                    pretraining: None,
                    missing_end_penalty: 0.0,
                    ..settings
                },
            };
            gradient_norm(method, responses)
        }),
        _ => return Ok(1.0),
    };
    let plain = plain?;
    Ok(if plain > 0.0 { normalised? / plain } else { 1.0 })
}

/// Takes one step at a learning rate of zero, which leaves the policy as it is.
fn gradient_norm(mut method: impl Algorithm, responses: usize) -> Result<f64> {
    let plan = Budget::plan(1, responses.next_multiple_of(method.group_size()), 0.0, 0);
    let mut norm = 0.0;
    train(&mut method, &plan, &mut RunState::default(), &Solo, &mut |_: &_, _: &_, report: StepReport| {
        norm = report.metrics["grad_norm"];
    })?;
    Ok(norm)
}
