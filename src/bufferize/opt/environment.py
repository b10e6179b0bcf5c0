"""What the passes of one run share."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from bufferize.ir.errors import Message
from bufferize.ir.graph import Value
from bufferize.ops.options import Options
from bufferize.ops.registry import Models
from bufferize.ops.state import State


class Environment:
    def __init__(self, models: Models | None = None) -> None:
        self.models = models or Models()
        self.is_customised = self.models.is_extended or bool(self.models.hooks.given())
        """Whether code of the user's takes part, which may make any op."""
        self.next_suffix: dict[str, int] = {}
        """For the names of new symbols, while functions are edited apart from their module."""
        self.options = Options(**self.models.hooks.given())
        """The user's hooks, to which each pass adds its settings."""
        self.messages: list[Message] = []
        """Warnings and remarks."""
        self.statistics: dict[str, int] | None = None
        """If not None, passes add their counts here."""
        self.name_of: Callable[[Value], str] | None = None
        """The name under which the host prints a value, if it can tell."""

    def new_state(self) -> State:
        """For a pass on buffers, whose warnings are the run's."""
        state = State(self.options, self.models.unrestricted)
        state.warnings = self.messages
        return state

    def count(self, counts: Mapping[str, int]) -> None:
        if self.statistics is not None:
            for name, number in counts.items():
                self.statistics[name] = self.statistics.get(name, 0) + number
