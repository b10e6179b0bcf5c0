"""Collects the user's op models and hooks: from installed packages, from the API and from files."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.machinery import PathFinder
from types import ModuleType
from typing import NamedTuple

from bufferize.ir.errors import BufferizeError, Location
from bufferize.ops.checked import checked, failure_text, place_of
from bufferize.ops.checked_hooks import combined, only_hooks
from bufferize.ops.model import OpModel
from bufferize.ops.options import NO_HOOKS, Hooks
from bufferize.ops.registry import Models

ENTRY_POINT = "bufferize.models"

_registered: dict[str, OpModel] = {}


def register(name: str, model: OpModel) -> None:
    """Use `model` for the op `name` from now on. A later model replaces an earlier one."""
    _registered.update(_validated({name: model}, None))


class _Extension(NamedTuple):
    models: dict[str, OpModel]
    hooks: Hooks


def load_models(
    paths: Iterable[str | os.PathLike[str]] = (),
    given: Mapping[str, OpModel] | None = None,
    hooks: Hooks | None = None,
) -> Models:
    """Installed models, registered ones, those of the files, and `given`. The later one wins."""
    extensions = [*_installed(), _Extension(dict(_registered), NO_HOOKS)]
    extensions += [_from_file(os.fspath(path)) for path in paths]
    own = NO_HOOKS if hooks is None else only_hooks(hooks)
    extensions.append(_Extension(_validated(given or {}, None), own))
    models = {name: model for source in extensions for name, model in source.models.items()}
    # Ops that share a model still do once it is wrapped.
    wrapped = {id(model): checked(model) for model in models.values()}
    declared = {name: wrapped[id(model)] for name, model in models.items()}
    return Models(declared, hooks=combined(source.hooks for source in extensions))


def _hooks_of(module: object, place: Location) -> Hooks:
    try:
        return only_hooks(getattr(module, "HOOKS", NO_HOOKS))
    except (TypeError, ValueError) as error:
        raise BufferizeError(f"in HOOKS: {error}", place) from None


def _validated(models: object, place: Location | None) -> dict[str, OpModel]:
    if not isinstance(models, Mapping):
        text = f"expected a dict from op names to models, not {type(models).__name__}"
        raise BufferizeError(text, place)
    for name, model in models.items():
        if not isinstance(name, str) or "." not in name:
            raise BufferizeError(f"{name!r} is not an op's name; write it as 'dialect.op'", place)
        if isinstance(model, type) and issubclass(model, OpModel):
            text = f"the model of '{name}' is a class; write {model.__name__}()"
            raise BufferizeError(text, place)
        if not isinstance(model, OpModel):
            text = f"the model of '{name}' is a {type(model).__name__}, not an OpModel"
            raise BufferizeError(f"{text}; use a class of bufferize.models", place)
    return dict(models)


def _from_file(path: str) -> _Extension:
    """Its `MODELS` and `HOOKS`, and what it registers, which holds for this run only."""
    before = dict(_registered)
    _registered.clear()
    try:
        module = _execute(path)
        models = _registered | _validated(getattr(module, "MODELS", {}), Location(path))
    finally:
        _registered.clear()
        _registered.update(before)
    hooks = _hooks_of(module, Location(path))
    if not models and not hooks.given():
        text = "the file declares no model; define MODELS = {'dialect.op': model, ...}, or HOOKS"
        raise BufferizeError(text, Location(path))
    return _Extension(models, hooks)


def _execute(path: str) -> ModuleType:
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise BufferizeError(f"cannot read the models: {error.strerror}", Location(path)) from None
    # Dataclasses look their module up by name.
    name = f"<models in {path}>"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    try:
        exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    except SyntaxError as error:
        place = Location(error.filename or path, error.lineno or 0, error.offset or 1)
        raise BufferizeError(f"the models are not valid Python: {error.msg}", place) from None
    except (Exception, SystemExit) as error:
        text = f"loading the models raised {failure_text(error)}"
        raise BufferizeError(text, place_of(error) or Location(path)) from error
    return module


@cache
def _installed() -> list[_Extension]:
    if not _may_have_entry_points():
        return []
    from importlib.metadata import entry_points

    extensions = []
    for entry in sorted(entry_points(group=ENTRY_POINT), key=lambda x: (x.name, x.value)):
        place = Location(f"entry point '{entry.name} = {entry.value}'")
        try:
            loaded = entry.load()
        except Exception as error:
            text = f"loading it raised {failure_text(error)}; repair or uninstall its package"
            raise BufferizeError(text, place) from error
        declared = getattr(loaded, "MODELS", {} if hasattr(loaded, "HOOKS") else loaded)
        extensions.append(_Extension(_validated(declared, place), _hooks_of(loaded, place)))
    return extensions


def _may_have_entry_points() -> bool:
    """Whether to ask `importlib.metadata`, whose import alone is a tenth of a small run."""
    finders = (finder for finder in sys.meta_path if finder is not PathFinder)
    if any(hasattr(finder, "find_distributions") for finder in finders):
        return True
    if any(map(os.path.isfile, sys.path)):  # An archive.
        return True
    return any(ENTRY_POINT.encode() in text for text in _entry_point_files())


def _entry_point_files() -> Iterator[bytes]:
    for directory in sys.path:
        try:
            names = os.listdir(directory or ".")
        except OSError:
            continue
        for name in names:
            if name.lower().endswith(("dist-info", "egg-info")):
                try:
                    with open(os.path.join(directory, name, "entry_points.txt"), "rb") as file:
                        yield file.read()
                except OSError:
                    continue
