"""The C interface of a bufferized module, from its signatures and the analyses."""

from collections.abc import Mapping
from typing import Any

from bufferize import hosts
from bufferize.analysis.buffers.program import Program
from bufferize.analysis.buffers.writes import written_arguments
from bufferize.analysis.callgraph import CallGraph
from bufferize.hosts.mlir.jit.signature import Signature
from bufferize.hosts.mlir.native.interface import Facts, Interface, describe
from bufferize.ir.errors import BufferizeError
from bufferize.ops.registry import Models
from bufferize.report.model import Report


def interface_of(
    module: Any,
    originals: Mapping[str, Signature],
    report: Report,
    *,
    prefix: str,
    args: str,
    models: Models,
) -> Interface:
    """`originals` are its signatures before `run`, and `report` has the figures of that run."""
    writable = {
        name: {
            index
            for index, parameter in enumerate(signature.arguments)
            if parameter.kind == "memref"
            or (parameter.kind == "tensor" and parameter.may_be_written(args))
        }
        for name, signature in originals.items()
        if signature.public
    }
    written = _written(module, models) if any(writable.values()) else {}
    arenas = {x.name: [arena.alignment for arena in x.arenas] for x in report.functions}
    facts = {
        name: Facts(originals[name], allowed & written.get(name, allowed), arenas.get(name, ()))
        for name, allowed in writable.items()
    }
    interface = describe(module.operation, prefix, facts)
    owns = any(port.parameter.owned for entry in interface.entries for port in entry.results)
    if owns and models.hooks.allocate:
        raise BufferizeError(
            "the caller could not free results that the hook `allocate` has made; use"
            " out-parameters or an arena"
        )
    return interface


def _written(module: Any, models: Models) -> dict[str, set[int]]:
    host = hosts.lift(module, verified=True)
    found = written_arguments(Program(CallGraph(host.root, models), models))
    return {function.attr("sym_name"): positions for function, positions in found.items()}
