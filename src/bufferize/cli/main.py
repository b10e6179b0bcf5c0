"""`bufferize`: the whole job, from a program on tensors to a leak-free program on memrefs."""

from __future__ import annotations

import argparse
from typing import NoReturn

import bufferize
from bufferize.cli import files, process


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="bufferize",
        description="Turn an MLIR program on tensors into a leak-free program on memrefs.",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add("input", nargs="?", default=files.STANDARD, help="text or bytecode (default: stdin)")
    add("-o", dest="output", default=files.STANDARD, metavar="FILE", help="(default: stdout)")
    add("--version", action="version", version=f"bufferize {bufferize.__version__}")
    add(
        "--args",
        choices=("preserve", "update", "donate"),
        default="preserve",
        help="what public functions may do to their arguments: never write them (the default),"
        " write those that the program names as destinations, or also use them as scratch",
    )
    add("--out-params", action="store_true")
    add("--arena", action="store_true")
    add("--arena-limit", type=int)
    add("--models", action="append", default=[])
    add("--allow-unknown-ops", action="store_true", help="keep ops without a model on tensors")
    add("--mlir", default="mlir", metavar="PACKAGE", help="another build of MLIR's bindings")
    add("--emit-bytecode", action="store_true", help="write bytecode instead of text")
    add("--mlir-print-op-generic", action="store_true", help="print the generic form")
    add("--mlir-print-debuginfo", action="store_true", help="print locations")
    return parser


def _run(options: argparse.Namespace) -> int:
    process.spare_numpy()
    from bufferize import api
    from bufferize.hosts.mlir import host, text

    name, data = files.display_name(options.input), files.read(options.input)
    context = text.new_context(options.mlir, allow_unregistered=True)
    module = text.parse(data, name, context, options.input)
    api.run(
        module,
        args=options.args,
        out_params=options.out_params,
        arena=options.arena,
        arena_limit=options.arena_limit,
        allow_unknown_ops=options.allow_unknown_ops,
        models=options.models,
    )
    host.verify(module.operation, "this is a fault in bufferize, or in a model given to it")
    output = text.serialise(
        module,
        bytecode=options.emit_bytecode,
        print_generic_op_form=options.mlir_print_op_generic,
        enable_debug_info=options.mlir_print_debuginfo,
    )
    files.write(options.output, output)
    return 0


def main() -> NoReturn:
    process.exit_after("bufferize", lambda: _run(_parser().parse_args()))
