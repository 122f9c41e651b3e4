//! The delta rule in chunks, against its definition token by token.

use super::*;
use crate::{DeltaHeads, DeltaInput, Reach, Segments};

const HEADS: DeltaHeads = DeltaHeads { key: 1, value: 2, key_size: 9, value_size: 19 };

/// Each token starts from the state of its parent in the tree.
fn delta_rule(subtree_ends: &[u32], [queries_and_keys, values, gates]: [&Matrix; 3]) -> Matrix {
    let mut output = vec![Vec::new(); values.len()];
    for head in 0..HEADS.value {
        // A state has a row for each number of a value.
        let mut states: Vec<Matrix> = Vec::new();
        for token in 0..values.len() {
            let parent = plain::seen_by(token, subtree_ends, Reach::Ancestors).into_iter().rev().nth(1);
            let empty = || vec![vec![0.0; HEADS.key_size]; HEADS.value_size];
            let before = parent.map_or_else(empty, |parent| states[parent].clone());
            let mut state = scaled(before, gates[token][HEADS.value + head]);
            let (query, key) = queries_and_keys[token].split_at(HEADS.key_size);
            for (row, value) in state.iter_mut().zip(&values[token][head * HEADS.value_size..]) {
                let correction = gates[token][head] * (value - plain::dot(row, key));
                row.iter_mut().zip(key).for_each(|(held, key)| *held += correction * key);
                output[token].push(plain::dot(row, query));
            }
            states.push(state);
        }
    }
    output
}

#[test]
fn the_delta_rule_and_its_gradients_across_chunks_and_branches() {
    // A prompt of over two chunks, with responses of a chunk and one token, of one token, and of less than a chunk.
    let ends = [&[156; 99][..], &[148; 49], &[149], &[156; 7]].concat();
    let queries_and_keys = scaled(random(ends.len(), 2 * HEADS.key_width(), 0), 0.5);
    let values = random(ends.len(), HEADS.value_width(), 1);
    let d_output = random(ends.len(), HEADS.value_width(), 2);
    let mut gates = plain::add(&scaled(random(ends.len(), 4, 3), 0.125), &vec![vec![0.5, 0.75, 0.875, 0.75]]);
    // One head forgets everything once.
    gates[40][3] = 0.0;
    let tree = Segments::of_tree(&ends, &[]);
    for cpu in every_cpu() {
        let [qk, v, g, dy] =
            [&queries_and_keys, &values, &gates, &d_output].map(|matrix| upload(&cpu, matrix));
        let input = DeltaInput { heads: HEADS, queries_and_keys: &qk, values: &v, gates: &g };
        let mut states = cpu.zeros(Shape::new(tree.states(), HEADS.state_width())).unwrap();
        let forward = cpu.delta_rule(&input, &tree, &mut states).unwrap();
        assert_matches(&cpu, &forward.output, &delta_rule(&ends, [&queries_and_keys, &values, &gates]), 1e-5);

        let gradients = cpu.delta_rule_backward(&input, &tree, &forward.errors, &dy).unwrap();
        let by_keys = |varied: &Matrix| delta_rule(&ends, [varied, &values, &gates]);
        assert_gradient(&cpu, &gradients.queries_and_keys, &queries_and_keys, &d_output, by_keys);
        let by_values = |varied: &Matrix| delta_rule(&ends, [&queries_and_keys, varied, &gates]);
        assert_gradient(&cpu, &gradients.values, &values, &d_output, by_values);
    }
}
