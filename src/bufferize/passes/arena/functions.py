"""Moves the buffers of one function into storage that its callers provide."""

from __future__ import annotations

from bufferize.analysis.buffers.aliases import is_dense
from bufferize.analysis.buffers.program import Buffers, Program
from bufferize.ir.errors import Message
from bufferize.ir.graph import Op, Value
from bufferize.ir.numbering import Numbering
from bufferize.ir.types import MemRef, element_bytes, is_static
from bufferize.limits import MAX_SLOTS_PER_RESULT
from bufferize.ops.control import Function
from bufferize.ops.gpu import is_kernel_memory
from bufferize.ops.memref import Hoisting
from bufferize.ops.options import Args
from bufferize.ops.reasons import Cause, Reason
from bufferize.passes.arena import parallel
from bufferize.passes.arena.bounds import Reservations
from bufferize.passes.arena.frames import Frame, by_space
from bufferize.passes.arena.multi_buffering import MultiBuffering
from bufferize.passes.arena.pools import pool_families
from bufferize.passes.arena.requests import round_up
from bufferize.passes.arena.slots import Slot, slots_of
from bufferize.passes.arena.storage import align, allocate_bytes, bytes_type, size_of
from bufferize.passes.buffers.interfaces import add_arguments, pass_arguments
from bufferize.passes.job import FramePlan, Job

_OWN_RESULT = Reason(Cause.RESULT)


class FunctionPlanner:
    """Its callees have been planned, so that their needs are allocations at its calls."""

    def __init__(
        self, function: Op, program: Program, job: Job, reservations: Reservations
    ) -> None:
        self._function = function
        self._program = program
        self._job = job
        self._reservations = reservations
        self._analysis = Buffers(function, program)
        self._homes = parallel.homes(self._analysis)
        self._on_heap: set[Value] = set()

    def _look_again(self) -> None:
        self._analysis = Buffers(self._function, self._program)
        self._homes = parallel.homes(self._analysis)

    def give_up(self, why: str) -> None:
        """Its results count too, since deallocation may have to copy them."""
        function = self._function
        results = Function.signature(function).results
        if self._heap_buffers() or any(isinstance(type_, MemRef) for type_ in results):
            text = f"@{function.attr('sym_name')} uses the heap, not the arena, because {why}"
            self._job.state.warnings.append(Message("warning", function.location, text))

    def _leave_on_heap(self, buffers: list[Value], why: str) -> None:
        """With one warning."""
        if buffers and buffers[0].op is not None:
            what = "this buffer stays"
            if len(buffers) > 1:
                what = f"this buffer and {len(buffers) - 1} more stay"
            text = f"{what} on the heap, outside the arena, because {why}"
            self._job.state.warnings.append(Message("warning", buffers[0].op.location, text))
            self._on_heap.update(buffers)

    def _heap_buffers(self) -> list[Value]:
        """A kernel's own memory is not the host's to provide."""
        buffers = (x for x, model in self._analysis.allocations.items() if model.on_heap)
        return [
            x for x in buffers if x not in self._on_heap and not is_kernel_memory(x.memref.space)
        ]

    def copy_borrowed_results(self) -> None:
        """Make each tensor result a buffer of its own, and spare it from going to the heap."""
        analysis, function = self._analysis, self._function
        args, (_, types) = function.body.args, Function.signature(function)
        modes = self._job.argument_modes[function]
        preserved = {arg for k, arg in enumerate(args) if modes.get(k) is not Args.DONATE}
        positions = self._job.tensor_results.get(function, [])
        shapes = {k: getattr(types[k], "shape", None) for k in positions}
        is_bounded = self._reservations.is_asked_for
        ours = {k: None for k, x in shapes.items() if is_static(x) or (x and is_bounded)}
        self._job.tensor_results[function] = [k for k in positions if k not in ours]
        origins = analysis.origins(analysis.returned_bases())
        borrowed = analysis.reached_from(
            x for x in origins if x in preserved or analysis.is_foreign(x)
        )
        changed = False
        for end in analysis.returns:
            seen: set[Value] = set()
            for position in ours:
                result = end.operands[position]
                base = analysis.base(result)
                if base in seen or base in borrowed:
                    at, changed = self._job.state.ahead_of(end), True
                    twin = at.duplicate(result, _OWN_RESULT)
                    self._reservations.add_copy(twin, result)
                    end.set_operand(position, at.convert(twin, result.memref, _OWN_RESULT))
                seen.add(base)
        if changed:
            self._look_again()

    def _obstacle(self, buffer: Value) -> str | None:
        model = self._analysis.allocations[buffer]
        if not model.hoistable:
            return "its op does more than allocate"
        if not model.in_arena or not model.may_hoist(Hoisting.LOOP | Hoisting.BLOCK):
            return "the model of its op says so"
        if self._job.state.dynamic_sizes(buffer) is None:
            return "the model of its op does not tell its sizes"
        if not is_dense(buffer):
            return "it has a layout; allocate it without one"
        if element_bytes(buffer.memref.element) is None:
            return "the size of its elements is not known"
        if not self._reservations.covers(buffer):
            return "its size is dynamic; give upper bounds with --max-shapes or --arena-bound"
        if self._analysis.escapes.has_escaped(buffer):
            return "it is in use beyond its block, or the program frees it in a way of its own"
        if self._homes[buffer.block] is None:
            return "it is made in a region that may run in parallel, an unknown number of times"
        return None

    def _select(self) -> None:
        """Set aside what cannot be planned, and give all else a static size and no free."""
        obstacles: dict[str, list[Value]] = {}
        assumed, state, changed = self._program.assumed_alignment, self._job.state, False
        for buffer in self._heap_buffers():
            if why := self._obstacle(buffer):
                obstacles.setdefault(why, []).append(buffer)
                continue
            for free in self._analysis.frees.get(buffer, ()):
                free.erase()
                changed = True
            if buffer.op and not is_static(buffer.shape):
                self._reservations.reserve(buffer.op, assumed)
                changed = True
            elif buffer.op:
                align(buffer.op, size_of(buffer.op), assumed, state)
        for why, buffers in obstacles.items():
            self._leave_on_heap(buffers, why)
        if changed:
            self._look_again()

    def _settle_loops(self) -> None:
        buffering, tangled, changed = MultiBuffering(self._analysis, self._job.state), [], False
        for buffer in self._heap_buffers():
            carriers = buffering.carriers(buffer) if buffer.op and size_of(buffer.op) else []
            if carriers is None:
                tangled.append(buffer)
            elif carriers and buffer.op:
                buffering.multi_buffer(buffer.op, carriers)
                changed = True
        self._leave_on_heap(tangled, "a loop hands it on in too many ways, or inside a tensor")
        if changed:
            self._look_again()

    def _slots_at_home(self) -> tuple[dict[Op | None, list[Slot]], Numbering]:
        """By the parallel loop around them, or else the function."""
        found: dict[Op | None, list[Slot]] = {}
        numbering = Numbering(self._function)
        for slot in slots_of(self._heap_buffers(), self._analysis, numbering):
            found.setdefault(self._homes[slot.allocations[0].block], []).append(slot)
        return found, numbering

    def slots(self) -> list[Slot]:
        """What the function needs. The buffers in a parallel loop are one slot, and are placed."""
        self._select()
        if self._analysis.sources:
            self._settle_loops()
        at_home, numbering = self._slots_at_home()
        sequential = at_home.get(self._function, [])
        if pool_families(sequential, self._analysis, numbering, self._job.state):
            self._look_again()
            at_home, numbering = self._slots_at_home()
        for loop in reversed(self._analysis.ops):
            for space, slots in by_space(at_home[loop]).items() if loop in at_home else ():
                frame = Frame(slots, space)
                self._record(frame, is_parallel=True)
                whole = parallel.share_out(loop, frame.storage, frame.alignment, self._analysis)
                slot = Slot.of(whole, numbering.start[loop], numbering.end[loop])
                at_home.setdefault(self._homes[loop.block], []).append(slot)
        return at_home.get(self._function, [])

    def _record(self, frame: Frame, is_parallel: bool) -> None:
        """So that the report can tell what the bytes hold."""
        size = round_up(frame.size, frame.alignment)
        plan = FramePlan(self._function, is_parallel, size, frame.buffers)
        self._job.frames[frame.storage] = plan

    def ask_callers(self) -> None:
        """They pass a frame for each memory space, and one for each slot that may be returned."""
        slots, analysis = self.slots(), self._analysis
        returned = set(analysis.origins(analysis.returned_bases()))
        lasting = {x: None for x in slots if any(op.result in returned for op in x.allocations)}
        scratch = by_space(slot for slot in slots if slot not in lasting)
        frames = [Frame(members, space) for space, members in scratch.items()]
        if len(lasting) <= MAX_SLOTS_PER_RESULT * len(Function.signature(self._function).results):
            frames += [Frame([slot], slot.space) for slot in lasting]
        else:
            buffers = [op.result for slot in lasting for op in slot.allocations]
            self._leave_on_heap(buffers, "a result may be any of too many buffers")
        for frame in frames:
            self._record(frame, is_parallel=False)
            frame.storage.type = bytes_type(round_up(frame.size, frame.alignment), frame.space)
        add_arguments(self._function, [(frame.storage, {}) for frame in frames])
        for call in self._program.graph.callers[self._function]:
            needs = [(round_up(x.size, x.alignment), x.alignment, x.space) for x in frames]
            pass_arguments(call, [allocate_bytes(call, *need) for need in needs])
