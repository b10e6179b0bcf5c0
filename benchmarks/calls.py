"""The time of a call through `bufferize.compile`, for a function that does next to nothing."""

import importlib.util
import timeit
from functools import partial

import numpy as np
from measure import Table, print_table
from mlir import ir

import bufferize

PROGRAM = """
func.func @main(%cache: tensor<?x4xf32>, %x: tensor<4xf32>, %y: tensor<4xf32>, %row: index)
    -> (tensor<?x4xf32>, tensor<4xf32>) {
  %z = arith.addf %x, %y : tensor<4xf32>
  %new = tensor.insert_slice %z into %cache[%row, 0] [1, 4] [1, 1]
      : tensor<4xf32> into tensor<?x4xf32>
  return %new, %z : tensor<?x4xf32>, tensor<4xf32>
}"""
OPTIONS = {
    "None": {},
    '`args="update"`': {"args": "update"},
    "The same, `alias_results`, `arena`": {"args": "update", "alias_results": True, "arena": True},
}
CALLS = 200


def calls() -> Table:
    arrays = [np.ones(shape, np.float32) for shape in ((2, 4), 4, 4)]
    inputs = {"NumPy arrays": arrays}
    if importlib.util.find_spec("torch"):
        import torch

        inputs["PyTorch tensors"] = list(map(torch.from_numpy, arrays))
    yield ["Options", *inputs]
    for name, options in OPTIONS.items():
        function = bufferize.compile(ir.Module.parse(PROGRAM, ir.Context()), **options)
        runs = [partial(function, *given, 1) for given in inputs.values()]
        times = [min(timeit.repeat(run, number=CALLS, repeat=50)) / CALLS for run in runs]
        yield [name, *(f"{1e6 * time:.0f} µs" for time in times)]


if __name__ == "__main__":
    print_table(calls())
