"""Makes each copy that the analysis asks for a `bufferization.alloc_tensor`, staying on tensors."""

from __future__ import annotations

from bufferize.analysis.decisions import Decisions
from bufferize.analysis.program import Analysis
from bufferize.analysis.records import Access
from bufferize.analysis.residence import Residence
from bufferize.ir.attributes import segments
from bufferize.ir.graph import Op, Value
from bufferize.ir.slices import dynamics
from bufferize.ir.symbols import enclosing_table, is_table
from bufferize.ir.types import Attribute
from bufferize.ops.builders import TensorBuilder
from bufferize.ops.op_index import OpIndex
from bufferize.ops.options import Options
from bufferize.ops.registry import Models
from bufferize.ops.use import PART
from bufferize.passes.one_shot import restrict
from bufferize.passes.validate import broken_promise, validate

ALLOC_TENSOR = "bufferization.alloc_tensor"


def analyse(root: Op, models: Models, options: Options) -> Analysis:
    """The analysis for a pass that stays on tensors, which any op can."""
    options = options._replace(allow_unknown_ops=True)
    models = restrict(models, options)
    validate(OpIndex([root, *root.walk()], models), models, options)
    return Analysis(root, models, options)


def _own_scopes(analysis: Analysis) -> list[Decisions]:
    """Those that are not in a nested symbol table."""
    root = analysis.root
    table = root if is_table(root) else enclosing_table(root)
    return [
        decisions
        for scope, decisions in analysis.decisions.items()
        if scope is root or (not is_table(scope) and enclosing_table(scope) is table)
    ]


def statistics(analysis: Analysis) -> dict[str, int]:
    """How many tensor operands work in place and how many do not, under upstream's names."""
    scopes = _own_scopes(analysis)
    copied = [x.reason is not None for scope in scopes for x in scope.facts.all_accesses()]
    return {"num-tensor-in-place": copied.count(False), "num-tensor-out-of-place": sum(copied)}


def check_promises(analysis: Analysis) -> None:
    """Refuse if an op that promises to write its very destination cannot."""
    for decisions in analysis.decisions.values():
        for access in decisions.facts.all_accesses():
            if access.reason is not None and access.use.must_be_in_place and access.writes:
                broken_promise(access.op, access.reason, analysis.options)


def insert_copies(analysis: Analysis) -> dict[str, int]:
    """Leaves nested symbol tables alone. Returns the statistics; the analysis is then outdated."""
    check_promises(analysis)
    counts = statistics(analysis)
    spaces = Residence(analysis.root, analysis.models).spaces
    for decisions in _own_scopes(analysis):
        of_results = list(decisions.loads.values())
        for access in decisions.facts.all_accesses():
            if access.use.relation is PART and not access.writes:
                of_results.append(access)  # Of a slice, only the slice is copied.
            elif access.reason is not None:
                _copy_operand(access, analysis.models, spaces.get(access.node.value))
        for access in of_results:
            if access.reason is not None:
                _copy_result(access, spaces.get(access.targets[0].value))
    return counts


def _copy_operand(access: Access, models: Models, space: Attribute | None) -> None:
    op, outer, index = access.op, models.outside_closed(access.op), access.use.index
    builder = TensorBuilder(outer.block, outer, op)
    old = op.operands[index]
    resolved = models.of(op).resolve_conflict(op, access.use, old, builder)
    op.set_operand(index, resolved or _allocate(builder, old, access, space))


def _copy_result(access: Access, space: Attribute | None) -> None:
    value = access.targets[0].value
    users = list(value.uses)
    twin = _allocate(TensorBuilder.behind(access.op), value, access, space)
    for user, position in users:
        user.set_operand(position, twin)


def _allocate(
    builder: TensorBuilder, like: Value, access: Access, space: Attribute | None
) -> Value:
    if like.tensor.shape is None:
        raise access.op.error(
            f"{like.type} has to be copied, and {ALLOC_TENSOR} needs a rank; cast it to a ranked"
            " tensor, or run one-shot-bufferize, which can copy it"
        )
    if access.needs_contents:
        attrs = {"operandSegmentSizes": segments(0, 1, 0)}
        return builder.value(ALLOC_TENSOR, (like,), like.type, attrs)
    sizes = dynamics(builder.sizes(like))
    placed = {"operandSegmentSizes": segments(len(sizes), 0, 0), "memory_space": space}
    return builder.value(ALLOC_TENSOR, sizes, like.type, placed)
