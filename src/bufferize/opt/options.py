"""The options of a pass: declared as data, and read from MLIR's spelling of them."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from bufferize.ir.errors import BufferizeError

Setting: TypeAlias = bool | int | str | tuple[str, ...]

_TRUTH = {
    **dict.fromkeys(("", "1", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "false", "False", "FALSE"), False),
}
_CLOSERS = {"{": "}", "(": ")", "[": "]"}
_QUOTES = "\"'"


class UsageError(BufferizeError):
    """A pass, an option or a pipeline is misspelt. No work has been done."""


def unknown(what: str, name: str, valid: Iterable[str]) -> UsageError:
    """The error for a name that does not exist, with the nearest one that does."""
    from difflib import get_close_matches

    nearest = get_close_matches(name, list(valid), 1, 0)
    advice = f"the nearest valid one is '{nearest[0]}'" if nearest else "there are none"
    return UsageError(f"unknown {what} '{name}'; {advice}")


class Option(NamedTuple):
    """The type of `default` is the option's type."""

    name: str
    default: Setting
    help: str
    choices: tuple[str, ...] = ()

    @property
    def keyword(self) -> str:
        """Its name in Python."""
        return self.name.replace("-", "_")

    def read(self, text: str) -> Setting:
        text = _unwrapped(text)
        if isinstance(self.default, bool):
            return self.checked(_TRUTH.get(text, text))
        if isinstance(self.default, int):
            return self.checked(int(text) if text.isascii() and text.isdigit() else text)
        if isinstance(self.default, tuple):
            return tuple([_unwrapped(item) for item in split(text, ",")])
        return self.checked(text)

    def checked(self, value: object) -> Setting:
        default = self.default
        if isinstance(default, tuple):
            if isinstance(value, (list, tuple, set)) and all(isinstance(x, str) for x in value):
                return tuple(value)
            expected = "a list of names"
        elif isinstance(default, bool):
            if isinstance(value, bool):
                return value
            expected = "true or false"
        elif isinstance(default, int):
            if type(value) is int and 0 <= value < 1 << 63:
                return value
            expected = "a whole number"
        elif not self.choices or value in self.choices:
            return str(value)
        else:
            raise unknown(f"value of {self.name},", str(value), self.choices)
        raise UsageError(f"the option {self.name} takes {expected}, not {value!r}")


def read_settings(text: str, options: Sequence[Option], owner: str) -> dict[str, Setting]:
    """Read `name=value flag ...`, into a dictionary by keyword."""
    by_name = {option.name: option for option in options}
    settings: dict[str, Setting] = {}
    for word in split(_unwrapped(text), " \t\r\n"):
        name, _, spelled = word.partition("=")
        if name not in by_name:
            raise unknown(f"option of {owner},", name, by_name)
        keyword, value = by_name[name].keyword, by_name[name].read(spelled)
        earlier = settings.get(keyword)
        is_list = isinstance(earlier, tuple) and isinstance(value, tuple)
        settings[keyword] = earlier + value if is_list else value  # type: ignore[operator]
    return settings


def spell(value: Setting) -> str:
    """The inverse of `Option.read`."""
    if isinstance(value, tuple):
        return ",".join(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def split(text: str, separators: str) -> list[str]:
    """Split at the separators that stand outside all brackets and quotes."""
    cuts = [k for k in _outermost(text) if text[k] in separators]
    pieces = (text[a + 1 : b].strip() for a, b in zip([-1, *cuts], [*cuts, len(text)]))
    return [piece for piece in pieces if piece]


def is_enclosed(text: str) -> bool:
    """Whether the text is one pair of brackets or quotes, with what they hold."""
    return len(text) > 1 and list(_outermost(text)) == [0]


def _unwrapped(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if is_enclosed(text) and text[0] in "{" + _QUOTES else text


def _outermost(text: str) -> Iterator[int]:
    awaited: list[str] = []
    for position, character in enumerate(text):
        if not awaited:
            yield position
        if awaited and character == awaited[-1]:
            awaited.pop()
        elif awaited and awaited[-1] in _QUOTES:
            continue
        elif character in _CLOSERS or character in _QUOTES:
            awaited.append(_CLOSERS.get(character, character))
        elif character in _CLOSERS.values():
            raise UsageError(f"there is a stray '{character}' in '{text}'; remove it")
    if awaited:
        raise UsageError(f"a closing {awaited[-1]} is missing in '{text}'; add it")
