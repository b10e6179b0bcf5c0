"""A whole program: its text, its inputs, and what it must compute from them."""

import random
from dataclasses import dataclass, replace

from generator import memory_ops, tensor_ops, vector_ops  # noqa: F401 (they register families)
from generator.builder import Module
from generator.calls import begin
from generator.cfg import graph
from generator.operands import numbers, tensor
from generator.regions import some_types
from generator.values import Type, commas, literal, typed

_MOST_RESULTS = 8


@dataclass(frozen=True)
class Recipe:
    """Everything that determines a program."""

    style: int
    statements: tuple  # A seed for each statement of `@main`.
    skipped: frozenset = frozenset()  # The seeds of parts to leave out.
    excluded: frozenset = frozenset()  # Names of families to do without.

    @classmethod
    def from_seed(cls, seed, excluded=()):
        rng = random.Random(seed)
        seeds = [rng.getrandbits(48) for _ in range(rng.randint(2, 10))]
        return cls(rng.getrandbits(48), tuple(seeds), excluded=frozenset(excluded))


@dataclass
class Example:
    inputs: list
    results: list
    memrefs: dict  # The final contents of the memref arguments, by position.


class Program:
    def __init__(self, recipe):
        module = Module(recipe.style, recipe.skipped, recipe.excluded)
        b = _begin_main(module)
        self.arguments = b.block.arguments
        self.writable = [_draw_writable(b, value) for value in self.arguments]
        inputs = [_draw_inputs(b, parity) for parity in (0, 1)]
        region = _build_main(b, recipe.statements)
        self.text = self._text(module, b.frame, region)
        self.parts, self.families = module.parts, module.families_used
        self.examples = [_evaluate(module, b.frame, each) for each in inputs]

    def _text(self, module, main, region):
        marks = {
            None: "",
            True: " {bufferization.writable = true}",
            False: " {bufferization.writable = false}",
        }
        arguments = commas(
            f"{value}: {value.type}{marks[mark]}"
            for value, mark in zip(self.arguments, self.writable)
        )
        lines = [
            f"ml_program.global private mutable {name}(dense<{literal(array.tolist(), type_.element)}> : {type_}) : {type_}"
            for name, (type_, array) in module.globals.items()
        ]
        lines += [function.text for function in module.functions]
        return _indented(
            [*lines, f"func.func @main({arguments}) -> ({commas(main.results)}) {region}"]
        )


def _begin_main(module):
    draft = begin(module, "", [], [])
    types = [draft.tensor_type() for _ in range(module.rng.randint(1, 3))]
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
    return indices + [numbers(b, value.shape) for value in b.block.arguments[3:]]


def _build_main(b, seeds):
    for seed in seeds:
        b.part(b.statement, seed)
    if "graph_region" in b.module.families and b.chance(0.3) and not _skips(b):
        b.frame.results = some_types(b) + some_types(b)
        region, b.frame.body = graph(b, b.frame.results, "return")
        return region
    results = b.block.yields
    elements = b.module.elements
    unused = [
        v
        for v in b.pool
        if not v.used
        and not v.dead
        and v.type.kind in ("tensor", "scalar")
        and v.element in elements
    ]
    for value in unused[-_MOST_RESULTS:]:
        if value not in b.block.arguments or value.key % 3 == 0:
            b.part(lambda value=value: results.append(value), value.key)
    for _ in range(b.rng.randint(0, 2)):
        b.part(lambda: results.append(tensor(b, ragged=True)))
    b.frame.results, b.frame.body = [value.type for value in results], b.block.run
    return f"{{\n{b.block}\nreturn {typed(results)}\n}}"


def _skips(b):
    """Whether the shrinker has asked to do without what comes next."""
    kept = []
    b.part(lambda: kept.append(True))
    return not kept


def _evaluate(module, main, inputs):
    memory = {name: array for name, (_, array) in module.globals.items()}
    memory.update(
        (value, given) for value, given in zip(main.arguments, inputs) if value in main.memrefs
    )
    results = main.run(memory, *inputs)
    return Example(
        inputs, results, {main.arguments.index(value): memory[value] for value in main.memrefs}
    )


def _indented(chunks):
    lines, depth = [], 0
    for line in filter(None, "\n".join(chunks).splitlines()):
        depth -= line.startswith("}")
        lines.append("  " * (depth - line.startswith("^")) + line)
        depth += line.endswith("{")
    return "\n".join(lines) + "\n"
