"""Makes `transform.alternatives` work on the payload itself, and rolls back from copies.

MLIR tries each alternative on a clone that is in no module, where Python cannot find it. So the op
is given an empty scope, and each region starts by restoring the true scope and finding it anew.
A last region restores it once more, and fails.
"""

from __future__ import annotations

from typing import Any

from bufferize.hosts.mlir import bindings, tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.transform import scripts
from bufferize.hosts.mlir.transform.marks import MarkFinder
from bufferize.hosts.mlir.transform.scripts import ADDED, ANY_OP
from bufferize.ir.errors import BufferizeError

NAME = "transform.alternatives"
SAVE, RESTORE = "bufferize-save", "bufferize-restore"
SCOPE = "bufferize_scope"
"""The start of the name of each mark on a scope."""


def redirect(op: Any) -> None:
    ir, scope, mark = ir_of(op), op.operands[0], scripts.new_name("scope")
    op.operands[0] = scripts.call(_entering(op, mark), [scope], [scope.type], op).result
    count, attrs = len(op.regions), {**scripts.attributes(op), ADDED: ir.UnitAttr.get()}
    op = scripts.rebuild(op, NAME, attrs, count + 1)
    _add_failing_region(op)
    for index in range(count + 1):
        block = op.regions[index].blocks[0]
        given = block.arguments[0]
        sequence = _attempting(op, str(given.type), mark, restores=index > 0)
        start = scripts.call(sequence, [given], [given.type], block.operations[0])
        given.replace_all_uses_except(start.result, start)


def _entering(op: Any, mark: str) -> str:
    """Consumes the scope, and gives an empty handle."""
    handle = str(op.operands[0].type)
    return scripts.add_sequence(
        op,
        [f"%scope: {handle} {{transform.consumed}}"],
        [handle],
        scripts.passing("%scope", handle),
        scripts.remark(SAVE, f'"{mark}"'),
        f'%none = transform.select "no_such_op" in %scope : ({handle}) -> {handle}',
        f"transform.yield %none : {handle}",
    )


def _attempting(op: Any, handle: str, mark: str, restores: bool) -> str:
    """Gives the scope. A `transform.sequence` without an operand starts from the payload's root."""
    return scripts.add_sequence(
        op,
        [f"%none: {handle} {{transform.readonly}}"],
        [handle],
        scripts.remark(RESTORE, f'"{mark}"') if restores else "",
        f"%marked = transform.sequence -> {handle} failures(propagate) {{ ^bb0(%root: {ANY_OP}):",
        f"%found = transform.structured.match attributes {{{mark}}} in %root",
        f": ({ANY_OP}) -> {handle}",
        f"transform.yield %found : {handle} }}",
        f"transform.yield %marked : {handle}",
    )


def _add_failing_region(op: Any) -> None:
    ir, handle = ir_of(op), op.operands[0].type
    types = [result.type for result in op.results]
    spelled = ", ".join(map(str, types))
    values = ", ".join(f"%r{k}" for k in range(len(types)))
    sequence = scripts.add_sequence(
        op,
        [f"%scope: {handle} {{transform.readonly}}"],
        list(map(str, types)),
        "%zero = transform.param.constant 0 -> !transform.param<i64>",
        "transform.match.param.cmpi ne %zero, %zero : !transform.param<i64>",
        *(f"%r{k} = transform.cast %scope : {handle} to {type_}" for k, type_ in enumerate(types)),
        f"transform.yield {values} : {spelled}" if types else "transform.yield",
    )
    with op.location:
        block = ir.Block.create_at_start(op.regions[len(op.regions) - 1], [handle])
        scope = block.arguments[0]
        end = ir.Operation.create(
            "transform.yield", [], [scope] * len(types), ip=ir.InsertionPoint(block)
        ).operation
    for index, result in enumerate(scripts.call(sequence, [scope], types, end).results):
        end.operands[index] = result


class Snapshots:
    """The scopes of the alternatives that are being tried, as they were."""

    def __init__(self, root: Any) -> None:
        self._ir = ir_of(root)
        self._finder = MarkFinder(root)
        self._saved: dict[str, list[Any]] = {}

    def save(self, mark: str, scopes: list[Any]) -> None:
        for op in self._finder.find(mark, len(self._saved.get(mark, ()))):  # From the last turn.
            del op.attributes[mark]
        for index, op in enumerate(scopes):
            if op.name not in tree.ISOLATED or any(x.name == NAME for x in tree.walk(op)):
                raise BufferizeError(
                    "the scope of alternatives must be a function or a module without the script",
                    bindings.place_of(op.location),
                )
            op.attributes[mark] = self._ir.UnitAttr.get()
            op.attributes[f"{mark}_index"] = self._ir.Attribute.parse(str(index))
        self._saved[mark] = [op.clone(False) for op in scopes]

    def restore(self, mark: str) -> None:
        saved = self._saved[mark]
        scopes = self._finder.find(mark, len(saved))
        if len(scopes) != len(saved):
            raise BufferizeError("an alternative replaced its own scope; give it a wider one")
        for op in reversed(scopes):
            saved[op.attributes[f"{mark}_index"].value].clone(self._ir.InsertionPoint(op))
            op.erase()
