"""Tells the static checker, as plain data, what users have declared about their own ops."""

from __future__ import annotations

from collections.abc import Mapping

from bufferize import models
from bufferize.check.static import Meaning, Role

_ROLES = {
    models.Free: Role.FREE,
    models.BufferView: Role.VIEW,
    models.Call: Role.CALL,
    models.Function: Role.FUNCTION,
    models.Branching: Role.BRANCH,
    models.Jump: Role.JUMP,
}


def meanings(declared: Mapping[str, models.OpModel]) -> dict[str, Meaning]:
    return {name: _meaning(model) for name, model in declared.items()}


def _meaning(model: models.OpModel) -> Meaning:
    match model:
        case models.Allocation():
            return Meaning(Role.ALLOCATE if model.on_heap else Role.ALLOCATE_ON_STACK)
        case models.Launch(on=None):
            return Meaning(Role.LAUNCH)
        case models.Start():
            return Meaning(Role.START, model.on)
        case models.Wait():
            return Meaning(Role.WAIT, model.on)
        case models.Loop():
            return Meaning(Role.LOOP, trips=model.trip_count)
    return Meaning(next((x for kind, x in _ROLES.items() if isinstance(model, kind)), Role.ACCESS))
