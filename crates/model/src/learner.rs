//! What the language model and the scalar model do in the same way.

/// Implements `Learner` for a model that has a `transformer`.
macro_rules! learner {
    ($model:ident) => {
        impl<B: Backend> pistar_methods::Learner for $model<B> {
            fn gradient_norm(&mut self) -> pistar_methods::Result<f64> {
                Ok(self.transformer.parameters.gradient_norm()?)
            }

            fn step(&mut self, update: pistar_methods::Update) -> pistar_methods::Result<()> {
                Ok(self.transformer.parameters.step(update)?)
            }

            fn router_loss(&self) -> Option<f64> {
                self.transformer.router_loss.value
            }

            fn discard_gradient(&mut self) {
                self.transformer.parameters.discard_gradient();
            }
        }

        impl<B: Backend> $model<B> {
            pub fn architecture(&self) -> &$crate::Architecture {
                &self.transformer.architecture
            }

            pub fn weights(&self) -> $crate::Result<$crate::NamedTensors> {
                self.transformer.parameters.named_weights()
            }

            /// The gradient gathered since the last step.
            pub fn gradients(&self) -> $crate::Result<$crate::NamedTensors> {
                self.transformer.parameters.named_gradients()
            }
        }
    };
}

pub(crate) use learner;
