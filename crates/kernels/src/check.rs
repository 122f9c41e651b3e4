//! Every operation of a back end against the CPU's plain instructions, on awkward shapes. This is what
//! `pistar doctor` runs. The CPU's own tests hold it to float64 code and finite differences.

mod attention;
mod cases;
mod experts;
mod recurrence;
mod trial;

use cases::cases;
use trial::Trial;

use crate::{Backend, Cpu, DType, Instructions, Result};

#[derive(Debug)]
pub struct Finding {
    pub operation: &'static str,
    /// The largest difference from the reference in any output, over that output's largest value.
    pub error: Result<f64>,
    pub bound: f64,
}

impl Finding {
    /// What is wrong, and what to do about it.
    pub fn fault(&self) -> Option<String> {
        let Self { operation, error, bound } = self;
        match error {
            Ok(error) if error <= bound => None,
            Ok(error) => Some(format!(
                "\"{operation}\" differs from the reference by {error:.1e}, where rounding explains {bound:.1e}\n\
                 hint: choose another [[device]], [[dtype]] or [[instructions]], and report this"
            )),
            Err(cause) => Some(format!("\"{operation}\" failed: {cause}")),
        }
    }
}

/// `precision` is what the back end computes in.
pub fn every_operation<B: Backend>(backend: &B, precision: DType) -> impl Iterator<Item = Finding> {
    operations(backend, precision, |_| true)
}

pub fn operation_names() -> Vec<&'static str> {
    cases::<Cpu>().iter().map(|case| case.name).collect()
}

/// Checks those whose names are wanted.
pub fn operations<B: Backend>(
    backend: &B,
    precision: DType,
    is_wanted: impl Fn(&str) -> bool,
) -> impl Iterator<Item = Finding> {
    let reference =
        Cpu::with_instructions(Instructions::Plain).expect("plain instructions are always available");
    let cases = cases::<B>().into_iter().zip(cases::<Cpu>());
    cases.filter(move |(case, _)| is_wanted(case.name)).map(move |(ours, theirs)| {
        let outputs = Trial::outputs(backend, ours.run);
        let error =
            outputs.and_then(|outputs| Ok(largest_error(&outputs, &Trial::outputs(&reference, theirs.run)?)));
        // Rounding to bfloat16 moves a value by up to 2⁻⁸ of itself, and attention rounds three times.
        let bound = if ours.rounds && precision != DType::F32 { 3.0 / 256.0 } else { 2e-5 };
        Finding { operation: ours.name, error, bound }
    })
}

fn largest_error(outputs: &[Vec<f64>], expected: &[Vec<f64>]) -> f64 {
    let error = |(output, expected): (&Vec<f64>, &Vec<f64>)| {
        if output.len() != expected.len() || output.iter().any(|value| !value.is_finite()) {
            return f64::INFINITY;
        }
        let size = expected.iter().map(|value| value.abs()).fold(f64::MIN_POSITIVE, f64::max);
        output.iter().zip(expected).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max) / size
    };
    outputs.iter().zip(expected).map(error).fold(0.0, f64::max)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_fastest_instructions_agree_with_the_plain_ones() {
        for cpu in [Cpu::new(), Cpu::new().in_bfloat16()] {
            for finding in every_operation(&cpu, cpu.precision()) {
                assert_eq!(finding.fault(), None);
            }
        }
    }

    #[test]
    fn a_fault_names_its_operation() {
        let fault = |error| Finding { operation: "rotary", error: Ok(error), bound: 0.01 }.fault();
        assert!(fault(0.01).is_none() && fault(0.02).unwrap().starts_with("\"rotary\" differs"));
    }

    #[test]
    fn a_wrong_or_missing_value_is_noticed() {
        let error =
            |output: &[f64]| largest_error(&[vec![1.0], output.to_vec()], &[vec![1.0], vec![-4.0, 2.0]]);
        assert_eq!([error(&[-4.0, 2.0]), error(&[-4.0, 3.0])], [0.0, 0.25]);
        assert_eq!([error(&[f64::NAN, 2.0]), error(&[-4.0])], [f64::INFINITY; 2]);
    }
}
