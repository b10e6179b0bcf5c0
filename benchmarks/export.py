"""Exports the programs that the benchmarks measure, from PyTorch. It downloads no weights.

pip install torch==2.13.0 torch-mlir==20261001 transformers==5.27.1 numpy
"""

import argparse
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

import torch
import transformers as hub
from torch import nn
from torch_mlir import fx
from transformers.models.whisper.modeling_whisper import WhisperEncoder

FOLDER = Path(__file__).parent.parent / "build" / "exported"
Example = tuple[nn.Module, torch.Tensor]


class UNet(nn.Module):
    def __init__(self, widths: Sequence[int]) -> None:
        super().__init__()
        self.down = nn.ModuleList(self._stage(*pair) for pair in pairwise([3, *widths]))
        pairs = list(pairwise(widths[::-1]))
        self.grow = nn.ModuleList(nn.ConvTranspose2d(*pair, 2, stride=2) for pair in pairs)
        self.up = nn.ModuleList(self._stage(*pair) for pair in pairs)
        self.head = nn.Conv2d(widths[0], 2, 1)

    @staticmethod
    def _stage(ins: int, outs: int) -> nn.Module:
        first, second = (nn.Conv2d(width, outs, 3, padding=1) for width in (ins, outs))
        return nn.Sequential(first, nn.ReLU(), second, nn.ReLU())

    def forward(self, image: torch.Tensor) -> tuple[torch.Tensor]:
        skips = [self.down[0](image)]
        for stage in self.down[1:]:
            skips.append(stage(nn.functional.max_pool2d(skips[-1], 2)))
        image = skips.pop()
        for grow, stage in zip(self.grow, self.up):
            image = stage(torch.cat([skips.pop(), grow(image)], dim=1))
        return (self.head(image),)


def image(side: int) -> torch.Tensor:
    return torch.zeros(1, 3, side, side)


def tokens(count: int) -> torch.Tensor:
    return torch.zeros(1, count, dtype=torch.int64)


def bert(count: int, **sizes: int) -> Example:
    return hub.BertModel(hub.BertConfig(attn_implementation="eager", **sizes)), tokens(count)


def gpt2(count: int, **sizes: int) -> Example:
    config = hub.GPT2Config(attn_implementation="eager", use_cache=False, **sizes)
    return hub.GPT2Model(config), tokens(count)


def llama(layers: int) -> Example:
    config = hub.LlamaConfig(
        attn_implementation="eager", use_cache=False, num_hidden_layers=layers, **NARROW
    )
    return hub.LlamaModel(config), tokens(32)


def mobilenet(side: int) -> Example:
    config = hub.MobileNetV2Config(num_labels=1000, tf_padding=False)
    return hub.MobileNetV2ForImageClassification(config), image(side)


def resnet(side: int) -> Example:
    return hub.ResNetForImageClassification(hub.ResNetConfig(num_labels=1000)), image(side)


def unet(side: int = 64, widths: Sequence[int] = (8, 16, 32, 64)) -> Example:
    return UNet(widths), image(side)


def convnext() -> Example:
    return hub.ConvNextModel(hub.ConvNextConfig(hidden_sizes=[16, 32, 64, 128])), image(64)


def whisper() -> Example:
    return WhisperEncoder(hub.WhisperConfig(attn_implementation="eager")), torch.zeros(1, 80, 3000)


NARROW = {"hidden_size": 64, "intermediate_size": 256, "num_attention_heads": 4, "vocab_size": 256}
EXAMPLES: dict[str, Callable[[], Example]] = {
    "models/bert": partial(bert, 32, **NARROW),
    "models/convnext": convnext,
    "models/gpt2": partial(gpt2, 32, n_embd=64, n_head=4),
    "models/llama": partial(llama, 8),
    "models/llama_deep": partial(llama, 48),
    "models/mobilenet_v2": partial(mobilenet, 64),
    "models/unet": unet,
    "dynamic/mobilenet_v2": partial(mobilenet, 64),
    "dynamic/unet": unet,
    "networks/bert_base_512": partial(bert, 512),
    "networks/gpt2_1024": partial(gpt2, 1024),
    "networks/mobilenet_v2_224": partial(mobilenet, 224),
    "networks/resnet50_224": partial(resnet, 224),
    "networks/unet_256": partial(unet, 256, (16, 32, 64, 128, 256)),
    "networks/whisper_tiny_encoder": whisper,
}


class WithWeightsAsArguments(nn.Module):
    """That keeps a file small, whatever the size of the network."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.weights = {k: x.detach() for k, x in model.named_parameters()}
        self.weights |= {k: x for k, x in model.named_buffers() if x.dim()}
        self.call = partial(torch.func.functional_call, model.eval())

    def forward(self, given: torch.Tensor, weights: list[torch.Tensor]) -> torch.Tensor:
        # With no mask, a decoder looks for packed sequences by a scan that upstream cannot read.
        mask = {} if given.is_floating_point() else {"attention_mask": torch.ones_like(given)}
        return self.call(dict(zip(self.weights, weights)), (given,), mask)[0]


@torch.no_grad()
def export(example: Example, has_dynamic_batch: bool) -> str:
    model, given = WithWeightsAsArguments(example[0]), example[1]
    weights, shapes = list(model.weights.values()), None
    if has_dynamic_batch:
        given = torch.cat([given, given])  # A size of 1 would be taken as fixed.
        shapes = {0: torch.export.Dim.DYNAMIC}, [None] * len(weights)
    options = {"output_type": "linalg-on-tensors", "dynamic_shapes": shapes}
    return str(fx.export_and_import(model, given, weights, **options))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=EXAMPLES, default=list(EXAMPLES))
    for name in parser.parse_args().only:
        path = FOLDER / f"{name}.mlir"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(export(EXAMPLES[name](), name.startswith("dynamic/")))
        print(path, flush=True)


if __name__ == "__main__":
    main()
