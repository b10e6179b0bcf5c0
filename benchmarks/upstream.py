"""The opponent: upstream's passes, in the usual order and in five that are tuned for memory."""

from typing import Any


def _one_shot(order: str = "bottom-up") -> str:
    return (
        "one-shot-bufferize{bufferize-function-boundaries allow-return-allocs-from-loops"
        f" function-boundary-type-conversion=identity-layout-map analysis-heuristic={order}}},"
        "canonicalize,cse,canonicalize"
    )


_FREE_EARLY = "buffer-deallocation-pipeline,func.func(optimize-allocation-liveness)"
USUAL = f"builtin.module(eliminate-empty-tensors,{_one_shot()},{_FREE_EARLY})"
"""The whole job, and the opponent in compile time."""

_ANY = "!transform.any_op"
_STEP = f"({_ANY}) -> {_ANY}"
_IN_PLACE = f"""
  %functions = transform.structured.match ops{{["func.func"]}} in %root : {_STEP}
  transform.apply_patterns to %functions {{
    transform.apply_patterns.linalg.decompose_pad
    transform.apply_patterns.tensor.decompose_concat
    transform.apply_patterns.tensor.fold_tensor_empty
  }} : {_ANY}
  transform.structured.eliminate_empty_tensors %root : {_ANY}"""
"""Lets the operands of a `concat`, a `pad` or an elementwise op be computed in its result."""

_OWN_BUFFERS = "".join(
    f"""
  %empties_{op} = transform.structured.match ops{{["tensor.empty"]}} in %root : {_STEP}
  transform.foreach %empties_{op} : {_ANY} {{ ^bb0(%empty: {_ANY}):
    %users = transform.get_consumers_of_result %empty[0] : {_STEP}
    %writers = transform.select "linalg.{op}" in %users : {_STEP}
    %each = transform.merge_handles deduplicate %writers : {_ANY}
    %buffers, %new = transform.structured.bufferize_to_allocation %each
      {{bufferize_destination_only}} : {_ANY}
  }}"""
    for op in ("fill", "generic", "map", "broadcast", "transpose")
)
"""Exporters leave one `tensor.empty` to all layers, whose buffer would live from first to last."""

_ELIMINATE = "canonicalize,eliminate-empty-tensors"
TUNED = {
    "in place": (_IN_PLACE, f"{_ELIMINATE},{_one_shot()}"),
    "in place, top-down": (_IN_PLACE, f"{_ELIMINATE},{_one_shot('top-down')}"),
    "shared, hoisted": (
        _IN_PLACE,
        f"canonicalize,cse,{_ELIMINATE},{_one_shot()},func.func(buffer-loop-hoisting)",
    ),
    "late allocations": ("", _one_shot("top-down")),
    "own buffers": (_OWN_BUFFERS, _one_shot()),
}
"""A transform script, and the passes behind it. No one of them wins everywhere."""


def run(module: Any, pipeline: str) -> Any:
    from mlir.passmanager import PassManager

    if pipeline:
        PassManager.parse(pipeline, module.context).run(module.operation)
    return module


def run_tuned(module: Any, name: str) -> None:
    """A result that is an argument leaves the signature, since it would be copied otherwise."""
    script, passes = TUNED[name]
    run(module, "builtin.module(convert-elementwise-to-linalg)")
    _transform(module, script)
    uncopied = "symbol-privatize,drop-equivalent-buffer-results"
    lowered = "convert-bufferization-to-memref"
    run(module, f"builtin.module({passes},{uncopied},{_FREE_EARLY},{lowered})")


def _transform(module: Any, steps: str) -> None:
    from mlir import ir
    from mlir.dialects.transform import interpreter

    script = ir.Module.parse(
        f"""module attributes {{transform.with_named_sequence}} {{
        transform.named_sequence @steps(%root: {_ANY} {{transform.readonly}}) {{
          {steps}
          transform.yield }} }}""",
        module.context,
    )
    interpreter.apply_named_sequence(module, script.body.operations[0], script)
