//! Supervised fine-tuning: the mean of −log π over the responses' tokens.

use crate::{Aim, Algorithm, Moments, Policy, Result, Sequence, Step, Target};

pub struct Sft<'a, P> {
    pub policy: &'a mut P,
    pub sequences: &'a [Sequence],
    pub held_out: &'a [Sequence],
}

pub fn aim() -> Aim {
    Aim::at(Target::Demonstrations)
}

impl<P: Policy> Algorithm for Sft<'_, P> {
    type State = ();
    type Model = P;

    fn model(&self) -> &P {
        self.policy
    }

    fn rows(&self) -> usize {
        self.sequences.len()
    }

    fn estimated_tokens(&self, row: usize) -> usize {
        self.sequences[row].tokens().len()
    }

    fn step(&mut self, _: &mut (), step: &mut Step) -> Result<()> {
        self.learn(step.select(self.sequences), step)
    }

    fn held_out_rows(&self) -> usize {
        self.held_out.len()
    }

    fn evaluate(&self, step: &mut Step) -> Result<()> {
        let log_probs = self.policy.log_probs(&step.select(self.held_out), 1.0)?;
        step.record_mean("loss", log_probs.iter().flatten().map(|log_prob| -log_prob).collect())?;
        Ok(())
    }
}

impl<P: Policy> Sft<'_, P> {
    pub(crate) fn learn(&mut self, batch: Vec<&Sequence>, step: &mut Step) -> Result<()> {
        let (loss, entropy) = learn_next_tokens(self.policy, &batch, 1.0, step)?;
        let loss = step.record_mean("loss", loss)?;
        let norm = step.update(self.policy, loss)?;
        step.record("grad_norm", norm);
        step.record_mean("entropy", entropy)?;
        step.record_tokens("num_tokens", batch)
    }
}

/// Adds the gradient of `weight` × the next-token loss. Returns the tokens' losses and entropies.
pub(crate) fn learn_next_tokens(
    policy: &mut impl Policy,
    batch: &[&Sequence],
    weight: f64,
    step: &Step,
) -> Result<(Moments, Moments)> {
    let token_count = step.trained_tokens(batch)?;
    let mut loss = Moments::default();
    let mut entropy = Moments::default();
    policy.learn_tokens(batch, 1.0, &mut |_, score| {
        loss.add(-score.log_prob);
        entropy.add(score.entropy);
        -weight / token_count
    })?;
    Ok((loss, entropy))
}
