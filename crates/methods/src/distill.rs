//! On-policy distillation: sample the student, and at each prefix it visits lower KL(student ‖ teacher).

use crate::rollout::{Rollout, RolloutSampler};
use crate::{
    Actor, Aim, Algorithm, Environment, LanguageModel, Moments, Plan, Prompt, Result, Sampling, Step,
    Student, Target,
};

pub struct Distill<'a, P, T> {
    pub policy: &'a mut P,
    pub teacher: &'a T,
    pub environment: &'a dyn Environment,
    pub prompts: &'a [Prompt],
    pub held_out: &'a [Prompt],
    pub settings: Settings,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settings {
    pub sampling: Sampling,
    pub responses_per_prompt: usize,
    pub estimate: Estimate,
}

/// How the KL at a prefix is estimated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Estimate {
    /// Summed exactly over the vocabulary.
    Vocabulary,
    /// From the sampled token alone.
    Sampled,
}

impl Settings {
    pub fn check(&self, plan: &Plan) -> Result<()> {
        plan.check(self.responses_per_prompt)?;
        self.sampling.check()
    }

    /// Both models are read at the same temperature, so any temperature has the teacher as its optimum.
    pub fn aim(&self) -> Aim {
        Aim::at(Target::Teacher)
    }
}

impl<P: Student<T>, T: LanguageModel> Algorithm for Distill<'_, P, T> {
    type State = ();
    type Model = P;

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        let Settings { responses_per_prompt, estimate, .. } = self.settings;
        // The sum over the vocabulary runs the teacher during the update, so its rollout needs no teacher.
        let needs_teacher = estimate == Estimate::Sampled;
        let rollout = self.sampler(needs_teacher).rollout(self.prompts, responses_per_prompt, step)?;
        let token_count = step.trained_tokens(&rollout.batch())?;
        let kls = match estimate {
            Estimate::Vocabulary => self.learn_whole_vocabulary(&rollout, token_count)?,
            Estimate::Sampled => self.learn_sampled_tokens(&rollout, token_count)?,
        };

        let loss = step.sum(kls.iter().sum())? / token_count;
        let norm = step.update(self.policy, loss)?;
        step.record("loss", loss);
        step.record("grad_norm", norm);
        step.record_mean("kl", kls.iter().copied().collect::<Moments>())?;
        for (sample, kl) in step.report.samples.iter_mut().zip(kls) {
            sample.kl = kl;
        }
        Ok(())
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        self.sampler(true).evaluate(self.held_out, step)
    }

    fn check(&self, plan: &Plan) -> Result<()> {
        self.settings.check(plan)
    }

    fn model(&self) -> &P {
        self.policy
    }

    fn rows(&self) -> usize {
        self.prompts.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.settings.sampling.estimated_tokens(&self.prompts[row], self.group_size())
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }

    fn group_size(&self) -> usize {
        self.settings.responses_per_prompt
    }
}

impl<P: Student<T>, T: LanguageModel> Distill<'_, P, T> {
    fn sampler(&self, with_teacher: bool) -> RolloutSampler<'_> {
        let reference = with_teacher.then_some(self.teacher as &dyn LanguageModel);
        let actor =
            Actor { model: self.policy, environment: self.environment, sampling: self.settings.sampling };
        RolloutSampler { actor, reference, reward: None }
    }

    /// Lowers the exact KL at each prefix. Returns each response's KL.
    fn learn_whole_vocabulary(&mut self, rollout: &Rollout, token_count: f64) -> Result<Vec<f64>> {
        let temperature = self.settings.sampling.temperature;
        let kls = self.policy.learn_from(self.teacher, &rollout.batch(), temperature, 1.0 / token_count)?;
        Ok(kls.iter().map(|token_kls| token_kls.iter().sum()).collect())
    }

    /// Raises each sampled token's log-probability with weight log(π_teacher/π). Returns each response's KL.
    fn learn_sampled_tokens(&mut self, rollout: &Rollout, token_count: f64) -> Result<Vec<f64>> {
        self.policy.learn_tokens(
            &rollout.batch(),
            self.settings.sampling.temperature,
            &mut |at, score| {
                (score.log_prob - rollout.reference_log_probs(at.sequence)[at.token]) / token_count
            },
        )?;
        Ok((0..rollout.len()).map(|response| rollout.kl(response)).collect())
    }
}
