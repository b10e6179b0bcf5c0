"""The C function of each public function, as plain data for a header and for a caller."""

import itertools
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bufferize.hosts.mlir import tree
from bufferize.hosts.mlir.bindings import place_of
from bufferize.hosts.mlir.jit.signature import Parameter, Signature, signatures
from bufferize.hosts.mlir.lowering import linking
from bufferize.hosts.mlir.native.storage import Storage, storage_of
from bufferize.ir.errors import BufferizeError

DEFAULT_PREFIX = "model"
OWN_NAMES = ("error", "ok", "out_of_memory", "h")
"""What the header declares behind the prefix, besides the entries."""

_ARENA_ALIGNMENT = 64
_NO_UNICODE = re.compile("[\udc80-\udcff]")


class Facts(NamedTuple):
    """What the signature of a bufferized function does not tell."""

    original: Signature
    written: Collection[int]
    """The positions of the arguments that it may write."""
    arena_alignments: Sequence[int]


class Word(NamedTuple):
    """One parameter of the C function."""

    name: str
    c_type: str
    mlir_type: str = "!llvm.ptr"


@dataclass(frozen=True, slots=True)
class Port:
    """An argument, an arena, or a result, whichever way that leaves."""

    name: str
    parameter: Parameter
    storage: Storage
    alignment: int
    is_written: bool = False
    is_returned: bool = False
    position: int | None = None
    """Of a result, among those that the function had on tensors."""

    @property
    def shape(self) -> tuple[int | None, ...]:
        return self.parameter.shape or ()

    @property
    def is_buffer(self) -> bool:
        return self.parameter.kind == "memref"

    @property
    def is_by_value(self) -> bool:
        return not (self.is_buffer or self.is_returned or self.storage.by_value is None)

    @property
    def dynamic_axes(self) -> list[int]:
        return [axis for axis, size in enumerate(self.shape) if size is None]

    @property
    def static_count(self) -> int:
        """Its elements, for each combination of its dynamic sizes."""
        return math.prod(size for size in self.shape if size is not None)

    def size_name(self, axis: int) -> str:
        return f"{self.name}_dim{axis}"

    @property
    def words(self) -> list[Word]:
        element = "void" if self.parameter.role == "arena" else self.storage.c_type
        if self.is_by_value:
            return [Word(self.name, f"{element} ", str(self.storage.by_value))]
        sizes = [self.size_name(axis) for axis in self.dynamic_axes]
        if not self.is_returned:
            pointer = f"{element} *" if self.is_written else f"const {element} *"
            return [Word(self.name, pointer), *(Word(x, "int64_t ", "i64") for x in sizes)]
        if not self.is_buffer:
            return [Word(self.name, f"{element} *")]
        pointer = f"{element} **" if self.parameter.owned else f"const {element} **"
        return [Word(self.name, pointer), *(Word(x, "int64_t *") for x in sizes)]


@dataclass(frozen=True, slots=True)
class Entry:
    name: str
    symbol: str
    arguments: tuple[Port, ...]
    """Those of the bufferized function: the inputs, the out-parameters and the arenas."""
    results: tuple[Port, ...]

    @property
    def ports(self) -> tuple[Port, ...]:
        return self.arguments + self.results

    @property
    def words(self) -> list[Word]:
        return [word for port in self.ports for word in port.words]


class Interface(NamedTuple):
    prefix: str
    entries: tuple[Entry, ...]

    @property
    def error_symbol(self) -> str:
        return f"{self.prefix}_error"


def identifier(name: str) -> str:
    """As much of it as C and an assembler take. C++ reserves names with two underscores."""
    return re.sub(r"[^A-Za-z0-9]+", "_", name).strip("_")


def describe(module: Any, prefix: str, facts: Mapping[str, Facts]) -> Interface:
    """Of a bufferized module. `facts` has those of each public function."""
    prefix = identifier(prefix)
    if not prefix[:1].isalpha():
        prefix = identifier(f"{DEFAULT_PREFIX}_{prefix}")
    for op in tree.children(module):
        if op.name == "builtin.module":
            problem = "a nested module is a program of its own; build it from a file of its own"
            raise BufferizeError(problem, place_of(op.location))
        if "sym_name" in op.attributes and _NO_UNICODE.search(tree.name_of(op)):
            raise BufferizeError("this name is not UTF-8; rename it", place_of(op.location))
    if not facts:
        problem = "there is no public function to call; take `private` off one that has a body"
        raise BufferizeError(problem, place_of(module.location))
    symbols, defined, entries = linking.symbols(module), signatures(module), []
    taken = {name.upper() for name in (*symbols.keys() - defined, *_own_symbols(prefix))}
    for name, known in facts.items():
        symbol = next(x for x in _candidates(prefix, name) if x.upper() not in taken)
        taken.add(symbol.upper())
        entries.append(_Describer(symbols[name], defined[name], known).entry(name, symbol))
    return Interface(prefix, tuple(entries))


def _own_symbols(prefix: str) -> list[str]:
    return [f"{prefix}_{name}" for name in OWN_NAMES]


def _candidates(prefix: str, name: str) -> Iterator[str]:
    symbol = f"{prefix}_{identifier(name) or 'entry'}"
    yield symbol
    yield from (f"{symbol}_{number}" for number in itertools.count(2))


class _Describer:
    def __init__(self, function: Any, signature: Signature, facts: Facts) -> None:
        self._function, self._signature, self._facts = function, signature, facts
        results, held = facts.original.results, signature.held
        left = [k for k in range(len(results)) if k not in held]
        moved = len(left) - len(signature.results)
        filled = [k for k in left if moved and results[k].kind == "tensor"]
        # The out-parameters that the input had already are numbered behind its results.
        given = sum(x.role == "out" for x in facts.original.arguments)
        self._filled = iter([*range(len(results), len(results) + given), *filled])
        self._returned = sorted(set(left) - set(filled))
        self._arenas = itertools.count()

    def entry(self, name: str, symbol: str) -> Entry:
        arguments = itertools.starmap(self._argument, enumerate(self._signature.arguments))
        results = map(self._result, self._returned, self._signature.results)
        return Entry(name, symbol, tuple(arguments), tuple(results))

    def _argument(self, index: int, parameter: Parameter) -> Port:
        storage = self._storage(parameter, f"argument {index}")
        if not _takes_dense(parameter):
            raise self._refusal(f"argument {index}", "has a layout with gaps")
        if parameter.role == "arena":
            number, stated = next(self._arenas), self._facts.arena_alignments
            alignment = max([_ARENA_ALIGNMENT, *stated[number : number + 1]])
            return Port(f"arena{number or ''}", parameter, storage, alignment, True)
        if parameter.role == "out":
            position = next(self._filled)
            return Port(
                f"result{position}", parameter, storage, storage.alignment, True, position=position
            )
        is_written = index in self._facts.written
        return Port(f"arg{index}", parameter, storage, storage.alignment, is_written)

    def _result(self, position: int, parameter: Parameter) -> Port:
        storage = self._storage(parameter, f"result {position}")
        if parameter.strides is not None:
            raise self._refusal(f"result {position}", "has a layout")
        name = f"result{position}"
        return Port(name, parameter, storage, storage.alignment, False, True, position)

    def _storage(self, parameter: Parameter, what: str) -> Storage:
        if parameter.kind == "tensor":
            raise self._refusal(what, "is still a tensor")
        if parameter.shape is None:
            raise self._refusal(what, "has no rank")
        if (storage := storage_of(parameter.element)) is None:
            raise self._refusal(what, f"holds {parameter.element}")
        return storage

    def _refusal(self, what: str, why: str) -> BufferizeError:
        return BufferizeError(
            f"{what} of @{tree.name_of(self._function)} {why}, so C cannot pass it; make the"
            " function private, and call it from one that has ranked tensors and numbers",
            place_of(self._function.location),
        )


def _takes_dense(parameter: Parameter) -> bool:
    """Whether its type allows rows that follow each other without a gap."""
    stride: int | None = 1
    for size, stated in zip(reversed(parameter.shape or ()), reversed(parameter.strides or ())):
        if stated not in (None, stride):
            return False
        stride = None if stride is None or size is None else stride * size
    return parameter.offset in (None, 0)
