"""Put a generated program through the product, run it, and compare with its meaning."""

import contextlib
import re
import signal
import traceback
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import support

from bufferize.check.static import check_memory
from bufferize.hosts.mlir.jit import Executable
from bufferize.hosts.mlir.jit.signature import signatures
from bufferize.hosts.mlir.tree import walk
from bufferize.ir.errors import BufferizeError
from generator.program import Program
from generator.saving import arbitrary_cuts, least_peak
from generator.values import INDEX

ARENA_BOUND = 64


@dataclass(frozen=True)
class Options:
    """One way to bufferize. Subclass it for a pipeline that is not `bufferize.run`."""

    args: str
    more: dict = field(default_factory=dict)  # Further options of `bufferize.run`.

    def __str__(self):
        return ", ".join(
            f"{key}={value!r}" for key, value in {"args": self.args, **self.more}.items()
        )

    def without(self, stages):
        """The same, with these stages disabled."""
        is_run = type(self) is Options
        return Options(self.args, {**self.more, "disable": stages}) if is_run and stages else self

    def fitted(self, program):
        """The options for this one program."""
        if "arena_bound" not in self.more:
            return self
        return replace(self, more={**self.more, "arena_bound": _true_bound(program)})

    def verify(self, program):
        verify(program, self)

    def apply(self, module):
        module = support.bufferized(module, args=self.args, **self.more)
        _check_spaces(module)
        return module

    def check_ownership(self, signature, lowered):
        donates = any(slot.may_be_written(self.args) for slot in signature.arguments)
        for index, slot in enumerate(lowered.results):
            if slot.kind == "memref":
                assert slot.owned is not None, f"result {index} does not say who frees it"
                assert slot.owned or donates or self.more.get("arena"), (
                    f"result {index} is not owned"
                )


def _true_bound(program):
    """A program stops at a size above its `arena_bound`, and a reshape can make one."""
    return max(ARENA_BOUND, program.largest_size)


def _check_spaces(module):
    """The ops that `spaces.py` has marked must use the space that their location names."""
    for op in walk(module.operation):
        # A list of deferred frees has loads of its own, of memrefs.
        is_load = op.name == "memref.load" and "memref<" not in str(op.result.type)
        is_structured = op.name.startswith("linalg.") and len(op.regions)
        if (is_load or is_structured) and op.location.is_a_name():
            stated = int(op.location.name_str.removeprefix("space "))
            space = op.operands[0 if is_load else len(op.operands) - 1].type.memory_space
            actual = 0 if space is None else space.value
            assert actual == stated, f"{op.name} uses memory space {actual}, not {stated}"


@dataclass(frozen=True)
class Bounded(Options):
    """With `max_shapes` at the very sizes of the inputs, so that a bound that is too low shows."""

    arena_bound: int = ARENA_BOUND  # For a program in which those do not bound every size.

    def fitted(self, program):
        shapes = {
            position: np.shape(given[0]) if np.ndim(given[0]) else int(max(given))
            for position, given in enumerate(zip(*(x.inputs for x in program.examples)))
            if (type_ := program.arguments[position].type) == INDEX or any(type_.dynamic)
        }
        return Bounded(self.args, {**self.more, "max_shapes": shapes}, _true_bound(program))

    def apply(self, module):
        try:
            return super().apply(module)
        except BufferizeError as error:
            if "has no upper bound" not in str(error):
                raise
        return Options(self.args, {**self.more, "arena_bound": self.arena_bound}).apply(module)


@dataclass(frozen=True)
class Saving:
    """Other options, and besides one of the ways to save memory."""

    options: Options
    way: str

    def __str__(self):
        return f"{self.options}, {self.way}"

    @property
    def args(self):
        return self.options.args

    def without(self, stages):
        return Saving(self.options.without(stages), self.way)

    def fitted(self, program):
        return Saving(self.options.fitted(program), self.way)

    def verify(self, program):
        verify(program, self)

    def check_ownership(self, signature, lowered):
        self.options.check_ownership(signature, lowered)

    def apply(self, module):
        more, is_arbitrary = {"minimize_memory": True}, self.way == ARBITRARY
        if self.way == LEAST_LIMIT:
            more = {"memory_limit": least_peak(module, args=self.args, **self.options.more)}
        with arbitrary_cuts(str(module)) if is_arbitrary else contextlib.nullcontext():
            return replace(self.options, more=self.options.more | more).apply(module)


ARBITRARY, MINIMIZE, LEAST_LIMIT = "arbitrary cuts", "minimize_memory", "the least memory_limit"


class Reference(Options):
    """The reference of `--check`. It must be right too."""

    def __str__(self):
        return "make_reference"

    def check_ownership(self, signature, lowered):
        """It frees nothing, so it marks no owners."""

    def apply(self, module):
        from bufferize.api import make_reference

        module = support.parse(module)
        make_reference(module)
        module.operation.verify()
        return module


# Every program runs under one of these. A new option or pipeline is one more entry.
OPTIONS = [
    *(
        Options(args, more)
        for more in (
            {},
            {"arena": True},
            {},
            {"out_params": True},
            {"arena": True, "out_params": True},
        )
        for args in ("preserve", "update", "donate")
    ),
    Options("update", {"arena": True, "arena_bound": ARENA_BOUND}),
    Options("preserve", {"arena": True, "arena_bound": ARENA_BOUND, "out_params": True}),
    Options("update", {"alias_results": True}),
    Options("donate", {"alias_results": True, "out_params": True}),
    Options("preserve", {"alias_results": True, "arena": True}),
    Bounded("preserve", {"arena": True}),
    Bounded("donate", {"arena": True, "out_params": True}),
    Saving(Options("preserve"), ARBITRARY),
    Saving(Options("update", {"arena": True}), MINIMIZE),
    Reference("preserve"),
]

# For a run in which memory is always to be saved.
SAVING_OPTIONS = [
    Saving(options, ARBITRARY if way == LEAST_LIMIT and type(options) is Bounded else way)
    for way in (ARBITRARY, MINIMIZE, ARBITRARY, LEAST_LIMIT, ARBITRARY)
    for options in [*OPTIONS, *[Bounded("update", {"arena": True})] * 3]
    if type(options) in (Options, Bounded)
]


@contextlib.contextmanager
def _hang_guard(cpu_seconds=1):
    """Turn an endless loop into a failure. A program takes some thousandths of this."""

    def give_up(*_):
        raise TimeoutError("bufferizing does not end")

    signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, cpu_seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def verify(program, options):
    """Raise if the product does anything wrong with the program."""
    original = support.parse(program.text)
    signature = signatures(original)["main"]
    with _hang_guard(8 if isinstance(options, Saving) else 1):  # That takes several runs.
        module = options.fitted(program).apply(original)
        executable = Executable(module)
    if not isinstance(options, Reference):  # That frees nothing.
        faults = check_memory(module, original=original).problems
        assert not faults, f"static check: {faults[0]}"
    options.check_ownership(signature, executable.signatures["main"])
    for example in program.examples:
        inputs = [
            np.asarray(value, slot.dtype)
            for slot, value in zip(signature.arguments, example.inputs)
        ]
        shapes = executable.signatures["main"].out_shapes(signature, example.results)
        outcome = executable.call("main", inputs, out_shapes=shapes, timeout=10)
        problems = outcome.errors if isinstance(options, Reference) else outcome.problems
        assert not problems, "; ".join(problems)
        for index, pair in enumerate(zip(outcome.results(signature), example.results, strict=True)):
            _assert_same(f"result {index}", *pair, example)
        for index, contents in example.memrefs.items():
            _assert_same(f"memref argument {index}", outcome.arguments[index], contents, example)
        support.assert_preserved(signature, inputs, outcome, options.args)


def _assert_same(name, actual, expected, example):
    same = actual.shape == np.shape(expected) and np.all((actual == expected) | np.isnan(expected))
    inputs = [np.asarray(value).tolist() for value in example.inputs]
    assert same, (
        f"wrong {name}: {actual.tolist()}, not {np.asarray(expected).tolist()}, for inputs {inputs}"
    )


@dataclass(frozen=True)
class Failure:
    kind: str  # Without the details that differ between two programs with one fault.
    message: str
    program: Program


def attempt(program, options):
    """The failure that a program leads to, or None."""
    try:
        options.verify(program)
    except Exception as error:
        message = " ".join(str(error).split())
        frames = traceback.extract_tb(error.__traceback__)
        place = frames[-1 if frames[-1].name != "give_up" else -2]
        where = f"{type(error).__name__} in {Path(place.filename).stem}.{place.name}"
        gist = re.sub(r"wrong .*", "wrong value", message)
        gist = " ".join(re.sub(r"<.*>|\[.*\]|\d+|see current.*", "", gist).split())[:90]
        return Failure(f"{where}: {gist}", f"{where}: {message}", program)
    return None
