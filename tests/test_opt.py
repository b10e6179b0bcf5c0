"""`bufferize-opt`: its command line, and pipelines from Python."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import support
from mlir import ir, passmanager

import bufferize
from bufferize.cli.opt import session
from bufferize.hosts.mlir import passes
from bufferize.opt import add_passes, run_pass, run_pipeline
from bufferize.opt.catalogue import PASSES

PROGRAM = """func.func @main(%t: tensor<4xf32>, %x: f32) -> (tensor<4xf32>, f32) {
  %i = arith.constant 1 : index
  %u = tensor.insert %x into %t[%i] : tensor<4xf32>
  %old = tensor.extract %t[%i] : tensor<4xf32>
  return %u, %old : tensor<4xf32>, f32
}
"""
UNKNOWN = """func.func @main() -> tensor<4xf32> {
  // expected-error @below {{op was not bufferized}}
  %t = "my.op"() : () -> tensor<4xf32>
  return %t : tensor<4xf32>
}
"""
WHOLE = "bufferize-function-boundaries function-boundary-type-conversion=identity-layout-map"


@pytest.fixture
def opt(tmp_path, capfd):
    """Runs the command on a text. Returns the status, stdout and stderr."""

    def run(text, *words):
        path = tmp_path / "in.mlir"
        path.write_text(text)
        return session.run([str(path), *words]), *capfd.readouterr()

    return run


def assert_right(module):
    updated, old = support.execute_buffers(module, np.arange(4, dtype=np.float32), np.float32(9))
    assert (updated.tolist(), old) == ([0, 9, 2, 3], 1)


def test_flags_from_a_file_that_windows_saved(opt, tmp_path):
    flags = tmp_path / "flags.txt"
    flags.write_text(f'--one-shot-bufferize="{WHOLE}"\r\n--cse\r\n', encoding="utf-8-sig")
    status, output, errors = opt(PROGRAM, f"@{flags}")
    assert (status, errors) == (0, "")
    assert_right(output)


def test_the_installed_command_reads_stdin():
    command = [Path(sys.executable).with_name("bufferize-opt"), f"-one-shot-bufferize={WHOLE}"]
    assert_right(subprocess.check_output([*command, "--cse"], input=PROGRAM, text=True))


@pytest.mark.parametrize(
    "words",
    [
        [f"--one-shot-bufferize={WHOLE}", "-buffer-hoisting", "--affine-loop-tile", "-buffer-deallocation-pipeline"],
        ["--pass-pipeline", f"builtin.module(one-shot-bufferize{{{WHOLE}}}, func.func(cse, buffer-hoisting, ownership-based-buffer-deallocation))"],
        [f"-p=any(one-shot-bufferize{{ {WHOLE} dialect-filter={{func,tensor}} }},any(canonicalize,buffer-loop-hoisting))"],
    ],
)  # fmt: skip
def test_our_passes_run_among_those_of_mlir(opt, words):
    status, output, errors = opt(PROGRAM, *words)
    assert (status, errors) == (0, "")
    assert_right(output)


def test_a_nested_pipeline_touches_only_its_ops(opt):
    text = f"module @inner {{ {PROGRAM} }} {PROGRAM}"
    _, output, _ = opt(text, f"-p=builtin.module(builtin.module(one-shot-bufferize{{{WHOLE}}}))")
    assert (output.count("memref.store"), output.count("tensor.insert")) == (1, 1)
    assert output.index("memref.store") < output.index("tensor.insert")
    _, output, _ = opt(text, f"--one-shot-bufferize={WHOLE}")
    assert output.index("tensor.insert") < output.index("memref.store")


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["--one-shot-bufferise"], "'one-shot-bufferize'"),
        (["--canonicalise"], "'canonicalize'"),
        (["--split-input"], "'split-input-file'"),
        (["--one-shot-bufferize=allow-unknown-op"], "'allow-unknown-ops'"),
        (["--canonicalize=max-iteration=3"], "'max-iterations'"),
        (["--one-shot-bufferize=analysis-heuristic=topdown"], "'top-down'"),
        (["--one-shot-bufferize=unknown-type-conversion=infer-layout-map"], "nearest valid"),
        (["--one-shot-bufferize=buffer-alignment=many"], "a whole number"),
        (["--one-shot-bufferize=buffer-alignment=48"], "power of two"),
        (["--one-shot-bufferize=copy-before-write=maybe"], "true or false"),
        (["--one-shot-bufferize=print-conflicts"], "requires 'test-analysis-only'"),
        (["--one-shot-bufferize=copy-before-write test-analysis-only"], "cannot be used with"),
        (["--cse", "--pass-pipeline=builtin.module(cse)"], "cannot be used with --cse"),
        (["--pass-pipeline=cse"], "builtin.module(cse)"),
        (["--pass-pipeline=builtin.module(cse"], "closing ) is missing"),
        (["--pass-pipeline=builtin.module(cse canonicalize)"], "with commas"),
        (["--pass-pipeline=builtin.module(affine-loop-tile)"], "affine-loop-tile)"),
        (["--composite-fixed-point-pass=pipeline=one-shot-bufferize"], "a pass of its own"),
        (["other.mlir"], "two inputs"),
        (["-o"], "needs a value"),
    ],
)
def test_bad_usage_is_named_before_the_input_is_read(opt, words, advice):
    status, output, errors = opt("not MLIR", *words)
    assert (status, output) == (2, "")
    assert advice in errors and errors.count("\n") == 1


def test_help_lists_every_pass_and_option(opt):
    _, output, _ = opt("", "--help")
    assert all(x.name in output for entry in PASSES.values() for x in (entry, *entry.options))


def test_our_passes_have_the_options_and_defaults_of_upstream():
    context = support.parse("").context
    for name in [x for x in PASSES if not x.startswith("test-") and not x.endswith("pipeline")]:
        spelled = str(passmanager.PassManager.parse(f"any({name})", context))
        theirs = dict(re.findall(r"([\w-]+)=([\w-]+)", spelled))
        assert theirs == {
            x.name: str(x.default).lower() for x in PASSES[name].options if x.default != ()
        }


def test_a_failed_run_writes_no_file(opt, tmp_path):
    target = tmp_path / "out.mlir"
    words = ["--allow-unregistered-dialect", "--one-shot-bufferize", "-o", str(target)]
    status, _, errors = opt(UNKNOWN, *words)
    assert status == 1 and "in.mlir:3:8: error: op was not bufferized" in errors
    assert not target.exists()


def test_parts_are_separate_and_keep_their_lines(opt):
    text = f"{PROGRAM}// -----\n{UNKNOWN}// -----\n{PROGRAM}"
    words = ["-split-input-file", "-allow-unregistered-dialect", f"-one-shot-bufferize={WHOLE}"]
    status, output, errors = opt(text, *words)
    assert status == 1 and "in.mlir:10:8: error" in errors
    first, second, third = output.split("// -----\n")
    assert (second, third) == ("", first)
    assert_right(first)
    assert opt(text, *words, "-verify-diagnostics") == (0, output, "")


@pytest.mark.parametrize(
    ("comment", "complaints"),
    [
        ("expected-error@+1 {{has tensors}}", []),
        ("expected-error-re @below {{op {{.*}} bufferized}}", []),
        ("expected-error @below {{other}}", ["unexpected error", 'error "other" was not produced']),
        ("expected-warning @below {{bufferized}}", ["unexpected error", "was not produced"]),
        ("expected-error @above {{bufferized}}", ["unexpected error", "was not produced"]),
    ],
)
def test_expected_diagnostics(opt, comment, complaints):
    text = re.sub("expected.*", comment, UNKNOWN)
    words = ["-allow-unregistered-dialect", "-one-shot-bufferize", "-verify-diagnostics"]
    status, _, errors = opt(text, *words)
    assert status == bool(complaints) and errors.count("\n") == len(complaints)
    assert all(complaint in errors for complaint in complaints)


def test_a_partial_run_warns_of_elements_that_no_memref_holds(opt):
    text = "%t = tensor.empty() : tensor<2x!my.type>"
    words = ["-allow-unregistered-dialect", "-one-shot-bufferize=dialect-filter=tensor"]
    status, output, errors = opt(text, *words)
    assert status == 0 and "tensor.empty" in output
    assert errors.count("warning: a memref cannot hold elements of type !my.type") == 1


def test_arithmetic_on_tensors_stays_only_if_unknown_ops_may(opt):
    text = """func.func @main(%t: tensor<2xf32>) -> tensor<2xf32> {
      %s = arith.addf %t, %t : tensor<2xf32>
      return %s : tensor<2xf32> }"""
    assert ": tensor<2xf32>" in opt(text, f"-one-shot-bufferize={WHOLE} allow-unknown-ops")[1]
    output = opt(text, f"-one-shot-bufferize={WHOLE}")[1]
    assert support.execute_buffers(output, np.float32([1, 2]))[0].tolist() == [2, 4]


def test_bytecode_goes_out_and_in(opt, tmp_path):
    first, second = str(tmp_path / "a.bc"), tmp_path / "b.mlir"
    opt(PROGRAM, "--emit-bytecode", "-o", first)
    assert Path(first).read_bytes().startswith(b"ML\xefR")
    session.run([first, f"--one-shot-bufferize={WHOLE}", "-mlir-print-op-generic", f"-o={second}"])
    assert '"memref.copy"' in second.read_text()
    assert_right(second.read_text())


def test_an_op_can_be_the_root(opt):
    _, output, _ = opt(PROGRAM, "--no-implicit-module", "-p=func.func(one-shot-bufferize)")
    assert output.startswith("func.func") and "memref.store" in output


def test_dumps_times_and_statistics(opt):
    words = ["-mlir-print-ir-after-all", "-mlir-print-ir-after-change", "-mlir-print-ir-before=cse"]
    words += ["-mlir-timing", "-mlir-pass-statistics"]
    _, output, errors = opt(PROGRAM, *words, "-cse", f"-one-shot-bufferize={WHOLE}")
    assert re.findall(r"IR Dump (\S+ \S+)", errors) == ["Before cse", "After one-shot-bufferize"]
    assert "(S) 1 num-tensor-out-of-place" in errors and "(S) 1 num-buffer-alloc" in errors
    assert re.findall(r"%\)  (\S+)", errors) == [
        "Parser",
        "cse",
        "one-shot-bufferize",
        "Output",
        "Total",
    ]
    assert_right(output)


def test_models_come_from_a_file(opt, tmp_path):
    models = tmp_path / "models.py"
    models.write_text("from bufferize.models import *\nMODELS = {'my.op': Allocating()}")
    words = ["-allow-unregistered-dialect", "--models", str(models), f"-one-shot-bufferize={WHOLE}"]
    assert '"my.op"(%alloc)' in opt(UNKNOWN, *words)[1]


def test_neighbouring_passes_of_ours_share_one_lift(monkeypatch):
    lifts, lift = [], bufferize.hosts.lift
    monkeypatch.setattr(bufferize.hosts, "lift", lambda *args: lifts.append(args) or lift(*args))
    module = support.parse(PROGRAM)
    run_pipeline(
        module,
        f"eliminate-empty-tensors, one-shot-bufferize{{{WHOLE}}}, func.func(buffer-hoisting),"
        " ownership-based-buffer-deallocation",
    )
    assert len(lifts) == 1
    assert_right(module)


def test_one_pass_runs_on_one_function():
    module = support.parse(PROGRAM + PROGRAM.replace("@main", "@other"))
    run_pass(module.body.operations[1], "one-shot-bufferize", copy_before_write=True)
    assert [support.count(op, "memref.store") for op in module.body.operations] == [0, 1]
    with pytest.raises(bufferize.BufferizeError, match="'copy_before_write'"):
        run_pass(module, "one-shot-bufferize", copy_before_writes=True)


def test_passes_in_a_pass_manager():
    with ir.Context() as context:
        context.allow_unregistered_dialects = True
        manager = passmanager.PassManager("builtin.module")
        manager.add("canonicalize")
        add_passes(manager, f"one-shot-bufferize{{{WHOLE}}}, buffer-deallocation-pipeline")
        module, refused = ir.Module.parse(PROGRAM), ir.Module.parse(UNKNOWN)
        manager.run(module.operation)
        with pytest.raises(ir.MLIRError, match="op was not bufferized"):
            manager.run(refused.operation)
    assert_right(str(module))


def test_upstreams_passes_are_never_given_our_job(monkeypatch):
    given, parse = [], passes._manager
    monkeypatch.setattr(passes, "_manager", lambda text, x: given.append(text) or parse(text, x))
    run_pipeline(support.parse(PROGRAM), ",".join([*PASSES, "func.func(cse,buffer-hoisting)"]))
    assert given and not [name for name in PASSES if name in " ".join(given)]
    # No other pipeline that the product hands to MLIR names one either.
    package = Path(bufferize.__file__).parent
    sources = [path.read_text() for path in package.rglob("*.py")]
    users = [text for text in sources if "passmanager" in text or "passes.run(" in text]
    named = [name for text in users for name in PASSES if re.search(rf"[(,\"]{name}[{{,)]", text)]
    assert users and not named


@pytest.mark.parametrize(("branches", "is_canonical"), [(501, True), (2, True), (2, False)])
def test_an_option_and_not_the_size_decides_on_canonicalize(branches, is_canonical):
    step = "scf.if %c { memref.store %x, %m[] : memref<f32> }\nmemref.copy %m, %m : memref<f32> to memref<f32>\n"
    module = support.parse(f"""
    func.func @main(%c: i1, %x: f32) -> f32 {{
      %m = memref.alloc() : memref<f32>
      {step * branches}
      %y = memref.load %m[] : memref<f32>
      return %y : f32
    }}""")
    options = "" if is_canonical else "{canonicalize=false}"
    assert not run_pipeline(module, f"buffer-deallocation-pipeline{options}")
    assert (support.count(module, "memref.copy") == 0) == is_canonical
    assert support.execute_buffers(module, True, 7) == [7]


@pytest.mark.parametrize("option", ["", "copy-before-write"])
def test_iterations_may_swap_slices_of_two_shared_outputs(option):
    module = support.parse("""
    !t = tensor<4xf32>
    !s = tensor<2xf32>
    func.func @main(%x: !t, %y: !t) -> (!t, !t) {
      %r:2 = scf.forall (%i) = (0) to (4) step (2) shared_outs(%a = %x, %b = %y) -> (!t, !t) {
        %p = tensor.extract_slice %a[%i] [2] [1] : !t to !s
        %q = tensor.extract_slice %b[%i] [2] [1] : !t to !s
        scf.forall.in_parallel {
          tensor.parallel_insert_slice %q into %a[%i] [2] [1] : !s into !t
          tensor.parallel_insert_slice %p into %b[%i] [2] [1] : !s into !t
        }
      }
      return %r#0, %r#1 : !t, !t
    }""")
    one_shot = f"one-shot-bufferize{{bufferize-function-boundaries {option}}}"
    run_pipeline(module, f"{one_shot}, buffer-deallocation-pipeline")
    results = support.execute_buffers(module, [1, 2, 3, 4], [5, 6, 7, 8])
    assert [x.tolist() for x in results] == [[5, 6, 7, 8], [1, 2, 3, 4]]
