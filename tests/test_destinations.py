"""Values are computed where they go: through branches, calls and the trips of a loop.

Each program runs beside its reference. With donated arguments, it has to make do
with the allocations and copies that its case gives.
"""

import numpy as np
import pytest
import support

import bufferize
from bufferize.hosts.mlir.jit.signature import signatures

PRELUDE = """
!row = tensor<4xf32>
!rows = tensor<4x4xf32>
!one = tensor<f32>
#row = affine_map<(i) -> (i)>
#all = affine_map<(i, j) -> (i, j)>
#each = affine_map<(i, j) -> (i)>
"""
CONSTANTS = (
    "".join(f"%c{n} = arith.constant {n} : index\n" for n in range(5))
    + "%zero = arith.constant 0.0 : f32\n%e = tensor.empty() : !row\n"
)


def program(body, results="!rows", callees=""):
    arguments = "%m: !rows, %w: !rows, %x: !row, %at: index"
    return (
        f"{PRELUDE}{callees}\nfunc.func @main({arguments}) -> ({results}) {{\n{CONSTANTS}{body}}}"
    )


def row(whole, at):
    return f"tensor.extract_slice {whole}[{at}, 0] [1, 4] [1, 1] : !rows to !row"


def put(value, whole, at):
    return f"tensor.insert_slice {value} into {whole}[{at}, 0] [1, 4] [1, 1] : !row into !rows"


def add(one, other, out):
    return f"linalg.add ins({one}, {other} : !row, !row) outs({out} : !row) -> !row"


def product(vector, out):
    return f"linalg.matvec ins(%w, {vector} : !rows, !row) outs({out} : !row) -> !row"


def zeros(out):
    return f"linalg.fill ins(%zero : f32) outs({out} : !row) -> !row"


def rows_loop(body, first="%c0"):
    """The body makes %new, which becomes row %i of %o."""
    return f"""
    %r = scf.for %i = {first} to %c4 step %c1 iter_args(%o = %m) -> !rows {{
      {body}
      %u = {put("%new", "%o", "%i")}
      scf.yield %u : !rows
    }}
    return %r : !rows"""


def either(then, otherwise, result="%new"):
    """Each arm makes %v."""
    arms = [f"{{\n{arm}\nscf.yield %v : !row\n}}" for arm in (then, otherwise)]
    return f"""%low = arith.cmpi ult, %i, %at : index
    {result} = scf.if %low -> !row {arms[0]} else {arms[1]}"""


def private(name, arguments, body):
    return f"func.func private @{name}({arguments}) -> !row {{\n{CONSTANTS}{body}\n}}\n"


MULTIPLY = f"%z = {zeros('%e')}\n%v = {product('%x', '%z')}"
PROJECT = private("project", "%w: !rows, %x: !row", f"{MULTIPLY}\nreturn %v : !row")
WRAPPER = private(
    "wrapper",
    "%w: !rows, %x: !row",
    "%v = func.call @project(%w, %x) : (!rows, !row) -> !row\nreturn %v : !row",
)
CALL = "func.call @project(%w, %x) : (!rows, !row) -> !row"
TWO_OUTPUTS = """linalg.generic {{indexing_maps = [#all, #each, #each],
    iterator_types = ["parallel", "reduction"]}} ins(%m : !rows) outs(%x, %z : !row, !row) {{
  ^bb0(%v: f32, %largest: f32, %count: f32):
    %max = arith.maximumf %v, {} : f32
    %sum = arith.addf %count, %max : f32
    linalg.yield %max, %sum : f32, f32
  }} -> (!row, !row)"""

CASES = {
    "both arms build a row": (program(rows_loop(either(MULTIPLY, f"%v = {zeros('%e')}"))), 0, 0),
    "one arm copies a row": (program(rows_loop(either(MULTIPLY, f"%v = {row('%w', '%i')}"))), 0, 1),
    "one arm keeps the old row": (
        program(rows_loop(either(MULTIPLY, f"%v = {row('%o', '%i')}"))),
        0,
        0,
    ),
    "the row from a branch is updated": (
        program(
            rows_loop(f"{either(MULTIPLY, MULTIPLY, '%start')}\n%new = {product('%x', '%start')}")
        ),
        0,
        0,
    ),
    "an arm reads a row that is about to be replaced": (
        program(
            rows_loop(
                either(
                    f"%old = {row('%o', '%i')}\n%z = {zeros('%e')}\n%v = {product('%old', '%z')}",
                    MULTIPLY,
                )
            )
        ),
        2,
        1,
    ),
    "a new value meets its own input at a join": (
        program(
            f"%i = arith.constant 1 : index\n{either(MULTIPLY, '%v = tensor.cast %x : !row to !row')}"
            "\n%y = tensor.extract %new[%at] : !row\nreturn %y : f32",
            "f32",
        ),
        1,
        0,
    ),
    "a callee's new result": (program(rows_loop(f"%new = {CALL}"), callees=PROJECT), 0, 0),
    "through a wrapper": (
        program(
            rows_loop(f"%new = {CALL.replace('project', 'wrapper')}"), callees=PROJECT + WRAPPER
        ),
        0,
        0,
    ),
    "a call in an arm": (
        program(rows_loop(either(f"%v = {CALL}", f"%v = {zeros('%e')}")), callees=PROJECT),
        0,
        0,
    ),
    "a callee's accumulator": (
        program(
            rows_loop(
                f"%z = {zeros('%e')}\n"
                "%new = func.call @step(%w, %x, %z) : (!rows, !row, !row) -> !row"
            ),
            callees=private(
                "step",
                "%w: !rows, %x: !row, %z: !row",
                f"%v = {product('%x', '%z')}\nreturn %v : !row",
            ),
        ),
        0,
        0,
    ),
    "a callee reads the row that it replaces": (
        program(
            rows_loop(f"%old = {row('%o', '%i')}\n%new = {CALL.replace('%x', '%old')}"),
            callees=PROJECT,
        ),
        1,
        1,
    ),
    "a callee reuses the state that dies at its call": (
        program(
            """%r = scf.for %i = %c0 to %at step %c1 iter_args(%s = %x) -> !row {
              %t = func.call @double(%s) : (!row) -> !row
              scf.yield %t : !row
            }
            return %r : !row""",
            "!row",
            private("double", "%x: !row", f"%v = {add('%x', '%x', '%e')}\nreturn %v : !row"),
        ),
        0,
        0,
    ),
    "a callee keeps or replaces its state": (
        program(
            """%r = scf.for %i = %c0 to %c4 step %c1 iter_args(%s = %x) -> !row {
              %t = func.call @double(%s, %i, %at) : (!row, index, index) -> !row
              scf.yield %t : !row
            }
            return %r : !row""",
            "!row",
            private(
                "double",
                "%x: !row, %i: index, %at: index",
                f"""%low = arith.cmpi ult, %i, %at : index
                cf.cond_br %low, ^replace, ^keep
                ^replace:
                %v = {add("%x", "%x", "%e")}
                return %v : !row
                ^keep:
                return %x : !row""",
            ),
        ),
        0,
        0,
    ),
    "a recursion threads its argument": (
        program(
            """%r = scf.for %i = %c0 to %at step %c1 iter_args(%s = %x) -> !row {
              %t = func.call @walk(%s, %c2) : (!row, index) -> !row
              scf.yield %t : !row
            }
            return %r : !row""",
            "!row",
            private(
                "walk",
                "%x: !row, %i: index",
                "%at = arith.constant 1 : index\n"
                + either(
                    f"%v = {add('%x', '%x', '%x')}",
                    """%j = arith.subi %i, %c1 : index
                    %a = func.call @walk(%x, %j) : (!row, index) -> !row
                    %v = func.call @walk(%a, %j) : (!row, index) -> !row""",
                )
                + "\nreturn %new : !row",
            ),
        ),
        0,
        0,
    ),
    "only the last op names the tile": (
        program(rows_loop(f"{MULTIPLY}\n%t = {row('%o', '%i')}\n%new = {add('%v', '%x', '%t')}")),
        0,
        0,
    ),
    "a row from the initial tensor": (
        program(rows_loop(f"%t = {row('%m', '%i')}\n%new = {product('%x', '%t')}")),
        0,
        0,
    ),
    "a row of the initial tensor that each trip replaces": (
        program(
            rows_loop(f"%t = {row('%m', '%at')}\n%new = {product('%x', '%t')}").replace(
                "%o[%i", "%o[%at"
            )
        ),
        2,
        3,
    ),
    "tiles of the initial tensor in a nest": (
        program("""
        %r = scf.forall (%i) = (0) to (4) step (2) shared_outs(%o = %m) -> !rows {
          %t = tensor.extract_slice %m[%i, 0] [2, 4] [1, 1] : !rows to tensor<2x4xf32>
          %n = linalg.negf ins(%t : tensor<2x4xf32>) outs(%t : tensor<2x4xf32>) -> tensor<2x4xf32>
          scf.forall.in_parallel {
            tensor.parallel_insert_slice %n into %o[%i, 0] [2, 4] [1, 1] : tensor<2x4xf32> into !rows
          }
        }
        %s = scf.for %i = %c0 to %c4 step %c2 iter_args(%o = %r) -> !rows {
          %q = scf.for %j = %c0 to %c4 step %c2 iter_args(%p = %o) -> !rows {
            %t = tensor.extract_slice %r[%i, %j] [2, 2] [1, 1] : !rows to tensor<2x2xf32>
            %n = linalg.square ins(%t : tensor<2x2xf32>) outs(%t : tensor<2x2xf32>) -> tensor<2x2xf32>
            %u = tensor.insert_slice %n into %p[%i, %j] [2, 2] [1, 1] : tensor<2x2xf32> into !rows
            scf.yield %u : !rows
          }
          scf.yield %q : !rows
        }
        return %s : !rows"""),
        0,
        0,
    ),
    "each row from the one before": (
        program(
            rows_loop(
                f"""%h = affine.apply affine_map<(i) -> (i - 1)>(%i)
                %before = {row("%o", "%h")}
                %t = {row("%o", "%i")}
                %new = {product("%before", "%t")}""",
                "%c1",
            )
        ),
        0,
        0,
    ),
    "each new row from the one before": (
        program(
            rows_loop(
                f"""%h = arith.subi %i, %c1 : index
                %before = {row("%o", "%h")}
                %z = {zeros("%e")}
                %new = {product("%before", "%z")}""",
                "%c1",
            )
        ),
        0,
        0,
    ),
    "a piece staged in a scratch tensor": (
        program(f"""{MULTIPLY}
        %scratch = tensor.empty() : !rows
        %staged = {put("%v", "%scratch", "1")}
        %back = {row("%staged", "1")}
        %r = {put("%back", "%m", "%at")}
        return %r : !rows"""),
        0,
        0,
    ),
    "the old value is read behind the update": (
        program(
            """%r:2 = scf.for %i = %c0 to %c4 step %c1 iter_args(%sum = %zero, %s = %x) -> (f32, !row) {
              %t = tensor.insert %sum into %s[%at] : !row
              %old = tensor.extract %s[%i] : !row
              %more = arith.addf %sum, %old : f32
              scf.yield %more, %t : f32, !row
            }
            return %r#0, %r#1 : f32, !row""",
            "f32, !row",
        ),
        0,
        0,
    ),
    "a vector is read from the old value, beside the one that is written": (
        program(
            """%a = vector.transfer_read %w[%c0, %c0], %zero : !rows, vector<2x4xf32>
            %n = vector.transfer_write %a, %m[%c0, %c0] : vector<2x4xf32>, !rows
            %y = tensor.extract %n[%at, %at] : !rows
            %b = vector.transfer_read %m[%c2, %c1], %y : !rows, vector<2x4xf32>
            %r = vector.transfer_write %b, %n[%c1, %c0] : vector<2x4xf32>, !rows
            return %r : !rows"""
        ),
        0,
        0,
    ),
    "an output that nothing needs": (
        program(
            f"%z = {zeros('%e')}\n%r:2 = {TWO_OUTPUTS.format('%largest')}\nreturn %r#0 : !row",
            "!row",
        ),
        0,
        0,
    ),
    "an unused output that another needs": (
        program(
            f"%z = {zeros('%e')}\n%r:2 = {TWO_OUTPUTS.format('%count')}\nreturn %r#0 : !row", "!row"
        ),
        1,
        0,
    ),
    "two outputs from one tensor": (
        program(
            """%r:2 = linalg.generic {indexing_maps = [#row, #row], iterator_types = ["parallel"]}
                outs(%x, %x : !row, !row) {
            ^bb0(%a: f32, %b: f32):
              %twice = arith.addf %a, %a : f32
              %square = arith.mulf %b, %b : f32
              linalg.yield %twice, %square : f32, f32
            } -> (!row, !row)
            return %r#0, %r#1 : !row, !row""",
            "!row, !row",
        ),
        1,
        0,
    ),
    "a sum in tensors of rank 0": (
        program(
            """%start = arith.constant dense<1.0> : !one
            %r = scf.for %i = %c0 to %c4 step %c1 iter_args(%s = %start) -> !one {
              %y = tensor.extract %x[%i] : !row
              %t = tensor.from_elements %y : !one
              %less = arith.cmpf olt, %s, %t : !one
              %most = arith.select %less, %t, %s : tensor<i1>, !one
              %n = linalg.add ins(%most, %t : !one, !one) outs(%s : !one) -> !one
              scf.yield %n : !one
            }
            %scaled = linalg.generic {indexing_maps = [affine_map<(i) -> ()>, #row],
                iterator_types = ["parallel"]} ins(%r : !one) outs(%x : !row) {
            ^bb0(%k: f32, %v: f32):
              %p = arith.mulf %k, %v : f32
              linalg.yield %p : f32
            } -> !row
            return %scaled : !row""",
            "!row",
        ),
        0,
        0,
    ),
    "a list that is only looked up": (
        program(
            """%list = tensor.from_elements %c3, %at : tensor<2xindex>
            %i = tensor.extract %list[%c1] : tensor<2xindex>
            %y = tensor.extract %x[%i] : !row
            return %y : f32""",
            "f32",
        ),
        0,
        0,
    ),
}


def inputs(at):
    numbers = np.random.default_rng(at).integers(-4, 5, (9, 4)).astype(np.float32)
    return numbers[:4], numbers[4:8], numbers[8], at


def assert_right(text, *given, **options):
    """Returns the output, and its run."""
    signature, module = signatures(support.parse(text))["main"], support.bufferized(text, **options)
    outcome = support.measure(module, *given)
    support.assert_preserved(signature, given, outcome, options.get("args", "preserve"))
    for found, expected in zip(
        outcome.returned, support.execute_reference(text, *given), strict=True
    ):
        np.testing.assert_array_equal(found, expected)
    return module, outcome


@pytest.mark.parametrize("name", CASES)
def test_no_needless_buffer_or_copy(name):
    text, allocations, copies = CASES[name]
    module, _ = assert_right(text, *inputs(2), args="donate")
    assert support.count(module, "memref.alloc") <= allocations
    assert support.count(module, "memref.copy") <= copies


@pytest.mark.parametrize("name", [name for name in CASES if "call" in name or "arm" in name])
def test_preserved_arguments_stay_as_they_are(name):
    assert_right(CASES[name][0], *inputs(1))


def test_a_row_of_a_preserved_argument_is_updated_in_its_one_copy():
    text = program(f"""
        %half = tensor.extract_slice %m[2, 0] [2, 4] [1, 1] : !rows to tensor<2x4xf32>
        %t = tensor.extract_slice %half[%at, 0] [1, 4] [1, 1] : tensor<2x4xf32> to !row
        %v = {product("%x", "%t")}
        %h = tensor.insert_slice %v into %half[%at, 0] [1, 4] [1, 1] : !row into tensor<2x4xf32>
        %r = tensor.insert_slice %h into %m[2, 0] [2, 4] [1, 1] : tensor<2x4xf32> into !rows
        return %r : !rows""")
    module, outcome = assert_right(text, *inputs(1))
    assert (outcome.allocations, support.count(module, "memref.copy")) == (1, 1)
    assert "--args=update" in bufferize.run(support.parse(text)).explain()


def test_a_patched_constant_is_copied_straight_to_its_place():
    text = program(f"""
        %table = arith.constant dense<[1.0, 2.0, 3.0, 4.0]> : !row
        %v = tensor.insert %zero into %table[%at] : !row
        %r = {put("%v", "%m", "%at")}
        return %r : !rows""")
    module, outcome = assert_right(text, *inputs(1), args="update")
    assert (outcome.allocations, support.count(module, "memref.copy")) == (0, 1)


def test_a_staged_argument_is_not_overwritten():
    text = program(
        f"""%scratch = tensor.empty() : !rows
        %staged = {put("%x", "%scratch", "1")}
        %back = {row("%staged", "1")}
        %r = {product("%x", "%back")}
        return %r : !row""",
        "!row",
    )
    given = inputs(1)
    _, outcome = assert_right(text, *given, args="update")
    assert outcome.arguments[2].tolist() == given[2].tolist()


def test_a_callee_knows_that_the_rows_it_is_given_are_contiguous():
    module = support.bufferized(CASES["through a wrapper"][0], args="update")
    assert "strided<[?]" not in str(module)


def test_a_destination_that_no_call_can_give_is_taken_back():
    module = support.bufferized(CASES["a callee reads the row that it replaces"][0], args="update")
    assert len(module.body.operations[0].arguments) == 2


def test_a_callee_that_checks_the_position_writes_nothing_before_that():
    check = '%fits = arith.cmpi ult, %at, %c4 : index\ncf.assert %fits, "no such row"'
    callee = private(
        "project", "%w: !rows, %x: !row, %at: index", f"{MULTIPLY}\n{check}\nreturn %v : !row"
    )
    body = f"""%v = func.call @project(%w, %x, %at) : (!rows, !row, index) -> !row
        %r = {put("%v", "%m", "%at")}
        return %r : !rows"""
    module, _ = assert_right(program(body, callees=callee), *inputs(3), args="update")
    assert support.count(module, "memref.copy") == 1


def test_the_temporary_of_a_branch_is_allocated_once_for_all_trips():
    arm = f"%z = {zeros('%e')}\n%p = {product('%x', '%z')}\n%t = {row('%o', '%i')}\n%v = {product('%p', '%t')}"
    text = program(rows_loop(either(arm, f"%v = {row('%o', '%i')}")))
    assert assert_right(text, *inputs(3), args="update")[1].allocations == 1


@pytest.mark.parametrize(("trips", "on_heap"), [("4", False), ("%at", True)])
def test_small_temporaries_of_counted_tiles_go_on_the_stack(trips, on_heap):
    text = program(f"""
        %r = scf.forall (%i) in ({trips}) shared_outs(%o = %m) -> !rows {{
          {MULTIPLY}
          %t = {row("%o", "%i")}
          %new = {product("%v", "%t")}
          scf.forall.in_parallel {{
            tensor.parallel_insert_slice %new into %o[%i, 0] [1, 4] [1, 1] : !row into !rows
          }}
        }}
        return %r : !rows""")
    module, outcome = assert_right(text, *inputs(3), args="update")
    assert outcome.allocations == 3 * on_heap
    assert str(module).index("scf.forall") < str(module).index("memref.alloc")


@pytest.mark.parametrize("size", [8, 128])
def test_a_weight_is_not_stored_for_each_item_of_a_batch(size):
    text = f"""
    !items = tensor<?x2x{size}xf32>
    !weights = tensor<?x{size}x{size}xf32>
    func.func @main(%x: !items, %w: tensor<{size}x{size}xf32>, %start: !items) -> !items {{
      %c0 = arith.constant 0 : index
      %batch = tensor.dim %x, %c0 : !items
      %e = tensor.empty(%batch) : !weights
      %each = linalg.broadcast ins(%w : tensor<{size}x{size}xf32>) outs(%e : !weights) dimensions = [0]
      %r = linalg.batch_matmul ins(%x, %each : !items, !weights) outs(%start : !items) -> !items
      return %r : !items
    }}"""
    draw = np.random.default_rng(size).integers
    x, w = (draw(-4, 5, shape).astype(np.float32) for shape in ((3, 2, size), (size, size)))
    assert assert_right(text, x, w, x.copy(), args="update")[1].allocations == 0
