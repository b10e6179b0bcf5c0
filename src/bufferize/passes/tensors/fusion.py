"""An elementwise temporary that one `linalg.generic` reads, once per element, is never stored.

The body that computes it moves to the top of the reader's body. Each element gets the same
operations in the same order, so results keep their bits. Ops are left alone where a later pass
could round differently once the two bodies are one, and where attributes would be lost.

A temporary that is a step or two from a tensor which is kept anyway may go into two readers.
"""

from __future__ import annotations

from collections.abc import Container
from functools import lru_cache
from typing import TypeAlias

from bufferize.cost.estimates import Estimates
from bufferize.ir.affine import COMPUTED, ZERO, AffineMap
from bufferize.ir.attributes import segments
from bufferize.ir.bodies import PRODUCED, Splice
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Attribute, Tensor
from bufferize.limits import MAX_FUSION_DISTANCE
from bufferize.ops import arith, linalg
from bufferize.ops.control import Exit
from bufferize.ops.kinds import DestinationStyle
from bufferize.ops.registry import Models
from bufferize.passes.tensors import strides
from bufferize.tuning import FUSED_BODY_OPS, FUSED_OPERANDS, FUSION_SLACK_DIVISOR, REPEATED_STEPS

_Input: TypeAlias = tuple[bool, bool, int]
"""Whether it is updated, whether it is a slice, and the bytes that it keeps alive."""


def fuse_elementwise(ops: list[Op], models: Models, estimates: Estimates) -> None:
    generics = dict.fromkeys(
        [op for op in ops if op.sealed and isinstance(models.of(op), linalg.Generic)]
    )
    fuser = _Fuser(models, generics, estimates)
    for op in generics:
        for value in dict.fromkeys(op.operands[: -len(op.results)]) if op.parent else ():
            if (producer := value.op) in generics:
                fuser.attempt(producer, op)


class _Fuser:
    def __init__(self, models: Models, generics: Container[Op], estimates: Estimates) -> None:
        self._bytes = estimates.bytes
        self.models = models
        self._generics = generics
        self._sizes: dict[Op, int] = {}
        self._inputs: dict[Value, _Input] = {}

    def attempt(self, producer: Op, reader: Op) -> None:
        if len(producer.results) != 1 or producer.parent is not reader.parent:
            return
        if len(uses := producer.results[0].uses) > 3:
            return
        readers = list(dict(uses.keys())) if len(uses) > 1 else [reader]
        if len(readers) == 1:
            maps = self._maps_in_reader(producer, reader)
            if maps is not None and self._saves_memory(producer, reader):
                self._fuse(producer, {reader: maps})
        elif len(readers) == 2 and self._is_worth_repeating(producer, readers):
            found = {x: maps for x in readers if (maps := self._maps_in_reader(producer, x))}
            if len(found) == 2:
                self._fuse(producer, found)

    def _fuse(self, producer: Op, readers: dict[Op, list[AffineMap]]) -> None:
        size = self._size(producer)
        for reader in readers:
            if not size or not 0 < self._size(reader) <= FUSED_BODY_OPS - size:
                return
        for part in producer.sealed.parts() if producer.sealed and len(readers) > 1 else ():
            part.is_repeated = True
        for reader, maps in readers.items():
            _splice(producer, reader, maps)
            self._sizes[reader] += size
        producer.discard()

    def _is_worth_repeating(self, producer: Op, readers: list[Op]) -> bool:
        """Whether it is a step or two from one tensor, which is kept for others anyway."""
        body, models = producer.sealed, self.models
        for reader in readers:
            if reader not in self._generics or reader.parent is not producer.parent:
                return False
        large = {
            value
            for value in producer.operands[:-1]
            if value.type == producer.result.type
            and not (value.op and models.of(value.op).is_cheap(value.op))
        }
        if body is None or body.forwards is not None or len(large) != 1:
            return False
        (source,) = large
        is_kept = any(user is not producer for user, _ in source.uses)
        if not is_kept or source.op is None or models.of(source.op).rearranges(source.op):
            return False
        steps = self._size(producer) - len(body.parts())  # Less the yields.
        is_cheap = 0 < steps <= REPEATED_STEPS and arith.are_all_cheap(body, producer.source)
        return is_cheap and not any(strides.is_updated(x, models) for x in producer.operands[:-1])

    def _maps_in_reader(self, producer: Op, reader: Op) -> list[AffineMap] | None:
        """How the reader would index the producer's inputs, if it can."""
        value, first_out = producer.results[0], len(reader.operands) - len(reader.results)
        if len(producer.operands) + len(reader.operands) > FUSED_OPERANDS + 2:
            return None
        theirs: tuple[AffineMap, ...] = reader.attr("indexing_maps")
        read = None
        for user, index in value.uses:
            if user is not reader:
                continue
            if index >= first_out:
                if self.models.uses(reader)[index - len(reader.operands)].reads:
                    return None
            elif index < 0 or (read is not None and read is not theirs[index]):
                return None
            else:
                read = theirs[index]
        if read is None or (composed := _compose(read, producer.attr("indexing_maps"))) is None:
            return None
        (maps, keeps_loops), body = composed, producer.sealed
        if body is None or body.used[-1] or (body.indexed and not keeps_loops):
            return None
        if not read.is_permutation and not _reads_once(reader, theirs, read):
            return None
        # Each loop needs an operand that gives its bound. Mostly the last output gives them all.
        if theirs[-1].is_permutation:
            return maps
        others = [x for k, x in enumerate(theirs) if reader.operands[k] is not value]
        bounded = {dim for x in (*maps, *others) for dim in x.results}
        return maps if bounded.issuperset(range(read.dims)) else None

    def _saves_memory(self, producer: Op, reader: Op) -> bool:
        """The producer's inputs then live until the reader, in place of the temporary."""
        inputs, held, has_slice = set(producer.operands[:-1]), 0, False
        for value in inputs:
            is_updated, is_slice, size = self._inputs.get(value) or self._look_at(value)
            if is_updated:
                return False
            held, has_slice = held + size, has_slice or is_slice
        if has_slice and self._has_a_target(reader):
            return False  # A stencil could no longer be built where it goes.
        size = self._bytes(producer.results[0])
        if held <= size + size // FUSION_SLACK_DIVISOR:
            return True
        has_room = any(x.type == reader.results[0].type for x in inputs)
        is_no_larger = has_room or size >= self._bytes(reader.results[0])
        return is_no_larger and self._are_adjacent(producer, reader)

    def _look_at(self, value: Value) -> _Input:
        """A fused op has the inputs of its parts, so each comes up again and again."""
        if type(value.type) is not Tensor:
            return False, False, 0
        origin, is_slice = value, False
        for _ in range(MAX_FUSION_DISTANCE):
            use = strides.view_behind(origin, self.models)
            if use is None:
                break
            origin, is_slice = use.value, is_slice or use.part is not None
        size = self._bytes(origin) if origin.op and origin.op.operands else 0
        found = self._inputs[value] = strides.is_updated(value, self.models), is_slice, size
        return found

    def _has_a_target(self, reader: Op) -> bool:
        """Whether a result is yielded or inserted, and so has a place to be computed in."""
        users = [user for result in reader.results for user, _ in result.uses if not user.sealed]
        return any(
            isinstance(self.models.of(user), Exit)
            or any(use.source is not None for use in self.models.uses(user))
            for user in users[:MAX_FUSION_DISTANCE]
        )

    def _are_adjacent(self, producer: Op, reader: Op) -> bool:
        op = producer.next
        for _ in range(MAX_FUSION_DISTANCE):
            if op is None or op is reader or op.regions or self._computes(op):
                break
            op = op.next
        return op is reader

    def _computes(self, op: Op) -> bool:
        return isinstance(self.models.of(op), DestinationStyle)

    def _size(self, op: Op) -> int:
        """How many ops its body has. 0 if it may not be fused."""
        size = self._sizes.get(op)
        if size is None:
            size = self._sizes[op] = len(op.sealed.ops) if op.sealed and _is_plain(op) else 0
        return size


def _is_plain(op: Op) -> bool:
    body, source = op.sealed, op.source
    if body is None or not body.pure or body.is_shared or op.handle is not body.origin:
        return False
    return arith.all_round_alone(body, source) and linalg.Generic.is_unmarked(op)


@lru_cache(maxsize=256)
def _compose(read: AffineMap, maps: tuple[AffineMap, ...]) -> tuple[list[AffineMap], bool] | None:
    """A producer's input maps in its reader's loops, and whether those are in its own order."""
    *inputs, output = maps
    dims = [dim for dim in read.results if dim != ZERO]
    if min(dims, default=0) < 0 or len(set(dims)) != len(dims):
        return None
    if not output.is_permutation or any(COMPUTED in x.results for x in inputs):
        return None
    to_reader = dict(zip(output.results, read.results)) | {ZERO: ZERO}
    found = [AffineMap(read.dims, tuple([to_reader[dim] for dim in x.results])) for x in inputs]
    return found, output.results == read.results


def _reads_once(reader: Op, maps: tuple[AffineMap, ...], read: AffineMap) -> bool:
    """Whether the loops that `read` does not mention all run once."""
    trips = linalg.trip_counts(reader, maps)
    return all(count == 1 or dim in read.results for dim, count in enumerate(trips))


def _splice(producer: Op, reader: Op, maps: list[AffineMap]) -> None:
    temporary, count = producer.results[0], len(reader.results)
    operands: list[Value] = []
    all_maps: list[AffineMap] = []
    theirs: tuple[AffineMap, ...] = reader.attr("indexing_maps")
    reader_args, producer_args = [], []
    for value, map_ in zip(reader.operands[:-count], theirs):
        if value is temporary:
            reader_args.append(PRODUCED)
        else:
            reader_args.append(len(operands))
            operands.append(value)
            all_maps.append(map_)
    for value, map_ in zip(producer.operands, maps):
        position = len(operands)
        if value in operands:
            slots = list(zip(operands, all_maps))
            position = slots.index((value, map_)) if (value, map_) in slots else position
        if position == len(operands):
            operands.append(value)
            all_maps.append(map_)
        producer_args.append(position)
    inputs = len(operands)
    reader_args += range(inputs, inputs + count)
    attrs: dict[str, Attribute | None] = {
        "indexing_maps": (*all_maps, *theirs[-count:]),
        "operandSegmentSizes": segments(inputs, count),
        "linalg.memoized_indexing_maps": None,
    }
    assert producer.sealed and reader.sealed
    body = Splice(producer.sealed, producer_args, reader.sealed, reader_args).body(inputs + count)
    # A reader that would overwrite the temporary overwrites the destination of that.
    operands += [producer.operands[-1] if x is temporary else x for x in reader.operands[-count:]]
    reader.become(reader.name, operands, attrs)
    reader.seal(body)
