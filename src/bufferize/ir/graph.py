"""Values, ops and blocks.

Every mutation goes through a method here, which keeps use lists true and marks what changed, so
that write-back touches nothing else. A `handle` is the host's object for a node; None means that
write-back has to create it.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from copy import copy
from typing import TYPE_CHECKING, Any, Final, Protocol, TypeVar

from bufferize.ir.attributes import Integer, Ints
from bufferize.ir.bodies import SealedBody
from bufferize.ir.errors import BufferizeError, Location, Message
from bufferize.ir.types import Attribute, MemRef, Shape, Tensor, Type

A = TypeVar("A")
T = TypeVar("T")

CAPTURED: Final = -1
"""The operand position of a use inside a sealed body."""

NO_ATTRS: Final[Mapping[str, Attribute | None]] = {}
_NO_REGION: Final[list[Block]] = []


class Source(Protocol):
    """What the graph asks of the host that it was lifted from."""

    def attribute(self, origin: Any, name: str) -> Attribute | None: ...

    def attribute_names(self, origin: Any) -> Collection[str]: ...

    unsegmented: set[tuple[str, str]]
    """Names of ops, each with an attribute for segment sizes that such ops turned out to lack."""

    def open_body(self, op: Op) -> None:
        """Turn an op's sealed body into a region, with copies of its ops."""

    def derived(self, attribute: A, derive: Callable[[A], T]) -> T:
        """`derive(attribute)`, worked out once for all ops that have this attribute."""

    def decoded_types(self) -> Iterable[Type]:
        """Those of all lifted values, each once, and perhaps others."""

    def name_of(self, origin: Any) -> str:
        """Of one of the host's ops in a sealed body."""

    def result_type(self, origin: Any) -> Type:
        """Of the first result of one of the host's ops in a sealed body."""

    def locations(self, origin: Any) -> list[Location]:
        """The places in source files that an op came from, the most specific first."""

    def can_store(self, element: Type, origin: Any) -> bool:
        """Whether a memref can have elements of this type."""

    def can_encode(self, attribute: Attribute, origin: Any) -> bool:
        """Whether write-back can make this attribute or type."""


class Value:
    __slots__ = ("_position", "handle", "op", "owner", "type", "uses")
    _position: int
    tensor: Tensor
    memref: MemRef
    """These two are `type`, for where its kind is known."""

    def __init__(self, type_: Type, owner: Op | Block, handle: Any = None) -> None:
        self.type = type_
        self.owner = owner
        self.op = owner if type(owner) is Op else None
        """The op that has this value as a result."""
        self.handle = handle
        self.uses: dict[tuple[Op, int], None] = {}
        """An ordered set of (user, operand position)."""

    @property
    def block(self) -> Block:
        owner = self.owner
        return owner.block if type(owner) is Op else owner  # type: ignore[return-value]

    @property
    def position(self) -> int:
        """Among the results of its op, or the arguments of its block. Amortised constant time."""
        owner = self.owner
        siblings = owner.args if isinstance(owner, Block) else owner.results
        guess = getattr(self, "_position", 0)
        if siblings[guess : guess + 1] != [self]:
            for position, sibling in enumerate(siblings):
                sibling._position = position
            return self._position
        return guess

    @property
    def shape(self) -> Shape:
        """The shape of a ranked tensor or memref."""
        shape = self.tensor.shape
        assert shape is not None, self.type
        return shape

    @property
    def constant(self) -> int | None:
        """The integer that this value always is, if it is a constant."""
        owner = self.owner
        if type(owner) is Op and owner.name == "arith.constant":
            value = owner.attr("value")
            if isinstance(value, Integer):
                return value.value
            if isinstance(value, bool):
                return int(value)
        return None

    def is_inside(self, op: Op) -> bool:
        """Whether it is defined in the op's regions, at any depth."""
        owner: Op | None = self.block.owner
        while owner is not None and owner is not op:
            owner = owner.parent_op
        return owner is op

    def retype(self, type_: Type) -> None:
        self.type = type_
        self.owner.changed = True

    def replace_with(self, new: Value) -> None:
        """Make every user use `new` instead."""
        if new is not self:
            for user, position in list(self.uses):
                if position == CAPTURED:
                    user.recapture(self, new)
                else:
                    user.set_operand(position, new)

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else 'argument'}: {self.type}>"


class Block:
    __slots__ = ("args", "changed", "constants", "first", "handle", "last", "owner", "region")

    def __init__(self, arg_types: Iterable[Type] = ()) -> None:
        self.args: list[Value] = []
        for type_ in arg_types:
            self.args.append(Value(type_, self))
        self.first: Op | None = None
        self.last: Op | None = None
        self.owner: Op = None  # type: ignore[assignment]  # Set by Op.add_region.
        self.region: list[Block] = _NO_REGION
        self.handle: Any = None
        self.changed = False
        self.constants: dict[tuple[int, Type], Value] | None = None
        """The integer constants that builders have put at the top of this block."""

    @property
    def ops(self) -> list[Op]:
        """A snapshot, which stays valid while the block is edited."""
        ops = []
        op = self.first
        while op is not None:
            ops.append(op)
            op = op.next
        return ops

    @property
    def terminator(self) -> Op:
        assert self.last is not None
        return self.last

    def insert(self, op: Op, before: Op | None) -> None:
        """Put `op` before another op of this block, or at the end. It leaves its old place."""
        if op is before:
            return
        if op.parent is not None:
            op.detach()
        previous = self.last if before is None else before.previous
        op.parent, op.previous, op.next = self, previous, before
        if previous is None:
            self.first = op
        else:
            previous.next = op
        if before is None:
            self.last = op
        else:
            before.previous = op
        self.changed = True

    def fill(self, ops: list[Op]) -> None:
        """Give an empty block its ops, which are in no other. That counts as no change."""
        previous = None
        for op in ops:
            op.parent, op.previous = self, previous
            if previous is None:
                self.first = op
            else:
                previous.next = op
            previous = op
        self.last = previous

    def add_arg(self, arg: Value) -> Value:
        arg.owner, arg.op = self, None
        self.args.append(arg)
        self.changed = True
        return arg

    def drop_args(self, dropped: set[Value]) -> None:
        self.args = [arg for arg in self.args if arg not in dropped]
        self.changed = True


class Op:
    __slots__ = (
        *("name", "operands", "results", "regions", "successors", "sealed"),
        *("attrs", "source", "origin", "inherits", "decoded", "handle", "changed"),
        *("parent", "previous", "next", "memo", "note"),
    )
    block: Block
    """`parent`, for where it has one."""

    def __init__(
        self,
        name: str,
        operands: list[Value],
        source: Source,
        origin: Any,
        attrs: Mapping[str, Attribute | None] = NO_ATTRS,
        handle: Any = None,
    ) -> None:
        self.name = name
        self.operands = operands
        self.results: list[Value] = []
        self.regions: Sequence[list[Block]] = ()
        self.successors: Sequence[Block] = ()
        self.sealed: SealedBody | None = None
        """Stands for the op's only region; `regions` is then empty."""
        self.attrs = attrs
        """Attributes that passes have set. None removes an inherited one."""
        self.source = source
        self.origin = origin
        """The host's op that gives this one its location."""
        self.inherits = handle is not None
        """Whether it has the attributes of `origin` too."""
        self.decoded: dict[str, Attribute | None] | None = None
        self.handle = handle
        self.changed = False
        self.parent: Block | None = None
        self.previous: Op | None = None
        self.next: Op | None = None
        self.memo: Any = None
        """What the op's model said about it. Dropped whenever that may be outdated."""
        self.note: Any = None
        """What one pass tells a later one, such as the reason for a copy."""
        position = 0
        for operand in operands:
            operand.uses[self, position] = None
            position += 1  # noqa: SIM113  (enumerate is measurably slower here)

    # Queries.

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def parent_op(self) -> Op | None:
        return None if self.parent is None else self.parent.owner

    @property
    def body(self) -> Block:
        return self.regions[0][0]

    @property
    def location(self) -> Location | None:
        return next(iter(self.source.locations(self.origin)), None)

    def attr(self, name: str) -> Any:
        """The decoded attribute, or None."""
        if name in self.attrs:
            return self.attrs[name]
        decoded = self.decoded
        if decoded is None:
            if not self.inherits:
                return None
            decoded = self.decoded = {}
        elif name in decoded:
            return decoded[name]
        value = decoded[name] = self.source.attribute(self.origin, name)
        return value

    def ints(self, name: str) -> tuple[int, ...]:
        """A dense integer array, which is empty if absent."""
        array: Ints | None = self.attr(name)
        return () if array is None else array.values

    def blocks(self) -> Sequence[Block]:
        regions = self.regions
        if len(regions) == 1:
            return regions[0]
        blocks: list[Block] = []
        for region in regions:
            blocks += region
        return blocks

    def walk(self) -> list[Op]:
        """All ops nested in this one, each before its own nested ops."""
        found: list[Op] = []
        self._collect(found)
        return found

    def _collect(self, found: list[Op]) -> None:
        for region in self.regions:
            for block in region:
                op = block.first
                while op is not None:
                    found.append(op)
                    if op.regions:
                        op._collect(found)
                    op = op.next

    def error(self, text: str, notes: Sequence[Message] = ()) -> BufferizeError:
        return BufferizeError(text, self.location, notes, self.origin)

    def __repr__(self) -> str:
        return f"<{self.name} at {self.location}>"

    # Mutations.

    def set_attr(self, name: str, value: Attribute | None) -> None:
        self.attrs = {**self.attrs, name: value}
        self.changed = True
        self.memo = None

    def set_operand(self, position: int, value: Value) -> None:
        old = self.operands[position]
        if old is not value:
            key = self, position
            del old.uses[key]
            self.operands[position] = value
            value.uses[key] = None
        self.changed = True
        self.memo = None

    def set_operands(self, operands: list[Value]) -> None:
        if len(operands) != len(self.operands):
            self.handle = None
        for position, old in enumerate(self.operands):
            del old.uses[self, position]
        for position, new in enumerate(operands) if operands else ():
            new.uses[self, position] = None
        self.operands = operands
        self.changed = True
        self.memo = None

    def set_results(self, results: list[Value]) -> None:
        for result in results:
            result.owner = result.op = self
        self.results = results
        self.handle = self.memo = None

    def set_successor(self, position: int, block: Block) -> None:
        self.successors = [*self.successors[:position], block, *self.successors[position + 1 :]]
        self.handle = None

    def become(
        self,
        name: str,
        operands: list[Value] | None = None,
        attrs: Mapping[str, Attribute | None] | None = None,
    ) -> None:
        """Turn into another op with the same results, regions, location and attributes."""
        self.name = name
        self.handle = self.memo = None
        if operands is not None:
            self.set_operands(operands)
        if attrs:
            self.attrs = {**self.attrs, **attrs}

    def add_region(self, blocks: list[Block]) -> None:
        for block in blocks:
            block.owner, block.region = self, blocks
        self.regions = [*self.regions, blocks]

    def seal(self, body: SealedBody) -> None:
        self.sealed = body
        for value in body.captures.values() if body.captures else ():
            value.uses[self, CAPTURED] = None

    def unseal(self) -> None:
        assert self.sealed is not None
        for value in self.sealed.captures.values():
            value.uses.pop((self, CAPTURED), None)
        self.sealed = None

    def recapture(self, old: Value, new: Value) -> None:
        assert self.sealed is not None
        del old.uses[self, CAPTURED]
        body = copy(self.sealed)
        body.captures = {key: new if x is old else x for key, x in body.captures.items()}
        self.seal(body)
        self.changed = True

    def inputs(self) -> list[Value]:
        """The operands, and what a sealed body captures."""
        if self.sealed is None or not self.sealed.captures:
            return self.operands
        return [*self.operands, *self.sealed.captures.values()]

    def clone(self) -> Op:
        """A detached twin of an op that has no regions but a sealed one."""
        assert not self.regions
        twin = Op(self.name, list(self.operands), self.source, self.origin, self.attrs)
        twin.inherits = self.inherits
        twin.results = [Value(result.type, twin) for result in self.results]
        if self.sealed is not None:
            self.sealed.is_shared = True
            twin.seal(self.sealed)
        return twin

    def detach(self) -> None:
        block, previous, following = self.parent, self.previous, self.next
        assert block is not None, self.name
        if previous is None:
            block.first = following
        else:
            previous.next = following
        if following is None:
            block.last = previous
        else:
            following.previous = previous
        block.changed = True
        self.parent = self.previous = self.next = None

    def erase(self) -> None:
        """Remove the op and all that it holds. Its results must lose their users too."""
        for op in (self, *self.walk()) if self.regions else (self,):
            if op.operands:
                for position, operand in enumerate(op.operands):
                    del operand.uses[op, position]
                op.operands = []
            if op.sealed is not None:
                op.unseal()
            op.handle = op.memo = None
        if self.parent is not None:
            self.detach()

    def discard(self) -> None:
        """Erase an op whose results nobody looks at again. It is then freed at once."""
        self.erase()
        self.results = []


def dismantle(ops: Iterable[Op]) -> None:
    """Cut all links. That frees a graph much sooner than the garbage collector does."""
    for op in ops:
        if op.regions:
            for region in op.regions:
                for block in region:
                    block.args.clear()
                region.clear()
            op.regions = ()
        op.operands = op.results = op.successors = ()  # type: ignore[assignment]
        op.parent = op.previous = op.next = op.sealed = op.memo = op.note = None


if (
    not TYPE_CHECKING
):  # Second names of fields, which are read several times faster than properties.
    Op.block = Op.parent
    Value.tensor = Value.memref = Value.type
