"""For each read, the program points at which a write to its buffer would change what it sees."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.analysis.facts import Facts
from bufferize.analysis.records import CARRIED, READ, Access, Node, Range
from bufferize.ir.graph import Block


def propagate_reads(facts: Facts) -> None:
    """A view, or the start of a loop, reads its operand if what comes of it is read."""
    pending = [x.node for accesses in facts.accesses.values() for x in accesses if x.reads]
    feeds = facts.feeds
    while pending:
        node = pending.pop()
        if node.is_read:
            continue
        node.is_read = True
        for access in node.inputs:
            if not access.writes:
                access.reads = True
                pending.append(access.node)
        if node in feeds:
            for access in feeds[node]:
                access.reads = True
                pending.append(access.node)


class Ranges:
    def __init__(self, facts: Facts) -> None:
        self.facts = facts
        self._covered: dict[Node, set[Block]] = {}

    def of(self, read: Access, writes: Sequence[Access], op_writes: bool) -> list[Range]:
        """`writes`: the op's last two. `op_writes`: it also writes memory in some other way."""
        definition = read.node.definition
        if definition is None:
            return []
        op = read.op
        # A loop reads its initial value as it starts; from then on, its `span` protects that.
        last = op.end if op.regions and read.span is None else op.start + op_writes
        if last == op.start:
            for write in writes:
                if write is not read:
                    last = write.point
        block = op.parent
        home = definition.value.block if definition.point else self.facts.scope.body
        if block is home:
            return [(definition.point, last, read, READ)]
        return self._across_blocks(read, definition, home, last)

    def _across_blocks(self, read: Access, definition: Node, home: Block, last: int) -> list[Range]:
        facts, block = self.facts, read.op.block
        found: list[Range] = []
        nest = []
        while block.region is not home.region and block.owner is not facts.scope:
            nest.append(block)
            block = block.owner.block
        for depth in reversed(range(len(nest))):
            owner = nest[depth].owner
            if facts.model[owner].repeats:
                found.append((owner.start + 2, owner.end, read, CARRIED))
                nest, last = nest[depth + 1 :], owner.start + 1
                break
        for inner in nest:
            # The op's other regions do not run on the way to this one.
            found += self._back_to(
                inner.region[0], facts.spans[inner.region[0]][0], inner, last, read
            )
            last = inner.owner.start + 1
        return found + self._back_to(home, definition.point, block, last, read)

    def _back_to(
        self, home: Block, first: int, block: Block, last: int, read: Access
    ) -> list[Range]:
        """All paths from point `first` of `home` to point `last` of `block`."""
        if block is home:
            return [(first, last, read, READ)]
        facts = self.facts
        # Without a part to ignore, one read of a value protects a block as well as another.
        covered = set() if read.ignores else self._covered.setdefault(read.node, set())
        found = [(facts.spans[block][0], last, read, READ)]
        pending = list(facts.predecessors.get(block, ()))
        while pending:
            earlier = pending.pop()
            if earlier in covered:
                continue
            covered.add(earlier)
            start, end = facts.spans[earlier]
            if earlier is home:
                found.append((first, end, read, READ))
            else:
                found.append((start, end, read, CARRIED if earlier in facts.cyclic else READ))
                pending += facts.predecessors[earlier]
        return found
