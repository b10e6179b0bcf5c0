"""Send a handle through control flow, so that it outlives the block where its buffer was made."""

from generator.calls import call
from generator.cfg import graph_region
from generator.operands import of_type
from generator.regions import for_loop, if_else, index_switch, while_loop

_WAYS = (for_loop, for_loop, while_loop, if_else, if_else, index_switch, graph_region, call, call)


def relayed(b, type_):
    """Append a loop, branch, graph or call that passes values of this type. Returns the last one."""
    b.relays = type_
    b.rng.choice(_WAYS)(b)
    b.relays = None
    found = (value for value in b.pool[::-1] if value.type == type_ and not value.dead)
    return next(found, None) or of_type(b, type_)
