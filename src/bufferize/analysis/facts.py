"""Every tensor value of a function, and every use of one. `scan` fills these tables.

Nothing recorded here depends on what is later decided to work in place.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from bufferize.analysis import loop_groups
from bufferize.analysis.records import (
    Access,
    LoopSlot,
    Node,
    TensorSummary,
)
from bufferize.ir import order
from bufferize.ir.dominance import Tree
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.slices import Subset, Subsets
from bufferize.ir.symbols import is_table
from bufferize.ops.control import Function, RegionEdge
from bufferize.ops.model import OpModel
from bufferize.ops.policy import Policy
from bufferize.ops.registry import Models
from bufferize.ops.use import Use

_WIDTH = 3
"""An op reads at its first point, writes at the next, and has its results at the third."""


class Facts:
    """The facts of one scope: a function, or all that a module holds outside its functions."""

    def __init__(
        self,
        scope: Op,
        models: Models,
        summary_of: Callable[[Op], TensorSummary | None],
        policy: Policy,
    ) -> None:
        self.scope = scope
        self.models = models
        self.policy = policy
        self.nodes: dict[Value, Node] = {}
        """Each after the values that it is made from, but for those that come round a loop."""
        self.accesses: dict[Op, list[Access]] = {}
        """For each op that touches a tensor. An op comes after those that it holds."""
        self.model: dict[Op, OpModel] = {}
        """For the same ops."""
        self.edges: dict[Op, list[RegionEdge]] = {}
        self.slots: dict[Op, list[LoopSlot]] = {}
        self.cyclic: dict[Block, None] = {}
        self.trees: dict[Block, Tree] = {}
        """For the entry of each region with several blocks. Points follow the tree's order."""
        self.feeds: dict[Node, list[Access]] = {}
        """Loop operands that are read if this value is."""
        self.exchanges: list[tuple[list[Access], list[Node]]] = []
        """Initial values whose buffers a loop may hand to any of these results."""
        self.loop: Op | None = None
        """The innermost sequential loop around the op that the scan is at."""
        self.repetition = 0
        """Where the innermost region or block that may run again starts."""
        self.launched: list[tuple[Access, Op]] = []
        """Uses that may go on after an op has run, each with that op."""
        self.lent: list[tuple[Access, Value]] = []
        """Uses that give the program their buffer, each with that memref."""
        self.overlapping: dict[Op, None] = {}
        """Loops in which a read may go on into later iterations."""
        self.promises: list[tuple[Access, Op]] = []
        """Uses in whose very buffer an op promises to work, which may be one of a callee."""
        self._fence = 0
        """Where the innermost region starts whose runs may overlap in time."""
        self._launch: Op | None = None
        """The innermost op whose region may go on after it."""
        self.points = Numbering(scope, self._width, self._arrange, entry=1, plain_width=_WIDTH)
        self.summary_of = summary_of
        self.subsets = Subsets()

    def all_accesses(self) -> Iterator[Access]:
        return chain.from_iterable(self.accesses.values())

    def node(self, value: Value) -> Node:
        node = self.nodes.get(value)
        if node is None:  # It comes from outside the scope.
            node = self.new_node(value, self.scope.body, 0)
            node.read_only, node.external, node.loop = node, True, None
        return node

    def new_node(
        self, value: Value, block: Block, point: int, subset: Subset | None = None
    ) -> Node:
        node = Node(value, block, point, subset or Subsets.root(value), self.loop)
        self.nodes[value] = node
        return node

    def access(self, use: Use) -> Access:
        node = self.nodes.get(use.value) or self.node(use.value)
        access = Access(use, node, self.points.start[use.op], self._fence)
        if self._launch is not None:
            self.launched.append((access, self._launch))
        return access

    def link(self, access: Access, targets: Sequence[Node]) -> None:
        """The targets share one buffer, whether or not that is the operand's."""
        access.targets = targets
        for target in targets:
            target.add_input(access)
            if target is not targets[0]:
                targets[0].aliases.root().merge(target.aliases.root())
        if not access.writes:
            access.node.add_view(access)
        if targets and targets[0].loop is not None:
            loop_groups.link(access)

    def dismantle(self) -> None:
        """Cut the cycles among the records, which frees them without the garbage collector."""
        for node in self.nodes.values():
            del node.definition, node.content, node.home, node.read_only
            del node.inputs, node.views, node.aliases, node.slot
        for op, accesses in self.accesses.items():
            for access in accesses:
                access.span = None
            if op.parent is None:  # The rewrite has erased it.
                op.results.clear()

    def _width(self, op: Op) -> int:
        return 0 if self._is_scope(op) else _WIDTH

    def _is_scope(self, op: Op) -> bool:
        return is_table(op) or isinstance(self.models.unrestricted(op), Function)

    def _arrange(self, region: list[Block]) -> list[Block]:
        if len(region) <= 1:
            return region
        if region[0] not in self.trees:
            self.trees[region[0]] = Tree.of(region)
            self.cyclic |= dict.fromkeys(order.in_cycles(self.trees[region[0]].blocks))
        return self.trees[region[0]].blocks
