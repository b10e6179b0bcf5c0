"""Puts a schedule and its payload under one root, since MLIR's interpreter pass needs them so."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from bufferize.hosts.mlir import text, tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.transform import scripts
from bufferize.ir.errors import UNNAMED

TAG = "bufferize_payload"
"""The value of the interpreter's option `debug-payload-root-tag`."""
_TAG_NAME = "transform.target_tag"


class Stage(NamedTuple):
    root: Any
    schedule: Any
    """A copy, which comes first: the interpreter takes the first entry point that it finds."""


def outermost(op: Any) -> Any:
    while op.parent is not None:
        op = op.parent
    return op


def sequences(schedule: Any) -> dict[str, Any]:
    """The named sequences that it defines."""
    named = [op for op in tree.walk(schedule) if op.name == "transform.named_sequence"]
    return {op.attributes["sym_name"].value: op for op in named if len(op.regions[0].blocks)}


@contextmanager
def staged(payload: Any, schedule: Any) -> Iterator[Stage]:
    """`payload` is or lies in a module, whose contents are on the stage within the block."""
    ir, home = ir_of(payload), outermost(payload)
    if schedule.context is not payload.context:
        spelled = text.serialise(schedule, enable_debug_info=True, print_generic_op_form=True)
        schedule = text.parse(spelled, UNNAMED, payload.context)
    stage, empty = ir.Module.create(home.location), ir.Module.create(home.location)
    script, stand_in = (
        module.operation.clone(ir.InsertionPoint(stage.body)).operation
        for module in (schedule, empty)
    )
    if "sym_name" in script.attributes:  # It may be the payload's name too.
        del script.attributes["sym_name"]
    own_tag = scripts.attributes(payload).get(_TAG_NAME)
    payload.attributes[_TAG_NAME] = tag = ir.StringAttr.get(TAG, payload.context)
    tree.exchange_contents(home, stand_in)
    try:
        yield Stage(stage.operation, script)
    finally:
        tree.exchange_contents(home, stand_in)
        for op in tree.marked(home, _TAG_NAME):  # The payload may have been rebuilt.
            if op.attributes[_TAG_NAME] != tag:
                continue
            del op.attributes[_TAG_NAME]
            if own_tag is not None:
                op.attributes[_TAG_NAME] = own_tag
