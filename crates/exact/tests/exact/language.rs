//! Languages, their files, and the table policy that they start.

use pistar_exact::{Language, Lengths};
use pistar_methods::{LanguageModel, Purpose, RandomKey, SampleRequest, Sampling, Sequence};

use crate::support::{Toy, assert_close, token_log_probs};

const SMALL: &str = r#"{"vocabulary": 2, "length": 2, "smoothing": 0.5, "end_token": true,
    "prompts": [{"target": 1, "corpus": {"": 1, "1": 2, "10": 4}}]}"#;

#[test]
fn a_small_language_has_the_probabilities_worked_out_on_paper() {
    let toy = Toy::of(&Language::from_json(SMALL).unwrap());
    let spelled: Vec<String> =
        (0..7).map(|response| toy.grammar.spell(&toy.grammar.response(response))).collect();
    assert_eq!(spelled, ["", "0", "1", "00", "01", "10", "11"]);
    assert_eq!(toy.problem.reward.values, [[0.0, 0.0, 1.0, 0.0, 1.0, 1.0, 0.0]]);

    // Counts plus ½: at the start 0.5, 6.5 and 1.5 for 0, 1 and the end; after "1", 4.5, 0.5 and 2.5.
    let zero = 0.5 / 8.5;
    let one = 6.5 / 8.5;
    let expected =
        [1.5 / 8.5, zero / 3.0, one * 2.5 / 7.5, zero / 3.0, zero / 3.0, one * 4.5 / 7.5, one * 0.5 / 7.5];
    for (got, expected) in toy.problem.reference.probabilities()[0].iter().zip(expected) {
        assert_close(*got, expected, 1e-15);
    }
}

#[test]
fn built_in_languages_are_whole_distributions_and_follow_their_seed() {
    for (toy, responses) in [(Toy::fixed(), 625), (Toy::variable(), 781)] {
        assert_eq!(toy.grammar.responses(), responses);
        for total in toy.enumerate(&toy.random_policy(0)).expectations(|_, _| 1.0) {
            assert_close(total, 1.0, 1e-12);
        }
    }
    assert_eq!(Language::generate(Lengths::Fixed, 1), Language::generate(Lengths::Fixed, 1));
    assert_ne!(Language::generate(Lengths::Fixed, 1), Language::generate(Lengths::Fixed, 2));
}

#[test]
fn the_corpus_keeps_its_proportions() {
    let language = Language::from_json(SMALL).unwrap();
    let expected = [(0, 2), (2, 4), (5, 8)]
        .map(|(response, count)| vec![language.grammar().sequence(0, response); count]);
    assert_eq!(language.corpus(14), expected.concat());
}

#[test]
fn the_sampler_draws_what_the_table_scores() {
    let toy = Toy::of(&Language::from_json(SMALL).unwrap());
    let key = RandomKey::new(0, Purpose::Sampling);
    let prompt = &toy.prompts[0].tokens;
    let requests: Vec<_> =
        (0..20_000).map(|index| SampleRequest { prompt, key: key.at_index(index) }).collect();
    let responses = toy.reference().sample(&requests, Sampling { temperature: 2.0, max_tokens: 2 }).unwrap();
    for tokens in (0..7).map(|response| toy.grammar.response(response)) {
        let log_probs = token_log_probs(toy.reference(), prompt, &tokens, 2.0);
        let drawn: Vec<_> = responses.iter().filter(|response| response.tokens == tokens).collect();
        assert_close(drawn.len() as f64 / 20_000.0, log_probs.iter().sum::<f64>().exp(), 0.01);
        assert_eq!((&drawn[0].log_probs, drawn[0].ended), (&log_probs, tokens.last() == Some(&2)));
    }
    let first = [0.5_f64, 6.5, 1.5].map(f64::sqrt);
    assert_close(
        token_log_probs(toy.reference(), prompt, &[2], 2.0)[0].exp(),
        first[2] / first.iter().sum::<f64>(),
        1e-15,
    );
}

#[test]
fn the_table_refuses_tokens_from_another_language() {
    let toy = Toy::variable();
    for response in [&[9][..], &[5, 0], &[0, 0, 0, 0, 0]] {
        let sequence = Sequence::from_response(&toy.prompts[0].tokens, response);
        assert!(toy.reference().log_probs(&[&sequence], 1.0).is_err(), "{response:?}");
    }
}

#[test]
fn a_response_that_is_listed_twice_counts_twice() {
    let reference = |text: &str| Language::from_json(text).unwrap().reference();
    assert_eq!(reference(&SMALL.replace(r#""10": 4"#, r#""10": 1, "10": 3"#)), reference(SMALL));
}

#[test]
fn a_bad_file_gets_its_cause_and_a_remedy() {
    for (from, to, cause) in [
        (r#""length": 2"#, r#""length": 13"#, "too many responses to enumerate"),
        (r#""length": 2"#, r#""length": 18446744073709551615"#, "too many responses to enumerate"),
        (r#""length": 2"#, r#""length": 0"#, "nothing to choose"),
        (r#""length": 2"#, r#""length": 1"#, r#"prompt 1: the response "10" has 2 symbols"#),
        (r#""length": 2"#, r#""lenght": 2"#, "unknown field `lenght`"),
        (r#""length": 2"#, r#""length": 2, "version": 2"#, "version 2"),
        (r#""vocabulary": 2"#, r#""vocabulary": 40"#, "one of 0–9 and a–z"),
        (r#""smoothing": 0.5"#, r#""smoothing": -1"#, "the smoothing is -1"),
        (r#""end_token": true"#, r#""end_token": false"#, r#"the response "" has 0 symbols"#),
        (r#""target": 1"#, r#""target": 2"#, "no sum modulo 2"),
        (r#""10": 4"#, r#""12": 4"#, "not in the vocabulary"),
        (r#""10": 4"#, r#""10": -4"#, "at line 2"),
        (r#""": 1, "1": 2, "10": 4"#, "", "the corpus is empty"),
        (r#"{"target": 1, "corpus": {"": 1, "1": 2, "10": 4}}"#, "", "0 prompts"),
    ] {
        let message = Language::from_json(&SMALL.replace(from, to)).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("\nhint: "), "{to}: {message}");
    }
}
