//! A toy language: prompts, a corpus of responses to each, and a reward.

mod file;

pub use file::LanguageError;
use pistar_methods::{Purpose, RandomKey, Sequence, Token};
use rand::{Rng, RngExt};
use rand_distr::Gamma;

use crate::distribution::pick;
use crate::{Grammar, PerResponse, RewardTable, Table};

const CORPUS_RESPONSES: usize = 4000;
/// A Markov chain's rows come from a Dirichlet distribution with this concentration. Below 1, a few symbols
/// dominate each row.
const CONCENTRATION: f64 = 0.3;
const CHANCE_OF_ENDING: f64 = 0.2;

/// A response earns 1 when its symbols' sum, modulo the number of symbols, is its prompt's target.
#[derive(Clone, Debug, PartialEq)]
pub struct Language {
    grammar: Grammar,
    targets: Vec<usize>,
    /// How often the corpus has each response.
    counts: PerResponse,
    smoothing: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lengths {
    Fixed,
    /// Responses may stop early, with an end token.
    Variable,
}

impl Language {
    /// Four prompts, five symbols and up to four tokens, with each prompt's corpus from a random Markov
    /// chain.
    pub fn generate(lengths: Lengths, seed: u64) -> Self {
        let grammar = Grammar {
            prompts: 4,
            symbols: 5,
            length: 4,
            has_end_token: lengths == Lengths::Variable,
            tool_after: None,
        };
        let mut random = RandomKey::new(seed, Purpose::Initialisation).generator();
        let targets = (0..grammar.prompts).map(|_| random.random_range(0..grammar.symbols)).collect();
        let counts = (0..grammar.prompts).map(|_| markov_corpus(grammar, &mut random)).collect();
        Self { grammar, targets, counts, smoothing: 0.5 }
    }

    /// The language of fixed lengths in two turns. A tool answers the first with a symbol, which counts towards the sum.
    pub fn with_tool(seed: u64) -> Self {
        let mut language = Self::generate(Lengths::Fixed, seed);
        language.grammar.tool_after = Some(language.grammar.length / 2);
        language
    }

    pub fn from_json(text: &str) -> Result<Self, LanguageError> {
        let file::Contents { grammar, targets, counts, smoothing } = file::parse(text)?;
        Ok(Self { grammar, targets, counts, smoothing })
    }

    pub fn grammar(&self) -> Grammar {
        self.grammar
    }

    pub fn reward(&self) -> RewardTable {
        RewardTable::from_fn(self.grammar, |prompt, symbols| {
            let symbols = self.grammar.with_tool_result(prompt, symbols);
            f64::from(symbols.iter().sum::<Token>() as usize % self.grammar.symbols == self.targets[prompt])
        })
    }

    /// π_ref: at each prefix, the logits are log(count + smoothing).
    pub fn reference(&self) -> Table {
        Table::from_weights(self.grammar, &self.counts, self.smoothing)
    }

    /// `size` sequences for each prompt, in the corpus's proportions.
    pub fn corpus(&self, size: usize) -> Vec<Sequence> {
        let mut corpus = Vec::new();
        for (prompt, counts) in self.counts.iter().enumerate() {
            let total: f64 = counts.iter().sum();
            let mut so_far = 0.0;
            for (response, count) in counts.iter().enumerate() {
                so_far += count;
                let due = prompt * size + (so_far / total * size as f64).round() as usize;
                corpus.resize(due, self.grammar.sequence(prompt, response));
            }
        }
        corpus
    }
}

fn markov_corpus(grammar: Grammar, random: &mut impl Rng) -> Vec<f64> {
    let gamma = Gamma::new(CONCENTRATION, 1.0).expect("the concentration is positive");
    let mut dirichlet = || {
        let weights: Vec<f64> = (0..grammar.symbols).map(|_| random.sample(gamma)).collect();
        weights.iter().map(|weight| weight / weights.iter().sum::<f64>()).collect::<Vec<f64>>()
    };
    let first = dirichlet();
    let after: Vec<Vec<f64>> = (0..grammar.symbols).map(|_| dirichlet()).collect();

    let mut counts = vec![0.0; grammar.responses()];
    for _ in 0..CORPUS_RESPONSES {
        let mut symbols: Vec<Token> = Vec::new();
        while symbols.len() < grammar.length
            && !(grammar.has_end_token && random.random_bool(CHANCE_OF_ENDING))
        {
            let row = symbols.last().map_or(&first, |&last| &after[last as usize]);
            symbols.push(pick(row, random.random()) as Token);
        }
        counts[grammar.response_number(&symbols).expect("the chain spells only responses")] += 1.0;
    }
    counts
}
