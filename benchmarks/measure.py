"""Times a process of ours or of upstream's, takes its peak memory, and puts figures in cells."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
PATIENCE_S = 90
Row = list[str]
Table = Iterator[Row]


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    figures: dict[str, float]


def once(command: list[str | Path]) -> Cost | None:
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL)
        watchdog = threading.Timer(PATIENCE_S, process.kill)
        watchdog.start()
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        watchdog.cancel()
        process.returncode = status
        output.seek(0)
        figures = json.loads(output.read() or "{}") if status == 0 else None
    unit = 1 << (20 if sys.platform == "darwin" else 10)
    return (
        None
        if figures is None
        else Cost(figures.get("seconds", seconds), usage.ru_maxrss / unit, figures)
    )


def _best(command: list[str | Path]) -> Cost | None:
    """The quickest of up to five runs. None if it fails, or takes too long."""
    costs = [once(command)]
    while costs[0] and not costs[0].figures and costs[0].seconds < 1 and len(costs) < 5:
        costs.append(once(command))
    return min(filter(None, costs), default=None, key=lambda cost: cost.seconds)


def command(name: str, file: Path, *flags: str) -> Cost | None:
    """`name` is that of a command beside this Python, or a whole path."""
    return _best([Path(sys.executable).parent / name, file, "-o", f"{file}.out", *flags])


def job(name: str, file: Path, setting: str = "") -> Cost | None:
    return _best([sys.executable, HERE / "jobs.py", name, file, setting])


def seconds(cost: Cost | None) -> str:
    return "-" if cost is None else f"{cost.seconds:.3g}"


def megabytes(cost: Cost | None) -> str:
    return "-" if cost is None else f"{cost.megabytes:.0f}"


def ratio(over: Cost | None, under: Cost | None, field: str = "seconds") -> str:
    return f"{getattr(over, field) / getattr(under, field):.1f}" if over and under else "-"


def versus(ours: Cost | None, theirs: Cost | None) -> Row:
    return [seconds(ours), seconds(theirs), ratio(theirs, ours)]


def print_table(table: Table) -> None:
    for position, row in enumerate(table):
        print("|", " | ".join(row), "|", flush=True)
        if position == 0:
            print("|---|" + "--:|" * (len(row) - 1))
