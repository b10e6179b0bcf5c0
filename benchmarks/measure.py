"""Times a process of ours or of upstream's, and takes its peak memory."""

import json
import os
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
PATIENCE_S = 60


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
    """The quickest of up to three runs. None if it fails, or takes too long."""
    costs = [once(command)]
    while costs[0] and not costs[0].figures and costs[0].seconds < 2 and len(costs) < 3:
        costs.append(once(command))
    return min(filter(None, costs), default=None, key=lambda cost: cost.seconds)


def command(name: str, file: Path, *flags: str) -> Cost | None:
    return _best([Path(sys.executable).with_name(name), file, "-o", f"{file}.out", *flags])


def job(name: str, file: Path, pipeline: str = "") -> Cost | None:
    return _best([sys.executable, HERE / "jobs.py", name, file, pipeline])
