"""What the decisions about a function mean to its callers."""

from __future__ import annotations

from collections.abc import Collection
from functools import lru_cache

from bufferize.analysis.decisions import Decisions
from bufferize.analysis.records import AliasClass, Node, Result, TensorSummary
from bufferize.ir.graph import Op
from bufferize.ir.types import Tensor
from bufferize.ops.control import Function

ACCESS = "bufferization.access"
_FRESH = Result()


@lru_cache(maxsize=256)
def _positions(*positions: int) -> frozenset[int]:
    """Most functions have the same few."""
    return frozenset(positions)


def summarise(decisions: Decisions, changes_memory: bool) -> TensorSummary:
    facts, storage_of = decisions.facts, decisions.storage
    reads, writes = [], []
    arguments: dict[Node, int] = {}
    arguments_in: dict[AliasClass, list[int]] = {}
    exchanged = _written_storage(decisions) if facts.exchanges else ()
    for position, arg in enumerate(facts.scope.body.args):
        if type(arg.type) is not Tensor:
            continue
        node = facts.nodes[arg]
        if node.is_read:
            reads.append(position)
        if arg not in decisions.copied_at_definition:
            arguments[node], storage = position, storage_of(node)
            arguments_in.setdefault(storage, []).append(position)
            is_written = (
                storage in exchanged if facts.exchanges else _is_written(storage, decisions)
            )
            if is_written and node.read_only is None:
                writes.append(position)
    escapes: list[int] = []
    read_only = set(map(storage_of, decisions.in_flight.unfinished if decisions.in_flight else ()))
    for storage in read_only:
        escapes += arguments_in.get(storage, ())
    for node in facts.nodes.values():
        if node.read_only is node:
            read_only.add(storage_of(node))
    return TensorSummary(
        _positions(*reads),
        _positions(*writes),
        _results(decisions, arguments, arguments_in, read_only),
        changes_memory,
        _positions(*escapes),
        _promised_arguments(decisions, decisions.promises.made_to) if decisions.promises else (),
    )


def _written_storage(decisions: Decisions) -> set[AliasClass]:
    nodes = decisions.facts.nodes.values()
    return {decisions.storage(node) for node in nodes if node.aliases.root().writes}


def _is_written(argument: AliasClass, decisions: Decisions) -> bool:
    """A write to a buffer that the function has made is none to an argument that it may meet."""
    for write in argument.writes:
        if not (write.node.allocated and decisions.facts.policy.precise_conflicts):
            return True
    return False


def _promised_arguments(
    decisions: Decisions, promised: dict[Node, Op]
) -> tuple[tuple[int, Op], ...]:
    nodes = map(decisions.facts.nodes.get, decisions.facts.scope.body.args)
    return tuple([(k, promised[node]) for k, node in enumerate(nodes) if node in promised])


def _results(
    decisions: Decisions,
    arguments: dict[Node, int],
    arguments_in: dict[AliasClass, list[int]],
    read_only: Collection[AliasClass],
) -> tuple[Result, ...]:
    facts = decisions.facts
    results = [_FRESH] * len(Function.signature(facts.scope).results)
    for count, end in enumerate(facts.models.returns(facts.scope)):
        first_in: dict[AliasClass, int] = {}
        for access in facts.accesses.get(end, ()):
            position, node, result = access.use.index, access.node, _FRESH
            if access.reason is None:
                storage, home = decisions.storage(node), node.home
                first = first_in.setdefault(storage, position)
                is_whole = home in arguments and node.subset.same(home.subset)
                result = Result(
                    _positions(*arguments_in.get(storage, ())),
                    _positions() if first == position else _positions(first),
                    storage in read_only,
                    arguments[home] if is_whole else None,
                )
            results[position] = _join_results(results[position], result) if count else result
    return tuple(results)


def of_nothing(function: Op) -> TensorSummary:
    """As if it did nothing."""
    results = (_FRESH,) * len(Function.signature(function).results)
    return TensorSummary(_positions(), _positions(), results, False)


def of_declaration(function: Op) -> TensorSummary:
    count = len(Function.signature(function).inputs)
    given = Function.annotations(function, "arg_attrs", count)
    access = [str(attrs.get(ACCESS, "read-write")) for attrs in given]
    reads, writes = (
        frozenset([k for k in range(count) if kind in access[k]]) for kind in ("read", "write")
    )
    return of_nothing(function)._replace(reads=reads, writes=writes, changes_memory=True)


def threaded(function: Op, summary: TensorSummary) -> TensorSummary:
    """Guess that each result which may share the buffer of just one argument is that argument."""
    inputs, outputs = Function.signature(function)
    results = list(summary.results)
    for position, (result, type_) in enumerate(zip(results, outputs)):
        if result.equals is None and [inputs[k] for k in result.aliases] == [type_]:
            results[position] = result._replace(equals=min(result.aliases))
    return (
        summary if tuple(results) == summary.results else summary._replace(results=tuple(results))
    )


def join(one: TensorSummary, other: TensorSummary) -> TensorSummary:
    return TensorSummary(
        one.reads | other.reads,
        one.writes | other.writes,
        tuple(map(_join_results, one.results, other.results)),
        one.changes_memory or other.changes_memory,
        one.escapes | other.escapes,
        (*one.promises, *(x for x in other.promises if x[0] not in dict(one.promises))),
    )


def _join_results(one: Result, other: Result) -> Result:
    return Result(
        one.aliases | other.aliases,
        one.siblings | other.siblings,
        one.read_only or other.read_only,
        one.equals if one.equals == other.equals else None,
    )
