"""Edits of a transform script that can be undone with no record but the script itself."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import count
from typing import Any

from bufferize.hosts.mlir import diagnostics, tree
from bufferize.hosts.mlir.bindings import ir_of

REMARK = "transform.debug.emit_param_as_remark"
ANY_OP = "!transform.any_op"
_PROPAGATE = "1 : i32"  # `failures(propagate)`.
ADDED = "bufferize.added"
"""On each sequence and call of ours. On a call that stands for an op, it describes that op."""
TARGET = "bufferize.target"
"""On each op that is being passed to Python."""
TARGETS, PARAMETER = "bufferize-targets", "bufferize-parameter"
"""The remarks that pass ops and attributes."""
_COUNT = "!transform.param<i64>"

_numbers = count()


def new_name(stem: str) -> str:
    return f"bufferize_{stem}_{next(_numbers)}"


def remark(kind: str, attribute: object) -> str:
    """Text that emits the remark `kind attribute`."""
    name = new_name("remark")
    return (
        f"%{name} = transform.param.constant {attribute} -> !transform.any_param\n"
        f'{REMARK} %{name}, "{kind}" : !transform.any_param'
    )


def passing(handle: str, type_: str) -> str:
    """Text that passes the ops of a handle to Python: it marks them, and says how many they are."""
    return (
        f'transform.annotate {handle} "{TARGET}" : {type_}\n'
        f"%count = transform.num_associations {handle} : ({type_}) -> {_COUNT}\n"
        f'{REMARK} %count, "{TARGETS}" : {_COUNT}'
    )


def add_sequence(near: Any, arguments: Sequence[str], results: Sequence[str], *body: str) -> str:
    """Define a sequence that the op `near` can call, and return its name."""
    name = new_name("sequence")
    signature = f"private @{name}({', '.join(arguments)}) -> ({', '.join(results)})"
    lines = (
        "module attributes {transform.with_named_sequence} {",
        f"transform.named_sequence {signature} attributes {{{ADDED}}} {{",
        *body,
        "}}",
    )
    with diagnostics.collecting(near.context, []):  # It may consume a handle for no visible reason.
        holder = ir_of(near).Module.parse("\n".join(lines))
    # At the top, because each call looks for it from there.
    next(tree.children(holder.operation)).move_before(next(tree.children(tree.table_around(near))))
    return name


def call(
    sequence: str, operands: Sequence[Any], types: Sequence[Any], before: Any, note: Any = None
) -> Any:
    """Without a note, undoing the call hands the users of its first result to its first operand."""
    ir = ir_of(before)
    attrs = {
        "target": ir.FlatSymbolRefAttr.get(sequence),
        "failure_propagation_mode": ir.Attribute.parse(_PROPAGATE),
        ADDED: note or ir.UnitAttr.get(),
    }
    place = {"loc": before.location, "ip": ir.InsertionPoint(before)}
    return ir.Operation.create("transform.include", types, operands, attrs, **place).operation


def holds_script(op: Any) -> bool:
    """Whether a script that we have edited, and which may be running, lies in the op."""
    return bool(tree.marked(op, ADDED))


def attributes(op: Any) -> dict[str, Any]:
    entries = [op.attributes[index] for index in range(len(op.attributes))]
    return {entry.name: entry.attr for entry in entries}


def rebuild(op: Any, name: str, attrs: dict[str, Any], regions: int = 0) -> Any:
    """Replace the op by one with the same operands and results, and as many of its regions."""
    ir, types = ir_of(op), [result.type for result in op.results]
    new = ir.Operation.create(
        name, types, list(op.operands), attrs, None, regions, op.location, ir.InsertionPoint(op)
    ).operation
    for index in range(min(regions, len(op.regions))):
        op.regions[index].blocks[0].append_to(new.regions[index])
    replace(op, new.results)
    return new


def replace(op: Any, values: Sequence[Any]) -> None:
    for result, value in zip(op.results, values):
        result.replace_all_uses_with(value)
    op.erase()


def undo(op: Any) -> None:
    """For an op that is marked `ADDED`, once those after it and in it have been undone."""
    note = op.attributes[ADDED]
    if op.name == "transform.named_sequence":
        op.erase()
    elif len(op.regions):
        kept = {name: value for name, value in attributes(op).items() if name != ADDED}
        rebuild(op, op.name, kept, len(op.regions) - 1)
    elif isinstance(note, ir_of(op).DictAttr):
        rebuild(op, note["name"].value, {entry.name: entry.attr for entry in note["attrs"]})
    else:
        replace(op, [op.operands[0]] * len(op.results))
