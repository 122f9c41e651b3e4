# Made by scripts/python_stubs.py from the declarations of the settings.

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

from pistar._config import Config

class _Common(Config):
    """The settings that every method has.

    Args:
        python: The interpreter that runs Python rewards, wandb and mlflow. Default: 'python3'.
        max_length: The most tokens in a row (in a prompt, for methods that sample), within the model's
            context. Default: 1024.
        output_dir: The run's folder, which becomes a Hugging Face model.
        overwrite_output_dir: Replace the run in that folder, once the new model is whole. Default:
            False.
        save_dtype: The precision of the saved weights; 16 bits can round small updates away. One of
            'float32', 'float16', 'bfloat16'. Default: 'float32'.
        report_to: Also write the metrics for TensorBoard in the run's folder, or log them through the
            Python package wandb or mlflow. One of 'none', 'tensorboard', 'wandb', 'mlflow'. Default:
            ['none'].
        run_name: What wandb and mlflow call the run. Default: its folder's name.
        model_revision: The branch, tag or commit of a `model` on the hub; any hub name may also end in
            @REVISION. Default: main.
        chat_template: A chat template to use and save: `plain`, `chatml`, `smollm2-tools`, a .jinja
            file, another model, or the template's own text. Default: the model's.
        eos_token: A token of the model's that is to end a text, and be saved as its end token. Default:
            the model's.
        load_in_4bit: Keep the frozen linear modules in four bits, as bitsandbytes' NF4; training needs
            `peft_config`. Default: False.
        column: Read a column under one of pistar's names, as in prompt=question. Default: none.
        skip_bad_rows: Count a malformed row and go on. Default: False.
        dataset_config: The config of a hub data set. Default: its default one.
        dataset_train_split: The split that `train_dataset` takes from a hub data set or a folder. Any
            data may be sliced, as in `train[:90%]`. Default: 'train'.
        dataset_test_split: The split that `eval_dataset` takes. Default: 'test'.
        system_prompt: A system turn for every row that has none. A plain prompt becomes the user's
            turn, even if this is empty. Default: none.
        chat_template_kwargs: Variables for the chat template, as in {"enable_thinking": false}; a row's
            own win. Default: none.
        data_weights: For each source of `train_dataset`, how many times its rows count: 0.5 takes a
            random half, and 2 takes all twice. Default: 1 each.
        test_split_size: Hold out this share or number of the rows of `train_dataset`; rows with the
            same prompt stay together. Default: none.
        dataset_seed: Chooses the rows for `data_weights` and `test_split_size`, whatever `seed` is.
            Default: 0.
        max_prompt_length: A prompt of more tokens than this loses its start. Default: no limit but
            `max_length`.
        learning_rate: The peak learning rate. Default: chosen by the method, the model's size and LoRA.
        lr_scheduler_type: How the rate falls after the warm-up. One of 'linear', 'cosine', 'constant'.
            Default: 'linear'.
        min_lr_rate: The share of the peak that the rate falls to. Default: 0.0.
        warmup_steps: Steps over which the rate rises from zero. Default: 0.
        warmup_ratio: The same as a share of all steps, where `warmup_steps` is 0. Default: 0.0.
        optim: The optimiser; TRL's names for fused, paged and 8-bit AdamW all mean plain AdamW. One of
            'adamw', 'rmsprop'. Default: 'adamw'.
        adam_beta1: The decay of AdamW's mean of the gradient. Default: 0.9.
        adam_beta2: The decay of its mean of the squared gradient. Default: 0.999.
        adam_epsilon: Added to the root of that mean. Default: 1e-08.
        weight_decay: AdamW's weight decay. Default: 0.0.
        max_grad_norm: Clip the gradient to this norm; 0 turns clipping off. Default: 1.0.
        router_aux_loss_coef: The weight of the loss that spreads tokens evenly over a model's experts;
            above 0, training no longer aims at the method's optimum. Default: 0.0.
        max_steps: Take this many steps instead, cycling the data; -1 goes by the epochs. Default: -1.
        total_episodes: Set `max_steps` to the steps that give this many sequences, pairs or responses,
            over all ranks. Default: none.
        gradient_accumulation_steps: Multiplies the batch size; only the product matters. Default: 1.
        shuffle_dataset: Shuffle the rows in each epoch. Default: True.
        gradient_checkpointing: Run each layer again in the backward pass: a third more arithmetic, in
            much less memory. Default: False.
        seed: The same seed and settings give the same model. Default: 42.
        eval_steps: Measure on the held-out rows every so many steps, or every such share of the run.
            Default: only after the last.
        eval_every_epoch: Also measure after each epoch. Default: False.
        load_best_model_at_end: Save the model of the best evaluation, and not the last. Default: False.
        early_stopping_patience: End the run after so many evaluations in a row that are no better than
            the best. Default: it takes all its steps.
        early_stopping_threshold: The least improvement that counts for `early_stopping_patience`.
            Default: 0.0.
        metric_for_best_model: The held-out metric that says which evaluation is best. Default: the
            reward, else the loss, else the KL.
        greater_is_better: Whether a higher value of it is better. Default: true, except for a loss or a
            KL.
        use_peft: Train a LoRA adapter and leave the model's own weights frozen; an adapter given as
            `model` is trained further. Default: False.
        lora_r: A new adapter's rank. Default: 16.
        lora_alpha: A new adapter's change is multiplied by this, and divided by its rank. Default: 32.
        lora_target_modules: The modules that a new adapter changes, or all-linear, or peft-default for
            PEFT's choice. Default: ['all-linear'].
        lora_target_parameters: Bare parameters that it changes too, such as experts.gate_up_proj; with
            these, `lora_target_modules` may be none. Default: none.
        train_end_token: Also train the rows of the token that ends a turn, if the base model doesn't
            end at that token. Default: True.
        save_strategy: Whether checkpoints come by `save_steps` or after each epoch; with `no`, a run
            saves one only if it is stopped or its reward fails. One of 'steps', 'epoch', 'no'. Default:
            'steps'.
        save_steps: Save a checkpoint every so many steps, or every such share of the run. Default: only
            by the clock, and at the end.
        save_minutes: Also save one whenever this many minutes have passed since the last. Default: 10.
        save_total_limit: Keep only so many checkpoints, the latest ones. Default: those of `save_steps`
            or of epochs, and the last two.
        device: Where to run; auto takes the first NVIDIA GPU if there is one. One of 'auto', 'cpu',
            'cuda'. Default: 'auto'.
        dtype: The precision to compute in; auto is bfloat16 on a GPU or processor that has it, except
            that a CPU measures in float32. One of 'auto', 'float32', 'bfloat16'. Default: 'auto'.
        threads: CPU threads; results don't depend on their number. Default: every core, or this rank's
            share.
        instructions: The CPU's vector instructions to use. One of 'auto', 'avx512', 'avx2', 'neon',
            'plain'. Default: 'auto'.
        token_budget: Tokens in a micro-batch; fewer need less memory, and change only rounding.
            Default: 256 to 1024 by the model's size, 16384 on a GPU, or what fits.
        profile: Print the time spent in each phase and kernel at the end. Default: False.
    """

class SFTConfig(_Common):
    """Fine-tune on demonstrations.

    It also has the settings of `_Common`.

    Args:
        packing: Fill a step by tokens: a batch then counts packs of whole rows, each of up to
            `max_length` tokens. Default: False.
        num_train_epochs: Passes over the data. Default: 1.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 8.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: False.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, packing: bool = ...,
        python: str | PathLike[str] = ..., max_length: int = ..., overwrite_output_dir: bool = ...,
        save_dtype: str = ..., report_to: str | Sequence[str] = ..., run_name: str | None = ...,
        model_revision: str | None = ..., chat_template: str | None = ..., eos_token: str | None = ...,
        load_in_4bit: bool = ..., column: str | Sequence[str] = ..., skip_bad_rows: bool = ...,
        dataset_config: str | None = ..., dataset_train_split: str = ..., dataset_test_split: str = ...,
        system_prompt: str | None = ..., chat_template_kwargs: Mapping[str, Any] | None = ...,
        data_weights: float | Sequence[float] = ..., test_split_size: float | None = ...,
        dataset_seed: int = ..., max_prompt_length: int | None = ..., learning_rate: float | None = ...,
        lr_scheduler_type: str = ..., min_lr_rate: float = ..., warmup_steps: int = ...,
        warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ..., adam_beta2: float = ...,
        adam_epsilon: float = ..., weight_decay: float = ..., max_grad_norm: float = ...,
        router_aux_loss_coef: float = ..., num_train_epochs: float = ..., max_steps: int = ...,
        total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ..., **trl_arguments: Any,
    ) -> None: ...

class RewardConfig(_Common):
    """Fit a Bradley–Terry reward model to preference pairs or rankings.

    It also has the settings of `_Common`.

    Args:
        center_rewards_coefficient: The weight of an added (chosen + rejected)², which holds the scores
            near zero. Default: 0.0.
        num_train_epochs: Passes over the data. Default: 1.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 8.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: False.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, center_rewards_coefficient: float = ...,
        max_length: int = ..., overwrite_output_dir: bool = ..., save_dtype: str = ...,
        report_to: str | Sequence[str] = ..., run_name: str | None = ..., model_revision: str | None = ...,
        chat_template: str | None = ..., eos_token: str | None = ..., load_in_4bit: bool = ...,
        column: str | Sequence[str] = ..., skip_bad_rows: bool = ..., dataset_config: str | None = ...,
        dataset_train_split: str = ..., dataset_test_split: str = ..., system_prompt: str | None = ...,
        chat_template_kwargs: Mapping[str, Any] | None = ..., data_weights: float | Sequence[float] = ...,
        test_split_size: float | None = ..., dataset_seed: int = ..., max_prompt_length: int | None = ...,
        learning_rate: float | None = ..., lr_scheduler_type: str = ..., min_lr_rate: float = ...,
        warmup_steps: int = ..., warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ...,
        adam_beta2: float = ..., adam_epsilon: float = ..., weight_decay: float = ...,
        max_grad_norm: float = ..., router_aux_loss_coef: float = ..., num_train_epochs: float = ...,
        max_steps: int = ..., total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ...,
        python: str | PathLike[str] = ..., **trl_arguments: Any,
    ) -> None: ...

class DPOConfig(_Common):
    """Learn from preference pairs or rankings directly, with no reward model.

    It also has the settings of `_Common`.

    Args:
        beta: The coefficient β of the KL penalty against the starting model. Default: 0.1.
        loss_type: DPO's own loss, IPO's, or APO's with both sides anchored at the reference. One of
            'sigmoid', 'ipo', 'apo_zero'. Default: 'sigmoid'.
        label_smoothing: The share of labels taken to be wrong. Default: 0.0.
        sft_weight: The weight of an added next-token loss on the chosen responses. Default: 0.0.
        num_train_epochs: Passes over the data. Default: 1.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 8.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: False.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, beta: float = ..., loss_type: str = ...,
        label_smoothing: float = ..., sft_weight: float = ..., max_length: int = ...,
        overwrite_output_dir: bool = ..., save_dtype: str = ..., report_to: str | Sequence[str] = ...,
        run_name: str | None = ..., model_revision: str | None = ..., chat_template: str | None = ...,
        eos_token: str | None = ..., load_in_4bit: bool = ..., column: str | Sequence[str] = ...,
        skip_bad_rows: bool = ..., dataset_config: str | None = ..., dataset_train_split: str = ...,
        dataset_test_split: str = ..., system_prompt: str | None = ...,
        chat_template_kwargs: Mapping[str, Any] | None = ..., data_weights: float | Sequence[float] = ...,
        test_split_size: float | None = ..., dataset_seed: int = ..., max_prompt_length: int | None = ...,
        learning_rate: float | None = ..., lr_scheduler_type: str = ..., min_lr_rate: float = ...,
        warmup_steps: int = ..., warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ...,
        adam_beta2: float = ..., adam_epsilon: float = ..., weight_decay: float = ...,
        max_grad_norm: float = ..., router_aux_loss_coef: float = ..., num_train_epochs: float = ...,
        max_steps: int = ..., total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ...,
        python: str | PathLike[str] = ..., **trl_arguments: Any,
    ) -> None: ...

class KTOConfig(_Common):
    """Learn from single responses that are marked good or bad.

    It also has the settings of `_Common`.

    Args:
        beta: How quickly a response's loss levels off as it moves from the reference. Default: 0.1.
        desirable_weight: The weight of a good response's loss. Default: 1.0.
        undesirable_weight: The weight of a bad response's loss. Default: 1.0.
        loss_type: Whether gains and losses are measured from an estimate of the KL, or from zero. One
            of 'kto', 'apo_zero_unpaired'. Default: 'kto'.
        num_train_epochs: Passes over the data. Default: 1.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 8.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: True.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, beta: float = ...,
        desirable_weight: float = ..., undesirable_weight: float = ..., loss_type: str = ...,
        max_length: int = ..., overwrite_output_dir: bool = ..., save_dtype: str = ...,
        report_to: str | Sequence[str] = ..., run_name: str | None = ..., model_revision: str | None = ...,
        chat_template: str | None = ..., eos_token: str | None = ..., load_in_4bit: bool = ...,
        column: str | Sequence[str] = ..., skip_bad_rows: bool = ..., dataset_config: str | None = ...,
        dataset_train_split: str = ..., dataset_test_split: str = ..., system_prompt: str | None = ...,
        chat_template_kwargs: Mapping[str, Any] | None = ..., data_weights: float | Sequence[float] = ...,
        test_split_size: float | None = ..., dataset_seed: int = ..., max_prompt_length: int | None = ...,
        learning_rate: float | None = ..., lr_scheduler_type: str = ..., min_lr_rate: float = ...,
        warmup_steps: int = ..., warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ...,
        adam_beta2: float = ..., adam_epsilon: float = ..., weight_decay: float = ...,
        max_grad_norm: float = ..., router_aux_loss_coef: float = ..., num_train_epochs: float = ...,
        max_steps: int = ..., total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ...,
        python: str | PathLike[str] = ..., **trl_arguments: Any,
    ) -> None: ...

class PPOConfig(_Common):
    """Optimise a reward by PPO, with a critic.

    It also has the settings of `_Common`.

    Args:
        num_ppo_epochs: Passes over each step's samples. Default: 2.
        num_mini_batches: Updates in each pass. Default: 1.
        cliprange: How far a token's probability ratio may move from 1 before it is clipped. Default:
            0.2.
        cliprange_value: How far a value may move before it is clipped; 0 turns clipping off. Default:
            0.2.
        gamma: The discount on later tokens' rewards. Default: 1.0.
        lam: λ of generalised advantage estimation. Default: 0.95.
        whiten_advantages: Give each step's advantages mean 0 and variance 1. Default: True.
        critic_learning_rate: The critic's peak learning rate. Default: `learning_rate`.
        missing_eos_penalty: Taken from the reward of a response that has no end token. Default: 0.0.
        ptx_data: Pretraining text, whose next-token loss is added to each update. Default: none.
        ptx_coef: The weight of that loss. Default: 1.0.
        ptx_batch_size: Rows of that text in each update. Default: a quarter of a minibatch.
        beta: The coefficient β of the KL penalty against the reference. Default: chosen from the
            reward's scale.
        reward_weights: One weight for each reward. Default: 1 each.
        reward_timeout: How long a Python function or a server may take over one batch, or a judge over
            one question. Default: 600.
        tools: Functions that the policy may call: `file.py:function`, `module:function`, or `file.py`
            for all of its own; give it again to add more. Default: none.
        environment: A class with `reset`, whose other methods are tools, and perhaps `get_reward`; if
            it can be called, it answers each turn that calls no tool. Default: none.
        max_tool_calling_iterations: The most replies that a policy gets in one episode. Default: as
            many as fit in `max_completion_length`.
        tool_timeout: How long one call of a tool or of the environment may take. Default: 60.
        kl_in: Where the KL is charged; only the reward leads to π*. One of 'reward', 'loss'. Default:
            'reward'.
        kl_estimator: How the KL is estimated. One of 'k1', 'k2', 'k3'. Default: k1 in the reward, k3 in
            the loss.
        target_kl: Adjust β until the KL is this many nats per response. Default: 6.5 for a reward
            model, unless `beta` is given; otherwise β stays fixed.
        kl_horizon: Makes `target_kl` use Ziegler et al.'s controller, which changes β by at most about
            a fifth over this many responses. Default: a faster controller.
        scale_with_kl: Normalise the advantages even where only the KL penalty varies, which can unlearn
            a rare success. Default: False.
        max_completion_length: The most tokens in a response. Default: 512.
        num_generations: Responses to each prompt. Default: 1.
        temperature: The temperature at which models are both sampled and scored. Default: 1.0.
        top_k: Only 0, for off: training needs samples of the whole distribution. Default: 0.
        top_p: Only 1, for off: training needs samples of the whole distribution. Default: 1.0.
        num_train_epochs: Passes over the data. Default: 3.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 32.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: False.
        max_step_kl: Lower the learning rate while a step moves the policy by more than this KL, in nats
            per token. Default: the rate is not steered.
        freeze_layers: Leave the embeddings and this many of the first layers as they are; 0 trains all
            the weights. Default: a third of them in a run of over 60 steps with no `learning_rate`, or
            else 0.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, num_ppo_epochs: int = ...,
        num_mini_batches: int = ..., cliprange: float = ..., cliprange_value: float = ..., gamma: float = ...,
        lam: float = ..., whiten_advantages: bool = ..., critic_learning_rate: float | None = ...,
        missing_eos_penalty: float = ..., ptx_data: str | PathLike[str] | None = ..., ptx_coef: float = ...,
        ptx_batch_size: int | None = ..., beta: float | None = ...,
        reward_weights: float | Sequence[float] = ..., reward_timeout: int = ...,
        python: str | PathLike[str] = ..., tools: str | Sequence[str] = ..., environment: str | None = ...,
        max_tool_calling_iterations: int | None = ..., tool_timeout: int = ..., kl_in: str = ...,
        kl_estimator: str | None = ..., target_kl: float | None = ..., kl_horizon: float | None = ...,
        scale_with_kl: bool = ..., max_completion_length: int = ..., num_generations: int = ...,
        temperature: float = ..., top_k: int = ..., top_p: float = ..., max_length: int = ...,
        overwrite_output_dir: bool = ..., save_dtype: str = ..., report_to: str | Sequence[str] = ...,
        run_name: str | None = ..., model_revision: str | None = ..., chat_template: str | None = ...,
        eos_token: str | None = ..., load_in_4bit: bool = ..., column: str | Sequence[str] = ...,
        skip_bad_rows: bool = ..., dataset_config: str | None = ..., dataset_train_split: str = ...,
        dataset_test_split: str = ..., system_prompt: str | None = ...,
        chat_template_kwargs: Mapping[str, Any] | None = ..., data_weights: float | Sequence[float] = ...,
        test_split_size: float | None = ..., dataset_seed: int = ..., max_prompt_length: int | None = ...,
        learning_rate: float | None = ..., lr_scheduler_type: str = ..., min_lr_rate: float = ...,
        warmup_steps: int = ..., warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ...,
        adam_beta2: float = ..., adam_epsilon: float = ..., weight_decay: float = ...,
        max_grad_norm: float = ..., router_aux_loss_coef: float = ..., num_train_epochs: float = ...,
        max_steps: int = ..., total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ...,
        max_step_kl: float | None = ..., freeze_layers: int | None = ..., **trl_arguments: Any,
    ) -> None: ...

class RLOOConfig(_Common):
    """Optimise a reward, comparing each response with the others to its prompt.

    It also has the settings of `_Common`.

    Args:
        scale_rewards: Whose standard deviation divides the advantages. One of 'group', 'batch', 'none'.
            Default: 'none'.
        loss_type: Average the loss per sequence (grpo), per token (dapo), or over a constant (dr_grpo);
            cispo is dapo with the ratio capped and not clipped. One of 'grpo', 'dapo', 'dr_grpo',
            'cispo'. Default: 'dr_grpo'.
        importance_sampling_level: Weight and clip by each token's probability ratio, or by its
            response's geometric mean (GSPO). One of 'token', 'sequence'. Default: 'token'.
        mask_truncated_completions: Leave the responses that reach the length limit out of the loss.
            Default: False.
        entropy_coef: The weight of a bonus for the tokens' mean entropy. Default: 0.0.
        num_iterations: Passes over each batch of samples. Default: 1.
        steps_per_generation: Sample this many times `per_device_train_batch_size` in a step, and update
            after each `gradient_accumulation_steps` of them. Default: `gradient_accumulation_steps`.
        epsilon: How far a token's probability ratio may fall below 1 before it is clipped. Default:
            0.2.
        epsilon_high: How far it may rise above 1; for cispo, the largest ratio. Default: `epsilon`, or
            5 for cispo.
        beta: The coefficient β of the KL penalty against the reference. Default: chosen from the
            reward's scale.
        reward_weights: One weight for each reward. Default: 1 each.
        reward_timeout: How long a Python function or a server may take over one batch, or a judge over
            one question. Default: 600.
        tools: Functions that the policy may call: `file.py:function`, `module:function`, or `file.py`
            for all of its own; give it again to add more. Default: none.
        environment: A class with `reset`, whose other methods are tools, and perhaps `get_reward`; if
            it can be called, it answers each turn that calls no tool. Default: none.
        max_tool_calling_iterations: The most replies that a policy gets in one episode. Default: as
            many as fit in `max_completion_length`.
        tool_timeout: How long one call of a tool or of the environment may take. Default: 60.
        kl_in: Where the KL is charged; only the reward leads to π*. One of 'reward', 'loss'. Default:
            'reward'.
        kl_estimator: How the KL is estimated. One of 'k1', 'k2', 'k3'. Default: k1 in the reward, k3 in
            the loss.
        target_kl: Adjust β until the KL is this many nats per response. Default: 6.5 for a reward
            model, unless `beta` is given; otherwise β stays fixed.
        kl_horizon: Makes `target_kl` use Ziegler et al.'s controller, which changes β by at most about
            a fifth over this many responses. Default: a faster controller.
        scale_with_kl: Normalise the advantages even where only the KL penalty varies, which can unlearn
            a rare success. Default: False.
        max_completion_length: The most tokens in a response. Default: 512.
        num_generations: Responses to each prompt. Default: 8.
        temperature: The temperature at which models are both sampled and scored. Default: 1.0.
        top_k: Only 0, for off: training needs samples of the whole distribution. Default: 0.
        top_p: Only 1, for off: training needs samples of the whole distribution. Default: 1.0.
        num_train_epochs: Passes over the data. Default: 3.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 32.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: False.
        max_step_kl: Lower the learning rate while a step moves the policy by more than this KL, in nats
            per token. Default: the rate is not steered.
        freeze_layers: Leave the embeddings and this many of the first layers as they are; 0 trains all
            the weights. Default: a third of them in a run of over 60 steps with no `learning_rate`, or
            else 0.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, scale_rewards: str = ...,
        loss_type: str = ..., importance_sampling_level: str = ..., mask_truncated_completions: bool = ...,
        entropy_coef: float = ..., num_iterations: int = ..., steps_per_generation: int | None = ...,
        epsilon: float = ..., epsilon_high: float | None = ..., beta: float | None = ...,
        reward_weights: float | Sequence[float] = ..., reward_timeout: int = ...,
        python: str | PathLike[str] = ..., tools: str | Sequence[str] = ..., environment: str | None = ...,
        max_tool_calling_iterations: int | None = ..., tool_timeout: int = ..., kl_in: str = ...,
        kl_estimator: str | None = ..., target_kl: float | None = ..., kl_horizon: float | None = ...,
        scale_with_kl: bool = ..., max_completion_length: int = ..., num_generations: int = ...,
        temperature: float = ..., top_k: int = ..., top_p: float = ..., max_length: int = ...,
        overwrite_output_dir: bool = ..., save_dtype: str = ..., report_to: str | Sequence[str] = ...,
        run_name: str | None = ..., model_revision: str | None = ..., chat_template: str | None = ...,
        eos_token: str | None = ..., load_in_4bit: bool = ..., column: str | Sequence[str] = ...,
        skip_bad_rows: bool = ..., dataset_config: str | None = ..., dataset_train_split: str = ...,
        dataset_test_split: str = ..., system_prompt: str | None = ...,
        chat_template_kwargs: Mapping[str, Any] | None = ..., data_weights: float | Sequence[float] = ...,
        test_split_size: float | None = ..., dataset_seed: int = ..., max_prompt_length: int | None = ...,
        learning_rate: float | None = ..., lr_scheduler_type: str = ..., min_lr_rate: float = ...,
        warmup_steps: int = ..., warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ...,
        adam_beta2: float = ..., adam_epsilon: float = ..., weight_decay: float = ...,
        max_grad_norm: float = ..., router_aux_loss_coef: float = ..., num_train_epochs: float = ...,
        max_steps: int = ..., total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ...,
        max_step_kl: float | None = ..., freeze_layers: int | None = ..., **trl_arguments: Any,
    ) -> None: ...

class GRPOConfig(_Common):
    """Optimise a reward, comparing each response with its group's mean and standard deviation.

    It also has the settings of `_Common`.

    Args:
        scale_rewards: Whose standard deviation divides the advantages. One of 'group', 'batch', 'none'.
            Default: 'group'.
        loss_type: Average the loss per sequence (grpo), per token (dapo), or over a constant (dr_grpo);
            cispo is dapo with the ratio capped and not clipped. One of 'grpo', 'dapo', 'dr_grpo',
            'cispo'. Default: 'dapo'.
        importance_sampling_level: Weight and clip by each token's probability ratio, or by its
            response's geometric mean (GSPO). One of 'token', 'sequence'. Default: 'token'.
        mask_truncated_completions: Leave the responses that reach the length limit out of the loss.
            Default: False.
        entropy_coef: The weight of a bonus for the tokens' mean entropy. Default: 0.0.
        num_iterations: Passes over each batch of samples. Default: 1.
        steps_per_generation: Sample this many times `per_device_train_batch_size` in a step, and update
            after each `gradient_accumulation_steps` of them. Default: `gradient_accumulation_steps`.
        epsilon: How far a token's probability ratio may fall below 1 before it is clipped. Default:
            0.2.
        epsilon_high: How far it may rise above 1; for cispo, the largest ratio. Default: `epsilon`, or
            5 for cispo.
        beta: The coefficient β of the KL penalty against the reference. Default: chosen from the
            reward's scale.
        reward_weights: One weight for each reward. Default: 1 each.
        reward_timeout: How long a Python function or a server may take over one batch, or a judge over
            one question. Default: 600.
        tools: Functions that the policy may call: `file.py:function`, `module:function`, or `file.py`
            for all of its own; give it again to add more. Default: none.
        environment: A class with `reset`, whose other methods are tools, and perhaps `get_reward`; if
            it can be called, it answers each turn that calls no tool. Default: none.
        max_tool_calling_iterations: The most replies that a policy gets in one episode. Default: as
            many as fit in `max_completion_length`.
        tool_timeout: How long one call of a tool or of the environment may take. Default: 60.
        kl_in: Where the KL is charged; only the reward leads to π*. One of 'reward', 'loss'. Default:
            'reward'.
        kl_estimator: How the KL is estimated. One of 'k1', 'k2', 'k3'. Default: k1 in the reward, k3 in
            the loss.
        target_kl: Adjust β until the KL is this many nats per response. Default: 6.5 for a reward
            model, unless `beta` is given; otherwise β stays fixed.
        kl_horizon: Makes `target_kl` use Ziegler et al.'s controller, which changes β by at most about
            a fifth over this many responses. Default: a faster controller.
        scale_with_kl: Normalise the advantages even where only the KL penalty varies, which can unlearn
            a rare success. Default: False.
        max_completion_length: The most tokens in a response. Default: 512.
        num_generations: Responses to each prompt. Default: 8.
        temperature: The temperature at which models are both sampled and scored. Default: 1.0.
        top_k: Only 0, for off: training needs samples of the whole distribution. Default: 0.
        top_p: Only 1, for off: training needs samples of the whole distribution. Default: 1.0.
        num_train_epochs: Passes over the data. Default: 3.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 32.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: False.
        max_step_kl: Lower the learning rate while a step moves the policy by more than this KL, in nats
            per token. Default: the rate is not steered.
        freeze_layers: Leave the embeddings and this many of the first layers as they are; 0 trains all
            the weights. Default: a third of them in a run of over 60 steps with no `learning_rate`, or
            else 0.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, scale_rewards: str = ...,
        loss_type: str = ..., importance_sampling_level: str = ..., mask_truncated_completions: bool = ...,
        entropy_coef: float = ..., num_iterations: int = ..., steps_per_generation: int | None = ...,
        epsilon: float = ..., epsilon_high: float | None = ..., beta: float | None = ...,
        reward_weights: float | Sequence[float] = ..., reward_timeout: int = ...,
        python: str | PathLike[str] = ..., tools: str | Sequence[str] = ..., environment: str | None = ...,
        max_tool_calling_iterations: int | None = ..., tool_timeout: int = ..., kl_in: str = ...,
        kl_estimator: str | None = ..., target_kl: float | None = ..., kl_horizon: float | None = ...,
        scale_with_kl: bool = ..., max_completion_length: int = ..., num_generations: int = ...,
        temperature: float = ..., top_k: int = ..., top_p: float = ..., max_length: int = ...,
        overwrite_output_dir: bool = ..., save_dtype: str = ..., report_to: str | Sequence[str] = ...,
        run_name: str | None = ..., model_revision: str | None = ..., chat_template: str | None = ...,
        eos_token: str | None = ..., load_in_4bit: bool = ..., column: str | Sequence[str] = ...,
        skip_bad_rows: bool = ..., dataset_config: str | None = ..., dataset_train_split: str = ...,
        dataset_test_split: str = ..., system_prompt: str | None = ...,
        chat_template_kwargs: Mapping[str, Any] | None = ..., data_weights: float | Sequence[float] = ...,
        test_split_size: float | None = ..., dataset_seed: int = ..., max_prompt_length: int | None = ...,
        learning_rate: float | None = ..., lr_scheduler_type: str = ..., min_lr_rate: float = ...,
        warmup_steps: int = ..., warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ...,
        adam_beta2: float = ..., adam_epsilon: float = ..., weight_decay: float = ...,
        max_grad_norm: float = ..., router_aux_loss_coef: float = ..., num_train_epochs: float = ...,
        max_steps: int = ..., total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ...,
        max_step_kl: float | None = ..., freeze_layers: int | None = ..., **trl_arguments: Any,
    ) -> None: ...

class RFTConfig(_Common):
    """Fine-tune on the model's own samples, filtered by a reward.

    It also has the settings of `_Common`.

    Args:
        reward_max: A number that no reward exceeds. Default: the reward's own bound, else each prompt's
            best.
        best_of_n: Keep just each prompt's best response, whatever β is. Default: False.
        beta: The coefficient β of the KL penalty against the reference. Default: chosen from the
            reward's scale.
        reward_weights: One weight for each reward. Default: 1 each.
        reward_timeout: How long a Python function or a server may take over one batch, or a judge over
            one question. Default: 600.
        tools: Functions that the policy may call: `file.py:function`, `module:function`, or `file.py`
            for all of its own; give it again to add more. Default: none.
        environment: A class with `reset`, whose other methods are tools, and perhaps `get_reward`; if
            it can be called, it answers each turn that calls no tool. Default: none.
        max_tool_calling_iterations: The most replies that a policy gets in one episode. Default: as
            many as fit in `max_completion_length`.
        tool_timeout: How long one call of a tool or of the environment may take. Default: 60.
        max_completion_length: The most tokens in a response. Default: 512.
        num_generations: Responses to each prompt. Default: 8.
        temperature: The temperature at which models are both sampled and scored. Default: 1.0.
        top_k: Only 0, for off: training needs samples of the whole distribution. Default: 0.
        top_p: Only 1, for off: training needs samples of the whole distribution. Default: 1.0.
        num_train_epochs: Passes over the data. Default: 3.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 8.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: False.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, reward_max: float | None = ...,
        best_of_n: bool = ..., beta: float | None = ..., reward_weights: float | Sequence[float] = ...,
        reward_timeout: int = ..., python: str | PathLike[str] = ..., tools: str | Sequence[str] = ...,
        environment: str | None = ..., max_tool_calling_iterations: int | None = ..., tool_timeout: int = ...,
        max_completion_length: int = ..., num_generations: int = ..., temperature: float = ...,
        top_k: int = ..., top_p: float = ..., max_length: int = ..., overwrite_output_dir: bool = ...,
        save_dtype: str = ..., report_to: str | Sequence[str] = ..., run_name: str | None = ...,
        model_revision: str | None = ..., chat_template: str | None = ..., eos_token: str | None = ...,
        load_in_4bit: bool = ..., column: str | Sequence[str] = ..., skip_bad_rows: bool = ...,
        dataset_config: str | None = ..., dataset_train_split: str = ..., dataset_test_split: str = ...,
        system_prompt: str | None = ..., chat_template_kwargs: Mapping[str, Any] | None = ...,
        data_weights: float | Sequence[float] = ..., test_split_size: float | None = ...,
        dataset_seed: int = ..., max_prompt_length: int | None = ..., learning_rate: float | None = ...,
        lr_scheduler_type: str = ..., min_lr_rate: float = ..., warmup_steps: int = ...,
        warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ..., adam_beta2: float = ...,
        adam_epsilon: float = ..., weight_decay: float = ..., max_grad_norm: float = ...,
        router_aux_loss_coef: float = ..., num_train_epochs: float = ..., max_steps: int = ...,
        total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ..., **trl_arguments: Any,
    ) -> None: ...

class DistillationConfig(_Common):
    """Move a model towards a teacher, on the model's own samples.

    It also has the settings of `_Common`.

    Args:
        kl_over: Sum each position's KL over the whole vocabulary, or estimate it from the sampled
            token. One of 'vocabulary', 'sampled'. Default: 'vocabulary'.
        max_completion_length: The most tokens in a response. Default: 512.
        num_generations: Responses to each prompt. Default: 1.
        temperature: The temperature at which models are both sampled and scored. Default: 1.0.
        top_k: Only 0, for off: training needs samples of the whole distribution. Default: 0.
        top_p: Only 1, for off: training needs samples of the whole distribution. Default: 1.0.
        num_train_epochs: Passes over the data. Default: 3.0.
        per_device_train_batch_size: Sequences, pairs or sampled responses in a step, on each rank.
            Default: 32.
        eval_on_start: Also measure before the first step, as `sft` and the methods that sample always
            do. Default: False.
    """

    def __init__(
        self, output_dir: str | PathLike[str] | None = None, *, kl_over: str = ...,
        max_completion_length: int = ..., num_generations: int = ..., temperature: float = ...,
        top_k: int = ..., top_p: float = ..., max_length: int = ..., overwrite_output_dir: bool = ...,
        save_dtype: str = ..., report_to: str | Sequence[str] = ..., run_name: str | None = ...,
        model_revision: str | None = ..., chat_template: str | None = ..., eos_token: str | None = ...,
        load_in_4bit: bool = ..., column: str | Sequence[str] = ..., skip_bad_rows: bool = ...,
        dataset_config: str | None = ..., dataset_train_split: str = ..., dataset_test_split: str = ...,
        system_prompt: str | None = ..., chat_template_kwargs: Mapping[str, Any] | None = ...,
        data_weights: float | Sequence[float] = ..., test_split_size: float | None = ...,
        dataset_seed: int = ..., max_prompt_length: int | None = ..., learning_rate: float | None = ...,
        lr_scheduler_type: str = ..., min_lr_rate: float = ..., warmup_steps: int = ...,
        warmup_ratio: float = ..., optim: str = ..., adam_beta1: float = ..., adam_beta2: float = ...,
        adam_epsilon: float = ..., weight_decay: float = ..., max_grad_norm: float = ...,
        router_aux_loss_coef: float = ..., num_train_epochs: float = ..., max_steps: int = ...,
        total_episodes: int | None = ..., per_device_train_batch_size: int = ...,
        gradient_accumulation_steps: int = ..., shuffle_dataset: bool = ...,
        gradient_checkpointing: bool = ..., seed: int = ..., eval_steps: float | None = ...,
        eval_every_epoch: bool = ..., eval_on_start: bool = ..., load_best_model_at_end: bool = ...,
        early_stopping_patience: int | None = ..., early_stopping_threshold: float = ...,
        metric_for_best_model: str | None = ..., greater_is_better: bool | None = ..., use_peft: bool = ...,
        lora_r: int = ..., lora_alpha: int = ..., lora_target_modules: str | Sequence[str] = ...,
        lora_target_parameters: str | Sequence[str] = ..., train_end_token: bool = ...,
        save_strategy: str = ..., save_steps: float | None = ..., save_minutes: int = ...,
        save_total_limit: int | None = ..., device: str = ..., dtype: str = ..., threads: int | None = ...,
        instructions: str = ..., token_budget: int | None = ..., profile: bool = ...,
        python: str | PathLike[str] = ..., **trl_arguments: Any,
    ) -> None: ...
