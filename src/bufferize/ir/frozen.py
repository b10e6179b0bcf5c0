"""Immutable records with defaults and subclasses, for what every command imports.

Dataclasses would do, but importing and generating them is a tenth of a small command's time.
"""

from __future__ import annotations

from typing import Any, ClassVar, NoReturn, Self, dataclass_transform


@dataclass_transform(kw_only_default=True, frozen_default=True)
class Frozen:
    """Each annotated name of a subclass is a field. It has a default, and is given by keyword."""

    _defaults: ClassVar[dict[str, Any]] = {}

    def __init_subclass__(cls) -> None:
        cls._defaults = cls._defaults | {name: vars(cls)[name] for name in cls.__annotations__}

    def __init__(self, **given: Any) -> None:
        for name in given.keys() - self._defaults.keys():
            known = ", ".join(self._defaults)
            raise TypeError(f"{type(self).__name__} has no `{name}`; there are {known}")
        vars(self).update(self._defaults, **given)
        self.__post_init__()

    def __post_init__(self) -> None:
        """May refuse the fields."""

    def _replace(self, **changes: Any) -> Self:
        return type(self)(**vars(self) | changes)

    def _compared(self) -> tuple[object, ...]:
        return tuple(vars(self).values())

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and self._compared() == other._compared()

    def __hash__(self) -> int:
        return hash(self._compared())

    def __repr__(self) -> str:
        given = (f"{k}={x!r}" for k, x in vars(self).items() if x != self._defaults[k])
        return f"{type(self).__name__}({', '.join(given)})"

    def __setattr__(self, name: str, value: object) -> NoReturn:
        raise AttributeError(f"{type(self).__name__} is immutable; use `_replace({name}=...)`")

    def __delattr__(self, name: str) -> NoReturn:
        self.__setattr__(name, None)
