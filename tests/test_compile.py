"""`bufferize.compile`: calls on arrays, in this process."""

import ctypes
import inspect
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from generator.program import Program, Recipe
from generator.trial import OPTIONS, Options
from support import CONFLICT, parse

import bufferize
from bufferize.compiled import RunOptions
from bufferize.hosts import capsules
from bufferize.hosts.mlir.jit.signature import signatures
from bufferize.hosts.mlir.lowering.outlining import share_nests

# Writes `x * x` into a row of the cache, and returns the cache and its column sums.
STEP = """
func.func @main(%cache: tensor<4x3xf32>, %x: tensor<3xf32>, %row: index) -> (tensor<4x3xf32>, tensor<3xf32>) {
  %rows = arith.constant 4 : index
  %zero = arith.constant dense<0.0> : tensor<3xf32>
  %y = arith.mulf %x, %x : tensor<3xf32>
  %fits = arith.cmpi ult, %row, %rows : index
  cf.assert %fits, "the cache is full"
  %new = tensor.insert_slice %y into %cache[%row, 0] [1, 3] [1, 1] : tensor<3xf32> into tensor<4x3xf32>
  %sums = linalg.reduce { arith.addf } ins(%new : tensor<4x3xf32>) outs(%zero : tensor<3xf32>) dimensions = [0]
  return %new, %sums : tensor<4x3xf32>, tensor<3xf32>
}"""
ADD = """
func.func @main(%x: tensor<?x2xf32>, %y: tensor<?x2xf32>) -> tensor<?x2xf32> {
  %z = arith.addf %x, %y : tensor<?x2xf32>
  return %z : tensor<?x2xf32>
}"""
ADDRESS = """
func.func @main(%x: memref<4xE>) -> index {
  %address = memref.extract_aligned_pointer_as_index %x : memref<4xE> -> index
  return %address : index
}"""
X = np.array([1, 2, 3], np.float32)


def compiled(text, **options):
    return bufferize.compile(parse(text), **options)


def zeros(*shape):
    return np.zeros(shape, np.float32)


@pytest.fixture(scope="module")
def step():
    return compiled(STEP, args="update")


class Foreign:
    """A tensor of another library, whose elements DLPack calls `code` if that is given."""

    def __init__(self, array, code=None):
        self.array, self.code = array, code

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        if self.code is not None:
            start = 32 if capsules.name_of(capsule).endswith(b"versioned") else 0
            ctypes.c_uint8.from_address(capsules.pointer_in(capsule) + start + 20).value = self.code
        return capsule


def test_a_path_a_module_and_bytecode(tmp_path):
    module, text, code = parse(CONFLICT), tmp_path / "a.mlir", tmp_path / "a.mlirbc"
    before = str(module)
    text.write_text(CONFLICT)
    with code.open("wb") as file:
        module.operation.write_bytecode(file)
    for source in (module, text, str(code)):
        new, old = bufferize.compile(source)(np.arange(4, dtype=np.float32), 7)
        assert (new.tolist(), old) == ([0, 7, 2, 3], 1)
    assert str(module) == before
    with pytest.raises(bufferize.BufferizeError, match=r"b\.mlir: error: cannot read"):
        bufferize.compile(tmp_path / "b.mlir")


def test_it_takes_every_option_of_run():
    of_no_use = {"module", "disposable", "figures", "on_stage"}
    assert (
        set(inspect.signature(bufferize.run).parameters) - of_no_use == RunOptions.__optional_keys__
    )


def test_contiguous_inputs_are_not_copied():
    array = zeros(4)
    address_of = compiled(ADDRESS.replace("E", "f32"))
    assert address_of(array) == address_of(Foreign(array)) == array.ctypes.data
    bits, address_of = np.zeros(4, np.uint16), compiled(ADDRESS.replace("E", "bf16"))
    assert address_of(Foreign(bits, code=4)) == bits.ctypes.data
    assert address_of(bits.view(ml_dtypes.bfloat16)) == bits.ctypes.data
    with pytest.raises(TypeError, match="takes bfloat16"):
        address_of(Foreign(bits))


def test_an_updated_argument_is_returned_itself_even_if_it_is_strided(step):
    for cache in (zeros(4, 3), zeros(3, 4).T):
        new, sums = step(cache, X, 2)
        assert new is cache
        assert cache[2].tolist() == sums.tolist() == [1, 4, 9]


def test_a_held_result_leaves_the_results():
    step, cache = compiled(STEP, args="update", alias_results=True, arena=True), zeros(4, 3)
    assert [step(cache, X, row)[2] for row in range(4)] == [9, 18, 27, 36]


@pytest.mark.parametrize("options", [{}, {"arena": True}, {"arena": True, "out_params": True}])
def test_no_call_changes_what_an_earlier_one_returned(options):
    step, cache = compiled(STEP, **options), zeros(4, 3)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda k: step(cache, X + k, k % 4), range(400)))
    step = None
    for k, (new, sums) in enumerate(results):
        assert new[k % 4].tolist() == sums.tolist() == ((X + k) ** 2).tolist()
    assert not cache.any()


def test_views_constants_and_globals_are_returned_as_copies():
    run = compiled(
        """ml_program.global private mutable @count(dense<0.0> : tensor<2xf32>) : tensor<2xf32>
        func.func @main(%t: tensor<4xf32>, %x: f32) -> (tensor<4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>) {
          %c0 = arith.constant 0 : index
          %ones = arith.constant dense<1.0> : tensor<2xf32>
          %u = tensor.insert %x into %t[%c0] : tensor<4xf32>
          %half = tensor.extract_slice %u[0] [2] [1] : tensor<4xf32> to tensor<2xf32>
          %old = ml_program.global_load @count : tensor<2xf32>
          %new = arith.addf %old, %ones : tensor<2xf32>
          ml_program.global_store @count = %new : tensor<2xf32>
          return %u, %half, %ones, %new : tensor<4xf32>, tensor<2xf32>, tensor<2xf32>, tensor<2xf32>
        }""",
        args="update",
    )
    state, half, ones, count = run(zeros(4), 5)
    ones[:] = 100
    assert run(state, 6)[3].tolist() == [2, 2]
    assert (state[0], half[0], count[0]) == (6, 5, 1)


@pytest.mark.parametrize(
    ("inputs", "error", "message"),
    [
        ((zeros(4, 3), X), TypeError, r"takes 3 argument\(s\), not 2"),
        (
            (zeros(3, 4), X, 0),
            ValueError,
            r"arg0 of @main has shape \[4, 3\], but was given \[3, 4\]",
        ),
        ((zeros(4, 3), X.astype(float), 0), TypeError, "takes float32, but was given float64"),
        ((zeros(4, 3), X.astype(">f4"), 0), TypeError, "takes float32, but was given >f4"),
        ((zeros(4, 3), [1, 2, 3], 0), TypeError, "takes an array of float32, but was given list"),
        ((zeros(4, 3), X, 0.5), TypeError, "takes int64, but was given float"),
        ((np.broadcast_to(X, (4, 3)), X, 0), ValueError, "updated in place, but is read-only"),
        (((shared := zeros(4, 3)), shared[1], 0), ValueError, "arg0 and arg1 of @main overlap"),
        ((zeros(4, 3), X, 4), bufferize.CallError, "@main: -:7: the cache is full"),
    ],
)
def test_a_wrong_call_raises_and_the_next_one_works(step, inputs, error, message):
    with pytest.raises(error, match=message):
        step(*inputs)
    assert step(zeros(4, 3), np.broadcast_to(X, 3), 0)[1].tolist() == [1, 4, 9]


def test_dynamic_sizes_have_to_match_and_to_keep_their_bound():
    add = compiled(ADD, arena_bound=4)
    for rows in (0, 1, 4):
        assert add(zeros(rows, 2) + 1, zeros(rows, 2) + 2).tolist() == [[3, 3]] * rows
    with pytest.raises(bufferize.CallError, match="sizes do not match"):
        add(zeros(4, 2), zeros(3, 2))
    with pytest.raises(bufferize.CallError, match="4"):
        add(zeros(5, 2), zeros(5, 2))


def test_a_slice_out_of_bounds_raises():
    step, cache = compiled(STEP.replace("cf.assert", "//"), args="update"), zeros(6, 3)
    for row in (-1, 4):
        with pytest.raises(bufferize.CallError, match="out of bounds"):
            step(cache[1:5], X, row)
    assert not cache.any()


def test_equal_loop_nests_share_their_code():
    """Each of two equal loops holds many nests, which differ only in a constant."""
    nests = "".join(
        f"""%k{k} = arith.constant {k % 3}.0 : f32
        linalg.map ins(%m : !m) outs(%m : !m) (%x: f32, %o: f32) {{
          %y = arith.addf %x, %k{k} : f32
          linalg.yield %y : f32
        }}
        """
        for k in range(40)
    )
    loop = f"affine.for %i = 0 to 2 {{ {nests} }}\n"
    text = f"!m = memref<3xf32>\nfunc.func @main(%m: !m) {{ {loop * 2} {nests} return }}"
    module = parse(text)
    with module.context, module.operation.location:
        assert len(share_nests(module.operation)) == 4
    compiled(text)(total := zeros(3))
    assert total.tolist() == [5 * 39] * 3


def test_out_parameters_of_dynamic_size_are_given():
    add, ones, out = compiled(ADD, out_params=True), zeros(3, 2) + 1, zeros(3, 2)
    assert add(ones, ones, out=out) is out and (out == 2).all()
    with pytest.raises(TypeError, match="pass the arrays as `out`"):
        add(ones, ones)
    with pytest.raises(bufferize.CallError, match="sizes do not match"):
        add(ones, ones, out=zeros(2, 2))


def test_a_failed_allocation_raises():
    fill = compiled("""func.func @main(%n: index, %x: i8) -> tensor<?xi8> {
      %t = tensor.splat %x[%n] : tensor<?xi8>
      return %t : tensor<?xi8>
    }""")
    with pytest.raises(MemoryError):
        fill(1 << 60, 1)
    with pytest.raises(bufferize.CallError, match="negative size"):
        fill(-1, 1)
    assert fill(2, 255).tolist() == [-1, -1]


def test_a_result_is_freed_with_its_last_view():
    class Usage(ctypes.Structure):
        _fields_ = [(name, ctypes.c_size_t) for name in "a b c d mapped f g in_use i j".split()]  # noqa: SIM905

    if not hasattr(libc := ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("only glibc tells how much is allocated")
    libc.mallinfo2.restype = Usage

    def megabytes():
        return (libc.mallinfo2().mapped + libc.mallinfo2().in_use) / 2**20

    add, x = compiled(ADD), zeros(1 << 20, 2)
    before = megabytes()
    view = add(x, x)[5:]
    assert 7 < megabytes() - before < 9
    del view
    assert megabytes() - before < 1


def test_functions_by_name_and_externals():
    text = """func.func private @cbrtf(f32) -> f32
    func.func @"a root"(%x: f32) -> f32 {
      %y = func.call @cbrtf(%x) : (f32) -> f32
      return %y : f32
    }
    func.func @expf(%x: f32) -> f32 {
      %y = math.exp %x : f32
      return %y : f32
    }"""
    both = compiled(text)
    assert (both.functions["a root"](8), both.functions["expf"](0)) == (2, 1)
    with pytest.raises(TypeError, match="there is no @main"):
        both(1)
    with pytest.raises(bufferize.BufferizeError, match=r"1:1: error: .* does not define nowhere"):
        compiled(text.replace("cbrtf", "nowhere"))


def test_a_copy_between_unranked_views():
    copy = compiled("""!view = memref<2x3xi16, strided<[1, 2]>>
    func.func @main(%x: memref<3x2xi16>, %y: memref<2x3xi16>) {
      %t = memref.transpose %x (i, j) -> (j, i) : memref<3x2xi16> to !view
      %a = memref.cast %t : !view to memref<*xi16>
      %b = memref.cast %y : memref<2x3xi16> to memref<*xi16>
      func.call @copy(%a, %b) : (memref<*xi16>, memref<*xi16>) -> ()
      return
    }
    func.func private @copy(%a: memref<*xi16>, %b: memref<*xi16>) {
      memref.copy %a, %b : memref<*xi16> to memref<*xi16>
      return
    }""")
    x, y = np.arange(6, dtype=np.int16).reshape(3, 2), np.zeros((2, 3), np.int16)
    copy(x, y)
    assert (y == x.T).all()


def run_generated(program, seed):
    """Only its first example, since the others expect the globals as they were."""
    choices = [options for options in OPTIONS if type(options) is Options]
    options, example = choices[seed % len(choices)], program.examples[0]
    module, bufferized = parse(program.text), options.apply(program.text)
    original, held = signatures(module)["main"], signatures(bufferized)["main"].held
    inputs = [np.array(x, slot.dtype) for slot, x in zip(original.arguments, example.inputs)]
    inputs = [
        x.astype(ml_dtypes.bfloat16) if slot.element == "bf16" else x
        for slot, x in zip(original.arguments, inputs)
    ]
    dtypes = [ml_dtypes.bfloat16 if x.element == "bf16" else x.dtype for x in original.results]
    out = [
        np.empty(np.shape(x), dtypes[k])
        for k, x in enumerate(example.results)
        if options.more.get("out_params") and original.results[k].kind == "tensor" and k not in held
    ]
    returned = bufferize.compile(module, args=options.args, **options.more)(*inputs, out=out)
    returned = iter(returned if isinstance(returned, tuple) else [returned])
    results = [inputs[held[k]] if k in held else next(returned) for k in range(len(dtypes))]
    memrefs = [(inputs[k], x) for k, x in example.memrefs.items()]
    for actual, expected in [*zip(results, example.results), *memrefs]:
        assert np.shape(actual) == np.shape(expected)
        assert np.all((actual == expected) | np.isnan(expected))


def test_generated_programs(monkeypatch):
    monkeypatch.setattr("bufferize.hosts.mlir.lowering.outlining.MAX_NESTS_PER_BLOCK", 1)
    programs = {seed: Program(Recipe.from_seed(seed)) for seed in range(30)}
    without_tasks = {seed: x for seed, x in programs.items() if "async." not in x.text}
    assert len(without_tasks) >= 5
    for seed, program in without_tasks.items():
        run_generated(program, seed)


def test_bufferizing_alone_imports_none_of_it():
    script = """if True:
        import sys, bufferize, bufferize.cli.job
        bufferize.run
        assert not [x for x in sys.modules if "native" in x or "lowering" in x or x == "ctypes"]"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
