//! Grouped products, against one product for each group.

use super::*;

#[test]
fn each_group_is_multiplied_by_its_own_matrix() {
    const GROUPS: [usize; 4] = [3, 0, 140, 1];
    let [inputs, outputs] = [70, 37];
    let input = random(GROUPS.iter().sum(), inputs, 0);
    let weight = random(GROUPS.len() * outputs, inputs, 1);
    let d_output = random(input.len(), outputs, 2);
    let grouped = |input: &Matrix, weight: &Matrix| -> Matrix {
        let matrices = weight.chunks(outputs).zip(GROUPS).flat_map(|(matrix, rows)| vec![matrix; rows]);
        let row =
            |(row, matrix): (&Vec<f64>, &[Vec<f64>])| matrix.iter().map(|own| plain::dot(row, own)).collect();
        input.iter().zip(matrices).map(row).collect()
    };
    for cpu in every_cpu() {
        let [x, w, dy] = [&input, &weight, &d_output].map(|matrix| upload(&cpu, matrix));
        assert_matches(&cpu, &cpu.grouped_linear(&GROUPS, &x, &w).unwrap(), &grouped(&input, &weight), 1e-5);
        let dx = cpu.grouped_input_gradient(&GROUPS, &dy, &w).unwrap();
        assert_gradient(&cpu, &dx, &input, &d_output, |input| grouped(input, &weight));
        let mut dw = cpu.zeros(w.shape).unwrap();
        cpu.grouped_weight_gradient(&GROUPS, &dy, &x, &mut dw).unwrap();
        assert_gradient(&cpu, &dw, &weight, &d_output, |weight| grouped(&input, weight));
    }
}
