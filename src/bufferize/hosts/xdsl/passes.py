"""Presents functions as xDSL's passes."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field, make_dataclass
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.transforms import get_all_passes
from xdsl.universe import Universe
from xdsl.utils.arg_spec import ArgSpec
from xdsl.utils.exceptions import PassFailedException

from bufferize.ir.errors import BufferizeError

_LONGEST_EXCERPT = 200


class Definition(NamedTuple):
    name: str
    help: str
    options: Mapping[str, tuple[Any, object]]
    """By keyword, the type and the default."""
    prepare: Callable[..., Callable[[Any], None]]
    """Takes every option and checks them. Returns what to do with a module."""


class _Exit(SystemExit, PassFailedException):
    """Ends `xdsl-opt` with no traceback, unless `--verify-diagnostics` catches it."""


@contextmanager
def _as_xdsl_failure() -> Iterator[None]:
    try:
        yield
    except BufferizeError as error:
        text = str(error)
        if isinstance(error.anchor, Operation) and error.messages[0].location is None:
            # xDSL's parser gives an op no location unless the text spells one out.
            excerpt = str(error.anchor).partition("\n")[0][:_LONGEST_EXCERPT]
            text += f"\nbufferize: note: the op is: {excerpt}"
        is_command = os.path.basename(sys.argv[0]) == "xdsl-opt"
        raise (_Exit if is_command else PassFailedException)(text) from error


@dataclass(frozen=True)
class _Pass(ModulePass):
    definition: ClassVar[Definition]

    @classmethod
    def from_spec(cls, spec: ArgSpec) -> Self:
        """As in MLIR, a flag needs no value. A bad option is refused before any pass runs."""
        flags = {name for name, (type_, _) in cls.definition.options.items() if type_ is bool}
        given = spec.normalize_parameter_names().parameters
        values = {name: (True,) if name in flags and not x else x for name, x in given.items()}
        with _as_xdsl_failure():
            try:
                instance = super().from_spec(ArgSpec(spec.name, values))
            except ValueError as error:
                raise BufferizeError(f"bad options for {spec.name}: {error}") from None
            cls.definition.prepare(**asdict(instance))
        return instance

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        with _as_xdsl_failure():
            self.definition.prepare(**asdict(self))(op)


def _pass_class(definition: Definition) -> type[ModulePass]:
    return make_dataclass(
        definition.name.title().replace("-", "") + "Pass",
        [(name, type_, field(default=x)) for name, (type_, x) in definition.options.items()],
        bases=(_Pass,),
        namespace={"name": definition.name, "definition": definition, "__doc__": definition.help},
        frozen=True,
    )


def universe(definitions: list[Definition]) -> Universe:
    """Without the names that xDSL has: it refuses to start if two passes share one."""
    taken = get_all_passes()
    passes = {x.name: cache(partial(_pass_class, x)) for x in definitions if x.name not in taken}
    return Universe(all_passes=dict(passes))
