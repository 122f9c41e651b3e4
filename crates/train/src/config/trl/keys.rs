//! TRL's keys that pistar has no setting for.

/// They don't change what is learnt: logging, loading, speed, and tuning for something that is off unless
/// another key turns it on. Dropout is here too. A final `*` stands for anything. Where some values of one do change
/// it, the module `caveats` has them.
const IRRELEVANT: &str = "
    accelerator_config activation_checkpointing_kwargs activation_offloading attn_implementation attention_dropout
    auto_find_batch_size batch_eval_metrics bf16 bf16_full_eval bnb_4bit_* cache_implementation cast_lm_head_to_fp32
    dataloader_in_order dataloader_multiprocessing_context dataloader_num_workers dataloader_persistent_workers
    dataloader_pin_memory dataloader_prefetch_factor data_seed dataset_num_proc dataset_streaming ddp_* debug deepspeed
    disable_dropout disable_tqdm discopop_tau do_eval do_predict do_train ds3_gather_for_generation
    enable_jit_checkpoint entropy_coef_* entropy_target eval_accumulation_steps eval_delay eval_do_concat_batches
    eval_packing eval_use_gather_object f_alpha_divergence_coef fp16 fp16_full_eval fsdp fsdp_config
    full_determinism generate_during_eval gradient_checkpointing_kwargs hub_* ignore_bias_buffers ignore_data_skip
    include_for_metrics include_num_input_tokens_seen label_names length_column_name liger_kernel_config local_rank
    local_rollout_forward_batch_size log_* logging_* lora_dropout lora_task_type
    model_adapter_name num_completions_to_print num_generations_eval num_sample_generations packing_strategy
    pad_to_multiple_of pad_token padding_free parallelism_config per_device_eval_batch_size precompute_ref_*
    prediction_loss_only preprocessing_num_workers project push_to_hub* ref_adapter_name ref_model_mixup_alpha ref_model_sync_steps
    remove_unused_columns restore_callback_states_from_checkpoint sapo_*
    benchmarks overwrite_hub_revision save_on_each_node save_only_model save_safetensors use_flash_attention_2 wandb_*
    skip_memory_metrics tf32 torch_compile* torch_dtype torch_empty_cache_steps trackio_* trust_remote_code
    use_bnb_nested_quant use_cache use_liger* use_transformers_* use_vllm
    transformers_continuous_batching_config vespo_* vf_coef vllm_*";

/// They would change the training, unless they are null or have one of these values.
const NEUTRAL: &[(&str, &[&str])] = &[
    ("assistant_only_loss", &["true"]),
    ("auto_insert_empty_system_msg", &["false"]),
    ("average_tokens_across_devices", &["true"]),
    ("center_rewards_coefficient", &["0"]),
    ("completion_only_loss", &["true"]),
    ("dataloader_drop_last", &["false"]),
    ("dataset_text_field", &["text"]),
    ("entropy_coef", &["0"]),
    ("f_divergence_type", &["reverse_kl"]),
    ("importance_sampling_level", &["token"]),
    ("label_smoothing_factor", &["0"]),
    ("load_in_8bit", &["false"]),
    ("loss_type", &["nll", "chunked_nll"]),
    ("loss_weights", &["1"]),
    ("mask_truncated_completions", &["false"]),
    ("min_p", &["0"]),
    ("multi_objective_aggregation", &["sum_then_normalize"]),
    ("normalize_advantages", &["false"]),
    ("packing", &["false"]),
    ("repetition_penalty", &["1"]),
    ("resume_from_checkpoint", &["false"]),
    ("stop_token", &["eos"]),
    ("sync_ref_model", &["false"]),
    ("text_column", &["text"]),
    ("top_entropy_quantile", &["1"]),
    ("train_sampling_strategy", &["random"]),
    ("truncation_mode", &["keep_start"]),
    ("use_adaptive_entropy", &["false"]),
    ("use_cpu", &["false"]),
    ("use_dora", &["false"]),
    ("use_rslora", &["false"]),
    ("use_weighting", &["false"]),
    ("whiten_rewards", &["false"]),
];

/// They are translated, or would change the training unless they are null.
const OTHERS: &str = "
    dataset_configs dataset_kwargs dataset_mixer dataset_mixture dataset_prompt_column dataset_splits datasets delta
    eval_strategy evaluation_strategy generation_batch_size generation_kwargs ld_alpha lora_modules_to_save
    lr_scheduler_kwargs max_tool_calling_iterations model_init_kwargs neftune_noise_alpha
    off_policy_mask_threshold optim_args optim_target_modules reward_clip_range reward_funcs reward_model_name_or_path
    reward_model_path sft_model_path steps_per_generation stop_token_id tokenizer_name_or_path truncation_side
    use_bias_correction_kl";

/// The values of `report_to` that transformers has and pistar hasn't.
pub const OTHER_TRACKERS: &str =
    "all azure_ml clearml codecarbon comet_ml dagshub dvclive flyte kubeflow neptune swanlab trackio";

/// Where TRL's default is not pistar's: the methods, the key, and TRL's value.
pub const TRL_DEFAULTS: &[(&[&str], &str, &str)] = &[
    (&["sft"], "assistant_only_loss", "false"),
    (&["sft"], "learning_rate", "2e-5"),
    (&["reward"], "learning_rate", "1e-4"),
    (&["dpo", "kto", "rloo", "grpo"], "learning_rate", "1e-6"),
    (&["ppo"], "learning_rate", "3e-6"),
    (&["sft", "reward", "dpo", "kto"], "num_train_epochs", "3"),
    (&["ppo", "rloo", "grpo"], "per_device_train_batch_size", "8"),
    (
        &["sft", "reward", "dpo", "kto", "ppo", "rloo", "grpo"],
        "lora_target_modules",
        "PEFT's for the architecture",
    ),
    (&["grpo"], "beta", "0"),
    (&["ppo", "rloo"], "beta", "0.05"),
    (&["grpo"], "kl_in", "loss"),
    (&["rloo"], "num_generations", "2"),
    (&["ppo"], "temperature", "0.7"),
    (&["ppo"], "num_ppo_epochs", "4"),
    (&["ppo"], "max_completion_length", "53"),
];

pub fn is_irrelevant(key: &str) -> bool {
    IRRELEVANT
        .split_whitespace()
        .any(|name| name.strip_suffix('*').map_or(name == key, |start| key.starts_with(start)))
}

pub fn neutral_values(key: &str) -> impl Iterator<Item = &'static str> {
    NEUTRAL.iter().filter(move |(name, _)| *name == key).flat_map(|(_, values)| values.iter().copied())
}

pub fn is_known(key: &str) -> bool {
    is_irrelevant(key)
        || neutral_values(key).next().is_some()
        || OTHERS.split_whitespace().any(|name| name == key)
}

pub fn is_off(value: &str) -> bool {
    ["", "no", "false"].contains(&value.to_lowercase().as_str())
}
