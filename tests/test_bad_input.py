"""Bad input ends in one clear line, and in no traceback, crash or partial output."""

import codecs
import io
import os
import re
import signal
import subprocess
import sys

import pytest
import support
from command import COMMAND, CONFLICT, bufferize

import bufferize as package
from bufferize.cli import files
from bufferize.hosts.mlir import text
from bufferize.hosts.mlir.limits import MAX_DEPTH, MAX_DIGITS
from bufferize.limits import MAX_NESTING

UNKNOWN_OP = CONFLICT.replace(
    "tensor.insert %x into %old[%c1] : tensor<4xf32>",
    '"my.op"(%old) : (tensor<4xf32>) -> tensor<4xf32>',
)
SPARSE = """
#csr = #sparse_tensor.encoding<{map = (i) -> (i : compressed)}>
func.func @main(%t: tensor<4xf32, #csr>) { return }
"""


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_bytecode(program):
    stream = io.BytesIO()
    support.parse(program).operation.write_bytecode(stream)
    return stream.getvalue()


def with_attribute(attribute, aliases=""):
    return f"{aliases}func.func @main() attributes {{my.x = {attribute}}} {{ return }}"


def chain(sigil, count, first, step):
    """Aliases, each of which is `step` with the one before in place of every `@`."""
    names = [f"{sigil}a{k}" for k in range(count + 1)]
    values = [first, *(step.replace("@", name) for name in names)]
    return names[-1], "".join(f"{name} = {value}\n" for name, value in zip(names, values))


def nested_regions(depth):
    return f"func.func @main() {{ {'scf.execute_region {' * depth}{'scf.yield }' * depth} return }}"


def assert_one_line(done, pattern, status=1):
    assert (done.returncode, done.stdout or b"") == (status, b"")
    assert re.fullmatch(pattern + "\n", done.stderr), done.stderr


_BYTECODE = as_bytecode(CONFLICT)
_NOT_TEXT = "in: error: the input is neither UTF-8 text nor MLIR bytecode; save it as UTF-8"
_REWRITE = "in: error: .*; write the file again with this version of MLIR, or pass it as text.*"
BAD_FILES = {
    "syntax": (CONFLICT.replace("into", "onto"), r"in:4:\d+: error: .*; correct the input.*"),
    "invalid": (
        "func.func @main(%x: f32) {\n  return %x : f32\n}",
        "in:2:3: error: 'func.return' op has 1 operands.*; correct the input.*",
    ),
    "sparse": (SPARSE, "in:3:1: error: sparse tensors are not supported; .*--sparsifier.*"),
    "no model": (UNKNOWN_OP, "in:4:10: error: .*'my.op'.*--models.*--allow-unknown-ops"),
    "other dialect": ("my.op 1", "in:1:1: error: .*; write ops of other dialects in the generic.*"),
    "empty": ("", "in: error: the input holds no ops; check the step that wrote it"),
    "only comments": ("// nothing\n", "in: error: the input holds no ops; .*"),
    "truncated": (CONFLICT[:150], r"in:\d+:\d+: error: .*; correct the input.*"),
    "binary": (bytes(range(256)), _NOT_TEXT),
    "utf-16": (CONFLICT.encode("utf-16"), _NOT_TEXT),
    "newer bytecode": (_BYTECODE[:4] + b"\xff" + _BYTECODE[5:], _REWRITE),
    "truncated bytecode": (_BYTECODE[:-40], _REWRITE),
    "damaged bytecode": (_BYTECODE.replace(b"constant", b"const\xffnt"), _REWRITE),
    "deep regions": (
        nested_regions(MAX_NESTING),
        rf"in:1:\d+: error: regions are nested more than {MAX_NESTING} deep; .*",
    ),
    "very deep regions": (nested_regions(50_000), r"in:1:\d+: error: brackets are nested .*"),
    "deep bytecode": (
        as_bytecode(with_attribute("[" * (MAX_DEPTH + 1) + "]" * (MAX_DEPTH + 1))),
        "in: error: brackets are nested .*",
    ),
    "endless bytecode": (
        as_bytecode(with_attribute(*chain("#", 60, "1", "[@, @]"))),
        "in: error: the bytecode is damaged, or nested too deeply; .*",
    ),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_leaves_the_output_alone(name, tmp_path):
    contents, pattern = BAD_FILES[name]
    (tmp_path / "in").write_bytes(contents.encode() if isinstance(contents, str) else contents)
    (tmp_path / "out").write_text("old")
    assert_one_line(bufferize("in", "-o", "out", "--report", "r.html"), pattern)
    assert (tmp_path / "out").read_text() == "old"
    assert sorted(os.listdir()) == ["in", "out"]


def parse(program):
    return text.parse(program.encode(), "in", text.new_context("mlir", allow_unregistered=True))


NESTS = {
    "array": lambda n: ("[" * n + "]" * n,),
    "type": lambda n: ("tuple<" * n + "i1" + ">" * n,),
    "location": lambda n: ("loc(" + '"n"(' * n + "unknown" + ")" * n + ")",),
    "negation": lambda n: (f"affine_map<(d0) -> ({'- ' * n}d0)>",),
    "division": lambda n: (f"affine_map<(d0)[s0] -> (d0{' floordiv s0' * n})>",),
    "rank": lambda n: (f"tensor<{'1x' * n}i1>",),
    "aliases": lambda n: chain("#", n, "1", "[@]"),
    "aliases over lines": lambda n: chain("#", n, "1", "[\n1,\n@\n]"),
    "location aliases": lambda n: chain("#", n // 2, "loc(unknown)", 'loc("n"(@))'),
}


@pytest.mark.parametrize("kind", NESTS)
def test_nesting_is_accepted_up_to_the_limit_and_refused_past_it(kind):
    module = parse(with_attribute(*NESTS[kind](MAX_DEPTH - 10)))
    package.run(module)
    assert b"my.x" in text.serialise(module)
    with pytest.raises(package.BufferizeError, match=rf"^in:\d+:\d+: error: .*{MAX_DEPTH}.*; "):
        parse(with_attribute(*NESTS[kind](MAX_DEPTH * 5)))


@pytest.mark.parametrize(
    ("attribute", "complaint"),
    [
        (chain("#", 60, "1", "[@, @]"), "in:20:1: error: an alias expands to more than 4 MiB"),
        (chain("!", 60, "i1", "tuple<@, @>"), "an alias expands to more than 4 MiB"),
        (("9" * (MAX_DIGITS + 1) + " : i65536",), f"more than {MAX_DIGITS} digits"),
    ],
)
def test_small_text_with_a_huge_meaning_is_refused(attribute, complaint):
    with pytest.raises(package.BufferizeError, match=complaint):
        parse(with_attribute(*attribute))


def test_strings_and_comments_count_towards_no_limit():
    noise = "([{<+9" * 5000
    assert noise.encode() in text.serialise(parse(with_attribute(f'"{noise}"', f"// {noise}\n")))


def test_a_location_that_doubles_at_each_level_is_cheap():
    name, aliases = chain("#", 60, 'loc("a.py":1:1)', "loc(callsite(@ at @))")
    program = aliases + CONFLICT.replace(
        "[%c1] : tensor<4xf32>", f"[%c1] : tensor<4xf32> loc({name})"
    )
    assert "a.py:1:1: remark: copy of" in bufferize("--explain", stdin=program).stderr


def test_an_input_past_the_size_limit_is_not_read(tmp_path):
    with open(tmp_path / "in", "wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    assert_one_line(bufferize("in"), "in: error: the input is larger than 4 GiB; .*")


def test_a_missing_file_and_a_directory():
    assert_one_line(bufferize("none"), "none: error: cannot read the input: No such file.*; .*")
    assert_one_line(bufferize("."), r"\.: error: cannot read the input: Is a directory; .*")


@pytest.mark.parametrize("output", ["none/out", ".", "new/"])
def test_an_unwritable_output_leaves_no_report_either(output):
    done = bufferize("-o", output, "--report", "r.json", stdin=CONFLICT)
    assert_one_line(done, f"{output}: error: cannot write the output: .*; name a file that .*")
    assert os.listdir() == []


def test_a_closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    done = bufferize(stdin=CONFLICT, stdout=writer)
    os.close(writer)
    assert_one_line(done, "bufferize: error: the reader of the output closed it early")


def test_a_report_without_jinja2_says_what_to_install(tmp_path):
    (tmp_path / "jinja2.py").write_text("raise ModuleNotFoundError(name='jinja2')")
    done = bufferize("--report", "r.html", stdin=CONFLICT)
    assert_one_line(done, "bufferize: error: --report needs jinja2; pip install jinja2")


def test_errors_in_stdin_name_it():
    assert_one_line(bufferize(stdin=UNKNOWN_OP), "<stdin>:4:10: error: .*")


def stalled(tmp_path, stall):
    """A command that has got as far as loading a file of models, which then does `stall`."""
    (tmp_path / "in").write_text(CONFLICT)
    (tmp_path / "models.py").write_text(f"import time\nprint(flush=True)\n{stall}")
    arguments = [*COMMAND, "in", "-o", "out", "--models", "models.py"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    # A shell ignores SIGINT in what it starts in the background.
    default = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)  # noqa: E731
    process = subprocess.Popen(arguments, preexec_fn=default, start_new_session=True, **pipes)
    process.stdout.readline()
    return process


@pytest.mark.parametrize("stall", ["time.sleep(600)", "sum(range(10**15))"], ids=["python", "c"])
def test_ctrl_c(stall, tmp_path):
    process = stalled(tmp_path, stall)
    os.killpg(process.pid, signal.SIGINT)
    assert process.communicate(timeout=60) == ("", "bufferize: interrupted\n")
    assert process.returncode == 130
    assert sorted(os.listdir()) == ["in", "models.py"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, the signal is ignored")
def test_killing_the_command_stops_its_work(tmp_path):
    process = stalled(tmp_path, "time.sleep(100)")
    process.kill()
    assert process.communicate(timeout=60) == ("", "")


def test_a_crash_is_one_line(tmp_path):
    process = stalled(tmp_path, "import os; os.abort()")
    assert re.fullmatch("bufferize: error: Abort.*; this is a fault .*\n", process.communicate()[1])
    assert process.returncode == 1


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("crlf.mlir", CONFLICT.replace("\n", "\r\n").encode()),
        ("bom.mlir", codecs.BOM_UTF8 + CONFLICT.encode()),
        ("模型 é.mlir", CONFLICT.replace("{\n", "{ // ünï\n").encode()),
    ],
)
def test_files_as_people_save_them(name, contents, tmp_path):
    (tmp_path / name).write_bytes(contents)
    done = bufferize(name, "--explain")
    assert support.execute_buffers(done.stdout.decode(), 1, 2)[1].tolist() == [1, 1, 1, 2]
    assert done.stderr.startswith(f"{name}:4:10: remark: ")
    assert "4 |   %new = tensor.insert %x into %old[%c1] : tensor<4xf32>\n" in done.stderr


@pytest.mark.parametrize(
    ("program", "options"),
    [
        (UNKNOWN_OP, {}),
        (SPARSE, {}),
        (CONFLICT, {"arena_limit": 1}),
        (CONFLICT.replace(") {", ") attributes {bufferize.no_copies} {"), {}),
    ],
    ids=["no model", "sparse", "arena limit", "guarantee"],
)
def test_a_refused_module_is_unchanged(program, options):
    module = support.parse(program)
    before = str(module)
    with pytest.raises(package.BufferizeError):
        package.run(module, **options)
    assert str(module) == before


def test_wrong_arguments_of_run():
    with pytest.raises(ValueError, match="args must be 'preserve', 'update' or 'donate'"):
        package.run(support.parse(CONFLICT), args="borrow")
    with pytest.raises(TypeError, match="not str"):
        package.run(CONFLICT)
