"""The layers are checked by `lint-imports`. Within them, no modules import each other in a circle."""

import os
import subprocess
import sys
from pathlib import Path

import command
import grimp

from bufferize.ir import order


def test_no_imports_form_a_circle_not_even_late_ones_or_those_for_types():
    graph = grimp.build_graph("bufferize", cache_dir=None)
    imported = {x: sorted(graph.find_modules_directly_imported_by(x)) for x in graph.modules}
    groups = order.components(sorted(imported), imported.__getitem__)
    assert len(groups) > 100
    assert [group for group in groups if len(group) > 1] == []


def test_no_import_has_to_wait_while_mlir_loads():
    script = """
import sys
from bufferize.cli import main, startup
for name in startup.WITH_NATIVE_PARTS:
    __import__(name)
before = set(sys.modules)
import bufferize.cli.arguments, bufferize.cli.job, bufferize.cli.opt.session
new = [sys.modules[name] for name in set(sys.modules) - before]
print([x.__name__ for x in new if not getattr(x, "__file__", ".py").endswith(".py")])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"


def test_a_plain_command_imports_nothing_for_rare_programs():
    model = Path(__file__).parent.parent / "benchmarks" / "models" / "squeezenet.mlir"
    done = command.bufferize(model, env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    rare = ("analysis.buffers.holders", "analysis.overlap", "analysis.subset_index", "ops.gpu")
    assert done.returncode == 0 and "bufferize.passes.pipeline" in imported
    assert not imported & {"dataclasses", *(f"bufferize.{name}" for name in rare)}
