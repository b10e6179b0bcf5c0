"""`func`: functions and calls."""

from __future__ import annotations

from bufferize.ops.control import Call, Function, FunctionAddress, Return
from bufferize.ops.model import OpModel

MODELS: dict[str, OpModel] = {
    "func.func": Function(call="func.call"),
    "func.constant": FunctionAddress(),
    "func.return": Return(),
    "func.call": Call(),
    "func.call_indirect": Call(leading=1),
}
