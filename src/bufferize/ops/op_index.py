"""Finds ops by their model, and asks only once for each name."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import compress
from operator import attrgetter

from bufferize.ir.graph import Op
from bufferize.ops.model import OpModel
from bufferize.ops.registry import Models


class OpIndex:
    """Of ops as they are named now. It goes by the model that each has even if a filter keeps it
    on tensors, and still finds those that have been erased since."""

    def __init__(self, ops: list[Op], models: Models) -> None:
        self.all = ops
        self._names: list[str] = list(map(attrgetter("name"), ops))
        self._models = {}
        for name, sample in dict(zip(self._names, ops)).items():
            models.unrestricted(sample)  # That settles the default model of a name, if it has one.
            self._models[name] = models.named(name)

    def __iter__(self) -> Iterator[Op]:
        return iter(self.all)

    def where(self, test: Callable[[OpModel], object]) -> list[Op]:
        """In their order."""
        wanted = {name for name, model in self._models.items() if test(model)}
        return list(compress(self.all, map(wanted.__contains__, self._names))) if wanted else []

    def of_kind(self, *kinds: type[OpModel]) -> list[Op]:
        return self.where(lambda model: isinstance(model, kinds))
