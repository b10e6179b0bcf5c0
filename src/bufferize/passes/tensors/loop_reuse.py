"""A loop that writes a new tensor tile by tile takes over an input that it reads tile by tile.

    for %l iter_args(%new = zeros):                  for %l iter_args(%new = %cache):
      %layer = update(%cache[%l])                      %layer = update(%new[%l])
      yield insert_slice %layer into %new[%l]          yield insert_slice %layer into %new[%l]

That is a scan over layers with a stacked cache, and any tiled elementwise op. Each trip has to read
the very tile that it writes, no two tiles may overlap, and the initial value must not show in the
result. The input has to die in the loop.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import Tensor
from bufferize.limits import MAX_CHAIN_LENGTH
from bufferize.ops.control import Loop, SharedOutputs
from bufferize.ops.kinds import SubsetInsertion
from bufferize.ops.tensor import Empty
from bufferize.ops.use import PART, Use, use_at
from bufferize.passes.dead_code import has_tensor_result, remove_unused
from bufferize.passes.tensors.liveness import EMPTY, FREE, NAMED, Content, LivenessEstimate

if TYPE_CHECKING:
    from bufferize.analysis.sizes.function import Sizes


class _Nest(NamedTuple):
    """Loops that only hand a tensor down to one insertion, and its result up again."""

    loops: list[Op]
    carried: Value
    """As the innermost body has it."""
    put: Use
    tile: Slice
    overwrites: list[Use]
    """The ops that have the tile for an unread destination."""


def reuse_in_loops(ops: list[Op], liveness: LivenessEstimate) -> bool:
    """Returns whether the estimate is outdated."""
    reuser = _Reuser(liveness)
    for loop in [op for op in ops if op.regions and op.parent]:
        if isinstance(liveness.models.of(loop), (Loop, SharedOutputs)):
            reuser.attempt(loop)
    remove_unused(reuser.replaced, liveness.models, has_tensor_result)
    return reuser.is_outdated


class _Reuser:
    def __init__(self, liveness: LivenessEstimate) -> None:
        self.liveness = liveness
        self.models = liveness.models
        self.taken: set[Content] = set()
        self.replaced: list[Op] = []
        """What filled the old initial values."""
        self.is_outdated = False
        self._has_named = False
        """Whether a result that the estimate takes for ours may now lie in an argument."""

    @cached_property
    def sizes(self) -> Sizes:
        from bufferize.analysis.sizes.function import Sizes

        return Sizes.of(self.liveness.function, self.models)

    def attempt(self, loop: Op) -> None:
        tiles: dict[Slice, list[Use]] | None = None
        for index, init in enumerate(loop.operands):
            nest = self._nest(loop, index) if self._is_blank(init) else None
            if nest is None:
                continue
            tiles = self._outer_tiles(loop) if tiles is None else tiles
            for source in dict.fromkeys(use.value for use in tiles.get(nest.tile, ())):
                reads = [use for use in tiles[nest.tile] if use.value is source]
                if self._may_take(source, reads, nest, index) and self._tiles(nest, init, source):
                    self._take(source, reads, nest, index)
                    break

    def _is_blank(self, init: Value) -> bool:
        """Whether a loop starts from it only because it has to start from something."""
        maker = init.op
        if type(init.type) is not Tensor or maker is None or init in self.liveness.residence.spaces:
            return False
        model = self.models.of(maker)
        return isinstance(model, Empty) or (len(maker.results) == 1 and model.is_cheap(maker))

    def _nest(self, loop: Op, index: int) -> _Nest | None:
        loops, wanted = list[Op](), None
        while True:
            model, back = self.models.of(loop), index - len(loop.operands)
            if len(loop.results) < -back or wanted not in (None, loop.results[back]):
                return None
            loops.append(loop)
            carried = loop.body.args[back]
            if isinstance(model, Loop) and len(edges := model.edges(loop)) == 1:
                wanted = edges[0].values[back]
                if len(wanted.uses) > 1:
                    return None
            elif not isinstance(model, SharedOutputs) or len(loops) > 1:
                return None
            users = list(carried.uses)
            if (
                wanted is None
                or len(users) != 1
                or not isinstance(self.models.of(users[0][0]), Loop)
            ):
                return self._innermost(loops, carried, wanted)
            loop, index = users[0]

    def _innermost(self, loops: list[Op], carried: Value, yielded: Value | None) -> _Nest | None:
        """Besides the insertion, the tile that it overwrites may serve as a destination."""
        uses = [self.models.use_at(user, index) for user, index in carried.uses]
        puts = [use for use in uses if use and type(self.models.of(use.op)) is SubsetInsertion]
        put = puts[0] if len(puts) == 1 and puts[0].writes else None
        if put is None or put.part is None or list(put.targets) != [yielded] * bool(yielded):
            return None
        overwrites = []
        for use in (use for use in uses if use is not put):
            if use is None or use.relation is not PART or use.part != put.part:
                return None
            for user, index in use.op.result.uses:
                write = self.models.use_at(user, index)
                if write is None or write.reads or not write.writes:
                    return None
                overwrites.append(write)
        return _Nest(loops, carried, put, put.part, overwrites)

    def _outer_tiles(self, loop: Op) -> dict[Slice, list[Use]]:
        """The slices that the loop takes of outer values that it uses in no other way."""
        found: dict[Slice, list[Use]] = {}
        for uses in self._outer_uses(loop).values():
            part = uses[0].part
            is_tile = (
                x.relation is PART and x.part == part and x.value is uses[0].value for x in uses
            )
            if part is not None and all(is_tile):
                found.setdefault(part, []).extend(uses)
        return found

    def _outer_uses(self, loop: Op) -> dict[Content, list[Use]]:
        inner, found = loop.walk(), dict[Content, list[Use]]()
        blocks = {op.block for op in inner}
        for use in (use for op in (loop, *inner) for use in self.liveness.uses.get(op, ())):
            if use.value.block not in blocks and (use.reads or use.targets):
                found.setdefault(self.liveness.content[use.value], []).append(use)
        return found

    def _may_take(self, source: Value, reads: list[Use], nest: _Nest, index: int) -> bool:
        """Whether its buffer is free for that, and no tile will have to be copied for it."""
        liveness, loop = self.liveness, nest.loops[0]
        content = liveness.content[source]
        if source.type != nest.carried.type or content.last != liveness.points.end[loop]:
            return False
        if (
            content in self.taken
            or source in liveness.partial
            or source in liveness.residence.spaces
        ):
            return False
        if any(use.op.parent is not nest.carried.block for use in reads):
            return False
        first, writes = self._first_write(nest.put), nest.overwrites
        if first in reads:  # The program itself names the old tile as the destination.
            return content.kind in (FREE, NAMED) and not writes
        result = loop.results[index - len(loop.operands)]
        is_ours = content.kind is FREE and not self._has_named
        if first is None or not (is_ours or liveness.is_scratch(content, result)):
            return False
        start = liveness.points.start
        write = min([first, *writes], key=lambda use: start[use.op])
        return all(
            start[use.op] < start[write.op]
            or (use.op is write.op and use.elementwise and write.elementwise)
            for use in self._reads_of(content, nest)
        )

    def _reads_of(self, content: Content, nest: _Nest) -> Iterator[Use]:
        for op in nest.loops[-1].walk():
            for use in self.liveness.uses.get(op, ()):
                if use.reads and self.liveness.content[use.value] is content:
                    yield use

    def _hand_over(self, content: Content, nest: _Nest) -> None:
        """In the estimate, the loop reads the content as it starts, and from then on carries it."""
        liveness, start = self.liveness, self.liveness.points.start
        carried, loop = liveness.content[nest.carried], nest.loops[0]
        looks = [start[use.op] for use in self._reads_of(content, nest)]
        carried.reads = sorted({*carried.reads, *looks})
        carried.last, carried.last_look = carried.reads[-1], max([carried.last_look, *looks])
        earlier = [point for point in content.reads if point < start[loop]]
        content.reads, content.last, content.last_look = (
            [*earlier, start[loop]],
            start[loop],
            earlier[-1],
        )
        for view in (result for op in loop.walk() for result in op.results):
            if liveness.content.get(view) is content:
                liveness.content[view] = carried

    def _first_write(self, put: Use) -> Use | None:
        """Where the buffer of the new tile starts: at an unread destination, or as a slice."""
        value = put.op.operands[put.source or 0]
        for _ in range(MAX_CHAIN_LENGTH):
            uses = self.liveness.uses.get(value.op, ()) if value.op else ()
            use = next((use for use in uses if value in use.targets), None)
            if use is None or use.relation is PART or (use.writes and not use.reads):
                return use
            value = use.value
        return None

    def _tiles(self, nest: _Nest, init: Value, source: Value) -> bool:
        from bufferize.analysis.sizes.tilings import Tiling, counters_only, tiling

        assert init.op is not None
        if None in init.shape and not self.sizes.have_one_shape(init, source, init.op):
            return False
        loops, put = nest.loops, nest.put.op
        is_plain = None not in init.shape and self._is_plain(nest)
        function = self.liveness.function
        sizes = counters_only(function, loops, put, self.models) if is_plain else self.sizes
        found = tiling(sizes, loops, nest.tile, init, put)
        is_undefined = self.models.of(init.op).is_undefined(init.op)
        return found is Tiling.EXACT or (found is Tiling.DISJOINT and is_undefined)

    def _is_plain(self, nest: _Nest) -> bool:
        """Whether the loops have constant bounds, and the tile only constants and counters."""
        bodies = {loop.body for loop in nest.loops}
        return all(self.models.of(loop).runs(loop) is not None for loop in nest.loops) and all(
            value.owner in bodies or value.constant is not None for value in nest.tile.operands()
        )

    def _take(self, source: Value, reads: list[Use], nest: _Nest, index: int) -> None:
        liveness, loop = self.liveness, nest.loops[0]
        content, init = liveness.content[source], use_at(liveness.uses[loop], index)
        assert init is not None
        if liveness.content[init.value].kind is not EMPTY:
            self.replaced += filter(None, [init.value.op])
        self.is_outdated |= bool(self.replaced) or content.kind is not FREE
        self._hand_over(content, nest)
        init.redirect(source)
        for use in reads:
            use.redirect(nest.carried)
        self.taken.add(content)
        self._has_named |= content.kind is NAMED and content not in self.liveness.donated
