"""Where `bufferize` and a stand-in for upstream choose differently."""

from __future__ import annotations

from typing import NamedTuple


class Policy(NamedTuple):
    """The defaults are ours."""

    precise_conflicts: bool = True
    """Disjoint slices, values that are put back and loops that only read are no conflicts."""
    copies_decide_first: bool = True
    """The operands whose refusal takes a copy are decided before those that take only a buffer."""
    distrusts_hints: bool = True
    """Neither `restrict`, nor a stride that is not known, nor a write that nothing reads, is taken
    as proof that no other access meets a write."""
    guards_unknown_ops: bool = True
    """An op with no model gets a copy where it conflicts, may run its regions at any time, and
    may call the functions that it names. Else that is left to whoever bufferizes it later."""
    chooses_signatures: bool = True
    """A private function gets the cheapest signature, and `bufferization.writable` stays for
    deallocation to read."""
    drops_values_in_place: bool = True
    """A loop no longer carries a value that stays in one buffer."""
    settles_layouts: bool = True
    """Unranked buffers are dense, and so are those that an op needs dense to be lowered."""
    tolerates_broken_promises: bool = True
    """An op that cannot work in the buffer that it names gives a warning, and no error."""
    unknown_ops_option: str = "--allow-unknown-ops"
    """As an error spells it."""


OURS = Policy()
UPSTREAM = Policy(
    precise_conflicts=False,
    copies_decide_first=False,
    distrusts_hints=False,
    guards_unknown_ops=False,
    chooses_signatures=False,
    drops_values_in_place=False,
    settles_layouts=False,
    tolerates_broken_promises=False,
    unknown_ops_option="allow-unknown-ops",
)
