//! How a language's prompts, prefixes and responses are spelled and numbered.

use pistar_methods::{Error, Prompt, Result, Sampling, Sequence, Token};

/// For each prompt, one number for each response.
pub type PerResponse = Vec<Vec<f64>>;

/// The sizes that decide which prompts and responses a language has.
///
/// Tokens 0 to `symbols` − 1 are symbols, and the end token follows them.
///
/// Strings of symbols are numbered shortest first, so string n followed by symbol s is n·symbols + s + 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grammar {
    pub prompts: usize,
    pub symbols: usize,
    /// The most tokens in a response. One that reaches this many symbols is cut, with no end token.
    pub length: usize,
    pub has_end_token: bool,
    /// With this, a tool adds one symbol after so many of the policy's. That symbol follows from what comes before it,
    /// so responses and prefixes are numbered without it.
    pub tool_after: Option<usize>,
}

/// A trained token, and the (prompt, prefix) that it was chosen at.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Choice {
    pub context: usize,
    pub token: usize,
}

impl Grammar {
    /// The number of different tokens.
    pub fn tokens(&self) -> usize {
        self.symbols + usize::from(self.has_end_token)
    }

    pub fn end_token(&self) -> Option<Token> {
        self.has_end_token.then_some(self.symbols as Token)
    }

    pub fn sampling(&self) -> Sampling {
        Sampling { temperature: 1.0, max_tokens: self.length + usize::from(self.tool_after.is_some()) }
    }

    /// What the tool answers to the policy's first turn.
    pub(crate) fn tool_result(&self, prompt: usize, turn: &[Token]) -> Token {
        ((turn.iter().product::<Token>() as usize + prompt) % self.symbols) as Token
    }

    /// The policy's first turn, if the tool answers it, and the rest of a response.
    fn turns<'a>(&self, response: &'a [Token]) -> Option<(&'a [Token], &'a [Token])> {
        response.split_at_checked(self.tool_after?).filter(|(_, rest)| !rest.is_empty())
    }

    /// A response with the tool's symbol in its place.
    pub(crate) fn with_tool_result(&self, prompt: usize, response: &[Token]) -> Vec<Token> {
        match self.turns(response) {
            Some((first, rest)) => [first, &[self.tool_result(prompt, first)], rest].concat(),
            None => response.into(),
        }
    }

    /// The number of responses to one prompt.
    pub fn responses(&self) -> usize {
        self.strings_shorter_than(self.length.saturating_add(1)) - self.first_response()
    }

    /// The number of (prompt, prefix) pairs at which a token is chosen.
    pub(crate) fn contexts(&self) -> usize {
        self.prompts * self.prefixes()
    }

    pub(crate) fn prefixes(&self) -> usize {
        self.strings_shorter_than(self.length)
    }

    fn strings_shorter_than(&self, length: usize) -> usize {
        (0..length).fold(0, |count, _| count * self.symbols + 1)
    }

    fn first_response(&self) -> usize {
        if self.has_end_token { 0 } else { self.prefixes() }
    }

    fn string_number(&self, symbols: &[Token]) -> usize {
        symbols.iter().fold(0, |number, &symbol| number * self.symbols + symbol as usize + 1)
    }

    pub(crate) fn context(&self, prompt: usize, prefix: &[Token]) -> usize {
        prompt * self.prefixes() + self.string_number(prefix)
    }

    /// A response without its end token.
    pub fn symbols_of<'a>(&self, response: &'a [Token]) -> &'a [Token] {
        self.end_token().and_then(|end| response.strip_suffix(&[end])).unwrap_or(response)
    }

    /// One character for each symbol, as in a language's file.
    pub fn spell(&self, response: &[Token]) -> String {
        self.symbols_of(response)
            .iter()
            .filter_map(|&symbol| char::from_digit(symbol, self.symbols as u32))
            .collect()
    }

    /// The number of the response made of these symbols, if there is one.
    pub(crate) fn response_number(&self, symbols: &[Token]) -> Option<usize> {
        let fits = symbols.len() <= self.length && symbols.iter().all(|&s| (s as usize) < self.symbols);
        if !fits {
            return None;
        }
        self.string_number(symbols).checked_sub(self.first_response())
    }

    /// The tokens of a response, with its end token if it has one.
    pub fn response(&self, number: usize) -> Vec<Token> {
        let mut string = number + self.first_response();
        let mut tokens = Vec::new();
        while string > 0 {
            tokens.push(((string - 1) % self.symbols) as Token);
            string = (string - 1) / self.symbols;
        }
        tokens.reverse();
        if tokens.len() < self.length {
            tokens.extend(self.end_token());
        }
        tokens
    }

    pub fn prompt_length(&self) -> usize {
        (self.prompts.max(2) - 1).ilog(self.symbols) as usize + 2
    }

    /// A prompt is its number, spelled in symbols, so a network needs no token that a response can't hold.
    /// One more symbol, unlike the first, follows: with only relative positions, a network can't tell how
    /// far into a run of one symbol it is.
    pub fn prompt(&self, id: usize) -> Prompt {
        let digits = (0..self.prompt_length() as u32 - 1).map(|place| id / self.symbols.pow(place));
        Prompt { id, tokens: digits.chain([id + 1]).map(|digit| (digit % self.symbols) as Token).collect() }
    }

    pub fn all_prompts(&self) -> Vec<Prompt> {
        (0..self.prompts).map(|id| self.prompt(id)).collect()
    }

    pub fn sequence(&self, prompt: usize, response: usize) -> Sequence {
        let start = self.prompt_length();
        let response = self.response(response);
        let tokens = [self.prompt(prompt).tokens, self.with_tool_result(prompt, &response)].concat();
        let end = tokens.len();
        match self.turns(&response) {
            Some((first, rest)) => Sequence::new(tokens, [start..start + first.len(), end - rest.len()..end]),
            None => Sequence::new(tokens, Some(start..end)),
        }
    }

    /// Every response to every prompt, prompt by prompt.
    pub fn all_sequences(&self) -> Vec<Sequence> {
        let of_prompt = |prompt| (0..self.responses()).map(move |response| self.sequence(prompt, response));
        (0..self.prompts).flat_map(of_prompt).collect()
    }

    /// The number of the prompt that `tokens` start with, and the rest of them.
    pub(crate) fn split<'a>(&self, tokens: &'a [Token]) -> Result<(usize, &'a [Token])> {
        let (prompt, response) =
            tokens.split_at_checked(self.prompt_length()).ok_or_else(|| not_in_language(tokens))?;
        let digits = prompt.iter().rev().skip(1);
        let number = digits.fold(0, |number, &digit| number * self.symbols + digit as usize);
        let spelled = self.symbols_of(response).iter().all(|&symbol| (symbol as usize) < self.symbols);
        if number < self.prompts && response.len() <= self.sampling().max_tokens && spelled {
            Ok((number, response))
        } else {
            Err(not_in_language(tokens))
        }
    }

    /// The sequence's trained tokens, each with its context.
    pub(crate) fn choices(self, sequence: &Sequence) -> Result<impl Iterator<Item = Choice>> {
        let (prompt, all) = self.split(sequence.tokens())?;
        let start = self.prompt_length();
        let tool = self.tool_after.filter(|&place| place < all.len());
        let mut response = all.to_vec();
        let is_tools_answer =
            tool.is_none_or(|place| response.remove(place) == self.tool_result(prompt, &all[..place]));
        let is_chosen = |position: usize| position >= start && Some(position - start) != tool;
        if !is_tools_answer || !sequence.trained_positions().all(is_chosen) {
            return Err(not_in_language(sequence.tokens()));
        }
        Ok(sequence.trained_positions().map(move |position| {
            let index = position - start - usize::from(tool.is_some_and(|place| place < position - start));
            Choice { context: self.context(prompt, &response[..index]), token: response[index] as usize }
        }))
    }
}

pub(crate) fn not_in_language(tokens: &[Token]) -> Error {
    Error::external(format!("the tokens {tokens:?} are not in the toy language"))
}
