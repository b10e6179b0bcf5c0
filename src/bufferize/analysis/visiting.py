"""The order of the decisions. It is greedy: what comes first is likelier to be in place."""

from __future__ import annotations

from bufferize.analysis.facts import Facts
from bufferize.analysis.records import Access
from bufferize.ir.graph import Op
from bufferize.ops.options import Heuristic, Options

_BOTTOM_UP = Heuristic.BOTTOM_UP


def visiting_order(facts: Facts, options: Options) -> list[Access]:
    """The accesses that there is something to decide about."""
    fixed: list[Access] = []
    promised: list[Access] = []
    costly: list[Access] = []
    cheap: list[Access] = []
    for op in _ops(facts, options):
        for access in facts.accesses[op]:
            if not (access.targets or access.writes or access.span):
                continue
            if access.use.must_be_in_place:
                (promised if access.writes and access.targets else fixed).append(access)
            elif facts.policy.copies_decide_first and not (access.reads and access.node.definition):
                # Refusing these takes a buffer but no copy, so they yield to all others.
                cheap.append(access)
            else:
                costly.append(access)
    return fixed + promised + costly + cheap


def _ops(facts: Facts, options: Options) -> list[Op]:
    ops = list(facts.accesses)
    if options.heuristic is _BOTTOM_UP and not options.fuzzer_seed:
        ops.reverse()
    elif options.heuristic is Heuristic.FUZZER or options.fuzzer_seed:
        from random import Random

        Random(options.fuzzer_seed).shuffle(ops)
    elif options.heuristic is Heuristic.FROM_TERMINATORS:
        ops = list(dict.fromkeys([*_from_terminators(facts), *reversed(ops)]))
    return ops


def _from_terminators(facts: Facts) -> dict[Op, None]:
    """The ops that lead to a terminator's operands, followed back within its region."""
    found: dict[Op, None] = {}
    for op, accesses in facts.accesses.items():
        if op.next is not None or op.results:
            continue
        found[op] = None
        pending = [access.node for access in accesses]
        while pending:
            node = pending.pop()
            maker = node.value.op
            if maker and maker.block.region is op.block.region and maker not in found:
                found[maker] = None
                pending += [access.node for access in node.inputs]
    return found
