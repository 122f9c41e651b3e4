//! These need NVIDIA's libraries or the shim in their place, so `scripts/check-cuda` runs them.

use std::collections::BTreeSet;
use std::path::Path;
use std::thread;

use rayon::prelude::*;

use super::arena::{Allocation, Block};
use super::command::Command;
use super::compile::{Compiler, Family};
use super::libraries::Releases;
use super::nvrtc::Nvrtc;
use super::tiling::Tiling;
use super::*;
use crate::{Backend, Cpu, DType, Draw, Heads, Pick, Reach, Shape, Truncation, check};

fn open(precision: DType) -> Cuda {
    Cuda::new(&Device::all().unwrap()[0], precision).unwrap()
}

#[test]
#[ignore = "needs NVRTC"]
fn every_kernel_compiles() {
    use Family::*;
    let families = |dtypes: &[DType], capability| {
        let mut families = vec![Rows, Norm, Activation, Rotary, Softmax, Sample, Optimizer, Product];
        families.extend([Convolution, RelativeAttention, DeltaRule { key_size: 32, value_size: 20 }]);
        families.extend(dtypes.iter().copied().map(Grouped));
        let heads =
            [(6, DType::BF16), (64, DType::BF16), (128, DType::BF16), (256, DType::BF16), (80, DType::F32)];
        for (size, dtype) in heads.into_iter().filter(|(_, dtype)| dtypes.contains(dtype)) {
            families.push(Attention(Tiling::for_trees(size, dtype, 99 << 10, capability)));
            families.push(Decode(Tiling::for_decoding(size, dtype, 99 << 10)));
        }
        families
    };
    let both = [DType::F32, DType::BF16];
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/cuda/device_code");
    let files = folder.read_dir().unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
    let files: BTreeSet<String> = files.filter(|name| name.ends_with(".cu")).collect();
    assert_eq!(
        files,
        families(&both, Version { major: 8, minor: 0 })
            .iter()
            .map(|family| family.source().0.to_owned())
            .collect()
    );

    let compiler = |major, minor| {
        let capability = Version { major, minor };
        let releases = Releases::new(Version { major: 13, minor: 0 }, capability);
        Nvrtc::find(releases, capability).map(|nvrtc| Compiler { nvrtc, capability })
    };
    assert!(matches!(compiler(99, 0), Err(Error::OldCompiler { .. })));
    for (major, minor, dtypes) in [(7, 5, &both[..1]), (8, 0, &both), (9, 0, &both)] {
        let compiler = compiler(major, minor).unwrap();
        families(dtypes, compiler.capability).par_iter().for_each(|&family| {
            let code = compiler.compile(family).unwrap_or_else(|error| panic!("{family:?}: {error}"));
            assert!(code.starts_with(b"\x7fELF"), "{family:?}");
        });
    }
}

mod on_device {
    use super::*;

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn every_operation_agrees_with_the_cpu() {
        for precision in [DType::F32, DType::BF16] {
            let cuda = open(precision);
            for finding in check::every_operation(&cuda, precision) {
                assert_eq!(finding.fault(), None, "{precision}");
            }
            assert!(cuda.queue().graph_count() > 0);
        }
    }

    /// Gemma 3's. They aren't among the checks, since they are slow to compile.
    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn heads_of_256_agree_with_the_cpu() {
        fn attend<B: Backend>(backend: &B) -> [Vec<f32>; 3] {
            let heads = Heads { query: 2, key_value: 1, size: 256 };
            let tokens = 90;
            let table = |rows, columns| {
                let value = |index: usize| (index * index % 251) as f32 / 128.0 - 1.0;
                let values = Vec::from_iter((0..rows * columns).map(value));
                backend.upload(&values, Shape::new(rows, columns), DType::F32).unwrap()
            };
            let qkv = table(tokens, heads.width());
            let d_output = table(tokens, heads.query_width());
            let ends = [[90; 20].as_slice(), &[70; 50], &[90; 20]].concat();
            let tree = backend.tree(&ends, Reach::Ancestors).unwrap();
            let one = table(1, heads.width());
            let cache = table(tokens, 2 * heads.key_width());
            let contexts = backend.contexts(&[&Vec::from_iter(3..80)]).unwrap();
            [
                backend.cached_attention(heads, &contexts, &one, &cache),
                backend.attention(heads, &tree, &qkv),
                backend.attention_backward(
                    heads,
                    &tree,
                    &d_output,
                    &qkv,
                    &backend.attention(heads, &tree, &qkv).unwrap(),
                ),
            ]
            .map(|output| backend.download(&output.unwrap()).unwrap())
        }
        for (precision, bound) in [(DType::BF16, 3.0 / 256.0), (DType::F32, 2e-5)] {
            for (got, expected) in attend(&open(precision)).iter().zip(attend(&Cpu::new())) {
                let size = expected.iter().map(|value| value.abs()).fold(0.0, f32::max);
                assert!(got.iter().zip(&expected).all(|(a, b)| (a - b).abs() <= bound * size));
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn an_odd_vocabularys_logits_and_their_gradient_have_aligned_rows() {
        let cuda = open(DType::BF16);
        let ones = |rows| cuda.upload(&vec![1.0; rows * 8], Shape::new(rows, 8), DType::F32).unwrap();
        let mut logits = cuda.logits(&ones(2), &ones(13)).unwrap();
        assert_eq!((logits.stride, cuda.download(&logits).unwrap()), (16, vec![8.0; 26]));
        let picks = [Pick { row: 1, token: 12 }];
        cuda.softmax(1.0, &picks, &mut logits).unwrap();
        cuda.softmax_backward(1.0, &picks, &[1.0], &mut logits).unwrap();
        assert_eq!((logits.stride, logits.shape), (16, Shape::new(2, 13)));
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn steps_of_decoding_share_a_graph_while_sequences_grow_and_leave() {
        fn decode<B: Backend>(backend: &B) -> Vec<u32> {
            let heads = Heads { query: 2, key_value: 1, size: 16 };
            let table = |rows, columns| {
                let values: Vec<f32> = (0..rows * columns).map(|index| (index as f32).sin()).collect();
                backend.upload(&values, Shape::new(rows, columns), DType::F32).unwrap()
            };
            let embedding = table(9, heads.width());
            let head = table(9, heads.query_width());
            let cache = table(20, 32);
            let slots = Vec::from_iter(0..20);
            let mut tokens = vec![1, 2, 3, 4, 5, 6, 7];
            let mut all = Vec::new();
            for step in 1..7 {
                let contexts = backend.contexts(&vec![&slots[step..2 * step]; tokens.len()]).unwrap();
                let qkv = backend.gather(&embedding, &backend.rows(&tokens).unwrap()).unwrap();
                let attended = backend.cached_attention(heads, &contexts, &qkv, &cache).unwrap();
                let draw = |row| Draw { row, uniform: (f64::from(row) * 0.37 + step as f64 * 0.11).fract() };
                let draws: Vec<Draw> = (1..tokens.len() as u32).map(draw).collect();
                let logits = backend.logits(&attended, &head).unwrap();
                let sampled = backend.sample(4.0, Truncation::default(), &draws, logits).unwrap();
                tokens = sampled.iter().map(|sampled| sampled.token).collect();
                all.extend(&tokens);
            }
            all
        }
        let cuda = open(DType::F32);
        assert_eq!(decode(&cuda), decode(&Cpu::new()));
        assert_eq!(cuda.queue().graph_count(), 1);
    }

    /// One run may end, and free its memory, while another is sampling.
    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn freeing_memory_on_one_thread_spoils_no_capture_on_another() {
        let cuda = open(DType::F32);
        let buffer = cuda.upload(&[1.0], Shape::new(1, 1), DType::F32).unwrap();
        let zero = Command::Zero { address: buffer.block.address(), bytes: size_of::<f32>() };
        let lengths = 5000..5020;
        thread::scope(|scope| {
            let capturing = scope.spawn(|| {
                // A step is captured when it comes for the second time.
                for length in lengths.clone().flat_map(|length| [length; 2]) {
                    cuda.queue().begin_step();
                    for _ in 0..length {
                        cuda.queue().submit(zero.clone(), || crate::profile::kernel("zeros")).unwrap();
                    }
                    assert_eq!(cuda.download(&buffer).unwrap(), [0.0]);
                }
            });
            while !capturing.is_finished() {
                drop(Allocation::new(cuda.context(), 256).unwrap());
            }
        });
        assert_eq!(cuda.queue().graph_count(), lengths.len());
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn each_call_may_come_from_another_thread() {
        fn on_a_new_thread<T: Send>(call: impl FnOnce() -> T + Send) -> T {
            thread::scope(|scope| scope.spawn(call).join().unwrap())
        }
        let cuda = on_a_new_thread(|| open(DType::F32));
        let shape = Shape::new(2, 2);
        let matrix = on_a_new_thread(|| cuda.upload(&[1.0, 2.0, 3.0, 4.0], shape, DType::F32).unwrap());
        let product = on_a_new_thread(|| cuda.linear(&matrix, &matrix, None, None).unwrap());
        let doubled = on_a_new_thread(|| cuda.columns(&product, 2.0, 0..2).unwrap());
        assert_eq!(on_a_new_thread(|| cuda.download(&doubled).unwrap()), [10.0, 22.0, 22.0, 50.0]);
        on_a_new_thread(move || drop((cuda, matrix, product, doubled)));
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn a_logit_that_is_not_finite_shows_in_the_result() {
        let cuda = open(DType::BF16);
        for bad in [f32::NAN, f32::INFINITY] {
            let logits = || cuda.upload(&[0.5, 0.0, bad, 1.0], Shape::new(1, 4), DType::F32).unwrap();
            let scores = cuda.softmax(1.0, &[Pick { row: 0, token: 0 }], &mut logits()).unwrap();
            assert!(!scores[0].log_prob.is_finite());
            for (top_k, top_p) in [(None, None), (Some(1), None), (Some(3), Some(0.5))] {
                let draws = [Draw { row: 0, uniform: 0.5 }];
                let sampled = cuda.sample(1.0, Truncation { top_k, top_p }, &draws, logits()).unwrap();
                assert!(!sampled[0].log_prob.is_finite() && sampled[0].token < 4);
            }
        }
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn running_out_of_memory_names_the_remedies_and_harms_nothing() {
        let cuda = open(DType::BF16);
        let kept = cuda.upload(&[1.0, 2.0], Shape::new(2, 1), DType::BF16).unwrap();
        for rows in [cuda.device().memory, usize::MAX] {
            let error = cuda.reserve(Shape::new(rows, 1)).err().unwrap();
            assert!(error.to_string().contains("[[token_budget]]"), "{error}");
        }
        assert_eq!(cuda.download(&kept).unwrap(), [1.0, 2.0]);
    }

    #[test]
    #[ignore = "needs a GPU or the shim"]
    fn buffers_of_an_awkward_size_waste_little_memory() {
        let cuda = open(DType::BF16);
        let bytes = 33 << 20;
        let blocks: Vec<Block> = (0..40).map(|_| cuda.allocate(bytes).unwrap()).collect();
        assert!(cuda.arena().held() < blocks.len() * bytes * 3 / 2);

        drop(blocks);
        cuda.expect_memory(40 * bytes).unwrap();
        let blocks: Vec<Block> = (0..40).map(|_| cuda.allocate(bytes).unwrap()).collect();
        assert_eq!(cuda.arena().held(), blocks.len() * bytes);
    }
}
