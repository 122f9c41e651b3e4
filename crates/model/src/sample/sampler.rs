//! Sampling with a shared key-value cache. Prompts are read as one prefix tree; then all running sequences
//! take a token at a time, finished ones leave, and waiting ones enter.
//!
//! A sequence whose turn has ended keeps its cache while the environment works on a reply, and the others go on. The
//! replies are taken in once nothing else is left to do. No batch then depends on how long a reply took, so no
//! rounding does either.

use pistar_kernels::{Backend, Draw, Reach, Truncation, profile};
use pistar_methods::{self as methods, Episodes, Response, SampleRequest, Sampling, Token, Turn, Uniforms};

use super::kv_cache::KvCache;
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
    /// How many of those are filled.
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
    cache: KvCache<B>,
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
    let cache = KvCache::new(model.backend(), &model.architecture, slots)?;
    let mut sampler = Sampler {
        model,
        end_tokens,
        requests,
        generation,
        episodes,
        on_token,
        cache,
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
            if slots > self.cache.free_slots()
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
        let backend = model.backend();
        let heads = model.architecture.heads;
        let entering = self.waiting..self.waiting + count;
        self.waiting = entering.end;
        let prompts: Vec<&[Token]> =
            self.requests[entering.clone()].iter().map(|request| request.prompt).collect();
        let tree = PrefixTree::new(&prompts);
        let node_slots = self.cache.take(tree.tokens.len());

        let mut rows: Vec<u32> = tree.paths.iter().filter_map(|path| path.last().copied()).collect();
        let input = model.input(&tree.tokens, &tree.depths, &renumber(rows.iter_mut()))?;
        let trees = model.trees(&tree.subtree_ends)?;
        let slots = backend.rows(&node_slots)?;
        let hidden = model.forward(&input, |layer, qkv| {
            backend.store_keys_and_values(heads, qkv, &slots, &mut self.cache.layers[layer])?;
            model.attention_over(&trees)(layer, qkv)
        })?;

        let mut entered = Vec::with_capacity(count);
        for (request, path) in entering.zip(&tree.paths) {
            let mut slots: Vec<u32> = path.iter().map(|&node| node_slots[node as usize]).collect();
            slots.extend(self.cache.take(self.room(request)));
            self.cache.hold(&slots);
            entered.push(Running {
                request,
                uniforms: self.requests[request].key.uniforms(),
                slots,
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
        let backend = model.backend();
        let heads = model.architecture.heads;
        let mut budget = model.limits.token_budget.max(self.running.len());
        let fits = |sequence: &&Running| {
            budget.checked_sub(sequence.unread.len()).map(|left| budget = left).is_some()
        };
        let count = self.running.iter().take_while(fits).count().max(1);
        let running = Vec::from_iter(self.running.drain(..count));

        let mut tokens = Vec::new();
        let mut positions = Vec::new();
        let mut new_slots = Vec::new();
        let mut contexts = Vec::new();
        let mut last_rows = Vec::new();
        for sequence in &running {
            for (position, &token) in (sequence.read..).zip(&sequence.unread) {
                tokens.push(token);
                positions.push(position as u32);
                new_slots.push(sequence.slots[position]);
                contexts.push(&sequence.slots[..=position]);
            }
            last_rows.push(tokens.len() as u32 - 1);
        }

        let within = |reach| match reach {
            Reach::Window(tokens) => {
                contexts.iter().map(|slots| &slots[slots.len().saturating_sub(tokens)..]).collect()
            }
            _ => contexts.clone(),
        };
        let contexts = model.architecture.attention_kinds().map(|kind| backend.contexts(&within(kind.reach)));
        let contexts = contexts.collect::<Result<Vec<_>, _>>()?;
        let new_slots = backend.rows(&new_slots)?;
        let hidden = model.forward(&model.input(&tokens, &positions, &last_rows)?, |layer, qkv| {
            let cache = &mut self.cache.layers[layer];
            backend.store_keys_and_values(heads, qkv, &new_slots, cache)?;
            let contexts = &contexts[model.architecture.attention_kind_of(layer)];
            Ok(backend.cached_attention(heads, contexts, qkv, cache)?)
        })?;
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
                self.cache.release(&sequence.slots);
            }
        }
        Ok(())
    }

    fn take_replies(&mut self) -> methods::Result<()> {
        for mut sequence in std::mem::take(&mut self.awaiting_reply) {
            let Some(reply) = self.episodes.reply(sequence.request)? else {
                self.cache.release(&sequence.slots);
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
