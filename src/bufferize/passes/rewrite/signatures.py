"""Rewrites function signatures, returns and calls."""

from __future__ import annotations

from bufferize.analysis.arguments import WRITABLE
from bufferize.analysis.program import Analysis
from bufferize.analysis.records import Node
from bufferize.analysis.residence import Residence, may_state_residence
from bufferize.ir import layouts
from bufferize.ir.graph import Op, Value
from bufferize.ir.layouts import stated_layout
from bufferize.ir.types import Attribute, FunctionType, MemRef, Tensor, Type
from bufferize.ops.control import Call, Function
from bufferize.ops.kinds import misfit
from bufferize.ops.model import tensor_positions
from bufferize.ops.options import Layout, is_disguised
from bufferize.ops.reasons import Reason
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.segments import drop_operands, drop_results
from bufferize.passes.rewrite.strides import keeps_rows, strided_nodes
from bufferize.passes.validate import refuse_unsupported

_BUFFER_LAYOUT = "bufferization.buffer_layout"
_AT_BOUNDARY = Reason.layout("the function's signature asks for another layout or memory space")


class Signatures:
    """Arguments get their types from the callers down, and results from the callees up."""

    def __init__(self, analysis: Analysis, rewriter: Rewriter) -> None:
        self.analysis = analysis
        self.graph = analysis.graph
        self.rewriter = rewriter
        self.options = rewriter.options
        self.types: dict[Op, FunctionType] = {}
        self._converted: dict[FunctionType, FunctionType] = {}
        self._buffer_types: dict[Tensor, MemRef] = {}
        self._inferred: set[Op] = set()
        """Functions whose results take the types of what they return."""
        self._dropped: dict[Op, set[int]] = {}
        """The results that leave a signature, because each is certainly an argument."""
        self._returns: list[Op] = []
        self._strided: dict[Op, set[Node]] = {}
        self._caller = {call: scope for scope, calls in self.graph.calls.items() for call in calls}
        has_calls = self.options.policy.chooses_signatures and bool(self.graph.callee)
        self._spaces: dict[Value, Attribute] = {}
        if has_calls and any(
            map(may_state_residence, map(analysis.models.named, self.graph.names))
        ):
            self._spaces = Residence(analysis.root, analysis.models).spaces
        for group in reversed(analysis.groups):
            for function in group:
                if analysis.crosses_boundary(function):
                    self._declare(function, self.graph.is_recursive(group))
        if self.options.function_boundaries and self.graph.passes_functions:
            self._retype_function_values()

    def strided(self, scope: Op) -> set[Node]:
        if scope not in self._strided:
            self._strided[scope] = strided_nodes(self.analysis.decisions[scope], self.rewriter)
        return self._strided[scope]

    def _boundary_type(self, type_: Type, function: Op) -> Type:
        if isinstance(type_, FunctionType):
            return self._convert(type_, function)
        if not isinstance(type_, Tensor):
            return type_
        if type_ not in self._buffer_types or self.options.argument_type:
            self._buffer_types[type_] = self._buffer_type(type_, function)
        return self._buffer_types[type_]

    def _buffer_type(self, type_: Tensor, function: Op) -> MemRef:
        self.rewriter.anchor = function
        refuse_unsupported(function, type_)
        dense = self.rewriter.dense_type(type_)
        if self.options.argument_type and not is_disguised(type_):
            return self.options.argument_type(type_, dense.space, function)
        is_dense = self.options.boundary_layout is Layout.IDENTITY
        usual = dense if is_dense else layouts.with_any_layout(dense)
        return self.rewriter.laid_out_type(type_) or usual

    def _convert(self, type_: FunctionType, function: Op) -> FunctionType:
        converted = None if self.options.argument_type else self._converted.get(type_)
        if converted is None:
            converted = self._converted[type_] = FunctionType(
                tuple([self._boundary_type(item, function) for item in type_.inputs]),
                tuple([self._boundary_type(item, function) for item in type_.results]),
            )
        return converted

    def _declare(self, function: Op, is_recursive: bool) -> None:
        signature = self._convert(Function.signature(function), function)
        inputs = list(signature.inputs)
        if function.attr("arg_attrs"):
            self._apply_annotations(function, inputs)
        if not Function.is_declaration(function):
            is_ours = self.options.policy.chooses_signatures and self.graph.is_internal(function)
            infers = is_ours or self.options.boundary_layout is Layout.INFER
            if infers and not is_recursive and function not in self.graph.address_taken:
                self._inferred.add(function)
            if self.options.policy.chooses_signatures and (is_ours or function in self._inferred):
                results = enumerate(self.analysis.summaries[function].results)
                if dropped := {k for k, result in results if result.equals is not None}:
                    self._dropped[function] = dropped
            strided = self._strided_arguments(function) if is_ours and not is_recursive else {}
            for position, (arg, type_) in enumerate(zip(function.body.args, inputs)):
                if type(arg.type) is Tensor and isinstance(type_, MemRef):
                    if position in strided:
                        relaxed = (
                            layouts.with_rows if strided[position] else layouts.with_any_layout
                        )
                        type_ = relaxed(type_)
                    if is_ours and (space := self._space_passed(function, position)) is not None:
                        type_ = type_._replace(space=space)
                    inputs[position] = type_
                    self.rewriter.retype(arg, type_)
        self.types[function] = FunctionType(tuple(inputs), signature.results)

    def _apply_annotations(self, function: Op, inputs: list[Type]) -> None:
        annotations = Function.annotations(function, "arg_attrs", len(inputs))
        for position, attrs in enumerate(annotations):
            type_, layout = inputs[position], attrs.pop(_BUFFER_LAYOUT, None)
            if layout is not None and isinstance(type_, MemRef):
                inputs[position] = type_._replace(layout=stated_layout(layout))
            if not self.options.policy.chooses_signatures:
                attrs.pop(WRITABLE, None)
        Function.annotate(function, "arg_attrs", annotations)

    def _strided_arguments(self, function: Op) -> dict[int, bool]:
        """By position, each with whether its rows are contiguous at every call."""
        found: dict[int, bool] = {}
        for call in self.graph.callers[function]:
            caller = self._caller[call]
            strided, leading = self.strided(caller), self.graph.leading(call)
            facts = self.analysis.decisions[caller].facts
            for access in facts.accesses.get(call, ()):
                if access.reason is None and access.node in strided:
                    position = access.use.index - leading
                    has_rows = keeps_rows(access.node, facts, strided, self.rewriter)
                    found[position] = has_rows and found.get(position, True)
        return found

    def _space_passed(self, function: Op, position: int) -> Attribute | None:
        """The memory space that the program states for an argument, if all calls agree."""
        if not self._spaces:
            return None
        passed = {
            self._spaces.get(self.graph.arguments(call)[position])
            for call in self.graph.callers[function]
        }
        return passed.pop() if len(passed) == 1 else None

    def _retype_function_values(self) -> None:
        for op in (self.analysis.root, *self.analysis.root.walk()):
            for value in (*op.results, *(arg for block in op.blocks() for arg in block.args)):
                if isinstance(value.type, FunctionType):
                    value.retype(self._convert(value.type, op))

    def note_return(self, op: Op) -> None:
        self._returns.append(op)

    def finish(self, function: Op) -> None:
        """Settle the results, now that the body has been rewritten."""
        original, (inputs, declared) = Function.signature(function), self.types[function]
        results = list(declared)
        for position, (old, new) in enumerate(zip(original.results, declared)):
            if isinstance(old, Tensor) and isinstance(new, MemRef) and self._returns:
                results[position] = self._settle(function, position, new)
        self.types[function] = signature = FunctionType(inputs, tuple(results))
        if function in self._dropped:
            signature = self._drop_arguments_returned(function, signature)
        if signature != original:
            function.set_attr("function_type", signature)
        self._returns = []

    def _settle(self, function: Op, position: int, type_: MemRef) -> MemRef:
        rewriter, summary = self.rewriter, self.analysis.summaries[function]
        equals = summary.results[position].equals
        buffers = [end.operands[position] for end in self._returns]
        if equals is not None:
            # Callers count on this, though a change of layout may have moved the value.
            arg = function.body.args[equals]
            for end, buffer in zip(self._returns, buffers):
                if equals in summary.writes and buffer is not arg:
                    rewriter.move_before(end)
                    rewriter.copy(buffer, arg, _AT_BOUNDARY)
            if function in self._dropped:
                return type_
            if arg.memref.shape == type_.shape:
                key = rewriter.subset(arg).key
                buffers = [x if rewriter.subset(x).key == key else arg for x in buffers]
        if function in self._inferred:
            if self.options.policy.chooses_signatures:
                type_ = layouts.joined([buffer.memref for buffer in buffers], type_.shape)
            elif len(exact := {rewriter.state.uncast(buffer).memref for buffer in buffers}) == 1:
                type_, buffers = exact.pop(), [rewriter.state.uncast(buffer) for buffer in buffers]
        for end, buffer in zip(self._returns, buffers):
            rewriter.move_before(end)
            end.set_operand(position, rewriter.convert(buffer, type_, _AT_BOUNDARY))
        return type_

    def _drop_arguments_returned(self, function: Op, signature: FunctionType) -> FunctionType:
        dropped = self._dropped[function]
        kept = [k for k in range(len(signature.results)) if k not in dropped]
        for end in self._returns:
            drop_operands(end, dropped)
        if annotations := function.attr("res_attrs"):
            Function.annotate(function, "res_attrs", [annotations[k] for k in kept])
        return FunctionType(signature.inputs, tuple([signature.results[k] for k in kept]))

    def call(self, op: Op, model: Call) -> None:
        rewriter, callee = self.rewriter, self.graph.callee.get(op)
        signature = self.types.get(callee) if callee else op.operands and op.operands[0].type
        if not isinstance(signature, FunctionType):
            raise op.error("the callee stays on tensors; bufferize its module too")
        if len(op.operands) != model.leading + len(signature.inputs):
            problem = f"its callee takes {len(signature.inputs)} arguments; see `leading`"
            raise misfit(op, "Call", problem)
        for index, type_ in enumerate(signature.inputs, model.leading):
            if isinstance(type_, MemRef) and op.operands[index].type != type_:
                op.set_operand(index, rewriter.convert(op.operands[index], type_, _AT_BOUNDARY))
        rewriter.move_behind(op)
        for position in tensor_positions(op.results):
            result, type_ = op.results[position], signature.results[position]
            assert isinstance(type_, MemRef)
            shape = result.tensor.shape
            equals = self.analysis.summaries[callee].results[position].equals if callee else None
            rewriter.retype(result, type_)
            buffer = result if equals is None else op.operands[model.leading + equals]
            if buffer.memref.shape != shape:
                buffer = rewriter.recast(buffer, shape)
            rewriter.bind(result, buffer)
        if callee in self._dropped:
            drop_results(op, self._dropped[callee])
            op.set_attr("res_attrs", None)
