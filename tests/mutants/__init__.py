"""Puts faults into bufferized programs, to measure what share of them each checker catches."""
