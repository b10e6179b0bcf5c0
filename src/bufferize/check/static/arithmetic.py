"""Executes the ops that compute ownership flags, choose buffers and compare addresses."""

from __future__ import annotations

from collections.abc import Callable

from bufferize.check.static.conditions import ALWAYS, NEVER, Condition
from bufferize.check.static.machine import NOWHERE, Machine
from bufferize.check.static.memory import Kind, Pointer, Target
from bufferize.ir.graph import Op
from bufferize.ir.types import I1

_EQ, _NE, _ULT = 0, 1, 6
"""Predicates of `arith.cmpi`."""
_RELATIONS = (
    *(("eq", False, False), ("eq", False, True)),
    *(("slt", False, False), ("slt", True, True), ("slt", True, False), ("slt", False, True)),
    *(("ult", False, False), ("ult", True, True), ("ult", True, False), ("ult", False, True)),
)
"""Each predicate as one of three, and whether to swap its operands and to negate it."""
_PAGE = 4096
"""A mask below this keeps only the low bits of an address, as in a test of its alignment."""
_CALLERS = (Kind.ARGUMENT, Kind.GLOBAL)
"""Two buffers of these kinds may be one."""


def compute(machine: Machine, op: Op) -> None:
    if op.name.endswith(".select") and op.operands[0].type == I1:
        sides = zip(machine.sides(op.operands[0]), machine.read(op.operands[1:]))
        machine.values[op.result] = machine.merge(list(sides))
        return
    for result in op.results:
        if result.type == I1:
            flag = _flag(machine, op)
            machine.values[result] = machine.conditions.unknown() if flag is None else flag
        elif pointers := machine.pointers(op.operands):
            is_number = _loses_address(op, len(pointers))
            machine.values[result] = NOWHERE if is_number else machine.somewhere_in(op.operands)
        else:
            machine.values.pop(result, None)


def _loses_address(op: Op, addresses: int) -> bool:
    """Whether it gives a distance, or an address's low bits."""
    match op.name.partition(".")[2]:
        case "subi" | "sub":
            return addresses == 2
        case "andi" | "and":
            return any(0 <= (x.constant or -1) < _PAGE for x in op.operands)
        case name:
            return name in ("remui", "remsi", "remu", "rems", "urem", "srem")


def _flag(machine: Machine, op: Op) -> Condition | None:
    conditions = machine.conditions
    match op.name:
        case "arith.constant" if op.result.constant is not None:
            return ALWAYS if op.result.constant else NEVER
        case "arith.andi":
            return conditions.both(*map(machine.flag, op.operands))
        case "arith.ori":
            return conditions.either(*map(machine.flag, op.operands))
        case "arith.xori":
            return conditions.differ(*map(machine.flag, op.operands))
        case "arith.cmpi":
            flag = _comparison(machine, op)
            return _same_test(machine, op) if flag is None else flag
    return None


def _same_test(machine: Machine, op: Op) -> Condition:
    """Two comparisons of the same numbers agree, however they are spelled."""
    relation, is_swapped, is_negated = _RELATIONS[op.attr("predicate").value]
    left, right = (x if x.constant is None else x.constant for x in op.operands)
    key = (relation, right, left) if is_swapped else (relation, left, right)
    test = machine.memory.tests.setdefault(key, machine.conditions.unknown())
    return machine.conditions.negate(test) if is_negated else test


def _comparison(machine: Machine, op: Op) -> Condition | None:
    conditions, predicate = machine.conditions, op.attr("predicate").value
    left, right = op.operands
    if predicate in (_EQ, _NE):
        if left.type != I1 and not machine.pointer(left):
            return None
        if left.type == I1:
            equal = conditions.negate(conditions.differ(machine.flag(left), machine.flag(right)))
        else:
            one, other = map(machine.pointer, op.operands)
            equal = _compare(machine, one, other, lambda distance: distance == 0)
        return equal if predicate == _EQ else conditions.negate(equal)
    distance, limit = left.op, right.constant
    if predicate == _ULT and distance and distance.name == "arith.subi" and limit is not None:
        address, start = map(machine.pointer, distance.operands)
        return _compare(machine, address, start, lambda x: 0 <= x < limit)
    return None


def _compare(
    machine: Machine, left: Pointer, right: Pointer, test: Callable[[int], bool]
) -> Condition:
    """When the distance of two addresses passes a test, which it fails for different buffers."""
    conditions, memory = machine.conditions, machine.memory
    known = conditions.both(conditions.any(left.values()), conditions.any(right.values()))
    passes, unsure = NEVER, conditions.unless(memory.here, known)
    others = list(memory.targets(right))
    for one, here in memory.targets(left):
        conditions.spend(len(others))
        for other, there in others:
            outcome = _outcome(one, other, test)
            if outcome:
                passes = conditions.either(passes, conditions.both(here, there))
            elif outcome is None:
                unsure = conditions.either(unsure, conditions.both(here, there))
    return conditions.choose(unsure, conditions.unknown(), passes) if unsure else passes


def _outcome(one: Target, other: Target, test: Callable[[int], bool]) -> bool | None:
    """None if it may go either way."""
    (*parts, root), (*other_parts, other_root) = one.buffer.lineage(), other.buffer.lineage()
    if root is not other_root:
        if Kind.FOREIGN in (root.kind, other_root.kind):
            return None
        may_alias = all(x.kind in _CALLERS and not x.in_arena for x in (root, other_root))
        return None if may_alias else False
    if one.shift is None or other.shift is None or root.kind is Kind.GLOBAL:
        return None
    starts = sum(x.start for x in parts) - sum(x.start for x in other_parts)
    return test(starts + one.shift - other.shift)
