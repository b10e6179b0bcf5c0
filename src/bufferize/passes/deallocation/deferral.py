"""Frees that have to wait for a holder which outlives the buffer's block.

Where such a buffer would be freed, it is put on a list instead. The list is emptied behind the last
use of the holders, and a callee is given its caller's list. Tasks would race for a list, so each
run of one gets its own, which is an entry of the list outside. Where tasks outlast the function,
a countdown lets the last of them empty the lists.
"""

from __future__ import annotations

from collections.abc import Iterator

from bufferize.analysis.buffers.escapes import Deferral, Escapes
from bufferize.analysis.callgraph import CallGraph
from bufferize.ir import layouts
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import MemRef
from bufferize.ops import free_list
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.memref import Allocation, same_kind
from bufferize.ops.state import State
from bufferize.passes.buffers.interfaces import add_arguments, pass_arguments

_PLACEHOLDER = "bufferize.deferred_free"
"""Our own op. A walk may be undone, so the lists are made only when all walks are over."""


class Deferred(Allocation):
    """Stands for the kind of a buffer where that is freed."""

    def __init__(self, kind: Allocation, deferral: Deferral) -> None:
        self.kind = kind
        self.deferral = deferral

    def free(self, builder: BufferBuilder, buffer: Value) -> None:
        builder.op(_PLACEHOLDER, (buffer,)).note = self


def build_lists(escapes: dict[Op, Escapes], graph: CallGraph, state: State) -> None:
    """`escapes` has the functions in which frees may have been deferred, callees first."""
    lists = _Lists(escapes, graph, state)
    for group in graph.bottom_up():
        graph.settle([function for function in group if function in escapes], lists.find_arguments)
    for function in escapes:
        lists.build(function)


def _entry_type(buffer: Value) -> MemRef:
    """Buffers of all shapes share a list, as views of rank 0."""
    type_ = buffer.memref
    return type_._replace(shape=(), layout=None) if layouts.has_strides(type_) else type_


class _Lists:
    """There is one for each place at which frees are due, and for each type of entry."""

    def __init__(self, escapes: dict[Op, Escapes], graph: CallGraph, state: State) -> None:
        self._escapes = escapes
        self._graph = graph
        self._state = state
        self._arguments: dict[Op, dict[MemRef, Value]] = {function: {} for function in escapes}
        self._kinds: dict[MemRef, Allocation | None] = {}
        self._local: dict[tuple[Deferral, MemRef], Value] = {}
        self._counted: list[tuple[Value, Allocation]] = []
        """Of the function that is being built, with the kinds of their entries."""
        for function in escapes:
            for op in function.walk():
                if isinstance(op.note, Deferred):
                    entry = _entry_type(op.operands[0])
                    self._kinds[entry] = same_kind(self._kinds.get(entry), op.note.kind, op)

    def _needs(self, function: Op) -> Iterator[tuple[Op, MemRef, Deferral | None]]:
        """The ops that need a list, in order. With no deferral, the program frees the entries."""
        escapes = self._escapes[function]
        for op in function.walk():
            if isinstance(op.note, Deferred):
                yield op, _entry_type(op.operands[0]), op.note.deferral
            elif op in self._graph.callee:
                temporaries = escapes.temporaries.get(op)
                deferral = (
                    escapes.deferred.get(temporaries) if temporaries else Deferral(op.block, op)
                )
                for entry in list(self._arguments.get(self._graph.callee[op], ())):
                    yield op, entry, deferral

    def find_arguments(self, function: Op) -> bool:
        """Returns whether it needs more lists from its callers than was known."""
        arguments = self._arguments[function]
        count = len(arguments)
        for _, entry, deferral in self._needs(function):
            for task in deferral.tasks if deferral else ():
                entry = self._nested(entry, task)
            if deferral and deferral.home is None and entry not in arguments:
                arguments[entry] = Value(free_list.type_for(entry), function.body)
        return len(arguments) > count

    def build(self, function: Op) -> None:
        arguments = self._arguments[function]
        add_arguments(function, [(value, {}) for value in arguments.values()])
        for op, entry, deferral in list(self._needs(function)):
            if deferral is None:
                list_ = free_list.create(self._state.ahead_of(op), entry)
                free_list.destroy(self._state.behind(op), list_, None)
            else:
                list_ = self._list_for(op, entry, deferral, arguments)
            if isinstance(op.note, Deferred):
                at, buffer = self._state.ahead_of(op), op.operands[0]
                view = buffer if buffer.type == entry else at.reinterpret(buffer, 0, (), (), True)
                free_list.append(at, list_, view)
                op.erase()
            else:
                pass_arguments(op, [list_])
        if self._counted:
            self._count_down(function)

    def _count_down(self, function: Op) -> None:
        from bufferize.ops.countdown import Countdown

        state, lists = self._state, self._counted

        def destroy(at: BufferBuilder) -> None:
            for list_, kind in lists:
                free_list.destroy(at, list_, kind)

        countdown = Countdown(self._at_entry(function), destroy)
        for token in self._escapes[function].counted_tokens:
            countdown.retain_until(token)
        for at in _places(function.body, None, state):
            countdown.release(at)
        lists.clear()

    def _at_entry(self, function: Op) -> BufferBuilder:
        return self._state.ahead_of(function.body.first or function.body.terminator)

    def _kind(self, entry: MemRef, user: Op) -> Allocation:
        return self._kinds.get(entry) or self._state.kind_of(entry, user)

    def _nested(self, entry: MemRef, task: Op) -> MemRef:
        """The type of a task's list, which is itself an entry."""
        outer, kind = free_list.type_for(entry), free_list.ListAllocation(self._kind(entry, task))
        self._kinds[outer] = same_kind(self._kinds.get(outer), kind, task)
        return outer

    def _list_for(
        self, user: Op, entry: MemRef, deferral: Deferral, arguments: dict[MemRef, Value]
    ) -> Value:
        home, until, tasks, is_counted = deferral
        if (deferral, entry) in self._local:
            return self._local[deferral, entry]
        if tasks:
            further = deferral._replace(tasks=tasks[1:])
            outer = self._list_for(tasks[0], self._nested(entry, tasks[0]), further, arguments)
            list_ = free_list.create(at := self._state.ahead_of(tasks[0]), entry)
            free_list.append(at, outer, list_)
        elif home is None:
            return arguments[entry]
        elif is_counted:
            list_ = free_list.create(self._at_entry(home.owner), entry)
            self._counted.append((list_, self._kind(entry, user)))
        else:
            while user.block.region is not home.region:
                user = user.block.owner
            first = user if user.block is home else home.terminator
            list_ = free_list.create(self._state.ahead_of(first), entry)
            for at in _places(home, until, self._state):
                free_list.destroy(at, list_, self._kind(entry, user))
        self._local[deferral, entry] = list_
        return list_


def _places(home: Block, until: Op | None, state: State) -> list[BufferBuilder]:
    if until is not None and until.next is not None:
        return [state.behind(until)]
    ends = [block.terminator for block in home.region]
    return [state.ahead_of(end) for end in ends if not end.successors]
