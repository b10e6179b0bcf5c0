"""Reads `mlir-opt`'s command line, where every flag that is not known here is a pass."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

from bufferize.cli import files
from bufferize.opt.catalogue import PASSES
from bufferize.opt.options import Option, UsageError, spell
from bufferize.opt.pipeline import Step, parse_anchored, steps_of

SPLIT_MARKER = "// -----"

PRINTING = {
    "print_generic_op_form": Option("mlir-print-op-generic", False, "print the generic form"),
    "enable_debug_info": Option("mlir-print-debuginfo", False, "print locations"),
    "pretty_debug_info": Option("mlir-pretty-debuginfo", False, "in a shorter form"),
    "use_local_scope": Option("mlir-print-local-scope", False, "print no aliases"),
    "skip_regions": Option("mlir-print-skip-regions", False, "print no regions"),
    "use_name_loc_as_prefix": Option("mlir-use-nameloc-as-prefix", False, "name values by NameLoc"),
    "large_elements_limit": Option("mlir-elide-elementsattrs-if-larger", 0, "in elements"),
    "large_resource_limit": Option("mlir-elide-resource-strings-if-larger", 0, "in characters"),
}
"""By the keyword that the bindings' printer has for each."""

_OPTIONS = (
    Option("o", files.STANDARD, "the output file"),
    Option("pass-pipeline", "", "the passes, as in builtin.module(cse,func.func(...))"),
    Option("models", (), "a Python file with models of your own ops; may be repeated"),
    Option("mlir", "mlir", "the package of another build of MLIR's bindings"),
    Option("allow-unregistered-dialect", False, "accept ops of unknown dialects"),
    Option("no-implicit-module", False, "the input is one op, which is the root"),
    Option("split-input-file", "", f"treat the parts between markers ({SPLIT_MARKER}) separately"),
    Option("output-split-marker", SPLIT_MARKER, "the line between their outputs"),
    Option(
        "verify-diagnostics",
        "",
        "compare diagnostics with the expected-* comments",
        ("all", "only-expected"),
    ),
    Option("verify-each", True, "verify after each of MLIR's passes"),
    Option("emit-bytecode", False, "write bytecode instead of text"),
    *PRINTING.values(),
    Option("mlir-print-ir-before", (), "print the IR before these passes"),
    Option("mlir-print-ir-after", (), "print the IR after these passes"),
    Option("mlir-print-ir-before-all", False, "before each pass"),
    Option("mlir-print-ir-after-all", False, "after each pass"),
    Option("mlir-print-ir-after-change", False, "only after those that change it"),
    Option("mlir-print-ir-after-failure", False, "only after one that fails"),
    Option("mlir-print-ir-module-scope", False, "the whole module, even for a nested pass"),
    Option("mlir-print-ir-tree-dir", "", "into files in this directory"),
    Option("mlir-timing", False, "print the time of each pass"),
    Option("mlir-timing-display", "tree", "in order, or longest first", ("tree", "list")),
    Option("mlir-pass-statistics", False, "print what our passes counted"),
    Option("mlir-pass-statistics-display", "pipeline", "no effect", ("pipeline", "list")),
    Option("mlir-disable-diagnostic-notes", False, "print no notes"),
    Option("mlir-disable-threading", False, "no effect: there is one thread"),
    Option("mlir-print-op-on-diagnostic", False, "no effect"),
    Option("mlir-print-stacktrace-on-diagnostic", False, "no effect"),
    Option("dump-pass-pipeline", False, "print the passes that will run"),
    Option("help", False, "print this"),
    Option("version", False, "print the version"),
)
FLAGS = {option.name: option for option in _OPTIONS}

_WHEN_BARE = {"split-input-file": SPLIT_MARKER, "verify-diagnostics": "all"}
_BEYOND_THE_BINDINGS = (
    *("mlir-print-value-users", "mlir-print-unique-ssa-ids", "emit-bytecode-version"),
    *("mlir-print-elementsattrs-with-hex-if-larger", "load-pass-plugin", "load-dialect-plugin"),
    *("irdl-file", "list-passes", "show-dialects", "run-reproducer"),
)


class CommandLine:
    def __init__(self, words: Sequence[str]) -> None:
        self.given: dict[str, Any] = {}
        self.steps: list[Step] = []
        self.anchor: str | None = None
        """The op that --pass-pipeline is for, if it was given."""
        inputs: list[str] = []
        remaining = _expanded(words)
        for word in remaining:
            if word == "--":
                inputs += remaining
            elif word.startswith("-") and word != files.STANDARD:
                self._flag(word, remaining)
            else:
                inputs.append(word)
        if len(inputs) > 1:
            raise UsageError(
                f"there are two inputs, '{inputs[0]}' and '{inputs[1]}'; name one file, and give"
                ' a pass its options as --pass="a b"'
            )
        self.input = inputs[0] if inputs else files.STANDARD
        if "pass-pipeline" in self.given:
            self._pipeline(self["pass-pipeline"])

    def __getitem__(self, name: str) -> Any:
        return self.given.get(name, FLAGS[name].default)

    @property
    def printing(self) -> dict[str, Any]:
        return {key: self[flag.name] for key, flag in PRINTING.items() if flag.name in self.given}

    def _flag(self, word: str, remaining: Iterator[str]) -> None:
        name, equals, text = word.removeprefix("-").removeprefix("-").partition("=")
        name = {"h": "help", "p": "pass-pipeline"}.get(name, name)
        if name in _BEYOND_THE_BINDINGS:
            raise UsageError(f"MLIR's bindings have no --{name}; pipe the output through mlir-opt")
        option = FLAGS.get(name)
        if option is None:
            if not name.replace("-", "").replace("_", "").replace(".", "").isalnum():
                raise UsageError(f"'{word}' is no flag; see --help")
            self.steps += steps_of(name, text)
            return
        if not text and name in _WHEN_BARE:
            text = _WHEN_BARE[name]
        elif not equals and not isinstance(option.default, bool):
            following = next(remaining, None)
            if following is None:
                raise UsageError(f"{word} needs a value: {option.help}")
            text = following
        if isinstance(option.default, tuple):
            self.given[name] = (*self[name], *([text] if name == "models" else text.split(",")))
        else:
            is_text = isinstance(option.default, str)
            self.given[name] = option.checked(text) if is_text else option.read(text)

    def _pipeline(self, text: str) -> None:
        if self.steps:
            raise UsageError(
                f"--pass-pipeline cannot be used with --{self.steps[0].name}; put that pass into"
                " the pipeline"
            )
        self.anchor, self.steps = parse_anchored(text)
        if self.anchor is None:
            raise UsageError(f"the pipeline must name its op; write builtin.module({text})")


def _expanded(words: Sequence[str]) -> Iterator[str]:
    """`@FILE` stands for the words in the file."""
    for word in words:
        if not word.startswith("@"):
            yield word
            continue
        try:
            yield from shlex.split(str(files.read(word[1:]), "utf-8-sig"))
        except ValueError as error:
            raise UsageError(f"cannot read the flags in {word[1:]}: {error}") from None


def help_text() -> str:
    lines = [
        "usage: bufferize-opt [FILE] [-o FILE] [FLAG | PASS[=OPTIONS]]...",
        "",
        "mlir-opt, with the bufferization passes of `bufferize`. Flags take one dash or two.",
        "",
        "flags:",
        *(_help_line(f"--{option.name}", option, 2) for option in _OPTIONS),
        "",
        "passes (any other is run by MLIR):",
    ]
    for entry in PASSES.values():
        lines.append(f"  --{entry.name:42} {entry.help}")
        lines += [_help_line(option.name, option, 6) for option in entry.options]
    return "\n".join(lines)


def _help_line(name: str, option: Option, indent: int) -> str:
    choices = f": {', '.join(option.choices)}" if option.choices else ""
    default = f" (default: {spell(option.default)})" if option.default else ""
    return f"{' ' * indent + name:46} {option.help}{choices}{default}"
