"""Limits on work, against compile times that grow too fast. None of them makes a result wrong."""

from typing import Final

# The input. What goes beyond these is refused, or cut short in messages.

MAX_NESTING: Final = 200
"""The deepest nest of regions that is accepted."""
MAX_LOCATIONS: Final = 128
"""How many parts of one location are looked at. Shared parts can make them exponentially many."""

# The passes on tensors. Beyond a limit, the ops stay as they are.

MAX_FUSION_DISTANCE: Final = 16
"""Views, users or ops in between that are looked at for one temporary."""
MAX_REGROUPINGS: Final = 6
"""Reshapes and transposes between a batched product and the broadcast of its matrices."""
MAX_VIEWS_FOLLOWED: Final = 512
"""Of one value, to learn whether all of them can take strides."""
MAX_USES_CHECKED: Final = 16
"""Of one value or op, since the question is asked again at each use."""
MAX_SCHEDULED_NESTING: Final = 16
"""A block looks at all that it holds, so one that holds a deeper nest keeps its order."""
MAX_DESTINATIONS_SEARCHED: Final = 8
"""The last operands of an op, among which the scheduler looks for a result's destination."""
MAX_OPERANDS_SEARCHED: Final = 64
"""Results of ops with more tensor operands than this are not worth a search through those."""
MAX_BRANCH_ARMS: Final = 8
"""The branches around a block that are remembered, since each block keeps a list of its own."""
MAX_CHAIN_LENGTH: Final = 48
"""In-place ops that are followed back from one insertion."""
MAX_INSERTIONS_SKIPPED: Final = 8
"""Earlier insertions into one destination that are passed over for one value."""
MAX_PIECES: Final = 128
"""Later insertions into one destination that count in the estimate of its peak."""
MAX_PIECES_SPLIT: Final = 4
"""Of a concatenation whose reader is computed piece by piece. Each takes a copy of its body."""
MAX_OPS_MOVED: Final = 12
"""To make one destination available earlier."""
MAX_DELAY: Final = 32
"""Ops that an update may pass, to come behind a read of the old value."""
MAX_OPS_MOVED_FOR_EMPTY: Final = 64
"""The same for each use of an empty tensor, when `bufferize-opt` eliminates those."""

# The analysis of tensors. Beyond a limit it assumes a conflict, which costs a copy.

HARMLESS_PAIRS_PER_FUNCTION: Final = 1 << 15
"""Pairs of a read and a write that a function may compare, beyond what its merges earn."""
HARMLESS_PAIRS_PER_ENTRY: Final = 8
"""What a merge earns for each entry of the smaller class, which makes n log n in all."""
MAX_INSERTIONS_COMPARED: Final = 8
"""How many of the insertions that follow one are compared in detail."""
MAX_CELL_DEPTH: Final = 8
"""An entry of the subset index is filed once for each cell around it."""
MAX_EXACT_READERS: Final = 8
"""Per value, how many different reads are followed back through the blocks on their own."""
MAX_READ_ONLY_ROUNDS: Final = 3
"""A value knows only one of the read-only values that reach it; another may show behind that."""
MAX_FULLY_LINKED: Final = 8
"""Operands that each name all the results that they may be. With more, one stands for the rest."""

# The analysis of sizes. Beyond a limit a size is an unknown, or its bound is looser.

MAX_TERMS: Final = 16
"""Of one polynomial. A product of sums has exponentially many."""
MAX_DEGREE: Final = 8
"""Of one term. Squaring doubles it."""
MAX_RELATIONS: Final = 6
"""Inequalities that are kept for one atom. The latest are."""
MAX_SUBSTITUTIONS: Final = 4
"""Equations that are followed in a row, from an atom to the earlier ones that it equals."""
MAX_ELIMINATIONS: Final = 16
"""Inequalities that are derived in search of one bound."""
MAX_FAILED_INDUCTIONS: Final = 8
"""Wrong guesses about the sizes that one loop carries, after which they are all unknown."""
MAX_SHAPE_ELEMENTS: Final = 16
"""A buffer of up to this many integers may be a shape, so its contents are followed."""
MAX_WITNESSES_TRIED: Final = 4
"""Of the values that equal a size, so many of the first and of the last are tried for one user."""
MAX_SIZE_STEPS: Final = 64
"""Ops that are followed back for one question about a size, where no walk has come by."""
INLINED_OPS_PER_OP: Final = 16
"""Callees are walked with the sizes of each call, which could take exponential time."""
INLINED_OPS: Final = 200_000
"""What that may grow by where the user has given sizes or bounds."""
MAX_INLINED_NESTING: Final = 100
"""The calls and regions around a callee that is walked in this way, since the walk recurses."""

# Buffers. Beyond a limit they live longer, or their ownership is found out at run time.

MAX_LOAD_DEPTH: Final = 3
"""Loads in a row that are told apart. The last stands for all further ones."""
WIDENING_LIMIT: Final = 4
"""Rounds after which a fixed point assumes the worst, lest facts creep one slot a round."""

# The arena. Beyond a limit it is larger, or a buffer stays on the heap.

MAX_CARRIERS: Final = 16
"""Values that may hold one buffer of a loop. The code that picks it grows with their square."""
CARRIER_STEPS_PER_OP: Final = 64
"""What the searches for those values may take, for each op of the function."""
MAX_SLOTS_PER_RESULT: Final = 16
"""Unbounded, their number could double with each level of calls."""
PLANNER_EFFORT: Final = 300_000
"""Placements that a search may try."""
EFFORT_FACTOR_FOR_A_LIMIT: Final = 8
"""How much harder it tries while the user's limit is not met."""
EFFORT_PER_PAIR: Final = 8
"""Of requests. A handful of them has few orders worth trying."""
MAX_OVERLAPS_PER_REQUEST: Final = 48
"""On average. With more, the planner does not list which requests are live together."""
MAX_GAPS_TRIED: Final = 4
"""Free gaps that are large enough for a request, but perhaps not once it is aligned."""
MAX_SEARCHED_REQUESTS: Final = 10_000
"""A try keeps a set of all requests, as bits, for each step."""

# Strips and recomputation. Beyond a limit the peak is higher.

MAX_CASCADE_MEMBERS: Final = 400
"""Ops in one loop. A U-Net of five levels has about 150."""
MAX_ROOT_DISTANCE: Final = 600
"""Steps behind a peak among which the root of its loop is sought."""
MAX_ROOTS_TRIED: Final = 12
"""For one peak."""
MAX_CUT_ROUNDS: Final = 6
"""Times that a block is measured and changed. Each deals with all peaks that lie apart."""
MAX_CUT_NESTING: Final = 2
"""Loops within each other, such as one over heads around one over rows."""
MAX_CUT_DEPTH: Final = 40
"""Regions and calls that are followed down from a peak."""
PLANNER_EFFORT_FOR_STRIPS: Final = 5_000
"""Strips bring many steps near the peak, so that the search seldom ends early, or gains much."""
MAX_RECIPE_STEPS: Final = 8
"""Ops that run again to give one tensor."""
MAX_TIGHTENINGS: Final = 3
"""Runs of the job for each share of added work, while the peak is above the user's limit."""
