"""A tensor over a memref keeps its value, however that memory is reached and whenever it goes."""

import numpy as np
import pytest
from support import bufferized, count, execute

PRELUDE = """
!t = tensor<4xf32>
!m = memref<4xf32>
!slot = memref<!m>
memref.global "private" @kept : memref<index> = dense<0>
"""
CONSTANTS = """%c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %three = arith.constant 3.0 : f32
  %eight = arith.constant 8.0 : f32"""


def function(head, body):
    return f"func.func {head} {{\n{CONSTANTS}\n{body}\n}}\n"


def pointer(address):
    return f"""%bits = arith.index_cast {address} : index to i64
      %p = llvm.inttoptr %bits : i64 to !llvm.ptr"""


ADDRESS = "%address = memref.extract_aligned_pointer_as_index %m : !m -> index"
KEPT = "%kept = memref.get_global @kept : memref<index>"
STORED = "%slot = memref.alloca() : !slot\nmemref.store %m, %slot[] : !slot"
WRITE = "memref.store %eight, %alias[%c0] : !m"
CALLEES = "".join(
    [
        function("private @same(%m: !m) -> !m", "return %m : !m"),
        function(
            "private @through(%slot: !slot)",
            f"%alias = memref.load %slot[] : !slot\n{WRITE}\nreturn",
        ),
        function(
            "private @keep(%m: !m)",
            f"{ADDRESS}\n{KEPT}\nmemref.store %address, %kept[] : memref<index>\nreturn",
        ),
        function(
            "private @poke()",
            f"""{KEPT}
            %address = memref.load %kept[] : memref<index>
            {pointer("%address")}
            llvm.store %eight, %p : f32, !llvm.ptr
            return""",
        ),
    ]
)
WAYS = {
    "select": ("%alias = arith.select %yes, %m, %other : !m", WRITE),
    "branch": (
        "%alias = scf.if %yes -> !m { scf.yield %m : !m } else { scf.yield %other : !m }",
        WRITE,
    ),
    "call": ("%alias = call @same(%m) : (!m) -> !m", WRITE),
    "memory": (STORED, f"%alias = memref.load %slot[] : !slot\n{WRITE}"),
    "memory in a callee": (STORED, "call @through(%slot) : (!slot) -> ()"),
    "pointer": (f"{ADDRESS}\n{pointer('%address')}", "llvm.store %eight, %p : f32, !llvm.ptr"),
    "pointer in a callee": ("call @keep(%m) : (!m) -> ()", "call @poke() : () -> ()"),
    "another tensor": (
        STORED,
        """%alias = memref.load %slot[] : !slot
        %twin = bufferization.to_tensor %alias writable : !m to !t
        %new = tensor.insert %eight into %twin[%c0] : !t
        bufferization.materialize_in_destination %new in writable %alias : (!t, !m) -> ()""",
    ),
    "task": (
        """%gate = async.runtime.create : !async.token
        %done = async.execute [%gate] {
          memref.store %eight, %m[%c0] : !m
          async.yield }""",
        "async.runtime.set_available %gate : !async.token\nasync.await %done : !async.token",
    ),
}


def around_a_tensor(before, after, flags=""):
    body = f"""%m = memref.alloca() : !m
      %other = memref.alloca() : !m
      linalg.fill ins(%three : f32) outs(%m : !m)
      {before}
      %t = bufferization.to_tensor %m {flags} : !m to !t
      {after}
      %old = tensor.extract %t[%c0] : !t
      %now = memref.load %m[%c0] : !m
      return %old, %now : f32, f32"""
    return PRELUDE + CALLEES + function("@main(%yes: i1) -> (f32, f32)", body)


@pytest.mark.parametrize("flags", ["", "restrict"])
@pytest.mark.parametrize("way", WAYS)
def test_a_tensor_keeps_its_value_when_its_memory_is_written(way, flags):
    assert execute(around_a_tensor(*WAYS[way], flags), True) == [3, 8]


def test_a_memref_that_a_call_returns_behind_a_tensor_is_still_an_alias():
    both = function(
        "private @both(%m: !m) -> (!t, !m)",
        "%t = tensor.splat %three : !t\nreturn %t, %m : !t, !m",
    )
    body = f"""%m = memref.alloc() : !m
      linalg.fill ins(%three : f32) outs(%m : !m)
      %t = bufferization.to_tensor %m : !m to !t
      %other, %alias = call @both(%m) : (!m) -> (!t, !m)
      {WRITE}
      %old = tensor.extract %t[%c0] : !t
      return %old : f32"""
    assert execute(PRELUDE + both + function("@main() -> f32", body)) == [3]


def test_writes_that_cannot_reach_it_cost_no_copy():
    after = f"""%alias = memref.cast %other : !m to !m
      {WRITE}
      call @keep(%other) : (!m) -> ()
      call @poke() : () -> ()"""
    assert count(bufferized(around_a_tensor("", after)), "memref.copy") == 0


ON_STACK = """%m = memref.alloca() : !m
  %lanes = vector.broadcast %v : f32 to vector<4xf32>
  vector.store %lanes, %m[%c0] : !m, vector<4xf32>
  %t = bufferization.to_tensor %m restrict : !m to !t"""
MAKERS = {
    "function": f"{ON_STACK}\nreturn %t : !t",
    "loop": f"""%e = arith.constant dense<0.0> : !t
      %r = scf.for %i = %c0 to %c1 step %c1 iter_args(%a = %e) -> !t {{
        {ON_STACK}
        scf.yield %t : !t }}
      return %r : !t""",
    "argument": """linalg.fill ins(%v : f32) outs(%scratch : !m)
      %t = bufferization.to_tensor %scratch restrict : !m to !t
      return %t : !t""",
}


@pytest.mark.parametrize("maker", MAKERS)
def test_a_tensor_outlives_the_memory_that_it_was_made_over(maker):
    body = """%scratch = memref.alloca() : !m
      %p = call @make(%eight, %scratch) : (f32, !m) -> !t
      %q = call @make(%three, %scratch) : (f32, !m) -> !t
      %r = arith.subf %p, %q : !t
      return %r : !t"""
    make = function("private @make(%v: f32, %scratch: !m) -> !t", MAKERS[maker])
    program = PRELUDE + make + function("@main() -> !t", body)
    assert count(bufferized(program), "memref.copy") == 1
    np.testing.assert_array_equal(execute(program)[0], [5] * 4)


def test_a_tensor_is_copied_before_it_leaves_the_scope_of_its_stack():
    """MLIR cannot lower such a scope with a memref for its result, so this one is not run."""
    body = f"""%r = memref.alloca_scope -> !t {{
        {ON_STACK}
        memref.alloca_scope.return %t : !t }}
      return %r : !t"""
    text = str(bufferized(PRELUDE + function("@main(%v: f32) -> !t", body)))
    assert [part.count("memref.copy") for part in text.split("alloca_scope.return")] == [1, 0]


GLOBAL = "ml_program.global private mutable @state(dense<3.0> : !t) : !t\n"
SOURCES = {
    "memref": (
        "%t = bufferization.to_tensor %m : !m to !t",
        "memref.store %eight, %m[%c0] : !m",
    ),
    "global": (
        "%t = ml_program.global_load @state : !t",
        "%new = tensor.splat %eight : !t\nml_program.global_store @state = %new : !t",
    ),
}
READ = "%seen = memref.load %lent[%c0] : !m"
EXITS = {
    "result": ("!m", "return %lent : !m", "%seen = memref.load %given[%c0] : !m"),
    "slot": (
        "f32",
        "memref.store %lent, %slot[] : !slot\nreturn %three : f32",
        f"%lent = memref.load %slot[] : !slot\n{READ}",
    ),
    "task": (
        "!async.value<f32>",
        f"""%token, %later = async.execute -> !async.value<f32> {{ {READ} async.yield %seen : f32 }}
        return %later : !async.value<f32>""",
        "%seen = async.await %given : !async.value<f32>",
    ),
}


@pytest.mark.parametrize("way", EXITS)
@pytest.mark.parametrize("source", SOURCES)
def test_the_buffer_that_a_callee_lends_keeps_its_value(source, way):
    (load, write), (type_, leave, read) = SOURCES[source], EXITS[way]
    lend = f"{load}\n%lent = bufferization.to_buffer %t read_only : !t to !m\n{leave}"
    body = f"""%m = memref.alloca() : !m
      %slot = memref.alloca() : !slot
      linalg.fill ins(%three : f32) outs(%m : !m)
      %given = call @lend(%m, %slot) : (!m, !slot) -> {type_}
      {write}
      {read}
      return %seen : f32"""
    callee = function(f"private @lend(%m: !m, %slot: !slot) -> {type_}", lend)
    assert execute(PRELUDE + GLOBAL + callee + function("@main() -> f32", body)) == [3]


@pytest.mark.parametrize("way", [*EXITS, "tensor"])
def test_a_tensor_keeps_its_value_when_its_memref_is_returned_too(way):
    ways = EXITS | {"tensor": ("!t", "return %t : !t", "%seen = tensor.extract %given[%c0] : !t")}
    type_, leave, read = ways[way]
    make = f"""%m = memref.alloc() : !m
      linalg.fill ins(%three : f32) outs(%m : !m)
      %t = bufferization.to_tensor %m : !m to !t
      %lent = bufferization.to_buffer %t read_only : !t to !m
      {leave.replace("return ", "return %m, ").removesuffix(type_)} !m, {type_}"""
    body = f"""%slot = memref.alloca() : !slot
      %m, %given = call @make(%slot) : (!slot) -> (!m, {type_})
      memref.store %eight, %m[%c0] : !m
      {read}
      return %seen : f32"""
    callee = function(f"private @make(%slot: !slot) -> (!m, {type_})", make)
    assert execute(PRELUDE + callee + function("@main() -> f32", body)) == [3]


ITERATION = """%number = arith.addf %sum, %three : f32
  memref.store %number, %m[%c0] : !m
  %earlier = memref.load %prior[%c0] : !m
  %total = arith.addf %sum, %earlier : f32
  %t = bufferization.to_tensor %m : !m to !t
  %lent = bufferization.to_buffer %t read_only : !t to !m"""
REPETITIONS = {
    "loop": f"""%last, %r = scf.for %i = %c0 to %n step %c1 iter_args(%prior = %first, %sum = %eight)
          -> (!m, f32) {{
        {ITERATION}
        scf.yield %lent, %total : !m, f32 }}
      return %r : f32""",
    "blocks": f"""cf.br ^again(%c1, %first, %eight : index, !m, f32)
      ^again(%i: index, %prior: !m, %sum: f32):
        {ITERATION}
        %next = arith.addi %i, %c1 : index
        %more = arith.cmpi ult, %i, %n : index
        cf.cond_br %more, ^again(%next, %lent, %total : index, !m, f32), ^end
      ^end:
        return %total : f32""",
}


@pytest.mark.parametrize("kind", REPETITIONS)
def test_a_lent_buffer_does_not_show_what_the_next_iteration_stores(kind):
    main = function(
        "@main(%first: !m, %n: index) -> f32", f"%m = memref.alloc() : !m\n{REPETITIONS[kind]}"
    )
    assert execute(PRELUDE + main, np.ones(4, np.float32), 2) == [8 + 1 + 11]
