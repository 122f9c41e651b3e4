//! The learning rate over a run: a linear warm-up from zero, then a decay, each as in transformers.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decay {
    Constant,
    Linear,
    Cosine,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    pub peak: f64,
    pub warmup_steps: u64,
    pub decay: Decay,
    /// The share of the peak that the decay ends at.
    pub floor: f64,
}

impl Schedule {
    pub fn constant(rate: f64) -> Self {
        Self { peak: rate, warmup_steps: 0, decay: Decay::Constant, floor: 0.0 }
    }

    /// The share of the peak rate that is used after `done` of `total` steps.
    pub fn factor(&self, done: u64, total: u64) -> f64 {
        if done < self.warmup_steps {
            return done as f64 / self.warmup_steps as f64;
        }
        let progress =
            (done - self.warmup_steps) as f64 / total.saturating_sub(self.warmup_steps).max(1) as f64;
        let remaining = match self.decay {
            Decay::Constant => return 1.0,
            Decay::Linear => 1.0 - progress,
            Decay::Cosine => 0.5 * (1.0 + (std::f64::consts::PI * progress).cos()),
        };
        self.floor + (1.0 - self.floor) * remaining
    }
}
