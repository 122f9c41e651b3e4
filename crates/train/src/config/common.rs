//! The settings that every method has.

use std::num::NonZero;
use std::path::PathBuf;

use pistar_kernels::DType;

use super::adapter::Peft;
use super::data::{DatasetSettings, ModelVariant};
use super::machine::Machine;
use super::saving::Saving;
use super::setting::OnResume::{MayChange, NotStored};
use super::training::Training;
use crate::{choices, settings};

settings! {
    pub struct Common {}
    includes {
        files: Files,
        training: Training,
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
        /// The rows to train on: a file, a folder, a pattern or a hub data set
        #[setting(alias("dataset_name"), placeholder("DATA"))]
        data: PathBuf,
        /// Held-out rows to measure the model on
        #[setting(placeholder("DATA"), otherwise("none"))]
        eval_data: Option<PathBuf>,
        /// The most tokens in a row (in a prompt, for methods that sample), within the model's context
        #[setting(derived())]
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
        /// Also write the metrics for TensorBoard, in the run's folder
        #[setting(comma_separated(), placeholder("PLACE"), on_resume(MayChange))]
        report_to: Vec<Destination> = vec![Destination::None],
    }
    includes {
        variant: ModelVariant,
        reading: DatasetSettings,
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
    }
);
choices!(for DType { F32 = "float32", F16 = "float16", BF16 = "bfloat16" });
