"""What `bufferize-opt` tells about a run: the IR between passes, times and statistics."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from bufferize.cli import console, files
from bufferize.cli.opt.flags import CommandLine
from bufferize.hosts.mlir import tree
from bufferize.ir.errors import BufferizeError, Location
from bufferize.opt.execution import under
from bufferize.opt.pipeline import Step
from bufferize.opt.runner import Runner

_RULE = f"==={'-' * 73}==="
_WATCHING = ("mlir-print-ir-", "mlir-timing", "mlir-pass-statistics")


class Instruments:
    def __init__(self, command: CommandLine) -> None:
        self.command = command
        self._seconds: dict[str, float] = {}
        self._counts: dict[str, dict[str, int]] = {}
        self._dumps = 0

    def run(self, runner: Runner, steps: list[Step], operation: Any) -> None:
        """Watched steps run one by one, so each of ours lifts and writes back the IR itself."""
        if not any(flag.startswith(_WATCHING) for flag in self.command.given):
            runner.run(steps, [operation])
            return
        for step in steps:
            if self.command["mlir-pass-statistics"]:
                runner.environment.statistics = self._counts.setdefault(step.name, {})
            with self._dumping(step, operation), self.timing(str(step._replace(options=""))):
                runner.run([step], [operation])

    @contextmanager
    def timing(self, name: str) -> Iterator[None]:
        start = time.perf_counter()
        try:
            yield
        finally:
            self._seconds[name] = self._seconds.get(name, 0) + time.perf_counter() - start

    def _asks(self, when: str, step: Step) -> bool:
        flag = f"mlir-print-ir-{when}"
        return bool(self.command[f"{flag}-all"] or step.name in self.command[flag])

    @contextmanager
    def _dumping(self, step: Step, root: Any) -> Iterator[None]:
        command = self.command
        on_change = command["mlir-print-ir-after-change"]
        on_failure = command["mlir-print-ir-after-failure"]
        after, before = self._asks("after", step), self._asks("before", step)
        old = self._printed(step, root) if before or (after and on_change) else []
        if before:
            self._dump("Before", step, old)
        try:
            yield
        except BufferizeError:
            if after or on_failure:
                self._dump("After", step, self._printed(step, root), " Failed")
            raise
        if after and not on_failure:
            unchanged = set(old if on_change else ())
            self._dump("After", step, [x for x in self._printed(step, root) if x not in unchanged])

    def _printed(self, step: Step, root: Any) -> list[str]:
        path = () if self.command["mlir-print-ir-module-scope"] else step.path
        flags = {"use_local_scope": bool(path), **self.command.printing}
        return [op.get_asm(**flags).rstrip() for op in under(root, path, tree.children)]

    def _dump(self, when: str, step: Step, texts: list[str], outcome: str = "") -> None:
        folder = self.command["mlir-print-ir-tree-dir"]
        header = f"// -----// IR Dump {when} {step.name}{outcome} ({step.name}) //----- //"
        for text in texts:
            dump = f"{header}\n{text}\n"
            if not folder:
                console.say(dump)
                continue
            try:
                os.makedirs(folder, exist_ok=True)
            except OSError as error:
                problem = f"cannot make the directory: {error.strerror}; name another"
                raise BufferizeError(problem, Location(folder)) from None
            files.write(os.path.join(folder, f"{self._dumps}_{step.name}.mlir"), dump.encode())
            self._dumps += 1

    def report(self) -> None:
        lines = []
        if self.command["mlir-pass-statistics"]:
            lines += _heading("Pass statistics report")
            for name, counts in self._counts.items():
                lines += [name, *(f"  (S) {number} {what}" for what, number in counts.items())]
        if self.command["mlir-timing"]:
            lines += self._times()
        if lines:
            console.say("\n".join(lines))

    def _times(self) -> list[str]:
        rows, total = list(self._seconds.items()), sum(self._seconds.values())
        if self.command["mlir-timing-display"] == "list":
            rows.sort(key=lambda row: -row[1])
        return [
            *_heading("Execution time report"),
            f"  Total Execution Time: {total:.4f} seconds\n",
            "  ----Wall Time----  ----Name----",
            *(f"  {x:8.4f} ({x / total:6.1%})  {name}" for name, x in (*rows, ("Total", total))),
        ]


def _heading(title: str) -> list[str]:
    return [_RULE, f"... {title} ...".center(len(_RULE)).rstrip(), _RULE]
