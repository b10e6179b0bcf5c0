"""The one wording of why a copy exists. It needs the host's ops, so it comes before write-back."""

from __future__ import annotations

from typing import NamedTuple

from bufferize.ir.errors import Location, Message
from bufferize.ir.graph import Block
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
    Cause.INSERTION: _Wording(
        "the value was not computed in the place where the program puts it",
        "give the op that computes it that place (a tensor.extract_slice of it) as its destination",
    ),
    Cause.RESULT: _Wording(
        "the calling convention asks for a result that is a buffer of its own",
        "return only values that the function computes, each once, or pass --args=update, under"
        " which a result may be an argument or a view",
    ),
    Cause.REQUESTED: _Wording(
        "the copy is asked for", "drop the op or the option that asks for it"
    ),
}
_PRESERVED = _WORDINGS[Cause.READ_ONLY]._replace(
    text="the buffer that would be written is an argument, which is preserved",
    remedy="pass --args=update, or mark the argument {bufferization.writable = true}",
)
_PROTECTED = _PRESERVED._replace(remedy="drop `bufferization.writable = false` from the argument")


def describe(reason: Reason) -> tuple[str, list[Message]]:
    """A clause that can follow "because", and notes. The last note says what to do."""
    text, notes, remedy = explain(reason)
    messages = [Message("note", next(iter(note.locations), None), note.text) for note in notes]
    return text, [*messages, Message("note", None, f"to remove the copy, {remedy}")]


def explain(reason: Reason) -> Explanation:
    wording = _wording(reason)
    roles = (
        (wording.definition, reason.definition),
        (wording.write, reason.write),
        (wording.read, reason.read),
    )
    notes = tuple([_note(role, site) for role, site in roles if site is not None])
    text = f"{wording.text} ({reason.detail})" if reason.detail else wording.text
    return Explanation(text, notes, wording.remedy)


def protects_argument(reason: Reason) -> bool:
    """Whether only the calling convention keeps the op from writing in place."""
    return _wording(reason) is _PRESERVED


def _wording(reason: Reason) -> _Wording:
    site = reason.definition
    if reason.cause is Cause.READ_ONLY and site and (position := _argument(site)) is not None:
        given = site.op.attr("arg_attrs")
        is_marked = given and given[position].get("bufferization.writable") is False
        return _PROTECTED if is_marked else _PRESERVED
    return _WORDINGS[reason.cause]


def _argument(site: Site) -> int | None:
    """The position of the site's value, if that is an argument of a function."""
    block = site.value.owner if site.value else None
    if not isinstance(block, Block) or site.op.attr("function_type") is None:
        return None
    is_argument = block is site.op.body and site.value in block.args
    return block.args.index(site.value) if site.value and is_argument else None


def _note(role: str, site: Site) -> Note:
    op, position = site.op, _argument(site)
    if position is not None:
        text = f"{role}, as argument {position} of @{op.attr('sym_name')}"
    else:
        text = f"{role}, by {site.name}"
    return Note(text, tuple(op.source.locations(op.origin)))
