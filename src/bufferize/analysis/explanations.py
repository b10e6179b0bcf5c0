"""The one wording of why a copy exists. It needs the host's ops, so it comes before write-back."""

from __future__ import annotations

from typing import NamedTuple

from bufferize.analysis.arguments import WRITABLE
from bufferize.ir.errors import Location, Message
from bufferize.ir.graph import Op
from bufferize.ops.reasons import Cause, Reason, Site


class Note(NamedTuple):
    text: str
    locations: tuple[Location, ...]
    """The most specific first, then its callers."""


class Explanation(NamedTuple):
    text: str
    notes: tuple[Note, ...]
    remedy: str


class _Wording(NamedTuple):
    text: str
    remedy: str
    definition: str = "the value is defined here"
    write: str = "it is overwritten here"
    read: str = "its old contents are still read here"


_WORDINGS = {
    Cause.CONFLICT: _Wording(
        "a value would be overwritten while it is still needed",
        "move the read before the write, or give the write a destination that has no later use",
    ),
    Cause.READ_ONLY: _Wording(
        "the buffer that would be written is read-only",
        "give the write a destination of its own, such as a tensor.empty that it fills",
        definition="the read-only value is defined here",
        write="it would be written here",
    ),
    Cause.PARALLEL: _Wording(
        "iterations that may run together would write one buffer",
        "make the tensor inside the loop, or pass it as a shared output and write a slice of that",
        definition="the value is defined outside the loop, here",
        write="each iteration writes it here",
    ),
    Cause.CARRIED: _Wording(
        "a loop hands its next iteration a buffer that is not the loop's alone",
        "compute each yielded value into the loop argument that it replaces",
        definition="the buffer belongs to the value defined here",
        write="it is handed on here",
    ),
    Cause.LAYOUT: _Wording(
        "the buffer has another layout or memory space than is needed",
        "compute the value into a whole tensor in the memory space that is needed",
    ),
    Cause.LINE_BUFFER: _Wording(
        "a line buffer hands these rows from one strip to the next",
        "allow enough memory for this tensor to exist whole",
    ),
    Cause.INSERTION: _Wording(
        "the value was not computed in the place where the program puts it",
        "make a slice of that place the destination of the op that computes the value (an argument"
        " or a constant has to be copied)",
    ),
    Cause.RESULT: _Wording(
        "the calling convention asks for a result that is a buffer of its own",
        "return only values that the function computes, each once (under --args=update, a result"
        " may also be an argument or a view)",
    ),
    Cause.REQUESTED: _Wording(
        "the copy is asked for", "drop the op or the option that asks for it"
    ),
}
_PRESERVED = _WORDINGS[Cause.READ_ONLY]._replace(
    text="the buffer that would be written is an argument, which is preserved",
    remedy="pass --args=update or mark the argument {bufferization.writable = true}, and do not"
    " read it after the write",
)
_PROTECTED = _PRESERVED._replace(
    remedy="drop `bufferization.writable = false` from the argument, and do not read it after the"
    " write"
)


def describe(reason: Reason) -> tuple[str, list[Message]]:
    """A clause that can follow "because", and notes. The last note says what to do."""
    text, notes, remedy = Explainer().explain(reason)
    messages = [Message("note", next(iter(note.locations), None), note.text) for note in notes]
    return text, [*messages, Message("note", None, f"to remove the copy, {remedy}")]


class Explainer:
    """Remembers what it has looked up, since many copies share a reason or an op."""

    def __init__(self) -> None:
        self._explained: dict[Reason, Explanation] = {}
        self._locations: dict[Op, tuple[Location, ...]] = {}

    def explain(self, reason: Reason) -> Explanation:
        if reason not in self._explained:
            wording = self._wording(reason)
            roles = (
                (wording.definition, reason.definition),
                (wording.write, reason.write),
                (wording.read, reason.read),
            )
            notes = tuple([self._note(role, site) for role, site in roles if site is not None])
            text = f"{wording.text} ({reason.detail})" if reason.detail else wording.text
            self._explained[reason] = Explanation(text, notes, wording.remedy)
        return self._explained[reason]

    def locations(self, op: Op) -> tuple[Location, ...]:
        if op not in self._locations:
            self._locations[op] = tuple(op.source.locations(op.origin))
        return self._locations[op]

    def blames_convention(self, reason: Reason) -> bool:
        """Whether the buffer is read-only because public functions preserve their arguments."""
        return self._wording(reason) is _PRESERVED

    def _wording(self, reason: Reason) -> _Wording:
        site = reason.definition
        position = self._argument(site) if site and reason.cause is Cause.READ_ONLY else None
        if site is None or position is None:
            return _WORDINGS[reason.cause]
        given = site.op.attr("arg_attrs")
        return _PROTECTED if given and given[position].get(WRITABLE) is False else _PRESERVED

    def _argument(self, site: Site) -> int | None:
        """The position of the site's value, if that is an argument of a function."""
        value, op = site.value, site.op
        if value is None or value.op is not None or op.attr("function_type") is None:
            return None
        return value.position if value.block is op.body else None

    def _note(self, role: str, site: Site) -> Note:
        position = self._argument(site)
        if position is None:
            return Note(f"{role}, by {site.name}", self.locations(site.op))
        text = f"{role}, as argument {position} of @{site.op.attr('sym_name')}"
        return Note(text, self.locations(site.op))
