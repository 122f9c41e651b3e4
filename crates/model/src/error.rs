//! What can go wrong with a model, and what to do about it.

use std::path::{Path, PathBuf};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("can't read {}: {cause}\nhint: a model is a folder with config.json and model.safetensors", path.display())]
    Read { path: PathBuf, cause: std::io::Error },

    #[error("can't write {}: {cause}\nhint: check the disk's free space and the folder's permissions", path.display())]
    Write { path: PathBuf, cause: String },

    #[error("{}: {problem}", path.display())]
    Config { path: PathBuf, problem: ConfigProblem },

    #[error(
        "{} has no model.safetensors\nhint: pistar reads safetensors only; transformers' save_pretrained converts \
         other weights",
        folder.display()
    )]
    NoWeights { folder: PathBuf },

    #[error(
        "weights in four bits can't be trained\nhint: give [[use_peft]] to train an adapter on them, or take the model in 16 bits"
    )]
    TrainedInFourBits,

    #[error("{} is cut short or damaged ({cause})\nhint: download or copy the file again", path.display())]
    DamagedWeights { path: PathBuf, cause: String },

    #[error("{}: the tensor `{name}` {problem}\nhint: config.json and the weights must come from the same model", folder.display())]
    Tensor { folder: PathBuf, name: String, problem: String },

    #[error("{} is a classifier, and a language model is needed here\nhint: a reward model goes after [[reward]]", folder.display())]
    NotALanguageModel { folder: PathBuf },

    #[error(
        "{} is not a classifier with one output\nhint: `pistar reward` makes a reward model from a language model",
        folder.display()
    )]
    NotARewardModel { folder: PathBuf },

    #[error(
        "{} is an encoder, which can give rewards but can't be trained\nhint: start from a language model",
        folder.display()
    )]
    Encoder { folder: PathBuf },

    #[error(
        "token {token} is past the model's vocabulary of {vocabulary}\nhint: use the tokenizer that came with the model"
    )]
    UnknownToken { token: u32, vocabulary: usize },

    #[error(
        "a sequence of {length} tokens is past the model's context of {context}\nhint: lower [[max_length]]"
    )]
    TooLong { length: usize, context: usize },

    #[error("a model can't read an empty sequence")]
    EmptySequence,

    #[error(
        "the teacher has {teacher} output tokens and the student {student}\nhint: choose a teacher from the student's family"
    )]
    TeacherVocabulary { student: usize, teacher: usize },

    #[error(
        "the model's probabilities are not finite\nhint: its weights are damaged or have diverged; lower [[learning_rate]]"
    )]
    NotFinite,

    #[error("{}: `{name}` is no LoRA matrix of one of the base model's layers, nor one of its weights\nhint: check the adapter's base model, or merge the adapter with PEFT", folder.display())]
    AdapterTensor { folder: PathBuf, name: String },

    #[error(
        "{}: the adapter trains `{trained}` whole and not `{other}`, which pistar holds in one tensor with it\n\
         hint: merge the adapter with `pistar merge`, and train the result",
        folder.display()
    )]
    PartlyTrained { folder: PathBuf, trained: String, other: String },

    #[error(
        "the model's layers have no linear module `{target}`\nhint: give [[lora_target_modules=all-linear]], or some of {choices}"
    )]
    LoraTarget { target: String, choices: String },

    #[error(
        "the model has no experts' or router's parameter `{target}`\nhint: {}",
        if choices.is_empty() {
            "leave out [[lora_target_parameters]], since the model has no experts".into()
        } else {
            format!("give [[lora_target_parameters]] some of {}", choices.join(", "))
        }
    )]
    LoraParameter { target: String, choices: Vec<String> },

    #[error(
        "the experts' gate_proj and up_proj are one parameter, so an adapter can't change one alone\n\
         hint: give [[lora_target_modules]] both or neither"
    )]
    LoraFused,

    #[error("[[lora_r]] is {rank}\nhint: give a rank from 1 to the model's width, {width}")]
    LoraRank { rank: usize, width: usize },

    #[error(
        "`{name}` holds weights that are not finite in the type to be saved\nhint: training diverged; lower [[learning_rate]]"
    )]
    NotFiniteWeights { name: String },

    #[error(
        "`{name}` holds weights that are not finite in this format\nhint: export in bf16, which has the widest range"
    )]
    NotFiniteInGguf { name: String },

    #[error(
        "this {model_type} model has {feature}, which llama.cpp can't run\nhint: serve it with transformers or vLLM"
    )]
    NotInGguf { model_type: String, feature: String },

    #[error("a frozen model can't be trained")]
    Frozen,

    #[error(transparent)]
    Backend(#[from] pistar_kernels::Error),
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigProblem {
    #[error("{0}\nhint: download or copy the file again")]
    Malformed(#[from] serde_json::Error),

    #[error(
        "its `quantization_config` is for {format}, and pistar reads only bitsandbytes' NF4\n\
         hint: take the model that it was made from, with [[load_in_4bit]]"
    )]
    Quantised { format: String },

    #[error(
        "the architecture `{model_type}` is not supported\nhint: pistar runs these values of model_type: {supported}"
    )]
    UnknownArchitecture { model_type: String, supported: String },

    #[error(
        "this {model_type} model has no classification head\nhint: an encoder can only give rewards; choose one that was \
         fine-tuned for sequence classification"
    )]
    BareEncoder { model_type: String },

    #[error("`{option}` is {value}, which is not supported\nhint: choose a model without that option")]
    Unsupported { option: &'static str, value: String },

    #[error("{0}\nhint: config.json must be as transformers wrote it")]
    Impossible(String),

    #[error("the adapter names no base model\nhint: set `base_model_name_or_path` to its folder or hub name")]
    NoBase,

    #[error("its format, {0}, is that of a later pistar\nhint: upgrade pistar")]
    LaterFormat(u32),
}

impl From<Error> for pistar_methods::Error {
    fn from(error: Error) -> Self {
        Self::external(error)
    }
}

/// For `map_err`: names the file that has a problem.
pub(crate) fn problem_in<P: Into<ConfigProblem>>(path: &Path) -> impl FnOnce(P) -> Error {
    move |problem| Error::Config { path: path.into(), problem: problem.into() }
}

/// For `map_err`: names the file that could not be written.
pub(crate) fn write_failed<E: ToString>(path: &Path) -> impl FnOnce(E) -> Error {
    move |cause| Error::Write { path: path.into(), cause: cause.to_string() }
}
