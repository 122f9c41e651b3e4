//! A frozen sequence classifier with any number of labels: a decoder read at its last token, or an encoder read
//! at its first.

use pistar_kernels::{Backend, profile};
use pistar_methods::{Sequence, Token};

use crate::error::Result;
use crate::network::batch::{OutputPositions, Request};
use crate::network::encoder;
use crate::network::transformer::Transformer;

pub struct Classifier<B: Backend> {
    pub(crate) transformer: Transformer<B>,
}

impl<B: Backend> Classifier<B> {
    /// Each text's logit for each label.
    pub fn logits(&self, texts: &[&[Token]]) -> Result<Vec<Vec<f64>>> {
        let _timer = profile::phase("scores");
        let model = &self.transformer;
        for tokens in texts {
            model.check_tokens(tokens, 0)?;
        }
        let Some(modules) = &model.layout.encoder else { return self.decoder_logits(texts) };

        let mut logits = Vec::new();
        let mut rest = texts;
        while !rest.is_empty() {
            let (batch, later) = rest.split_at(batch_size(rest, model.limits.token_budget));
            let pooled = modules.pool(&model.parameters, &encoder::forward(model, batch)?)?;
            logits.extend(self.head(&pooled)?);
            rest = later;
        }
        Ok(logits)
    }

    fn decoder_logits(&self, texts: &[&[Token]]) -> Result<Vec<Vec<f64>>> {
        let sequences: Vec<Sequence> =
            texts.iter().map(|tokens| Sequence::from_response(&[], tokens)).collect();
        let sequences: Vec<&Sequence> = sequences.iter().collect();
        let mut logits = vec![Vec::new(); texts.len()];
        self.transformer.infer(Request::each(&sequences, OutputPositions::Last), |readouts, hidden| {
            let rows = self.head(hidden)?;
            for readout in readouts {
                logits[readout.place.sequence].clone_from(&rows[readout.row as usize]);
            }
            Ok(())
        })?;
        Ok(logits)
    }

    /// The logits of each row of `hidden`.
    fn head(&self, hidden: &B::Buffer) -> Result<Vec<Vec<f64>>> {
        let model = &self.transformer;
        let backend = model.backend();
        let logits = model.logits(hidden)?;
        let labels = backend.shape(&logits).columns;
        let bias = match model.layout.head.bias {
            Some(bias) => backend.download(model.parameters.weight(bias))?,
            None => vec![0.0; labels],
        };
        let with_bias =
            |row: &[f32]| row.iter().zip(&bias).map(|(logit, bias)| f64::from(logit + bias)).collect();
        Ok(backend.download(&logits)?.chunks(labels).map(with_bias).collect())
    }
}

/// How many of the first texts fit in the budget. One text always does.
fn batch_size(texts: &[&[Token]], token_budget: usize) -> usize {
    let mut tokens = 0;
    for (index, text) in texts.iter().enumerate() {
        tokens += text.len();
        if tokens > token_budget {
            return index.max(1);
        }
    }
    texts.len()
}
