"""`arith`, `math` and the like: constants, selects, and scalar ops applied to whole tensors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from typing import TYPE_CHECKING

from bufferize.ir import layouts
from bufferize.ir.attributes import Elements, mnemonic_of
from bufferize.ir.bodies import SealedBody
from bufferize.ir.builder import Builder
from bufferize.ir.forms import Family
from bufferize.ir.graph import Op, Source, Value
from bufferize.ir.types import Attribute, MemRef, Tensor, Type, form_of, is_static
from bufferize.ops.builders import ShapedBuilder, TensorBuilder, element_of
from bufferize.ops.elementwise import is_ranked, map_elements
from bufferize.ops.model import OpModel
from bufferize.ops.reasons import Reason
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.use import UNKNOWN, Use

if TYPE_CHECKING:
    from bufferize.ops.sizing import Sizing


class Constant(OpModel):
    pure = True

    def may_trap(self, op: Op) -> bool:
        return False

    def is_read_only(self, op: Op) -> bool:
        return True

    def is_cheap(self, op: Op) -> bool:
        contents, type_ = op.attr("value"), op.result.tensor
        is_splat = isinstance(contents, Elements) and contents.splat is not None
        return is_splat and is_static(type_.shape) and _is_arithmetic(type_.element)

    def recompute(self, op: Op, builder: TensorBuilder) -> Value:
        return builder.fill(self.element(op, builder), builder.empty(op.result.tensor))

    def element(self, op: Op, builder: Builder) -> Value:
        """Of a cheap one, the scalar that it repeats."""
        return builder.value(op.name, (), element_of(op.result), {"value": op.attr("value").splat})

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        type_ = rewriter.dense_type(op.result.tensor)
        rewriter.replace(op, rewriter.constant(type_, op.attr("value")))


def _is_arithmetic(element: Type) -> bool:
    """Whether `arith.constant` can make such a scalar."""
    form = form_of(element)
    return form.bits > 0 and not form.has_sign


def rounds_alone(flags: Attribute | None, result: Type) -> bool:
    """Whether an op with this `fastmath` and result rounds alike whatever ops stand next to it.

    Fast-math flags, and the emulation of narrow floats, let neighbours share a rounding.
    """
    return (flags is None or mnemonic_of(flags).keyword == "none") and not _is_narrow(result)


@cache
def _is_narrow(type_: Type) -> bool:
    number = form_of(type_).innermost
    return number.family is Family.FLOAT and number.bits < 32


def all_round_alone(body: SealedBody, source: Source) -> bool:
    """The same, of each op in a body as it was lifted."""
    for inner in body.ops[:-1]:
        if not rounds_alone(source.attribute(inner, "fastmath"), source.result_type(inner)):
            return False
    return True


_ONE_CYCLE = frozenset(f"arith.{x}" for x in ("addf", "subf", "mulf", "negf", "addi", "subi"))


def are_all_cheap(body: SealedBody, source: Source) -> bool:
    """Whether each op of a body takes less time than to store its result and load it again."""
    return all(source.name_of(x) in _ONE_CYCLE for part in body.parts() for x in part.ops[:-1])


class Scalar(OpModel):
    """An op on scalars, which applies to each element when it is given tensors."""

    pure = True

    def may_trap(self, op: Op) -> bool:
        return False

    def derives(self, op: Op) -> Sequence[Value]:
        return op.results

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        from bufferize.ops import integers  # Only a program with dynamic sizes needs it.

        if len(op.results) == 1:
            integers.infer(op, sizing)

    def expand(self, op: Op) -> None:
        if not is_ranked(op):
            return
        builder = TensorBuilder.ahead_of(op)
        for position, result in enumerate(op.results):
            result.replace_with(self._map(op, position, builder))
        op.erase()

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        rewriter.replace(op, *(self._map(op, k, rewriter) for k in range(len(op.results))))

    @staticmethod
    def _map(op: Op, position: int, builder: ShapedBuilder) -> Value:
        ins = [value for value in op.operands if isinstance(value.type, (Tensor, MemRef))]
        type_ = op.results[position].tensor
        if not ins:  # Poison.
            if not is_static(type_.shape):
                raise op.error(f"'{op.name}' does not tell the sizes of {type_}; use tensor.empty")
            return builder.empty(type_)

        def body(inside: Builder, args: list[Value]) -> Value:
            elements = dict(zip(ins, args))
            operands = [elements.get(value, value) for value in op.operands]
            scalar = inside.op(op.name, operands, list(map(element_of, op.results)), op.attrs)
            scalar.inherits = op.inherits
            return scalar.results[position]

        return map_elements(builder, ins, type_, body)


class Select(Scalar):
    """With a scalar condition, it picks a buffer and copies nothing."""

    @staticmethod
    def picks_whole(op: Op) -> bool:
        return not isinstance(op.operands[0].type, (Tensor, MemRef))

    def describe(self, op: Op) -> Sequence[Use]:
        if type(op.result.type) is Tensor and self.picks_whole(op):
            return [Use(op, index, result=op.result, relation=UNKNOWN) for index in (1, 2)]
        return super().describe(op)

    def infer_sizes(self, op: Op, sizing: Sizing) -> None:
        super().infer_sizes(op, sizing)
        if self.picks_whole(op):
            sizing.set_selected(op.result, *op.operands)

    def expand(self, op: Op) -> None:
        if not self.picks_whole(op):
            super().expand(op)

    def rewrite(self, op: Op, rewriter: Rewriter) -> None:
        if not self.picks_whole(op):
            super().rewrite(op, rewriter)
            return
        condition, *choices = op.operands
        type_ = layouts.joined([choice.memref for choice in choices], op.result.tensor.shape)
        reason = Reason.layout("the two buffers are in different memory spaces")
        choices = [rewriter.convert(choice, type_, reason) for choice in choices]
        rewriter.replace(op, rewriter.value(op.name, (condition, *choices), type_))


class Affine(Scalar):
    def may_trap(self, op: Op) -> bool:
        return any(result.may_trap() for result in op.attr("map").expressions)


class Division(Scalar):
    """Divides integers, which traps unless the divisor is known to be positive."""

    def may_trap(self, op: Op) -> bool:
        return (op.operands[-1].constant or 0) <= 0


class Remainder(Division):
    """The remainder of an address is no address."""

    def derives(self, op: Op) -> Sequence[Value]:
        return ()


class Mask(Scalar):
    """A bitwise and. The low 31 bits of an address are no address."""

    def derives(self, op: Op) -> Sequence[Value]:
        is_low = any(0 <= (value.constant or -1) < 1 << 31 for value in op.operands)
        return () if is_low else op.results


_DIVISIONS = (
    *("arith.divsi", "arith.divui", "arith.ceildivsi", "arith.ceildivui", "arith.floordivsi"),
    *("index.divs", "index.divu", "index.ceildivs", "index.ceildivu", "index.floordivs"),
)
SCALAR = Scalar()
REMAINDER = Remainder()
SCALAR_DIALECTS = ("arith.", "math.", "complex.", "index.")
MODELS: dict[str, OpModel] = {
    "arith.constant": Constant(),
    "arith.select": Select(),
    **dict.fromkeys(("arith.remui", "arith.remsi", "index.remu", "index.rems"), REMAINDER),
    **dict.fromkeys(("arith.andi", "index.and"), Mask()),
    **dict.fromkeys(_DIVISIONS, Division()),
    **dict.fromkeys(("affine.apply", "affine.min", "affine.max"), Affine()),
    "linalg.index": SCALAR,
}
