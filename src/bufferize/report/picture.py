"""Lays buffers out as boxes over time and address: one picture for each arena, frame or heap."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Literal, NamedTuple

from bufferize.passes.arena.planner import pack
from bufferize.passes.arena.requests import Request
from bufferize.report.records import (
    Arena,
    Buffer,
    Findings,
    Frame,
    Function,
    Memory,
    callee_peak,
    memories,
)
from bufferize.report.text import arena_name

_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


class Box(NamedTuple):
    buffer: Buffer
    bottom: int
    kind: Literal["copy", "peak", "other"]
    inside: str | None
    """The anchor of the picture of what it holds, if it stands for several buffers."""


class Picture(NamedTuple):
    memory: Memory
    name: str
    caption: str
    peak_name: str
    boxes: list[Box]
    """In order of time."""
    live: list[int]
    peak_step: int

    @property
    def top(self) -> int:
        return max([box.bottom + box.buffer.bytes.value for box in self.boxes], default=1)

    @property
    def has_offsets(self) -> bool:
        return not isinstance(self.memory, Function)


def short_size(count: float) -> str:
    power = min((max(int(count), 1).bit_length() - 1) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.4g} {_UNITS[power]}"


def function_anchor(position: int) -> str:
    return f"function{position}"


def frame_anchor(position: int) -> str:
    return f"frame{position}"


def pictures_of(report: Findings, function: Function) -> list[Picture]:
    return [
        _of_arena(x) if isinstance(x, Arena) else _of_heap(report, x) for x in memories(function)
    ]


def picture_of_frame(frame: Frame) -> Picture:
    caption = (
        f"Each {'iteration' if frame.is_parallel else 'call'} takes {frame.bytes:,} bytes of the"
        " arena. Offsets count from the first of those"
    )
    return _draw(frame, "frame", caption, "most live in the frame", _at_offsets(frame.buffers))


def _of_arena(arena: Arena) -> Picture:
    caption = (
        f"It takes {arena.bytes:,} bytes, aligned to {arena.alignment}."
        f" At most {arena.lower_bound:,} are live at once, which is its lower bound"
    )
    placed = _at_offsets(arena.buffers)
    return _draw(arena, arena_name(arena), caption, "most live in the arena", placed)


def _of_heap(report: Findings, function: Function) -> Picture:
    """With a box for what each call needs inside."""
    callees = {call.callee: report.functions[call.callee] for call in function.calls}
    peaks = {k: max(callee.live_bytes) for k, callee in callees.items()}
    found = [(x, _frame_of(x)) for x in function.buffers]
    found += [
        (callee_peak(x, callees[x.callee], peaks[x.callee]), function_anchor(x.callee))
        for x in function.calls
    ]
    requests = [Request(x.first, x.last, x.bytes.value, 1) for x, _ in found]
    offsets = pack(requests, effort=0).offsets
    placed = [(x, offset, inside) for (x, inside), offset in zip(found, offsets)]
    caption = "The allocator chooses the addresses, so the boxes are only stacked"
    peak_name = "peak of the heap" if function.arenas else "peak"
    return _draw(function, "heap and stack", caption, peak_name, placed)


_Placed = tuple[Buffer, int, str | None]


def _frame_of(buffer: Buffer) -> str | None:
    return None if buffer.frame is None else frame_anchor(buffer.frame)


def _at_offsets(buffers: Iterable[Buffer]) -> list[_Placed]:
    return [(x, x.offset or 0, _frame_of(x)) for x in buffers]


def _draw(
    memory: Memory, name: str, caption: str, peak_name: str, placed: list[_Placed]
) -> Picture:
    live = list(memory.live_bytes)
    peak = live.index(max(live))
    boxes = [
        Box(x, at, "copy" if x.is_copy else "peak" if x.first <= peak <= x.last else "other", inner)
        for x, at, inner in placed
        if x.bytes.value
    ]
    boxes.sort(key=lambda box: (box.buffer.first, box.bottom))
    return Picture(memory, name, caption, peak_name, boxes, live, peak)
