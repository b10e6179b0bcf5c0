"""Tells whether building a value inside a larger buffer would raise the peak."""

from __future__ import annotations

from collections.abc import Sequence

from bufferize.cost.profile import Profile, live_bytes
from bufferize.ir.graph import Op
from bufferize.limits import MAX_PIECES
from bufferize.ops.use import Use
from bufferize.passes.tensors.liveness import FREE, NAMED, STEP, Content, LivenessEstimate
from bufferize.tuning import COPIED_PER_PEAK_BYTE


class _Storage:
    """A buffer that contents hand on to each other, with the steps at which it is alive."""

    __slots__ = ("first", "last", "size")

    def __init__(self, first: int, size: int) -> None:
        self.first = self.last = first
        self.size = size


class Budget:
    """`slack`: the bytes by which the peak may rise in all, where that spares much more copying."""

    def __init__(self, liveness: LivenessEstimate, slack: int) -> None:
        self.liveness = liveness
        self._slack = slack
        self._storage: dict[Content, _Storage] = {}
        self._profile: Profile | None = None
        self._floor = 0
        """The peak if no insertion had to hold both its source and its destination."""

    def _step(self, op: Op) -> int:
        return self.liveness.points.start[op] // STEP

    def _measure(self) -> Profile:
        liveness, storages = self.liveness, self._storage
        insertions = []
        for op, uses in liveness.uses.items():
            for use in uses:
                if use.writes and use.targets:
                    self._place(use)
                    insertions += [self._step(op)] * (use.source is not None)
            for result in op.results:
                content = liveness.content.get(result)
                if content and content.kind is FREE and content not in storages:
                    storages[content] = _Storage(self._step(op), content.size)
        for content, storage in storages.items():
            storage.last = max(storage.last, content.last // STEP)
        spans = [(x.first, x.last, x.size) for x in set(storages.values())]
        live = live_bytes(liveness.points.end[liveness.function] // STEP + 1, spans)
        profile = Profile(list(live))
        for step in insertions:
            live[step] = 0
        self._floor = max(live)
        return profile

    def _place(self, use: Use) -> None:
        liveness = self.liveness
        result, start = liveness.content[use.targets[0]], liveness.content[use.value]
        if use in liveness.open:
            start = next((liveness.content[value] for value in liveness.choices(use)), result)
        elif start.kind is NAMED:
            self._storage[result] = _Storage(0, 0)
            return
        storage = self._storage.get(start)
        is_needed = start.last > liveness.points.start[use.op] and use.value not in liveness.partial
        if storage is None or is_needed:
            storage = _Storage(self._step(use.op), result.size)
        self._storage[result] = storage

    def allows(self, moving: Sequence[Content], anchor: Op, is_root: bool, insertion: Use) -> bool:
        """If so, the move is taken into account from now on."""
        if not insertion.targets or self.liveness.content[insertion.value].kind is NAMED:
            return True
        profile = self._profile = self._profile or self._measure()
        old = self._storage.get(moving[0])
        new = self._storage.get(self.liveness.content[insertion.targets[0]])
        if old is None or new is None or old is new:
            return True
        step = self._step(anchor)
        first, last = min(step, new.first), max(old.last, new.last)
        ends = old.first if is_root else step + 1
        changes = [
            (ends, old.last, -old.size),
            (first, new.first - 1, new.size),
            (new.last + 1, last, new.size),
        ]
        followers = self._later_pieces(insertion, new) if first < new.first else {}
        changes += [(made + 1, piece.last, -piece.size) for piece, made in followers.items()]
        allowed = max(self._floor, profile.peak_within(first, old.last))
        for change in changes:
            profile.add(*change)
        rise = max(profile.peak_within(first, old.last) - allowed, 0)
        if rise > min(self._slack, old.size // COPIED_PER_PEAK_BYTE):
            for low, high, size in changes:
                profile.add(low, high, -size)
            return False
        self._slack -= rise
        old.last, new.first, new.last = ends - 1, first, last
        for piece, made in followers.items():
            piece.last = made
        self._storage.update(dict.fromkeys(moving, new))
        return True

    def _later_pieces(self, insertion: Use, whole: _Storage) -> dict[_Storage, int]:
        """Once the destination exists, the other pieces go into it as soon as they are made."""
        pieces: dict[_Storage, int] = {}
        value = insertion.targets[0]
        while len(value.uses) == 1 and len(pieces) < MAX_PIECES:
            ((user, index),) = value.uses
            use = self.liveness.models.use_at(user, index)
            if use is None or use.source is None or not use.targets:
                break
            content, value = self.liveness.content[user.operands[use.source]], use.targets[0]
            piece, maker = self._storage.get(content), content.value.op
            if piece is None or piece is whole or maker is None:
                break
            pieces[piece] = min(piece.last, self.liveness.points.end[maker] // STEP)
        return pieces
