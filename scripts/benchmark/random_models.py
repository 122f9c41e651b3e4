"""Write a policy and a reward model with random weights. A step costs what it does with real ones."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from shapes import END, PAD, ROLES, SHAPES, SPECIAL_TOKENS, START, UNKNOWN, Folders, Shape
from tokenizers import Tokenizer, models, pre_tokenizers

CONTEXT = 32768
WEIGHT_SIGMA = 0.02
TEMPLATE = (
    "{% for message in messages %}"
    "{{ '" + START + "' + message['role'] + '\\n' + message['content'] + '" + END + "\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '" + START + "assistant\\n' }}{% endif %}"
)


def write_json(path: Path, value: dict[str, Any]) -> None:
    path.write_text(json.dumps(value, indent=2) + "\n")


def word_tokenizer(shape: Shape) -> Tokenizer:
    vocabulary = {token: number for number, token in enumerate([*SPECIAL_TOKENS, *ROLES, *shape.words])}
    tokenizer = Tokenizer(models.WordLevel(vocabulary, unk_token=UNKNOWN))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    return tokenizer


def describe(folder: Path, shape: Shape, tokenizer: Tokenizer, **config: object) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    # Qwen2 is Llama with biases in attention. Llama's option also gives the output projection one.
    config |= {
        "model_type": "llama",
        "attention_bias": True,
        "hidden_size": shape.hidden,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "intermediate_size": shape.inner,
        "vocab_size": shape.vocabulary,
        "hidden_act": "silu",
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "tie_word_embeddings": True,
        "dtype": "bfloat16",
        "bos_token_id": None,
        "eos_token_id": tokenizer.token_to_id(END),
        "pad_token_id": tokenizer.token_to_id(PAD),
    }
    write_json(folder / "config.json", config)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    tokens = {"eos_token": END, "pad_token": PAD, "unk_token": UNKNOWN}
    kind = {"tokenizer_class": "PreTrainedTokenizerFast", "model_max_length": CONTEXT}
    write_json(folder / "tokenizer_config.json", tokens | kind)
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def write_weights(path: Path, sizes: dict[str, tuple[int, ...]], device: str) -> None:
    def draw(name: str, size: tuple[int, ...]) -> torch.Tensor:
        if name.endswith("norm.weight"):
            return torch.ones(size, dtype=torch.bfloat16)
        return torch.empty(size, dtype=torch.bfloat16, device=device).normal_(std=WEIGHT_SIGMA).cpu()

    save_file({name: draw(name, size) for name, size in sizes.items()}, str(path), metadata={"format": "pt"})


def write_models(folders: Folders, device: str) -> None:
    shape = SHAPES[folders.size]
    tokenizer = word_tokenizer(shape)
    torch.manual_seed(0)
    describe(folders.policy, shape, tokenizer, architectures=["LlamaForCausalLM"])
    write_weights(folders.policy / "model.safetensors", shape.tensors, device)

    # The reward model is the policy's file and a head, which saves writing gigabytes twice.
    label = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
    describe(folders.scorer, shape, tokenizer, architectures=["LlamaForSequenceClassification"], **label)
    backbone, head = "model-00001-of-00002.safetensors", "model-00002-of-00002.safetensors"
    (folders.scorer / backbone).unlink(missing_ok=True)
    (folders.scorer / backbone).symlink_to(Path("..", folders.policy.name, "model.safetensors"))
    write_weights(folders.scorer / head, {"score.weight": (1, shape.hidden)}, device)
    files = dict.fromkeys(shape.tensors, backbone) | {"score.weight": head}
    write_json(folders.scorer / "model.safetensors.index.json", {"metadata": {}, "weight_map": files})
    folders.marker.touch()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="+", choices=SHAPES)
    parser.add_argument("--models", type=Path, required=True)
    parser.add_argument("--device", required=True)
    options = parser.parse_args()
    for size in options.sizes:
        write_models(Folders(options.models, size), options.device)


if __name__ == "__main__":
    main()
