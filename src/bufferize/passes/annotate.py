"""Writes the decisions of an analysis into the program, as the attributes that upstream uses."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from itertools import count

from bufferize.analysis.decisions import Decisions
from bufferize.analysis.inplace import could_write
from bufferize.analysis.program import Analysis
from bufferize.analysis.records import Access, AliasClass
from bufferize.analysis.summaries import ACCESS
from bufferize.ir.attributes import UNIT, Integer
from bufferize.ir.graph import Op, Value
from bufferize.ir.types import Attribute, Tensor
from bufferize.ops.control import Exit, Function
from bufferize.ops.model import UNKNOWN_OP
from bufferize.ops.reasons import Cause, Site

_KINDS_OF_ACCESS = ("none", "read", "write", "read-write")


def _analysed(analysis: Analysis) -> Iterator[Decisions]:
    for scope, decisions in analysis.decisions.items():
        is_left_out = analysis.options.function_boundaries and not analysis.models.allows(scope)
        if not is_left_out and scope.attr("sym_name") not in analysis.options.unanalysed_functions:
            yield decisions


def _is_in_place(access: Access, decisions: Decisions) -> bool:
    if decisions.models[access.op] is UNKNOWN_OP:  # Upstream assumes that such an op writes.
        return could_write(access)
    # Upstream's terminators never copy: there, the loop or the function does it for them.
    return access.reason is None or isinstance(decisions.models[access.op], Exit)


def annotate_decisions(analysis: Analysis) -> None:
    """Say which operands work in place, and what functions do with their arguments."""
    for decisions in _analysed(analysis):
        for op, accesses in decisions.facts.accesses.items():
            marks = ["none"] * len(op.operands)
            for access in accesses:
                marks[access.use.index] = "true" if _is_in_place(access, decisions) else "false"
            if accesses:
                op.set_attr("__inplace_operands_attr__", tuple(marks))
    for function in analysis.summaries:
        is_skipped = function.attr("sym_name") in analysis.options.unanalysed_functions
        if analysis.crosses_boundary(function) and not is_skipped:
            _annotate_function(function, analysis)


def _annotate_function(function: Op, analysis: Analysis) -> None:
    summary, inputs = analysis.summaries[function], Function.signature(function).inputs
    annotations = Function.annotations(function, "arg_attrs", len(inputs))
    for k, type_ in enumerate(inputs):
        if type(type_) is Tensor:
            kind = _KINDS_OF_ACCESS[(k in summary.reads) + 2 * (k in summary.writes)]
            annotations[k].setdefault(ACCESS, kind)
    Function.annotate(function, "arg_attrs", annotations)
    equal = [-1 if result.equals is None else result.equals for result in summary.results]
    if any(position >= 0 for position in equal):
        for end in analysis.models.returns(function):
            end.set_attr("__equivalent_func_args__", tuple(map(Integer, equal)))


def annotate_conflicts(analysis: Analysis) -> None:
    """Mark the definition, the write and the read behind each copy, with a common number."""
    conflicts, unwritable = count(), count()
    for decisions in _analysed(analysis):
        for accesses in reversed(decisions.facts.accesses.values()):
            for reason in (access.reason for access in accesses):
                if reason is None or reason.definition is None:
                    continue
                value = _spelled(reason.definition)
                if reason.cause is Cause.READ_ONLY:
                    mark = f"W_{next(unwritable)}[NOT-WRITABLE: {value}]"
                    reason.definition.op.set_attr(mark, UNIT)
                elif reason.write and reason.read:
                    name, write, read = f"C_{next(conflicts)}", reason.write, reason.read
                    reason.definition.op.set_attr(f"{name}[DEF: {value}]", UNIT)
                    write.op.set_attr(f"{name}[CONFL-WRITE: {write.position}]", UNIT)
                    read.op.set_attr(f"{name}[READ: {read.position}]", UNIT)


def _spelled(definition: Site) -> str:
    value = definition.value
    assert value is not None
    return f"{'result' if value.op else 'bbArg'} {value.position}"


def annotate_alias_sets(analysis: Analysis, name_of: Callable[[Value], str] | None = None) -> None:
    """List the aliases of each tensor. Without `name_of`, tensors are numbered in order."""
    sets: dict[Value, list[str]] = {}
    for decisions in _analysed(analysis):
        members: dict[AliasClass, list[str]] = {}
        for number, (value, node) in enumerate(decisions.facts.nodes.items()):
            sets[value] = members.setdefault(node.aliases.root(), [])
            sets[value].append(name_of(value) if name_of else f"%{number}")

    def listed(values: Iterable[Value]) -> tuple[Attribute, ...]:
        return tuple([tuple(reversed(sets[value])) for value in values if value in sets])

    for op in (analysis.root, *analysis.root.walk()):
        if results := listed(op.results):
            op.set_attr("__opresult_alias_set_attr__", results)
        args = tuple([tuple([listed(block.args) for block in region]) for region in op.regions])
        if any(map(any, args)):
            op.set_attr("__bbarg_alias_set_attr__", args)
