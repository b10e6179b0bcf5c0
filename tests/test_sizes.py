"""Dynamic sizes: their bounds in the arena and in figures, and what the passes make of them."""

import itertools
import random

import numpy as np
import pytest
import support
from command import bufferize as command

import bufferize
from bufferize.check import check
from bufferize.hosts.mlir.jit import Executable
from bufferize.ir.symbolic.facts import ANY, Facts, Range
from bufferize.ir.symbolic.polynomial import Polynomial, variable
from bufferize.report.records import Caveat

CONSTANTS = "\n".join(f"%c{n} = arith.constant {n} : index" for n in (0, 1, 2, 3, 4, 7))
TYPES = "!row = tensor<?xi8>\n!grid = tensor<?x?xi8>\n"


def program(body, extra=""):
    """`body` makes `%size` from `%x`, `%rows`, `%columns` and `%n`. That many bytes are returned."""
    return f"""{TYPES}{extra}
    func.func @main(%x: !grid, %n: index) -> !row {{
      {CONSTANTS}
      %byte = arith.constant 5 : i8
      %rows = tensor.dim %x, %c0 : !grid
      %columns = tensor.dim %x, %c1 : !grid
      {body}
      %result = tensor.splat %byte[%size] : !row
      return %result : !row
    }}"""


def grid(rows, columns, dtype=np.int8):
    return np.arange(rows * columns).reshape(rows, columns).astype(dtype)


def arena_of(text, **options):
    report = bufferize.run(support.parse(text), **options)
    assert not report.warnings
    return next(x for x in report.functions if x.name == "main").arenas[0]


def same_as_reference(text, *inputs, **options):
    """Returns the outcome of the run."""
    outcome = support.measure(support.bufferized(text, **options), *inputs)
    for actual, expected in zip(outcome.returned, support.execute_reference(text, *inputs)):
        np.testing.assert_array_equal(actual, expected, strict=True)
    return outcome


# The facts.


@pytest.mark.parametrize("seed", range(4))
def test_no_solution_of_the_facts_exceeds_a_bound(seed):
    rng, box = random.Random(seed), range(-3, 5)

    def polynomial():
        terms = [(), (0,), (1,), (2,), (0, 1), (1, 2), (2, 2)]
        return Polynomial({x: rng.choice([-2, -1, 1, 3]) for x in rng.sample(terms, 3)})

    for _ in range(25):
        facts, points = Facts(), list(itertools.product(box, repeat=3))
        for atom in range(3):
            low = rng.choice([box[0], 0])
            facts.new_atom(Range(low, box[-1]))
            points = [point for point in points if point[atom] >= low]
        for fact in (polynomial() for _ in range(3)):
            is_equation = rng.random() < 0.2
            facts.assume_equal(fact, Polynomial.of(0)) if is_equation else facts.assume(fact)
            values = ((point, fact.evaluated(point.__getitem__)) for point in points)
            points = [point for point, n in values if n == 0 or (n > 0 and not is_equation)]
        for number in (polynomial() for _ in range(4)):
            bound = facts.largest(number)
            assert all(number.evaluated(point.__getitem__) <= bound for point in points)


def test_a_fact_holds_only_in_its_scope_and_can_be_asked_about_later():
    facts = Facts()
    x = variable(facts.new_atom(ANY))
    before = facts.now
    with facts.scope():
        facts.assume(-x + 9)
        within = facts.now
    bounds = []
    for time in (before, within, facts.now):
        with facts.at(time):
            bounds.append(facts.largest(x))
    assert bounds == [float("inf"), 9, float("inf")]


# Bounds. `%x` is at most 6x10, and nothing is known of `%n`.

GROWS = """%start = tensor.empty(%rows) : !row
%grown = scf.for %i = %c0 to %columns step %c2 iter_args(%a = %start) -> !row {
  %old = tensor.dim %a, %c0 : !row
  %new = arith.addi %old, %c3 : index
  %b = tensor.empty(%new) : !row
  scf.yield %b : !row
}
%size = tensor.dim %grown, %c0 : !row"""
BOUNDED = {
    "product": (60, "%size = arith.muli %rows, %columns : index"),
    "join": (
        60,
        """%flat = tensor.collapse_shape %x [[0, 1]] : !grid into !row
        %size = tensor.dim %flat, %c0 : !row""",
    ),
    "inferred dimension": (
        40,
        """%all = arith.muli %rows, %columns : index
        %wide = arith.index_cast %all : index to i64
        %four = arith.constant 4 : i64
        %more = arith.muli %wide, %four : i64
        %known = arith.index_cast %rows : index to i64
        %rest = arith.divsi %more, %known : i64
        %size = arith.index_cast %rest : i64 to index""",
    ),
    "32 bits": (
        16,
        """%a = arith.index_cast %rows : index to i32
        %b = arith.index_cast %columns : index to i32
        %sum = arith.addi %a, %b : i32
        %size = arith.index_cast %sum : i32 to index""",
    ),
    "index dialect": (
        10,
        """%less = index.cmp ult(%n, %columns)
        %size = arith.select %less, %n, %columns : index""",
    ),
    "convolution": (
        5,
        "%size = affine.apply affine_map<(d) -> ((d - 1) floordiv 2 + 1)>(%columns)",
    ),
    "minimum": (6, "%size = affine.min affine_map<(a, b) -> (a, b)>(%n, %rows)"),
    "difference": (
        4,
        """%end = affine.min affine_map<(i, d) -> (i + 4, d * 7)>(%n, %columns)
        %size = arith.subi %end, %n : index""",
    ),
    "remainder": (7, "%rest = arith.remui %n, %c7 : index\n%size = arith.addi %rest, %c1 : index"),
    "assertion": (
        20,
        """%fits = arith.cmpi sle, %n, %columns : index
        cf.assert %fits, "too long"
        %size = arith.muli %n, %c2 : index""",
    ),
    "slice": (
        10,
        """%part = tensor.extract_slice %x[0, 0] [1, %n] [1, 1] : !grid to !row
        %first = tensor.extract %part[%c0] : !row
        %one = arith.cmpi eq, %first, %byte : i8
        %size = arith.select %one, %c1, %n : index""",
    ),
    "branch": (
        9,
        """%fits = arith.cmpi slt, %n, %columns : index
        %size = scf.if %fits -> index { scf.yield %n : index } else { scf.yield %c1 : index }""",
    ),
    "blocks": (
        9,
        """%fits = arith.cmpi slt, %n, %columns : index
        cf.cond_br %fits, ^end(%n : index), ^end2
        ^end2:
        cf.br ^end(%c1 : index)
        ^end(%size: index):""",
    ),
    "cycle": (
        12,
        """cf.br ^top(%c0 : index)
        ^top(%size: index):
        %goes_on = arith.cmpi slt, %size, %columns : index
        %next = arith.addi %size, %c3 : index
        %wide = arith.minsi %next, %columns : index
        %step = arith.addi %wide, %c2 : index
        cf.cond_br %goes_on, ^top(%step : index), ^end
        ^end:""",
    ),
    "growth": (21, GROWS),
    "count": (
        10,
        """%size = scf.while (%k = %c0) : (index) -> index {
          %goes_on = arith.cmpi slt, %k, %columns : index
          scf.condition(%goes_on) %k : index
        } do {
        ^bb0(%k: index):
          %next = arith.addi %k, %c1 : index
          scf.yield %next : index
        }""",
    ),
    "shrinkage": (
        10,
        """%size = scf.for %i = %c0 to %n step %c1 iter_args(%k = %columns) -> index {
          %less = arith.subi %k, %c1 : index
          %next = arith.maxsi %less, %c0 : index
          scf.yield %next : index
        }""",
    ),
    "calls": (
        32,
        """%a = func.call @twice(%rows) : (index) -> index
        %b = func.call @twice(%columns) : (index) -> index
        %size = arith.addi %a, %b : index""",
    ),
}
TWICE = """func.func private @twice(%n: index) -> index {
  %sum = arith.addi %n, %n : index
  return %sum : index
}"""


@pytest.mark.parametrize("name", BOUNDED)
def test_a_size_is_bounded_tightly(name):
    most, body = BOUNDED[name]
    text, shapes = program(body, TWICE * ("@twice" in body)), {"arg0": (6, 10)}
    assert max(x.bytes.value for x in arena_of(text, max_shapes=shapes).buffers) == most
    assert not same_as_reference(text, grid(6, 10), 3, max_shapes=shapes).allocations


UNBOUNDED = {
    "argument": ("%size = arith.addi %n, %rows : index", "the value of arg1 of @main; add that"),
    "load": (
        """%element = tensor.extract %x[%c0, %c1] : !grid
        %size = arith.index_cast %element : i8 to index""",
        ":14:.* the value of a result of this op; limit it",
    ),
    "assertion in a branch": (
        """%is_odd = arith.trunci %byte : i8 to i1
        scf.if %is_odd {
          %fits = arith.cmpi sle, %n, %c7 : index
          cf.assert %fits, "too long"
        }
        %size = arith.addi %n, %c1 : index""",
        "arg1",
    ),
    "overflow": (
        """%small = arith.index_cast %columns : index to i4
        %wide = arith.index_cast %small : i4 to index
        %size = arith.subi %c7, %wide : index""",
        ":14:.* a result of this op",
    ),
    "growth": (GROWS.replace("%c0 to %columns", "%c0 to %n"), ":15:.* dimension 0 of argument 1"),
}


@pytest.mark.parametrize("name", UNBOUNDED)
def test_a_size_without_a_bound_is_named_and_one_can_be_supposed(name):
    body, cause = UNBOUNDED[name]
    text, shapes = program(body), {"arg0": (6, 10)}
    with pytest.raises(bufferize.BufferizeError, match=f"no upper bound.*\n.*{cause}"):
        support.bufferized(text, max_shapes=shapes)
    assert not same_as_reference(
        text, grid(6, 10), 3, max_shapes=shapes, arena_bound=16
    ).allocations


def test_an_assertion_bounds_no_buffer_ahead_of_it():
    late = '%fits = arith.cmpi sle, %size, %c7 : index\ncf.assert %fits, "too long"\nreturn'
    text = program("%size = arith.addi %n, %c1 : index").replace("return", late)
    with pytest.raises(bufferize.BufferizeError, match="no upper bound"):
        support.bufferized(text, max_shapes={}, disable="all")


def test_an_integer_argument_takes_its_largest_value():
    text = program("%size = arith.muli %n, %rows : index")
    assert arena_of(text, max_shapes={0: (6, 10), 1: 4}).bytes == 24
    assert check(support.parse(text), max_shapes={0: (6, 10), 1: 2}).verdict == "ok"


REGROUPED = """
func.func @main(%tokens: tensor<?x8xf32>, %batch: index, %length: index) -> tensor<?x?x8xf32> {
  %grouped = tensor.expand_shape %tokens [[0, 1], [2]] output_shape [%batch, %length, 8]
      : tensor<?x8xf32> into tensor<?x?x8xf32>
  %r = arith.mulf %grouped, %grouped : tensor<?x?x8xf32>
  return %r : tensor<?x?x8xf32>
}"""


@pytest.mark.parametrize("options", [{"max_shapes": {"arg0": (12, 8)}}, {"arena_bound": 12}])
def test_a_split_has_no_more_elements_than_its_source(options):
    assert arena_of(REGROUPED, **options).bytes == 12 * 8 * 4
    same_as_reference(REGROUPED, grid(12, 8, np.float32), 3, 4, **options)


def test_one_bound_holds_for_each_dimension_and_not_for_their_product():
    text = program(BOUNDED["join"][1])
    assert arena_of(text, arena_bound=8).bytes == 64
    same_as_reference(text, grid(8, 8), 0, arena_bound=8)
    outcome = Executable(support.bufferized(text, arena_bound=8)).call("main", [grid(8, 9), 0])
    assert "exceeds the arena's bound of 8" in outcome.crash


UPDATE = """
func.func @main(%x: tensor<?x4xf32>, %log: memref<f32>) -> tensor<?x4xf32> {
  %one = arith.constant 1.0 : f32
  memref.store %one, %log[] : memref<f32>
  %r = linalg.fill ins(%one : f32) outs(%x : tensor<?x4xf32>) -> tensor<?x4xf32>
  return %r : tensor<?x4xf32>
}"""


@pytest.mark.parametrize("args", ["preserve", "update"])
def test_a_call_beyond_the_bounds_stops_before_any_write(args):
    module = support.bufferized(UPDATE, max_shapes={"arg0": (3, 4)}, args=args)
    names = [op.operation.name for op in module.body.operations[0].regions[0].blocks[0]]
    ahead = set(names[: names.index("cf.assert")])
    assert ahead == {"arith.constant", "memref.dim", "arith.cmpi"}
    log = np.zeros((), np.float32)
    assert support.execute_buffers(module, grid(3, 4, np.float32), log)[0].all()
    outcome = Executable(module).call("main", [grid(4, 4, np.float32), log])
    assert "arg0 of @main exceeds its bound of 3x4" in outcome.crash


DOUBLES = f"""{TYPES}
func.func @double(%x: !row) -> !row {{
  %r = tensor.concat dim(0) %x, %x : (!row, !row) -> !row
  return %r : !row
}}
func.func @main(%x: !row) -> !row {{
  %a = func.call @double(%x) : (!row) -> !row
  %b = func.call @double(%a) : (!row) -> !row
  return %b : !row
}}"""


@pytest.mark.parametrize("shapes", [{"arg0": 8}, {"main.arg0": 8, "@double.arg0": 1}])
def test_the_bounds_of_a_public_function_are_not_for_the_program_s_own_calls(shapes):
    assert not same_as_reference(DOUBLES, grid(1, 8)[0], max_shapes=shapes).allocations


@pytest.mark.parametrize(
    ("shapes", "problem"),
    [
        ({"arg0": (3,)}, "of rank 2; give a size for each dimension"),
        ({"arg0": (3, 3)}, "dimension 1 of tensor<\\?x4xf32> is always 4"),
        ({"arg2": (3,)}, "no such argument"),
        ({"x": (3,)}, "no such argument"),
        ({"other.arg0": (3, 4)}, "no public function @other"),
        ({"arg0": (-1, 4)}, "whole numbers from 0 on"),
    ],
)
def test_shapes_that_do_not_fit_show_the_signature(shapes, problem):
    module = support.parse(UPDATE)
    signature = r"@main\(arg0: tensor<\?x4xf32>, arg1: memref<f32>\)"
    with pytest.raises(ValueError, match=f"{problem}.*\n.*{signature}"):
        bufferize.run(module, max_shapes=shapes)
    assert str(module) == str(support.parse(UPDATE))


def test_the_command_takes_shapes_and_sizes():
    done = command("--max-shapes", "arg0:8x4", "--stats", "--sizes=2", "--check", stdin=UPDATE)
    assert done.returncode == 0 and b"bufferize.max_shape = array<i64: 8, 4>" in done.stdout
    assert "arena: 128 bytes" in done.stderr
    for shapes, problem in [("arg0:8", "@main(arg0: tensor<?x4xf32>,"), ("8x4", "such as arg0:")]:
        done = command("--max-shapes", shapes, stdin=UPDATE)
        assert (done.returncode, done.stdout) == (2, b"") and problem in done.stderr


def test_a_check_keeps_within_the_bounds():
    module, shapes = support.parse(DOUBLES), {"arg0": 3}
    assert check(module, max_shapes=shapes).verdict == "ok"
    assert "exceeds its bound of 3" in str(check(module, max_shapes=shapes, sizes=4))


# Figures.


def test_figures_are_exact_at_given_sizes_and_upper_bounds_under_max_shapes():
    text = program(BOUNDED["product"][1])
    stats = bufferize.run(support.parse(text), sizes=[5, 9]).functions[0].stats
    assert stats.peak_bytes.exact
    assert stats.peak_bytes.value == same_as_reference(text, grid(5, 9), 0).peak_bytes == 45
    guessed = bufferize.run(support.parse(text)).functions[0].stats.peak_bytes
    assert guessed == (32, {Caveat.SIZES})
    copies = bufferize.run(support.parse(DOUBLES), max_shapes={"arg0": 8}).copies
    assert {str(copy.bytes) for copy in copies} == {"at most 16"}
    with pytest.raises(ValueError, match="one for each of the 2 '\\?'"):
        bufferize.run(support.parse(text), sizes=[1, 2, 3])


# The passes.

FLOATS = "!m = tensor<?x?xf32>\n#id = affine_map<(i, j) -> (i, j)>\n"


def on_matrices(body, results="!m", more=""):
    return f"""{FLOATS}
    func.func @main(%x: !m, %y: !m{more}) -> {results} {{
      {CONSTANTS}
      %zero = arith.constant 0.0 : f32
      %rows = tensor.dim %x, %c0 : !m
      %columns = tensor.dim %x, %c1 : !m
      {body}
      return %r : {results}
    }}"""


def product(left, right, rows, name):
    return f"""{name}_e = tensor.empty({rows}, %columns) : !m
    {name}_z = linalg.fill ins(%zero : f32) outs({name}_e : !m) -> !m
    {name} = linalg.matmul ins({left}, {right} : !m, !m) outs({name}_z : !m) -> !m"""


TILE_SIZES = [
    "%n = affine.min affine_map<(i, d) -> (4, d - i)>(%i, %rows)",
    """%next = arith.addi %i, %c4 : index
    %end = arith.minsi %next, %rows : index
    %n = arith.subi %end, %i : index""",
]


@pytest.mark.parametrize("size", TILE_SIZES)
@pytest.mark.parametrize("rows", [0, 3, 10])
def test_a_ragged_tile_is_allocated_once_and_no_larger_than_the_first(size, rows):
    text = on_matrices(f"""%r = scf.for %i = %c0 to %rows step %c4 iter_args(%o = %x) -> !m {{
      {size}
      %tile = tensor.extract_slice %o[%i, 0] [%n, %columns] [1, 1] : !m to !m
      {product("%tile", "%y", "%n", "%p")}
      %u = tensor.insert_slice %p into %o[%i, 0] [%n, %columns] [1, 1] : !m into !m
      scf.yield %u : !m
    }}""")
    inputs = grid(rows, 5, np.float32), grid(5, 5, np.float32)
    outcome = same_as_reference(text, *inputs, args="update")
    assert (outcome.allocations, outcome.peak_bytes) == (1, min(rows, 4) * 5 * 4)


def test_a_loop_whose_sizes_never_change_exchanges_two_buffers():
    text = on_matrices(f"""%r = scf.for %i = %c0 to %c7 step %c1 iter_args(%o = %x) -> !m {{
      %n = tensor.dim %o, %c0 : !m
      {product("%o", "%y", "%n", "%p")}
      scf.yield %p : !m
    }}""")
    inputs = grid(3, 2, np.float32), grid(2, 2, np.float32)
    assert same_as_reference(text, *inputs, args="update").allocations == 1


def test_a_loop_whose_sizes_change_does_not():
    text = on_matrices("""%r = scf.for %i = %c0 to %c3 step %c1 iter_args(%o = %y) -> !m {
      %left = tensor.extract_slice %o[0, 0] [%c1, %columns] [1, 1] : !m to !m
      %all = tensor.concat dim(0) %x, %left : (!m, !m) -> !m
      scf.yield %all : !m
    }""")
    same_as_reference(text, grid(3, 2, np.float32), grid(1, 2, np.float32), args="update")


def test_a_piece_is_built_in_its_concatenation_though_that_asks_it_for_its_size():
    text = on_matrices(f"""{product("%x", "%y", "%rows", "%p")}
    %more = linalg.matmul ins(%x, %y : !m, !m) outs(%p : !m) -> !m
    %most = linalg.matmul ins(%x, %y : !m, !m) outs(%more : !m) -> !m
    %r = tensor.concat dim(0) %y, %most : (!m, !m) -> !m""")
    assert same_as_reference(text, grid(3, 2, np.float32), grid(2, 2, np.float32)).allocations == 1


def test_an_insertion_over_all_of_a_panel_is_no_copy():
    text = on_matrices("""%r = scf.for %i = %c0 to %c4 step %c2 iter_args(%o = %x) -> !m {
      %panel = tensor.extract_slice %o[%i, 0] [%c2, %columns] [1, 1] : !m to !m
      %done = scf.for %k = %c0 to %c2 step %c1 iter_args(%p = %panel) -> !m {
        %m = linalg.add ins(%p, %y : !m, !m) outs(%p : !m) -> !m
        %whole = tensor.insert_slice %m into %p[0, 0] [%c2, %columns] [1, 1] : !m into !m
        scf.yield %whole : !m
      }
      %u = tensor.insert_slice %done into %o[%i, 0] [%c2, %columns] [1, 1] : !m into !m
      scf.yield %u : !m
    }""")
    assert support.count(support.bufferized(text, args="update"), "memref.copy") == 0
    same_as_reference(text, grid(4, 3, np.float32), grid(2, 3, np.float32), args="update")


LOOKUP = """%height = tensor.dim %y, %c0 : !m
%width = tensor.dim %y, %c1 : !m
CHECK
%e = tensor.empty(%rows, %width) : !m
%spread = linalg.generic {indexing_maps = [#id], iterator_types = ["parallel", "parallel"]}
    outs(%e : !m) {
^bb0(%old: f32):
  %i = linalg.index 0 : index
  %j = linalg.index 1 : index
  %is_one = arith.cmpi eq, %height, %c1 : index
  %row = arith.select %is_one, %c0, %i : index
  %element = tensor.extract %y[%row, %j] : !m
  linalg.yield %element : f32
} -> !m
%r = tensor.extract %spread[%c2, %c1] : !m"""


def test_a_broadcast_is_idle_only_where_the_sizes_are_known_to_be_equal():
    asserted = '%same = arith.cmpi eq, %rows, %height : index\ncf.assert %same, "mismatch"'
    x = grid(3, 2, np.float32)
    text = on_matrices(LOOKUP.replace("CHECK", asserted), "f32")
    assert same_as_reference(text, x, x).allocations == 0
    text = on_matrices(LOOKUP.replace("CHECK", ""), "f32")
    assert same_as_reference(text, x, x[:1]).allocations == 1


def test_a_reshape_to_computed_sizes_needs_no_buffer_for_them():
    text = on_matrices(
        """%half = arith.divui %columns, %c2 : index
        %sizes = tensor.from_elements %rows, %half, %c2 : tensor<3xindex>
        %r = tensor.reshape %x(%sizes) : (!m, tensor<3xindex>) -> tensor<?x?x2xf32>""",
        "tensor<?x?x2xf32>",
    )
    assert support.count(support.bufferized(text, args="update"), "memref.store") == 0
    same_as_reference(text, *[grid(3, 4, np.float32)] * 2, args="update")


def test_repeated_heads_of_a_dynamic_cache_are_not_stored():
    text = """!t = tensor<?x?x?xf32>
    func.func @main(%q: !t, %k: !t, %start: !t) -> !t {
      CONSTANTS
      %heads = tensor.dim %k, %c0 : !t
      %depth = tensor.dim %k, %c1 : !t
      %length = tensor.dim %k, %c2 : !t
      %e = tensor.empty(%heads, %depth, %length) : tensor<?x3x?x?xf32>
      %each = linalg.broadcast ins(%k : !t) outs(%e : tensor<?x3x?x?xf32>) dimensions = [1]
      %all = tensor.collapse_shape %each [[0, 1], [2], [3]] : tensor<?x3x?x?xf32> into !t
      %r = linalg.batch_matmul ins(%q, %all : !t, !t) outs(%start : !t) -> !t
      return %r : !t
    }""".replace("CONSTANTS", CONSTANTS)
    shapes = (6, 2, 4), (2, 4, 5), (6, 2, 5)
    inputs = [np.arange(np.prod(x), dtype=np.float32).reshape(x) for x in shapes]
    assert same_as_reference(text, *inputs, args="update").allocations == 0


def test_no_buffer_is_kept_for_reuse_across_a_peak_that_only_its_sizes_show():
    def phase(**sizes):
        made = [f"%{x} = tensor.splat %byte[{size}] : !row" for x, size in sizes.items()]
        read = [f"%{x}0 = tensor.extract %{x}[%c0] : !row\nvector.print %{x}0 : i8" for x in sizes]
        return "\n".join(made + read)

    # By their types, the three short rows would outweigh the long one.
    steps = phase(a="%rows", b="%columns", d="%n"), phase(e="%all"), phase(f="%rows")
    sizes = "%all = arith.muli %rows, %columns : index\n%size = arith.addi %c1, %c0 : index"
    text = program("\n".join([sizes, *steps]))
    assert same_as_reference(text, grid(6, 10), 2, disable="schedule").peak_bytes == 60
