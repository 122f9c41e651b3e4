"""Bad input raises an exception that names it, before anything is written."""

import copy
import dataclasses
import inspect
import os
import pickle
from pathlib import Path
from types import SimpleNamespace

import datasets
import pistar
import pytest
from conftest import DEMONSTRATIONS, PROMPTS, ROOT, has_e, script


class Network:
    name_or_path = "org/name"

    def save_pretrained(self): ...

    def __call__(self): ...


@dataclasses.dataclass
class LoraConfig:
    """With some of the fields of PEFT's."""

    r: int = 8
    lora_alpha: int = 8
    target_modules: set | None = None
    lora_dropout: float = 0.0
    use_dora: bool = False
    modules_to_save: list | None = None
    rank_pattern: dict = dataclasses.field(default_factory=dict)


class Clipper(pistar.TrainerCallback):
    def on_pre_optimizer_step(self): ...


def sft(**arguments):
    return pistar.SFTTrainer(**{"model": "base", "train_dataset": DEMONSTRATIONS, **arguments})


@pytest.mark.parametrize(
    ("make", "kind", "phrases"),
    [
        (
            lambda: pistar.SFTConfig(lerning_rate=1),
            TypeError,
            ["`lerning_rate`", "nearest is `learning_rate`"],
        ),
        (
            lambda: pistar.SFTConfig(colour=1, max_steps="all"),
            TypeError,
            ["`colour`", "`max_steps` can't be `all`"],
        ),
        (
            lambda: pistar.SFTConfig(optim="sgd", use_dora=True),
            pistar.Error,
            ["2 problems", "`optim`", "`use_dora"],
        ),
        (lambda: pistar.SFTConfig(learning_rate=float("nan")), pistar.Error, ["`learning_rate`", "finite"]),
        (lambda: pistar.SFTConfig(seed=object()), TypeError, ["`seed`", "object"]),
        (lambda: pistar.SFTConfig(model="base"), TypeError, ["the trainer's `model`"]),
        (lambda: setattr(pistar.DPOConfig(), "bta", 1), TypeError, ["`bta`"]),
        (lambda: sft(model=Network()), TypeError, ["pass its name", "'org/name'"]),
        (lambda: sft(model="no/such/folder"), pistar.Error, ["no/such/folder"]),
        (lambda: sft(args=pistar.DPOConfig()), TypeError, ["pistar.SFTConfig"]),
        (lambda: sft(data_collator=print, colour=None), TypeError, ["`data_collator`", "`colour`"]),
        (lambda: sft(train_dataset=None), TypeError, ["`train_dataset`"]),
        (lambda: sft(train_dataset=PROMPTS), pistar.Error, ["train_dataset", "row 1", "`prompt`"]),
        (lambda: sft(train_dataset=[]), pistar.Error, ["train_dataset", "no rows"]),
        (lambda: sft(train_dataset=iter(DEMONSTRATIONS)), TypeError, ["no length"]),
        (lambda: sft(train_dataset=[{"text": "a", "image": object()}]), TypeError, ["row 1", "`image`"]),
        (lambda: sft(train_dataset=datasets.DatasetDict(train=None)), pistar.Error, ["'train'", "one split"]),
        (lambda: sft(peft_config=LoraConfig(use_dora=True)), pistar.Error, ["`use_dora=True`"]),
        (lambda: sft(peft_config=LoraConfig(modules_to_save=["lm_head"])), pistar.Error, ["modules_to_save"]),
        (
            lambda: sft(peft_config=LoraConfig(r=4), args=pistar.SFTConfig(lora_r=2)),
            pistar.Error,
            ["`lora_r`"],
        ),
        (lambda: sft(callbacks=[Clipper]), pistar.Error, ["`on_pre_optimizer_step`"]),
        (lambda: sft(callbacks=[pistar.EarlyStoppingCallback()]), pistar.Error, ["`eval_dataset`"]),
        (lambda: sft().evaluate(), pistar.Error, ["no held-out rows"]),
        (lambda: sft().train("elsewhere"), pistar.Error, ["elsewhere", "pass True"]),
        (lambda: pistar.GRPOTrainer("base", train_dataset=PROMPTS), TypeError, ["`reward_funcs`"]),
        (lambda: pistar.GRPOTrainer("base", Network(), train_dataset=PROMPTS), TypeError, ["pass its name"]),
        (
            lambda: pistar.GRPOTrainer("base", has_e, train_dataset=PROMPTS, rollout_func=len),
            TypeError,
            ["`rollout_func`"],
        ),
        (
            lambda: pistar.GRPOTrainer("base", has_e, pistar.GRPOConfig(top_p=0.9), PROMPTS),
            pistar.Error,
            ["`top_p`"],
        ),
    ],
)
def test_the_exception_names_the_cause_and_a_remedy(make, kind, phrases):
    with pytest.raises(kind) as raised:
        make()
    for phrase in [*phrases, "hint: "]:
        assert phrase in str(raised.value)
    assert os.listdir() == ["base"]


def test_an_earlier_run_is_kept_unless_it_is_to_be_replaced():
    sft().train()
    with pytest.raises(
        pistar.Error, match=r"train\(resume_from_checkpoint=True\).*overwrite_output_dir=True"
    ):
        sft().train()
    assert sft().train(resume_from_checkpoint=True).global_step == 1


def test_pefts_config_keeps_pefts_defaults_and_the_run_says_what_has_no_effect(capsys):
    sft(peft_config=LoraConfig(lora_dropout=0.1), args=pistar.SFTConfig("out", push_to_hub=True)).train()
    told = capsys.readouterr().err
    assert 'rank 8 and alpha 8.0, on ["q_proj","v_proj"]' in told
    assert "no effect in pistar: push_to_hub, lora_dropout" in told


def test_a_config_is_an_ordinary_value():
    config = pistar.GRPOConfig(Path("out"), kl_coef=0.1, logging_steps=5)
    assert (config.output_dir, config.beta, config.num_generations, config.logging_steps) == (
        "out",
        0.1,
        8,
        5,
    )
    assert pickle.loads(pickle.dumps(config)) == config
    changed = copy.copy(config)
    changed.beta = 0.2
    assert (changed.beta, config.beta) == (0.2, 0.1)
    assert "num_generations: Responses to each prompt. Default: 8." in pistar.GRPOConfig.__doc__
    assert inspect.signature(pistar.GRPOConfig).parameters["epsilon"].default == 0.2


def test_the_stubs_are_up_to_date():
    path = ROOT / "crates/python/pistar/_configs.pyi"
    stubs = script("scripts/python_stubs.py").stubs()
    if "UPDATE_DOCS" in os.environ:
        path.write_text(stubs, encoding="utf-8")
    assert path.read_text(encoding="utf-8") == stubs, "run `UPDATE_DOCS=1 scripts/check-python -k stubs`"


def test_a_quantization_config_is_taken_for_nf4_and_for_nothing_else():
    def train(kind):
        config = SimpleNamespace(load_in_4bit=True, bnb_4bit_quant_type=kind)
        arguments = pistar.SFTConfig("rounded", max_steps=1)
        sft(args=arguments, peft_config=pistar.LoraConfig(r=2), quantization_config=config).train()

    with pytest.raises(pistar.Error, match="not for NF4"):
        train("fp4")
    train("nf4")
    assert '"load_in_4bit": true' in Path("rounded/base_model.json").read_text()
