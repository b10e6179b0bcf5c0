"""State that is updated in place: in arguments, in globals, and in the stack of a scan."""

import numpy as np
import pytest
import support
from command import bufferize as command
from generator.freedom import Freedom, assert_freedom_is_free
from generator.program import Program, Recipe
from generator.trial import attempt

import bufferize
from bufferize.check import check
from bufferize.hosts.mlir.jit.signature import signatures

DECODE = """
!cache = tensor<512x64xf32>
func.func @main(%row: tensor<64xf32>, %cache: !cache MARK, %at: index) -> (tensor<64xf32>, !cache) {
  %new = tensor.insert_slice %row into %cache[%at, 0] [1, 64] [1, 1] : tensor<64xf32> into !cache
  %twice = arith.addf %row, %row : tensor<64xf32>
  return %twice, %new : tensor<64xf32>, !cache
}"""
ROW = np.arange(64, dtype=np.float32)
X, Y = np.float32([1, 2, 3, 4]), np.float32([10, 20, 30, 40])


def report_of(program, **options):
    return bufferize.run(support.parse(program), **options)


def copied(program, **options):
    return report_of(program, **options).stats.copied_bytes.value


def lowered(program, **options):
    return signatures(support.bufferized(program, **options))["main"]


def lists(program, *inputs, **options):
    return [result.tolist() for result in support.execute(program, *inputs, **options)]


@pytest.mark.parametrize("more", [{}, {"out_params": True}, {"out_params": True, "arena": True}])
def test_an_updated_argument_leaves_the_results(more):
    program, options = DECODE.replace("MARK", ""), {"args": "update", "alias_results": True, **more}
    twice, cache = support.execute(program, ROW, np.ones((512, 64)), 7, **options)
    assert (twice == 2 * ROW).all()
    assert (cache[7] == ROW).all()
    assert (np.delete(cache, 7, 0) == 1).all()
    signature = lowered(program, **options)
    assert signature.held == {1: 1}
    assert len(signature.results) + sum(x.role == "out" for x in signature.arguments) == 1
    assert copied(program, **options) == ROW.nbytes


def test_a_preserved_argument_holds_no_result():
    program = DECODE.replace("MARK", "")
    assert lowered(program, alias_results=True).held == {}
    [warning] = report_of(program, alias_results=True).warnings
    assert "--args=update" in warning.text
    assert lowered(program, args="update").held == {}


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({}, "--args=update"),
        ({"out_params": True}, "--args=update --alias-results"),
        ({"out_params": True, "args": "update"}, "--alias-results"),
        ({"out_params": True, "alias_results": True}, "--args=update"),
    ],
)
def test_the_hint_names_the_options_that_are_missing(options, named):
    hint = report_of(DECODE.replace("MARK", ""), **options).hint
    assert hint.text.startswith(f"{named} would save copying 131,072 bytes")


def test_the_command_checks_it_and_says_where_the_result_lives():
    flags = "--args=update", "--alias-results", "--out-params", "--check", "--stats"
    done = command(*flags, stdin=DECODE.replace("MARK", ""))
    assert done.returncode == 0
    assert b"{bufferize.holds_result = 1 : i64}" in done.stdout
    assert "result 1 lives in argument 1" in done.stderr
    assert "would save" not in done.stderr


def test_the_report_tells_of_a_returned_argument_without_the_option_too():
    report = report_of(DECODE.replace("MARK", ""), args="update")
    assert report.entries[0].aliased_results == ((1, 1),)
    assert "Result 1 lives in argument 1" in report.to_html()


@pytest.mark.parametrize("mark", ["{tf.aliasing_output = 1 : i32}", "{jax.buffer_donor = true}"])
def test_the_marks_of_jax_donate(mark):
    program = DECODE.replace("MARK", mark)
    assert copied(program) == copied(program, arena=True) == ROW.nbytes
    assert check(support.parse(program))
    assert copied(DECODE.replace("MARK", mark[:-1] + ", bufferization.writable = false}")) > 2**17


def paired(body, first="0", second="1", size="4"):
    return f"""
!t = tensor<{size}xf32>
func.func @main(%x: !t {{tf.aliasing_output = {first}}}, %y: !t {{tf.aliasing_output = {second}}},
                %c: i1) -> (!t, !t) {{
  {body}
}}"""


@pytest.mark.parametrize("size", ["4", "?"])
def test_a_result_is_computed_in_the_argument_that_is_donated_for_it(size):
    body = """%m = arith.addf %x, %y : !t
  %w = arith.subf %m, %x : !t
  return %w, %m : !t, !t"""
    program = paired(body, size=size)
    assert lists(program, X, Y, 1, alias_results=True) == [Y.tolist(), (X + Y).tolist()]
    assert lowered(program, alias_results=True).held == {0: 0, 1: 1}
    assert copied(program, alias_results=True) == 0


@pytest.mark.parametrize("choice", [0, 1])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return %y, %x : !t, !t", lambda c: [Y, X]),
        ("return %x, %x : !t, !t", lambda c: [X, X]),
        (
            "%s = arith.select %c, %x, %y : !t\nreturn %s, %s : !t, !t",
            lambda c: [X if c else Y] * 2,
        ),
        (
            "%k = arith.constant dense<5.0> : !t\n%s = arith.select %c, %x, %k : !t\n"
            "return %s, %y : !t, !t",
            lambda c: [X if c else X * 0 + 5, Y],
        ),
    ],
)
def test_a_paired_result_leaves_the_signature_even_if_that_takes_a_copy(body, expected, choice):
    results = lists(paired(body), X, Y, choice, alias_results=True)
    assert results == [each.tolist() for each in expected(choice)]
    assert lowered(paired(body), alias_results=True).results == ()


def test_callers_in_the_program_do_not_see_that_copy():
    caller = """
func.func @outer(%x: !t, %y: !t, %c: i1) -> (!t, !t) {
  %r:2 = call @main(%x, %y, %c) : (!t, !t, i1) -> (!t, !t)
  return %r#0, %x : !t, !t
}"""
    program = paired("return %y, %x : !t, !t") + caller
    for entry in ("main", "outer"):
        assert lists(program, X, Y, 0, entry=entry, alias_results=True) == [Y.tolist(), X.tolist()]


@pytest.mark.parametrize(
    ("program", "why"),
    [
        (paired("return %y, %x : !t, !t", size="?"), "dynamic sizes may differ"),
        (paired("return %x, %y : !t, !t", second="2"), "there is no such result"),
        (DECODE.replace("MARK", "{tf.aliasing_output = 0}"), "their types differ"),
    ],
)
def test_a_pair_that_cannot_be_is_warned_of(program, why):
    assert why in report_of(program, alias_results=True).warnings[0].text
    assert check(support.parse(program), alias_results=True)


def with_global(before_store, after_store="", stored="%new"):
    return f"""
!t = tensor<4xf32>
ml_program.global private mutable @state(dense<[1.0, 2.0, 3.0, 4.0]> : !t) : !t
func.func private @peek() -> f32 {{
  %i = arith.constant 1 : index
  %state = ml_program.global_load @state : !t
  %x = tensor.extract %state[%i] : !t
  return %x : f32
}}
func.func @main(%v: f32, %other: !t) -> (f32, f32) {{
  %i = arith.constant 1 : index
  %old = ml_program.global_load @state : !t
  {before_store}
  ml_program.global_store @state = {stored} : !t
  {after_store}
  %last = call @peek() : () -> f32
  return %seen, %last : f32, f32
}}"""


INSERT = "%new = tensor.insert %v into %old[%i] : !t\n"
SEE = "%seen = tensor.extract {}[%i] : !t\n".format


@pytest.mark.parametrize(
    ("update", "value"), [(INSERT, 9), ("%new = arith.addf %old, %other : !t\n", 22)]
)
def test_a_global_is_updated_where_it_is(update, value):
    program = with_global(update, SEE("%new"))
    assert lists(program, 9, Y) == [value, value]
    stats = report_of(program).stats
    assert (stats.allocations.value, stats.copies.value) == (0, 0)


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        (with_global(INSERT, SEE("%old")), [2, 9]),
        (with_global(INSERT + "%seen = call @peek() : () -> f32"), [2, 9]),
        (with_global(INSERT + "%again = ml_program.global_load @state : !t\n" + SEE("%again")), [2, 9]),
        (with_global(INSERT, "%z = arith.negf %v : f32\n%late = tensor.insert %z into %new[%i] : !t\n" + SEE("%late")), [-9, 9]),
        (with_global("", "%late = linalg.fill ins(%v : f32) outs(%old : !t) -> !t\n" + SEE("%late"), "%other"), [9, 20]),
    ],
)  # fmt: skip
def test_nobody_sees_a_global_change_but_at_its_store(program, expected):
    assert lists(program, 9, Y) == expected


CLEAR = """%zeros = arith.constant dense<0.0> : !t
  ml_program.global_store @state = %zeros : !t"""
HIDDEN_CALLS = {
    "by name": (f"llvm.func @clear() {{ {CLEAR} llvm.return }}", "llvm.call @clear() : () -> ()"),
    "by pointer": (
        f"llvm.func @clear() {{ {CLEAR} llvm.return }}",
        "%f = llvm.mlir.addressof @clear : !llvm.ptr llvm.call %f() : !llvm.ptr, () -> ()",
    ),
    "in a callee": (
        f"""llvm.func @clear() {{ {CLEAR} llvm.return }}
        func.func private @wrap() {{ llvm.call @clear() : () -> () return }}""",
        "call @wrap() : () -> ()",
    ),
}


@pytest.mark.parametrize("way", HIDDEN_CALLS)
def test_a_loaded_value_outlasts_a_store_in_a_function_of_another_dialect(way):
    functions, call = HIDDEN_CALLS[way]
    assert lists(with_global(f"{call}\n{SEE('%old')}", stored="%other") + functions, 9, Y) == [
        2,
        20,
    ]


def test_a_loaded_value_outlasts_a_store_in_an_asynchronous_function():
    call = "%t = async.call @clear() : () -> !async.token async.await %t : !async.token\n"
    function = f"async.func @clear() -> !async.token {{ {CLEAR} async.return }}"
    text = str(support.bufferized(with_global(call + SEE("%old"), stored="%other") + function))
    assert text.index("memref.copy") < text.index("async.call")


def scan(row="%l", last="4", start="%zeros", layers="4", then="%r"):
    return f"""
!stack = tensor<{layers}x8x2xf32>
!layer = tensor<8x2xf32>
func.func @main(%cache: !stack, %token: tensor<2xf32>, %at: index) -> (!stack, !stack) {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %size = tensor.dim %cache, %c0 : !stack
  %last = {"arith.addi %size, %c0" if last == "?" else f"arith.constant {last}"} : index
  %zero = arith.constant 0.0 : f32
  %empty = tensor.empty({"%size" if layers == "?" else ""}) : !stack
  %zeros = linalg.fill ins(%zero : f32) outs(%empty : !stack) -> !stack
  %r = scf.for %l = %c0 to %last step %c1 iter_args(%stacked = {start}) -> !stack {{
    %falling = arith.subi %c3, %l : index
    %clamped = arith.minsi %l, %c3 : index
    %repeating = arith.minsi %l, %c1 : index
    %old = tensor.extract_slice %cache[{row}, 0, 0] [1, 8, 2] [1, 1, 1] : !stack to !layer
    %new = tensor.insert_slice %token into %old[%at, 0] [1, 2] [1, 1] : tensor<2xf32> into !layer
    %next = tensor.insert_slice %new into %stacked[{row}, 0, 0] [1, 8, 2] [1, 1, 1] : !layer into !stack
    scf.yield %next : !stack
  }}
  return %r, {then} : !stack, !stack
}}"""


CACHE = np.arange(64, dtype=np.float32).reshape(4, 8, 2) + 1


def scanned(layers):
    result = np.zeros_like(CACHE)
    result[:layers] = CACHE[:layers]
    result[:layers, 5] = -1
    return result.tolist()


@pytest.mark.parametrize("args", ["update", "donate"])
@pytest.mark.parametrize(
    "form",
    [
        {},
        {"row": "%falling"},
        {"row": "%clamped"},
        {"start": "%empty"},
        {"layers": "?", "last": "?"},
    ],
)
def test_a_scan_keeps_one_cache(form, args):
    assert lists(scan(**form), CACHE, [-1, -1], 5, args=args) == [scanned(4)] * 2
    assert report_of(scan(**form), args=args).stats.peak_bytes.value == 0


@pytest.mark.parametrize(
    ("form", "expected"),
    [
        ({"last": "3"}, [scanned(3)] * 2),
        ({"row": "%repeating"}, [scanned(2)] * 2),
        ({"then": "%cache"}, [scanned(4), CACHE.tolist()]),
    ],
)
def test_a_scan_keeps_two_if_either_old_stack_still_shows(form, expected):
    assert lists(scan(**form), CACHE, [-1, -1], 5, args="donate") == expected


FRESH_FROM_A_CALL = """
!t = tensor<4xf32>
func.func private @square(%x: !t) -> !t {
  %r = arith.mulf %x, %x : !t
  return %r : !t
}
func.func @main(%x: !t) -> !t {
  %y = call @square(%x) : (!t) -> !t
  %z = arith.negf %y : !t
  return %z : !t
}"""
STARTS_A_LOOP_OF_PRODUCTS = """
!t = tensor<4xf32>
func.func @main(%x: !t, %w: tensor<4x4xf32>, %n: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zeros = arith.constant dense<0.0> : !t
  %start = math.absf %x : !t
  %r = scf.for %i = %c0 to %n step %c1 iter_args(%v = %start) -> !t {
    %y = linalg.matvec ins(%w, %v : tensor<4x4xf32>, !t) outs(%zeros : !t) -> !t
    scf.yield %y : !t
  }
  return %r : !t
}"""
NAMED_AND_THEN_JOINED = """
!t = tensor<4xf32>
func.func @main(%x: !t, %y: !t) -> tensor<8xf32> {
  %sum = linalg.add ins(%y, %y : !t, !t) outs(%x : !t) -> !t
  %r = tensor.concat dim(0) %sum, %y : (!t, !t) -> tensor<8xf32>
  return %r : tensor<8xf32>
}"""
UPDATED_TWICE = """
!t = tensor<4xf32>
func.func @main(%x: !t, %y: !t, %v: f32, %i: index) -> !t {
  %one = tensor.insert %v into %x[%i] : !t
  %all = tensor.extract_slice %one[0] [4] [1] : !t to !t
  %two = tensor.insert_slice %all into %one[0] [4] [1] : !t into !t
  return %two : !t
}"""

RETURNS_AN_UPDATED_COLUMN = """
!t = tensor<4xf32>
func.func @main(%x: tensor<4x4xf32>) -> !t {
  %column = tensor.extract_slice %x[0, 1] [4, 1] [1, 1] : tensor<4x4xf32> to !t
  %r = linalg.add ins(%column, %column : !t, !t) outs(%column : !t) -> !t
  return %r : !t
}"""
NAMED_BUT_STILL_NEEDED = """
!t = tensor<4xf32>
func.func @main(%x: !t, %y: !t) -> !t {
  %sum = linalg.add ins(%y, %y : !t, !t) outs(%x : !t) -> !t
  %e = tensor.empty() : !t
  %r = linalg.mul ins(%sum, %x : !t, !t) outs(%e : !t) -> !t
  return %r : !t
}"""


@pytest.mark.parametrize(
    "program",
    [
        *(FRESH_FROM_A_CALL, STARTS_A_LOOP_OF_PRODUCTS, NAMED_AND_THEN_JOINED, UPDATED_TWICE),
        *(RETURNS_AN_UPDATED_COLUMN, NAMED_BUT_STILL_NEEDED),
    ],
)
def test_more_freedom_costs_nothing(program):
    assert_freedom_is_free(program)
    assert check(support.parse(program), args="donate")


def test_more_freedom_seldom_costs_in_generated_programs():
    """The decisions are greedy, so about one in fifty does lose a little."""
    programs = (Program(Recipe.from_seed(seed)) for seed in range(60))
    failures = [found.message for x in programs if (found := attempt(x, Freedom("")))]
    assert all(" raises " in message for message in failures)
    assert len(failures) <= 5, failures
