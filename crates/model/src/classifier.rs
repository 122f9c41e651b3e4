//! A frozen sequence classifier with any number of labels: a decoder read at its last token, or an encoder read
//! at its first.

use pistar_kernels::{Backend, DType, Shape, profile};
use pistar_methods::{Sequence, Token};

use crate::Result;
use crate::batch::{Reading, Request};
use crate::blueprint::Pooler;
use crate::transformer::Transformer;

pub struct Classifier<B: Backend> {
    pub(crate) transformer: Transformer<B>,
}

impl<B: Backend> Classifier<B> {
    /// Each text's logit for each label.
    pub fn logits(&self, texts: &[&[Token]]) -> Result<Vec<Vec<f64>>> {
        let _timer = profile::phase("scores");
        let model = &self.transformer;
        texts.iter().try_for_each(|tokens| model.check_tokens(tokens, 0))?;
        let Some(pooler) = &model.parameters.blueprint.pooler else { return self.of_last_tokens(texts) };

        let (mut logits, mut rest) = (Vec::new(), texts);
        while !rest.is_empty() {
            let mut tokens = 0;
            let fitting = rest.iter().take_while(|text| {
                tokens += text.len();
                tokens <= model.limits.token_budget
            });
            let batch;
            (batch, rest) = rest.split_at(fitting.count().max(1));
            logits.extend(self.head(&self.pooled(pooler, &self.encoded_first_tokens(batch)?)?)?);
        }
        Ok(logits)
    }

    fn of_last_tokens(&self, texts: &[&[Token]]) -> Result<Vec<Vec<f64>>> {
        let sequences: Vec<Sequence> =
            texts.iter().map(|tokens| Sequence::from_response(&[], tokens)).collect();
        let mut logits = vec![Vec::new(); texts.len()];
        self.transformer.infer(
            Request::each(&Vec::from_iter(&sequences), Reading::Last),
            |reads, hidden| {
                let rows = self.head(hidden)?;
                reads
                    .iter()
                    .for_each(|read| logits[read.place.sequence].clone_from(&rows[read.row as usize]));
                Ok(())
            },
        )?;
        Ok(logits)
    }

    /// An encoder's tokens see what follows them, so equal prefixes share nothing. Its norms come after their sums.
    fn encoded_first_tokens(&self, texts: &[&[Token]]) -> Result<B::Buffer> {
        let model = &self.transformer;
        let (backend, architecture, blueprint) =
            (model.backend(), &model.architecture, &model.parameters.blueprint);
        let (mut firsts, mut positions, mut ends) = (Vec::new(), Vec::new(), Vec::new());
        for text in texts {
            firsts.push(ends.len() as u32);
            positions.extend(0..text.len() as u32);
            ends.resize(positions.len(), positions.len() as u32);
        }
        let tree = backend.tree(&ends, architecture.attention.reach)?;
        let embedded = model.embed(&model.input(&texts.concat(), &positions, &firsts)?)?;

        let mut stream = model.norm(&blueprint.final_norm, &embedded)?;
        for layer in &blueprint.layers {
            let attended =
                backend.attention(architecture.heads, &tree, &model.linear(&layer.qkv, &stream, None)?)?;
            stream = model.norm(
                &layer.attention_norm,
                &model.linear(&layer.attention_output, &attended, Some(&stream))?,
            )?;
            let activated =
                backend.activate(architecture.activation, &model.linear(&layer.up, &stream, None)?)?;
            stream = model
                .norm(&layer.feed_forward_norm, &model.linear(&layer.down, &activated, Some(&stream))?)?;
        }
        Ok(backend.gather(&stream, &backend.rows(&firsts)?)?)
    }

    /// With one row for each text, this is too little work to deserve a kernel.
    fn pooled(&self, pooler: &Pooler, first_tokens: &B::Buffer) -> Result<B::Buffer> {
        let backend = self.transformer.backend();
        let mut values = backend.download(&self.transformer.linear(&pooler.dense, first_tokens, None)?)?;
        values.iter_mut().for_each(|value| *value = (pooler.function)(*value));
        Ok(backend.upload(&values, backend.shape(first_tokens), DType::F32)?)
    }

    fn head(&self, hidden: &B::Buffer) -> Result<Vec<Vec<f64>>> {
        let (backend, parameters) = (self.transformer.backend(), &self.transformer.parameters);
        let logits = self.transformer.logits(hidden)?;
        let Shape { columns: labels, .. } = backend.shape(&logits);
        let bias = parameters.blueprint.head.bias.map(|bias| backend.download(parameters.weight(bias)));
        let bias = bias.transpose()?.unwrap_or_else(|| vec![0.0; labels]);
        let biased =
            |row: &[f32]| row.iter().zip(&bias).map(|(logit, bias)| f64::from(logit + bias)).collect();
        Ok(backend.download(&logits)?.chunks(labels).map(biased).collect())
    }
}
