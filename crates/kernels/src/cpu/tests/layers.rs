//! A layer's operations and the optimiser, against float64 code and finite differences.

use super::*;
use crate::{Activation, AdamW, Heads, Nonlinearity, Norm, NormKind, Reach, Rotation};

/// Tokens, inputs and outputs: below and above each size at which a product is cut or turned round.
const PRODUCTS: [[usize; 3]; 14] = [
    [1, 1, 1],
    [1, 577, 50],
    [2, 33, 131],
    [3, 100, 7],
    [4, 64, 9],
    [7, 5, 67],
    [17, 801, 13],
    [40, 3100, 9],
    [131, 70, 99],
    [810, 9, 20],
    [130, 750, 1410],
    [9, 6200, 35],
    [1601, 35, 37],
    [21, 1100, 18],
];

#[test]
fn linear_layers() {
    for [tokens, inputs, outputs] in PRODUCTS {
        let input = random(tokens, inputs, 0);
        let weight = random(outputs, inputs, 1);
        let d_output = random(tokens, outputs, 2);
        let bias = random(1, outputs, 3);
        let residual = random(tokens, outputs, 4);
        let output = plain::linear(&input, &weight);
        let d_input = plain::linear(&d_output, &plain::transposed(&weight));
        let d_weight = plain::linear(&plain::transposed(&d_output), &plain::transposed(&input));

        // The largest is for the slabs, which don't depend on the instructions, and is slow without real ones.
        let cpus = if tokens * inputs * outputs > 1 << 24 { vec![Cpu::new()] } else { every_cpu() };
        // The values are exact in bfloat16, so both precisions must give the same.
        for cpu in cpus.into_iter().flat_map(|cpu| [cpu.clone(), cpu.in_bfloat16()]) {
            let [x, dy, b, r] = [&input, &d_output, &bias, &residual].map(|matrix| upload(&cpu, matrix));
            for w in [DType::F32, DType::BF16].map(|dtype| upload_as(&cpu, &weight, dtype)) {
                assert_matches(&cpu, &cpu.linear(&x, &w, None, None).unwrap(), &output, 1e-5);
                let full = cpu.linear(&x, &w, Some(&b), Some(&r)).unwrap();
                assert_matches(&cpu, &full, &plain::add(&plain::add(&output, &bias), &residual), 1e-5);
                assert_matches(&cpu, &cpu.linear_input_gradient(&dy, &w).unwrap(), &d_input, 1e-5);
            }
            let mut sum = None;
            for times in [1.0, 2.0] {
                cpu.linear_weight_gradient(&dy, &x, &mut sum).unwrap();
                assert_matches(&cpu, sum.as_ref().unwrap(), &scaled(d_weight.clone(), times), 1e-5);
            }
        }
    }
}

#[test]
fn in_bfloat16_both_factors_are_rounded_whatever_the_number_of_tokens_and_a_changed_weight_is_seen() {
    let rounded = |matrix: &Matrix| -> Matrix {
        matrix
            .iter()
            .map(|row| row.iter().map(|&value| half::bf16::from_f32(value as f32).to_f64()).collect())
            .collect()
    };
    let weight = scaled(random(40, 66, 1), 1.37);
    for tokens in [1, 20, 321] {
        let input = scaled(random(tokens, 66, 0), 0.77);
        for cpu in every_cpu().into_iter().map(Cpu::in_bfloat16) {
            let [x, mut w, change] = [&input, &weight, &weight].map(|matrix| upload(&cpu, matrix));
            for times in [1.0, 2.0] {
                let expected = scaled(plain::linear(&rounded(&input), &rounded(&weight)), times);
                assert_matches(&cpu, &cpu.linear(&x, &w, None, None).unwrap(), &expected, 1e-5);
                cpu.add(&change, 1.0, 0, &mut w).unwrap();
            }
        }
    }
}

#[test]
fn one_threads_strips_give_the_bytes_of_many_threads_slabs() {
    let cpu = Cpu::new().in_bfloat16();
    let weight = upload_as(&cpu, &random(1601, 523, 1), DType::BF16);
    let [x, dy] =
        [(321, 523), (7, 1601)].map(|(rows, columns)| upload(&cpu, &scaled(random(rows, columns, 0), 0.77)));
    let on = |threads| {
        let products = || [cpu.linear(&x, &weight, None, None), cpu.linear_input_gradient(&dy, &weight)];
        let pool = rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap();
        pool.install(products).map(|product| cpu.download(&product.unwrap()).unwrap())
    };
    assert!(on(1) == on(4));
}

#[test]
fn a_matrix_in_four_bits_multiplies_as_its_rounded_values_do() {
    for [tokens, inputs, outputs] in [[1, 128, 37], [20, 3200, 35], [131, 1600, 133]] {
        let values =
            Vec::from_iter(random(outputs, inputs, 1).concat().into_iter().map(|value| value as f32));
        let source = |start, piece: &mut [f32]| piece.copy_from_slice(&values[start..][..piece.len()]);
        let shape = Shape::new(outputs, inputs);
        let mut rounded = values.clone();
        crate::nf4::round(&mut rounded);
        for cpu in every_cpu().into_iter().flat_map(|cpu| [cpu.clone(), cpu.in_bfloat16()]) {
            let [x, dy] = [inputs, outputs].map(|width| upload(&cpu, &random(tokens, width, 0)));
            let products = |weight: Buffer| {
                assert_eq!(cpu.download(&weight).unwrap(), rounded);
                let both = [cpu.linear(&x, &weight, None, None), cpu.linear_input_gradient(&dy, &weight)];
                both.map(|product| cpu.download(&product.unwrap()).unwrap()).concat()
            };
            let ours = products(cpu.upload_frozen(&source, shape, crate::Storage::Nf4).unwrap());
            let expected = products(cpu.upload(&rounded, shape, DType::F32).unwrap());
            assert!(ours.iter().zip(expected).all(|(a, b)| (a - b).abs() < 1e-4), "{:?}", cpu.isa);
        }
    }
}

#[test]
fn rows_are_gathered_scattered_and_summed() {
    let table = random(9, 301, 0);
    let source = random(200, 301, 1);
    let rows: Vec<u32> = (0..200).map(|row| row * row % 9).collect();
    let mut scattered = table.clone();
    for (&row, values) in rows.iter().zip(&source) {
        scattered[row as usize].iter_mut().zip(values).for_each(|(sum, value)| *sum += value);
    }
    for cpu in every_cpu() {
        let gathered = cpu.gather(&upload_as(&cpu, &table, DType::BF16), &rows).unwrap();
        assert_matches(&cpu, &gathered, &rows.iter().map(|&row| table[row as usize].clone()).collect(), 0.0);
        let mut target = upload(&cpu, &table);
        let mut sum = cpu.zeros(Shape::new(1, 301)).unwrap();
        cpu.scatter_add(&upload(&cpu, &source), &rows, &mut target).unwrap();
        assert_matches(&cpu, &target, &scattered, 0.0);
        let mut doubled = upload(&cpu, &table);
        cpu.add(&cpu.columns(&doubled, 0.5, 7..40).unwrap(), 2.0, 7, &mut doubled).unwrap();
        let double =
            |(column, value): (usize, &f64)| if (7..40).contains(&column) { 2.0 * value } else { *value };
        assert_matches(
            &cpu,
            &doubled,
            &table.iter().map(|row| row.iter().enumerate().map(double).collect()).collect(),
            0.0,
        );
        cpu.add_row_sum(&upload(&cpu, &source), &mut sum).unwrap();
        assert_matches(&cpu, &sum, &plain::linear(&vec![vec![1.0; 200]], &plain::transposed(&source)), 0.0);
    }
}

#[test]
fn norms() {
    for (kind, rows, columns) in [
        (NormKind::Layer, 70, 37),
        (NormKind::Rms, 70, 37),
        (NormKind::Layer, 1, 3),
        (NormKind::RmsPlusOne, 2, 64),
    ] {
        let norm = Norm { kind, epsilon: 1e-3 };
        let input = plain::add(&random(rows, columns, 0), &vec![vec![2.0; columns]]);
        let weight = random(1, columns, 1);
        let bias = random(1, columns, 2);
        let d_output = random(rows, columns, 3);
        for cpu in every_cpu() {
            let [x, w, b, dy] = [&input, &weight, &bias, &d_output].map(|matrix| upload(&cpu, matrix));
            let expected = plain::add(&plain::norm(norm, &input, &weight[0]), &bias);
            assert_matches(&cpu, &cpu.norm(norm, &x, &w, Some(&b), None).unwrap(), &expected, 1e-5);
            let with_residual = cpu.norm(norm, &x, &w, Some(&b), Some(&dy)).unwrap();
            assert_matches(&cpu, &with_residual, &plain::add(&expected, &d_output), 1e-5);

            // The gradients are added to what is there.
            let mut dx = upload(&cpu, &d_output);
            let mut dw = upload(&cpu, &bias);
            cpu.norm_backward(norm, &dy, &x, &w, &mut dx, Some(&mut dw)).unwrap();
            cpu.add(&dy, -1.0, 0, &mut dx).and_then(|()| cpu.add(&b, -1.0, 0, &mut dw)).unwrap();
            assert_gradient(&cpu, &dx, &input, &d_output, |input| plain::norm(norm, input, &weight[0]));
            assert_gradient(&cpu, &dw, &weight, &d_output, |weight| plain::norm(norm, &input, &weight[0]));
        }
    }
}

#[test]
fn norms_of_heads() {
    let heads = Heads { query: 3, key_value: 1, size: 19 };
    let qkv = random(40, heads.width(), 0);
    let weight = random(1, 38, 1);
    let d_output = random(40, heads.width(), 2);
    for (cpu, kind) in
        every_cpu().into_iter().flat_map(|cpu| [(cpu.clone(), NormKind::Rms), (cpu, NormKind::RmsPlusOne)])
    {
        let norm = Norm { kind, epsilon: 1e-3 };
        let [x, w, mut gradient] = [&qkv, &weight, &d_output].map(|m| upload(&cpu, m));
        let normed = |qkv: &Matrix, weight: &Matrix| plain::norm_heads(norm, heads, qkv, &weight[0]);
        assert_matches(&cpu, &cpu.norm_heads(norm, heads, &x, &w).unwrap(), &normed(&qkv, &weight), 1e-5);
        let mut dw = upload(&cpu, &weight);
        cpu.norm_heads_backward(norm, heads, &x, &w, &mut gradient, Some(&mut dw)).unwrap();
        cpu.add(&w, -1.0, 0, &mut dw).unwrap();
        assert_gradient(&cpu, &gradient, &qkv, &d_output, |qkv| normed(qkv, &weight));
        assert_gradient(&cpu, &dw, &weight, &d_output, |weight| normed(&qkv, weight));
    }
}

#[test]
fn activations() {
    for function in [Nonlinearity::Silu, Nonlinearity::Gelu, Nonlinearity::GeluTanh, Nonlinearity::Sigmoid] {
        for (gated, range) in [(false, 4.0), (true, 4.0), (false, 256.0)] {
            let activation = Activation { function, gated };
            let input = scaled(random(5, if gated { 74 } else { 37 }, 0), range);
            let d_output = random(5, 37, 1);
            for cpu in every_cpu() {
                let mut x = upload(&cpu, &input);
                assert_matches(
                    &cpu,
                    &cpu.activate(activation, &x).unwrap(),
                    &plain::activate(activation, &input),
                    1e-6,
                );
                let mut output = upload(&cpu, &d_output);
                cpu.activate_backward(activation, &mut output, &mut x).unwrap();
                assert_matches(&cpu, &output, &plain::activate(activation, &input), 1e-6);
                assert_gradient(&cpu, &x, &input, &d_output, |input| plain::activate(activation, input));
            }
        }
    }
}

#[test]
fn rotary_positions() {
    let heads = Heads { query: 4, key_value: 2, size: 38 };
    let positions = vec![0, 1, 7, 7, 30];
    let qkv = random(5, heads.width(), 0);
    for (cpu, pairs) in every_cpu().into_iter().flat_map(|cpu| [(cpu.clone(), 19), (cpu, 5)]) {
        let frequencies: Vec<f32> = (0..pairs).map(|pair| 0.7_f32.powi(pair)).collect();
        let angles = cpu.rotary_angles(&positions, &frequencies, 1.0).unwrap();
        let mut buffer = upload(&cpu, &qkv);
        cpu.rotate(heads, &angles, Rotation::Forward, &mut buffer).unwrap();
        assert_matches(&cpu, &buffer, &plain::rotate(heads, &positions, &frequencies, &qkv), 1e-5);
        cpu.rotate(heads, &angles, Rotation::Backward, &mut buffer).unwrap();
        assert_matches(&cpu, &buffer, &qkv, 1e-5);
    }
}

/// A tree in depth-first order from its chains, each given by its number of ancestors and its length.
fn subtree_ends(chains: &[(usize, usize)]) -> Vec<u32> {
    let mut ends = Vec::new();
    let mut path = Vec::new();
    for &(ancestors, length) in chains {
        path.truncate(ancestors);
        path.extend(ends.len()..ends.len() + length);
        ends.resize(ends.len() + length, 0);
        path.iter().for_each(|&token| ends[token] = ends.len() as u32);
    }
    ends
}

#[test]
fn attention_over_trees_and_caches() {
    let narrow = Heads { query: 2, key_value: 1, size: 4 };
    let wide = Heads { query: 2, key_value: 2, size: 16 };
    for (heads, reach, chains) in [
        (Heads { query: 1, key_value: 1, size: 1 }, Reach::Ancestors, &[(0, 1)][..]),
        (
            Heads { query: 6, key_value: 2, size: 10 },
            Reach::Ancestors,
            &[(0, 9), (7, 40), (20, 1), (3, 5), (0, 2), (1, 1)],
        ),
        (narrow, Reach::Ancestors, &[[(0, 30)].as_slice(), &[(29, 1); 12], &[(5, 2)]].concat()),
        (Heads { query: 5, key_value: 1, size: 72 }, Reach::Ancestors, &[(0, 20), (11, 3)]),
        (wide, Reach::Ancestors, &[(0, 200), (150, 7), (50, 3)]),
        (narrow, Reach::Window(9), &[(0, 200), (150, 12), (5, 3)]),
        (narrow, Reach::Around(5), &[(0, 90), (0, 1), (0, 7)]),
        (narrow, Reach::WholeSequence, &[(0, 200), (0, 1), (0, 7)]),
    ] {
        let ends = subtree_ends(chains);
        let qkv = scaled(random(ends.len(), heads.width(), 0), 2.0);
        let d_output = random(ends.len(), heads.query_width(), 1);
        let expected = plain::attention(heads, &ends, reach, &qkv);
        let slot = |token: usize| (2 * (ends.len() - token)) as u32;
        let contexts = (0..ends.len())
            .map(|token| plain::seen_by(token, &ends, reach).into_iter().map(slot).collect())
            .collect();

        for cpu in every_cpu() {
            let tree = cpu.tree(&ends, reach).unwrap();
            let buffer = upload(&cpu, &qkv);
            let output = cpu.attention(heads, &tree, &buffer).unwrap();
            assert_matches(&cpu, &output, &expected, 1e-5);
            let d_qkv =
                cpu.attention_backward(heads, &tree, &upload(&cpu, &d_output), &buffer, &output).unwrap();
            assert_gradient(&cpu, &d_qkv, &qkv, &d_output, |qkv| plain::attention(heads, &ends, reach, qkv));

            let mut cache = cpu.reserve(Shape::new(2 * ends.len() + 1, 2 * heads.key_width())).unwrap();
            cpu.store_keys_and_values(heads, &buffer, &(0..ends.len()).map(slot).collect(), &mut cache)
                .unwrap();
            assert_matches(
                &cpu,
                &cpu.cached_attention(heads, &contexts, &buffer, &cache).unwrap(),
                &expected,
                1e-5,
            );
        }
    }
}

#[test]
fn adamw_and_the_gradient_norm() {
    let weight = random(3, 7001, 0);
    let gradient = random(3, 7001, 1);
    let first = random(3, 7001, 2);
    let second = plain::add(&random(3, 7001, 3), &vec![vec![1.0; 7001]]);
    let update = AdamW {
        learning_rate: 0.1,
        weight_decay: 0.3,
        gradient_scale: 0.5,
        betas: [0.9, 0.99],
        epsilon: 1e-2,
        step: 3,
    };
    let [mut expected, mut new_first, mut new_second] = [&weight, &first, &second].map(Clone::clone);
    for (row, column) in (0..3).flat_map(|row| (0..7001).map(move |column| (row, column))) {
        let g = 0.5 * gradient[row][column];
        new_first[row][column] = 0.9 * first[row][column] + 0.1 * g;
        new_second[row][column] = 0.99 * second[row][column] + 0.01 * g * g;
        let m = new_first[row][column] / (1.0 - 0.9_f64.powi(3));
        let v = new_second[row][column] / (1.0 - 0.99_f64.powi(3));
        expected[row][column] -= 0.1 * (0.3 * weight[row][column] + m / (v.sqrt() + 1e-2));
    }
    for cpu in every_cpu() {
        let [mut w, g, m, v] = [&weight, &gradient, &first, &second].map(|matrix| upload(&cpu, matrix));
        let squares: f64 = weight.iter().chain(&gradient).map(|row| plain::dot(row, row)).sum();
        assert!((cpu.sum_of_squares(&[&w, &g]).unwrap() / squares - 1.0).abs() < 1e-6);
        let mut moments = [m, v];
        cpu.adamw(update, &g, &mut moments, &mut w).unwrap();
        assert_matches(&cpu, &moments[0], &new_first, 1e-6);
        assert_matches(&cpu, &moments[1], &new_second, 1e-6);
        assert_matches(&cpu, &w, &expected, 1e-6);
    }
}

#[test]
fn the_number_of_threads_changes_no_byte() {
    let heads = Heads { query: 4, key_value: 2, size: 16 };
    let ends = subtree_ends(&[(0, 200), (30, 60), (30, 40)]);
    let results = [1, 2, 5].map(|threads| {
        rayon::ThreadPoolBuilder::new().num_threads(threads).build().unwrap().install(|| {
            let cpu = Cpu::new();
            let norm = Norm { kind: NormKind::Layer, epsilon: 1e-5 };
            let [x, w, gain] = [(300, 64), (128, 64), (1, 64)]
                .map(|(rows, columns)| upload(&cpu, &scaled(random(rows, columns, 0), 0.3)));
            let qkv = cpu.linear(&x, &w, None, None).unwrap();
            let tree = cpu.tree(&ends, Reach::Ancestors).unwrap();
            let output = cpu.attention(heads, &tree, &qkv).unwrap();
            let d_qkv = cpu.attention_backward(heads, &tree, &x, &qkv, &output).unwrap();
            let d_normed = cpu.linear_input_gradient(&d_qkv, &w).unwrap();
            let mut dw = None;
            cpu.linear_weight_gradient(&d_qkv, &x, &mut dw).unwrap();
            let mut dx = cpu.zeros(x.shape).unwrap();
            let mut d_gain = cpu.zeros(gain.shape).unwrap();
            cpu.norm_backward(norm, &d_normed, &x, &gain, &mut dx, Some(&mut d_gain)).unwrap();
            let squares = cpu.sum_of_squares(&[&dx, &d_qkv]).unwrap();
            ([dx, d_gain, dw.unwrap()].map(|buffer| cpu.download(&buffer).unwrap()), squares)
        })
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
}
