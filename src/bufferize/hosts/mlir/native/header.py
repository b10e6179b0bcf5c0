"""Writes the interface as a header for C and C++."""

import re
import textwrap

from bufferize.hosts.mlir.native.failures import OK, OUT_OF_MEMORY
from bufferize.hosts.mlir.native.interface import Entry, Interface, Port

_WIDTH = 96
_UNSAFE = re.compile(rb"[^A-Za-z0-9_.$ -]")


def render(interface: Interface) -> str:
    prefix = interface.prefix.upper()
    entries = "\n\n".join(map(_entry, interface.entries))
    return f"""\
/* Written by bufferize. Link with its object file, and with -lm.
 *
 * Arrays are dense and row-major. One that a function writes must overlap no other.
 * A function returns {prefix}_OK, or a status that {interface.error_symbol} explains.
 * After a failure there is nothing to free, and what it may write has unspecified contents. */

#ifndef {prefix}_H
#define {prefix}_H

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

/* Each other status stands for one failed check: an assertion, a size or an alignment. */
#define {prefix}_OK {OK}
#define {prefix}_OUT_OF_MEMORY {OUT_OF_MEMORY}

/* The text is static. */
const char *{interface.error_symbol}(int status);

{entries}

#ifdef __cplusplus
}}
#endif

#endif
"""


def _entry(entry: Entry) -> str:
    column = max([len(port.name) for port in entry.ports], default=0) + 2
    comment = [f"/* @{_as_text(entry.name)}"]
    for port in entry.ports:
        indents = f" *   {port.name:{column}}", f" *   {'':{column}}"
        comment += textwrap.wrap(
            _purpose(port), _WIDTH, initial_indent=indents[0], subsequent_indent=indents[1]
        )
    groups = (", ".join(x.c_type + x.name for x in port.words) for port in entry.ports)
    parameters = ",".join(f"\n    {group}" for group in groups) or "void"
    macros = (
        f"#define {entry.symbol.upper()}_{port.name.upper()}_{name} {value}"
        for port in entry.ports
        for name, value in _figures(port).items()
    )
    return "\n".join([*comment, " */", f"int {entry.symbol}({parameters});", *macros])


def _as_text(name: str) -> str:
    """No name can end the comment that it stands in."""
    return _UNSAFE.sub(lambda found: b"\\%02X" % found[0][0], name.encode()).decode()


def _figures(port: Port) -> dict[str, int]:
    if port.parameter.role == "arena":
        return {"BYTES": port.static_count, "ALIGNMENT": port.alignment}
    figures = {f"DIM{axis}": size for axis, size in enumerate(port.shape) if size is not None}
    if port.is_buffer and not port.dynamic_axes:
        figures["ELEMENTS"] = port.static_count
    if (bounds := port.parameter.max_shape) is not None:
        figures |= {f"MAX_DIM{axis}": bounds[axis] for axis in port.dynamic_axes}
        figures |= {} if port.is_buffer else {"MAX": bounds[0]}
    return figures


def _purpose(port: Port) -> str:
    parameter, storage = port.parameter, port.storage
    if parameter.role == "arena":
        return (
            f"{port.static_count} bytes of scratch memory, aligned to {port.alignment}. Calls that"
            " run at once need one each."
        )
    sizes = "".join(f"{'?' if size is None else size}x" for size in port.shape)
    sentences = [f"{sizes}{parameter.element}."]
    if port.is_buffer:
        sentences.append(_ownership(port))
    if storage.unused_bits:
        sentences.append(f"Only the low {8 * storage.size - storage.unused_bits} bits count.")
    if storage.lanes or storage.c_type == "void":
        sentences.append(f"Each element has {storage.size} bytes, aligned to {port.alignment}.")
    return " ".join(sentences)


def _ownership(port: Port) -> str:
    parameter = port.parameter
    if port.is_returned and parameter.owned:
        return "A new buffer: the caller frees it, with free()."
    if port.is_returned:
        return (
            "Not to be freed. It lies in an argument, the arena, a global or another result, and"
            " lasts until that is used again."
        )
    if parameter.role == "out":
        return "The caller provides it, with exactly the result's sizes, and the function fills it."
    if parameter.holds is not None:
        return f"Updated in place: afterwards it holds result {parameter.holds}."
    return "May be overwritten." if port.is_written else "Only read."
