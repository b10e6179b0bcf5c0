"""`ml_program`: globals that hold tensors."""

from __future__ import annotations

from collections.abc import Hashable, Sequence

from bufferize.ir.attributes import UNIT, Elements, Symbol, mnemonic_of
from bufferize.ir.forms import Mnemonic
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import is_addressable
from bufferize.ir.record import Opaque
from bufferize.ir.types import MemRef, Tensor, is_static
from bufferize.ops.model import OpModel, tensor_positions
from bufferize.ops.reasons import Cause, Reason
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.use import Use
from bufferize.ops.views import too_large


class Global(OpModel):
    declares = True

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        tensor = op.attr("type")
        if not isinstance(tensor, Tensor):
            return
        if not is_static(tensor.shape):
            raise op.error(f"a global buffer cannot have the type {tensor}; give it a static shape")
        if not is_addressable(tensor):
            raise op.error(too_large(tensor))
        value = op.attr("value")
        is_external = mnemonic_of(value) == Mnemonic("ml_program", "extern")
        contents = value if isinstance(value, (Elements, Opaque)) else UNIT
        attrs = {
            "type": rewriter.dense_type(tensor),
            "initial_value": None if is_external else contents,
            "constant": None if op.attr("is_mutable") else UNIT,
            "is_mutable": None,
            "value": None,
        }
        if is_external:  # A private one would be defined here, as undefined.
            attrs["sym_visibility"] = None
        op.become("memref.global", attrs=attrs)


def _name(op: Op) -> str:
    symbol = op.attr("global")
    if not isinstance(symbol, Symbol):
        raise op.error(f"{symbol} is a global of another module; move it into this one")
    return symbol.name


def _buffer(op: Op, rewriter: Rewriter) -> Value:
    symbol = rewriter.state.symbols.lookup(op, _name(op))
    type_ = symbol.attr("type") if symbol else None
    if not isinstance(type_, MemRef):
        raise op.error(f"the global @{_name(op)} stays a tensor; bufferize its whole module")
    return rewriter.get_global(_name(op), type_)


class GlobalLoad(OpModel):
    """Its note, if it has one, is the store before which nothing else looks at the global."""

    def has_effects(self, op: Op) -> bool:
        return False

    def is_read_only(self, op: Op) -> bool:
        return op.note is None

    def loads(self, op: Op) -> Hashable | None:
        return _name(op)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        rewriter.replace(op, _buffer(op, rewriter))


class GlobalStore(OpModel):
    """Its note, if it has one, is the load whose note it is."""

    def describe(self, op: Op) -> Sequence[Use]:
        return [Use(op, k, reads=True, elementwise=True) for k in tensor_positions(op.operands)]

    def changes(self, op: Op) -> Sequence[Hashable]:
        return (_name(op),)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        reason = Reason(Cause.REQUESTED, "the program stores to a global")
        rewriter.copy(op.operands[0], _buffer(op, rewriter), reason)
        rewriter.replace(op)


MODELS: dict[str, OpModel] = {
    "ml_program.global": Global(),
    "ml_program.global_load": GlobalLoad(),
    "ml_program.global_load_const": GlobalLoad(),
    "ml_program.global_store": GlobalStore(),
}
