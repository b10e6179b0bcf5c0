"""Weights are passed on without being copied, and the guards on the input hold all the same."""

import io
import os
import subprocess
import sys

import pytest
import support
from command import COMMAND, CONFLICT, bufferize

import bufferize as package
from bufferize.cli import files
from bufferize.hosts.mlir import text
from bufferize.hosts.mlir.contents import is_text, without_weights
from bufferize.hosts.mlir.limits import MAX_DEPTH

OPT = [sys.executable, "-c", "from bufferize.cli.opt import main; main()"]
EACH = 1 << 20
DIGITS = bytes(range(256)).hex().upper() * (EACH // 256)


def with_weights(count, then=""):
    type_ = f"tensor<{EACH}xi8>"
    constants = "".join(
        f"%w{k} = arith.constant dense_resource<w{k}> : {type_}\n"
        f"%t{k + 1} = arith.addi %t{k}, %w{k} : {type_}\n"
        for k in range(count)
    )
    blobs = ",\n".join(f'w{k}: "0x01000000{DIGITS}"' for k in range(count))
    return (
        f"func.func @add(%t0: {type_}) -> {type_} {{\n{constants}return %t{count} : {type_} }}\n"
        f"{{-# dialect_resources: {{ builtin: {{\n{blobs}\n}} }} #-}}\n{then}"
    )


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """64 MiB of weights in each form, with a copy to explain behind them."""
    folder, program = tmp_path_factory.mktemp("weights"), with_weights(64, CONFLICT)
    (folder / "text").write_text(program)
    stream = io.BytesIO()
    support.parse(program).operation.write_bytecode(stream)
    (folder / "bytecode").write_bytes(stream.getvalue())
    (folder / "small").write_text(CONFLICT)
    return folder


def peak_bytes(*command):
    """A new process starts with the peak of its parent, so a small one starts the command."""
    starter = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""
    return 1024 * int(subprocess.check_output([sys.executable, "-c", starter, *command]))


@pytest.mark.skipif(sys.platform != "linux", reason="the unit of the peak differs")
@pytest.mark.parametrize(
    ("command", "form", "needed"),
    [(COMMAND, "text", 3), (COMMAND, "bytecode", 1), (OPT, "bytecode", 1)],
    ids=["text", "bytecode", "opt"],
)
def test_weights_arrive_whole_and_are_held_once(inputs, tmp_path, command, form, needed):
    """MLIR's parser needs text and its meaning together, which is three times the weights."""
    out = tmp_path / "out"
    small, large = (peak_bytes(*command, inputs / x, "-o", out) for x in ("small", form))
    assert large - small < (needed + 0.5) * 64 * EACH
    assert out.read_text().count(f'"0x01000000{DIGITS}"') == 64


def test_a_line_behind_the_weights_is_quoted_and_a_file_may_be_its_own_output(inputs, tmp_path):
    path = tmp_path / "in"
    path.write_bytes((inputs / "text").read_bytes())
    done = bufferize(path, "-o", path, "--emit-bytecode", "--explain")
    assert "200 |   %new = tensor.insert %x into %old[%c1]" in done.stderr
    assert bufferize(path, "-o", path, "--emit-bytecode").returncode == 0
    assert path.read_bytes().count(bytes.fromhex(DIGITS)) == 64


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device is always full")
def test_a_full_disk_is_one_line(inputs):
    done = bufferize(inputs / "bytecode", "-o", "/dev/full")
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "cannot write the output: No space left on device" in done.stderr


def test_a_file_that_ends_among_its_weights_is_one_line(tmp_path):
    (tmp_path / "in").write_text(with_weights(9)[: files.LARGE_BYTES + 5000])
    done = bufferize(tmp_path / "in")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, b"", 1)


def test_a_pipe_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 1 << 22)
    with pytest.raises(package.BufferizeError, match="the input is larger than"):
        files.read("/dev/zero")


_HEX, _DEEP = '"0x' + "00" * 5000, "[" * (MAX_DEPTH + 1)


@pytest.mark.parametrize(
    "before",
    [f'{_HEX}",\n', f"// {_HEX}\n", f'{_HEX}\\" ",\n', f'{_HEX}\\\\",\n'],
    ids=["weights", "comment", "escaped quote", "escaped backslash"],
)
def test_what_looks_like_weights_hides_nothing_from_the_limits(before):
    program = f'module attributes {{my.x = [{before}{_DEEP} "a"'.encode()
    with pytest.raises(package.BufferizeError, match=r"^in:2:\d+: error: brackets are nested"):
        text.parse(program, "in", text.new_context("mlir", allow_unregistered=True))
    assert without_weights(program).count(b"\n") == 1


def test_a_character_may_lie_across_two_pieces():
    assert is_text("x模".encode() * EACH)
    assert not is_text(("模" * EACH).encode()[:-1])
    assert not is_text(b"x" * EACH + b"\0")
