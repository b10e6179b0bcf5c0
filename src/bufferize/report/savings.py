"""What was cut into strips or is computed again, as records."""

from __future__ import annotations

from bufferize.analysis.explanations import Explainer
from bufferize.passes import savings
from bufferize.report.records import Change, Savings


def describe_savings(done: savings.Savings | None, explainer: Explainer) -> Savings | None:
    if done is None or not done.changes:
        return None
    changes = [
        Change(
            change.kind,
            change.function,
            change.text,
            explainer.locations(change.ops[-1]),
            explainer.locations(change.ops[0]) if len(change.ops) > 1 else (),
            change.before,
            change.after,
            change.work / max(done.work, 1),
        )
        for change in done.changes
    ]
    changes.sort(key=lambda change: change.bytes_after - change.bytes_before)
    return Savings(done.whole_peak, done.peak, done.added_share, tuple(changes))
