//! Keys that mostly have no bearing on what is trained, and the cases in which they have.

use anyhow::anyhow;

use super::keys::is_off;
use crate::config::given::Keys;
use crate::config::problems::Problems;
use crate::config::schema::Schema;

enum Caveat {
    /// TRL would train something else. This is what it would do, and the way out.
    Refusal(&'static str, &'static str),
    /// TRL may train something else, depending on what the file doesn't show.
    Remark(&'static str),
}

pub fn refuse_unsupported(original: &Keys, schema: &Schema, problems: &mut Problems) {
    for (key, values) in &original.0 {
        if let Some(Caveat::Refusal(effect, remedy)) = caveat(key, values, original, schema) {
            let value = values.join(", ");
            problems.add(anyhow!(
                "`{key}: {value}` would change the training: in TRL it {effect}\nhint: {remedy}"
            ));
        }
    }
}

pub fn remarks(original: &Keys, schema: &Schema) -> Vec<String> {
    let mut remarks = Vec::new();
    for (key, values) in &original.0 {
        if let Some(Caveat::Remark(remark)) = caveat(key, values, original, schema) {
            remarks.push(format!("`{key}`: {remark}"));
        }
    }
    remarks
}

/// A mapping is among the `values` as JSON.
fn caveat(key: &str, values: &[String], original: &Keys, schema: &Schema) -> Option<Caveat> {
    use Caveat::{Refusal, Remark};

    let value = values.join(", ");
    let is_on = !is_off(&value);
    let uses_vllm = original.get("use_vllm").is_some_and(|value| !is_off(value));
    let is_in_4bit = original.get("load_in_4bit").is_some_and(|value| !is_off(value));
    Some(match key {
        "vllm_structured_outputs_regex" | "vllm_guided_decoding_regex" if !value.is_empty() => {
            match uses_vllm {
                true => Refusal(
                    "lets only responses that match be sampled",
                    "remove the key, and pay for the format with the reward regex:PATTERN",
                ),
                false => Remark("pistar never constrains sampling, and TRL does so only with `use_vllm`"),
            }
        }
        "bnb_4bit_quant_type" if is_in_4bit && value != "nf4" => {
            Refusal("rounds the weights to another format than NF4", "give `nf4`")
        }
        "use_bnb_nested_quant" if is_in_4bit && is_on => Remark("pistar keeps the blocks' scales in float32"),
        "vllm_max_model_length" if is_on && uses_vllm => Remark(
            "TRL cuts a prompt and its response at this length; here [[max_completion_length]] limits the response",
        ),
        "max_completion_length" if values.is_empty() => Remark(
            "null sets no limit of its own in TRL; here it leaves [[max_completion_length]] at its default",
        ),
        "accelerator_config" if value.contains("num_steps") => Refusal(
            "sets the accumulation steps",
            "give `gradient_accumulation_steps` instead of `num_steps`",
        ),
        "accelerator_config" if value.replace(' ', "").contains(r#""split_batches":true"#) => {
            Remark("with `split_batches`, TRL's ranks share one batch; here each rank has a whole one")
        }
        "accelerator_config" if value.ends_with(".json") => {
            Remark("the file is not read; `split_batches` or `num_steps` in it would change TRL's batch")
        }
        "parallelism_config" if is_on => Remark(
            "in TRL, ranks that share a model or a sequence share a batch; here each rank has a whole one",
        ),
        "deepspeed" if is_on => {
            Remark("it is not read; an optimizer or a scheduler in it would replace the usual ones in TRL")
        }
        "dataset_streaming" if is_on && ["sft", "dpo", "reward"].contains(&schema.owner) => {
            Remark("TRL trains on streamed rows without shuffling each epoch; here they are shuffled")
        }
        "ignore_data_skip" if is_on => {
            Remark("TRL starts the epoch's rows again when it resumes; here a run goes on where it stopped")
        }
        "ref_adapter_name" if is_on => Refusal(
            "makes another adapter the reference",
            "remove the key; the reference is the model that the run starts from",
        ),
        "vf_coef" if schema.owner == "ppo" && value.parse() == Ok(0.0) => {
            Refusal("keeps the critic from learning", "remove the key; the critic has `critic_learning_rate`")
        }
        "packing_strategy" if value == "wrapped" && original.get("packing").is_some_and(|on| !is_off(on)) => {
            Remark("`wrapped` cuts and joins rows in TRL; here each row stays whole, and sees no other")
        }
        "reward_funcs"
            if values.iter().any(|name| name.ends_with("accuracy_reward") || name == "accuracy") =>
        {
            Remark(
                "the accuracy reward is taken as `math`, which finds answers by its own rules, and reads `answer` before `solution`",
            )
        }
        _ => return None,
    })
}
