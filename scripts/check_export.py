#!/usr/bin/env python3
"""Check `pistar export` against llama.cpp's own server, which must be on the PATH.

For each model, the server must give pistar's token ids on awkward text, and its greedy answers, with the
same log-probabilities to within rounding. With no models named, a tiny random one of each family is checked,
which needs `pip install torch transformers`.
"""

import argparse
import json
import shlex
import shutil
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

TOKENIZER = Path(__file__).resolve().parents[1] / "crates/data/tests/fixtures/chat"
TEXTS = [
    "  two spaces,\ttab\n\n\nand a line  ",
    "I'm sure they'LL pay $1234567.890, won't they?!",
    "café 北京 🙂👍🏽 Ωμέγα مرحبا",
    "def f(x):\r\n        return {x: '\\n'}  # CamelCase_snake",
]
QUESTIONS = ["What is a comet?", "Name three rivers.", "Write a short note to a neighbour."]
ANSWER_TOKENS = 16
# llama.cpp rounds the activations too.
TOLERANCE = 0.1
# Rounding decides between two tokens whose log-probabilities are this close.
TIE = 0.005

SIZES = {"vocab_size": 336, "hidden_size": 64, "num_hidden_layers": 4, "num_attention_heads": 4}
LLAMA = {**SIZES, "intermediate_size": 96, "num_key_value_heads": 2, "max_position_embeddings": 256}
YARN = {"rope_type": "yarn", "rope_theta": 100.0, "factor": 2.0, "original_max_position_embeddings": 128}
GRANITE = {
    "attention_multiplier": 0.1,
    "embedding_multiplier": 3,
    "residual_multiplier": 0.6,
    "logits_scaling": 2,
}
ALTERNATING = {"sliding_window": 8, "layer_types": ["sliding_attention", "full_attention"] * 2}
FAMILIES: dict[str, dict[str, Any]] = {
    "gpt2": {**SIZES, "n_positions": 256},
    "gpt_neox": {**SIZES, "intermediate_size": 96, "tie_word_embeddings": True},
    "llama": {**LLAMA, "attention_bias": True, "mlp_bias": True}
    | {"rope_parameters": {**YARN, "beta_fast": 4.0}},
    "mistral": LLAMA,
    "ministral3": {**LLAMA, "head_dim": 32, "rope_parameters": {**YARN, "llama_4_scaling_beta": 0.1}},
    "smollm3": LLAMA,
    "qwen2": {**LLAMA, "rope_parameters": YARN},
    "qwen3": {**LLAMA, "head_dim": 32, "rope_parameters": {"rope_type": "linear", "factor": 2.0}},
    "qwen3_moe": {**LLAMA, "num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
    | {"norm_topk_prob": True},
    "qwen3_5_text": {**LLAMA, "head_dim": 64, "linear_num_key_heads": 2, "linear_num_value_heads": 6}
    | {"linear_key_head_dim": 32, "linear_value_head_dim": 32},
    "gemma3_text": {**LLAMA, **ALTERNATING, "head_dim": 32, "query_pre_attn_scalar": 50},
    "gemma4_text": {**LLAMA, **ALTERNATING, "head_dim": 16, "global_head_dim": 32, "num_kv_shared_layers": 2}
    | {"vocab_size_per_layer_input": 336, "hidden_size_per_layer_input": 32, "use_double_wide_mlp": True}
    | {"attention_k_eq_v": True, "num_global_key_value_heads": 1, "final_logit_softcapping": 5.0},
    "granite": {**LLAMA, **GRANITE},
    "granitemoe": {**LLAMA, **GRANITE, "num_local_experts": 4},
    "granitemoehybrid": {**LLAMA, **GRANITE, "layer_types": ["attention"] * 4, "num_local_experts": 0}
    | {"shared_intermediate_size": 96},
    "phi3": {**LLAMA, "original_max_position_embeddings": 128, "partial_rotary_factor": 0.75}
    | {"rope_scaling": {"type": "longrope", "short_factor": [1, 1.5, 2, 3, 4, 5], "long_factor": [9] * 6}},
    "olmo2": LLAMA,
    "olmo3": {**LLAMA, **ALTERNATING},
}  # fmt: skip
PIECES: dict[str, dict[str, Any]] = {"mistral": {}, "gemma3_text": {"tokenizer_class": "GemmaTokenizer"}}


def save_tiny_model(model_type: str, folder: Path) -> None:
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    no_tokens = dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"])
    model = AutoModelForCausalLM.from_config(
        AutoConfig.for_model(model_type, **FAMILIES[model_type], **no_tokens)
    )
    # Large enough that a misplaced tensor shows. Small gains soften Gemma 4's unscaled attention.
    for name, weight in model.named_parameters():
        weight.data += 0.1 * torch.randn_like(weight)
        if "q_norm" in name:
            weight.data *= 0.4
    model.save_pretrained(folder)
    if model_type in PIECES:
        save_pieces(PIECES[model_type], folder)
    else:
        shutil.copytree(TOKENIZER, folder, dirs_exist_ok=True)


def save_pieces(options: dict[str, Any], folder: Path) -> None:
    """A tokenizer as Llama 2 and Gemma have: learnt pieces, and bytes for the rest."""
    from tokenizers import Tokenizer, models, normalizers, processors, trainers

    special = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokenizer = Tokenizer(models.BPE(byte_fallback=True))
    spaces = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    tokenizer.normalizer = normalizers.Sequence(spaces)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    trainer = trainers.BpeTrainer(vocab_size=SIZES["vocab_size"], special_tokens=special, show_progress=False)
    tokenizer.train_from_iterator([*QUESTIONS, *TEXTS[:2]], trainer)
    described = json.loads(tokenizer.to_str())
    del described["added_tokens"][3:]
    (folder / "tokenizer.json").write_text(json.dumps(described))
    named = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(named | options))


class Server:
    def __init__(self, port: int) -> None:
        self.port = port

    def ask(self, route: str, **body: object) -> Any:
        data = json.dumps(body).encode() if body else None
        request = urllib.request.Request(f"http://127.0.0.1:{self.port}/{route}", data)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)


@contextmanager
def serve(file: Path) -> Iterator[Server]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        server = Server(probe.getsockname()[1])
    log = file.with_suffix(".log")
    command = f"llama-server --jinja --no-warmup -c 256 -np 1 -t 1 -fit off --port {server.port} -m".split()
    with (
        log.open("w") as output,
        subprocess.Popen([*command, str(file)], stdout=output, stderr=output) as process,
    ):
        try:
            while not is_ready(server):
                if process.poll() is not None:
                    raise SystemExit(log.read_text(errors="replace")[-1500:])
                time.sleep(0.1)
            yield server
        finally:
            process.kill()


def is_ready(server: Server) -> bool:
    try:
        return bool(server.ask("health"))
    except OSError:
        return False


def lines_of(command: list[str], rows: list[dict[str, Any]], scratch: Path) -> list[dict[str, Any]]:
    data = scratch / "rows.jsonl"
    data.write_text("".join(json.dumps(row) + "\n" for row in rows))
    printed = subprocess.run([*command, "--data", str(data)], check=True, capture_output=True).stdout
    return [json.loads(line) for line in printed.splitlines()]


def check(model: str, options: argparse.Namespace, scratch: Path) -> tuple[bool, str]:
    def pistar(name: str, *flags: str) -> list[str]:
        return [options.pistar, name, "--model", model, "--dtype", "float32", *flags]

    file, flags = scratch / "model.gguf", shlex.split(options.flags)
    export = pistar("export", "--output", str(file), "--quantization", options.quantization, *flags)
    subprocess.run([*export, "--overwrite", "--num-samples", "0"], check=True, stderr=subprocess.DEVNULL)
    scored = lines_of(pistar("score"), [{"text": text} for text in TEXTS], scratch)

    with serve(file) as server:
        # pistar adds an end token.
        ids = [server.ask("tokenize", content=text, add_special=True)["tokens"] for text in TEXTS]
        same_ids = sum(own["token_ids"][:-1] == theirs for own, theirs in zip(scored, ids, strict=True))
        chats = b"tokenizer.chat_template" in file.read_bytes()[: 1 << 25]
        prompts = [[{"role": "user", "content": text}] if chats else text for text in QUESTIONS]
        generate = pistar(
            "generate", "--temperature", "0", "--max-completion-length", str(ANSWER_TOKENS), *flags
        )
        answers = lines_of(generate, [{"prompt": prompt} for prompt in prompts], scratch)
        same_answers, gap = 0, 0.0
        for prompt, own in zip(prompts, answers, strict=True):
            text = server.ask("apply-template", messages=prompt)["prompt"] if chats else prompt
            greedy = {"temperature": 0, "n_predict": ANSWER_TOKENS}
            is_same = True
            # A random model writes bytes that are no text, which the chat route can't return.
            if chats and options.models:
                answer = server.ask("v1/chat/completions", messages=prompt, **greedy)["choices"][0]["message"]
                is_same = answer["content"].strip() == own["completion"].strip()
            # One token at a time, since the server merges those that are parts of one character.
            tokens = server.ask("tokenize", content=text, add_special=True)["tokens"]
            for token, log_prob in zip(own["token_ids"], own["logprobs"], strict=True):
                ranked = first_choices(server, tokens)
                is_same &= ranked.get(token, -99) > max(ranked.values()) - TIE
                gap = max(gap, abs(ranked.get(token, -99) - log_prob))
                tokens.append(token)
            same_answers += is_same

    passes = same_ids == len(TEXTS) and same_answers == len(QUESTIONS) and gap < TOLERANCE
    counts = f"{same_ids} of {len(TEXTS)} texts, {same_answers} of {len(QUESTIONS)} answers"
    return passes, f"{counts}, log-probabilities within {gap:.4f}"


def first_choices(server: Server, tokens: list[int]) -> dict[int, float]:
    """The likeliest next tokens. The grammar makes the one that is sampled a whole character."""
    reply = server.ask("completion", prompt=tokens, n_predict=1, n_probs=5, grammar='root ::= "a"')
    return {
        choice["id"]: choice["logprob"] for choice in reply["completion_probabilities"][0]["top_logprobs"]
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help="a folder or a hub name")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--pistar", default="pistar", help="the binary")
    parser.add_argument("--quantization", default="f16")
    parser.add_argument("--flags", default="", help="for both export and generate, such as --system-prompt")
    options = parser.parse_args()

    failures = 0
    for name in options.models or options.families:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "model")
            if not options.models:
                save_tiny_model(name, folder)
            passes, summary = check(name if options.models else str(folder), options, Path(scratch))
        print(f"{'ok' if passes else 'FAILED':6} {name}: {summary}", flush=True)
        failures += not passes
    raise SystemExit(failures > 0)


if __name__ == "__main__":
    main()
