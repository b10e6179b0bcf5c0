"""Takes a PyTorch module through torch-mlir, bufferize and MLIR's JIT, and checks the numbers.

pip install torch torch-mlir numpy && pip install --no-deps .
python examples/pytorch_model.py
"""

import numpy as np
import torch
from torch_mlir import fx
from torch_mlir.passmanager import PassManager

import bufferize
from bufferize.hosts.mlir.jit import Executable


class DecodeStep(torch.nn.Module):
    """One step of a decoder: update a cache, attend to it, and rank the next tokens."""

    def __init__(self, width=16, vocabulary=32):
        super().__init__()
        self.project = torch.nn.Linear(width, width)
        self.head = torch.nn.Linear(width, vocabulary)

    def forward(self, token, position, cache):
        cache = cache.index_copy(0, position, self.project(token))  # tm_tensor.scatter
        keys = cache[None, None]
        mixed = torch.nn.functional.scaled_dot_product_attention(token[None, None], keys, keys)
        odds, tokens = self.head(mixed[0, 0]).softmax(-1).sort(descending=True)  # tm_tensor.sort
        return odds.cumsum(-1), tokens, cache  # tm_tensor.scan


def compile_model(model, *inputs):
    """Returns a function from tensors to a list of arrays."""
    module = fx.export_and_import(model, *inputs, output_type="linalg-on-tensors")
    bufferize.run(module)
    to_loops = PassManager.parse("builtin.module(func.func(tm-tensor-to-loops))", module.context)
    to_loops.run(module.operation)
    executable = Executable(module)

    def call(*tensors):
        outcome = executable.call("main", [tensor.numpy() for tensor in tensors])
        if outcome.problems:
            raise RuntimeError("; ".join(outcome.problems))
        return outcome.returned

    return call


def main():
    torch.manual_seed(0)
    model = DecodeStep().eval().requires_grad_(False)
    inputs = torch.randn(1, 16), torch.tensor([3]), torch.randn(8, 16)
    for ours, theirs in zip(compile_model(model, *inputs)(*inputs), model(*inputs), strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-4, atol=1e-6)
    print("The results match PyTorch's.")


if __name__ == "__main__":
    main()
