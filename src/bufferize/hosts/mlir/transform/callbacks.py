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

from bufferize.hosts.mlir import bindings, diagnostics, tree
from bufferize.hosts.mlir.bindings import ir_of
from bufferize.hosts.mlir.codec import Codec
from bufferize.hosts.mlir.transform import alternatives, scripts
from bufferize.hosts.mlir.transform.marks import MarkFinder
from bufferize.hosts.mlir.transform.scripts import ANY_OP, PARAMETER, REMARK
from bufferize.ir.errors import BufferizeError

FAILURE_TEXT = "operation is not empty"
"""What the interpreter says where a callback fails."""

_FAILED = "bufferize.failed"
_RUN, _FINISH = "bufferize-run", "bufferize-finish"
_UNCONSUMED = "argument #0 is not consumed in the body"


class Effect(Enum):
    """What an op does with its handle."""

    READS = auto()
    RENEWS = auto()
    """It consumes the handle, and returns one to the same ops."""
    REPLACES = auto()
    """It consumes the handle, and returns one to the replacements of the targets.

    It leaves each target one user, whose second operand is the result of the replacement.
    """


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
    ir, ops = ir_of(root), tree.walk(root)
    codec, can_call = Codec(ir), root.context.is_registered_operation(REMARK)
    choices = [op for op in ops if op.name == alternatives.NAME and len(op.operands) and can_call]
    with root.context:
        for op in [op for op in ops if op.name in names]:
            attrs = ir.DictAttr.get(scripts.attributes(op))
            effect = select(op.name, codec.decode(attrs))  # type: ignore[arg-type]
            if effect is None:
                continue
            if not can_call:
                raise BufferizeError(
                    f"this build of MLIR lacks {REMARK}, which our transform ops need; split the"
                    " script here, and run our pass between its parts",
                    bindings.place_of(op.location),
                )
            note = ir.DictAttr.get({"name": ir.StringAttr.get(op.name), "attrs": attrs})
            sequence, types = _sequence(op, effect, note), [result.type for result in op.results]
            scripts.replace(op, scripts.call(sequence, list(op.operands), types, op, note).results)
        for op in choices:
            alternatives.redirect(op)


def _sequence(op: Any, effect: Effect, note: Any) -> str:
    handle, *parameters = (str(operand.type) for operand in op.operands)
    results = [str(result.type) for result in op.results]
    mode = "readonly" if effect is Effect.READS else "consumed"
    arguments = [f"%targets: {handle} {{transform.{mode}}}"]
    arguments += [f"%p{k}: {type_} {{transform.readonly}}" for k, type_ in enumerate(parameters)]
    return scripts.add_sequence(
        op,
        arguments,
        results,
        scripts.passing("%targets", handle),
        *(f'{REMARK} %p{k}, "{PARAMETER}" : {type_}' for k, type_ in enumerate(parameters)),
        scripts.remark(_RUN, note),
        f"transform.foreach %targets : {handle} {{ ^bb0(%one: {handle}):",
        f"%f = transform.structured.match attributes {{{_FAILED}}} in %one",
        f": ({handle}) -> {ANY_OP}",
        f"transform.match.operation_empty %f : {ANY_OP} {op.location} }}",
        *(_returning(effect, handle, results[0]) if results else ["transform.yield"]),
    )


def _returning(effect: Effect, handle: str, result: str) -> list[str]:
    end = f"transform.yield %new : {result}"
    if effect is Effect.RENEWS:
        return [f"%new = transform.cast %targets : {handle} to {result}", end]
    return [
        f"%new = transform.foreach %targets : {handle} -> {result} {{ ^bb0(%one: {handle}):",
        f"%link = transform.get_consumers_of_result %one[0] : ({handle}) -> {ANY_OP}",
        f"%heir = transform.get_producer_of_operand %link[1] : ({ANY_OP}) -> {result}",
        f"transform.yield %heir : {result} }}",
        scripts.remark(_FINISH, "unit"),
        end,
    ]


def remove(root: Any) -> None:
    """Put the script back as it was, and take all marks off the payload."""
    for op in reversed(tree.walk(root)):
        for mark in (scripts.TARGET, _FAILED):
            if mark in op.attributes:
                del op.attributes[mark]
        if len(op.regions):
            for name in [x for x in scripts.attributes(op) if x.startswith(alternatives.SCOPE)]:
                del op.attributes[name]
        if scripts.ADDED in op.attributes:
            scripts.undo(op)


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
        self.ir = ir_of(root)
        self.exception: BaseException | None = None
        self._parameters: list[Any] = []
        self._targets: list[Any] = []
        """Those of the last request."""
        self._finder = MarkFinder(root)
        self._has_failed = False
        self._snapshots = alternatives.Snapshots(root)
        self._actions: dict[str, Callable[..., None]] = {
            scripts.TARGETS: self._take_targets,
            PARAMETER: lambda *values: self._parameters.append(values),
            _RUN: self._run,
            _FINISH: self._erase_replaced,
            alternatives.SAVE: self._save,
            alternatives.RESTORE: self._snapshots.restore,
        }

    def handle(self, diagnostic: Any) -> bool:
        kind, _, text = diagnostic.message.partition(" ")
        if kind not in self._actions:
            return _UNCONSUMED in diagnostic.message
        try:
            with self.root.context:
                values: Any = Codec(self.ir).decode(self.ir.Attribute.parse(f"[{text}]"))
                self._actions[kind](*values)
        except BaseException as exception:  # The bindings would swallow it.
            self.exception = self.exception or exception
        return True

    def _take_targets(self, count: Any) -> None:
        self._targets = self._finder.find(scripts.TARGET, count.value)
        for op in self._targets:
            del op.attributes[scripts.TARGET]

    def _save(self, mark: str) -> None:
        self._snapshots.save(mark, self._targets)

    def _run(self, original: dict[str, Any]) -> None:
        for target in self._targets if self._has_failed else ():
            for op in tree.marked(target, _FAILED):
                del op.attributes[_FAILED]
        request = Request(original["name"], original["attrs"], self._parameters, self._targets)
        self._parameters, succeeded = [], False
        try:
            succeeded = self.exception is None and self.serve(request)
        finally:
            self._has_failed |= not succeeded
            for op in () if succeeded else self._targets:
                op.attributes[_FAILED] = self.ir.UnitAttr.get()

    def _erase_replaced(self, _: object) -> None:
        for replaced in self._targets:
            next(iter(replaced.result.uses)).owner.erase()
            replaced.erase()
