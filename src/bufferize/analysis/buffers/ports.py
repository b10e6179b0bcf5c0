"""The nodes of a function's holder graph that its callers can name, and the edges between them."""

from __future__ import annotations

from collections.abc import Callable, Container

from bufferize.analysis.buffers.holders import Holders
from bufferize.analysis.buffers.summaries import BufferSummary, Port, Role
from bufferize.analysis.buffers.work import Completion
from bufferize.ir import order
from bufferize.ir.graph import Value
from bufferize.limits import MAX_LOAD_DEPTH


class Ports:
    """Make them before the graph is finished, since they ask for what is stored and loaded."""

    def __init__(self, holders: Holders, completion: Completion) -> None:
        self._holders, self._completion = holders, completion
        self.incoming: dict[Value, Port] = {}
        self.outgoing: dict[Port, list[Value]] = {}
        """The nodes that may be in use after the function has returned."""
        for end in holders.aliases.exits:
            for position, value in enumerate(end.operands):
                for node in holders.nodes([value]):
                    self._add_outgoing(Port(Role.RESULT, position), node)
                    self._add_outgoing(Port(Role.RESULT, position, 1), holders.contents(node))
        for arg in holders.nodes(holders.aliases.function.body.args):
            for loads in range(MAX_LOAD_DEPTH + 1):
                port = Port(Role.ARGUMENT, arg.position, loads)
                self.incoming[holders.contents(arg, loads)] = port
            self._add_outgoing(Port(Role.STORED, arg.position), holders.stored(arg))
        for port, works in completion.left.items():
            self.outgoing[port] = [work.node for work in works]

    def _add_outgoing(self, port: Port, node: Value) -> None:
        self.outgoing.setdefault(port, []).append(node)

    def holding_results(self, given_away: Container[Value]) -> set[tuple[Port, Port]]:
        """The edges to the results that may be one of these buffers, from what else holds those."""
        holders, results = self._holders, dict[Value, list[Port]]()
        returns = holders.aliases.returns
        for position in range(len(returns[0].operands) if returns else 0):
            for base in filter(given_away.__contains__, holders.aliases.returned(position)):
                results.setdefault(base, []).append(Port(Role.RESULT, position))
        return {
            (port, result)
            for port, nodes in (self.outgoing.items() if results else ())
            for node in holders.held_by(nodes)
            for result in results.get(node, ())
            if result != port._replace(loads=0)
        }

    def summarise(
        self, lost: list[Value], is_left: Callable[[Value], bool], needs_list: set[Value]
    ) -> BufferSummary:
        """`is_left` tells the buffers whose free is left to the callers.

        What holds any of `needs_list` also keeps the callers' list of those buffers in use.
        """
        holders, aliases = self._holders, self._holders.aliases
        held = {port: holders.held_by(nodes) for port, nodes in self.outgoing.items()}
        guessing = [x for x, nodes in held.items() if not holders.guesses.isdisjoint(nodes)]
        # What lies in a buffer that only a guess holds must stay behind that guess.
        left = [node for nodes in held.values() for node in nodes if is_left(node)]
        guessed = holders.guessed_in(x for port in guessing for x in held[port])
        guess = Port(Role.GUESSED, int(not holders.likely.isdisjoint(guessed)))
        held[guess] = guessed
        held[Port(Role.TEMPORARIES, 0, 1)] = holders.held_by(holders.stored_in(left))
        edges = {
            (x, Port(Role.TEMPORARIES))
            for x, nodes in held.items()
            if any(map(is_left, nodes)) or not needs_list.isdisjoint(nodes)
        }
        edges.update((port, guess) for port in guessing)
        held[Port(Role.LOST)] = lost
        held[Port(Role.PINNED)] = order.post_order(holders.pinned, holders.kept_alive)
        held[Port(Role.UNFINISHED)] = holders.held_by(x.node for x in self._completion.abandoned)
        unsure = [work.node for work in self._completion.unsure]
        held[Port(Role.DOUBTFUL)] = holders.held_by(unsure + holders.doubted)
        for port, nodes in held.items():
            edges.update((port, self.incoming[node]) for node in nodes if node in self.incoming)
        work = {work.node for work in holders.work}
        results = {int(x.which): x for x in self.outgoing if x.role is Role.RESULT and not x.loads}
        return BufferSummary(
            holds=frozenset(edges),
            awaited=self._completion.awaited_arguments(),
            relayed=self._completion.relayed_arguments(),
            tokens=frozenset(k for k, port in results.items() if not work.isdisjoint(held[port])),
            held_results=frozenset(
                k
                for k, port in results.items()
                if any(map(is_left, aliases.origins(self.outgoing[port])))
            ),
            shifted=frozenset(
                k
                for end in aliases.returns
                for k, value in enumerate(end.operands)
                if holders.is_shifted(value)
            ),
        )
