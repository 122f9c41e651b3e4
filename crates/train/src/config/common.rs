//! The settings that every method has.

use std::num::NonZero;
use std::path::PathBuf;

use pistar_kernels::DType;

use super::adapter::Peft;
use super::data::{DatasetSettings, ModelVariant};
use super::evaluation::Evaluation;
use super::machine::Machine;
use super::saving::Saving;
use super::setting::OnResume::{MayChange, NotStored};
use super::sources::{Sampled, Sources};
use super::training::Training;
use crate::{choices, settings};

settings! {
    pub struct Common {}
    includes {
        files: Files,
        training: Training,
        evaluation: Evaluation,
        peft: Peft,
        saving: Saving,
        machine: Machine,
        processes: Processes,
    }
}

settings! {
    pub struct Files under "Files" {
        /// The model to start from: a folder or a Hugging Face hub name
        #[setting(alias("model_name_or_path"))]
        model: String,
        /// The rows to train on: a file, a folder, a pattern or a hub data set. Several are mixed
        #[setting(alias("dataset_name"), placeholder("DATA"), required(), replaced_when_repeated())]
        data: Sources,
        /// Held-out rows to measure the model on
        #[setting(placeholder("DATA"), otherwise("none"), default(None::<String>), replaced_when_repeated())]
        eval_data: Sources,
        /// The most tokens in a row (in a prompt, for methods that sample), within the model's context
        #[setting(hidden_alias("max_seq_length"), derived())]
        max_length: NonZero<usize> = 1024,
        /// The run's folder, which becomes a Hugging Face model
        #[setting(alias("output_dir"), placeholder("DIR"), on_resume(MayChange))]
        output: PathBuf,
        /// Replace the run in that folder, once the new model is whole
        #[setting(hidden_alias("overwrite_output_dir"), on_resume(NotStored))]
        overwrite: bool,
        /// Go on with the run in that folder, from its last checkpoint and with its own settings, or start one if there is none
        #[setting(on_resume(NotStored))]
        resume: bool,
        /// The precision of the saved weights; 16 bits can round small updates away
        #[setting(placeholder("DTYPE"))]
        save_dtype: DType = DType::F32,
        /// Also write the metrics for TensorBoard in the run's folder, or log them through the Python package wandb or mlflow
        #[setting(comma_separated(), placeholder("PLACE"), on_resume(MayChange))]
        report_to: Vec<Destination> = vec![Destination::None],
        /// What wandb and mlflow call the run
        #[setting(placeholder("NAME"), otherwise("its folder's name"), before(None::<String>), on_resume(MayChange))]
        run_name: Option<String>,
    }
    includes {
        variant: ModelVariant,
        reading: DatasetSettings,
        sampled: Sampled,
    }
}

settings! {
    /// A client acts on this before it gives the core a job, by starting the processes.
    pub struct Processes under "Machine" {
        /// Train on this many of the machine's GPUs, with a process for each
        #[setting(hidden_alias("num_processes"), otherwise("1"), on_resume(NotStored))]
        gpus: Option<NonZero<usize>>,
    }
}

choices!(
    pub enum Destination {
        None = "none",
        Tensorboard = "tensorboard",
        Wandb = "wandb",
        Mlflow = "mlflow",
    }
);
choices!(for pistar_model::Quantization { F16 = "f16" | "float16", Bf16 = "bf16" | "bfloat16", Q8_0 = "q8_0" });
choices!(for DType { F32 = "float32", F16 = "float16", BF16 = "bfloat16" });
