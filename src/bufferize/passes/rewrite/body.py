"""Rewrites the ops of one function: makes the copies that were decided, then asks each model."""

from __future__ import annotations

from functools import cache

from bufferize.analysis.decisions import Decisions
from bufferize.analysis.records import Access
from bufferize.ir import order
from bufferize.ir.attributes import UNIT
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.types import Tensor
from bufferize.ops.arith import Constant
from bufferize.ops.asynchrony import Launch
from bufferize.ops.control import Branching, Call, Exit, Jump, Loop, Return, SharedOutputs
from bufferize.ops.model import UNKNOWN_OP, OpModel, touches_tensors
from bufferize.ops.reasons import Cause
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.use import PART
from bufferize.passes.rewrite.control import CarriedAlone, ControlRewrite
from bufferize.passes.rewrite.signatures import Signatures
from bufferize.passes.validate import broken_promise


@cache
def _is_control(kind: type) -> bool:
    return issubclass(kind, (Exit, Loop, Branching, SharedOutputs, Jump, Call))


class BodyRewrite:
    def __init__(self, decisions: Decisions, signatures: Signatures, rewriter: Rewriter) -> None:
        self.decisions = decisions
        self.signatures = signatures
        self.rewriter = rewriter
        self.control = ControlRewrite(decisions, signatures, rewriter, self._block)
        self._closed: set[Block] = set()

    def run(self) -> CarriedAlone:
        scope = self.decisions.facts.scope
        first = scope.body.ops[0] if self.decisions.copied_at_definition else scope
        for arg in scope.body.args if self.decisions.copied_at_definition else ():
            self.rewriter.move_before(first)
            self._copy_at_definition(arg)
        if self.decisions.promises and self.decisions.facts.policy.tolerates_broken_promises:
            for op, reason in self.decisions.promises.broken.items():
                self.rewriter.state.warnings += broken_promise(op, reason, self.rewriter.options)
        self._regions(scope)
        carried_alone = self.control.carried_alone
        del self.control  # It refers back to this, and would keep all decisions alive.
        return carried_alone

    def _copy_at_definition(self, value: Value) -> None:
        if reason := self.decisions.copied_at_definition.get(value):
            self.rewriter.bind(
                value, self.rewriter.replacement(value, self.rewriter.buffers[value], reason)
            )

    def _regions(self, op: Op) -> None:
        for region in op.regions:
            for block in order.reachable(region) if len(region) > 1 else region:
                self._block(block)

    def _block(self, block: Block) -> None:
        accesses_of, models = self.decisions.facts.accesses, self.decisions.models
        if self.decisions.facts.models.unrestricted(block.owner).closed:
            self._closed.add(block)
        for op in filter(accesses_of.__contains__, block.ops):
            accesses, model = accesses_of[op], models[op]
            if op.regions and not touches_tensors(op):
                self._regions(op)
            elif model is UNKNOWN_OP:
                self._bridge(op, accesses)
            else:
                self._op(op, model, accesses)

    def _op(self, op: Op, model: OpModel, accesses: list[Access]) -> None:
        rewriter = self.rewriter
        self._move_before(op)
        late = None
        uses, undefined = [], []
        for access in accesses:
            use = access.use
            uses.append(use)
            buffer = rewriter.buffers.get(use.value) or self._to_buffer(use.value)
            if access.reason is not None and access not in self.control.copied_in_place:
                if use.relation is PART and not access.writes:
                    late = access
                else:
                    buffer = self._detach(access, buffer)
            op.set_operand(use.index, buffer)
            if access.node.definition is None and access.reads and not access.writes:
                undefined.append(buffer)
        rewriter.uses = uses
        kind: type = type(model)
        if _is_control(kind):
            self._control(op, model)
            return
        if op.regions:
            if isinstance(model, Launch):
                model.enter(op, rewriter)
            self._regions(op)
            self._move_before(op)
            rewriter.uses = uses
        if self.decisions.loads:
            late = late or self.decisions.loads.get(op)
        following = op.next
        if undefined and self.decisions.facts.policy.precise_conflicts:
            rewriter.undefined = [x for x in undefined if op.operands.count(x) == 1]
        model.rewrite(op, rewriter)
        rewriter.undefined = ()
        if not accesses and op.results and self.decisions.copied_at_definition:
            self._copy_at_definition(op.results[0])
        if late is not None and late.reason is not None:
            # Of a slice, only the slice is copied.
            if op.parent is not None:
                rewriter.before = following
            value = late.targets[0].value
            rewriter.bind(value, self._detach(late, rewriter.buffers[value]))

    def _control(self, op: Op, model: OpModel) -> None:
        if isinstance(model, Return):
            self.signatures.note_return(op)
        elif isinstance(model, Exit):
            if isinstance(self.decisions.models.get(op.block.owner), Launch):
                self.rewriter.yielded[op] = [use.index for use in self.rewriter.uses]
        elif isinstance(model, Call):
            self.signatures.call(op, model)
        elif isinstance(model, Loop):
            self.control.loop(op, model)
        elif isinstance(model, Branching):
            self._regions(op)
            self.control.branching(op, model)
        elif isinstance(model, SharedOutputs):
            self.control.shared_outputs(op, model)
        elif isinstance(model, Jump):
            self.control.jump(op, model)

    def _move_before(self, op: Op) -> None:
        rewriter, outer, block = self.rewriter, op, op.block
        while block in self._closed:
            outer = block.owner
            block = outer.block
        rewriter.block, rewriter.before, rewriter.anchor = block, outer, op

    def _detach(self, access: Access, buffer: Value) -> Value:
        """A new buffer in place of `buffer`."""
        rewriter, reason = self.rewriter, access.reason
        assert reason is not None
        if access.use.must_be_in_place and access.writes and not self.decisions.copies_all:
            rewriter.state.warnings += broken_promise(access.op, reason, rewriter.options)
        tensor = access.use.value
        if (
            reason.cause is Cause.CARRIED
            and tensor in rewriter.bridged
            and not access.writes
            and not rewriter.options.policy.guards_unknown_ops
        ):
            # Whoever bufferizes it later makes the copy, if a writable buffer needs one.
            return rewriter.value("bufferization.to_buffer", (tensor,), buffer.type)
        if self.decisions.copies_all:
            return rewriter.duplicate(buffer, reason)
        model = self.decisions.models[access.op]
        if resolved := model.resolve_conflict(access.op, access.use, buffer, rewriter):
            return resolved
        is_operand = access.use.index >= 0 and (access.use.relation is not PART or access.writes)
        value = tensor if is_operand else access.targets[0].value
        return rewriter.replacement(value, buffer, reason if access.needs_contents else None)

    # Bridges to the ops that stay on tensors.

    def _to_buffer(self, tensor: Value) -> Value:
        rewriter, maker, block = self.rewriter, tensor.op, tensor.block
        builder = Builder.behind(maker) if maker else Builder(block, block.first, block.owner)
        models = self.decisions.facts.models
        is_constant = maker is not None and isinstance(models.unrestricted(maker), Constant)
        type_ = (rewriter.dense_type if is_constant else rewriter.unknown_type)(tensor.tensor)
        is_shared_output = not maker and isinstance(models.unrestricted(block.owner), SharedOutputs)
        attrs = None if is_shared_output else {"read_only": UNIT}
        bridge = builder.op("bufferization.to_buffer", (tensor,), (type_,), attrs)
        rewriter.bind(tensor, bridge.result)
        rewriter.bridged.add(tensor)
        rewriter.leftovers.append(bridge)
        return bridge.result

    def _bridge(self, op: Op, accesses: list[Access]) -> None:
        rewriter = self.rewriter
        self._move_before(op)
        for access in accesses:
            value = access.use.value
            buffer = rewriter.buffers.get(value)
            # Upstream leaves conflicts at such an op to whoever bufferizes it later.
            is_copied = access.reason is not None and rewriter.options.policy.guards_unknown_ops
            if buffer is None or (not is_copied and self._is_still_a_tensor(value, buffer)):
                continue
            if is_copied:
                buffer = self._detach(access, buffer)
            tensor: Tensor = rewriter.tensor_types.get(value) or value.tensor
            op.set_operand(
                access.use.index, rewriter.value("bufferization.to_tensor", (buffer,), tensor)
            )
        self._regions(op)

    def _is_still_a_tensor(self, value: Value, buffer: Value) -> bool:
        maker = value.op if value.op and value in value.op.results else None  # It may be dropped.
        is_kept = maker is not None and maker.parent is not None and maker.operands == [buffer]
        return is_kept or value in self.rewriter.bridged
