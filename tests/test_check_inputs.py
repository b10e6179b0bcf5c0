"""A check blames the program only for its own faults: never for its inputs, or its length."""

import io
import resource
import zipfile

import numpy as np
import pytest
from command import bufferize as command
from support import bufferized, count, parse

from bufferize.api import make_reference
from bufferize.check import check, check_result

SIZES = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0.0 : f32
  %rows = tensor.dim %grid, %c0 : tensor<?x?xf32>
  %columns = tensor.dim %grid, %c1 : tensor<?x?xf32>"""
FOLDS = {
    "expand": """%folded = tensor.expand_shape %flat [[0, 1]] output_shape [%rows, %columns]
        : tensor<?xf32> into tensor<?x?xf32>""",
    "reshape": """%shape = tensor.from_elements %rows, %columns : tensor<2xindex>
        %folded = tensor.reshape %flat(%shape) : (tensor<?xf32>, tensor<2xindex>) -> tensor<?x?xf32>""",
    "transfer": """%v = vector.transfer_read %flat[%c0], %zero {in_bounds = [true]} : tensor<?xf32>, vector<6xf32>
        %x = vector.extract %v[5] : f32 from vector<6xf32>
        %folded = tensor.splat %x[%rows, %columns] : tensor<?x?xf32>""",
    "slice": """%count = arith.muli %rows, %columns : index
        %part = tensor.extract_slice %flat[0] [%count] [1] : tensor<?xf32> to tensor<?xf32>
        %x = tensor.extract %part[%rows] : tensor<?xf32>
        %folded = tensor.splat %x[%rows, %columns] : tensor<?x?xf32>""",
    "assume": """%length = tensor.dim %flat, %c0 : tensor<?xf32>
        %c5 = arith.constant 5 : index
        %long = arith.cmpi ugt, %length, %c5 : index
        llvm.intr.assume %long : i1
        %folded = tensor.splat %zero[%rows, %columns] : tensor<?x?xf32>""",
}
NEGATE = """func.func @main(%x: tensor<64xf32>) -> tensor<64xf32> {
  %r = arith.negf %x : tensor<64xf32>
  return %r : tensor<64xf32>
}"""


def folding(how):
    return parse(f"""
    func.func @main(%flat: tensor<?xf32>, %grid: tensor<?x?xf32>) -> tensor<?x?xf32> {{
      {SIZES}
      {FOLDS[how]}
      %r = arith.addf %folded, %grid : tensor<?x?xf32>
      return %r : tensor<?x?xf32>
    }}""")


@pytest.mark.parametrize("how", FOLDS)
def test_sizes_that_an_op_does_not_allow_are_refused(how):
    assert check(folding(how), sizes=[6, 2, 3]).ok
    result = check(folding(how), sizes=[5, 2, 3])
    assert result.verdict == "cannot run"
    assert "give valid inputs or sizes" in str(result)


def test_pieces_that_do_not_fit_are_refused():
    module = parse("""func.func @main(%a: tensor<?x2xf32>, %b: tensor<?x3xf32>) -> tensor<?x5xf32> {
      %r = tensor.concat dim(1) %a, %b : (tensor<?x2xf32>, tensor<?x3xf32>) -> tensor<?x5xf32>
      return %r : tensor<?x5xf32>
    }""")
    assert check(module).ok
    assert "pieces that do not fit" in str(check(module, sizes=[4, 3]))


@pytest.mark.parametrize("element", ["f16", "bf16", "f32", "i8"])
def test_what_is_printed_is_compared(element):
    def printing(last):
        point = "" if element == "i8" else ".0"
        return f"""func.func @main() {{
          %v = arith.constant dense<[1{point}, {last}{point}]> : vector<2x{element}>
          vector.print str "hello"
          vector.print %v : vector<2x{element}>
          return
        }}"""

    assert check(parse(printing(2))).ok
    found = str(check_result(parse(printing(2)), parse(printing(-3))))
    assert "the printed output is -3.0 at [1], but should be 2.0" in found


def test_a_given_index_out_of_range_does_not_fail_the_program():
    module = parse("""func.func @main(%t: tensor<4xf32>, %i: index) -> f32 {
      %u = arith.negf %t : tensor<4xf32>
      %x = tensor.extract %u[%i] : tensor<4xf32>
      return %x : f32
    }""")
    wrong = bufferized(str(module).replace("arith.negf", "math.absf"))
    assert check_result(module, wrong, inputs={1: 3}).verdict == "failed"
    assert check(module, inputs={1: 4}, arena=True).verdict != "failed"


def test_a_long_loop_of_matrix_transfers_keeps_its_stack_small():
    module = parse("""func.func @main(%m: memref<16x16xf64>) {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %steps = arith.constant 100001 : index
      %unused = arith.constant 0.0 : f64
      scf.for %i = %c0 to %steps step %c1 {
        %v = vector.transfer_read %m[%c0, %c0], %unused {in_bounds = [true, true]} : memref<16x16xf64>, vector<16x16xf64>
        %w = arith.negf %v : vector<16x16xf64>
        vector.transfer_write %w, %m[%c0, %c0] {in_bounds = [true, true]} : vector<16x16xf64>, memref<16x16xf64>
      }
      return
    }""")
    assert check(module, inputs={0: np.ones((16, 16))}).ok


def test_the_reference_frees_only_what_the_program_frees():
    module = parse("""func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
      %m = memref.alloc() : memref<4xf32>
      %y = arith.negf %x : tensor<4xf32>
      %z = arith.addf %y, %x : tensor<4xf32>
      memref.dealloc %m : memref<4xf32>
      return %z : tensor<4xf32>
    }""")
    assert check(module).ok
    make_reference(module)
    assert count(module, "memref.dealloc") == 1


def test_a_reference_that_does_not_fit_says_what_to_do():
    module = parse("""func.func @main(%n: index, %x: f32) -> tensor<?xf32> {
      %t = tensor.splat %x[%n] : tensor<?xf32>
      return %t : tensor<?xf32>
    }""")
    result = check(module, inputs={0: 10**15})
    assert "frees nothing, does not fit" in str(result)
    assert "smaller sizes or fewer iterations" in str(result)


def archive(members, compression=zipfile.ZIP_STORED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as file:
        for name, data in members.items():
            file.writestr(name, data)
    return stream.getvalue()


def npy(array):
    stream = io.BytesIO()
    np.save(stream, array)
    return stream.getvalue()


GOOD = npy(np.arange(64.0))


def spoilt(compression):
    data = archive({"arg0.npy": GOOD}, compression)
    return data[:38] + b"\xff" * 20 + data[58:]


@pytest.mark.parametrize(
    "data",
    [
        *map(spoilt, (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2)),
        archive({"arg0.npy": GOOD.replace(b"(64,)", b"(64,[")}),
        archive({"arg0.npy": GOOD[:-9]}),
        archive({"arg0.npy": npy(np.array([None]))}),
        archive({"arg0": b"1 2 3"}),
        GOOD,
        b"",
    ],
    ids=range(9),
)
def test_a_damaged_file_of_inputs_is_named(data, tmp_path):
    (path := tmp_path / "odd.npz").write_bytes(data)
    assert "odd.npz is not a .npz file of numbers" in str(check(parse(NEGATE), inputs=path))


def test_an_argument_that_is_given_twice_is_refused():
    assert "given twice" in str(check(parse(NEGATE), inputs={0: np.ones(64), "arg0": np.ones(64)}))


def test_a_pipe_takes_no_more_memory_than_a_file():
    def limit():
        resource.setrlimit(resource.RLIMIT_AS, (1400 << 20,) * 2)

    done = command(stdin=NEGATE + "\n" * 3_000_000, preexec_fn=limit)
    assert (done.returncode, done.stdout) == (0, command(stdin=NEGATE).stdout)


TWO_SIZES = """func.func @main(%x: tensor<?x?xf32>) -> f32 {
  %e = math.exp %x : tensor<?x?xf32>
  %zero = arith.constant dense<0.0> : tensor<f32>
  %sum = linalg.reduce { arith.addf } ins(%e : tensor<?x?xf32>) outs(%zero : tensor<f32>) dimensions = [0, 1]
  %r = tensor.extract %sum[] : tensor<f32>
  return %r : f32
}"""


@pytest.mark.parametrize("bound", [1, 2, 4])
def test_chosen_sizes_respect_the_bound_of_the_arena(bound):
    result = check(parse(TWO_SIZES), arena_bound=bound)
    assert result.ok, result
    beyond = check(parse(TWO_SIZES), arena_bound=bound, sizes=bound + 1)
    assert f"exceeds the arena's bound of {bound}" in str(beyond)
