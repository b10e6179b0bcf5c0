"""A buffer lives as long as a pointer, a token or memory that holds it is in use, and no longer."""

import re

import numpy as np
import pytest
import support

import bufferize
from bufferize.check.static import check_memory
from bufferize.models import Launch, Start, Wait
from bufferize.opt import run_pipeline

X = np.array([1, 2, 3, 4], np.float32)
TYPES = """
!t = tensor<4xf32>
!m = memref<4xf32>
!slot = memref<memref<4xf32>>
!descriptor = !llvm.struct<(ptr, ptr, i64, array<1 x i64>, array<1 x i64>)>
"""
CONSTANTS = """
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c4 = arith.constant 4 : index
  %zero = arith.constant 0.0 : f32
"""
SHORTHANDS = {
    # A temporary with the squares of %x. Its element 2 is 9.
    r"TEMP\((%\w+)\)": r"""\1_t = arith.mulf %x, %x : !t
        \1 = bufferization.to_buffer \1_t read_only : !t to !m""",
    # Another temporary, which would take over memory that was given up too early. It gives 6.
    r"OTHER\((%\w+)\)": r"""\1_t = arith.addf %x, %x : !t
        \1 = tensor.extract \1_t[%c2] : !t""",
    r"ADDRESS\((%\w+), (%\w+)\)": r"\1 = memref.extract_aligned_pointer_as_index \2 : !m -> index",
    r"PEEK\((%\w+), (%\w+)\)": r"""\1_i = arith.index_cast \2 : index to i64
        \1_p = llvm.inttoptr \1_i : i64 to !llvm.ptr
        \1_q = llvm.getelementptr \1_p[2] : (!llvm.ptr) -> !llvm.ptr, f32
        \1 = llvm.load \1_q : !llvm.ptr -> f32""",
    # Adds element 2 of a buffer to %sum, once its task runs.
    r"TASK\((%\w+), (%\w+)(?:, (%\w+))?\)": r"""\1 = async.execute [\3] {
        \1_x = memref.load \2[%c2] : !m
        \1_old = memref.load %sum[] : memref<f32>
        \1_new = arith.addf \1_old, \1_x : f32
        memref.store \1_new, %sum[] : memref<f32>
        async.yield
        }""",
    r"SUM\(\)": "%sum = memref.alloca() : memref<f32>\nmemref.store %zero, %sum[] : memref<f32>",
    r"TOTAL\(\)": "%r = memref.load %sum[] : memref<f32>",
}


def spell(text):
    text = text.replace("CONSTANTS", CONSTANTS)
    for shorthand, meaning in SHORTHANDS.items():
        text = re.sub(shorthand, meaning, text)
    return TYPES + text.replace("execute []", "execute")


def main(body, functions=""):
    """It returns %r + %other."""
    return spell(f"""{functions}
    func.func @main(%x: !t, %n: index, %yes: i1) -> f32 {{ CONSTANTS
      {body}
      %total = arith.addf %r, %other : f32
      return %total : f32
    }}""")


ADDRESS_OF = """func.func private @address_of(%m: !m) -> index {
    ADDRESS(%a, %m)
    return %a : index }"""
SPAWN = """func.func private @spawn(%x: !t, %sum: memref<f32>) -> !async.token { CONSTANTS
    TEMP(%m) TASK(%done, %m)
    return %done : !async.token }"""

BEGIN = """func.func @begin(%x: !t, %sum: memref<f32>) -> (!m, !async.token) { CONSTANTS
    TEMP(%m) TASK(%done, %m)
    return %m, %done : !m, !async.token }"""
HALVES = """%c16 = arith.constant 16 : index
    %bytes = memref.alloc() : memref<32xi8>
    %low = memref.view %bytes[%c0][] : memref<32xi8> to !m
    %high = memref.view %bytes[%c16][] : memref<32xi8> to !m"""

# With %n = 3 and %yes, each gives this much beside the 6 of OTHER.
PROGRAMS = {
    "address": (9, main("TEMP(%m) ADDRESS(%a, %m) OTHER(%other) PEEK(%r, %a)")),
    "address from a callee": (
        9,
        main(
            "TEMP(%m) %a = call @address_of(%m) : (!m) -> index OTHER(%other) PEEK(%r, %a)",
            ADDRESS_OF,
        ),
    ),
    "address through a recursion": (
        9,
        main(
            "TEMP(%m) ADDRESS(%a, %m) %b = call @pass(%a, %n) : (index, index) -> index OTHER(%other) PEEK(%r, %b)",
            """func.func private @pass(%a: index, %n: index) -> index { CONSTANTS
              %stop = arith.cmpi eq, %n, %c0 : index
              %b = scf.if %stop -> index { scf.yield %a : index } else {
                %less = arith.subi %n, %c1 : index
                %deeper = func.call @pass(%a, %less) : (index, index) -> index
                scf.yield %deeper : index }
              return %b : index }""",
        ),
    ),
    "address of a temporary of a recursion": (
        9,
        main(
            "%a = call @make(%x, %n) : (!t, index) -> index OTHER(%other) PEEK(%r, %a)",
            """func.func private @make(%x: !t, %n: index) -> index { CONSTANTS
              %stop = arith.cmpi eq, %n, %c0 : index
              %b = scf.if %stop -> index { TEMP(%m) ADDRESS(%a, %m) scf.yield %a : index } else {
                %less = arith.subi %n, %c1 : index
                %deeper = func.call @make(%x, %less) : (!t, index) -> index
                scf.yield %deeper : index }
              return %b : index }""",
        ),
    ),
    "address in a slot that a recursion only passes on": (
        9,
        spell("""func.func private @double(%t: tensor<i32>, %slot: memref<index>, %n: index) -> tensor<i32> { CONSTANTS
              %stop = arith.cmpi eq, %n, %c0 : index
              %u = scf.if %stop -> tensor<i32> { scf.yield %t : tensor<i32> } else {
                %less = arith.subi %n, %c1 : index
                %twice = arith.addi %t, %t : tensor<i32>
                %deeper = func.call @double(%twice, %slot, %less) : (tensor<i32>, memref<index>, index) -> tensor<i32>
                scf.yield %deeper : tensor<i32> }
              return %u : tensor<i32> }
            func.func @main(%x: !t, %n: index, %yes: i1) -> tensor<i32> { CONSTANTS
              TEMP(%m) ADDRESS(%a, %m)
              %slot = memref.alloc() : memref<index>
              memref.store %a, %slot[] : memref<index>
              OTHER(%other)
              %b = memref.load %slot[] : memref<index>
              PEEK(%r, %b)
              %sum = arith.addf %r, %other : f32
              %whole = arith.fptosi %sum : f32 to i32
              %t = tensor.from_elements %whole : tensor<i32>
              %u = call @double(%t, %slot, %c0) : (tensor<i32>, memref<index>, index) -> tensor<i32>
              return %u : tensor<i32> }"""),
    ),
    "task of a callee that chooses between its own buffer and a constant": (
        9,
        main(
            """%later = call @pick(%x, %yes) : (!t, i1) -> !async.value<f32>
            OTHER(%other)
            %r = async.await %later : !async.value<f32>""",
            """func.func private @pick(%x: !t, %yes: i1) -> !async.value<f32> { CONSTANTS
              %ones = arith.constant dense<1.0> : !t
              %done, %later = async.execute -> !async.value<f32> {
                %t = scf.if %yes -> !t {
                  %squares = arith.mulf %x, %x : !t
                  scf.yield %squares : !t } else { scf.yield %ones : !t }
                %e = tensor.extract %t[%c2] : !t
                async.yield %e : f32 }
              return %later : !async.value<f32> }""",
        ),
    ),
    "task that reads a tensor over the stack of a callee": (
        9,
        main(
            """%later = call @peek(%x) : (!t) -> !async.value<f32>
            OTHER(%other)
            %r = async.await %later : !async.value<f32>""",
            """func.func private @peek(%x: !t) -> !async.value<f32> { CONSTANTS
              %stack = memref.alloca() : !m
              TEMP(%m)
              memref.copy %m, %stack : !m to !m
              %t = bufferization.to_tensor %stack restrict : !m to !t
              %done, %later = async.execute -> !async.value<f32> {
                %e = tensor.extract %t[%c2] : !t
                async.yield %e : f32 }
              return %later : !async.value<f32> }""",
        ),
    ),
    "memref of a tensor over the stack of a callee": (
        9,
        main(
            "%m = call @lend(%x) : (!t) -> !m OTHER(%other) %r = memref.load %m[%c2] : !m",
            """func.func private @lend(%x: !t) -> !m { CONSTANTS
              %stack = memref.alloca() : !m
              TEMP(%m)
              memref.copy %m, %stack : !m to !m
              %t = bufferization.to_tensor %stack restrict : !m to !t
              %lent = bufferization.to_buffer %t read_only : !t to !m
              return %lent : !m }""",
        ),
    ),
    "number from a call by pointer out of a parallel loop": (
        9,
        main(
            """%out = memref.alloca() : memref<2xi32>
            scf.forall (%i) in (2) {
              TEMP(%m) ADDRESS(%a, %m)
              %number = arith.index_cast %a : index to i64
              %pointer = llvm.inttoptr %number : i64 to !llvm.ptr
              %found = llvm.call @third(%pointer) : (!llvm.ptr) -> i32
              memref.store %found, %out[%i] : memref<2xi32> }
            OTHER(%other)
            %whole = memref.load %out[%c1] : memref<2xi32>
            %r = arith.sitofp %whole : i32 to f32""",
            """llvm.func @third(%p: !llvm.ptr) -> i32 {
              %q = llvm.getelementptr %p[2] : (!llvm.ptr) -> !llvm.ptr, f32
              %e = llvm.load %q : !llvm.ptr -> f32
              %i = llvm.fptosi %e : f32 to i32
              llvm.return %i : i32 }""",
        ),
    ),
    "value of a task out of a recursion": (
        9,
        main(
            """%later = call @make(%x, %n) : (!t, index) -> !async.value<!m>
            OTHER(%other)
            %m = async.await %later : !async.value<!m>
            %r = memref.load %m[%c2] : !m""",
            """func.func private @make(%x: !t, %n: index) -> !async.value<!m> { CONSTANTS
              %stop = arith.cmpi eq, %n, %c0 : index
              %later = scf.if %stop -> !async.value<!m> {
                %done, %value = async.execute -> !async.value<!m> { TEMP(%m) async.yield %m : !m }
                scf.yield %value : !async.value<!m> } else {
                %less = arith.subi %n, %c1 : index
                %deeper = func.call @make(%x, %less) : (!t, index) -> !async.value<!m>
                scf.yield %deeper : !async.value<!m> }
              return %later : !async.value<!m> }""",
        ),
    ),
    "address out of a branch": (
        9,
        main("""%a = scf.if %yes -> index { TEMP(%m) ADDRESS(%b, %m) scf.yield %b : index }
                else { scf.yield %c0 : index }
                OTHER(%other) PEEK(%r, %a)"""),
    ),
    "address round a loop": (
        27,
        main("""TEMP(%first) ADDRESS(%a, %first)
                %last, %r = scf.for %i = %c0 to %n step %c1 iter_args(%p = %a, %s = %zero) -> (index, f32) {
                  TEMP(%m) ADDRESS(%b, %m) PEEK(%v, %p)
                  %more = arith.addf %s, %v : f32
                  scf.yield %b, %more : index, f32 }
                OTHER(%other)"""),
    ),
    "address of what a loop carries": (
        24,
        main("""%t, %a = scf.for %i = %c0 to %n step %c1 iter_args(%now = %x, %p = %c0) -> (!t, index) {
                  %next = arith.addf %now, %now : !t
                  %m = bufferization.to_buffer %next read_only : !t to !m
                  ADDRESS(%b, %m)
                  scf.yield %next, %b : !t, index }
                OTHER(%other) PEEK(%r, %a)"""),
    ),
    "address across blocks": (
        9,
        main("""cf.cond_br %yes, ^make, ^join(%c0 : index)
                ^make: TEMP(%m) ADDRESS(%b, %m) cf.br ^join(%b : index)
                ^join(%a: index): OTHER(%other) cf.br ^read
                ^read: PEEK(%r, %a)"""),
    ),
    "address in a table": (
        9,
        main("""%table = memref.alloc() : memref<4xindex>
                %twin = memref.alloc() : memref<4xindex>
                TEMP(%m) ADDRESS(%a, %m)
                linalg.fill ins(%a : index) outs(%table : memref<4xindex>)
                memref.copy %table, %twin : memref<4xindex> to memref<4xindex>
                %b = memref.load %twin[%c1] : memref<4xindex>
                OTHER(%other) PEEK(%r, %b)"""),
    ),
    "descriptor in a cell": (
        9,
        main("""TEMP(%m)
                %d = builtin.unrealized_conversion_cast %m : !m to !descriptor
                %one = llvm.mlir.constant(1 : i64) : i64
                %cell = llvm.alloca %one x !descriptor : (i64) -> !llvm.ptr
                llvm.store %d, %cell : !descriptor, !llvm.ptr
                OTHER(%other)
                %again = llvm.load %cell : !llvm.ptr -> !descriptor
                %back = builtin.unrealized_conversion_cast %again : !descriptor to !m
                %r = memref.load %back[%c2] : !m"""),
    ),
    "slot": (
        9,
        main("""%slot = memref.alloca() : !slot
                TEMP(%m) memref.store %m, %slot[] : !slot
                OTHER(%other)
                %again = memref.load %slot[] : !slot
                %r = memref.load %again[%c2] : !m"""),
    ),
    "slot filled in a loop": (
        9,
        main("""%slot = memref.alloc() : !slot
                scf.for %i = %c0 to %n step %c1 { TEMP(%m) memref.store %m, %slot[] : !slot }
                OTHER(%other)
                %again = memref.load %slot[] : !slot
                %r = memref.load %again[%c2] : !m"""),
    ),
    "slot filled by a callee": (
        9,
        main(
            """%slot = memref.alloca() : !slot
               scf.for %i = %c0 to %n step %c1 { func.call @fill(%x, %slot) : (!t, !slot) -> () }
               OTHER(%other)
               %again = call @take(%slot) : (!slot) -> !m
               %r = memref.load %again[%c2] : !m""",
            """func.func private @fill(%x: !t, %slot: !slot) {
                 TEMP(%m) memref.store %m, %slot[] : !slot
                 return }
               func.func private @take(%slot: !slot) -> !m {
                 %m = memref.load %slot[] : !slot
                 return %m : !m }""",
        ),
    ),
    "slot emptied by the program": (
        9,
        main(
            """%slot = memref.alloca() : !slot
               call @fill(%x, %slot) : (!t, !slot) -> ()
               OTHER(%other)
               %again = memref.load %slot[] : !slot
               %r = memref.load %again[%c2] : !m
               call @empty(%slot) : (!slot) -> ()""",
            """func.func private @fill(%x: !t, %slot: !slot) {
                 %m = memref.alloc() : !m
                 %squares = arith.mulf %x, %x : !t
                 bufferization.materialize_in_destination %squares in writable %m : (!t, !m) -> ()
                 memref.store %m, %slot[] : !slot
                 return }
               func.func private @empty(%slot: !slot) {
                 %m = memref.load %slot[] : !slot
                 memref.dealloc %m : !m
                 return }""",
        ),
    ),
    "low bits of an address": (
        0,
        main("""TEMP(%m) ADDRESS(%a, %m) OTHER(%other)
                %bits = arith.remui %a, %c4 : index
                %whole = arith.index_cast %bits : index to i32
                %r = arith.sitofp %whole : i32 to f32"""),
    ),
    "view with an offset": (
        9,
        main("""%c16 = arith.constant 16 : index
                TEMP(%m)
                %chosen = scf.if %yes -> !m {
                  %bytes = memref.alloc() : memref<32xi8>
                  %view = memref.view %bytes[%c16][] : memref<32xi8> to !m
                  memref.copy %m, %view : !m to !m
                  %either = arith.select %yes, %view, %m : !m
                  scf.yield %either : !m
                } else { scf.yield %m : !m }
                OTHER(%other)
                %r = memref.load %chosen[%c2] : !m"""),
    ),
    "view with an offset from a callee, round a loop": (
        9,
        main(
            """TEMP(%m)
               %last = scf.for %i = %c0 to %n step %c1 iter_args(%old = %m) -> !m {
                 %bytes = memref.alloc() : memref<32xi8>
                 %new = func.call @half(%bytes) : (memref<32xi8>) -> !m
                 memref.copy %old, %new : !m to !m
                 %either = arith.select %yes, %new, %old : !m
                 scf.yield %either : !m }
               OTHER(%other)
               %r = memref.load %last[%c2] : !m""",
            """func.func private @half(%bytes: memref<32xi8>) -> !m {
                 %c16 = arith.constant 16 : index
                 %view = memref.view %bytes[%c16][] : memref<32xi8> to !m
                 return %view : !m }""",
        ),
    ),
    "two views with offsets, round a loop of a callee": (
        9,
        main(
            """TEMP(%m)
               %high = call @high(%m, %n) : (!m, index) -> !m
               OTHER(%other)
               %r = memref.load %high[%c2] : !m""",
            f"""func.func private @high(%m: !m, %n: index) -> !m {{ CONSTANTS
                 %both:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %m, %b = %m) -> (!m, !m) {{
                   {HALVES}
                   memref.copy %b, %high : !m to !m
                   scf.yield %low, %high : !m, !m }}
                 return %both#1 : !m }}""",
        ),
    ),
    "two views with offsets, from a branch of a callee": (
        9,
        main(
            """TEMP(%m)
               %high = call @high(%m, %yes) : (!m, i1) -> !m
               OTHER(%other)
               %r = memref.load %high[%c2] : !m""",
            f"""func.func private @high(%m: !m, %yes: i1) -> !m {{ CONSTANTS
                 %both:2 = scf.if %yes -> (!m, !m) {{
                   {HALVES}
                   memref.copy %m, %high : !m to !m
                   scf.yield %low, %high : !m, !m
                 }} else {{ scf.yield %m, %m : !m, !m }}
                 return %both#1 : !m }}""",
        ),
    ),
    "a view with an offset beside its buffer, from a callee": (
        9,
        main(
            """TEMP(%m)
               %chosen = scf.if %yes -> !m {
                 %high, %low = func.call @halves() : () -> (!m, !m)
                 memref.copy %m, %low : !m to !m
                 %either = arith.select %yes, %low, %m : !m
                 scf.yield %either : !m
               } else { scf.yield %m : !m }
               OTHER(%other)
               %r = memref.load %chosen[%c2] : !m""",
            f"""func.func private @halves() -> (!m, !m) {{ CONSTANTS
                 {HALVES}
                 return %high, %low : !m, !m }}""",
        ),
    ),
    "task on the result of a public function": (
        9,
        main(
            """SUM() %m, %done = call @begin(%x, %sum) : (!t, memref<f32>) -> (!m, !async.token)
               OTHER(%other) async.await %done : !async.token TOTAL()""",
            BEGIN,
        ),
    ),
    "task that yields from a loop with a temporary": (
        9,
        main("""TEMP(%m)
            %done, %later = async.execute -> !async.value<!m> {
              %own = memref.alloc() : !m
              %last:3 = scf.for %i = %c0 to %n step %c1 iter_args(%t = %own, %a = %m, %b = %m)
                  -> (!m, !m, !m) {
                memref.copy %a, %t : !m to !m
                scf.yield %t, %b, %a : !m, !m, !m }
              async.yield %last#2 : !m }
            OTHER(%other)
            %found = async.await %later : !async.value<!m>
            %r = memref.load %found[%c2] : !m"""),
    ),
    "task": (
        9,
        main(
            "SUM() TEMP(%m) TASK(%done, %m) OTHER(%other) async.await %done : !async.token TOTAL()"
        ),
    ),
    "tasks in a chain": (
        18,
        main("""SUM() TEMP(%a) TASK(%first, %a) TEMP(%b) TASK(%second, %b, %first)
                OTHER(%other) async.await %second : !async.token TOTAL()"""),
    ),
    "tasks round a loop": (
        36,
        main("""SUM() TEMP(%a) TASK(%first, %a)
                %last = scf.for %i = %c0 to %n step %c1 iter_args(%before = %first) -> !async.token {
                  TEMP(%m) TASK(%done, %m, %before) scf.yield %done : !async.token }
                OTHER(%other) async.await %last : !async.token TOTAL()"""),
    ),
    "tasks in a group": (
        27,
        main("""SUM() %group = async.create_group %n : !async.group
                scf.for %i = %c0 to %n step %c1 {
                  TEMP(%m) TASK(%done, %m)
                  %rank = async.add_to_group %done, %group : !async.token }
                OTHER(%other) async.await_all %group TOTAL()"""),
    ),
    "task awaited on both paths": (
        9,
        main("""SUM() TEMP(%m) TASK(%done, %m) OTHER(%other)
                scf.if %yes { async.await %done : !async.token } else { async.await %done : !async.token }
                TOTAL()"""),
    ),
    "task of a callee": (
        9,
        main(
            """SUM() %done = call @spawn(%x, %sum) : (!t, memref<f32>) -> !async.token
               OTHER(%other) call @finish(%done) : (!async.token) -> () TOTAL()""",
            SPAWN
            + """func.func private @finish(%done: !async.token) {
                 async.await %done : !async.token
                 return }""",
        ),
    ),
    "task that yields its buffer": (
        9,
        main("""%done, %later = async.execute -> !async.value<!m> { TEMP(%m) async.yield %m : !m }
                OTHER(%other)
                %again = async.await %later : !async.value<!m>
                %r = memref.load %again[%c2] : !m"""),
    ),
    "tasks in a loop that yield their buffers": (
        9,
        main("""%ran, %first = async.execute -> !async.value<!m> { TEMP(%a) async.yield %a : !m }
                %last = scf.for %i = %c0 to %n step %c1 iter_args(%old = %first) -> !async.value<!m> {
                  %done, %new = async.execute -> !async.value<!m> { TEMP(%m) async.yield %m : !m }
                  %unused = async.await %old : !async.value<!m>
                  scf.yield %new : !async.value<!m> }
                OTHER(%other)
                %again = async.await %last : !async.value<!m>
                %r = memref.load %again[%c2] : !m"""),
    ),
    "task that passes on the payload of another": (
        9,
        main("""%ran, %first = async.execute -> !async.value<!m> { TEMP(%a) async.yield %a : !m }
                %done, %second = async.execute (%first as %m: !async.value<!m>) -> !async.value<!m> {
                  async.yield %m : !m }
                %again = async.await %second : !async.value<!m>
                OTHER(%other)
                %r = memref.load %again[%c2] : !m"""),
    ),
    "callee that updates a tensor, and then waits for the task that reads it": (
        9,
        main(
            """%t = arith.mulf %x, %x : !t
                %done, %later = async.execute -> !async.value<f32> {
                  %v = tensor.extract %t[%c2] : !t
                  async.yield %v : f32 }
                %u, %r = call @clear(%t, %later) : (!t, !async.value<f32>) -> (!t, f32)
                OTHER(%other)""",
            """func.func private @clear(%t: !t, %later: !async.value<f32>) -> (!t, f32) { CONSTANTS
                  %u = tensor.insert %zero into %t[%c2] : !t
                  %v = async.await %later : !async.value<f32>
                  return %u, %v : !t, f32 }""",
        ),
    ),
    "integer through two loads": (
        3,
        main(
            """%numbers = memref.alloc() : memref<i64>
                %three = arith.index_cast %n : index to i64
                memref.store %three, %numbers[] : memref<i64>
                %slot = memref.alloc() : memref<memref<i64>>
                memref.store %numbers, %slot[] : memref<memref<i64>>
                %number = call @read(%slot) : (memref<memref<i64>>) -> i64
                %out = memref.get_global @out : memref<i64>
                memref.store %number, %out[] : memref<i64>
                OTHER(%other) %r = arith.sitofp %number : i64 to f32""",
            """memref.global "private" @out : memref<i64> = dense<0>
                func.func private @read(%slot: memref<memref<i64>>) -> i64 {
                  %numbers = memref.load %slot[] : memref<memref<i64>>
                  %number = memref.load %numbers[] : memref<i64>
                  return %number : i64 }""",
        ),
    ),
    "task that nothing waits for": (
        0,
        main(
            "SUM() scf.if %yes { TEMP(%m) TASK(%done, %m) } OTHER(%other) %r = arith.mulf %zero, %zero : f32"
        ),
    ),
    "llvm.func with blocks": (
        3,
        main(
            """OTHER(%other) %v = tensor.extract %x[%c2] : !t
               %r = llvm.call @pick(%v, %yes) : (f32, i1) -> f32""",
            """llvm.func @pick(%v: f32, %yes: i1) -> f32 { CONSTANTS
                 %t = tensor.from_elements %zero, %v : tensor<2xf32>
                 llvm.cond_br %yes, ^read, ^skip
               ^read:
                 %r = tensor.extract %t[%c1] : tensor<2xf32>
                 llvm.return %r : f32
               ^skip:
                 llvm.return %zero : f32 }""",
        ),
    ),
}


@pytest.mark.parametrize("arena", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_held_buffer_keeps_its_value_and_is_freed(name, arena):
    expected, program = PROGRAMS[name]
    assert support.execute(program, X, 3, True, arena=arena) == [expected + 6]
    assert not check_memory(support.bufferized(program, arena=arena)).problems


def test_a_pass_on_one_function_does_not_trust_the_callees_that_it_cannot_see():
    module = support.parse(PROGRAMS["address from a callee"][1])
    passes = "ownership-based-buffer-deallocation, func.func(optimize-allocation-liveness)"
    run_pipeline(module, f"one-shot-bufferize{{bufferize-function-boundaries}}, {passes}")
    assert support.execute_buffers(module, X, 3, True) == [15]


@pytest.mark.parametrize("use", ["", "%new = tensor.insert %zero into %t[%c2] : !t"])
def test_the_result_of_an_indirect_call_stays_as_it_is_for_the_task_beside_it(use):
    type_ = "(!t, memref<f32>) -> (!t, !async.token)"
    program = main(
        f"""SUM() %begin = func.constant @begin : {type_}
            %t, %done = func.call_indirect %begin(%x, %sum) : {type_}
            {use}
            %other = tensor.extract {"%new" if use else "%t"}[%c1] : !t
            async.await %done : !async.token TOTAL()""",
        """func.func private @begin(%x: !t, %sum: memref<f32>) -> (!t, !async.token) { CONSTANTS
             TEMP(%m) TASK(%done, %m)
             return %m_t, %done : !t, !async.token }""",
    )
    assert support.execute(program, X, 3, True) == [9 + 4]


@pytest.mark.parametrize("yes", [False, True])
def test_a_returned_global_keeps_no_buffer_that_it_only_meets(yes):
    program = spell(f"""memref.global "private" constant @twos : !m = dense<2.0>
        func.func @main(%x: !t, %yes: i1) -> (!m, f32) {{ CONSTANTS
          %both:2 = scf.if %yes -> (!m, !m) {{
            %global = memref.get_global @twos : !m
            scf.yield %global, %global : !m, !m
          }} else {{
            %global = memref.get_global @twos : !m
            {HALVES}
            memref.copy %global, %high : !m to !m
            scf.yield %global, %high : !m, !m }}
          %r = memref.load %both#1[%c2] : !m
          return %both#0, %r : !m, f32 }}""")
    twos, two = support.execute(program, X, yes)
    assert [*twos, two] == [2] * 5


@pytest.mark.parametrize("visibility", ["", "private"])
def test_a_view_with_an_offset_is_returned_though_a_later_result_owns_it(visibility):
    program = spell(f"""func.func private @halves(%m: !m, %yes: i1) -> (!m, !m) {{ CONSTANTS
          {HALVES}
          memref.copy %m, %high : !m to !m
          return %high, %low : !m, !m }}
        func.func private @swapped(%m: !m, %yes: i1) -> (!m, !m) {{
          %both:2 = call @halves(%m, %yes) : (!m, i1) -> (!m, !m)
          return %both#1, %both#0 : !m, !m }}
        func.func private @twice(%m: !m, %yes: i1) -> (!m, !m) {{
          %new = memref.alloc() : !m
          memref.copy %m, %new : !m to !m
          cf.br ^end(%new, %new : !m, !m)
        ^end(%owner: !m, %other: !m):
          return %other, %owner : !m, !m }}
        func.func {visibility} @first(%m: !m, %yes: i1) -> (!m, !m) {{ CONSTANTS
          {HALVES}
          memref.copy %m, %high : !m to !m
          %fresh:2 = call @twice(%high, %yes) : (!m, i1) -> (!m, !m)
          %parts:2 = call @swapped(%m, %yes) : (!m, i1) -> (!m, !m)
          memref.copy %m, %parts#0 : !m to !m
          return %fresh#0, %parts#0 : !m, !m }}
        func.func @main(%m: !m, %yes: i1) -> (!m, !m) {{
          %r:2 = call @first(%m, %yes) : (!m, i1) -> (!m, !m)
          return %r#0, %r#1 : !m, !m }}""")
    np.testing.assert_array_equal(support.execute(program, X, True), [X, X])


def test_a_list_of_deferred_frees_grows():
    assert support.execute(PROGRAMS["tasks round a loop"][1], X, 37, True) == [38 * 9 + 6]


def test_a_list_is_emptied_in_each_trip_of_an_outer_loop():
    inner = """%group = async.create_group %c2 : !async.group
        scf.for %i = %c0 to %c2 step %c1 {
          TEMP(%m) TASK(%done, %m) %rank = async.add_to_group %done, %group : !async.token }
        async.await_all %group"""
    program = main(f"SUM() scf.for %step = %c0 to %n step %c1 {{ {inner} }} OTHER(%other) TOTAL()")
    few, many = (support.measure(support.bufferized(program), X, n, True) for n in (1, 20))
    assert many.returned == [40 * 9 + 6]
    assert many.peak_bytes == few.peak_bytes


def test_a_result_that_was_found_in_a_slot_is_the_callers_own():
    program = spell("""func.func @main(%x: !t) -> !m {
        %slot = memref.alloca() : !slot
        TEMP(%m) memref.store %m, %slot[] : !slot
        %again = memref.load %slot[] : !slot
        return %again : !m }""")
    np.testing.assert_array_equal(support.execute(program, X, args="update")[0], X * X)


def test_a_buffer_that_a_caller_out_of_sight_can_reach_is_not_freed():
    module = support.parse(
        spell("func.func @f(%x: !t) -> index { TEMP(%m) ADDRESS(%a, %m) return %a : index }")
    )
    [warning] = bufferize.run(module).warnings
    assert "never freed" in warning.text
    assert support.count(module, "memref.dealloc") == 0


def test_a_manual_deallocation_is_left_to_the_program():
    program = spell("""func.func private @take_over(!m)
        func.func @f(%yes: i1, %other: !m) {
          %m = memref.alloc() {bufferization.manual_deallocation} : !m
          %either = arith.select %yes, %m, %other : !m
          call @take_over(%either) : (!m) -> ()
          return }""")
    for arena in (False, True):
        module = support.bufferized(program, arena=arena)
        assert (support.count(module, "memref.alloc"), support.count(module, "memref.dealloc")) == (
            1,
            0,
        )


# What cannot run here is judged by the order of its ops.

USERS_OPS = {
    "link.send": Start(),
    "link.finish": Wait(),
    "link.post": Start(on="mail"),
    "link.flush": Wait(on="mail"),
    "link.put": Start(on=-1),
    "link.test": Wait(on=0),
    "link.launch": Launch(),
}
DMA = "memref.dma_start {}[%c0], %near[%c0], %c4, %tag[{}] : !m, memref<4xf32, 1>, memref<2xi32>"
DMA_WAIT = "memref.dma_wait %tag[{}], %c4 : memref<2xi32>"
LAUNCH = "gpu.launch {} blocks(%bx, %by, %bz) in (%gx = %c1, %gy = %c1, %gz = %c1) threads(%tx, %ty, %tz) in (%sx = %c1, %sy = %c1, %sz = %c1)"
END = 'cf.assert %yes, "end"'

# Each has the ops that matter, in the order in which they must stand. `end` comes after the body.
ORDERS = {
    "dma": (
        f"TEMP(%m) {DMA.format('%m', '%c0')} {DMA_WAIT.format('%c0')}",
        "dma_start dma_wait dealloc end",
    ),
    "dma, one after the other": (
        f"TEMP(%a) {DMA.format('%a', '%c0')} {DMA_WAIT.format('%c0')} {END}",
        "dma_start dma_wait dealloc end end",
    ),
    "dma, two at a time": (
        f"""TEMP(%a) TEMP(%b) {DMA.format("%a", "%c0")} {DMA.format("%b", "%c1")}
            {DMA_WAIT.format("%c1")} {END} {DMA_WAIT.format("%c0")}""",
        "dma_start dma_start dma_wait dealloc end dma_wait dealloc end",
    ),
    "dma in a branch": (
        f"scf.if %yes {{ TEMP(%m) {DMA.format('%m', '%c0')} }} scf.if %yes {{ {DMA_WAIT.format('%c0')} }}",
        "dma_start dma_wait dealloc end",
    ),
    "affine dma": (
        """TEMP(%m) affine.dma_start %m[0], %near[0], %tag[1], %c4 : !m, memref<4xf32, 1>, memref<2xi32>
           affine.dma_wait %tag[1], %c4 : memref<2xi32>""",
        "dma_start dma_wait dealloc end",
    ),
    "gpu stream": (
        """TEMP(%m) %stream = gpu.wait async
           %sent = gpu.memcpy async [%stream] %out, %m : !m, !m
           %set = gpu.memset async [%sent] %out, %zero : !m, f32
           gpu.wait [%set]""",
        "wait memcpy memset wait dealloc end",
    ),
    "gpu copy that is synchronous": ("TEMP(%m) gpu.memcpy %out, %m : !m, !m", "memcpy dealloc end"),
    "gpu token that is dropped": (
        "TEMP(%m) %sent = gpu.memcpy async %out, %m : !m, !m",
        "memcpy end wait dealloc",
    ),
    "gpu launch": (
        f"TEMP(%m) %ran = {LAUNCH.format('async')} {{ memref.copy %m, %out : !m to !m gpu.terminator }} gpu.wait [%ran]",
        "launch wait dealloc end",
    ),
    "temporary in a launch": (
        f"{LAUNCH.format('')} {{ TEMP(%m) memref.copy %m, %out : !m to !m gpu.terminator }}",
        "launch dealloc end",
    ),
    "nvgpu copy": (
        """TEMP(%m) %copied = nvgpu.device_async_copy %m[%c0], %shared[%c0], 4 : !m to memref<4xf32, 3>
           %group = nvgpu.device_async_create_group %copied
           nvgpu.device_async_wait %group""",
        "device_async_copy device_async_wait dealloc end",
    ),
    "omp task": (
        "TEMP(%m) omp.task { memref.copy %m, %out : !m to !m omp.terminator } omp.taskwait",
        "task taskwait dealloc end",
    ),
    "omp tasks in a loop": (
        """TEMP(%m) scf.for %i = %c0 to %c4 step %c1 { omp.task { memref.copy %m, %out : !m to !m omp.terminator } }
           omp.taskwait""",
        "task taskwait dealloc end",
    ),
    "omp task up to the end of a parallel region": (
        f"""omp.parallel {{ TEMP(%m) omp.task {{ memref.copy %m, %out : !m to !m omp.terminator }}
            {END} omp.terminator }}""",
        "task end taskwait dealloc end",
    ),
    "user's token": (
        """TEMP(%m) %ticket = "link.send"(%m) : (!m) -> i32
           "link.finish"(%ticket) : (i32) -> ()""",
        "send finish dealloc end",
    ),
    "user's token, on a tensor": (
        """%t = arith.mulf %x, %x : !t
           %ticket = "link.send"(%t) : (!t) -> !link.ticket
           "link.finish"(%ticket) : (!link.ticket) -> ()""",
        "send finish dealloc end",
    ),
    "user's queue": (
        'TEMP(%m) "link.post"(%m) : (!m) -> () "link.flush"() : () -> ()',
        "post flush dealloc end",
    ),
    "user's tag": (
        'TEMP(%m) "link.put"(%m, %tag) : (!m, memref<2xi32>) -> () "link.test"(%tag) : (memref<2xi32>) -> ()',
        "put test dealloc end",
    ),
    "user's launch": (
        'TEMP(%m) "link.launch"() ({ memref.copy %m, %out : !m to !m "link.stop"() : () -> () }) : () -> ()',
        "launch dealloc end",
    ),
    "no model": ('TEMP(%m) "odd.send"(%m) : (!m) -> ()', "send end dealloc"),
    "no model, and a ticket that leaves a branch": (
        """%ticket = scf.if %yes -> i64 { TEMP(%m) %sent = "odd.send"(%m) : (!m) -> i64 scf.yield %sent : i64 }
           else { %none = arith.constant 0 : i64 scf.yield %none : i64 }
           "odd.finish"(%ticket) : (i64) -> ()""",
        "send finish end dealloc",
    ),
    "address from C": (
        "TEMP(%m) %a = func.call @locate(%m) : (!m) -> index PEEK(%v, %a)",
        "load dealloc end",
    ),
    "pointer that is given to C": (
        "TEMP(%m) ADDRESS(%a, %m) func.call @external(%a) : (index) -> ()",
        "end dealloc",
    ),
}


@pytest.mark.parametrize("name", ORDERS)
def test_a_buffer_is_freed_right_behind_the_wait(name):
    body, expected = ORDERS[name]
    program = spell(f"""func.func private @external(index)
        func.func private @locate(!m) -> index
        func.func @f(%x: !t, %out: !m, %near: memref<4xf32, 1>, %shared: memref<4xf32, 3>,
                     %tag: memref<2xi32>, %yes: i1) {{ CONSTANTS {body} {END} return }}""")
    module = support.bufferized(program, models=USERS_OPS, allow_unknown_ops=True)
    words = {"dealloc", *expected.split()}
    found = re.findall(r'(?<=[a-z]\.)\w+|(?<=")end(?=")', str(module))
    assert " ".join(word for word in found if word in words) == expected


def test_a_transfer_that_a_callee_starts_lasts_until_the_callers_wait():
    arguments = "%near: memref<4xf32, 1>, %tag: memref<2xi32>"
    program = spell(f"""func.func private @start(%m: !m, {arguments}) {{ CONSTANTS {DMA.format("%m", "%c0")} return }}
        func.func @f(%x: !t, {arguments}) {{ CONSTANTS TEMP(%m)
          call @start(%m, %near, %tag) : (!m, memref<4xf32, 1>, memref<2xi32>) -> ()
          {DMA_WAIT.format("%c0")} return }}""")
    assert re.findall("call|dma_wait|dealloc", str(support.bufferized(program))) == [
        "call",
        "dma_wait",
        "dealloc",
    ]


def test_a_task_whose_token_is_returned_is_followed_by_one_that_frees():
    program = spell("""func.func @f(%x: !t, %sum: memref<f32>, %go: !async.token) -> !async.token { CONSTANTS
        TEMP(%m) TASK(%done, %m, %go) return %done : !async.token }""")
    freeing = r"async.execute \[%token\] \{\s+memref.dealloc %alloc"
    assert re.search(freeing, text := str(support.bufferized(program)))
    assert "await" not in text


def test_a_returned_gpu_token_is_waited_for_and_replaced():
    program = spell("""func.func @f(%x: !t, %out: !m) -> !gpu.async.token {
        TEMP(%m) %sent = gpu.memcpy async %out, %m : !m, !m
        return %sent : !gpu.async.token }""")
    found = re.findall(r"memcpy|wait \[|wait async|dealloc", str(support.bufferized(program)))
    assert found == ["memcpy", "wait [", "dealloc", "wait async"]


def test_the_memory_that_an_op_without_a_model_saw_is_not_used_again():
    program = spell("""func.func @f(%x: !t, %yes: i1) -> f32 { CONSTANTS
        scf.if %yes { TEMP(%m) "odd.send"(%m) : (!m) -> () }
        OTHER(%other) return %other : f32 }""")
    assert "memref<32xi8> {bufferize.arena}" in str(support.bufferized(program, arena=True))


READS_A_FINISHED_FUTURE = """
!future = !async.value<memref<f32>>
func.func private @make(%x: f32) -> !future {
  %done, %future = async.execute -> !future {
    %m = memref.alloc() : memref<f32>
    memref.store %x, %m[] : memref<f32>
    async.yield %m : memref<f32>
  }
  return %future : !future
}
func.func private @start(%x: f32) -> !async.value<f32> {
  %future = call @make(%x) : (f32) -> !future
  %early = async.await %future : !future
  %done, %late = async.execute TAKE
    %y = memref.load %m[] : memref<f32>
    async.yield %y : f32
  }
  return %late : !async.value<f32>
}
func.func @main(%x: f32) -> f32 {
  %late = call @start(%x) : (f32) -> !async.value<f32>
  %y = async.await %late : !async.value<f32>
  return %y : f32
}"""


@pytest.mark.parametrize(
    "take",
    [
        "(%future as %m: !future) -> !async.value<f32> {",
        "-> !async.value<f32> { %m = async.await %future : !future",
    ],
)
def test_a_task_keeps_the_payload_of_a_future_that_is_already_awaited(take):
    assert support.execute(READS_A_FINISHED_FUTURE.replace("TAKE", take), 7.0) == [7.0]
