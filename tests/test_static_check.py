"""The static checker, on programs written for it: each is right, and then wrong in one place."""

import re
from pathlib import Path

import pytest
import support
from mutants.tally import Tally, generated

from bufferize import models
from bufferize.check import check, check_result
from bufferize.check.declared import meanings
from bufferize.check.static import check_memory

ROOT = Path(__file__).parent.parent
PRELUDE = """
!m = memref<4xf32>
memref.global "private" @g : !m
func.func private @use(!m)
"""
CONSTANTS = """
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %4 = arith.constant 4 : index
  %8 = arith.constant 8 : index
  %16 = arith.constant 16 : index
  %32 = arith.constant 32 : index
  %yes = arith.constant true
  %no = arith.constant false
"""
ARGUMENTS = "%arg: !m, %c: i1, %d: i1, %n: index, %arena: memref<64xi8> {bufferize.arena}"


def program(body, rest=""):
    """`new %a`, `use %a`, `free %a` and `%a = at %offset` are short for the ops on `!m`."""
    text = f"{PRELUDE}func.func @main({ARGUMENTS}) {{{CONSTANTS}{body}\n  return\n}}\n{rest}"
    text = re.sub(r"\bnew (%\w+)", r"\1 = memref.alloc() : !m", text)
    text = re.sub(r"(?<!@)\buse (%[\w#]+)", r"func.call @use(\1) : (!m) -> ()", text)
    text = re.sub(r"\bfree (%[\w#]+)", r"memref.dealloc \1 : !m", text)
    return re.sub(r"= at (%\w+)", r"= memref.view %arena[\1][] : memref<64xi8> to !m", text)


def versions(text):
    """`<<right|wrong>>` marks the one place where they differ."""
    return [re.sub(r"<<(.*?)\|(.*?)>>", side, text, flags=re.S) for side in (r"\1", r"\2")]


def checked(text, **options):
    return check_memory(support.parse(text), **options)


PICK = """func.func private @pick(%x: !m, %n: index) -> (!m, i1) {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  %no = arith.constant false
  %yes = arith.constant true
  %done = arith.cmpi eq, %n, %0 : index
  %r:2 = scf.if %done -> (!m, i1) { scf.yield %x, %no : !m, i1 } else {
    %less = arith.subi %n, %1 : index
    new %a
    %s:2 = func.call @pick(%a, %less) : (!m, index) -> (!m, i1)
    scf.if %s#1 { free %a }
    scf.yield %s#0, %yes : !m, i1
  }
  return %r#0, %r#1 : !m, i1
}"""
FRAMED = """func.func private @framed(%frame: memref<32xi8>) -> memref<1xvector<4xf32>> {
  %16 = arith.constant 16 : index
  %v = memref.view %frame[%16][] : memref<32xi8> to memref<1xvector<4xf32>>
  return %v : memref<1xvector<4xf32>>
}"""
CALL_FRAMED = """%f = memref.view %arena[{}][] : memref<64xi8> to memref<32xi8>
  %r = func.call @framed(%f) : (memref<32xi8>) -> memref<1xvector<4xf32>>"""
DMA = """%tag = memref.alloca() : memref<1xi32>
  %near = memref.alloca() : memref<4xf32, 1>
  new %a"""
LATE, IN_FLIGHT, OVERLAP = "after `memref.dealloc`", "may still be using", "put another buffer"

FAULTS = {
    "use after free": (LATE, "new %a <<use %a free %a|free %a use %a>>"),
    "leak in one arm": ("leaks", "new %a scf.if %c { free %a } <<else { free %a }|>>"),
    "second free": ("again", "new %a free %a <<|scf.if %c { free %a }>>"),
    "freed argument": ("frees argument 0", "<<use|free>> %arg"),
    "freed global": ("frees a global", "%g = memref.get_global @g : !m <<use|free>> %g"),
    "freed stack buffer": ("not its to free", "%s = memref.alloca() : !m <<use|free>> %s"),
    "freed arena buffer": ("not its to free", "%a = at %0 <<use|free>> %a"),
    "manual deallocation": (
        "leaks",
        "%a = memref.alloc() <<{bufferization.manual_deallocation}|>> : !m use %a",
    ),
    "stack scope": (
        "has ended it",
        """%r = memref.alloca_scope -> !m {
          %s = memref.alloca() : !m
          memref.alloca_scope.return <<%arg|%s>> : !m }
        use %r""",
    ),
    "select": (
        LATE,
        """new %a %s = arith.select %c, %a, %arg : !m free %a
        scf.if <<%c|%d>> {} else { use %s }""",
    ),
    "flag": (
        "frees argument 0",
        """%r:2 = scf.if %c -> (!m, i1) { new %a scf.yield %a, %yes : !m, i1 }
          else { scf.yield %arg, <<%no|%yes>> : !m, i1 }
        scf.if %r#1 { free %r#0 }""",
    ),
    "one comparison, spelled twice": (
        "leaks",
        """new %a %less = arith.cmpi slt, %n, %4 : index
        %more = arith.cmpi <<sle|slt>>, %4, %n : index
        scf.if %less { free %a } scf.if %more { free %a }""",
    ),
    "comparison in another iteration": (
        "frees an argument",
        """%r:2 = scf.for %i = %0 to %4 step %1 iter_args(%was = %no, %any = %no) -> (i1, i1) {
          %is = arith.cmpi slt, %i, %1 : index
          %again = arith.cmpi slt, %i, %1 : index
          scf.if %any { %differs = arith.xori %is, <<%again|%was>> : i1 scf.if %differs { free %arg } }
          scf.yield %is, %yes : i1, i1 }""",
    ),
    "flag round a loop": (
        "leaks",
        """%r:2 = scf.for %i = %0 to %n step %1 iter_args(%x = %arg, %own = %no) -> (!m, i1) {
          new %a <<scf.if %own { free %x }|>> scf.yield %a, %yes : !m, i1 }
        scf.if %r#1 { free %r#0 }""",
    ),
    "third iteration": (
        LATE,
        """new %a free %a
        %r:3 = scf.for %i = %0 to %n step %1 iter_args(%x = %arg, %y = %arg, %z = %a) -> (!m, !m, !m) {
          use %x scf.yield %y, <<%x|%z>>, %z : !m, !m, !m }""",
    ),
    "loop that surely runs": (
        "frees argument 0",
        """%r:2 = scf.for %i = %0 to <<%4|%n>> step %1 iter_args(%x = %arg, %own = %no) -> (!m, i1) {
          scf.if %own { free %x } new %a scf.yield %a, %yes : !m, i1 }
        free %r#0""",
    ),
    "second region of a while": (
        "leaks",
        """scf.while : () -> () { %go = "arith.cmpi"(%n, %0) {predicate = 0} : (index, index) -> i1
          scf.condition(%go) } do { new %a <<free %a|>> scf.yield }""",
    ),
    "free in a parallel loop": (
        "again",
        "new %a scf.forall (%i) in (<<1|2>>) { free %a }",
    ),
    "cycle of blocks with two entries": (
        "leaks",
        """new %a cf.cond_br %c, ^one(%a : !m), ^two(%a : !m)
        ^one(%x: !m): <<free %x|>> new %b cf.br ^two(%b : !m)
        ^two(%y: !m): %v = memref.load %y[%0] : !m
          %go = arith.cmpf olt, %v, %v : f32
          cf.cond_br %go, ^one(%y : !m), ^end
        ^end: free %y""",
    ),
    "recursion": (
        LATE,
        """new %a %r:2 = func.call @pick(%a, %n) : (!m, index) -> (!m, i1)
        <<use %r#0 free %a|free %a use %r#0>> scf.if %r#1 { free %r#0 }""",
        PICK,
    ),
    "callee that frees": (
        "again",
        "new %a func.call @drop(%a, %c) : (!m, i1) -> () scf.if <<%c|%d>> {} else { free %a }",
        "func.func private @drop(%x: !m, %c: i1) { scf.if %c { free %x } return }",
    ),
    "comparison of addresses": (
        LATE,
        """new %a %s = arith.select %c, %a, %arg : !m
        %p = memref.extract_aligned_pointer_as_index %a : !m -> index
        %q = memref.extract_aligned_pointer_as_index %s : !m -> index
        %same = arith.cmpi <<eq|ne>>, %p, %q : index
        scf.if %same {} else { free %a } use %s scf.if %same { free %a }""",
    ),
    "retained buffer": (
        "after `bufferization.dealloc`",
        """new %a %s = arith.select %c, %a, %arg : !m
        %own = bufferization.dealloc (%a : !m) if (%yes) retain (<<%s|%arg>> : !m)
        use %s scf.if %own { free %s }""",
    ),
    "pointer": (
        LATE,
        """new %a %p = memref.extract_aligned_pointer_as_index %a : !m -> index
        %i = arith.index_cast %p : index to i64
        %q = llvm.inttoptr %i : i64 to !llvm.ptr
        <<|free %a>> %v = llvm.load %q : !llvm.ptr -> f32 <<free %a|>>""",
    ),
    "buffer in a slot": (
        LATE,
        """new %a %slot = memref.alloca() : memref<!m>
        memref.store %a, %slot[] : memref<!m> free %a
        <<memref.store %arg, %slot[] : memref<!m>|>>
        %b = memref.load %slot[] : memref<!m> use %b""",
    ),
    "task": (
        IN_FLIGHT,
        """new %a %t = async.execute { use %a async.yield }
        %u = async.execute <<[%t]|>> { async.yield }
        async.await %u : !async.token free %a""",
    ),
    "group of tasks": (
        IN_FLIGHT,
        """new %a %group = async.create_group %n : !async.group
        scf.for %i = %0 to %n step %1 {
          %t = async.execute { use %a async.yield }
          %k = async.add_to_group %t, %group : !async.token }
        <<async.await_all %group|>> free %a""",
    ),
    "callee that waits": (
        IN_FLIGHT,
        """new %a %t = async.execute { use %a async.yield }
        func.call @finish(%t, <<%yes|%c>>) : (!async.token, i1) -> () free %a""",
        """func.func private @finish(%t: !async.token, %c: i1) {
          scf.if %c { async.await %t : !async.token } return }""",
    ),
    "dma": (
        IN_FLIGHT,
        f"""{DMA} memref.dma_start %a[%0], %near[%0], %4, %tag[%0] : !m, memref<4xf32, 1>, memref<1xi32>
        <<|free %a>> memref.dma_wait %tag[%0], %4 : memref<1xi32> <<free %a|>>""",
    ),
    "affine dma": (
        IN_FLIGHT,
        f"""{DMA} affine.dma_start %a[0], %near[0], %tag[0], %4 : !m, memref<4xf32, 1>, memref<1xi32>
        <<|free %a>> affine.dma_wait %tag[0], %4 : memref<1xi32> <<free %a|>>""",
    ),
    "gpu stream": (
        IN_FLIGHT,
        """%s = gpu.wait async
        %a, %t = gpu.alloc async [%s] () : !m
        %u = gpu.memcpy async [%t] %a, %arg : !m, !m
        %v = gpu.dealloc async [<<%u|%t>>] %a : !m gpu.wait [%v, %u]""",
    ),
    "nvgpu copy": (
        IN_FLIGHT,
        """new %a %near = memref.alloca() : memref<4xf32, 3>
        %t = nvgpu.device_async_copy %a[%0], %near[%0], 4 : !m to memref<4xf32, 3>
        %g = nvgpu.device_async_create_group %t
        <<|free %a>> nvgpu.device_async_wait %g <<free %a|>>""",
    ),
    "omp task": (
        IN_FLIGHT,
        "new %a omp.task { use %a omp.terminator } <<omp.taskwait free %a|free %a omp.taskwait>>",
    ),
    "returned stack buffer": (
        "points into the stack buffer",
        "",
        "func.func @f() -> !m { %a = memref.<<alloc|alloca>>() : !m return %a : !m }",
    ),
    "owned mark on an argument": (
        "marked as owned",
        "",
        "func.func @f(%x: !m) -> (!m {bufferize.owned = <<false|true>>}) { return %x : !m }",
    ),
    "two owners": (
        "earlier owned result",
        "",
        """func.func @f() -> (!m {bufferize.owned = true}, !m {bufferize.owned = <<false|true>>}) {
          new %a return %a, %a : !m, !m }""",
    ),
    "no owner": (
        "leaks",
        "",
        "func.func @f() -> (!m {bufferize.owned = <<true|false>>}) { new %a return %a : !m }",
    ),
    "overlap": (OVERLAP, "%a = at %0 use %a %b = at <<%16|%8>> use %b use %a"),
    "overlap in the next iteration": (
        OVERLAP,
        "%a = at %0 scf.for %i = %0 to %n step %1 { use %a %b = at <<%16|%0>> use %b }",
    ),
    "overlap with a task": (
        IN_FLIGHT,
        """%a = at %0 %t = async.execute { use %a async.yield }
        %b = at <<%16|%0>> use %b async.await %t : !async.token""",
    ),
    "beyond the arena": (
        "takes bytes 56 to 72",
        "%k = arith.constant <<48|56>> : index %a = at %k",
    ),
    "misaligned": ("alignment of 4", "%a = at <<%4|%1>>"),
    "misaligned frame": ("alignment of 16", CALL_FRAMED.format("<<%16|%8>>"), FRAMED),
    "result in a frame": (
        OVERLAP,
        CALL_FRAMED.format("%0")
        + " %a = at <<%32|%16>> %v = memref.load %r[%0] : memref<1xvector<4xf32>>",
        FRAMED,
    ),
    "result in a frame from the heap": (
        LATE,
        CALL_FRAMED.format("%0")
        + """ %heap = memref.alloc() : memref<32xi8>
        %s = func.call @framed(%heap) : (memref<32xi8>) -> memref<1xvector<4xf32>>
        %part = memref.view %heap[<<%16|%0>>][] : memref<32xi8> to !m
        %p = memref.extract_aligned_pointer_as_index %part : !m -> index
        %q = memref.extract_aligned_pointer_as_index %s : memref<1xvector<4xf32>> -> index
        %other = arith.cmpi ne, %p, %q : index
        scf.if %other { memref.dealloc %heap : memref<32xi8> }
        %v = memref.load %s[%0] : memref<1xvector<4xf32>>
        scf.if %other {} else { memref.dealloc %heap : memref<32xi8> }""",
        FRAMED,
    ),
    "parallel iterations": (
        "share arena bytes",
        "scf.forall (%i) in (4) { %k = arith.muli %i, <<%16|%8>> : index %a = at %k use %a }",
    ),
    "choice by address": (
        OVERLAP,
        """%a = memref.view %arena[%0][] : memref<64xi8> to memref<16xi8>
        %b = memref.view %arena[%16][] : memref<64xi8> to memref<16xi8>
        %r = scf.for %i = %0 to %n step %1 iter_args(%x = %arg) -> !m {
          %p = memref.extract_aligned_pointer_as_index %x : !m -> index
          %q = memref.extract_aligned_pointer_as_index %a : memref<16xi8> -> index
          %distance = arith.subi %p, %q : index
          %held = arith.cmpi ult, %distance, %16 : index
          %vacant = arith.select %held, <<%b, %a|%a, %b>> : memref<16xi8>
          %y = memref.view %vacant[%0][] : memref<16xi8> to !m
          memref.copy %x, %y : !m to !m
          scf.yield %y : !m }""",
    ),
}


@pytest.mark.parametrize("name", FAULTS)
def test_accepts_the_right_program_and_rejects_the_wrong_one(name):
    symptom, *parts = FAULTS[name]
    right, wrong = (checked(program(*texts)) for texts in zip(*map(versions, parts)))
    assert not right.problems and not right.unchecked, str(right)
    assert any(symptom in problem.text for problem in wrong.problems), str(wrong)


def test_a_finding_names_its_function_and_all_three_places():
    text = program("new %a\nfree %a\nuse %a")
    [problem] = checked(text).problems
    lines = [
        number for number, line in enumerate(text.splitlines(), 1) if "%a" in line.split("(%arg")[0]
    ]
    assert (problem.function, problem.location.line) == ("main", lines[2])
    assert [int(line) for line in re.findall(r" at \S*?:(\d+):", problem.text)] == lines[:2]


@pytest.mark.parametrize(
    ("why", "body"),
    [
        ("has no model", 'new %a "acme.take"(%a) : (!m) -> ()'),
        (
            "memory that is not followed",
            """new %a %list = memref.alloca(%n) : memref<?x!m>
            memref.store %a, %list[%1] : memref<?x!m>
            %b = memref.load %list[%1] : memref<?x!m> free %b""",
        ),
        ("offset of this arena buffer", "%a = at %n use %a"),
    ],
)
def test_says_what_it_cannot_follow(why, body):
    result = checked(program(body))
    assert not result.problems and why in result.unchecked[0].text and result.unchecked[0].location


def test_the_result_of_an_unknown_op_may_be_its_operand():
    right, wrong = versions("""new %a %b = "acme.pass"(%a) : (!m) -> !m
      %p = memref.extract_aligned_pointer_as_index %a : !m -> index
      %q = memref.extract_aligned_pointer_as_index %b : !m -> index
      %differ = arith.cmpi ne, %p, %q : index
      scf.if <<%differ|%c>> { free %a } use %b""")
    assert not checked(program(right)).problems
    assert LATE in checked(program(wrong)).problems[0].text


def _choices(count, carried):
    lines = [
        f"""%c{k} = arith.cmpi ult, %n, %4 : index
        %r{k} = scf.if %c{k} -> !m {{ new %a scf.yield %a : !m }} else {{ scf.yield %arg : !m }}"""
        for k in range(count)
    ]
    if carried:
        inits = ", ".join(f"%x{k} = %r{k}" for k in range(count))
        values, types = ", ".join(f"%x{k}" for k in range(count)), ", ".join(["!m"] * count)
        loop = f"scf.for %i = %0 to %n step %1 iter_args({inits}) -> ({types})"
        lines.append(f"%all:{count} = {loop} {{ scf.yield {values} : {types} }}")
    return "\n".join([*lines, *(f"use %r{k} scf.if %c{k} {{ free %r{k} }}" for k in range(count))])


@pytest.mark.parametrize("carried", [False, True])
def test_independent_flags_do_not_multiply(carried):
    result = checked(program(_choices(200, carried)))
    assert not result.problems and not result.unchecked


def test_a_function_beyond_the_budget_is_not_checked(monkeypatch):
    monkeypatch.setattr("bufferize.check.static.program._STEPS", 20)
    monkeypatch.setattr("bufferize.check.static.program._STEPS_PER_OP", 0)
    body = """new %a %r:2 = func.call @pick(%a, %n) : (!m, index) -> (!m, i1)
    scf.if %r#1 { free %a } use %r#0 free %r#0"""
    result = checked(program(body, PICK))
    assert not result.problems and "@pick is not followed" in result.unchecked[0].text


def test_what_the_program_was_written_to_do_is_no_fault():
    module = support.parse(
        program("""%bytes = memref.view %arena[%0][] : memref<64xi8> to memref<16xi8>
        %a = memref.view %bytes[%0][] : memref<16xi8> to !m
        %b = memref.view %bytes[%0][] : memref<16xi8> to !m
        use %a free %arg""")
    )
    assert len(check_memory(module).problems) == 2
    assert not check_memory(module, original=module).problems


def test_follows_the_models_of_a_users_ops():
    declared = meanings(
        {
            "acme.new": models.Allocation(),
            "acme.drop": models.Free(),
            "acme.send": models.Start(on="link"),
            "acme.flush": models.Wait(on="link"),
        }
    )
    right, wrong = versions("""%a = "acme.new"() : () -> !m "acme.send"(%a) : (!m) -> ()
      <<"acme.flush"() : () -> ()|>> "acme.drop"(%a) : (!m) -> ()""")
    assert str(checked(program(right), declared=declared)).startswith("no fault")
    assert IN_FLIGHT in str(checked(program(wrong), declared=declared))


@pytest.mark.parametrize("options", [{}, {"args": "update"}, {"arena": True}, {"out_params": True}])
def test_accepts_all_of_the_examples(options):
    for path in (*ROOT.glob("examples/*.mlir"), ROOT / "benchmarks/models/squeezenet.mlir"):
        result = check_memory(support.bufferized(path.read_text(), **options))
        assert not result.problems and not result.unchecked, f"{path}: {result}"


def test_a_check_fails_on_a_path_that_no_run_takes():
    text = """func.func @main(%n: index) -> index {
      %rare = arith.constant 12345 : index
      %a = memref.alloc() : memref<f32>
      %is_rare = arith.cmpi eq, %n, %rare : index
      scf.if %is_rare { <<memref.dealloc %a : memref<f32>|>> } else { memref.dealloc %a : memref<f32> }
      return %n : index
    }"""
    original, leaky = map(support.parse, versions(text))
    result = check_result(original, leaky)
    assert (result.functions[0].verdict, result.verdict) == ("ok", "failed")
    assert re.search(r"static: failed: .*:3:\d+: .* leaks", str(result))


def test_a_check_of_what_cannot_run_says_what_was_found_and_what_was_not_tried():
    text = """func.func @main(%x: tensor<4xf32>, %device: memref<4xf32>) {
      %squares = arith.mulf %x, %x : tensor<4xf32>
      %host = bufferization.to_buffer %squares read_only : tensor<4xf32> to memref<4xf32>
      %sent = gpu.memcpy async %device, %host : memref<4xf32>, memref<4xf32>
      gpu.wait [%sent]
      return
    }"""
    result = check(support.parse(text))
    assert result.verdict == "cannot run"
    assert "static: no fault found" in str(result) and "not tried" in str(result)


def test_the_checkers_catch_mutants():
    static, both = Tally(dynamic=False), Tally()
    for seed in range(25):
        static.add(generated(seed))
    both.add((ROOT / "examples/mlp.mlir").read_text())
    assert len(static.counts) == 5 and both.counts
    assert all(x["static"] >= 0.8 * x["mutants"] for x in static.counts.values()), str(static)
    assert all(x["static"] == x["dynamic"] == x["mutants"] for x in both.counts.values()), str(both)
