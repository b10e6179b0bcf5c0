"""The properties of an unregistered op, which the bindings give by name but do not list."""

from __future__ import annotations

import re
from typing import Any

from bufferize.hosts.mlir.bindings import ir_of

_START = r'"(?:[^"\\]|\\.)*"\([^)]*\)(?:\[[^]]*\])? <(?={)'
_TOKEN = r'"(?:[^"\\]|\\.)*"|[{}]'


def attribute_names(op: Any) -> set[str]:
    """Those of any op's attributes and properties."""
    names = set(op.attributes.keys())
    if not op.context.is_registered_operation(op.name):
        with op.context:
            names |= properties(ir_of(op), op).keys()
    return names


def properties(ir: Any, op: Any) -> dict[str, Any]:
    # Printing an op numbers its whole function, unless the op is detached.
    twin = op.clone(False).operation
    text = twin.get_asm(
        large_elements_limit=0, use_local_scope=True, assume_verified=True, skip_regions=True
    )
    twin.erase()
    start = re.compile(_START).match(text, text.index('"'))
    if start is None:
        return {}
    depth = 0
    for token in re.compile(_TOKEN).finditer(text, start.end()):
        depth += (token[0] == "{") - (token[0] == "}")
        if depth == 0:
            break
    printed = ir.DictAttr(ir.Attribute.parse(text[start.end() : token.end()]))
    names = [printed[index].name for index in range(len(printed))]
    return {name: op.attributes[name] for name in names}
