"""A report for the terminal: the figures, and the copies as compiler diagnostics."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from bufferize.ir.errors import Location
from bufferize.report.records import (
    Arena,
    Caveat,
    Change,
    Copy,
    Figure,
    Findings,
    Function,
    Savings,
    listed_depth,
    memories,
)
from bufferize.report.sources import Sources, printable

_SHOWN_AT_PEAK = 10
_STYLES = {"remark": "1;35", "note": "1;36", "help": "1;32", "place": "1", "caret": "32"}


def counted(figure: Figure, noun: str, plural: str = "") -> str:
    return f"{figure} {noun if figure.value == 1 else plural or noun + 's'}"


def arena_name(arena: Arena) -> str:
    return f"arena in memory space {arena.memory_space}" if arena.memory_space else "arena"


def arena_line(arena: Arena) -> str:
    size = f"{arena.bytes:,} bytes, aligned to {arena.alignment}"
    return f"{arena_name(arena)}: {size}; its lower bound is {arena.lower_bound:,}"


def peak_parts(function: Function) -> str:
    """What the peak is the sum of. It is empty if that is one thing."""
    parts = [
        f"{memory.bytes:,} for the whole {arena_name(memory)}"
        if isinstance(memory, Arena)
        else f"{max(memory.live_bytes):,} for the heap and the stack at their peak"
        for memory in memories(function)
    ]
    return ", and ".join(parts) if len(parts) > 1 else ""


def caveats(function: Function) -> list[Caveat]:
    return [x for x in Caveat if any(x in figure.caveats for figure in function.stats)]


def headline(copy: Copy) -> str:
    size = counted(copy.bytes, "byte")
    if copy.runs != Figure(1):
        size += f", {counted(copy.runs, 'time')}"
    return f"copy of {copy.type} in @{copy.function} ({size})"


def savings_line(savings: Savings) -> str:
    cuts = sum(change.kind == "cut" for change in savings.changes)
    others = len(savings.changes) - cuts
    done = [counted(Figure(cuts), "loop over strips", "loops over strips")] if cuts else []
    done += [counted(Figure(others), "recomputation")] if others else []
    return (
        f"with {' and '.join(done)}, the peak is {savings.peak_bytes:,} bytes instead of"
        f" {savings.whole_peak_bytes:,}, for {added_work(savings.added_work)}"
    )


def added_work(share: float) -> str:
    if share < 0.001:
        return "under 0.1% more arithmetic" if share else "no more arithmetic"
    return f"about {share:.1%} more arithmetic"


def effect(change: Change) -> str:
    sizes = f"about {change.bytes_after:,} bytes are live here instead of {change.bytes_before:,}"
    return f"{sizes}, for {added_work(change.added_work)}"


def remarks(report: Findings) -> str:
    named = Sources(report.input).named
    messages = [*report.warnings, *([report.hint] if report.hint else [])]
    placed = (x._replace(location=x.location and named(x.location)) for x in messages)
    return "\n".join(printable(str(message)) for message in placed)


def summary(report: Findings) -> str:
    lines = [line for function in report.entries for line in _summary(function)]
    lines = lines or ["no function has a body"]
    if report.savings:
        lines.append(savings_line(report.savings))
    if report.stage_seconds:
        lines += [
            "stages",
            *(f"  {name:24}{x * 1000:10.1f} ms" for name, x in report.stage_seconds),
        ]
    return "\n".join(map(printable, lines))


def _summary(function: Function) -> Iterator[str]:
    peak, allocations, allocated, copies, copied = function.stats
    yield f"@{function.name}"
    parts = peak_parts(function)
    yield f"  peak: {counted(peak, 'byte')}" + (parts and f" ({parts})")
    yield f"  allocations: {allocations} ({counted(allocated, 'byte')})"
    yield f"  copies: {copies} ({counted(copied, 'byte')})"
    yield from (f"  {arena_line(arena)}" for arena in function.arenas)
    yield from (f"  {aliased}" for aliased in function.aliased_results)
    yield from (f"  not exact: {caveat}" for caveat in caveats(function))


def explanation(report: Findings, color: bool) -> str:
    writer = _Diagnostics(Sources(report.input), color)
    parts = [writer.copy(copy) for copy in report.copies] or [["no copies remain"]]
    if report.savings:
        parts += [*map(writer.change, report.savings.changes), [savings_line(report.savings)]]
    parts += [
        writer.peak(report, function, memory, listed_depth(k))
        for k, function in enumerate(report.entries)
        for memory in memories(function) or [function]
    ]
    return "\n\n".join("\n".join(lines) for lines in parts)


class _Diagnostics:
    def __init__(self, sources: Sources, color: bool) -> None:
        self._sources = sources
        self._color = color

    def copy(self, copy: Copy) -> list[str]:
        lines = self._message("remark", copy.locations, f"{headline(copy)}: {copy.reason}")
        lines += self._stack(copy.locations)
        for note in copy.notes:
            lines += self._message("note", note.locations, note.text)
        return [*lines, f"{self._paint('help', 'help:')} {copy.remedy}"]

    def change(self, change: Change) -> list[str]:
        text = f"in @{change.function}, {change.text}: {effect(change)}"
        lines = self._message("remark", change.locations, text) + self._stack(change.locations)
        if change.first_locations:
            lines += self._message("note", change.first_locations, "this is the first of its ops")
        return lines

    def peak(
        self, report: Findings, function: Function, memory: Arena | Function, depth: int | None
    ) -> list[str]:
        live, whose = report.live_in(memory, depth), f"@{function.name}"
        if isinstance(memory, Arena):
            whose += f"'s {arena_name(memory)}, which takes {memory.bytes:,} bytes"
        elif function.arenas:
            whose += "'s heap and stack"
        size, count = sum(x.bytes.value for x in live), counted(Figure(len(live)), "buffer")
        heading = f"live at the peak of {whose}: {size:,} bytes in {count}"
        lines = [self._paint("place", printable(heading))]
        for buffer in live[:_SHOWN_AT_PEAK]:
            place = self._sources.choose(buffer.locations)
            row = f"{buffer.type} for {buffer.op}" + (f" at {place}" if place else "")
            lines.append(f"  {buffer.bytes!s:>13}  {printable(row)}")
        if rest := live[_SHOWN_AT_PEAK:]:
            lines.append(f"  {sum(x.bytes.value for x in rest):>13,}  in {len(rest):,} more")
        return lines

    def _message(self, severity: str, locations: Sequence[Location], text: str) -> list[str]:
        place = self._sources.choose(locations)
        where = self._paint("place", printable(f"{place or '<unknown>'}:"))
        lines = [f"{where} {self._paint(severity, severity + ':')} {printable(text)}"]
        if place and (excerpt := self._sources.excerpt(place)):
            line, column = excerpt
            lines.append(f"{place.line:>6} | {line}")
            if place.column:
                lines.append(f"{'':>6} | {' ' * column}{self._paint('caret', '^')}")
        return lines

    def _stack(self, locations: Sequence[Location]) -> list[str]:
        if len(locations) < 2:
            return []
        frames = (str(self._sources.named(location)) for location in locations)
        return [f"{'':>6} = in {printable(', from '.join(frames))}"]

    def _paint(self, style: str, text: str) -> str:
        return f"\x1b[{_STYLES[style]}m{text}\x1b[0m" if self._color else text
