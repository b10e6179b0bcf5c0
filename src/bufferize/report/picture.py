"""Lays buffers out as boxes over time and address, in percent of the picture."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal, NamedTuple

from bufferize.passes.arena.planner import pack
from bufferize.passes.arena.requests import Request
from bufferize.report.records import Arena, Buffer, Findings, Function, callee_peak, peak_step
from bufferize.report.text import arena_line

_HEADROOM = 1.08  # The height of the picture, over that of the highest box.
_UNITS = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")


class Box(NamedTuple):
    buffer: Buffer
    x: float
    y: float
    width: float
    height: float
    kind: Literal["copy", "peak", "other"]
    offset: int | None
    """Only in an arena, where it is real."""


class Picture(NamedTuple):
    caption: str
    boxes: list[Box]
    steps: int
    outline: str
    """The SVG path of the bytes live at each step. It runs from 0 to `steps`, and 100 to 0."""
    peak_bytes: int
    peak_x: float
    peak_y: float
    ticks: list[tuple[float, str]]


def short_size(count: float) -> str:
    power = min((max(int(count), 1).bit_length() - 1) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.4g} {_UNITS[power]}"


def pictures_of(report: Findings, function: Function) -> list[Picture]:
    """One for each arena, and one for the heap, unless they are empty."""
    pictures = [_draw(f"The {arena_line(x)}", x.buffers, x) for x in function.arenas if x.bytes]
    if any(function.live_bytes):
        caption = "On the heap, the allocator chooses the addresses: the boxes are only stacked"
        pictures.append(_draw(caption, _stacked(report, function), function))
    return pictures


def _stacked(report: Findings, function: Function) -> list[Buffer]:
    """With an offset each, and with a box for what each call needs inside."""
    buffers = list(function.buffers)
    peaks = {k: max(report.functions[k].live_bytes) for k in {x.callee for x in function.calls}}
    buffers += [callee_peak(x, report.functions[x.callee], peaks[x.callee]) for x in function.calls]
    requests = [Request(x.first, x.last, x.bytes.value, 1) for x in buffers]
    offsets = pack(requests, effort=0).offsets
    return [buffer._replace(offset=offset) for buffer, offset in zip(buffers, offsets)]


def _draw(caption: str, buffers: Sequence[Buffer], memory: Function | Arena) -> Picture:
    buffers = [buffer for buffer in buffers if buffer.bytes.value]
    live, peak = memory.live_bytes, peak_step(memory)
    top = max((x.offset or 0) + x.bytes.value for x in buffers)
    per_step, per_byte = 100 / len(live), 100 / _HEADROOM / top
    boxes = [
        Box(
            x,
            x.first * per_step,
            100 - ((x.offset or 0) + x.bytes.value) * per_byte,
            (x.last + 1 - x.first) * per_step,
            x.bytes.value * per_byte,
            "copy" if x.is_copy else "peak" if x.first <= peak <= x.last else "other",
            x.offset if isinstance(memory, Arena) else None,
        )
        for x in buffers
    ]
    outline = "".join(f"V{100 - size * per_byte:.2f}h1" for size in live)
    spacing = 1 << max(top.bit_length() - 3, 0)  # A power of two that gives 5 to 8 ticks.
    ticks = [(100 - size * per_byte, short_size(size)) for size in range(0, top + 1, spacing)]
    marks = (live[peak], (peak + 0.5) * per_step, 100 - live[peak] * per_byte)
    return Picture(caption, boxes, len(live), f"M0 100{outline}", *marks, ticks)
