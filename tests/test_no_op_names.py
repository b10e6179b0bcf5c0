"""Passes and analyses ask an op's model, so that a user's op gets all that a built-in one gets."""

import ast
import re
from pathlib import Path

import pytest

import bufferize

PACKAGE = Path(bufferize.__file__).parent
FILES = sorted(
    path.relative_to(PACKAGE).as_posix()
    for folder in ("passes", "analysis", "cost")
    for path in (PACKAGE / folder).rglob("*.py")
)
OP_NAME = re.compile(r"[a-z_]+\.[a-z_0-9.]*")


def comparisons_of_names(source):
    """The lines that compare some `x.name` with a literal or a constant, or look into it."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):
            sides = [node.left, *node.comparators]
        elif isinstance(node, ast.Call) and getattr(node.func, "attr", "").endswith("swith"):
            sides = [node.func.value, *node.args]
        elif isinstance(node, ast.Match):
            sides = [node.subject, *(case.pattern for case in node.cases)]
        else:
            continue
        if any(map(is_name, sides)) and any(map(is_fixed, sides)):
            yield node.lineno


def is_name(node):
    return isinstance(node, ast.Attribute) and node.attr == "name"


def is_fixed(side):
    for node in ast.walk(side):
        word = getattr(node, "id", None) or getattr(node, "attr", "")
        if word.isupper() or OP_NAME.fullmatch(str(getattr(node, "value", ""))):
            return True
    return False


def test_no_pass_compares_the_name_of_an_op():
    found = [
        f"{file}:{line}"
        for file in FILES
        for line in comparisons_of_names((PACKAGE / file).read_text())
    ]
    assert FILES and not found


@pytest.mark.parametrize(
    ("source", "count"),
    [
        ('op.name == "linalg.fill"', 1),
        ('value.op.name not in ("a.b", "a.c")', 1),
        ("op.name in _RESHAPES", 1),
        ("op.name != strided_view.NAME", 1),
        ('op.name.startswith("vector.")', 1),
        ('match op.name:\n case "a.b": pass', 1),
        ('builder.op("memref.load", operands)', 0),
        ("stage.name in disabled", 0),
    ],
)
def test_what_counts_as_a_comparison(source, count):
    assert len(list(comparisons_of_names(source))) == count
