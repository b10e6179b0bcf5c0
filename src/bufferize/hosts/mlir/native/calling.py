"""A call of a C entry from Python: arrays in, and arrays out that no later call changes."""

import ctypes
from operator import itemgetter
from typing import Any

from bufferize.hosts.mlir.native.arrays import Array, Slot, address_of, aligned_bytes
from bufferize.hosts.mlir.native.failures import OUT_OF_MEMORY
from bufferize.hosts.mlir.native.interface import Entry
from bufferize.hosts.mlir.native.loading import PACKED, Loaded

_WORD_BYTES = 8
# The address that the function gets, the array of the caller, and the array at that address.
_Passed = tuple[int, Slot, Array, Array]


class CallError(ValueError):
    """A compiled function has stopped at an assertion, or at sizes that do not fit."""


class _Workspace:
    """For one call at a time: a cell for each parameter, the arenas, and room for answers."""

    def __init__(self, entry: Entry) -> None:
        count = len(entry.words)
        self.cells, self.answers = (ctypes.c_uint64 * count)(), (ctypes.c_uint64 * count)()
        self.status = ctypes.c_int()
        addresses = (ctypes.addressof(self.cells) + k * _WORD_BYTES for k in range(count))
        self.table = (ctypes.c_void_p * (count + 1))(*addresses, ctypes.addressof(self.status))
        self.arenas = []
        position = 0
        for port in entry.ports:
            if port.parameter.role == "arena":
                self.arenas.append(aligned_bytes(port.static_count, port.alignment))
                self.cells[position] = address_of(self.arenas[-1])
            for _ in port.words:
                if port.is_returned:
                    self.cells[position] = ctypes.addressof(self.answers) + position * _WORD_BYTES
                position += 1


class Function:
    """One public function. It is called with its arguments, and gives its results.

    One result comes alone, and several as a tuple. With out-parameters, `out` may give the arrays
    to fill.
    """

    def __init__(self, entry: Entry, loaded: Loaded) -> None:
        self.name = entry.name
        self._entry, self._loaded = entry, loaded
        self._run = PACKED(loaded.look_up(entry.symbol))
        # Each slot comes with the position of its first parameter.
        slots, position = [], 0
        for port in entry.ports:
            slots.append((Slot(port, entry.name), position))
            position += len(port.words)
        self._results = [x for x in slots if x[0].port.is_returned]
        self._scalar_results = [x for x in self._results if not x[0].port.is_buffer]
        arguments = slots[: len(entry.arguments)]
        self._inputs = [x for x in arguments if x[0].port.parameter.role == "value"]
        self._outs = [x for x in arguments if x[0].port.parameter.role == "out"]
        self._passed = self._inputs + self._outs
        self._writes = any(slot.is_written for slot, _ in self._passed)
        positions = [slot.port.position or 0 for slot, _ in self._outs + self._results]
        self._order = sorted(range(len(positions)), key=positions.__getitem__)
        self._idle = [_Workspace(entry)]

    def __call__(self, *inputs: Any, out: Any = None) -> Any:
        if len(inputs) != len(self._inputs):
            raise TypeError(
                f"@{self.name} takes {len(self._inputs)} argument(s), not {len(inputs)}"
            )
        values = (*inputs, *self._out_values(out)) if self._outs or out is not None else inputs
        try:
            workspace = self._idle.pop()
        except IndexError:  # Other threads have them all.
            workspace = _Workspace(self._entry)
        try:
            results = self._call(values, workspace)
        finally:
            self._idle.append(workspace)
        if len(results) > 1:
            return tuple([results[index] for index in self._order])
        return results[0] if results else None

    def __repr__(self) -> str:
        return f"<compiled function @{self.name}>"

    def _out_values(self, out: Any) -> list[Any]:
        if out is None:
            for slot, _ in self._outs:
                if slot.dynamic_axes:
                    raise TypeError(f"{slot.label} has dynamic sizes; pass the arrays as `out`")
            return [slot.new(slot.shape) for slot, _ in self._outs]
        given = list(out) if isinstance(out, tuple | list) else [out]
        if len(given) != len(self._outs):
            raise TypeError(
                f"@{self.name} has {len(self._outs)} out-parameter(s), not {len(given)}"
            )
        return given

    def _call(self, values: tuple[Any, ...], workspace: _Workspace) -> list[Any]:
        cells, passed = workspace.cells, list[_Passed]()
        for (slot, position), value in zip(self._passed, values):
            if slot.is_by_value:
                cells[position] = slot.word(value)
                continue
            given = dense = slot.accept(value)
            address = address_of(given)
            if not given.flags.c_contiguous or address % slot.port.alignment:
                dense = slot.new(given.shape)
                dense[...], address = given, address_of(dense)
            cells[position] = address
            for axis in slot.dynamic_axes:
                position += 1
                cells[position] = given.shape[axis]
            passed.append((address, slot, given, dense))
        if self._writes:
            _refuse_overlaps(passed)
        scalars = {}
        for slot, position in self._scalar_results:
            scalars[position] = slot.new(slot.shape)
            cells[position] = address_of(scalars[position])
        with self._loaded.turn:
            self._run(workspace.table)
            if status := workspace.status.value:
                problem = f"@{self.name}: {self._loaded.message(status)}"
                raise MemoryError(problem) if status == OUT_OF_MEMORY else CallError(problem)
            updated = _write_back(passed) if self._writes else {}
            results = self._take_results(workspace.answers, scalars, updated)
        if self._outs:
            return [given for _, _, given, _ in passed[-len(self._outs) :]] + results
        return results

    def _take_results(
        self, answers: Any, scalars: dict[int, Array], updated: dict[int, Array]
    ) -> list[Any]:
        """A result that we do not own is copied, unless it is the whole of an updated argument."""
        results = []
        for slot, position in self._results:
            if position in scalars:
                array = scalars[position]
            else:
                address, shape = answers[position], slot.shape
                if slot.dynamic_axes:
                    sizes = iter(answers[position + 1 : position + 1 + len(slot.dynamic_axes)])
                    shape = tuple([next(sizes) if size is None else size for size in shape])
                array = slot.at(address, shape)
                if not slot.port.parameter.owned:
                    home = updated.get(address)
                    is_whole = home is not None and (home.shape, home.dtype) == (shape, slot.dtype)
                    array = updated.pop(address) if is_whole else array.copy()
            if slot.is_narrow:
                slot.extend(array)
            results.append(array[()] if position in scalars else array)
        return results


def _refuse_overlaps(passed: list[_Passed]) -> None:
    # Of the arrays so far, the one that reaches furthest: among all, and among the written.
    furthest = furthest_written = (0, "")
    for start, slot, _, array in sorted(passed, key=itemgetter(0)):
        reach, other = furthest if slot.is_written else furthest_written
        if start < reach and array.size:
            raise ValueError(
                f"{other} and {slot.label} overlap, and one of them is written; pass a copy"
            )
        own = start + array.nbytes, slot.port.name
        if own > furthest:
            furthest = own
        if slot.is_written and own > furthest_written:
            furthest_written = own


def _write_back(passed: list[_Passed]) -> dict[int, Array]:
    """Returns the inputs that may have been updated, by the address that the function had."""
    updated = {}
    for address, slot, given, dense in passed:
        if slot.is_written:
            if slot.is_narrow:
                slot.extend(dense)
            if dense is not given:
                given[...] = dense
            if slot.port.position is None:
                updated[address] = given
    return updated
