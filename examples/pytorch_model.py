"""Takes a PyTorch module through torch-mlir and `bufferize.compile`, and checks the numbers.

pip install torch torch-mlir numpy && pip install --no-deps .
python examples/pytorch_model.py
"""

import numpy as np
import torch
from torch_mlir import fx

import bufferize

WIDTH, VOCABULARY, LENGTH = 16, 32, 8


class DecodeStep(torch.nn.Module):
    """One step of a decoder: update a cache, attend to it, and rank the next tokens."""

    def __init__(self):
        super().__init__()
        self.project = torch.nn.Linear(WIDTH, WIDTH)
        self.head = torch.nn.Linear(WIDTH, VOCABULARY)

    def forward(self, token, position, cache):
        cache = cache.index_copy(0, position, self.project(token))  # tm_tensor.scatter
        keys = cache[None, None]
        mixed = torch.nn.functional.scaled_dot_product_attention(token[None, None], keys, keys)
        odds, tokens = self.head(mixed[0, 0]).softmax(-1).sort(descending=True)  # tm_tensor.sort
        return odds.cumsum(-1), tokens, cache  # tm_tensor.scan


def main():
    torch.manual_seed(0)
    model = DecodeStep().eval().requires_grad_(False)
    cache, expected_cache = torch.zeros(LENGTH, WIDTH), torch.zeros(LENGTH, WIDTH)
    example = torch.zeros(1, WIDTH), torch.tensor([0]), cache
    module = fx.export_and_import(model, *example, output_type="linalg-on-tensors")
    # The cache is updated in place, so it is no longer among the results.
    step = bufferize.compile(module, args="update", alias_results=True, arena=True)

    for index in range(LENGTH):
        token, position = torch.randn(1, WIDTH), torch.tensor([index])
        results = step(token, position, cache)
        *expected, expected_cache = model(token, position, expected_cache)
        for ours, theirs in zip([*results, cache], [*expected, expected_cache], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-4, atol=1e-6)
    print("The results match PyTorch's.")


if __name__ == "__main__":
    main()
