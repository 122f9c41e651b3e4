//! GFLOP/s of the three products of a linear layer, at the shapes of two language models and of an adapter.
//! Run with `cargo bench -p pistar-kernels`, and perhaps `-- bfloat16`.

use std::time::{Duration, Instant};

use pistar_kernels::{Backend, Cpu, DType, Result, Shape, Storage};

/// The weights that are gone through in turn, so that none is in the cache when it is needed.
const WEIGHTS: usize = 200 << 20;
const LEAST_TIME: Duration = Duration::from_millis(120);

fn main() -> Result<()> {
    let is_narrow = std::env::args().any(|word| word == "bfloat16");
    // Work that starts outside the pool pays for entering it at every operation.
    rayon::scope(|_| measure(&if is_narrow { Cpu::new().in_bfloat16() } else { Cpu::new() }))
}

fn measure(cpu: &Cpu) -> Result<()> {
    let source = |start: usize, values: &mut [f32]| {
        (start..).zip(values).for_each(|(index, value)| *value = (index % 251) as f32 / 128.0 - 1.0);
    };
    let matrix = |shape, storage| cpu.upload_frozen(&source, shape, storage);
    let wide = Storage::Exact(DType::F32);
    println!("{} in {} on {} threads", cpu.instructions(), cpu.precision(), rayon::current_num_threads());
    println!("Its peak in float32 is {:.0} GFLOP/s.", cpu.peak_flops() / 1e9);
    println!("tokens outputs inputs |  forward  d_input d_weight | in NF4: forward  d_input");
    for (outputs, inputs) in [(3072, 576), (16384, 2048), (2048, 8192), (16, 2048)] {
        let shape = Shape::new(outputs, inputs);
        let count = WEIGHTS.div_ceil(shape.elements()).min(200);
        let copies = |storage| (0..count).map(|_| matrix(shape, storage)).collect::<Result<Vec<_>>>();
        let frozen = copies(Storage::Exact(DType::BF16))?;
        let quantised = copies(Storage::Nf4)?;
        let mut sum = Some(matrix(shape, wide)?);

        for tokens in [1, 16, 64, 256, 768] {
            let x = matrix(Shape::new(tokens, inputs), wide)?;
            let dy = matrix(Shape::new(tokens, outputs), wide)?;
            let rate = |product: &mut dyn FnMut(usize) -> Result<()>| -> Result<f64> {
                product(count - 1)?;
                let start = Instant::now();
                let mut calls = 0;
                while start.elapsed() < LEAST_TIME {
                    product(calls % count)?;
                    calls += 1;
                }
                Ok((2 * calls * tokens * shape.elements()) as f64 / start.elapsed().as_secs_f64() / 1e9)
            };
            println!(
                "{tokens:6} {outputs:7} {inputs:6} | {:8.0} {:8.0} {:8.0} | {:15.0} {:8.0}",
                rate(&mut |copy| cpu.linear(&x, &frozen[copy], None, None).map(drop))?,
                rate(&mut |copy| cpu.linear_input_gradient(&dy, &frozen[copy]).map(drop))?,
                rate(&mut |_| cpu.linear_weight_gradient(&dy, &x, &mut sum))?,
                rate(&mut |copy| cpu.linear(&x, &quantised[copy], None, None).map(drop))?,
                rate(&mut |copy| cpu.linear_input_gradient(&dy, &quantised[copy]).map(drop))?,
            );
        }
    }
    Ok(())
}
