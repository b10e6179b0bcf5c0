"""The buffers that may outlive their function only in tasks, of which the last can free them."""

from __future__ import annotations

from collections.abc import Iterable

from bufferize.analysis.buffers.aliases import is_tracked
from bufferize.analysis.buffers.holders import Holders
from bufferize.analysis.buffers.work import Completion
from bufferize.ir import order
from bufferize.ir.graph import Block, Op, Value
from bufferize.ops.control import Call
from bufferize.ops.countdown import can_follow
from bufferize.ops.model import ASYNCHRONOUS


class LastUsers:
    """`outgoing` are the nodes that may be in use after the function has returned."""

    def __init__(
        self, holders: Holders, completion: Completion, outgoing: list[Value], is_internal: bool
    ) -> None:
        self._holders, self._aliases = holders, holders.aliases
        self._followed: set[Op] = set()
        self.tokens: dict[Value, None] = {}
        """Those of the function's tasks, and of the calls that may have started any."""
        self.buffers: set[Value] = set()
        self._find_tokens()
        if not self.tokens:
            return
        works = {x.node for x in holders.work if x.op in self._followed and x.tokens_to_follow()}
        held = [x.node for x in completion.unsure if x.node in works]
        # Callers in sight free more cheaply, where they are sure to get a token to wait for.
        held += () if is_internal else outgoing
        wanted = self._with_aliases(holders.held_by(held))
        kept = holders.held_by(outgoing + holders.doubted, works.union(self.tokens))
        kept += holders.guessed_in(kept) if is_internal else ()
        kept += (base for base in wanted if not self._can_add_to_a_list(base.block))
        self.buffers = wanted - self._with_aliases(kept + self._aliases.returned_bases())

    def _find_tokens(self) -> None:
        starts = {work.op for work in self._holders.work}
        for op in self._aliases.ops:
            if not (tokens := list(filter(can_follow, op.results))):
                continue
            may_start = op in starts or isinstance(self._aliases.models.unrestricted(op), Call)
            if may_start and self._followed.issuperset(self._tasks_around(op.block)):
                self._followed.add(op)
                self.tokens |= dict.fromkeys(tokens)

    def _can_add_to_a_list(self, block: Block) -> bool:
        """Without a race, and before the last task is over."""
        return self._followed.issuperset(x.owner for x in self._threads_around(block))

    def _tasks_around(self, block: Block) -> list[Op]:
        threads = self._threads_around(block)
        return [x.owner for x in threads if self._aliases.kind_of(x) is ASYNCHRONOUS]

    def _threads_around(self, block: Block) -> list[Block]:
        found, aliases = [], self._aliases
        while block in aliases.tree.number and block.owner is not aliases.function:
            if aliases.kind_of(block).overlaps:
                found.append(block)
            block = block.owner.block
        return found

    def _with_aliases(self, nodes: Iterable[Value]) -> set[Value]:
        bases = [x for x in nodes if is_tracked(x) or x in self._holders.temporaries]
        return set(order.post_order(bases, self._aliases.sharing_its_fate))
