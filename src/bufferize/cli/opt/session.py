"""One run of `bufferize-opt`: read, run the passes on each part of the input, and write."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import bufferize
from bufferize.api import known_models
from bufferize.cli import console, files, progress, reading, startup, writing
from bufferize.cli.opt.flags import FLAGS, CommandLine, help_text
from bufferize.cli.opt.instruments import Instruments
from bufferize.hosts.mlir import host, text, tree
from bufferize.hosts.mlir.contents import Contents
from bufferize.ir.errors import UNNAMED, BufferizeError, Location, Message
from bufferize.opt.environment import Environment
from bufferize.opt.options import UsageError
from bufferize.opt.pipeline import ANY
from bufferize.opt.runner import Runner, resolve

_MODULE = "builtin.module"
_BAD_USAGE = 2


class _Session:
    def __init__(self, command: CommandLine) -> None:
        self.command = command
        self.name = files.display_name(command.input)
        self.context = self._new_context()
        root = command.anchor or _MODULE
        self.steps = resolve(command.steps, root, self.context, command.anchor is None, FLAGS)
        if root not in (_MODULE, ANY) and not command["no-implicit-module"]:
            raise UsageError(f"the pipeline is for {root}; write {_MODULE}({root}(...))")
        self.models = known_models(command["models"])
        self.instruments = Instruments(command)
        self.failed = False
        self.unwritten: list[Any] = []
        """An op does not keep its module alive."""

    def _new_context(self) -> Any:
        return text.new_context(self.command["mlir"], self.command["allow-unregistered-dialect"])

    def run(self) -> None:
        command = self.command
        if command["dump-pass-pipeline"]:
            console.say(f"{command.anchor or _MODULE}({','.join(map(str, self.steps))})")
        data = files.read(command.input)
        if command["split-input-file"]:
            outputs = [self._process(part, None) for part in self._parts(data)]
        else:
            outputs = [self._process(data, command.input)]
        # The parts that worked are shown, but a file is written whole or not at all.
        if not self.failed or command["o"] == files.STANDARD:
            marker = (command["output-split-marker"] + "\n").encode(errors="replace")
            files.write(command["o"], *[x for output in outputs for x in (marker, *output)][1:])
        self.instruments.report()

    def _parts(self, data: Contents) -> Iterator[bytes]:
        """Each starts with empty lines in place of those before it, so that places stay true."""
        marker, lines = self.command["split-input-file"].encode(errors="replace"), 0
        for part in re.split(re.escape(marker) + rb"(?!-)", data):
            yield b"\n" * lines + part
            lines += part.count(b"\n")
            self.context = self._new_context()  # Or MLIR renames resources that parts share.

    def _process(self, data: Contents, path: str | None) -> list[files.Output]:
        environment = Environment(self.models)
        messages, output, failed = environment.messages, [], False
        try:
            output = self._transform(data, path, environment)
        except BufferizeError as error:
            messages += error.messages
            failed = True
        messages = [self._placed(message) for message in messages]
        if mode := self.command["verify-diagnostics"]:
            from bufferize.cli.opt.expected import mismatches

            messages = mismatches(str(data, errors="replace"), self.name, messages, mode == "all")
            failed = bool(messages)
        for message in messages:
            if message.severity != "note" or not self.command["mlir-disable-diagnostic-notes"]:
                console.say(message)
        self.failed |= failed
        return output

    def _placed(self, message: Message) -> Message:
        """Text that was not parsed from a file has the name `-`."""
        place = message.location
        if place is None or place.file != UNNAMED:
            return message
        return message._replace(location=place._replace(file=self.name))

    def _transform(
        self, data: Contents, path: str | None, environment: Environment
    ) -> list[files.Output]:
        command, instruments = self.command, self.instruments
        with instruments.timing("Parser"):
            module = reading.parse(data, self.name, self.context, path)
        root = self._only_op(module) if command["no-implicit-module"] else module.operation
        with progress.showing("bufferize-opt") as begin:
            begin("running the passes")
            instruments.run(Runner(environment, command["verify-each"]), self.steps, root)
        if not command["verify-each"]:
            host.verify(root, "drop --verify-each=false to find the pass that broke it")
        with instruments.timing("Output"):
            output = writing.program(
                root, len(data), bytecode=command["emit-bytecode"], **command.printing
            )
        if not isinstance(output, bytes):
            self.unwritten.append(module)
        return [output] if command["emit-bytecode"] else [output, b"\n"]

    def _only_op(self, module: Any) -> Any:
        root = module.operation
        ops = [root] if tree.is_written(root) else list(tree.children(root))
        if len(ops) != 1 or self.command.anchor not in (None, ANY, ops[0].name):
            wanted = self.command.anchor or "op"
            problem = f"the input is not one {wanted}; drop --no-implicit-module"
            raise BufferizeError(problem, Location(self.name))
        return ops[0]


def run(words: list[str]) -> int:
    """The command, given its arguments. Returns its exit status."""
    try:
        command = CommandLine(words)
        if command["help"] or command["version"]:
            print(help_text() if command["help"] else f"bufferize-opt {bufferize.__version__}")
            return 0
        if command["models"]:
            startup.allow_numpy()
        session = _Session(command)
    except UsageError as error:
        console.say(f"bufferize-opt: error: {error.messages[0].text}")
        return _BAD_USAGE
    session.run()
    return int(session.failed)
