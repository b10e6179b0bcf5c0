"""A report as JSON, with the names of its fields."""

from __future__ import annotations

import json
from typing import Any

from bufferize.ir.errors import Location
from bufferize.report.records import Figure, Findings
from bufferize.report.sources import Sources


def to_json(report: Findings) -> str:
    sources = Sources(report.input)

    def plain(value: Any) -> Any:
        if isinstance(value, Figure):
            return {"value": value.value, "caveats": sorted(x.name.lower() for x in value.caveats)}
        if isinstance(value, Location):
            return sources.named(value)._asdict()
        if hasattr(value, "_fields"):
            return dict(zip(value._fields, map(plain, value)))
        return [plain(item) for item in value] if isinstance(value, tuple) else value

    names = ("stats", "functions", "frames", "copies", "savings", "warnings", "hint")
    return json.dumps({name: plain(getattr(report, name)) for name in names}) + "\n"
