"""`bufferize.compile`: from a program on tensors to a Python function on arrays."""

import os
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypedDict, Unpack

from bufferize import api
from bufferize.hosts.mlir import text, tree
from bufferize.hosts.mlir.bindings import DEFAULT_PACKAGE
from bufferize.hosts.mlir.jit.signature import signatures
from bufferize.hosts.mlir.native import library
from bufferize.hosts.mlir.native.calling import CallError, Function
from bufferize.hosts.mlir.native.interface import DEFAULT_PREFIX
from bufferize.hosts.mlir.native.loading import Loaded
from bufferize.hosts.targets import MlirTarget
from bufferize.ir.errors import BufferizeError, Location
from bufferize.linkage import interface_of
from bufferize.ops.options import Hooks
from bufferize.passes.job import MaxShapes
from bufferize.report.model import Report
from bufferize.report.sizes import Sizes

__all__ = ["CallError", "Compiled", "Function", "compile"]


class RunOptions(TypedDict, total=False):
    """The keywords that `compile` hands on to `run`."""

    args: api.Convention
    out_params: bool
    alias_results: bool
    arena: bool
    arena_limit: api.ArenaLimit
    arena_bound: int | None
    max_shapes: MaxShapes | None
    minimize_memory: bool
    memory_limit: int | None
    allow_unknown_ops: bool
    models: api.GivenModels
    hooks: Hooks | None
    disable: api.OptionalStages
    print_after: api.Stages
    time_stages: bool
    verified: bool
    sizes: Sizes


class Compiled:
    """A compiled module. Calling it calls `@main`, or its only public function."""

    def __init__(self, functions: Mapping[str, Function], report: Report) -> None:
        self.functions: Mapping[str, Function] = MappingProxyType(functions)
        """The public ones, by name. They share the module's globals."""
        self.report = report
        self._default = functions.get("main" if len(functions) > 1 else next(iter(functions)))

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if self._default is None:
            raise TypeError(f"there is no @main; call one of `functions`: {list(self.functions)}")
        return self._default(*inputs, out=out)


def compile(
    module: MlirTarget | api.Path, *, mlir: str = DEFAULT_PACKAGE, **options: Unpack[RunOptions]
) -> Compiled:
    """Bufferize a program, and compile it into this process. A module is left unchanged.

    module: one of MLIR's bindings, or the path of a file of text or bytecode.
    mlir: the package of the bindings that read that file.
    options: those of `run`.
    """
    own = _read(os.fspath(module), mlir) if isinstance(module, str | os.PathLike) else _copy(module)
    originals = signatures(own)
    report = api.run(own, **options, disposable=True)
    models = api.known_models(options.get("models"), options.get("hooks"))
    args = options.get("args", "preserve")
    interface = interface_of(
        own, originals, report, prefix=DEFAULT_PREFIX, args=args, models=models
    )
    loaded = Loaded(library.build(own, interface))
    return Compiled({entry.name: Function(entry, loaded) for entry in interface.entries}, report)


def _read(path: str, package: str) -> Any:
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        problem = f"cannot read the input: {error.strerror}; name an MLIR file, or parse your text"
        raise BufferizeError(problem, Location(path.strip().partition("\n")[0])) from None
    return text.parse(data, path, text.new_context(package, allow_unregistered=True), path)


def _copy(module: MlirTarget) -> Any:
    if not hasattr(module, "operation") or module.operation.name != "builtin.module":
        kind = type(module).__name__
        raise TypeError(f"compile needs a path, or a module of MLIR's bindings, not {kind}")
    return tree.copy_module(module)
