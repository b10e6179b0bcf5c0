"""The `bufferize` command, on good input."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import numpy as np
import pytest
from command import COMMAND, CONFLICT, bufferize, updating
from support import execute_buffers, measure

import bufferize as package


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.mlir").write_text(CONFLICT)


def assert_right(output):
    old, new = execute_buffers(output.decode(), 1, 2)
    assert (old.tolist(), new.tolist()) == ([1, 2, 1, 2], [1, 1, 1, 2])


def test_the_program_goes_to_stdout_and_the_rest_to_stderr():
    done = bufferize("in.mlir", "--stats", "--explain", "--check")
    assert done.returncode == 0
    assert_right(done.stdout)
    assert done.stderr.startswith("in.mlir:4:10: remark: copy of memref<4xf32>")
    assert "peak: 32 bytes" in done.stderr
    assert done.stderr.endswith("check: @main: ok: 3 run(s), peak 32 bytes, 2 allocation(s)\n")


def test_output_is_the_same_on_every_run(tmp_path):
    outputs = set()
    for seed in "12":
        flags = ("--report", "r.html", "--report", "r.json", "--explain")
        done = bufferize("in.mlir", *flags, env=os.environ | {"PYTHONHASHSEED": seed})
        reports = [(tmp_path / name).read_text() for name in ("r.html", "r.json")]
        outputs.add((done.stdout, done.stderr, *reports))
    assert len(outputs) == 1
    assert json.loads(reports[1])["stats"]["copied_bytes"] == {"value": 16, "caveats": []}


def test_stdin_is_quoted_under_its_name():
    done = bufferize("--explain", stdin=CONFLICT)
    assert_right(done.stdout)
    assert "<stdin>:3:10: note: the value is defined here" in done.stderr
    assert "3 |   %old = tensor.from_elements" in done.stderr


def test_bytecode_out_and_in(tmp_path):
    assert bufferize("in.mlir", "--emit-bytecode", "-o", "out.bc").stdout == b""
    assert (tmp_path / "out.bc").read_bytes().startswith(b"ML\xefR")
    again = bufferize("out.bc", "--mlir-print-op-generic")
    assert b'"memref.copy"' in again.stdout
    assert_right(again.stdout)


@pytest.mark.parametrize("count", [4, 8192])
def test_bytecode_with_strictly_aligned_weights_is_read_from_anywhere(tmp_path, count):
    type_, alignment, one = f"tensor<{count}xf32>", "00040000", "0000803F"
    (tmp_path / "in.mlir").write_text(
        f"""func.func @main() -> {type_} {{
          %w = arith.constant dense_resource<w> : {type_}
          return %w : {type_} }}
        {{-# dialect_resources: {{ builtin: {{ w: "0x{alignment}{one * count}" }} }} #-}}"""
    )
    bytecode = bufferize("in.mlir", "--emit-bytecode").stdout
    (tmp_path / "in.bc").write_bytes(bytecode)
    for done in (bufferize("in.bc"), bufferize(stdin=bytecode)):
        assert done.returncode == 0, done.stderr
        assert execute_buffers(done.stdout.decode())[0].tolist() == [1] * count


def test_an_output_keeps_its_permissions_and_links(tmp_path):
    target = tmp_path / "target.mlir"
    target.write_text("old")
    target.chmod(0o640)
    (tmp_path / "link.mlir").symlink_to(target)
    assert bufferize("in.mlir", "-o", "link.mlir").stderr == ""
    assert_right(target.read_bytes())
    assert target.stat().st_mode & 0o777 == 0o640
    assert sorted(os.listdir()) == ["in.mlir", "link.mlir", "target.mlir"]


def test_locations_attributes_and_blobs_survive():
    program = """
    module attributes {my.note = "kept"} {
      func.func @main(%x: f32) -> tensor<2xf32> attributes {my.kind = #my.odd<"é">} {
        %c0 = arith.constant 0 : index
        %w = arith.constant dense_resource<weights> : tensor<2xf32>
        %r = tensor.insert %x into %w[%c0] : tensor<2xf32> loc("model.py":7:3)
        return %r : tensor<2xf32>
      }
    }
    {-# dialect_resources: {builtin: {weights: "0x040000000000803F00000040"}} #-}
    """
    output = bufferize("--mlir-print-debuginfo", stdin=program).stdout.decode()
    for kept in ('my.note = "kept"', '#my.odd<"é">', 'loc("model.py":7:3)'):
        assert kept in output
    assert execute_buffers(output, 5)[0].tolist() == [5, 2]


def test_a_large_copy_that_update_would_save_is_pointed_out():
    (line,) = bufferize(stdin=updating(1 << 16)).stderr.splitlines()
    assert line.startswith("<stdin>:3:10: remark: --args=update would save copying 262,144 bytes")
    done = bufferize("--args=update", stdin=updating(1 << 16))
    assert (done.stderr, b"memref.copy" in done.stdout) == ("", False)


def test_out_parameters_and_an_arena_leave_no_allocation():
    done = bufferize("in.mlir", "--out-params", "--arena-limit", "1KiB", "--check")
    assert done.returncode == 0, done.stderr
    outcome = measure(done.stdout.decode(), 1, 2)
    assert [x.tolist() for x in outcome.out_parameters] == [[1, 2, 1, 2], [1, 1, 1, 2]]
    assert outcome.allocations == 0


def test_check_takes_inputs_and_sizes():
    np.savez("inputs.npz", arg0=np.ones(7, np.float32))
    for flags, peak in ((("--inputs", "inputs.npz"), 28), (("--sizes", "5", "--seed", "3"), 20)):
        done = bufferize("--check", *flags, stdin=updating("?"))
        assert f"ok: 3 run(s), peak {peak} bytes" in done.stderr


def test_a_failed_check_writes_nothing(tmp_path):
    # This model hides that the insertion keeps the other elements.
    (tmp_path / "wrong.py").write_text(
        "import numpy\n"
        "from bufferize.ops.model import OpModel, Use\n"
        "from bufferize.ops.registry import BUILT_IN\n"
        "class Wrong(OpModel):\n"
        "    def describe(self, op): return [Use(op, 1, False, True, op.result)]\n"
        "    def rewrite(self, op, rewriter): BUILT_IN['tensor.insert'].rewrite(op, rewriter)\n"
        "MODELS = {'tensor.insert': Wrong()}\n"
    )
    done = bufferize("in.mlir", "--check", "--models", "wrong.py", "-o", "out.mlir")
    assert done.returncode == 1
    assert done.stderr.startswith("check: @main: failed: result 1 is")
    assert not (tmp_path / "out.mlir").exists()


def test_a_check_that_cannot_run_is_no_success():
    program = CONFLICT.replace("  return", '  "my.op"(%new) : (tensor<4xf32>) -> ()\n  return')
    done = bufferize("--check", "--allow-unknown-ops", stdin=program)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.startswith("check: @main: cannot run: ")


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ("--args=borrow", "invalid choice"),
        ("--seed 1", "--seed is an option of --check"),
        ("--arena-limit lots", "is no number of bytes"),
        ("--arena-bound 0", "above 0"),
        ("--check --sizes 2x3", "is no list of sizes"),
        ("--report in.mlir", "needs a file of its own"),
        ("--report same -o ./same", "needs a file of its own"),
    ],
)
def test_bad_usage_exits_with_2(flags, complaint):
    done = bufferize("in.mlir", *flags.split())
    assert (done.returncode, done.stdout) == (2, b"")
    assert complaint in done.stderr


def test_version():
    assert bufferize("--version").stdout.decode() == f"bufferize {package.__version__}\n"


def test_a_plain_run_imports_nothing_heavy():
    traced = [COMMAND[0], "-X", "importtime", *COMMAND[1:], "in.mlir"]
    lines = subprocess.run(traced, capture_output=True, text=True, check=True).stderr.splitlines()
    imported = {line.rpartition("|")[2].strip() for line in lines}
    assert "bufferize.api" in imported
    heavy = {"numpy.linalg", "jinja2", "xdsl", "bufferize.check", "bufferize.passes.arena"}
    assert not imported & heavy


_SLOW = """
import time
from bufferize.cli import progress
progress.QUIET_SECONDS = {}
with progress.showing("name") as on_stage:
    on_stage("thinking")
    time.sleep(0.5)
"""


def on_a_terminal(script):
    ours, theirs = pty.openpty()
    settings = os.environ | {"TERM": "xterm"}
    subprocess.run([sys.executable, "-c", script], stderr=theirs, env=settings, check=True)
    os.set_blocking(ours, False)
    shown = b""
    with suppress(BlockingIOError):
        shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    return shown


def test_progress_shows_late_on_a_terminal_only_and_is_erased():
    shown = on_a_terminal(_SLOW.format(0.01))
    assert b"\rname: thinking... " in shown
    assert shown.endswith(b"\r\x1b[K")
    assert on_a_terminal(_SLOW.format(60)) == b""
    piped = subprocess.run([sys.executable, "-c", _SLOW.format(0)], capture_output=True, check=True)
    assert piped.stderr == b""
