"""Run a bufferized module and its reference on the same inputs, and compare what they do."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from bufferize.check.inputs import GivenInputs, Inputs, Sizes
from bufferize.check.result import CheckResult, FunctionCheck
from bufferize.hosts.mlir.jit import Executable
from bufferize.hosts.mlir.jit.call import Outcome
from bufferize.hosts.mlir.jit.elements import differs
from bufferize.hosts.mlir.jit.kernels import Kernel
from bufferize.hosts.mlir.jit.signature import Array, CannotRun, OutOfMemory, Signature, signatures

# Bytes for fresh memory. They read as huge, NaN or -1, hugely negative, and zero. An element of
# the reference that changes with them is undefined. The candidate never gets the first.
_GARBAGE = (0x5A, 0xFF, 0xDA, 0x00)


def compare(
    original: Any,
    candidate: Any,
    reference: Any,
    *,
    inputs: GivenInputs = None,
    sizes: Sizes = None,
    seed: int = 0,
    entry: str | None = None,
    args: str = "preserve",
    arena_bound: int | None = None,
    kernels: Sequence[Kernel] = (),
) -> CheckResult:
    """Check `candidate` against `reference`. Both are bufferized forms of `original`.

    Only the signatures of `original` are used, and no module is changed.

    entry: the function to run. By default `@main`, or else every public function.
    inputs: arrays by argument position (`0` or `"arg0"`), or the path of a `.npz` file of them.
        The other arguments are drawn from `seed`.
    sizes: one size for every `?` of those, or one for each. By default they differ if they can.
    args: the calling convention of `candidate`, which says what it may overwrite.
    arena_bound: the largest dynamic size that `candidate` takes. No larger one is chosen.
    kernels: the Python functions that the two modules call.
    """
    defined = signatures(original)
    public = [name for name, signature in defined.items() if signature.public]
    names = [entry.removeprefix("@")] if entry else ["main"] if "main" in defined else public
    executable = Executable(candidate, kernels=kernels)
    checks = [FunctionCheck(name) for name in names]
    for found in checks:
        try:
            if found.name not in defined:
                raise CannotRun(f"there is no such function; the public ones are {public}")
            signature = defined[found.name]
            lowered = executable.signatures.get(found.name, signature).inputs
            bounded = {k: x.max_shape for k, x in enumerate(lowered) if x.max_shape is not None}
            source = Inputs(signature.arguments, inputs, sizes, seed, arena_bound, bounded)
            for check_bounds in (source.may_be_invalid, True):
                trusted = Executable(reference, check_bounds=check_bounds, kernels=kernels)
                _Comparison(found, signature, executable, trusted, args).run(source)
                # Only inputs that are known to be valid can show a fault.
                if check_bounds or not found.problems:
                    break
                found.runs, found.problems = 0, []
        except CannotRun as obstacle:
            found.obstacle = str(obstacle)
    return CheckResult(checks)


class _Comparison:
    def __init__(
        self,
        found: FunctionCheck,
        signature: Signature,
        candidate: Executable,
        reference: Executable,
        args: str,
    ) -> None:
        self._found = found
        self._signature = signature
        self._candidate = candidate
        self._reference = reference
        self._args = args
        self._expected = Outcome()  # Of the inputs that were tried last.
        self._saw_numbers = False

    def run(self, source: Inputs) -> None:
        found = self._found
        for inputs in source.sets(self._accepts):
            found.runs += 1
            found.problems = self._problems(inputs)
            if found.problems:
                return
        if not found.runs:
            raise CannotRun(f"the reference {self._expected.errors[0]}: give valid inputs or sizes")
        if not self._saw_numbers:
            found.notes.append("this proves little: no result held a defined number")

    def _accepts(self, inputs: list[Array]) -> bool:
        try:
            self._expected = self._reference.call(self._found.name, inputs, garbage=_GARBAGE[0])
        except OutOfMemory as lack:
            raise CannotRun(
                f"the reference, which frees nothing, does not fit ({lack}): check the program with"
                " smaller sizes or fewer iterations"
            ) from None
        return not self._expected.errors

    def _problems(self, inputs: list[Array]) -> list[str]:
        found = self._found
        if self._expected.complaints:
            return self._expected.complaints
        lowered = self._candidate.signatures.get(found.name, self._signature)
        shapes = lowered.out_shapes(self._signature, self._expected.returned)
        garbage = _GARBAGE[1 if found.runs % 2 else 2]
        actual = self._candidate.call(found.name, inputs, out_shapes=shapes, garbage=garbage)
        if actual.crash:
            return actual.problems
        found.peak_bytes = max(found.peak_bytes, actual.peak_bytes)
        found.allocations = max(found.allocations, actual.allocations)
        return [
            *actual.complaints,
            *self._wrong_values(inputs, actual),
            *self._overwritten_arguments(inputs, actual),
            *actual.problems,
        ]

    def _observed(self, outcome: Outcome) -> dict[str, Array]:
        """What a caller sees: results, printed numbers, and the original's memref arguments."""
        seen = {f"result {i}": value for i, value in enumerate(outcome.results(self._signature))}
        for index, parameter in enumerate(self._signature.arguments):
            if parameter.kind == "memref":
                seen[f"argument {index}"] = outcome.arguments[index]
        return seen | {"the printed output": np.array(outcome.printed)}

    def _wrong_values(self, inputs: list[Array], outcome: Outcome) -> list[str]:
        expected, actual = self._observed(self._expected), self._observed(outcome)
        for name, value in expected.items():
            if actual[name].shape != value.shape:
                return [f"{name} has shape {list(actual[name].shape)}, not {list(value.shape)}"]
        wrong = {name: differs(actual[name], value) for name, value in expected.items()}
        self._saw_numbers |= any(
            (~wrong[name] & ~np.isnan(value)).any() for name, value in expected.items()
        )
        for garbage in _GARBAGE[1:]:
            if not any(mask.any() for mask in wrong.values()):
                return []
            for name, value in self._rerun_reference(inputs, garbage).items():
                same_shape = value.shape == expected[name].shape
                wrong[name] &= same_shape and ~differs(value, expected[name])
        return [
            _first_difference(name, mask, actual[name], expected[name])
            for name, mask in wrong.items()
            if mask.any()
        ][:1]

    def _rerun_reference(self, inputs: list[Array], garbage: int) -> dict[str, Array]:
        again = self._reference.call(self._found.name, inputs, garbage=garbage)
        if again.crash:
            raise CannotRun(f"the reference depends on undefined values: it {again.crash}")
        return self._observed(again)

    def _overwritten_arguments(self, inputs: list[Array], outcome: Outcome) -> Iterator[str]:
        for index, parameter in enumerate(self._signature.arguments):
            changed = differs(outcome.arguments[index], inputs[index])
            if (
                parameter.kind == "tensor"
                and not parameter.may_be_written(self._args)
                and changed.any()
            ):
                name = f"preserved argument {index}"
                yield _first_difference(name, changed, outcome.arguments[index], inputs[index])


def _first_difference(name: str, wrong: Array, actual: Array, expected: Array) -> str:
    at = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
    place = f" at {list(at)}" if at else ""
    share = f" ({wrong.sum():,} of {wrong.size:,} elements differ)" if at else ""
    return f"{name} is {actual[at]!s}{place}, but should be {expected[at]!s}{share}"
