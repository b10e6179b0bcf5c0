"""Random valid tensor programs, each built together with its meaning in NumPy.

Only `trial` imports the product. Run `python -m generator --help` from `tests/` for long runs.
"""
