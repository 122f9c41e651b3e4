//! GFLOP/s of the three products of a linear layer, at the shapes of a small language model.
//! Run with `cargo bench -p pistar-kernels`.

use std::time::{Duration, Instant};

use pistar_kernels::{Backend, Cpu, DType, Result, Shape};

/// The weights that are gone through in turn, so that none is in the cache when it is needed.
const WEIGHT_BYTES: usize = 200 << 20;
const LEAST_TIME: Duration = Duration::from_millis(250);

fn main() -> Result<()> {
    // Work that starts outside the pool pays for entering it at every operation.
    rayon::scope(|_| measure())
}

fn measure() -> Result<()> {
    let cpu = Cpu::new();
    let filled = |shape: Shape, dtype| cpu.upload(&vec![0.5; shape.elements()], shape, dtype);
    println!("{} on {} threads", cpu.instructions(), rayon::current_num_threads());
    println!("tokens outputs inputs |  forward  bfloat16  d_input  d_weight");
    for (outputs, inputs) in [(3072, 576), (576, 1536), (49152, 576)] {
        let shape = Shape::new(outputs, inputs);
        let copies = |dtype| {
            (0..WEIGHT_BYTES.div_ceil(4 * shape.elements()))
                .map(|_| filled(shape, dtype))
                .collect::<Result<Vec<_>>>()
        };
        let (weights, narrow) = (copies(DType::F32)?, copies(DType::BF16)?);
        let mut sums: Vec<_> = copies(DType::F32)?.into_iter().map(Some).collect();

        for tokens in [1, 4, 16, 64, 256, 768] {
            let (x, dy) = (
                filled(Shape::new(tokens, inputs), DType::F32)?,
                filled(Shape::new(tokens, outputs), DType::F32)?,
            );
            let rate = |product: &mut dyn FnMut(usize) -> Result<()>| -> Result<f64> {
                let (start, mut calls) = (Instant::now(), 0);
                while start.elapsed() < LEAST_TIME {
                    product(calls % weights.len())?;
                    calls += 1;
                }
                Ok((2 * calls * tokens * shape.elements()) as f64 / start.elapsed().as_secs_f64() / 1e9)
            };
            println!(
                "{tokens:6} {outputs:7} {inputs:6} | {:8.0} {:9.0} {:8.0} {:9.0}",
                rate(&mut |copy| cpu.linear(&x, &weights[copy], None, None).map(drop))?,
                rate(&mut |copy| cpu.linear(&x, &narrow[copy], None, None).map(drop))?,
                rate(&mut |copy| cpu.linear_input_gradient(&dy, &weights[copy]).map(drop))?,
                rate(&mut |copy| cpu.linear_weight_gradient(&dy, &x, &mut sums[copy]))?,
            );
        }
    }
    Ok(())
}
