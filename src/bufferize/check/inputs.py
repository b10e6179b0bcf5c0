"""The inputs of a check: the user's own, and seeded ones for the rest.

A program does not say which sizes and indices are valid. So we try, and keep what its reference
accepts.
"""

import io
import itertools
import math
import operator
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bufferize.hosts.mlir.jit.signature import Array, CannotRun, Parameter

GivenInputs = Mapping[Any, Any] | str | os.PathLike[str] | None
Sizes = int | Sequence[int] | None

# Both are tried in turn, until the reference accepts the inputs.
_COMMON_SIZES = (4, 8, 2, 1)
_INTEGER_BOUNDS = (4, 2, 1)

_LARGEST_TRIED = 32  # Under larger bounds, since the reference frees nothing.
_MOST_PROBES = 64  # Runs of the reference in search of sizes that may differ.
_RANDOM_RUNS = 3  # The last of each three has floats of both signs.
_STEERED_RUNS = 8
_FLOAT_RANGE = (0.01, 0.5)


class Inputs:
    def __init__(
        self,
        parameters: Sequence[Parameter],
        given: GivenInputs,
        sizes: Sizes,
        seed: int,
        largest_size: int | None = None,
        max_shapes: Mapping[int, tuple[int, ...]] | None = None,
    ) -> None:
        """`largest_size` limits the sizes that we choose. `max_shapes` limits all, by argument."""
        self._max_shapes = max_shapes or {}
        self._largest_size = largest_size or math.inf
        self._parameters = parameters
        self._seed = seed % 2**64
        self._given = _by_position(parameters, given)
        self._missing = {
            i: parameter for i, parameter in enumerate(parameters) if i not in self._given
        }
        for index, parameter in self._missing.items():
            if parameter.shape is None:
                raise CannotRun(f"argument {index} is unranked: give it as input 'arg{index}'")
        self._limits = [
            self._max_shapes[index][axis] if index in self._max_shapes else self._largest_size
            for index, parameter in self._missing.items()
            for axis, size in enumerate(parameter.shape or ())
            if size is None
        ]
        self._unknowns = len(self._limits)
        self._sizes = _each_size(sizes, self._unknowns)
        self._integers = [
            parameter for parameter in self._missing.values() if parameter.dtype.kind in "biu"
        ]

    @property
    def may_be_invalid(self) -> bool:
        """Whether bounds checks are worth their cost, which is large on a large model."""
        return bool(self._unknowns) or self._steered

    @property
    def _steered(self) -> bool:
        """Whether we choose a single integer: those steer branches, loops and indices."""
        return any(not parameter.shape for parameter in self._integers)

    def sets(self, accepts: Callable[[list[Array]], bool]) -> Iterator[list[Array]]:
        """Sets of inputs, each yielded right after `accepts` has said yes to it."""
        sizes = self._sizes
        if sizes is None:
            sizes = self._find_sizes(lambda trial: accepts(self._draw(0, trial, 1)))
        runs = _STEERED_RUNS if self._steered else _RANDOM_RUNS if self._missing else 1
        for run in range(runs):
            bounds = _INTEGER_BOUNDS if self._integers else (1,)
            attempts = (self._draw(run, sizes, bound) for bound in bounds)
            if (valid := next(filter(accepts, attempts), None)) is not None:
                yield valid
        # An arena is at its fullest at the bounds.
        if self._max_shapes and self._sizes is None:
            fullest = self._draw(runs, self._within_limits(_LARGEST_TRIED), 1)
            if accepts(fullest):
                yield fullest

    def _within_limits(self, size: int) -> list[int]:
        return [int(min(size, limit)) for limit in self._limits]

    def _find_sizes(self, accepts: Callable[[list[int]], bool]) -> list[int]:
        """Valid dynamic sizes, with as many different ones as we can find."""
        count = self._unknowns
        seen = sorted({size for value in self._given.values() for size in value.shape})
        equal = [self._within_limits(size) for size in (*_COMMON_SIZES, *seen)]
        sizes = next(filter(accepts, equal), None)
        if sizes is None:
            return equal[0]
        # Sizes that must be equal can only change together: look for such groups, small first.
        groups = (
            group
            for length in range(1, count)
            for group in itertools.combinations(range(count), length)
        )
        settled: set[int] = set()
        for group in itertools.islice(filter(settled.isdisjoint, groups), _MOST_PROBES):
            has_room = all(max(sizes) < self._limits[i] for i in group)
            other = max(sizes) + 1 if has_room else min(sizes) - 1
            if other < 1 or len(settled) + len(group) >= count:
                break
            trial = [other if i in group else size for i, size in enumerate(sizes)]
            if accepts(trial):
                sizes = trial
                settled.update(group)
        return sizes

    def _draw(self, run: int, sizes: list[int], bound: int) -> list[Array]:
        rng, unknown = np.random.default_rng([self._seed, run]), iter(sizes)
        values = dict(self._given)
        for index, parameter in self._missing.items():
            shape = [next(unknown) if size is None else size for size in parameter.shape or ()]
            shape += parameter.lanes
            # Small positive floats keep deep networks finite. Signs give a ReLU something to do.
            signed = (run + 1) % _RANDOM_RUNS == 0 and len(shape) != 1
            drawn = _random(rng, parameter.dtype.kind, shape, bound, signed)
            if index in self._max_shapes and parameter.kind == "scalar":
                drawn = np.minimum(drawn, self._max_shapes[index][0])
            values[index] = parameter.accept(drawn, f"argument {index}")
        for index, limits in self._max_shapes.items():
            value = values[index]
            if any(map(operator.gt, value.shape or [value], limits)):
                most = "x".join(map(str, limits))
                raise CannotRun(f"argument {index} exceeds its bound of {most}: give a smaller one")
        return [values[index] for index in range(len(self._parameters))]


def _random(rng: np.random.Generator, kind: str, shape: list[int], bound: int, signed: bool) -> Any:
    if kind in "biu":
        return rng.integers(2 if kind == "b" else bound, size=shape)
    values = rng.uniform(*_FLOAT_RANGE, shape) * (rng.choice([-1, 1], shape) if signed else 1)
    return values + 1j * rng.uniform(*_FLOAT_RANGE, shape) if kind == "c" else values


def _each_size(sizes: Sizes, count: int) -> list[int] | None:
    if count == 0:
        return []
    if sizes is None:
        return None
    each = [sizes] if isinstance(sizes, int) else list(sizes)
    if len(each) not in (1, count) or min(each) < 0:
        raise CannotRun(f"give one size, or one for each of the {count} '?', none below 0")
    return each * count if len(each) == 1 else each


def _by_position(parameters: Sequence[Parameter], given: GivenInputs) -> dict[int, Array]:
    named = _read_npz(given) if isinstance(given, str | os.PathLike) else given or {}
    found = {}
    for key, value in named.items():
        match = re.fullmatch(r"(?:%?arg|arr_)?([0-9]{1,9})", str(key))
        if not match or int(match[1]) >= len(parameters):
            raise CannotRun(
                f"input {key!r} names none of its {len(parameters)} argument(s): "
                "they are 'arg0', 'arg1' and so on"
            )
        index = int(match[1])
        if index in found:
            raise CannotRun(f"argument {index} is given twice, once as {key!r}: drop one")
        found[index] = parameters[index].accept(value, f"argument {index}")
    return found


def _read_npz(path: str | os.PathLike[str]) -> dict[str, Array]:
    try:
        data = Path(path).read_bytes()  # All at once, since it may be a pipe.
    except OSError as error:
        raise CannotRun(f"cannot read {path}: {error.strerror}") from None
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(data)) as archive:
            arrays = dict(archive)
    except Exception:  # Each of zip's decompressors, and NumPy's reader, has errors of its own.
        arrays = None
    if arrays is None or not all(isinstance(array, np.ndarray) for array in arrays.values()):
        raise CannotRun(
            f"{path} is not a .npz file of numbers, or is damaged: write it with numpy.savez"
        )
    return arrays
