"""Plans buffers into a workspace that the caller provides, so that a run never calls `malloc`.

It runs before deallocation, which then sees views of an argument and frees only what is left.
Callees come first: what one needs becomes an allocation at each call, for the caller to plan.

    functions        which buffers of a function are planned, and what it asks of its callers
    bounds           storage for dynamic sizes, and the guards of their bounds
    multi_buffering  buffers that a loop hands on
    slots            when each buffer needs its storage
    pools            buffers that many branches choose from
    parallel         a part for each iteration
    frames           from slots to views
    planner          offsets for `requests`; `skyline` is its search
"""

from __future__ import annotations

from bufferize.ir.attributes import UNIT
from bufferize.ir.errors import BufferizeError, Message
from bufferize.ir.graph import Op
from bufferize.ir.types import Attribute
from bufferize.limits import PLANNER_EFFORT, PLANNER_EFFORT_FOR_STRIPS
from bufferize.ops.options import Args
from bufferize.passes.arena.bounds import Reservations, guard_max_shapes
from bufferize.passes.arena.frames import Frame, by_space
from bufferize.passes.arena.functions import FunctionPlanner
from bufferize.passes.arena.slots import Slot
from bufferize.passes.arena.storage import settle_on_heap
from bufferize.passes.buffers.holding import settle_holders
from bufferize.passes.buffers.interfaces import add_arguments, entry_points
from bufferize.passes.dead_code import live_program
from bufferize.passes.job import (
    ANY_SPACE,
    DEFAULT_SPACE,
    ArenaOptions,
    ArenaOverflow,
    ArenaPlan,
    Job,
)

ARENA = "bufferize.arena"


def plan(job: Job) -> list[ArenaPlan]:
    """Give each public function its arenas, as last arguments."""
    options = job.arena or ArenaOptions({})
    bound = options.bound
    for name, number in [("bound", bound), *(("limit", x) for x in options.limits.values())]:
        if number is not None and number < 0:
            raise BufferizeError(f"the arena's {name} is {number}; it cannot be negative")
    # Deallocation does this too, which is too late for where a buffer is placed.
    settle_holders(live_program(job.root, job.models), job.state)
    entries: dict[Op, list[ArenaPlan]] = {x: [] for x in entry_points(job, lambda _: True)}
    program = live_program(job.root, job.models)
    reservations = Reservations(job, options, program.graph)
    is_cut = job.savings is not None and job.savings.changes and not options.limits
    effort = PLANNER_EFFORT_FOR_STRIPS if is_cut else PLANNER_EFFORT
    for function in program.bottom_up():
        planner = FunctionPlanner(function, program, job, reservations)
        if function in entries:
            if job.options.args is Args.PRESERVE:
                planner.copy_borrowed_results()
            entries[function] = _plan_entry(function, planner.slots(), options, effort)
        elif function in program.graph.address_taken:
            planner.give_up("its address is taken")
        elif function in program.recursions:
            planner.give_up("it is recursive")
        elif program.graph.callers[function]:
            planner.ask_callers()
    settle_on_heap(job.root, job.state)
    for function in entries:
        guard_max_shapes(function, job)
    plans = [one for plans in entries.values() for one in plans]
    used = {plan.space or DEFAULT_SPACE for plan in plans}
    for space in sorted(options.limits.keys() - used - {ANY_SPACE, DEFAULT_SPACE}):
        text = f"memory space {space} has a limit but no arena; there are {', '.join(sorted(used))}"
        job.state.warnings.append(Message("warning", job.root.location, text))
    return plans


def _plan_entry(
    function: Op, slots: list[Slot], options: ArenaOptions, effort: int
) -> list[ArenaPlan]:
    spaces: dict[Attribute | None, list[Slot]] = {None: [], **by_space(slots)}
    frames = [Frame(x, space, options.limit(space), effort) for space, x in spaces.items()]
    name, plans = function.attr("sym_name"), []
    for frame in frames:
        space = None if frame.space is None else str(frame.space)
        limit = options.limit(frame.space)
        if limit is not None and frame.size > limit:
            where = "" if space is None else f" in memory space {space}"
            overflow = ArenaOverflow(
                f"the arena of @{name}{where} takes {frame.size:,} bytes, of which"
                f" {frame.lower_bound:,} are live at once, but the limit is {limit:,}; raise the"
                " limit, make these buffers smaller or shorter-lived, or have ops run in strips"
                " with --memory-limit or --minimize-memory",
                function.location,
                frame.live_at_peak(),
                function.origin,
            )
            overflow.size = frame.size
            raise overflow
        plans.append(
            ArenaPlan(name, space, frame.size, frame.lower_bound, frame.alignment, frame.buffers)
        )
    add_arguments(function, [(frame.storage, {ARENA: UNIT}) for frame in frames])
    return plans
