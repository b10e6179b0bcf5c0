"""Helpers for tests: bufferize a program, run it under the JIT, and look at what came out."""

import numpy as np
from mlir import ir

from bufferize.hosts.mlir.jit import Executable
from bufferize.hosts.mlir.jit.signature import signatures
from bufferize.hosts.mlir.tree import copy_module

CONFLICT = """
func.func @main(%t: tensor<4xf32>, %x: f32) -> (tensor<4xf32>, f32) {
  %i = arith.constant 1 : index
  %u = tensor.insert %x into %t[%i] : tensor<4xf32>
  %old = tensor.extract %t[%i] : tensor<4xf32>
  return %u, %old : tensor<4xf32>, f32
}"""
HOST = "mlir"
"""Where `bufferized` does its work. See conftest.py."""
_CONTEXT = ir.Context()
_CONTEXT.enable_multithreading(False)
_CONTEXT.allow_unregistered_dialects = True


def parse(program):
    """A module of its own, from text or from another module."""
    return ir.Module.parse(program, _CONTEXT) if isinstance(program, str) else copy_module(program)


def bufferized(program, **run_options):
    """A verified, bufferized copy of the program."""
    from bufferize.api import run

    module = parse(program)
    if HOST == "xdsl":
        import xdsl_support

        flags = dict.fromkeys(
            ("print_generic_op_form", "enable_debug_info", "use_local_scope"), True
        )
        twin = xdsl_support.parse(module.operation.get_asm(**flags))
        run(twin, **run_options)
        xdsl_support.assert_well_linked(twin)
        return parse(xdsl_support.generic(twin))
    run(module, **run_options)
    module.operation.verify()
    return module


def measure(module, *inputs, entry="main", out_shapes=()):
    """Run a program on memrefs. Asserts that it does not crash, leak, or free or write badly.

    Returns the `Outcome`: `returned`, `arguments`, `peak_bytes`, `allocations` and so on.
    """
    outcome = Executable(parse(module)).call(entry, inputs, out_shapes=out_shapes, timeout=60)
    assert not outcome.problems, "; ".join(outcome.problems)
    return outcome


def execute_buffers(module, *inputs, entry="main"):
    """The list of results, as arrays, of a program that is already bufferized."""
    return measure(module, *inputs, entry=entry).returned


def execute(program, *inputs, entry="main", out_shapes=(), **run_options):
    """Bufferize and run. Returns the list of results, as arrays.

    Asserts what `measure` does, and that preserved arguments keep their values.
    """
    original = parse(program)
    signature = signatures(original)[entry]
    module = bufferized(original, **run_options)
    outcome = measure(module, *inputs, entry=entry, out_shapes=out_shapes)
    assert_preserved(signature, inputs, outcome, run_options.get("args", "preserve"))
    return outcome.results(signature)


def execute_reference(program, *inputs, entry="main"):
    """The list of results of the reference of `--check`, which frees nothing."""
    from bufferize.api import make_reference

    reference = parse(program)
    make_reference(reference)
    outcome = Executable(reference).call(entry, inputs, timeout=60)
    assert not outcome.errors, "; ".join(outcome.errors)
    return outcome.returned


def assert_preserved(signature, inputs, outcome, args):
    for index, slot in enumerate(signature.arguments):
        if slot.kind == "tensor" and not slot.may_be_written(args):
            given = slot.accept(inputs[index], "input")
            same = np.array_equal(outcome.arguments[index], given, equal_nan=True)
            assert same, f"writes to preserved argument {index}"


def count(module, op_name):
    """How many ops of this name the program holds, at any depth."""
    names = []

    def visit(op):
        names.append(op.name)
        return ir.WalkResult.ADVANCE

    module = parse(module) if isinstance(module, str) else module
    module.operation.walk(visit)
    return names.count(op_name)
