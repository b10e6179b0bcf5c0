"""The runner on programs that hold memory by other means: tasks, pointers, spaces, odd elements."""

import numpy as np
import pytest
from support import execute_buffers, parse

from bufferize.hosts.mlir.jit import Executable
from bufferize.hosts.mlir.jit.signature import CannotRun

M = "memref<4xf32>"
FREE = f"memref.dealloc %m : {M}"
START = f"""
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
  %m = memref.alloc() : {M}
  memref.copy %a, %m : {M} to {M}"""
LOAD = f"%v = memref.load %m[%c1] : {M}"
TASK = f"async.execute -> !async.value<f32> {{ {LOAD}\n async.yield %v : f32 }}"
HELPERS = """
llvm.func @second(%p: !llvm.ptr) -> f32 {
  %q = llvm.getelementptr %p[1] : (!llvm.ptr) -> !llvm.ptr, f32
  %v = llvm.load %q : !llvm.ptr -> f32
  llvm.return %v : f32
}"""
DESCRIPTOR = "!llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>"
GENERIC = "memref<4xf32, #ptr.generic_space>"
SHARED = "memref<4xf32, #gpu.address_space<workgroup>>"

# How something gets hold of `%m`, and how `%r`, its second element, is then read through that.
HOLDERS = {
    "nothing": ("", f"%r = memref.load %m[%c1] : {M}"),
    "a copy": (
        f"%s = memref.alloca() : {M}",
        f"memref.copy %m, %s : {M} to {M}\n%r = memref.load %s[%c1] : {M}",
    ),
    "a task": (f"%t, %f = {TASK}", "%r = async.await %f : !async.value<f32>"),
    "a task that another wait does not need": (
        f"%t, %f = {TASK}\n%u = async.execute {{ async.yield }}\nasync.await %u : !async.token",
        "%r = async.await %f : !async.value<f32>",
    ),
    "a task behind a gate": (
        f"""%gate = async.runtime.create : !async.token
        %t, %f = {TASK.replace("execute", "execute [%gate]")}
        async.runtime.set_available %gate : !async.token""",
        "%r = async.await %f : !async.value<f32>",
    ),
    "a task in a task": (
        f"""%t, %f = async.execute -> !async.value<f32> {{
          %u, %g = {TASK}
          %w = async.await %g : !async.value<f32>
          async.yield %w : f32
        }}""",
        "%r = async.await %f : !async.value<f32>",
    ),
    "a chain of tasks from a loop": (
        f"""%s = memref.alloca() : {M}
        %first = async.execute {{ async.yield }}
        %last = scf.for %i = %c0 to %c4 step %c1 iter_args(%before = %first) -> !async.token {{
          %t = async.execute [%before] {{
            %v = memref.load %m[%i] : {M}
            memref.store %v, %s[%i] : {M}
            async.yield
          }}
          scf.yield %t : !async.token
        }}""",
        f"async.await %last : !async.token\n%r = memref.load %s[%c1] : {M}",
    ),
    "a task that a task starts in a branch": (
        f"""%t, %f = async.execute -> !async.value<f32> {{
          %g = scf.index_switch %c1 -> !async.value<f32> default {{
            %u, %h = {TASK}
            scf.yield %h : !async.value<f32>
          }}
          %w = scf.for %i = %c0 to %c1 step %c1 iter_args(%x = %zero) -> f32 {{
            %y = async.await %g : !async.value<f32>
            scf.yield %y : f32
          }}
          async.yield %w : f32
        }}""",
        "%r = async.await %f : !async.value<f32>",
    ),
    "a group": (
        f"""%s = memref.alloca() : {M}
        %group = async.create_group %c4 : !async.group
        scf.for %i = %c0 to %c4 step %c1 {{
          %t = async.execute {{ linalg.copy ins(%m : {M}) outs(%s : {M})\n async.yield }}
          %rank = async.add_to_group %t, %group : !async.token
        }}""",
        f"async.await_all %group\n%r = memref.load %s[%c1] : {M}",
    ),
    "a value of a task, in another space": (
        f"""%s = memref.memory_space_cast %m : {M} to {SHARED}
        %t, %f = async.execute -> !async.value<{SHARED}> {{ async.yield %s : {SHARED} }}
        %u, %g = async.execute (%f as %b: !async.value<{SHARED}>) -> !async.value<f32> {{
          %v = memref.load %b[%c1] : {SHARED}
          async.yield %v : f32
        }}""",
        "%r = async.await %g : !async.value<f32>",
    ),
    "an address": (
        f"""%i = memref.extract_aligned_pointer_as_index %m : {M} -> index
        %j = arith.index_cast %i : index to i64
        %p = llvm.inttoptr %j : i64 to !llvm.ptr""",
        "%r = llvm.call @second(%p) : (!llvm.ptr) -> f32",
    ),
    "a descriptor": (
        f"%d = builtin.unrealized_conversion_cast %m : {M} to {DESCRIPTOR}",
        f"%p = llvm.extractvalue %d[1] : {DESCRIPTOR}\n%r = llvm.call @second(%p) : (!llvm.ptr) -> f32",
    ),
    "a ptr": (
        f"""%g = memref.memory_space_cast %m : {M} to {GENERIC}
        %p = ptr.to_ptr %g : {GENERIC} -> <#ptr.generic_space>
        %q = ptr.ptr_add %p, %c4 : !ptr.ptr<#ptr.generic_space>, index""",
        "%r = ptr.load %q : !ptr.ptr<#ptr.generic_space> -> f32",
    ),
    "a list of buffers in another space": (
        f"""%s = memref.memory_space_cast %m : {M} to {SHARED}
        %list = memref.alloc(%c1) : memref<?x{SHARED}, 1>
        memref.store %s, %list[%c0] : memref<?x{SHARED}, 1>""",
        f"""%b = memref.load %list[%c0] : memref<?x{SHARED}, 1>
        memref.dealloc %list : memref<?x{SHARED}, 1>
        %r = memref.load %b[%c1] : {SHARED}""",
    ),
}


def run(*lines):
    body = "\n".join(lines)
    text = f"{HELPERS}\nfunc.func @main(%a: {M}) -> f32 {{ {START}\n{body}\nreturn %r : f32 }}"
    return Executable(parse(text)).call("main", [[5, 6, 7, 8]], timeout=20)


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_read_is_right_before_the_free_and_shows_after_it(holder):
    hold, read = HOLDERS[holder]
    right = run(hold, read, FREE)
    assert (right.problems, right.returned) == ([], [6])
    assert "reads a buffer after freeing it" in run(hold, FREE, read).problems[0]


def test_a_late_read_shows_though_its_value_is_not_the_result():
    choice = "%no = arith.cmpf uno, %v, %v : f32\n%r = arith.uitofp %no : i1 to f32"
    assert run(FREE, LOAD, choice).problems == ["reads a buffer after freeing it"]


def test_a_task_that_nothing_waits_for_runs_last():
    task = f"%t = async.execute {{ linalg.copy ins(%m : {M}) outs(%a : {M})\n async.yield }}"
    found = run(task, HOLDERS["nothing"][1], FREE)
    assert found.problems == ["reads a buffer after freeing it"]


def test_more_live_buffers_than_a_process_has_mappings():
    found = run(
        f"""%n = arith.constant 70000 : index
        %list = memref.alloc(%n) : memref<?x{M}>
        scf.for %i = %c0 to %n step %c1 {{
          %b = memref.alloc() : {M}
          memref.store %b, %list[%i] : memref<?x{M}>
        }}
        scf.for %i = %c0 to %n step %c1 {{
          %b = memref.load %list[%i] : memref<?x{M}>
          memref.dealloc %b : {M}
        }}
        memref.dealloc %list : memref<?x{M}>""",
        HOLDERS["nothing"][1],
        FREE,
    )
    assert (found.problems, found.allocations) == ([], 70002)


@pytest.mark.parametrize(("offset", "problems"), [(128, 0), (64, 1)])
def test_an_assumed_alignment_is_checked(offset, problems):
    found = run(
        f"""%arena = memref.alloc() {{alignment = 128}} : memref<256xi8>
        %at = arith.constant {offset} : index
        %part = memref.view %arena[%at][] : memref<256xi8> to {M}
        %sure = memref.assume_alignment %part, 128 : {M}
        memref.copy %m, %sure : {M} to {M}
        %r = memref.load %sure[%c1] : {M}
        memref.dealloc %arena : memref<256xi8>""",
        FREE,
    )
    assert found.problems == ["assumes an alignment of 128 that a buffer does not have"] * problems


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("%t = gpu.wait async\ngpu.wait [%t]", "gpu.wait"),
        (
            """%tag = memref.alloca() : memref<1xi32>
            memref.dma_wait %tag[%c0], %c4 : memref<1xi32>""",
            "memref.dma_wait",
        ),
        ("%t = async.runtime.create : !async.token\nasync.await %t : !async.token", "no task"),
    ],
)
def test_what_cannot_run_here_is_named(lines, reason):
    with pytest.raises(CannotRun, match=reason):
        run(lines, HOLDERS["nothing"][1], FREE)


@pytest.mark.parametrize("space", ["1", "300", '"L1"', "#gpu.address_space<global>"])
def test_globals_and_calls_in_a_memory_space(space):
    type_ = f"memref<2xi32, {space}>"
    text = f"""memref.global "private" @g : {type_} = dense<[3, 4]>
    func.func private @twin(%a: {type_}) -> {type_} {{
      %m = memref.alloc() : {type_}
      memref.copy %a, %m : {type_} to {type_}
      return %m : {type_}
    }}
    func.func @main() -> {type_} {{
      %g = memref.get_global @g : {type_}
      %m = call @twin(%g) : ({type_}) -> {type_}
      return %m : {type_}
    }}"""
    assert execute_buffers(text)[0].tolist() == [3, 4]


@pytest.mark.parametrize(
    ("element", "values"),
    [
        ("ui8", [200, 1]),
        ("si16", [-300, 1]),
        ("i2", [-2, 1]),
        ("ui4", [15, 8]),
        ("si7", [-64, 63]),
        ("i24", [-70000, 5]),
        ("vector<3xf32>", [[1, 2, 3], [4, 5, 6]]),
        ("vector<2x3xi16>", np.arange(12).reshape(2, 2, 3).tolist()),
        ("vector<3xi1>", [[True, False, True], [False, True, True]]),
        ("vector<4xi4>", [[1, -2, 3, -4], [5, 6, 7, -8]]),
        ("vector<2xbf16>", [[1.5, 2], [-3, 4]]),
        ("vector<f64>", [0.5, 2]),
    ],
)
def test_elements_go_in_and_out(element, values):
    pair, one, none = (f"memref<{shape}{element}>" for shape in ("2x", "", "0x"))
    text = f"""func.func @main(%a: {pair}, %x: {element}, %e: {none})
        -> (i8, {element}, {one}, {none}) {{
      %i = arith.constant 1 : index
      %k = arith.constant 9 : i8
      %y = memref.load %a[%i] : {pair}
      %m = memref.alloc() : {one}
      memref.store %x, %m[] : {one}
      %n = memref.alloc() : {none}
      memref.copy %e, %n : {none} to {none}
      return %k, %y, %m, %n : i8, {element}, {one}, {none}
    }}"""
    results = execute_buffers(text, values, values[0], np.array(values)[:0])
    assert [result.tolist() for result in results] == [9, values[1], values[0], []]


@pytest.mark.parametrize(("element", "lane"), [("f32", 6), ("i4", -3), ("i1", True)])
def test_lanes_lie_where_the_program_looks_for_them(element, lane):
    type_ = f"memref<2xvector<2x3x{element}>>"
    text = f"""func.func @main(%a: {type_}) -> {element} {{
      %i = arith.constant 1 : index
      %v = memref.load %a[%i] : {type_}
      %x = vector.extract %v[1, 2] : {element} from vector<2x3x{element}>
      return %x : {element}
    }}"""
    values = np.zeros((2, 2, 3), type(lane))
    values[1, 1, 2] = lane
    assert execute_buffers(text, values) == [lane]


def test_a_function_may_take_a_token_in_a_program_with_no_task():
    program = """
    func.func private @pass(%t: !async.token) -> !async.token { return %t : !async.token }
    func.func @main(%x: f32) -> f32 { return %x : f32 }"""
    assert execute_buffers(program, 2.0) == [2.0]
