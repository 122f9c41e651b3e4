//! The optimiser that the table and the linear scorer share.

use pistar_methods::Update;

/// Numbers in float64, with their gradient and AdamW's moments.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Parameters {
    pub values: Vec<f64>,
    pub gradient: Vec<f64>,
    first_moments: Vec<f64>,
    second_moments: Vec<f64>,
    steps: i32,
}

impl Parameters {
    pub fn new(values: Vec<f64>) -> Self {
        let zeros = vec![0.0; values.len()];
        Self {
            values,
            gradient: zeros.clone(),
            first_moments: zeros.clone(),
            second_moments: zeros,
            steps: 0,
        }
    }

    pub fn gradient_norm(&self) -> f64 {
        self.gradient.iter().map(|gradient| gradient * gradient).sum::<f64>().sqrt()
    }

    /// Takes one AdamW step, and clears the gradient.
    pub fn step(&mut self, update: Update) {
        self.steps += 1;
        let [beta1, beta2] = update.optimizer.betas;
        let steps = update.optimizer.step_for_bias(self.steps as u64) as i32;
        let step_size = update.learning_rate / (1.0 - beta1.powi(steps));
        let bias_correction = 1.0 / (1.0 - beta2.powi(steps));
        let decay = 1.0 - update.learning_rate * update.weight_decay;
        let moments = self.first_moments.iter_mut().zip(&mut self.second_moments);
        for ((value, gradient), (first, second)) in self.values.iter_mut().zip(&self.gradient).zip(moments) {
            let gradient = gradient * update.gradient_scale;
            *first += (1.0 - beta1) * (gradient - *first);
            *second += (1.0 - beta2) * (gradient * gradient - *second);
            *value = decay * *value
                - step_size * *first / ((*second * bias_correction).sqrt() + update.optimizer.epsilon);
        }
        self.discard_gradient();
    }

    pub fn discard_gradient(&mut self) {
        self.gradient.fill(0.0);
    }
}
