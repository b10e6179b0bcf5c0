"""What `--emit=llvm`, `--emit=object` and `--header` add to the job of the `bufferize` command."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from bufferize import api
from bufferize.cli.files import STANDARD
from bufferize.hosts.mlir.jit.signature import signatures
from bufferize.hosts.mlir.lowering import lower_to_llvm
from bufferize.hosts.mlir.native import header, library, objects
from bufferize.hosts.mlir.native.interface import DEFAULT_PREFIX
from bufferize.linkage import interface_of
from bufferize.report.model import Report


class Build:
    """It begins before the module is bufferized, so that a wrong target fails at once."""

    def __init__(self, options: Namespace, module: Any) -> None:
        self._options, self._module, self._originals = options, module, signatures(module)
        is_object = options.emit == "object"
        self._target = objects.Target(options.target, options.cpu) if is_object else None

    def finish(self, report: Report, on_stage: Callable[[str], None]) -> dict[str, bytes]:
        """Lowers the module. Returns the header and the object file, if they are wanted."""
        options, outputs = self._options, {}
        on_stage("lowering")
        if self._target is None and options.header is None:
            lower_to_llvm(self._module)
            return {}
        named = options.header or options.output
        interface = interface_of(
            self._module,
            self._originals,
            report,
            prefix=DEFAULT_PREFIX if named == STANDARD else PurePath(named).stem,
            args=options.args,
            models=api.known_models(options.models),
        )
        lowered = library.build(self._module, interface)
        if options.header is not None:
            outputs[options.header] = header.render(interface).encode()
        if self._target is None:
            library.embed_weights(lowered)
        else:
            on_stage("compiling")
            outputs[options.output] = objects.object_file(lowered, self._target)
        return outputs
