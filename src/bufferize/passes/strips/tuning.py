"""Tuning values of these passes."""

from typing import Final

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
TIGHTENING: Final = 0.98
"""A target that gave too high a peak is lowered in proportion, and then to this share."""
