"""Lowers a bufferized module to the LLVM dialect, behind the C functions of its interface."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from bufferize.hosts.mlir import diagnostics, lowering, tree
from bufferize.hosts.mlir.bindings import ir_of, place_of
from bufferize.hosts.mlir.jit.preconditions import assert_sizes_fit
from bufferize.hosts.mlir.jit.retyping import flatten_memory_spaces
from bufferize.hosts.mlir.lowering import copies, floats, linking, outlining, weights
from bufferize.hosts.mlir.native import entries, failures
from bufferize.hosts.mlir.native.interface import Interface, identifier
from bufferize.ir.errors import BufferizeError, Location, Message

# The attribute by which each op names a function or a global.
_REFERENCES = {"func.call": "callee", "func.constant": "value", "memref.get_global": "name"}
_OF_NO_USE = ("arg_attrs", "res_attrs", "llvm.emit_c_interface")
# The ops that would lower to calls of a run-time library, by the start of their names.
_REMEDIES = {
    "vector.print": "remove it, or return the value",
    "async.": "remove the tasks, or lower the module with a pipeline of your own",
    "omp.": "use `scf` loops, or take the output of --emit=llvm to a compiler with OpenMP",
}


class Library(NamedTuple):
    module: Any
    """In the LLVM dialect. It declares its weights, and does not hold them."""
    interface: Interface
    weights: list[weights.Weight]
    externals: dict[str, Location | None]
    """The functions and globals that the program uses and leaves to the linker."""
    has_state: bool
    """Whether a call may change a global."""


def build(module: Any, interface: Interface) -> Library:
    """The module is used up."""
    root = module.operation
    _refuse_run_times(root)
    symbols = linking.symbols(root)
    has_state = any(_is_global(op) and "constant" not in op.attributes for op in symbols.values())
    with root.context, root.location:
        externals = _hide_definitions(root, symbols)
        flatten_memory_spaces(root)
    detached = weights.detach(root)
    assert_sizes_fit(root)
    adapters = [entries.adapter(entry, symbols[entry.name]) for entry in interface.entries]
    linking.add(root, "\n".join([*_declarations(interface, symbols), *adapters]))
    messages, used_floats = failures.number_assertions(root), floats.used_in(root)
    copies.strided_to_linalg(root)
    with root.context, root.location:
        nests = outlining.share_nests(root)
    lowering.lower(root)
    # LLVM optimises less in a function that calls `setjmp`, as those that call the adapters do.
    _forbid_inlining(root, [*nests, *map(entries.adapter_of, interface.entries)])
    failures.export(root, interface, messages)
    floats.supply_helpers(root, used_floats)
    return Library(module, interface, detached, externals, has_state)


def embed_weights(library: Library) -> None:
    weights.embed(library.module.operation, library.weights)


def declare_weights(library: Library, *, are_near: bool) -> None:
    """Leave them to whoever links the module. `are_near` says that it puts them into its file."""
    ir, symbols = ir_of(library.module), linking.symbols(library.module.operation)
    with library.module.context:
        for weight in library.weights:
            attributes = symbols[weight.name].attributes
            attributes["linkage"] = ir.Attribute.parse("#llvm.linkage<external>")
            if are_near:
                attributes["dso_local"] = ir.UnitAttr.get()


@contextmanager
def translating(module: Any) -> Iterator[None]:
    """Within the block, an op that MLIR cannot translate to LLVM's IR is an error at its line."""
    messages: list[Message] = []
    try:
        with diagnostics.collecting(module.context, messages):
            yield
    except (RuntimeError, ValueError, ir_of(module).MLIRError) as failure:
        first = next(iter(messages), Message("error", None, str(failure)))
        problem = first.text.partition("\n")[0].rstrip(".")
        remedy = "LLVM does not take this op, so write it in another way"
        raise BufferizeError(f"{problem}; {remedy}", first.location) from None


def _refuse_run_times(module: Any) -> None:
    starts = tuple(_REMEDIES)
    for op in tree.walk(module):
        if op.name.startswith(starts):
            remedy = next(text for start, text in _REMEDIES.items() if op.name.startswith(start))
            problem = f"'{op.name}' needs a run-time library besides libc and libm; {remedy}"
            raise BufferizeError(problem, place_of(op.location))


def _is_global(op: Any) -> bool:
    return op.name in ("memref.global", "llvm.mlir.global")


def _hide_definitions(module: Any, symbols: dict[str, Any]) -> dict[str, Location | None]:
    """Give them names that no C function has, such as `main` or `expf`. Returns the externals."""
    ir, hidden, externals = ir_of(module), dict[Any, Any](), {}
    for name, op in symbols.items():
        is_function = op.name == "func.func" and not linking.is_declaration(op)
        if is_function or (op.name == "memref.global" and "initial_value" in op.attributes):
            new = f"bufferize.{len(hidden)}.{identifier(name)}"
            hidden[ir.FlatSymbolRefAttr.get(name)] = ir.FlatSymbolRefAttr.get(new)
            op.attributes["sym_name"] = ir.StringAttr.get(new)
            op.attributes["sym_visibility"] = ir.StringAttr.get("private")
            for key in filter(op.attributes.__contains__, _OF_NO_USE):
                del op.attributes[key]
    for op in tree.walk(module):
        if (key := _REFERENCES.get(op.name)) is None:
            continue
        if (target := op.attributes[key]) in hidden:
            op.attributes[key] = hidden[target]
        else:
            declaration = symbols[target.value]
            has_adapter = "llvm.emit_c_interface" in declaration.attributes
            externals["_mlir_ciface_" * has_adapter + target.value] = place_of(declaration.location)
    return externals


def _forbid_inlining(module: Any, names: list[str]) -> None:
    """The lowering drops this attribute of a `func.func`."""
    symbols = linking.symbols(module)
    for name in names:
        symbols[name].attributes["no_inline"] = ir_of(module).UnitAttr.get(module.context)


def _declarations(interface: Interface, symbols: dict[str, Any]) -> list[str]:
    functions = (symbols[entry.name] for entry in interface.entries)
    return [
        f"func.func private @{tree.name_of(op)}{op.attributes['function_type'].value}"
        for op in functions
    ]
