"""The sizes of the GPU benchmark's models, and their vocabulary."""

from dataclasses import dataclass
from pathlib import Path

PAD, START, END, UNKNOWN = SPECIAL_TOKENS = ("<|endoftext|>", "<|im_start|>", "<|im_end|>", "<|unknown|>")
ROLES = ("system", "user", "assistant")
# What the chat template adds to a prompt and its response: a start, a role and an end for each.
TEMPLATE_TOKENS = 6


@dataclass(frozen=True)
class Shape:
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    inner: int
    vocabulary: int = 151936

    @property
    def words(self) -> list[str]:
        """A token each."""
        return [f"w{number}" for number in range(self.vocabulary - len(SPECIAL_TOKENS) - len(ROLES))]

    @property
    def tensors(self) -> dict[str, tuple[int, ...]]:
        hidden, inner, kv = self.hidden, self.inner, self.hidden // self.heads * self.kv_heads
        layer: dict[str, tuple[int, ...]] = {
            "input_layernorm.weight": (hidden,),
            "post_attention_layernorm.weight": (hidden,),
            "mlp.gate_proj.weight": (inner, hidden),
            "mlp.up_proj.weight": (inner, hidden),
            "mlp.down_proj.weight": (hidden, inner),
        }
        for name, width in {"q": hidden, "k": kv, "v": kv, "o": hidden}.items():
            layer[f"self_attn.{name}_proj.weight"] = (width, hidden)
            layer[f"self_attn.{name}_proj.bias"] = (width,)
        return {
            "model.embed_tokens.weight": (self.vocabulary, hidden),
            **{f"model.layers.{n}.{name}": size for n in range(self.layers) for name, size in layer.items()},
            "model.norm.weight": (hidden,),
        }


# Qwen2.5's, and one for trying the benchmark itself on a CPU.
SHAPES = {
    "0.5b": Shape(hidden=896, layers=24, heads=14, kv_heads=2, inner=4864),
    "1.5b": Shape(hidden=1536, layers=28, heads=12, kv_heads=2, inner=8960),
    "tiny": Shape(hidden=32, layers=1, heads=2, kv_heads=1, inner=64, vocabulary=1024),
}


@dataclass(frozen=True)
class Folders:
    """Where a size's models are kept."""

    root: Path
    size: str

    @property
    def policy(self) -> Path:
        return self.root / self.size / "policy"

    @property
    def scorer(self) -> Path:
        return self.root / self.size / "scorer"

    @property
    def marker(self) -> Path:
        """Written last, so that models which were cut short aren't reused."""
        return self.root / self.size / "finished"
