//! The optimiser that the table and the linear scorer share.

use pistar_methods::Update;

/// Numbers in float64, with their gradient and AdamW's moments.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Parameters {
    pub values: Vec<f64>,
    pub gradient: Vec<f64>,
    moments: Vec<(f64, f64)>,
    steps: i32,
}

impl Parameters {
    pub fn new(values: Vec<f64>) -> Self {
        Self { gradient: vec![0.0; values.len()], moments: vec![(0.0, 0.0); values.len()], steps: 0, values }
    }

    pub fn gradient_norm(&self) -> f64 {
        self.gradient.iter().map(|slope| slope * slope).sum::<f64>().sqrt()
    }

    pub fn step(&mut self, update: Update) {
        self.steps += 1;
        let rate = update.learning_rate / (1.0 - Update::BETA1.powi(self.steps));
        let unbias = 1.0 / (1.0 - Update::BETA2.powi(self.steps));
        let kept = 1.0 - update.learning_rate * update.weight_decay;
        for ((value, slope), (mean, square)) in
            self.values.iter_mut().zip(&self.gradient).zip(&mut self.moments)
        {
            let slope = slope * update.gradient_scale;
            *mean += (1.0 - Update::BETA1) * (slope - *mean);
            *square += (1.0 - Update::BETA2) * (slope * slope - *square);
            *value = kept * *value - rate * *mean / ((*square * unbias).sqrt() + Update::EPSILON);
        }
        self.discard_gradient();
    }

    pub fn discard_gradient(&mut self) {
        self.gradient.fill(0.0);
    }
}
