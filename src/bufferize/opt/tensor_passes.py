"""The passes on tensors, from upstream's options to ours."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bufferize.ir.errors import Message
from bufferize.ir.graph import Op
from bufferize.ir.symbols import TABLE_OPS
from bufferize.ir.types import Attribute, Tensor, Type
from bufferize.ops.arith import Scalar, Select
from bufferize.ops.buffers import ALIGNMENT
from bufferize.ops.memref import CLONE, Allocation
from bufferize.ops.model import touches_tensors
from bufferize.ops.options import DECLINE, Heuristic, Layout, Options
from bufferize.opt.environment import Environment
from bufferize.opt.options import UsageError
from bufferize.passes.one_shot import one_shot_bufferize
from bufferize.passes.own_types import as_tensors


def one_shot(root: Op, environment: Environment, **settings: Any) -> None:
    options = _without_nested_modules(root, _options(environment, settings))
    if options.allow_unknown_ops:
        options = _excluding(options, lambda op: _is_elementwise(op, environment))
    if settings["test_analysis_only"] or environment.statistics is not None:
        with as_tensors(root, environment.new_state()):
            _analyse_only(root, environment, options, settings)
    if settings["test_analysis_only"]:
        return
    environment.messages += one_shot_bufferize(root, environment.models, options).warnings
    if environment.statistics is not None:
        models = map(environment.models.unrestricted, root.walk())
        made = sum(isinstance(model, Allocation) and model is not CLONE for model in models)
        environment.count({"num-buffer-alloc": made})


def _without_nested_modules(root: Op, options: Options) -> Options:
    """With function boundaries, upstream takes one module at a time."""
    tables = [op for block in root.blocks() for op in block.ops if op.name in TABLE_OPS]
    nested = {op for table in tables for op in table.walk()}
    if not nested or not options.function_boundaries:
        return options
    return _excluding(options, nested.__contains__)


def _is_elementwise(op: Op, environment: Environment) -> bool:
    """Upstream leaves such an op on tensors, and a later pass of the user's may count on that."""
    model = environment.models.unrestricted(op)
    is_scalar_op = isinstance(model, Scalar) and op.name != "arith.index_cast"
    is_scalar_op &= not isinstance(model, Select)
    return is_scalar_op and touches_tensors(op)


def _excluding(options: Options, is_excluded: Callable[[Op], bool]) -> Options:
    allows = options.op_filter or (lambda op: True)
    return options._replace(op_filter=lambda op: not is_excluded(op) and allows(op))


def _analyse_only(
    root: Op, environment: Environment, options: Options, settings: dict[str, Any]
) -> None:
    from bufferize.passes import annotate, copy_insertion

    analysis = copy_insertion.analyse(root, environment.models, options)
    environment.count(copy_insertion.statistics(analysis))
    copy_insertion.check_promises(analysis)
    if settings["test_analysis_only"]:
        annotate.annotate_decisions(analysis)
    if settings["print_conflicts"]:
        annotate.annotate_conflicts(analysis)
    if settings["dump_alias_sets"]:
        annotate.annotate_alias_sets(analysis, environment.name_of)


def copy_insertion(root: Op, environment: Environment, **settings: Any) -> None:
    from bufferize.passes.copy_insertion import analyse, insert_copies

    options = _common_options(environment.options, settings)
    with as_tensors(root, environment.new_state()):
        environment.count(insert_copies(analyse(root, environment.models, options)))


def empty_elimination(root: Op, environment: Environment) -> None:
    from bufferize.passes.copy_insertion import analyse
    from bufferize.passes.empty_elimination import eliminate_empty_tensors

    options = environment.options._replace(function_boundaries=root.name in TABLE_OPS)
    eliminate_empty_tensors(analyse(root, environment.models, options))


def _common_options(options: Options, settings: dict[str, Any]) -> Options:
    if settings["must_infer_memory_space"]:
        options = _by_option(options, "must-infer-memory-space", memory_space=lambda _: DECLINE)
    return options._replace(function_boundaries=settings["bufferize_function_boundaries"])


def _by_option(options: Options, option: str, **hook: Any) -> Options:
    """Set the hook that an option of a pass stands for."""
    (name,) = hook
    if name in options.given():
        raise UsageError(f"'{option}' cannot be used with the hook `{name}`; drop one of them")
    return options._replace(**hook)


def _encoding(tensor: Tensor) -> Attribute | None:
    return tensor.encoding


def _options(environment: Environment, settings: dict[str, Any]) -> Options:
    options = _common_options(environment.options, settings)
    if settings["use_encoding_for_memory_space"]:
        options = _by_option(options, "use-encoding-for-memory-space", memory_space=_encoding)
    if settings["buffer_alignment"] not in (ALIGNMENT, options.alignment):
        options = _by_option(options, "buffer-alignment", alignment=settings["buffer_alignment"])
    return options._replace(
        boundary_layout=Layout(settings["function_boundary_type_conversion"]),
        unknown_layout=Layout(settings["unknown_type_conversion"]),
        allow_unknown_ops=settings["allow_unknown_ops"],
        copy_before_write=settings["copy_before_write"],
        unanalysed_functions=frozenset(settings["no_analysis_func_filter"]),
        heuristic=Heuristic(settings["analysis_heuristic"]),
        fuzzer_seed=settings["analysis_fuzzer_seed"],
        check_parallel_regions=settings["check_parallel_regions"],
        op_filter=_filter(environment, frozenset(settings["dialect_filter"])),
    )


def _filter(environment: Environment, dialects: frozenset[str]) -> Callable[[Op], bool] | None:
    theirs, reported = environment.options.op_filter, set()

    def can_store(op: Op, element: Type) -> bool:
        if op.source.can_store(element, op.origin):
            return True
        if element not in reported:
            reported.add(element)
            text = f"a memref cannot hold elements of type {element}, so their ops stay on tensors"
            environment.messages.append(Message("warning", op.location, text))
        return False

    def allows(op: Op) -> bool:
        if op.name.partition(".")[0] not in dialects or (theirs is not None and not theirs(op)):
            return False
        types = [value.type for value in (*op.operands, *op.results)]
        return all(can_store(op, type_.element) for type_ in types if type(type_) is Tensor)

    return allows if dialects else theirs
