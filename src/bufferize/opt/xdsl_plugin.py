"""The whole job and the passes of the catalogue, for `xdsl-opt` and xDSL's pipelines."""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from bufferize import api
from bufferize.hosts.xdsl.passes import Definition, universe
from bufferize.ops.options import Args
from bufferize.opt.catalogue import PASSES, Pass
from bufferize.opt.environment import Environment
from bufferize.opt.options import unknown

_NAMES = tuple[str, ...]
_MODELS = {"models": (_NAMES, ())}


def _bufferize(args: api.Convention, **options: Any) -> Callable[[Any], None]:
    if args not in list(Args):
        raise unknown("value of args,", args, map(str, Args))

    def run(module: Any) -> None:
        for warning in api.run(module, args=args, **options).warnings:
            print(warning, file=sys.stderr)

    return run


def _single(entry: Pass, models: tuple[str, ...], **options: object) -> Callable[[Any], None]:
    settings = entry.settings(options)

    def run(module: Any) -> None:
        environment = Environment(api.known_models(models))
        with api.editing(module) as root:
            entry.run(root, environment, settings)
        for message in environment.messages:
            print(message, file=sys.stderr)

    return run


def _definition(entry: Pass) -> Definition:
    options = {
        x.keyword: (_NAMES if isinstance(x.default, tuple) else type(x.default), x.default)
        for x in entry.options
    }
    return Definition(entry.name, entry.help, {**options, **_MODELS}, partial(_single, entry))


_BUFFERIZE = Definition(
    "bufferize",
    "Turn a program on tensors into a leak-free program on memrefs",
    {
        "args": (str, Args.PRESERVE.value),
        **dict.fromkeys(("out_params", "alias_results"), (bool, False)),
        **dict.fromkeys(("arena", "allow_unknown_ops"), (bool, False)),
        **dict.fromkeys(("arena_limit", "arena_bound"), (int | None, None)),
        **dict.fromkeys(("disable", "print_after"), (_NAMES, ())),
        **_MODELS,
    },
    _bufferize,
)
UNIVERSE = universe([_BUFFERIZE, *map(_definition, PASSES.values())])
