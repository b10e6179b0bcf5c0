"""What users hand us, as types. No framework is imported to name them."""

from __future__ import annotations

from typing import Any, Protocol, TypeAlias


class MlirTarget(Protocol):
    """A module or an op of any build of MLIR's bindings."""

    @property
    def operation(self) -> Any: ...


class XdslTarget(Protocol):
    """An op of xDSL, such as a `ModuleOp`."""

    @property
    def regions(self) -> Any: ...

    def clone_without_regions(self) -> Any: ...


Target: TypeAlias = MlirTarget | XdslTarget


class PassManager(Protocol):
    """That of MLIR's bindings."""

    def add(self, pipeline: str, /) -> None: ...


class MlirContext(Protocol):
    def load_all_available_dialects(self) -> None: ...
