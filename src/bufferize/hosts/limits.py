"""Limits on the IR that any host hands us."""

MAX_NESTING = 200
"""The deepest nest of regions that is accepted."""
MAX_LOCATIONS = 128
"""How many parts of one location are looked at. Shared parts can make them exponentially many."""
