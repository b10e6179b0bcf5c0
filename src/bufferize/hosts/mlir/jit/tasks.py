"""The run-time library of the `async` dialect, on one thread.

A task runs as late as the program allows: inside the wait that needs it, or else after the call.
So a buffer that is freed or overwritten while a task may still use it shows on every run.

MLIR's lowering makes each task a coroutine. It creates its token and its values, in that order,
and then hands itself to `execute`.
"""

import ctypes
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from bufferize.hosts.mlir.jit.signature import CannotRun

_Resume = ctypes.CFUNCTYPE(None, ctypes.c_int64)
_STORAGE_ALIGNMENT = 64


@dataclass(slots=True, eq=False)
class _Event:
    """A token, a value or a group."""

    missing: int = 1  # How many completions it still waits for.
    failed: bool = False
    producer: int | None = None  # The coroutine that completes it, if that is known.
    members: list["_Event"] = field(default_factory=list)
    groups: list["_Event"] = field(default_factory=list)
    storage: Any = None


class Scheduler:
    def __init__(self) -> None:
        self._events: list[_Event] = [_Event()]  # By handle, of which 0 is none.
        self._newest: list[_Event] = []  # The last token, and the values since.
        # By coroutine: where it goes on, and after what.
        self._suspended: dict[int, tuple[int, _Event | None]] = {}

    def create_token(self) -> int:
        self._newest = []
        return self._add(_Event())

    def create_value(self, size: int) -> int:
        return self._add(_Event(storage=ctypes.create_string_buffer(size + _STORAGE_ALIGNMENT)))

    def create_group(self, size: int) -> int:
        self._events.append(_Event(missing=size))
        return len(self._events) - 1

    def add_to_group(self, token: int, group: int) -> int:
        member, whole = self._events[token], self._events[group]
        whole.members.append(member)
        if member.missing:
            member.groups.append(whole)
        else:
            self._complete(whole, member.failed)
        return len(whole.members) - 1

    def storage(self, value: int) -> int:
        start = ctypes.addressof(self._events[value].storage)
        return start + -start % _STORAGE_ALIGNMENT

    def succeed(self, event: int) -> None:
        self._complete(self._events[event], failed=False)

    def fail(self, event: int) -> None:
        self._complete(self._events[event], failed=True)

    def has_failed(self, event: int) -> int:
        return self._events[event].failed

    def execute(self, coroutine: int, resume: int) -> None:
        for event in self._newest:
            event.producer = coroutine
        self._newest = []
        self._suspended[coroutine] = (resume, None)

    def execute_after(self, event: int, coroutine: int, resume: int) -> None:
        self._suspended[coroutine] = (resume, self._events[event])

    def wait(self, event: int) -> None:
        """Run the tasks that the event depends on, and others only if those cannot go on."""
        needed = {self._events[event]: None}  # A stack: each is needed by the one below.
        while needed:
            top = next(reversed(needed))
            if top.missing <= 0:
                del needed[top]
                continue
            causes = [each for each in self._causes(top) if each not in needed]
            if causes:
                needed.update(dict.fromkeys(reversed(causes)))
            elif top.producer is not None and self._can_go_on(top.producer):
                self._resume(top.producer)
            elif not self._resume_any():
                raise CannotRun("it waits for a token that no task can complete")

    def finish(self) -> None:
        """Run the tasks that nothing has waited for."""
        while self._resume_any():
            pass

    def _add(self, event: _Event) -> int:
        self._newest.append(event)
        self._events.append(event)
        return len(self._events) - 1

    def _complete(self, event: _Event, failed: bool) -> None:
        for each in (event, *event.groups):
            each.missing -= 1
            each.failed |= failed

    def _causes(self, event: _Event) -> list[_Event]:
        _, awaited = self._suspended.get(event.producer or 0, (0, None))
        return [each for each in (*event.members, awaited) if each and each.missing > 0]

    def _can_go_on(self, coroutine: int) -> bool:
        if coroutine not in self._suspended:
            return False
        _, awaited = self._suspended[coroutine]
        return awaited is None or awaited.missing <= 0

    def _resume_any(self) -> bool:
        coroutine = next(filter(self._can_go_on, self._suspended), None)
        if coroutine is not None:
            self._resume(coroutine)
        return coroutine is not None

    def _resume(self, coroutine: int) -> None:
        resume, _ = self._suspended.pop(coroutine)
        _Resume(resume)(coroutine)


def _ignore_count(scheduler: Scheduler, event: int, count: int) -> None:
    """Events live until the call ends."""


def _one_thread(scheduler: Scheduler) -> int:
    return 1


_FUNCTIONS: list[tuple[Callable[..., int | None], str]] = [
    (Scheduler.create_token, "CreateToken"),
    (Scheduler.create_value, "CreateValue"),
    (Scheduler.create_group, "CreateGroup"),
    (Scheduler.add_to_group, "AddTokenToGroup"),
    (Scheduler.storage, "GetValueStorage"),
    (Scheduler.succeed, "EmplaceToken EmplaceValue"),
    (Scheduler.fail, "SetTokenError SetValueError"),
    (Scheduler.has_failed, "IsTokenError IsValueError IsGroupError"),
    (Scheduler.execute, "Execute"),
    (Scheduler.execute_after, "AwaitTokenAndExecute AwaitValueAndExecute"),
    (Scheduler.execute_after, "AwaitAllInGroupAndExecute"),
    (Scheduler.wait, "AwaitToken AwaitValue AwaitAllInGroup"),
    (_ignore_count, "AddRef DropRef"),
]
FUNCTIONS = {
    **{f"mlirAsyncRuntime{name}": method for method, names in _FUNCTIONS for name in names.split()},
    "mlirAsyncRuntimGetNumWorkerThreads": _one_thread,  # MLIR spells it so.
}
