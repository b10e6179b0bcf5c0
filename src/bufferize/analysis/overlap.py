"""Which memrefs of a function may overlap, in terms that make each question one look-up.

Aliases form a group. Besides, arguments and globals may overlap each other, and a *wild* memref,
such as one that is loaded or that a call returns, may be any that is *exposed*: within reach of a
pointer, of other memory or of other functions.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from bufferize.analysis.buffers.aliases import Aliases
from bufferize.analysis.buffers.holders import Holders
from bufferize.analysis.buffers.ports import Ports
from bufferize.analysis.buffers.program import Program
from bufferize.analysis.buffers.work import Completion
from bufferize.ir.attributes import UNIT, Symbol
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.partition import Partition
from bufferize.ir.symbols import SymbolTables
from bufferize.ir.types import MemRef


class Group:
    """Memrefs that may be each other."""

    def __init__(self) -> None:
        self.has_argument = self.has_global = self.is_exposed = self.is_wild = False
        self.is_passed_on = False
        """Whether one of them is yielded, returned or given to another block."""
        self.stack_frames: set[Block] = set()
        """The entries of the regions that make one of them on the stack."""


class Overlap:
    def __init__(self, scope: Op, program: Program, symbols: SymbolTables) -> None:
        self._aliases = aliases = Aliases(scope, program.models, program.summary)
        self._symbols = symbols
        self._has_holders = program.has_holders
        self._partition: Partition[Value] = Partition()
        self._groups: dict[Value, Group] = {}
        self.finished_at: dict[Op, list[Op]] = defaultdict(list)
        """For an op that waits, the ops whose work may go on until then."""
        self.unfinished: list[Op] = []
        """The ops whose work may go on until any wait."""
        made = [x for op in aliases.ops for x in _defined_by(op)] + scope.body.args
        bases = [x for x in made if type(x.type) is MemRef and aliases.base(x) is x]
        for base in bases:
            for source in aliases.sources.get(base, ()):
                if type(source.type) is MemRef:
                    self._partition.join(base, source)
        for base in bases:
            self._describe(base, self.group(base))
        ends = [op for op in aliases.ops if op.next is None]
        for value in (x for end in ends for x in end.operands if type(x.type) is MemRef):
            self.group(value).is_passed_on = True
        if program.has_holders:
            self._follow_holders(Holders(aliases))

    def group(self, buffer: Value) -> Group:
        root = self._partition.find(self._aliases.base(buffer))
        return self._groups.get(root) or self._groups.setdefault(root, Group())

    @cached_property
    def leaving(self) -> set[Group]:
        """Those that a caller can reach once the function has returned, by any way."""
        nodes = self._aliases.returned_bases()
        if self._has_holders:
            holders = Holders(self._aliases)
            ports = Ports(holders, Completion(holders, Numbering(self._aliases.function)))
            holders.finish()
            outgoing = [node for held in ports.outgoing.values() for node in held]
            nodes += holders.held_by(outgoing + holders.lost)
        return {self.group(node) for node in nodes if type(node.type) is MemRef}

    def _describe(self, base: Value, group: Group) -> None:
        aliases, maker = self._aliases, base.op
        sources = aliases.sources.get(base, ())
        if base in aliases.allocations:
            if not aliases.allocations[base].on_heap:
                group.stack_frames.add(base.block.region[0])
        elif base.block is aliases.function.body and maker is None:
            group.has_argument = True
        elif maker is not None and not maker.operands and maker not in aliases.makers:
            group.has_global |= not self._is_constant(maker)
        elif not sources or aliases.is_foreign(base) or any(map(_is_no_memref, sources)):
            group.is_wild = True

    def _is_constant(self, reference: Op) -> bool:
        name = reference.attr("name")
        symbol = self._symbols.lookup(reference, name.name) if isinstance(name, Symbol) else None
        return symbol is not None and symbol.attr("constant") == UNIT

    def _follow_holders(self, holders: Holders) -> None:
        held = [node for nodes in holders.holds.values() for node in nodes]
        for node in (*held, *holders.pinned, *holders.lost):
            if type(node.type) is MemRef:
                self.group(node).is_exposed = True
        if holders.work:
            self._find_waits(holders)

    def _find_waits(self, holders: Holders) -> None:
        aliases = self._aliases
        completion = Completion(holders, Numbering(aliases.function))
        open_work = {work.node: work.op for work in holders.work}
        for node, wait in completion.waits.items():
            for work in filter(open_work.__contains__, holders.holds[node]):
                self.finished_at[wait].append(open_work.pop(work))
        self.unfinished = list(open_work.values())


def _defined_by(op: Op) -> Iterator[Value]:
    yield from op.results
    for block in op.blocks():
        yield from block.args


def _is_no_memref(value: Value) -> bool:
    return type(value.type) is not MemRef
