"""What an indirect call or a declaration leaves in memory lives while that is read, and is freed."""

import re

import numpy as np
import pytest
import support
from test_holders import X, main, spell

import bufferize
from bufferize.check.static import check_memory

PUT = "func.func private @put(%m: !m, %slot: !slot) { memref.store %m, %slot[] : !slot return }"
READ = "OTHER(%other) %found = memref.load %slot[] : !slot %r = memref.load %found[%c2] : !m"
SLOT = "%slot = memref.alloca() : !slot"
POINTER = """ADDRESS(%a, %m) %i = arith.index_cast %a : index to i64
    %p = llvm.inttoptr %i : i64 to !llvm.ptr"""
THROUGH = """%q = llvm.getelementptr %p[2] : (!llvm.ptr) -> !llvm.ptr, f32
    %r = llvm.load %q : !llvm.ptr -> f32"""
GLOBAL = """memref.global "private" @kept : !slot
    func.func private @keep(%m: !m) { %slot = memref.get_global @kept : !slot
      memref.store %m, %slot[] : !slot return }"""
RELEASE = "func.func private @release(%m: !m) { memref.dealloc %m : !m return }"

# The callee is the first function. With %n = 3, each program gives 9 beside the 6 of OTHER.
PROGRAMS = {
    "a slot": (f"{SLOT} TEMP(%m) CALL(%m, %slot) {READ}", PUT),
    "a slot on the heap": (
        f"%slot = memref.alloc() : !slot TEMP(%m) CALL(%m, %slot) {READ}",
        PUT,
    ),
    "out of a branch": (
        f"{SLOT} scf.if %yes {{ TEMP(%m) CALL(%m, %slot) }} {READ}",
        PUT,
    ),
    "out of a loop": (
        f"{SLOT} scf.for %k = %c0 to %n step %c1 {{ TEMP(%m) CALL(%m, %slot) }} {READ}",
        PUT,
    ),
    "through a wrapper": (
        f"""{SLOT} scf.for %k = %c0 to %n step %c1 {{
              TEMP(%m) func.call @wrap(%m, %slot) : (!m, !slot) -> () }} {READ}""",
        PUT + "\nfunc.func private @wrap(%m: !m, %slot: !slot) { CALL(%m, %slot) return }",
    ),
    "a temporary of a wrapper": (
        f"{SLOT} call @wrap(%x, %slot) : (!t, !slot) -> () {READ}",
        PUT + "\nfunc.func private @wrap(%x: !t, %slot: !slot) { TEMP(%m) CALL(%m, %slot) return }",
    ),
    "from one slot to another": (
        f"""{SLOT} scf.for %k = %c0 to %n step %c1 {{
              %first = memref.alloca() : !slot TEMP(%m) memref.store %m, %first[] : !slot
              CALL(%first, %slot) }} {READ}""",
        """func.func private @move(%from: !slot, %to: !slot) {
             %m = memref.load %from[] : !slot memref.store %m, %to[] : !slot return }""",
    ),
    "a slot that the callee only reads": (
        f"{SLOT} TEMP(%m) memref.store %m, %slot[] : !slot OTHER(%other) %r = CALL(%slot)",
        """func.func private @get(%slot: !slot) -> f32 { CONSTANTS
             %m = memref.load %slot[] : !slot %r = memref.load %m[%c2] : !m return %r : f32 }""",
    ),
    "a slot that the callee returns": (
        f"TEMP(%m) %slot = CALL(%m) {READ}",
        """func.func private @box(%m: !m) -> !slot {
             %slot = memref.alloc() : !slot memref.store %m, %slot[] : !slot
             return %slot : !slot }""",
    ),
    "an address in a slot": (
        """%cell = memref.alloca() : memref<index> TEMP(%m) CALL(%m, %cell) OTHER(%other)
           %a = memref.load %cell[] : memref<index> PEEK(%r, %a)""",
        """func.func private @note(%m: !m, %cell: memref<index>) {
             ADDRESS(%a, %m) memref.store %a, %cell[] : memref<index> return }""",
    ),
    "a pointer behind a pointer": (
        f"""%one = arith.constant 1 : i64
            %cell = llvm.alloca %one x !llvm.ptr : (i64) -> !llvm.ptr
            TEMP(%m) CALL(%m, %cell) OTHER(%other)
            %p = llvm.load %cell : !llvm.ptr -> !llvm.ptr {THROUGH}""",
        f"""func.func private @note(%m: !m, %cell: !llvm.ptr) {{
              {POINTER} llvm.store %p, %cell : !llvm.ptr, !llvm.ptr return }}""",
    ),
    "a pointer that the callee returns": (
        f"TEMP(%m) %p = CALL(%m) OTHER(%other) {THROUGH}",
        f"func.func private @point(%m: !m) -> !llvm.ptr {{ {POINTER} return %p : !llvm.ptr }}",
    ),
}
HEAD = re.compile(r"func.func private (@\w+)\((.*?)\) (?:-> (\S+) )?\{")


def calling(way, body, functions):
    """The program, with each CALL spelled as a call of the first function."""
    name, parameters, result = HEAD.search(functions).groups()
    type_ = f"({re.sub(r'%[a-z]+: ', '', parameters)}) -> ({result or ''})"
    call = {
        "direct": rf"\1func.call {name}\2 : {type_}",
        "constant": rf"%f = func.constant {name} : {type_} \1func.call_indirect %f\2 : {type_}",
        "chosen": rf"""%f = func.constant {name} : {type_}
            %g = scf.execute_region -> ({type_}) {{ scf.yield %f : {type_} }}
            \1func.call_indirect %g\2 : {type_}""",
    }[way]
    return re.sub(r"(%\w+ = )?CALL(\(.*?\))", call, main(body, functions))


@pytest.mark.parametrize("arena", [False, True])
@pytest.mark.parametrize("way", ["constant", "chosen"])
@pytest.mark.parametrize("name", PROGRAMS)
def test_what_an_indirect_callee_stores_is_kept_and_then_freed(name, way, arena):
    program = calling(way, *PROGRAMS[name])
    assert support.execute(program, X, 3, True, arena=arena) == [15]
    assert not check_memory(support.bufferized(program, arena=arena)).problems


@pytest.mark.parametrize("way", ["constant", "chosen"])
def test_a_number_that_comes_out_of_a_slot_does_not_keep_the_slots_buffers(way):
    """An `i64` could be an address, if the callee had stored the slot in itself."""
    call = "func.call_indirect {}(%m, %slot) : (memref<i64>, memref<memref<i64>>) -> ()"
    program = f"""
    func.func private @put(%m: memref<i64>, %slot: memref<memref<i64>>) {{
      memref.store %m, %slot[] : memref<memref<i64>> return }}
    func.func @main(%x: i64) -> i64 {{
      %slot = memref.alloca() : memref<memref<i64>>
      %m = memref.alloc() : memref<i64>
      memref.store %x, %m[] : memref<i64>
      %constant = func.constant @put : (memref<i64>, memref<memref<i64>>) -> ()
      %yes = arith.constant true
      %chosen = arith.select %yes, %constant, %constant : (memref<i64>, memref<memref<i64>>) -> ()
      {call.format("%" + way)}
      %found = memref.load %slot[] : memref<memref<i64>>
      %r = memref.load %found[] : memref<i64>
      return %r : i64 }}"""
    assert support.execute(program, 7) == [7]


def test_plain_memory_that_could_hold_an_address_leaks_nothing_out_of_a_parallel_loop():
    type_ = "(!t) -> !t"
    body = f"""%other = arith.constant 0.0 : f32
        %new = scf.forall (%k) in (4) shared_outs(%out = %x) -> !t {{
          %f = func.constant @same : {type_}
          %t = func.call_indirect %f(%x) : {type_}
          %one = tensor.extract_slice %t[%k] [1] [1] : !t to tensor<1xi64>
          scf.forall.in_parallel {{
            tensor.parallel_insert_slice %one into %out[%k] [1] [1] : tensor<1xi64> into !t }} }}
        %number = arith.index_cast %n : index to i64
        %pointer = llvm.inttoptr %number : i64 to !llvm.ptr
        %i = tensor.extract %new[%c2] : !t
        %r = arith.sitofp %i : i64 to f32"""
    program = main(body, "func.func private @same(%t: !t) -> !t { return %t : !t }")
    program = program.replace("tensor<4xf32>", "tensor<4xi64>")
    assert support.execute(program, np.arange(4), 3, True) == [2]


def test_a_slot_is_not_taken_to_hold_itself():
    """It would then be among the temporaries that it holds, which a global seems to get."""
    program = """!m = memref<2xi32>
    !s = memref<!m>
    memref.global "private" @total : memref<i32> = dense<0>
    func.func private @put(%m: !m, %s: !s) { memref.store %m, %s[] : !s return }
    func.func private @fill(%again: i1, %x: i32) -> !s {
      %no = arith.constant false
      %s = scf.if %again -> !s {
        %inner = func.call @fill(%no, %x) : (i1, i32) -> !s
        scf.yield %inner : !s
      } else {
        %new = memref.alloc() : !s
        scf.yield %new : !s
      }
      %t = tensor.splat %x : tensor<2xi32>
      %m = bufferization.to_buffer %t : tensor<2xi32> to !m
      %put = func.constant @put : (!m, !s) -> ()
      func.call_indirect %put(%m, %s) : (!m, !s) -> ()
      %c0 = arith.constant 0 : index
      %found = memref.load %s[] : !s
      %y = memref.load %found[%c0] : !m
      %total = memref.get_global @total : memref<i32>
      %old = memref.atomic_rmw addi %y, %total[] : (i32, memref<i32>) -> i32
      return %s : !s }
    func.func @main(%again: i1, %x: i32) -> i32 {
      %s = call @fill(%again, %x) : (i1, i32) -> !s
      %total = memref.get_global @total : memref<i32>
      %r = memref.load %total[] : memref<i32>
      return %r : i32 }"""
    assert support.execute(program, True, 4) == [8]


def test_a_slot_for_an_address_is_not_taken_to_hold_itself():
    """As above, where the slot is plain memory in a function that turns numbers into pointers."""
    program = """!m = memref<2xi32>
    !s = memref<index>
    memref.global "private" @total : memref<i32> = dense<0>
    func.func private @put(%a: index, %s: !s) { memref.store %a, %s[] : !s return }
    func.func private @fill(%again: i1, %x: i32) -> !s {
      %no = arith.constant false
      %s = scf.if %again -> !s {
        %inner = func.call @fill(%no, %x) : (i1, i32) -> !s
        scf.yield %inner : !s
      } else {
        %new = memref.alloc() : !s
        scf.yield %new : !s
      }
      %t = tensor.splat %x : tensor<2xi32>
      %m = bufferization.to_buffer %t : tensor<2xi32> to !m
      %a = memref.extract_aligned_pointer_as_index %m : !m -> index
      %put = func.constant @put : (index, !s) -> ()
      func.call_indirect %put(%a, %s) : (index, !s) -> ()
      %found = memref.load %s[] : !s
      %i = arith.index_cast %found : index to i64
      %p = llvm.inttoptr %i : i64 to !llvm.ptr
      %y = llvm.load %p : !llvm.ptr -> i32
      %total = memref.get_global @total : memref<i32>
      %old = memref.atomic_rmw addi %y, %total[] : (i32, memref<i32>) -> i32
      return %s : !s }
    func.func @main(%again: i1, %x: i32) -> i32 {
      %s = call @fill(%again, %x) : (i1, i32) -> !s
      %total = memref.get_global @total : memref<i32>
      %r = memref.load %total[] : memref<i32>
      return %r : i32 }"""
    assert support.execute(program, True, 4) == [8]


def test_a_callees_guess_about_plain_memory_leaks_nothing_in_a_parallel_loop():
    """The reduced number could be an address that the indirect call has put into its result."""
    program = """!t = tensor<2xi64>
    func.func private @fill(%x: i64, %t: !t) -> !t {
      %r = linalg.fill ins(%x : i64) outs(%t : !t) -> !t
      return %r : !t }
    func.func private @relay(%x: i64, %t: !t) -> !t {
      %pointer = llvm.inttoptr %x : i64 to !llvm.ptr
      %number = llvm.ptrtoint %pointer : !llvm.ptr to i64
      %fill = func.constant @fill : (i64, !t) -> !t
      %r = func.call_indirect %fill(%number, %t) : (i64, !t) -> !t
      return %r : !t }
    func.func @main(%x: i64, %t: !t) -> i64 {
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c2 = arith.constant 2 : index
      %sum = scf.parallel (%i) = (%c0) to (%c2) step (%c1) init (%x) -> i64 {
        %r = func.call @relay(%x, %t) : (i64, !t) -> !t
        %y = tensor.extract %r[%i] : !t
        scf.reduce(%y : i64) {
        ^bb0(%a: i64, %b: i64):
          %c = arith.addi %a, %b : i64
          scf.reduce.return %c : i64 } }
      return %sum : i64 }"""
    assert support.execute(program, 5, np.zeros(2, np.int64)) == [15]


def function_named(module, name):
    return next(op for op in module.body if op.attributes["sym_name"].value == name)


def with_function(module, name, replacement):
    others = [op for op in module.body if op != function_named(module, name)]
    texts = [op.get_asm(use_local_scope=True) for op in others]
    return support.parse("\n".join([*texts, str(replacement)]))


@pytest.mark.parametrize("name", PROGRAMS)
def test_what_a_declaration_stores_is_kept_and_then_freed(name):
    """The callee has no body while we work, and gets it back for the run."""
    program = calling("direct", *PROGRAMS[name])
    callee = HEAD.search(program)[1][1:]
    whole = support.parse(program)
    definition = function_named(whole, callee)
    module = with_function(whole, callee, f"func.func private @{callee}{definition.type}")
    assert not bufferize.run(module).warnings
    assert support.execute_buffers(with_function(module, callee, definition), X, 3, True) == [15]


@pytest.mark.parametrize(
    "use", ["call @put(%m, %slot) : (!m, !slot) -> ()", '"my.put"(%m, %slot) : (!m, !slot) -> ()']
)
def test_a_guess_that_the_callers_memory_holds_a_buffer_does_not_leak_it(use):
    module = support.parse(
        spell(f"""func.func private @put(!m, !slot)
        func.func @f(%x: !t, %slot: !slot) -> f32 {{ CONSTANTS
          TEMP(%m) {use} {READ} return %r : f32 }}""")
    )
    assert not bufferize.run(module).warnings
    assert str(module).rindex("memref.load") < str(module).index("memref.dealloc %alloc :")


@pytest.mark.parametrize("way", ["direct", "constant", "chosen"])
def test_a_buffer_that_is_stored_in_a_global_is_kept_with_a_warning(way):
    body = f"TEMP(%m) CALL(%m) %slot = memref.get_global @kept : !slot {READ}"
    module = support.parse(calling(way, body, GLOBAL))
    [warning] = bufferize.run(module).warnings
    assert "never freed" in warning.text
    outcome = support.Executable(module).call("main", [X, 3, True])
    assert (outcome.errors, outcome.returned) == ([], [15])


@pytest.mark.parametrize("way", ["constant", "chosen"])
def test_what_an_indirect_callee_frees_is_not_freed_again(way):
    body = """OTHER(%other) %m = memref.alloc() : !m memref.store %other, %m[%c2] : !m
        %r = memref.load %m[%c2] : !m CALL(%m)"""
    assert support.execute(calling(way, body, RELEASE), X, 3, True) == [12]


def test_a_buffer_that_only_some_callees_free_is_left_with_a_warning():
    body = """%other = arith.constant 0.0 : f32 TEMP(%m) %r = memref.load %m[%c2] : !m
        %f = func.constant @release : (!m) -> () %g = func.constant @spare : (!m) -> ()
        %h = arith.select %yes, %f, %g : (!m) -> () func.call_indirect %h(%m) : (!m) -> ()"""
    module = support.parse(main(body, RELEASE + " func.func private @spare(%m: !m) { return }"))
    [warning] = bufferize.run(module).warnings
    assert "never freed" in warning.text
    assert support.execute_buffers(module, X, 3, True) == [9]


def test_functions_that_call_each_other_indirectly_are_followed_to_the_store():
    type_ = "(!m, index) -> ()"
    functions = f"""{GLOBAL}
        func.func private @down(%m: !m, %n: index) {{ CONSTANTS
          %more = arith.cmpi ugt, %n, %c0 : index
          %f = func.constant @down : {type_} %g = func.constant @last : {type_}
          %h = arith.select %more, %f, %g : {type_} %less = arith.subi %n, %c1 : index
          func.call_indirect %h(%m, %less) : {type_} return }}
        func.func private @last(%m: !m, %n: index) {{ call @keep(%m) : (!m) -> () return }}"""
    body = f"TEMP(%m) call @down(%m, %n) : {type_} %slot = memref.get_global @kept : !slot {READ}"
    outcome = support.Executable(support.bufferized(main(body, functions))).call("main", [X, 3, 1])
    assert (outcome.errors, outcome.returned) == ([], [15])


@pytest.mark.parametrize("arena", [False, True])
@pytest.mark.parametrize(
    "start",
    ["TASK(%done, %m)", "%done = call @start(%m, %sum) : (!m, memref<f32>) -> !async.token"],
)
def test_a_result_that_a_returned_task_reads_is_made_in_its_out_parameter(start, arena):
    program = main(
        """SUM() %t, %done = call @begin(%x, %sum) : (!t, memref<f32>) -> (!t, !async.token)
           OTHER(%other) async.await %done : !async.token TOTAL()""",
        f"""func.func private @start(%m: !m, %sum: memref<f32>) -> !async.token {{ CONSTANTS
              TASK(%done, %m) return %done : !async.token }}
            func.func @begin(%x: !t, %sum: memref<f32>) -> (!t, !async.token) {{ CONSTANTS
              TEMP(%m) {start} return %m_t, %done : !t, !async.token }}""",
    )
    module = support.parse(program)
    assert not bufferize.run(module, out_params=True, arena=arena).warnings
    assert not re.search("memref.alloc|memref.copy", str(function_named(module, "begin")))
    np.testing.assert_array_equal(support.execute_buffers(module, X, 3, True), [15])
