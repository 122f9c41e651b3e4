//! Sampling with a shared key-value cache. Prompts are read as one prefix tree; then all running sequences
//! take a token at a time, finished ones leave, and waiting ones enter.
//!
//! A sequence whose turn has ended keeps its cache while the environment works on a reply, and the others go on. The
//! replies are taken in once nothing else is left to do. No batch then depends on how long a reply took, so no
//! rounding does either.

use pistar_kernels::{Backend, Draw, Truncation, profile};
use pistar_methods::{self as methods, Episodes, Response, SampleRequest, Sampling, Token, Turn, Uniforms};

use super::kv_cache::KvCache;
use super::passes::{Caches, Decode, Prefill};
use super::recurrent_cache::{Continuation, RecurrentCache};
use crate::error::{Error, Result};
use crate::network::batch::renumber;
use crate::network::prefix_tree::{PrefixTree, shared_prefix};
use crate::network::transformer::Transformer;

/// Reading prompts costs a pass over the weights, so it waits until one in this many places is free.
const REFILL_SHARE: usize = 4;

/// Sampling as `generate` and `chat` allow it. A temperature of zero takes the likeliest token.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Generation {
    pub sampling: Sampling,
    pub top_k: Option<usize>,
    pub top_p: Option<f64>,
}

struct Running {
    request: usize,
    uniforms: Uniforms,
    /// The prompt's slots, then those set aside for all that follows it.
    slots: Vec<u32>,
    /// Its place in the recurrent layers' cache.
    place: u32,
    /// How many of the slots are filled.
    read: usize,
    /// The tokens that come next: the last that was sampled, and any reply to it.
    unread: Vec<Token>,
    /// The policy's turn so far.
    response: Response,
}

impl Running {
    /// The tokens that it may still get.
    fn room(&self) -> usize {
        self.slots.len() - self.read - self.unread.len()
    }
}

struct Sampler<'a, B: Backend> {
    model: &'a Transformer<B>,
    end_tokens: &'a [Token],
    requests: &'a [SampleRequest<'a>],
    generation: Generation,
    episodes: &'a mut dyn Episodes,
    on_token: &'a mut dyn FnMut(usize, Token),
    caches: Caches<B>,
    /// Each request's whole turns.
    turns: Vec<Vec<Turn>>,
    running: Vec<Running>,
    awaiting_reply: Vec<Running>,
    /// The first request that has not entered.
    waiting: usize,
}

pub(crate) fn generate<B: Backend>(
    model: &Transformer<B>,
    end_tokens: &[Token],
    requests: &[SampleRequest],
    generation: Generation,
    episodes: &mut dyn Episodes,
    on_token: &mut dyn FnMut(usize, Token),
) -> methods::Result<Vec<Vec<Turn>>> {
    let _timer = profile::phase("sampling");
    for request in requests {
        model.check_tokens(request.prompt, 1)?;
    }
    if generation.sampling.max_tokens == 0 {
        return Ok(vec![vec![Turn::Policy(Response::default())]; requests.len()]);
    }

    let longest = requests
        .iter()
        .map(|request| request.prompt.len() + room(model, request, generation))
        .max()
        .unwrap_or(0);
    let slots = model.limits.cache_slots(requests.len(), longest);
    let places = requests.len().min(model.limits.decode_batch).max(1);
    let caches = Caches {
        keys_and_values: KvCache::new(model.backend(), &model.architecture, slots)?,
        recurrent: RecurrentCache::new(model.backend(), &model.architecture, places)?,
    };
    let mut sampler = Sampler {
        model,
        end_tokens,
        requests,
        generation,
        episodes,
        on_token,
        caches,
        turns: vec![Vec::new(); requests.len()],
        running: Vec::new(),
        awaiting_reply: Vec::new(),
        waiting: 0,
    };
    while sampler.waiting < requests.len() || sampler.entered() > 0 {
        let sampled = match sampler.admissible() {
            0 if sampler.running.is_empty() => {
                sampler.take_replies()?;
                continue;
            }
            0 => sampler.decode()?,
            count => sampler.prefill(count)?,
        };
        sampler.go_on(sampled)?;
    }
    Ok(sampler.turns)
}

/// The most tokens that a request's response may have.
fn room<B: Backend>(model: &Transformer<B>, request: &SampleRequest, generation: Generation) -> usize {
    generation.sampling.max_tokens.min(model.architecture.context - request.prompt.len())
}

impl<B: Backend> Sampler<'_, B> {
    fn room(&self, request: usize) -> usize {
        room(self.model, &self.requests[request], self.generation)
    }

    /// The sequences that hold slots.
    fn entered(&self) -> usize {
        self.running.len() + self.awaiting_reply.len()
    }

    /// How many waiting requests should enter now. A prompt's samples enter together where they can.
    fn admissible(&self) -> usize {
        let limits = self.model.limits;
        let places = limits.decode_batch.max(1) - self.entered();
        let waiting = &self.requests[self.waiting..];
        if places < waiting.len().min(limits.decode_batch.div_ceil(REFILL_SHARE)) {
            return 0;
        }

        let mut fitting = 0;
        let mut whole_groups = 0;
        let mut prompt_tokens = 0;
        let mut slots = 0;
        for (index, request) in waiting.iter().enumerate().take(places) {
            let shared = index
                .checked_sub(1)
                .map_or(0, |before| shared_prefix(waiting[before].prompt, request.prompt));
            let new_tokens = request.prompt.len() - shared;
            prompt_tokens += new_tokens;
            slots += new_tokens + self.room(self.waiting + index);
            if slots > self.caches.keys_and_values.free_slots()
                || (index > 0 && new_tokens > 0 && prompt_tokens > limits.token_budget)
            {
                break;
            }
            fitting = index + 1;
            if waiting.get(fitting).is_none_or(|next| next.prompt != request.prompt) {
                whole_groups = fitting;
            }
        }
        if whole_groups == 0 && self.entered() == 0 { fitting } else { whole_groups }
    }

    /// Reads the next `count` prompts and gives each its first token.
    fn prefill(&mut self, count: usize) -> Result<Vec<Running>> {
        let model = self.model;
        let entering = self.waiting..self.waiting + count;
        self.waiting = entering.end;
        let prompts: Vec<&[Token]> =
            self.requests[entering.clone()].iter().map(|request| request.prompt).collect();
        let tree = PrefixTree::new(&prompts);
        let node_slots = self.caches.keys_and_values.take(tree.tokens.len());

        let places = Vec::from_iter((0..count).map(|_| self.caches.recurrent.take()));

        let mut rows = tree.last_nodes();
        let input = model.input(&tree.tokens, &tree.depths, &renumber(rows.iter_mut()))?;
        let hidden = model
            .forward(&input, &mut Prefill::new(model, &mut self.caches, &tree, &node_slots, &places)?)?;

        let mut entered = Vec::with_capacity(count);
        for ((request, path), place) in entering.zip(&tree.paths).zip(places) {
            let mut slots: Vec<u32> = path.iter().map(|&node| node_slots[node as usize]).collect();
            slots.extend(self.caches.keys_and_values.take(self.room(request)));
            self.caches.keys_and_values.hold(&slots);
            entered.push(Running {
                request,
                uniforms: self.requests[request].key.uniforms(),
                slots,
                place,
                read: path.len(),
                unread: Vec::new(),
                response: Response::default(),
            });
        }
        self.extend(entered, &rows, &hidden)
    }

    /// Gives running sequences one more token: all of them, unless their replies exceed the token budget.
    fn decode(&mut self) -> Result<Vec<Running>> {
        let model = self.model;
        let mut budget = model.limits.token_budget.max(self.running.len());
        let fits = |sequence: &&Running| {
            budget.checked_sub(sequence.unread.len()).map(|left| budget = left).is_some()
        };
        let count = self.running.iter().take_while(fits).count().max(1);
        let running = Vec::from_iter(self.running.drain(..count));

        let mut tokens = Vec::new();
        let mut positions = Vec::new();
        let mut continuations = Vec::new();
        let mut contexts = Vec::new();
        let mut last_rows = Vec::new();
        for sequence in &running {
            let rows = (tokens.len() as u32..).take(sequence.unread.len()).collect();
            continuations.push(Continuation { place: sequence.place, start: sequence.read, rows });
            for (position, &token) in (sequence.read..).zip(&sequence.unread) {
                tokens.push(token);
                positions.push(position as u32);
                contexts.push(&sequence.slots[..=position]);
            }
            last_rows.push(tokens.len() as u32 - 1);
        }

        let mut pass = Decode::new(model, &mut self.caches, &contexts, &continuations)?;
        let hidden = model.forward(&model.input(&tokens, &positions, &last_rows)?, &mut pass)?;
        drop(pass);
        let rows = Vec::from_iter(0..running.len() as u32);
        self.extend(running, &rows, &hidden)
    }

    /// Samples each sequence's next token from its row of `hidden`.
    fn extend(
        &mut self,
        mut sequences: Vec<Running>,
        rows: &[u32],
        hidden: &B::Buffer,
    ) -> Result<Vec<Running>> {
        let Generation { sampling, top_k, top_p } = self.generation;
        let (temperature, truncation) = match sampling.temperature {
            0.0 => (1.0, Truncation { top_k: Some(1), top_p: None }),
            temperature => (temperature, Truncation { top_k, top_p }),
        };
        let draws: Vec<Draw> = sequences
            .iter_mut()
            .zip(rows)
            .map(|(sequence, &row)| Draw { row, uniform: sequence.uniforms.draw() })
            .collect();
        let sampled =
            self.model.backend().sample(temperature, truncation, &draws, self.model.logits(hidden)?)?;

        for (sequence, sampled) in sequences.iter_mut().zip(sampled) {
            if !sampled.log_prob.is_finite() {
                return Err(Error::NotFinite);
            }
            (self.on_token)(sequence.request, sampled.token);
            sequence.read += sequence.unread.len();
            sequence.unread = vec![sampled.token];
            sequence.response.tokens.push(sampled.token);
            sequence.response.log_probs.push(sampled.log_prob);
            sequence.response.ended = self.end_tokens.contains(&sampled.token);
        }
        Ok(sequences)
    }

    /// Hands the environment the turns that have just ended. The other sequences go on running.
    fn go_on(&mut self, sequences: Vec<Running>) -> methods::Result<()> {
        for mut sequence in sequences {
            if sequence.room() > 0 && !self.episodes.ends_turn(&sequence.response) {
                self.running.push(sequence);
                continue;
            }
            let response = std::mem::take(&mut sequence.response);
            let awaits_reply = self.episodes.act(sequence.request, &response, sequence.room())?;
            self.turns[sequence.request].push(Turn::Policy(response));
            if awaits_reply {
                self.awaiting_reply.push(sequence);
            } else {
                self.release(sequence);
            }
        }
        Ok(())
    }

    fn release(&mut self, sequence: Running) {
        self.caches.keys_and_values.release(&sequence.slots);
        self.caches.recurrent.release(sequence.place);
    }

    fn take_replies(&mut self) -> methods::Result<()> {
        for mut sequence in std::mem::take(&mut self.awaiting_reply) {
            let Some(reply) = self.episodes.reply(sequence.request)? else {
                self.release(sequence);
                continue;
            };
            assert!(reply.len() < sequence.room(), "a reply leaves room for a token");
            sequence.unread.extend(&reply);
            self.model.check_tokens(&sequence.unread, 0)?;
            self.turns[sequence.request].push(Turn::Environment(reply));
            self.running.push(sequence);
        }
        Ok(())
    }
}
