"""`--emit=llvm`, `--emit=object` and `--header`, with C programs that call the result."""

import ctypes
import os
import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
from command import bufferize
from mlir import ir
from mlir.execution_engine import ExecutionEngine
from support import parse

WEIGHTS = np.arange(600, dtype=np.float32).reshape(200, 3, 1)
# A callee scales a column of the weights, and asserts while buffers of both functions are live.
MODEL = f"""
func.func private @scale(%x: tensor<?xf32>, %column: index) -> tensor<?xf32> {{
  %c0 = arith.constant 0 : index
  %c3 = arith.constant 3 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %squares = arith.mulf %x, %x : tensor<?xf32>
  %fits = arith.cmpi ult, %column, %c3 : index
  cf.assert %fits, "no such \\"column\\" %s */"
  %all = arith.constant dense_resource<weights> : tensor<200x3x1xf32>
  %some = tensor.extract_slice %all[0, %column, 0] [%n, 1, 1] [1, 1, 1] : tensor<200x3x1xf32> to tensor<?xf32>
  %y = arith.mulf %squares, %some : tensor<?xf32>
  return %y : tensor<?xf32>
}}
func.func @main(%x: tensor<?xf32>, %column: index) -> (tensor<?xf32>, f32) {{
  %c1 = arith.constant 1 : index
  %doubled = arith.addf %x, %x : tensor<?xf32>
  %y = func.call @scale(%doubled, %column) : (tensor<?xf32>, index) -> tensor<?xf32>
  %second = tensor.extract %doubled[%c1] : tensor<?xf32>
  return %y, %second : tensor<?xf32>, f32
}}
{{-# dialect_resources: {{ builtin: {{ weights: "0x04000000{WEIGHTS.tobytes().hex()}" }} }} #-}}"""
PRELUDE = '#include <assert.h>\n#include <stdlib.h>\n#include <string.h>\n#include "net.h"\n'
# The linker sends the model's calls of the allocator here.
COUNTING = """
static int live, made;
void *__real_aligned_alloc(size_t, size_t), *__real_realloc(void *, size_t), __real_free(void *);
void *__wrap_aligned_alloc(size_t a, size_t n) { live++, made++; return __real_aligned_alloc(a, n); }
void *__wrap_realloc(void *p, size_t n) { live += !p; return __real_realloc(p, n); }
void __wrap_free(void *p) { live -= !!p; __real_free(p); }
"""
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it uses flags of GNU's linker")


@pytest.fixture
def build(tmp_path):
    def build(text, *flags):
        names = ("--emit=object", "-o", "net.o", "--header", "net.h")
        return bufferize(*names, *flags, stdin=text, cwd=tmp_path)

    return build


def run_c(folder, source, *flags, compiler="cc"):
    (folder / "main.c").write_text(PRELUDE + source)
    strict = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
    for command in ([compiler, *strict, "main.c", "net.o", "-lm", *flags], ["./a.out"]):
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr


def llvm_tool(name, *arguments):
    return subprocess.check_output([files("llvm") / "bin" / name, *arguments], text=True)


@on_linux
def test_results_are_freed_by_the_caller_and_a_failure_leaks_nothing(build, tmp_path):
    assert build(MODEL).returncode == 0
    main = """int main(void) {
      float x[] = {1, 2, 3}, second, *y;
      int64_t count;
      assert(net_main(x, 3, 2, &y, &count, &second) == NET_OK);
      assert(count == 3 && y[0] == 4 * 2 && y[1] == 16 * 5 && y[2] == 36 * 8 && second == 4);
      free(y);
      assert(live == 0);
      made = 0;
      int status = net_main(x, 3, 3, &y, &count, &second);
      assert(strstr(net_error(status), ":8: no such \\"column\\" %s */"));
      assert(made > 0 && live == 0);
      assert(!strcmp(net_error(net_main(x, -1, 0, &y, &count, &second)), "arg0_dim0 is negative"));
      assert(!strcmp(net_error(-1), "no such status"));
    }"""
    run_c(tmp_path, COUNTING + main, "-Wl,--wrap=aligned_alloc,--wrap=realloc,--wrap=free")


def test_with_bounds_there_is_no_allocator_and_a_larger_shape_is_refused(build, tmp_path):
    assert build(MODEL, "--max-shapes", "arg0:4", "--out-params").returncode == 0
    needed = {name.lstrip("_") for name in llvm_tool("llvm-nm", "-uj", tmp_path / "net.o").split()}
    assert needed <= {"setjmp", "longjmp", "memcpy", "memset", "memmove"}
    main = """int main() {
      alignas(NET_MAIN_ARENA_ALIGNMENT) static char arena[NET_MAIN_ARENA_BYTES + 1];
      float x[] = {1, 2, 3, 4, 5}, y[5] = {}, second;
      static_assert(NET_MAIN_ARG0_MAX_DIM0 == 4, "");
      assert(strstr(net_error(net_main(x, 5, 0, y, 5, arena, &second)), "exceeds its bound"));
      assert(strstr(net_error(net_main(x, 4, 0, y, 4, arena + 1, &second)), "not aligned"));
      assert(y[1] == 0);
      assert(net_main(x, 4, 0, y, 4, arena, &second) == NET_OK && y[3] == 64 * 9);
    }"""
    run_c(tmp_path, main, compiler="c++")


def test_more_alignment_shows_in_the_arena_and_not_in_what_is_freed(build, tmp_path):
    text = """func.func @main(%x: i8) -> memref<5xi8> {
      %m = memref.alloc() {alignment = 4096} : memref<5xi8>
      linalg.fill ins(%x : i8) outs(%m : memref<5xi8>)
      return %m : memref<5xi8>
    }"""
    assert build(text).returncode == 0
    run_c(
        tmp_path, "int main(void) { int8_t *m; assert(!net_main(-3, &m) && m[4] == -3); free(m); }"
    )
    assert build(text, "--arena").returncode == 0
    assert "#define NET_MAIN_ARENA_ALIGNMENT 4096\n" in (tmp_path / "net.h").read_text()


def test_names_stay_text(build, tmp_path):
    names = ["*/ #error ??/\\0A\\\\", "a.b", "a_b", "A_B", "error", "free", "\\C3\\A9"]
    functions = [
        f'func.func @"{name}"() -> i32 {{ %k = arith.constant {k} : i32\nreturn %k : i32 }}'
        for k, name in enumerate(names)
    ]
    assert build("\n".join(functions)).returncode == 0
    symbols = ["error_2", "a_b", "a_b_2", "A_B_3", "error_3", "free", "entry"]
    calls = "".join(f"assert(!net_{x}(&k) && k == {k});" for k, x in enumerate(symbols))
    run_c(tmp_path, f"int main(void) {{ int32_t k; {calls} }}", "-std=c99")


@on_linux
def test_a_shared_library_needs_libc_and_libm_alone(build, tmp_path):
    text = """func.func @main(%x: tensor<2x2xf64>, %n: i64) -> (tensor<2x2xf16>, bf16, i64) {
      %c0 = arith.constant 0 : index
      %row = tensor.extract_slice %x[0, 0] [2, 1] [1, 1] : tensor<2x2xf64> to tensor<2xf64>
      %y = tensor.insert_slice %row into %x[1, 0] [1, 2] [1, 1] : tensor<2xf64> into tensor<2x2xf64>
      %h = arith.truncf %y : tensor<2x2xf64> to tensor<2x2xf16>
      %e = math.tanh %h : tensor<2x2xf16>
      %first = tensor.extract %x[%c0, %c0] : tensor<2x2xf64>
      %b = arith.truncf %first : f64 to bf16
      %wide = arith.extsi %n : i64 to i128
      %square = arith.muli %wide, %wide : i128
      %large = arith.constant 10000000000000000000000 : i128
      %q = arith.divsi %large, %square : i128
      %k = arith.trunci %q : i128 to i64
      return %e, %b, %k : tensor<2x2xf16>, bf16, i64
    }"""
    baseline = llvm_tool("llvm-config", "--host-target").strip()
    assert build(text, "--target", baseline, "--out-params").returncode == 0
    link = "cc -shared -nostdlib -Wl,--no-undefined,-z,text net.o -lc -lm -o net.so"
    subprocess.run(link.split(), cwd=tmp_path, check=True)
    x, y = np.array([[1.5, 0.1], [0.3, 9]]), np.zeros((2, 2), np.float16)
    bits, quotient = ctypes.c_uint16(), ctypes.c_int64()
    given = x.ctypes, ctypes.c_int64(10**10), y.ctypes, ctypes.byref(bits), ctypes.byref(quotient)
    assert ctypes.CDLL(tmp_path / "net.so").net_main(*given) == 0
    np.testing.assert_array_equal(y, np.tanh(np.float16([[1.5, 0.1], [1.5, 0.3]])))
    assert (bits.value, quotient.value) == (0x3FC0, 100)


@pytest.mark.parametrize(
    ("target", "kind"),
    [("aarch64-linux-gnu", "elf64-littleaarch64"), ("arm64-apple-macos", "mach-o arm64")],
)
def test_other_targets(build, tmp_path, target, kind):
    assert build(MODEL, "--target", target).returncode == 0
    assert kind in llvm_tool("llvm-objdump", "-h", tmp_path / "net.o")
    assert WEIGHTS.tobytes() in (tmp_path / "net.o").read_bytes()
    assert "bufferize" not in llvm_tool("llvm-nm", "-g", tmp_path / "net.o")


def test_the_llvm_dialect_has_flat_weights_and_with_a_header_the_c_functions(tmp_path):
    plain = bufferize("--emit=llvm", stdin=MODEL).stdout.decode()
    assert "llvm.func @main(" in plain and "memref" not in plain
    assert f"!llvm.array<{WEIGHTS.nbytes} x i8>" in plain
    done = bufferize("--emit=llvm", "--emit-bytecode", "--header=net.h", stdin=MODEL, cwd=tmp_path)
    engine = ExecutionEngine(ir.Module.parse(done.stdout, parse("").context))
    x, y, count, second = np.float32([1, 2]), ctypes.c_void_p(), ctypes.c_int64(), ctypes.c_float()
    words = [x.ctypes.data, 2, 1, *map(ctypes.addressof, (y, count, second)), -1]
    cells = [ctypes.c_int64(word) for word in words]
    table = (ctypes.c_void_p * len(cells))(*map(ctypes.addressof, cells))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(engine.raw_lookup("net_main"))(table)
    assert (ctypes.c_float * 2).from_address(y.value)[:] == [4, 64]


def function(body, arguments=""):
    return f"func.func @main({arguments}) {{\n{body}\nreturn }}"


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (
            function('"my.op"() : () -> ()'),
            [],
            ":2:1: error: 'my.op' has no lowering to LLVM here; lower",
        ),
        (
            function("vector.print %x : f32", "%x: f32"),
            [],
            ":2:1: error: 'vector.print' needs a run-time",
        ),
        (function("", "%x: tensor<*xf32>"), [], ":1:1: error: argument 0 of @main has no rank"),
        (function("", "%x: memref<4xf32, strided<[2]>>"), [], "argument 0 of @main has a layout"),
        (
            function('%y = "my.op"(%x) : (tensor<4xf32>) -> tensor<4xf32>', "%x: tensor<4xf32>"),
            ["--allow-unknown-ops"],
            ":2:6: error: 'my.op' has no lowering",
        ),
        ('func.func @"\\FF"() { return }', [], ":1:1: error: this name is not UTF-8"),
        ("func.func private @f()", [], "there is no public function"),
        (MODEL.partition("{-#")[0], [], ":9:10: error: this constant needs 2,400 bytes"),
        (function(""), ["--target", "armv7-linux-gnueabihf"], "no object files for armv7"),
        (function(""), ["--cpu", "abacus"], "'abacus' is not a recognized processor"),
    ],
    ids=range(10),
)
def test_bad_input_is_named_and_no_file_is_written(build, tmp_path, text, flags, message):
    done = build(text, *flags)
    assert (done.returncode, os.listdir(tmp_path)) == (1, [])
    assert message in done.stderr and len(done.stderr.splitlines()) == 1


@pytest.mark.parametrize(
    "flags",
    [
        "--header=a.h",
        "--cpu=generic",
        "--emit=object --emit-bytecode",
        "--emit=object -o a.o --header a.o",
    ],
)
def test_bad_usage(flags, tmp_path):
    assert bufferize(*flags.split(), stdin=MODEL, cwd=tmp_path).returncode == 2
