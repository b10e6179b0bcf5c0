"""Compiles a library into this process, with MLIR's JIT."""

import ctypes
import importlib.util
import threading
from contextlib import AbstractContextManager, nullcontext

import numpy as np

from bufferize.hosts.mlir.bindings import load, package_of
from bufferize.hosts.mlir.native.arrays import Array, address_of, aligned_bytes
from bufferize.hosts.mlir.native.library import Library, declare_weights, translating
from bufferize.ir.errors import BufferizeError

# The JIT's way to call any function: given the addresses of its arguments, and then of its result.
PACKED = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


class Loaded:
    """The code and the globals of a library. They last as long as this object."""

    def __init__(self, library: Library) -> None:
        package, process = package_of(library.module), ctypes.CDLL(None)
        if not importlib.util.find_spec(f"{package}._mlir_libs._mlirExecutionEngine"):
            raise BufferizeError(f"the MLIR in '{package}' has no JIT; use the default bindings")
        for name, place in library.externals.items():
            if not hasattr(process, name):
                raise BufferizeError(
                    f"this process does not define {name}; load its library first, with"
                    " ctypes.CDLL(path, ctypes.RTLD_GLOBAL)",
                    place,
                )
        declare_weights(library, are_near=False)
        engine = load(package, "execution_engine").ExecutionEngine
        with translating(library.module):
            self._engine = engine(library.module, opt_level=2, enable_object_dump=False)
        self._weights: list[Array] = []
        while library.weights:  # One by one, so that they are never all there twice.
            name, data, alignment, _ = library.weights.pop()
            self._weights.append(memory := aligned_bytes(len(data), alignment))
            memory[:] = np.frombuffer(data, np.uint8)
            self._engine.raw_register_runtime(name, ctypes.c_void_p(address_of(memory)))
        self._error = PACKED(self.look_up(library.interface.error_symbol))
        self.turn: AbstractContextManager[object]
        self.turn = threading.Lock() if library.has_state else nullcontext()
        """Calls that may change a global take turns."""

    def look_up(self, symbol: str) -> int:
        if not (address := self._engine.raw_lookup(symbol)):
            raise BufferizeError(
                "the program calls a function that this process does not define; load its library"
                " first, with ctypes.CDLL(path, ctypes.RTLD_GLOBAL)"
            )
        return int(address)

    def message(self, status: int) -> str:
        given, text = ctypes.c_int(status), ctypes.c_char_p()
        self._error((ctypes.c_void_p * 2)(ctypes.addressof(given), ctypes.addressof(text)))
        return (text.value or b"").decode(errors="replace")
