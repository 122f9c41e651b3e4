//! The sampler draws from the distribution that the trainer scores, however requests are batched.

use pistar_kernels::Cpu;
use pistar_kernels::profile::Profile;
use pistar_methods::{
    Episodes, LanguageModel, Prompt, Purpose, RandomKey, Response, Result, SampleRequest, Sampling, Sequence,
    SingleTurn, Token, Trajectory,
};
use pistar_model::{CausalModel, Checkpoint, Generation, Limits, Loader, Role};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::support::*;

const VOCABULARY: usize = 53;
const CONTEXT: usize = 32;

fn requests<'a>(prompts: impl IntoIterator<Item = &'a [Token]>) -> Vec<SampleRequest<'a>> {
    let key = RandomKey::new(7, Purpose::Sampling);
    prompts
        .into_iter()
        .enumerate()
        .map(|(index, prompt)| SampleRequest { prompt, key: key.at_index(index) })
        .collect()
}

fn next_token_probabilities(model: &CausalModel<Cpu>, prompt: &[Token], temperature: f64) -> Vec<f64> {
    let sequences: Vec<Sequence> =
        (0..VOCABULARY as Token).map(|token| Sequence::from_response(prompt, &[token])).collect();
    model
        .log_probs(&all(&sequences), temperature)
        .unwrap()
        .iter()
        .map(|log_probs| log_probs[0].exp())
        .collect()
}

proptest! {
    #![proptest_config(seeded(160))]

    #[test]
    fn the_sampler_sees_the_trainers_log_probabilities(
        name in select(&LANGUAGE_MODELS[..]),
        groups in vec((vec(0..2_u32, 1..CONTEXT), 1..5_usize), 1..6),
        limits in (1..80_usize, 1..12_usize, 1..200_usize),
        temperature in 0.5..1.5_f64,
        max_tokens in 1..16_usize,
    ) {
        let (cpu, checkpoint) = (Cpu::new(), Checkpoint::open(&fixture(name)).unwrap());
        let ends: Vec<Token> = (45..VOCABULARY as Token).collect();
        let load = |limits| Loader::new(cpu.clone(), limits).language_model(&checkpoint, Role::Frozen, ends.clone()).unwrap();
        let (model, roomy) = (load(Limits { token_budget: limits.0, decode_batch: limits.1, cache_tokens: limits.2, ..Limits::default() }), load(Limits::default()));
        let requests = requests(groups.iter().flat_map(|(prompt, size)| std::iter::repeat_n(&prompt[..], *size)));
        let sampling = Sampling { temperature, max_tokens };

        for (request, response) in requests.iter().zip(model.sample(&requests, sampling).unwrap()) {
            let sequence = Sequence::from_response(request.prompt, &response.tokens);
            assert_close(name, &response.log_probs, &roomy.log_probs(&[&sequence], temperature).unwrap()[0], 1e-4);
            prop_assert_eq!(&response.tokens, &roomy.sample(&[*request], sampling).unwrap()[0].tokens);

            let first_end = response.tokens.iter().position(|token| ends.contains(token));
            let room = max_tokens.min(CONTEXT - request.prompt.len());
            prop_assert_eq!(response.ended, first_end.is_some());
            prop_assert_eq!(response.tokens.len(), first_end.map_or(room, |end| end + 1));
            prop_assert!(response.tokens.len() <= room);
        }
    }
}

#[test]
fn tokens_come_as_often_as_their_probabilities_say() {
    const DRAWS: usize = 20_000;
    let (model, prompt) = (causal(&Cpu::new(), "llama", Role::Frozen, Limits::default()), [5, 6, 7]);
    let sampling = Sampling { temperature: 1.3, max_tokens: 1 };
    let mut counts = [0.0; VOCABULARY];
    for response in model.sample(&requests(vec![&prompt[..]; DRAWS]), sampling).unwrap() {
        counts[response.tokens[0] as usize] += 1.0;
    }
    let expected =
        next_token_probabilities(&model, &prompt, sampling.temperature).into_iter().map(|p| p * DRAWS as f64);
    let chi_squared: f64 =
        counts.iter().zip(expected).map(|(seen, expected)| (seen - expected).powi(2) / expected).sum();
    // The 99.9th percentile for 52 degrees of freedom.
    assert!(chi_squared < 89.3, "χ² is {chi_squared}");
}

#[test]
fn truncation_keeps_the_likeliest_tokens() {
    let (model, prompt) = (causal(&Cpu::new(), "gpt2", Role::Frozen, Limits::default()), [5, 6, 7]);
    let probabilities = next_token_probabilities(&model, &prompt, 1.0);
    let mut ranked: Vec<Token> = (0..VOCABULARY as Token).collect();
    ranked.sort_by(|&a, &b| probabilities[b as usize].total_cmp(&probabilities[a as usize]));
    let three: f64 = ranked[..3].iter().map(|&token| probabilities[token as usize]).sum();

    for (temperature, top_k, top_p, kept) in
        [(0.0, None, None, 1), (1.0, Some(4), None, 4), (1.0, None, Some(three - 1e-3), 3)]
    {
        let generation = Generation { sampling: Sampling { temperature, max_tokens: 1 }, top_k, top_p };
        let mut seen = Vec::new();
        model
            .generate(&requests(vec![&prompt[..]; 300]), generation, &mut SingleTurn, &mut |_, token| {
                seen.push(token)
            })
            .unwrap();
        seen.sort_by_key(|token| ranked.iter().position(|other| other == token));
        seen.dedup();
        assert_eq!(seen, ranked[..kept]);
    }
}

/// Ends a turn after `turn_length` tokens, and answers it with some tokens that depend on it.
struct Echo {
    turn_length: usize,
    reply_length: fn(Token) -> usize,
    replies: Vec<Option<Vec<Token>>>,
}

impl Episodes for Echo {
    fn ends_turn(&self, response: &Response) -> bool {
        response.tokens.len() == self.turn_length
    }

    fn act(&mut self, episode: usize, response: &Response, room: usize) -> Result<bool> {
        let first = response.tokens[0];
        self.replies[episode] =
            Some(vec![first / 2; (self.reply_length)(first)]).filter(|reply| reply.len() < room);
        Ok(true)
    }

    fn reply(&mut self, episode: usize) -> Result<Option<Vec<Token>>> {
        Ok(self.replies[episode].take())
    }
}

#[test]
fn across_turns_the_sampler_gives_the_trainers_log_probabilities_however_it_batches() {
    let prompts: Vec<Vec<Token>> =
        (0..9).map(|index| vec![3, 1 + index / 3, 7][..2 + index as usize % 2].into()).collect();
    let cramped = Limits { token_budget: 3, decode_batch: 4, cache_tokens: 70, ..Limits::default() };
    for name in LANGUAGE_MODELS {
        let [roomy, cramped] = [Limits::default(), cramped].map(|limits| {
            let model = causal(&Cpu::new(), name, Role::Frozen, limits);
            let mut echo =
                Echo { turn_length: 3, reply_length: |first| first as usize % 6, replies: vec![None; 9] };
            let sampling = Sampling { temperature: 0.9, max_tokens: 25 };
            let played =
                model.play(&requests(prompts.iter().map(Vec::as_slice)), sampling, &mut echo).unwrap();
            let mut all = Vec::new();
            for (tokens, turns) in prompts.iter().cloned().zip(played) {
                let trajectory = Trajectory { prompt: Prompt { id: 0, tokens }, turns, record: None };
                assert!(trajectory.turns.len() >= 5 && trajectory.tokens().len() <= 25, "{name}");
                let trainers = model.log_probs(&[&trajectory.sequence()], 0.9).unwrap();
                assert_close(name, &trajectory.log_probs(), &trainers[0], 1e-4);
                all.push(trajectory.tokens());
            }
            all
        });
        assert_eq!(roomy, cramped, "{name}");
    }
}

#[test]
fn each_further_turn_costs_the_same_work() {
    let flops = |turns: usize| {
        let profile = Profile::default();
        let attached = profile.clone();
        let threads =
            rayon::ThreadPoolBuilder::new().start_handler(move |_| attached.attach_to_this_thread());
        threads.build().unwrap().install(|| {
            let model = causal(&Cpu::new(), "llama", Role::Frozen, Limits::default());
            let mut echo = Echo { turn_length: 1, reply_length: |_| 2, replies: vec![None] };
            let sampling = Sampling { temperature: 1.0, max_tokens: 3 * turns - 2 };
            assert_eq!(
                model.play(&requests([&[3, 4][..]]), sampling, &mut echo).unwrap()[0].len(),
                2 * turns - 1
            );
        });
        profile.entries().iter().map(|entry| entry.flops).sum::<u64>()
    };
    let second_turn = flops(2) - flops(1);
    assert!(second_turn > 0 && flops(8) == flops(1) + 7 * second_turn);
}
