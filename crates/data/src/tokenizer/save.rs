//! Saving a tokenizer, for transformers and for pistar.

use std::path::Path;

use pistar_methods::Token;
use serde_json::Value;

use super::Tokenizer;
use super::added::named_in;
use super::class::Class;
use crate::json::Object;
use crate::{Error, Result};

impl Tokenizer {
    /// Writes the tokenizer's files into `folder`, for transformers and for [`Self::load`].
    pub fn save(&self, folder: &Path) -> Result<()> {
        self.files.write(folder, self.inferred_settings())
    }

    /// As [`Self::save`], padding with [`Self::scorer_pad`]. That id is returned: the model's config.json
    /// needs it as `pad_token_id`.
    pub fn save_for_scorer(&self, folder: &Path) -> Result<Token> {
        let pad = self.scorer_pad()?;
        let mut settings = self.inferred_settings();
        settings.insert("pad_token".into(), self.inner.id_to_token(pad).into());
        // Padding on the left would move the positions that the model was trained on.
        settings.insert("padding_side".into(), "right".into());
        self.files.write(folder, settings)?;
        Ok(pad)
    }

    /// The pad id for a reward model. transformers reads a sequence's last token that is not this one, so it
    /// is a token that ends neither a plain text nor a chat.
    pub fn scorer_pad(&self) -> Result<Token> {
        let closing = self.tokenize(&self.closing).map(|closing| closing.ids).unwrap_or_default();
        // The model may have no row for a token that only a config file adds.
        let is_free = |id: &Token| {
            (*id as usize) < self.stored_size && !self.end_tokens.contains(id) && !closing.contains(id)
        };
        let own = self.named.get("pad_token").and_then(|text| self.inner.token_to_id(text.as_str()?));
        let added = self.inner.get_added_tokens_decoder();
        let special =
            added.iter().filter(|(_, token)| token.special).map(|(&id, _)| id).filter(is_free).max();
        let pad = own.filter(is_free).or(special).or_else(|| self.ordinary_pad(is_free));
        pad.ok_or_else(|| Error::NoPadToken { folder: self.files.folder.clone() })
    }

    /// Failing a special token, an ordinary one has to do, since the embedding has no row for a new one.
    /// transformers will then look for its spelling in every text, so this takes the longest one whose spelling
    /// is not the text that it stands for (as "Ġword" is not " word"). No real text holds that.
    fn ordinary_pad(&self, is_free: impl Fn(&Token) -> bool) -> Option<Token> {
        let mut tokens: Vec<_> = self.inner.get_vocab(false).into_iter().collect();
        tokens.sort_unstable_by_key(|(spelling, id)| (spelling.chars().count(), *id));
        let mut longest_first = tokens.into_iter().rev();
        longest_first
            .find(|(spelling, id)| is_free(id) && self.decode_all(&[*id]) != *spelling)
            .map(|(_, id)| id)
    }

    /// What was learned from config.json, which an adapter's folder won't have.
    fn inferred_settings(&self) -> Object {
        let own = named_in(&self.files);
        let mut settings = self.named.clone();
        settings.retain(|name, text| own.get(name) != Some(text));
        let named_class = self.files.option("tokenizer_class").and_then(Value::as_str);
        if named_class.map_or(Class::Generic, Class::named) != self.class {
            settings.insert("tokenizer_class".into(), self.class.name().into());
        }
        settings
    }
}
