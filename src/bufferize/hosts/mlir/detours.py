"""Lets Python run some ops of a transform script, while MLIR's interpreter runs the rest.

Such an op is swapped for a call of a sequence that marks the op's targets, emits a remark, and
fails if a target is then marked as failed. The remark's handler is the Python code. The call
consumes its handle if the op does, so the interpreter forgets what may be erased.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any, NamedTuple

from bufferize.hosts.mlir import bindings, diagnostics, passes
from bufferize.hosts.mlir.codec import Codec
from bufferize.ir.errors import BufferizeError

HANDOVER = "bufferize.handover"
"""On an op whose operands are the result of a target and that of its replacement."""
FAILURE_TEXT = "operation is not empty"
"""What the interpreter says where a detour fails."""

_TARGET, _FAILED, _ORIGINAL = "bufferize.target", "bufferize.failed", "bufferize.original"
_RUN, _PARAMETER, _FINISH = "bufferize-run", "bufferize-parameter", "bufferize-finish"
_REMARK = "transform.debug.emit_param_as_remark"
_UNCONSUMED = "argument #0 is not consumed in the body"
_ANY = "!transform.any_op"


class Effect(Enum):
    """What an op does with its handle."""

    READS = auto()
    RENEWS = auto()
    """It consumes the handle, and returns one to the same ops."""
    REPLACES = auto()
    """It consumes the handle, and returns one to the ops that `HANDOVER` ops point to."""


class Request(NamedTuple):
    """One run of a transform op."""

    name: str
    attrs: Mapping[str, Any]
    parameters: list[Any]
    """The values of its other operands, each a tuple of attributes."""
    targets: list[Any]


Selector = Callable[[str, Mapping[str, Any]], Effect | None]
"""Given the name and the attributes of a transform op: its effect, if Python is to run it."""


def install(root: Any, names: Container[str], select: Selector) -> None:
    """Swap the selected ops of these names under `root`."""
    ir = passes.ir_of(root)
    codec, chosen = Codec(ir), []
    with root.context:
        for op in passes.walk(root):
            if op.name in names:
                attrs = ir.DictAttr.get(_attributes(op))
                if effect := select(op.name, codec.decode(attrs)):  # type: ignore[arg-type]
                    chosen.append((op, effect, attrs))
        if chosen and not root.context.is_registered_operation(_REMARK):
            raise BufferizeError(
                f"this build of MLIR lacks {_REMARK}, which our transform ops need; split the"
                " script there, and run our pass between its parts",
                next(iter(bindings.source_locations(chosen[0][0].location)), None),
            )
        for number, (op, effect, attrs) in enumerate(chosen):
            original = ir.DictAttr.get({"name": ir.StringAttr.get(op.name), "attrs": attrs})
            _swap(op, f"bufferize_detour_{number}", effect, original)


def _attributes(op: Any) -> dict[str, Any]:
    entries = [op.attributes[index] for index in range(len(op.attributes))]
    return {entry.name: entry.attr for entry in entries}


def _swap(op: Any, name: str, effect: Effect, original: Any) -> None:
    ir = passes.ir_of(op)
    text = _sequence(op, name, effect, original)
    with diagnostics.collecting(op.context, []):
        holder = ir.Module.parse(f"module attributes {{transform.with_named_sequence}} {{{text}}}")
    sequence = next(passes.children(holder.operation))
    passes.table_around(op).regions[0].blocks[0].append(sequence)
    attrs = {
        "target": ir.FlatSymbolRefAttr.get(name),
        "failure_propagation_mode": ir.Attribute.parse("1 : i32"),
        _ORIGINAL: original,
    }
    _replace(op, "transform.include", attrs)


def _replace(op: Any, name: str, attrs: dict[str, Any]) -> None:
    ir, types = passes.ir_of(op), [result.type for result in op.results]
    new = ir.Operation.create(
        name, types, list(op.operands), attrs, loc=op.location, ip=ir.InsertionPoint(op)
    )
    for old, result in zip(op.results, new.results):
        old.replace_all_uses_with(result)
    op.erase()


def _sequence(op: Any, name: str, effect: Effect, original: Any) -> str:
    handle, *parameters = (str(operand.type) for operand in op.operands)
    result = "" if effect is Effect.READS else str(op.results[0].type)
    mode = "readonly" if effect is Effect.READS else "consumed"
    arguments = [f"%targets: {handle} {{transform.{mode}}}"]
    arguments += [f"%p{k}: {type_} {{transform.readonly}}" for k, type_ in enumerate(parameters)]
    lines = [
        *(f'{_REMARK} %p{k}, "{_PARAMETER}" : {type_}' for k, type_ in enumerate(parameters)),
        f'transform.annotate %targets "{_TARGET}" : {handle}',
        f"%op = transform.param.constant {original} -> !transform.any_param",
        f'{_REMARK} %op, "{_RUN}" : !transform.any_param',
        f"transform.foreach %targets : {handle} {{ ^bb0(%one: {handle}):",
        f"%f = transform.structured.match attributes {{{_FAILED}}} in %one : ({handle}) -> {_ANY}",
        f"transform.match.operation_empty %f : {_ANY} {op.location}",
        "}",
    ]
    if effect is Effect.RENEWS:
        lines.append(f"%new = transform.cast %targets : {handle} to {result} {op.location}")
    elif effect is Effect.REPLACES:
        lines += [
            f"%new = transform.foreach %targets : {handle} -> {result} {{ ^bb0(%one: {handle}):",
            f"%link = transform.get_consumers_of_result %one[0] : ({handle}) -> {_ANY}",
            f"%heir = transform.get_producer_of_operand %link[1] : ({_ANY}) -> {result}",
            f"transform.yield %heir : {result}",
            "}",
            f'{_REMARK} %op, "{_FINISH}" : !transform.any_param',
        ]
    lines.append(f"transform.yield %new : {result}" if result else "transform.yield")
    head = f"transform.named_sequence private @{name}({', '.join(arguments)}) -> ({result})"
    return "\n".join([f"{head} attributes {{{_ORIGINAL}}} {{", *lines, "}"])


def remove(root: Any) -> None:
    """Put the script back as it was, and take all marks off the payload."""
    for op in reversed(passes.walk(root)):
        _unmark(op)
        if _ORIGINAL not in op.attributes:
            continue
        if op.name == "transform.include":
            original = op.attributes[_ORIGINAL]
            attrs = {entry.name: entry.attr for entry in original["attrs"]}
            _replace(op, original["name"].value, attrs)
        else:
            op.erase()


def _unmark(op: Any) -> bool:
    """Returns whether it was marked as a target."""
    marks = [mark for mark in (_TARGET, _FAILED) if mark in op.attributes]
    for mark in marks:
        del op.attributes[mark]
    return _TARGET in marks


@contextmanager
def serving(root: Any, serve: Callable[[Request], bool]) -> Iterator[None]:
    """Within the block, `serve` runs the swapped ops, and says whether each succeeded.

    If it raises, all further ones fail, and the block ends with that exception.
    """
    server = _Server(root, serve)
    try:
        with diagnostics.handling(root.context, server.handle):
            yield
    finally:
        if server.exception is not None:
            raise server.exception from None


class _Server:
    def __init__(self, root: Any, serve: Callable[[Request], bool]) -> None:
        self.root = root
        self.serve = serve
        self.ir = passes.ir_of(root)
        self.exception: BaseException | None = None
        self._parameters: list[Any] = []

    def handle(self, diagnostic: Any) -> bool:
        kind, _, text = diagnostic.message.partition(" ")
        if kind not in (_RUN, _PARAMETER, _FINISH):
            return _UNCONSUMED in diagnostic.message
        try:
            with self.root.context:
                if kind == _FINISH:
                    self._erase_replaced()
                    return True
                values = Codec(self.ir).decode(self.ir.Attribute.parse(f"[{text}]"))
                if kind == _PARAMETER:
                    self._parameters.append(values)
                else:
                    self._run(*values)  # type: ignore[misc]
        except BaseException as exception:  # The bindings would swallow it.
            self.exception = exception
        return True

    def _run(self, original: dict[str, Any]) -> None:
        targets = [op for op in passes.walk(self.root) if _unmark(op)]
        request = Request(original["name"], original["attrs"], self._parameters, targets)
        self._parameters, succeeded = [], False
        try:
            succeeded = self.exception is None and self.serve(request)
        finally:
            for op in () if succeeded else targets:
                op.attributes[_FAILED] = self.ir.UnitAttr.get()

    def _erase_replaced(self) -> None:
        for link in [op for op in passes.walk(self.root) if HANDOVER in op.attributes]:
            replaced = link.operands[0].owner
            link.erase()
            replaced.erase()
