"""Tokens a second of greedy, tensor-parallel decoding with a GPT-2, on Stretto and on Gloo.

torchrun --nproc-per-node 2 bench/decoding.py       # needs transformers
"""

import argparse
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from against_gloo import Step, median_times, say
from torch import nn
from transformers import AutoTokenizer, GPT2LMHeadModel

PROMPT = "The fastest way to add up numbers on many computers is"


class Shard:
    """One rank's part of a model: its heads, its hidden units and its share of the vocabulary."""

    def __init__(self, model: Any) -> None:
        self.model, self.group = model, None
        self.rank, self.size = dist.get_rank(), dist.get_world_size()
        if model.config.n_head % self.size != 0:
            raise SystemExit(f"{self.size} ranks cannot share {model.config.n_head} heads")
        for block in model.transformer.h:
            self.keep_outputs(block.attn.c_attn, parts=3)  # queries, keys and values
            block.attn.split_size //= self.size
            block.attn.num_heads //= self.size
            self.keep_inputs(block.attn.c_proj)
            self.keep_outputs(block.mlp.c_fc, parts=1)
            self.keep_inputs(block.mlp.c_proj)
        words = model.lm_head.weight
        words = nn.functional.pad(words, (0, 0, 0, -len(words) % self.size))
        model.lm_head.weight = nn.Parameter(self.own(words, 0))
        model.lm_head.register_forward_hook(self.gather)

    def own(self, tensor: torch.Tensor, axis: int) -> torch.Tensor:
        return tensor.chunk(self.size, axis)[self.rank].contiguous()

    def keep_outputs(self, layer: Any, parts: int) -> None:
        for parameter in [layer.weight, layer.bias]:
            parameter.data = self.own(parameter.unflatten(-1, (parts, -1)), -1).flatten(-2)
        layer.nf //= self.size

    def keep_inputs(self, layer: Any) -> None:
        layer.weight.data = self.own(layer.weight, 0)
        layer.bias *= self.rank == 0
        layer.register_forward_hook(lambda _, __, out: dist.all_reduce(out, group=self.group))

    def gather(self, _layer: Any, _inputs: Any, logits: torch.Tensor) -> torch.Tensor:
        parts = [torch.empty_like(logits) for _ in range(self.size)]
        dist.all_gather(parts, logits, group=self.group)
        return torch.cat(parts, -1)[..., : self.model.config.vocab_size]

    def decode(self, group: Any, prompt: torch.Tensor, count: int) -> list[int]:
        self.group = group
        return decode(self.model, prompt, count)


def decode(model: Any, tokens: torch.Tensor, count: int) -> list[int]:
    chosen, cache = [], None
    for _ in range(count):
        output = model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1)
        tokens, cache = output.logits.argmax(-1), output.past_key_values
        chosen.append(int(tokens))
    return chosen


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name or a folder")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    dist.init_process_group("stretto")
    torch.set_grad_enabled(False)
    prompt = AutoTokenizer.from_pretrained(options.model)(PROMPT, return_tensors="pt").input_ids
    model = GPT2LMHeadModel.from_pretrained(options.model).eval()
    expected = decode(model, prompt, options.tokens)
    shard = Shard(model)

    def checked(group: Any) -> None:
        if shard.decode(group, prompt, options.tokens) != expected:
            raise RuntimeError("the tokens are not those of the whole model")

    names = ["stretto", "gloo"]
    steps: list[Step] = [partial(checked, dist.new_group(backend=name)) for name in names]
    for name, seconds in zip(names, median_times(steps, options.rounds), strict=True):
        say(f"{name:>8} {options.tokens / seconds:8.1f} tokens a second")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
