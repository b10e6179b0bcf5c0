"""Tuning values. They choose between right results, and bound no work: see `limits` for that."""

from typing import Final

# Fusion, views and scheduling.

FUSED_OPERANDS: Final = 8
"""The most inputs of a fused op. Each is a stream of loads, and stays alive until that op."""
FUSED_BODY_OPS: Final = 32
"""The largest body that fusion makes, so that a long chain does not become one huge loop."""
FUSION_SLACK_DIVISOR: Final = 8
"""Inputs kept alive may outweigh the temporary by one part in this many, as a bias does."""
REPEATED_STEPS: Final = 2
"""So many additions or products take less time than a store and a load, so two readers may each
do them."""
UNROLLED_STEPS: Final = 16
"""LLVM unrolls inner loops of up to this many steps, and vectorizes the loop around them."""
REREADS_WORTH_A_COPY: Final = 4
"""From this many reads of each element on, storing it in order pays."""
CACHE_BYTES: Final = 32 << 10
"""What fits the smallest data cache."""
FEWEST_SCHEDULED_OPS: Final = 6
"""A block with fewer ops on tensors has next to no choice of order."""
REDUCTION_FACTOR: Final = 4
"""An op that reads this many times what it makes is a reduction. A sum of three tensors is not."""
COPIED_PER_PEAK_BYTE: Final = 6
"""Of what a new order saves, one byte of the peak is given back to spare so many bytes of a copy.
That pays for the border of an image of 32 by 32, and not for keeping a larger buffer alive."""
WORTHWHILE_PEAK: Final = 0.98
"""A new order must bring the peak below this share, or the user's order is kept."""

# Costs.

ASSUMED_SIZE: Final = 32
"""What a dynamic dimension counts as, where a choice has to be made."""
HOISTING_SLACK: Final = 1.005
"""To save an allocation in every iteration, the peak may grow by this factor."""

# The stack.

STACK_BUFFER_BYTES: Final = 1 << 10
"""Beyond this size, the work on a tile's temporary outweighs its allocation."""
STACK_FRAME_BYTES: Final = 64 << 10
"""What one call may put on the stack. The threads of some platforms have only 128 KiB."""

# The arena.

UNASKED_RESERVE_BYTES: Final = 1 << 20
"""The most that a dynamic buffer is given on the strength of a bound that the user did not give."""
CACHE_ALIGNED_BYTES: Final = 4096
"""From this size on, padding to a cache line costs next to nothing."""
POOL_GAIN: Final = 2
"""A pool is live from its first member to its last, so it has to be this much smaller."""
CLOSE_ENOUGH_DIVISOR: Final = 200
"""Within one part in this many of the lower bound, what is left is mostly padding."""
WIDE_SKYLINE: Final = 500
"""Above this many requests, a placement costs in proportion to their number."""
TOLERATED_SETBACK: Final = 1.05
"""A change that is worse by this factor is kept too, to get out of dead ends."""
PROMOTING_SHARE_DIVISOR: Final = 3
"""One try in this many promotes what sticks out. The others shake the order."""
PROMOTION: Final = 0.3
"""The most that a weight grows for sticking out. Small steps keep the rest in order."""
SHAKE: Final = 5
"""The same for a shake, which has to move a request past many others."""
SHAKE_UP_CHANCE: Final = 0.6
"""How often a shake raises a weight, and so places the request earlier."""

# Data structures. These change only the compile time.

MAX_INLINE_ELEMENTS: Final = 256
"""A larger constant goes round LLVM, as plain bytes. A smaller one may be folded into the code."""
MAX_NESTS_PER_BLOCK: Final = 32
"""With more loop nests, each goes to LLVM as a function. So few are worth optimising together."""
SHORT_LIST: Final = 8
"""Up to this many entries, a search takes less time than an index."""
RANGES_LISTED: Final = 8
"""Blocks on the way to a read that lie in more rows than this get one range, with gaps."""
PAIRS_BEFORE_INDEXING: Final = 16
"""Once a merge meets this many harmless pairs more than it earns, the subset index is built."""
SLICES_PER_CELL: Final = 4
"""A cell of the subset index with this many slices is not cut."""
NEAR_OPS: Final = 16
"""Between ops that are further apart, effects are looked up in an index."""
PROFILE_FAN_OUT: Final = 64
"""Children of a node in the tree of peaks. A `max` over a slice is cheaper than a Python call."""

# Strips and recomputation.

WORK_SHARES: Final = (0.1, 1.0, 16.0)
"""The arithmetic that may be added, for each unit there is. Only a limit goes beyond the first."""
CUT_WORK_FACTOR: Final = 1.5
"""One cut may add this many times that share of its own work, since most ops get no cut."""
SMALL_CUT_WORK_FACTOR: Final = 0.05
"""And any cut this part of the program's share, lest a few cheap ops hold the peak."""
TURN_WORK: Final = 32
"""What it takes to start an op on a strip, in units of arithmetic."""
PEAK_SLACK: Final = 1.03
"""The thinnest strips are slow and save next to nothing, so the peak may be this much higher."""
STRIP_ROOM: Final = 0.75
"""The share that strips take of the room under the peak. The rest is for gaps in the arena."""
RING_TURNS: Final = 2
"""A line buffer that delays rows by this many turns or more is a ring."""
NESTING_GAIN: Final = 1.1
"""A loop within a loop is tried only if it might lower the peak by this factor."""
NARROWER_SHARE: Final = 0.97
"""Live bytes count as fewer below this share."""
ROOTS_MISSED: Final = 3
"""After this many roots in a row that no dimension links to the peak, the search ends."""
SMALL_INPUT_DIVISOR: Final = 16
"""An input is kept for a tensor to be computed again, if it is this many times smaller."""
MASK_SHARE_DIVISOR: Final = 256
"""A mask below one part in this many of the peak would not matter even once strips are cut."""
LARGE_MASK_DIVISOR: Final = 4
"""Under a limit, a mask above one part in this many of it leaves strips too little room."""
MASK_WORK_DIVISOR: Final = 4
"""One mask may take one part in this many of the work that can be added."""
SURE_GAIN: Final = 1.5
"""If whole tensors are estimated to take this many times the peak, they are not measured."""
TIGHTENING: Final = 0.98
"""A target that gave too high a peak is lowered in proportion, and then to this share."""
