"""Helpers that take a program to xDSL and back. They need no MLIR."""

import io

from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.parser import Parser
from xdsl.printer import Printer


def new_context():
    context = Context(allow_unregistered=True)
    for name, load in get_all_dialects().items():
        context.register_dialect(name, load)
    return context


_CONTEXT = new_context()


def parse(text, context=_CONTEXT):
    return Parser(context, text).parse_module()


def generic(module):
    text = io.StringIO()
    printer = Printer(text, print_generic_format=True, print_debuginfo=True)
    printer.print_op(module)
    printer.print_metadata(_CONTEXT.loaded_dialects)
    return text.getvalue()


def assert_well_linked(module):
    """Printing shows neither a use by an erased op, nor an operand that is defined nowhere."""
    ops = set(module.walk())
    values = {result for op in ops for result in op.results}
    values |= {arg for block in module.walk_blocks() for arg in block.args}
    uses = {(use.operation, use.index, value) for value in values for use in value.uses}
    assert uses == {(op, k, operand) for op in ops for k, operand in enumerate(op.operands)}
    for block in module.walk_blocks():
        assert all(use.operation in ops for use in block.uses)
