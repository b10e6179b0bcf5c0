"""Integers as expressions of unknowns. It knows no ops.

polynomial  sums of products of atoms
facts       what holds of the atoms at each time, and the bounds that follow
algebra     the atoms for what no polynomial can say: minima, quotients and choices
"""
