"""A whole program: its text, its inputs, and what it must compute from them."""

import random
from dataclasses import dataclass, replace

import numpy as np

from generator import (  # noqa: F401 (they register families)
    async_ops,
    corner_cases,
    destinations,
    elements,
    memory_ops,
    networks,
    pointer_ops,
    size_ops,
    spaces,
    tensor_ops,
    tile_ops,
    vector_ops,
    view_ops,
)
from generator.builder import RUNNING, Module
from generator.calls import begin
from generator.cfg import graph
from generator.handles import TALLY, read_tally, settle
from generator.linalg_ops import mapped
from generator.operands import dense, empty, numbers, tensor
from generator.regions import some_types
from generator.scalars import convert, wrapped
from generator.values import NUMERIC, Type, commas, typed

_MOST_RESULTS = 8
_PASSABLE = (*NUMERIC, "i1", "ui8")
"""The elements that NumPy can give and take as they are."""


@dataclass(frozen=True)
class Recipe:
    """Everything that determines a program."""

    style: int
    statements: tuple  # A seed for each statement of `@main`.
    excluded: frozenset = frozenset()  # Names of families to do without.
    favoured: frozenset = frozenset()  # Names of families that make half of the statements.
    skipped: frozenset = frozenset()  # The seeds of parts to leave out.
    deleted: frozenset = frozenset()  # The numbers of single items to leave out.

    @classmethod
    def from_seed(cls, seed, excluded=(), favoured=()):
        rng = random.Random(seed)
        seeds = [rng.getrandbits(48) for _ in range(rng.randint(2, 10))]
        return cls(rng.getrandbits(48), tuple(seeds), frozenset(excluded), frozenset(favoured))


class UnawaitedTask(Exception):
    """The program would end before one of its tasks, so it is not valid."""


@dataclass
class Example:
    inputs: list
    results: list
    memrefs: dict  # The final contents of the memref arguments, by position.


class Program:
    def __init__(self, recipe):
        module = Module(recipe)
        b = _begin_main(module)
        self.arguments = b.block.arguments
        self.writable = [_draw_writable(b, value) for value in self.arguments]
        inputs = [_draw_inputs(b, parity) for parity in (0, 1)]
        region = _build_main(b, recipe.statements)
        self.text = self._text(module, b.frame, region)
        self.parts, self.items, self.families = module.parts, module.items, module.families_used
        self.unbuilt, self.largest_size = module.unbuilt, module.largest_size
        self.examples = [_evaluate(module, b.frame, each) for each in inputs]

    def _text(self, module, main, region):
        arguments = commas(
            f"{value}: {value.type}{_mark(value, mark, main.results)}"
            for value, mark in zip(self.arguments, self.writable)
        )
        symbols = {name: _global_text(name, *each) for name, each in module.globals.items()}
        symbols |= {function.name: function.text for function in module.functions}
        lines = [text for name, text in (symbols | module.single_use).items() if module.keeps(name)]
        return _indented(
            [*lines, f"func.func @main({arguments}) -> ({commas(main.results)}) {region}"]
        )


def _mark(argument, writable, results):
    """A donation is mostly spelled as JAX does it, and names a result of its type if it can."""
    alike = [k for k, type_ in enumerate(results) if type_ == argument.type]
    if writable and alike and argument.key % 4:
        return f" {{tf.aliasing_output = {alike[argument.key // 4 % len(alike)]} : i32}}"
    if writable and argument.key % 2:
        return " {jax.buffer_donor = true}"
    return "" if writable is None else f" {{bufferization.writable = {str(writable).lower()}}}"


def _global_text(name, type_, array):
    contents = dense(array, type_.element)
    if type_.kind == "memref":
        return f'memref.global "private" {name} : {type_} = {contents}'
    return f"ml_program.global private mutable {name}({contents} : {type_}) : {type_}"


def _passable(b, type_):
    return type_ if type_.element in _PASSABLE else replace(type_, element=b.module.elements[0])


def _begin_main(module):
    draft = begin(module, "", [], [])
    types = [_passable(draft, draft.tensor_type()) for _ in range(module.rng.randint(1, 3))]
    types += [types[0]] * draft.chance(0.5) + [Type(module.elements[0])]
    types += [replace(types[0], kind="memref")] * ("memref_argument" in module.families)
    b = begin(module, "@main", types, [])
    b.frame.memrefs = [value for value in b.block.arguments if value.type.kind == "memref"]
    return b


def _draw_writable(b, value):
    return b.chance(0.5) if value.type.kind == "tensor" and b.chance(0.2) else None


def _draw_inputs(b, parity):
    """The two sets of inputs differ in parity, so between them they take both branches."""
    indices = [0, 2 * b.rng.randrange(4) + parity, 1 + parity]
    return indices + [wrapped(numbers(b, v.shape), v.element) for v in b.block.arguments[3:]]


def _build_main(b, seeds):
    for seed in seeds:
        b.statement(seed)
    if "graph_region" in b.module.families and b.chance(0.3) and not _skips(b):
        types = some_types(b, plain=True) + some_types(b, plain=True)
        b.frame.results = [_passable(b, type_) for type_ in types]
        region, b.frame.body = graph(b, b.frame.results, "return")
        return region
    settle(b)
    results = b.block.yields
    returnable = [*b.module.elements, *b.module.special.values()]
    unused = [
        v
        for v in b.pool
        if not v.used
        and not v.dead
        and v.type.kind in ("tensor", "scalar")
        and v.element in returnable
    ]
    for value in unused[-_MOST_RESULTS:]:
        if value not in b.block.arguments or value.key % 3 == 0:
            b.part(lambda value=value: results.extend(_returned(b, value)), value.key)
    for _ in range(b.rng.randint(0, 2)):
        b.part(lambda: results.extend(_returned(b, tensor(b, ragged=True))))
    if TALLY in b.module.globals:
        results.append(read_tally(b))
    results[:] = [value for value in results if b.module.keeps()]
    b.frame.results, b.frame.body = [value.type for value in results], b.block.run
    return f"{{\n{b.block}\nreturn {typed(results)}\n}}"


def _returned(b, value):
    """The value, or numbers computed from it if NumPy cannot take it."""
    type_ = _passable(b, value.type)
    if type_ == value.type:
        return [value]
    if type_.kind == "scalar":
        return [convert(b, value, type_.element)]
    return [] if type_.ragged else [mapped(b, value, empty(b, type_))]


def _skips(b):
    """Whether the shrinker has asked to do without what comes next."""
    kept = []
    b.part(lambda: kept.append(True))
    return not kept


def _evaluate(module, main, inputs):
    memory = {name: np.array(array) for name, (_, array) in module.globals.items()}
    memory[RUNNING] = set()
    positions = map(main.arguments.index, main.memrefs)
    memrefs = {position: np.array(inputs[position]) for position in positions}
    results = main.run(memory, *(memrefs.get(k, given) for k, given in enumerate(inputs)))
    if memory[RUNNING]:
        raise UnawaitedTask
    return Example(inputs, results, memrefs)


def _indented(chunks):
    lines, depth = [], 0
    for line in filter(None, "\n".join(chunks).splitlines()):
        depth -= line.startswith("}")
        lines.append("  " * (depth - line.startswith("^")) + line)
        depth += line.endswith("{")
    return "\n".join(lines) + "\n"
