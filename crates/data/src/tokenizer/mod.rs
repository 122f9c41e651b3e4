//! A model's tokenizer, special tokens and chat template.

mod decode;
mod files;
mod wordpiece;

use std::path::Path;

use pistar_methods::Token;
use serde_json::Value;
use tokenizers::{AddedToken, PreTokenizerWrapper};

pub use self::decode::TextStream;
use self::files::{Files, Object};
use crate::{ChatExtras, ChatTemplate, Error, Result, RowProblem};

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    files: Files,
    /// `eos_token` and its like.
    named: Object,
    /// The usual one, and the one for chats with tools. One that doesn't compile is an error only for its chats.
    templates: [Option<Result<ChatTemplate, String>>; 2],
    /// The tokenizer's own end token comes first.
    end_tokens: Vec<Token>,
    end_texts: Vec<String>,
    /// What the template writes after the text of the last assistant turn.
    closing: String,
    vocabulary_size: usize,
}

pub(crate) struct Tokenized {
    pub ids: Vec<Token>,
    /// The byte of the text at which each token ends.
    pub ends: Vec<usize>,
}

impl Tokenizer {
    /// The files that may make up a tokenizer.
    pub const FILES: &[&str] = files::NAMES;
    /// It needs one of these.
    pub const VOCABULARY_FILES: [&str; 2] = [files::TOKENIZER, files::VOCABULARY];

    /// Special tokens that the tokenizer's files don't name are taken from the folder's config.json.
    pub fn load(folder: &Path) -> Result<Self> {
        let files = Files::read(folder)?;
        let templates = files.templates()?;
        Self::assemble(files, templates)
    }

    /// With this chat template in place of any that the folder has. Saving writes it.
    pub fn load_with_template(folder: &Path, source: String) -> Result<Self> {
        let mut files = Files::read(folder)?;
        files.replace_templates(&source);
        let tokenizer = Self::assemble(files, [Some(source), None])?;
        let cause = match &tokenizer.templates[0] {
            Some(Err(cause)) => cause.clone(),
            Some(Ok(template)) if !tokenizer.template_closes_turns() => {
                template.closing_text().map_or_else(cause_of, |closing| {
                    format!(
                        "it ends the assistant's turn with {:?}, which is no special token of this tokenizer, so responses would never stop",
                        closing.trim()
                    )
                })
            }
            _ => return Ok(tokenizer),
        };
        Err(Error::UnfitTemplate { cause })
    }

    /// The source of the template in a file, or of the usual one in a model's folder.
    pub fn template_source(path: &Path) -> Result<String> {
        if !path.is_dir() {
            return crate::file::read_text(path);
        }
        let [usual, _] = Files::read(path)?.templates()?;
        usual.ok_or_else(|| Error::UnfitTemplate { cause: format!("{} has none", path.display()) })
    }

    fn assemble(files: Files, templates: [Option<String>; 2]) -> Result<Self> {
        let (folder, mut named) = (&files.folder.clone(), files.named_tokens());
        let source = Self::VOCABULARY_FILES.into_iter().find(|name| files.get(name).is_some());
        let source = folder.join(source.ok_or_else(|| Error::NoTokenizer { folder: folder.clone() })?);
        let damaged = |cause| files::damaged(&source, cause);
        let inner = files.get(files::TOKENIZER).map(tokenizers::Tokenizer::from_bytes);
        let mut inner =
            inner.unwrap_or_else(|| wordpiece::build(&source, &files, &named)).map_err(damaged)?;
        inner.with_padding(None).with_truncation(None).map_err(damaged)?;
        if files.class().is_some_and(|class| class.starts_with("GPT2Tokenizer")) {
            skip_digit_splitting(&mut inner);
        }

        fill_from_model_config(&mut named, &inner, folder)?;
        let special = not_yet_added(&named, &inner);
        inner.add_special_tokens(special).map_err(damaged)?;
        // BERT's texts end with its separator.
        let (separator, usual) = wordpiece::SPECIAL_TOKENS[1];
        let end = named.get("eos_token").or(named.get(separator)).map_or(Some(usual), Value::as_str);
        let end = end.and_then(|text| inner.token_to_id(text));
        let end = end.ok_or_else(|| Error::NoEndToken { folder: folder.into() })?;

        let compiled = |source: String| ChatTemplate::new(&source, &named).map_err(cause_of);
        let templates = templates.map(|source| source.map(compiled));
        let closing =
            templates[0].iter().flatten().find_map(|usual| usual.closing_text().ok()).unwrap_or_default();
        let mut end_tokens = vec![end];
        end_tokens.extend(leading_added_token(&inner, closing.trim_start()).filter(|&id| id != end));
        let end_texts = end_tokens.iter().filter_map(|&id| inner.id_to_token(id)).collect();
        let vocabulary_size = inner.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1);
        Ok(Self { inner, files, named, templates, end_tokens, end_texts, closing, vocabulary_size })
    }

    /// The token that ends plain text.
    pub fn end_token(&self) -> Token {
        self.end_tokens[0]
    }

    /// The tokens that end a response: [`Self::end_token`], and the one that closes an assistant turn.
    pub fn end_tokens(&self) -> &[Token] {
        &self.end_tokens
    }

    /// One more than the largest id. A model's embedding may have more rows.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary_size
    }

    pub fn has_chat_template(&self) -> bool {
        self.templates[0].is_some()
    }

    /// Whether both have the same tokens under the same ids.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.inner.get_vocab(true) == other.inner.get_vocab(true)
    }

    /// The pad id for a reward model. transformers reads a sequence's last token that is not this one, so it
    /// is a token that ends neither a plain text nor a chat.
    pub fn scorer_pad(&self) -> Result<Token> {
        let closing = self.tokenize(&self.closing).map(|closing| closing.ids).unwrap_or_default();
        let is_free = |id: &Token| !self.end_tokens.contains(id) && !closing.contains(id);
        let named = |name| self.inner.token_to_id(self.named.get(name)?.as_str()?);
        let added = self.inner.get_added_tokens_decoder();
        let special =
            added.iter().filter(|(_, token)| token.special).map(|(&id, _)| id).filter(is_free).max();
        // Failing a special token, an ordinary one has to do, since the embedding has no row for a new one.
        // transformers will then look for its spelling in every text, so take the longest one whose spelling
        // is not the text it stands for (as "Ġword" is not " word"): no real text holds that.
        let ordinary = || {
            let mut tokens: Vec<_> = self.inner.get_vocab(false).into_iter().collect();
            tokens.sort_unstable_by_key(|(spelling, id)| (spelling.chars().count(), *id));
            let is_disguised = |(spelling, id): &(String, Token)| self.decode_all(&[*id]) != *spelling;
            tokens.into_iter().rev().filter(is_disguised).map(|(_, id)| id).find(is_free)
        };
        let pad = named("pad_token").filter(is_free).or(special).or_else(ordinary);
        pad.ok_or_else(|| Error::NoPadToken { folder: self.files.folder.clone() })
    }

    /// Writes the tokenizer's files into `folder`, for transformers and for [`Self::load`].
    pub fn save(&self, folder: &Path) -> Result<()> {
        self.files.write(folder, self.tokens_from_model_config())
    }

    /// As [`Self::save`], padding with [`Self::scorer_pad`]. That id is returned: the model's config.json
    /// needs it as `pad_token_id`.
    pub fn save_for_scorer(&self, folder: &Path) -> Result<Token> {
        let pad = self.scorer_pad()?;
        let mut settings = self.tokens_from_model_config();
        settings.insert("pad_token".into(), self.inner.id_to_token(pad).into());
        // Padding on the left would move the positions that the model was trained on.
        settings.insert("padding_side".into(), "right".into());
        self.files.write(folder, settings).map(|()| pad)
    }

    fn tokens_from_model_config(&self) -> Object {
        let own = self.files.named_tokens();
        self.named.clone().into_iter().filter(|(name, _)| !own.contains_key(name)).collect()
    }

    pub(crate) fn template(&self, extras: &ChatExtras) -> Result<&ChatTemplate, RowProblem> {
        let [usual, for_tools] = &self.templates;
        match for_tools.as_ref().filter(|_| !extras.tools.is_empty()).or(usual.as_ref()) {
            Some(Ok(template)) => Ok(template),
            Some(Err(cause)) => Err(RowProblem::Template { cause: cause.clone() }),
            None => Err(RowProblem::NoChatTemplate { folder: self.files.folder.clone() }),
        }
    }

    pub(crate) fn end_texts(&self) -> &[String] {
        &self.end_texts
    }

    pub(crate) fn template_closes_turns(&self) -> bool {
        self.leading_end_length(&self.closing) > 0
    }

    /// Adds no token of its own.
    pub(crate) fn tokenize(&self, text: &str) -> Result<Tokenized, RowProblem> {
        let encoding = self.encode(text, false)?;
        Ok(Tokenized::new(&encoding, 0..encoding.len()))
    }

    /// Adds the tokens that the tokenizer puts before a text, unless the text starts with them, and leaves
    /// the text open.
    pub(crate) fn tokenize_plain(&self, text: &str) -> Result<Tokenized, RowProblem> {
        let encoding = self.encode(text, true)?;
        let (ids, added) = (encoding.get_ids(), encoding.get_special_tokens_mask());
        let end = added.iter().rposition(|&added| added == 0).map_or(0, |last| last + 1);
        let opening = added[..end].iter().take_while(|&&added| added == 1).count();
        let start = if ids[opening..].starts_with(&ids[..opening]) { opening } else { 0 };
        Ok(Tokenized::new(&encoding, start..end))
    }

    /// Between the tokens that the tokenizer puts before and after a text.
    pub(crate) fn tokenize_enclosed(&self, text: &str) -> Result<Vec<Token>, RowProblem> {
        Ok(self.encode(text, true)?.get_ids().to_vec())
    }

    fn encode(&self, text: &str, add_special_tokens: bool) -> Result<tokenizers::Encoding, RowProblem> {
        self.inner
            .encode(text, add_special_tokens)
            .map_err(|e| RowProblem::Tokenizer { cause: e.to_string() })
    }

    /// `text` without the end tokens that are typed at its end.
    pub(crate) fn without_end<'t>(&self, mut text: &'t str) -> &'t str {
        while let Some(rest) = self.end_texts.iter().find_map(|end| text.trim_end().strip_suffix(end)) {
            text = rest;
        }
        text
    }

    /// The length of the end token that `text` starts with, whitespace before it included, or zero.
    pub(crate) fn leading_end_length(&self, text: &str) -> usize {
        let rest = self.end_texts.iter().find_map(|end| text.trim_start().strip_prefix(end));
        rest.map_or(0, |rest| text.len() - rest.len())
    }
}

impl Tokenized {
    fn new(encoding: &tokenizers::Encoding, tokens: std::ops::Range<usize>) -> Self {
        let ends = encoding.get_offsets()[tokens.clone()].iter().map(|&(_, end)| end).collect();
        Self { ids: encoding.get_ids()[tokens].to_vec(), ends }
    }
}

/// transformers 5 builds a `GPT2Tokenizer` without the step that SmolLM2's tokenizer.json has for digits. That
/// changes the ids of whitespace before a digit, and a trained model is read back with transformers' ids.
fn skip_digit_splitting(inner: &mut tokenizers::Tokenizer) {
    if let Some(PreTokenizerWrapper::Sequence(steps)) = inner.get_pre_tokenizer()
        && let &[PreTokenizerWrapper::Digits(_), PreTokenizerWrapper::ByteLevel(bytes)] = steps.as_ref()
    {
        inner.with_pre_tokenizer(Some(bytes));
    }
}

/// Older folders leave the special tokens to the defaults of transformers' tokenizer class.
fn fill_from_model_config(named: &mut Object, inner: &tokenizers::Tokenizer, folder: &Path) -> Result<()> {
    if named.contains_key("eos_token") {
        return Ok(());
    }
    let config = files::read_object(&folder.join("config.json"))?;
    for name in ["bos_token", "eos_token"] {
        let id = config.get(&format!("{name}_id")).and_then(|ids| ids.get(0).unwrap_or(ids).as_u64());
        if let Some(text) = id.and_then(|id| inner.id_to_token(id.try_into().ok()?)) {
            named.entry(name).or_insert(text.into());
        }
    }
    Ok(())
}

/// transformers makes every named token special, whether or not tokenizer.json does.
fn not_yet_added(named: &Object, inner: &tokenizers::Tokenizer) -> Vec<AddedToken> {
    let added = inner.get_added_tokens_decoder();
    let is_ordinary = |text: &&str| inner.token_to_id(text).is_some_and(|id| !added.contains_key(&id));
    let texts = named.values().filter_map(Value::as_str).filter(is_ordinary);
    texts.map(|text| AddedToken::from(text, true)).collect()
}

fn leading_added_token(inner: &tokenizers::Tokenizer, text: &str) -> Option<Token> {
    let added = inner.get_added_tokens_decoder().into_iter();
    let leading = added.filter(|(_, token)| text.starts_with(&token.content));
    leading.max_by_key(|(_, token)| token.content.len()).map(|(id, _)| id)
}

fn cause_of(problem: RowProblem) -> String {
    match problem {
        RowProblem::Template { cause } => cause,
        other => other.to_string(),
    }
}
