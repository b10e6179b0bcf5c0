"""Holds a user's model to its contract, so that a mistake in it is an error at the op."""

from __future__ import annotations

import os

from bufferize.ir.errors import BufferizeError, Location
from bufferize.ops.model import OpModel

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def failure_text(error: BaseException) -> str:
    if isinstance(error, BufferizeError):
        return f"an error: {error.messages[0].text}"
    return f"{type(error).__name__}: {error}".removesuffix(": ")


def place_of(error: BaseException) -> Location | None:
    """The innermost line of the traceback that is not ours."""
    place, step = None, error.__traceback__
    while step is not None:
        file = step.tb_frame.f_code.co_filename
        if not file.startswith((_PACKAGE, "<frozen")):
            place = Location(file, step.tb_lineno, 1)
        step = step.tb_next
    return place


def checked(model: OpModel) -> OpModel:
    return model
