//! A model's tokenizer, special tokens and chat template.

mod added;
mod class;
mod decode;
mod files;
mod save;

use std::path::Path;

use pistar_methods::Token;
use serde_json::Value;
use tokenizers::models::wordpiece::WordPiece;

use self::class::Class;
pub use self::class::{QWEN2_WORDS, QWEN3_5_WORDS};
pub use self::decode::TextStream;
use self::files::{Files, TemplateSources};
use crate::json::Object;
use crate::{ChatExtras, ChatTemplate, Error, Result, RowProblem};

/// A template that doesn't compile is an error only for chats, so the cause is kept until one comes.
type Compiled = Result<ChatTemplate, String>;

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    files: Files,
    class: Class,
    /// `eos_token` and its like.
    named: Object,
    sources: TemplateSources,
    template: Option<Compiled>,
    template_for_tools: Option<Compiled>,
    /// The token that ends plain text comes first.
    end_tokens: Vec<Token>,
    end_texts: Vec<String>,
    turn_end: Option<Token>,
    /// What the template writes after the text of the last assistant turn.
    closing: String,
    vocabulary_size: usize,
    /// The vocabulary's size without the tokens that only config files add.
    stored_size: usize,
}

/// What takes the place of a folder's own.
#[derive(Clone, Default, PartialEq)]
pub struct TokenizerChanges {
    /// The source of a chat template.
    pub template: Option<String>,
    /// The text of the token that ends plain text.
    pub end_token: Option<String>,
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

    /// Reads the folder as transformers 5 does.
    pub fn load(folder: &Path) -> Result<Self> {
        Self::load_changed(folder, &TokenizerChanges::default())
    }

    /// Saving writes the changes.
    pub fn load_changed(folder: &Path, changes: &TokenizerChanges) -> Result<Self> {
        let mut files = Files::read(folder)?;
        if let Some(token) = &changes.end_token {
            // A new token would have no row in the model.
            if Self::load(folder)?.inner.token_to_id(token).is_none() {
                return Err(Error::UnknownEndToken { token: token.clone(), folder: folder.into() });
            }
            files.replace_end_token(token);
        }
        let Some(source) = &changes.template else {
            let sources = files.templates()?;
            return Self::assemble(files, sources);
        };
        files.replace_templates(source);
        let tokenizer =
            Self::assemble(files, TemplateSources { usual: Some(source.clone()), for_tools: None })?;
        tokenizer.plain_turn_end()?;
        Ok(tokenizer)
    }

    /// What the template ends the assistant's turn with, if that is no special token.
    pub fn plain_turn_end(&self) -> Result<Option<String>> {
        if self.turn_end.is_some() {
            return Ok(None);
        }
        let closing = self.template(&ChatExtras::default()).and_then(ChatTemplate::closing_text);
        let closing = closing.map_err(|problem| Error::UnfitTemplate { cause: cause_of(problem) })?;
        Ok(Some(closing.trim().into()))
    }

    pub fn require_turn_end(&self) -> Result<()> {
        let Some(closing) = self.plain_turn_end()? else { return Ok(()) };
        let cause = format!(
            "it ends the assistant's turn with {closing:?}, which is no special token of this tokenizer, so responses \
             would never stop"
        );
        Err(Error::UnfitTemplate { cause })
    }

    /// The source of the template in a file, or of the usual one in a model's folder.
    pub fn template_source(path: &Path) -> Result<String> {
        if !path.is_dir() {
            return crate::file::read_text(path);
        }
        let usual = Files::read(path)?.templates()?.usual;
        usual.ok_or_else(|| Error::UnfitTemplate { cause: format!("{} has none", path.display()) })
    }

    fn assemble(files: Files, sources: TemplateSources) -> Result<Self> {
        let folder = &files.folder;
        let name = Self::VOCABULARY_FILES.into_iter().find(|name| files.get(name).is_some());
        let path = folder.join(name.ok_or_else(|| Error::NoTokenizer { folder: folder.clone() })?);
        let damaged = |cause| files::damaged(&path, cause);
        let mut inner = read_vocabulary(&files, &path).map_err(damaged)?;
        let stored_size = size_of_vocabulary(&inner);
        let class = Class::of(&files, &inner);
        let named = added::named_tokens(&files, class, &inner);
        class.rebuild(&mut inner, &files, &named).map_err(damaged)?;
        added::add_tokens(&mut inner, &files, &named).map_err(damaged)?;
        inner.set_encode_special_tokens(files.flag("split_special_tokens").unwrap_or(false));

        // BERT's texts end with its separator.
        let end_text = ["eos_token", "sep_token"].into_iter().find_map(|name| named.get(name));
        let end = inner.token_to_id(end_text.and_then(Value::as_str).unwrap_or("[SEP]"));
        let end = end.ok_or_else(|| Error::NoEndToken { folder: folder.clone() })?;

        let compile = |source: &str| ChatTemplate::new(source, &named).map_err(cause_of);
        let template = sources.usual.as_deref().map(compile);
        let usable = template.as_ref().and_then(|compiled| compiled.as_ref().ok());
        let closing = usable.and_then(|template| template.closing_text().ok()).unwrap_or_default();
        let turn_end = usable.and_then(|template| find_turn_end(&inner, template, &closing));
        let mut end_tokens = vec![end];
        end_tokens.extend(turn_end.filter(|&id| id != end));
        Ok(Self {
            class,
            template,
            template_for_tools: sources.for_tools.as_deref().map(compile),
            sources,
            end_texts: end_tokens.iter().filter_map(|&id| inner.id_to_token(id)).collect(),
            end_tokens,
            turn_end,
            closing,
            vocabulary_size: size_of_vocabulary(&inner),
            stored_size,
            inner,
            files,
            named,
        })
    }

    /// The token that ends plain text.
    pub fn end_token(&self) -> Token {
        self.end_tokens[0]
    }

    /// The tokens that end a response: [`Self::end_token`], and the one that closes an assistant turn.
    pub fn end_tokens(&self) -> &[Token] {
        &self.end_tokens
    }

    /// The token with which the chat template closes an assistant's turn. It is one of [`Self::end_tokens`].
    pub fn turn_end_token(&self) -> Option<Token> {
        self.turn_end
    }

    /// One more than the largest id. A model's embedding may have more rows.
    pub fn vocabulary_size(&self) -> usize {
        self.vocabulary_size
    }

    /// The texts that it reads as control tokens.
    pub fn special_tokens(&self) -> Vec<String> {
        let added = self.inner.get_added_tokens_decoder().into_values();
        let mut texts = Vec::from_iter(added.filter(|token| token.special).map(|token| token.content));
        texts.sort();
        texts
    }

    /// The texts of `eos_token` and its like, by those names.
    pub fn named_tokens(&self) -> &Object {
        &self.named
    }

    /// The tokens that it puts before a plain text.
    pub fn opening_tokens(&self) -> Vec<Token> {
        let Ok(encoding) = self.encode("a", true) else { return Vec::new() };
        let count = encoding.get_special_tokens_mask().iter().take_while(|&&added| added == 1).count();
        encoding.get_ids()[..count].to_vec()
    }

    /// In the form of tokenizer.json, with what its class and config files change.
    pub fn description(&self) -> Value {
        serde_json::json!(self.inner)
    }

    pub fn has_chat_template(&self) -> bool {
        self.template.is_some()
    }

    /// The source of the template for chats without tools.
    pub fn chat_template(&self) -> Option<&str> {
        self.sources.usual.as_deref()
    }

    /// Whether both have the same tokens under the same ids.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.inner.get_vocab(true) == other.inner.get_vocab(true)
    }

    /// Whether both turn every row into the same tokens and masks.
    pub fn encodes_like(&self, other: &Self) -> bool {
        let description = |tokenizer: &Self| tokenizer.inner.to_string(false).ok();
        self.sources == other.sources
            && self.named == other.named
            && self.inner.get_encode_special_tokens() == other.inner.get_encode_special_tokens()
            && description(self).is_some_and(|own| Some(own) == description(other))
    }

    pub(crate) fn template(&self, extras: &ChatExtras) -> Result<&ChatTemplate, RowProblem> {
        let for_tools = self.template_for_tools.as_ref().filter(|_| !extras.tools.is_empty());
        match for_tools.or(self.template.as_ref()) {
            Some(Ok(template)) => Ok(template),
            Some(Err(cause)) => Err(RowProblem::Template { cause: cause.clone() }),
            None => Err(RowProblem::NoChatTemplate { folder: self.files.folder.clone() }),
        }
    }

    pub(crate) fn end_texts(&self) -> &[String] {
        &self.end_texts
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
        let ids = encoding.get_ids();
        let added = encoding.get_special_tokens_mask();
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
            .map_err(|cause| RowProblem::Tokenizer { cause: cause.to_string() })
    }

    /// `text` without the end tokens that are typed at its end.
    pub(crate) fn without_end<'t>(&self, mut text: &'t str) -> &'t str {
        while let Some(rest) = self.end_texts.iter().find_map(|end| text.trim_end().strip_suffix(end)) {
            text = rest;
        }
        text
    }
}

impl Tokenized {
    fn new(encoding: &tokenizers::Encoding, tokens: std::ops::Range<usize>) -> Self {
        let ends = encoding.get_offsets()[tokens.clone()].iter().map(|&(_, end)| end).collect();
        Self { ids: encoding.get_ids()[tokens].to_vec(), ends }
    }
}

/// Reads tokenizer.json, or else BERT's vocab.txt at `path`, which its class completes.
fn read_vocabulary(files: &Files, path: &Path) -> tokenizers::Result<tokenizers::Tokenizer> {
    let mut inner = match files.get(files::TOKENIZER) {
        Some(bytes) => tokenizers::Tokenizer::from_bytes(bytes)?,
        None => tokenizers::Tokenizer::new(WordPiece::from_file(&path.to_string_lossy()).build()?),
    };
    inner.with_padding(None).with_truncation(None)?;
    Ok(inner)
}

fn size_of_vocabulary(inner: &tokenizers::Tokenizer) -> usize {
    inner.get_vocab(true).into_values().max().map_or(0, |last| last as usize + 1)
}

/// The first added token of `closing`, passing over any that also ends the reasoning within a turn.
fn find_turn_end(inner: &tokenizers::Tokenizer, template: &ChatTemplate, closing: &str) -> Option<Token> {
    let added = inner.get_added_tokens_decoder();
    let within_turn = template.text_after_reasoning().unwrap_or_default();
    let mut rest = closing;
    loop {
        rest = rest.trim_start();
        let leading = added.iter().filter(|(_, token)| rest.starts_with(&token.content));
        let (&id, token) = leading.max_by_key(|(_, token)| token.content.len())?;
        if !within_turn.contains(&token.content) {
            return Some(id);
        }
        rest = &rest[token.content.len()..];
    }
}

fn cause_of(problem: RowProblem) -> String {
    match problem {
        RowProblem::Template { cause } => cause,
        other => other.to_string(),
    }
}
