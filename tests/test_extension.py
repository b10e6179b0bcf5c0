"""A user's hooks and ops get all that the built-in ones get, through the public API alone."""

import re
from math import prod
from pathlib import Path

import numpy as np
import pytest
import support
from command import bufferize as command
from generator import trial
from generator.program import Program, Recipe
from support import CONFLICT

import bufferize
from bufferize import BufferizeError, Hooks
from bufferize.check import check, check_result
from bufferize.models import (
    DECLINE,
    INDEX,
    Allocating,
    Allocation,
    Branching,
    Call,
    Copy,
    DestinationStyle,
    Free,
    Function,
    Hoisting,
    Integer,
    Launch,
    Loop,
    MemRef,
    Reader,
    Return,
    Scalar,
    Strided,
    Tensor,
    TensorLike,
    segments,
)
from bufferize.opt import Options, UsageError, run_pass, run_pipeline

ROOT = Path(__file__).parent.parent
OPTIONS = [
    {},
    {"args": "update"},
    {"args": "donate", "out_params": True},
    {"arena": True},
    {"arena_bound": 64, "out_params": True},
]


class Pooled(Allocation):
    def free(self, builder, buffer):
        whole = builder.metadata(buffer).result if buffer.type.layout else buffer
        builder.op("pool.dealloc", [whole])


def take(builder, type_, sizes):
    attrs = {
        "operandSegmentSizes": segments(len(sizes), 0),
        "alignment": Integer(builder.alignment),
    }
    return builder.value("pool.alloc", sizes, type_, attrs)


POOL = {"pool.alloc": Pooled(), "pool.dealloc": Free(), "pool.copy": Copy()}
HOOKS = Hooks(allocate=take, copy=lambda builder, *pair: builder.op("pool.copy", pair))


def bufferized(program, **options):
    module = support.parse(program)
    return module, bufferize.run(module, **options)


def renamed(module, old, new):
    text = module if isinstance(module, str) else module.operation.get_asm(enable_debug_info=True)
    return support.parse(text.replace(f'"{old}.', f'"{new}.'))


def generic(program):
    return support.parse(program).operation.get_asm(print_generic_op_form=True)


CALLS = """
!t = tensor<8xf32>
func.func private @fresh(%t: !t) -> !t {
  %r = arith.addf %t, %t : !t
  return %r : !t
}
func.func private @same(%t: !t, %x: f32) -> !t {
  %i = arith.constant 2 : index
  %r = tensor.insert %x into %t[%i] : !t
  return %r : !t
}
func.func @descend(%t: !t, %n: i2) -> !t {
  %zero = arith.constant 0 : i2
  %one = arith.constant 1 : i2
  %done = arith.cmpi eq, %n, %zero : i2
  %r = scf.if %done -> !t {
    scf.yield %t : !t
  } else {
    %m = arith.subi %n, %one : i2
    %u = func.call @fresh(%t) : (!t) -> !t
    %v = func.call @descend(%u, %m) : (!t, i2) -> !t
    scf.yield %v : !t
  }
  return %r : !t
}
func.func @main(%t: !t, %x: f32) -> (!t, !t, !t) {
  %n = arith.constant 3 : i2
  %a = call @fresh(%t) : (!t) -> !t
  %b = call @same(%a, %x) : (!t, f32) -> !t
  %c = call @descend(%b, %n) : (!t, i2) -> !t
  return %a, %c, %t : !t, !t, !t
}""".replace("i2", "i32")
DYNAMIC = """
!t = tensor<?xf32>
func.func @main(%t: !t, %c: i1) -> (!t, !t, index) {
  %zero = arith.constant 0 : index
  %a = arith.addf %t, %t : !t
  %n = tensor.dim %a, %zero : !t
  %b = tensor.concat dim(0) %a, %t : (!t, !t) -> !t
  %r = arith.select %c, %a, %t : !t
  return %r, %b, %n : !t, !t, index
}"""
INDIRECT = """
!t = tensor<8xf32>
func.func private @twice(%t: !t) -> !t {
  %r = arith.addf %t, %t : !t
  return %r : !t
}
func.func @main(%t: !t) -> !t {
  %f = constant @twice : (!t) -> !t
  %a = call_indirect %f(%t) : (!t) -> !t
  %b = call_indirect %f(%a) : (!t) -> !t
  return %b : !t
}"""
PROGRAMS = {"calls": CALLS, "dynamic": DYNAMIC, "indirect": INDIRECT}
PROGRAMS |= {path.stem: path.read_text() for path in sorted(ROOT.glob("examples/*.mlir"))}


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_twin_of_memref_alloc_gives_the_same_program(name, options):
    plain, expected = bufferized(PROGRAMS[name], **options)
    pooled, report = bufferized(PROGRAMS[name], **options, hooks=HOOKS, models=POOL)
    assert not re.search(r"memref\.(alloc|dealloc|copy)\b", str(pooled))
    assert report.stats == expected.stats
    assert str(renamed(pooled, "pool", "memref")) == str(plain)


@pytest.mark.parametrize("name", ["heat2d", "rnn", "mlp"])
def test_an_allocation_moves_with_the_handle_that_the_hook_made_for_it(name):
    def allocate(builder, type_, sizes):
        handle = builder.value("pool.handle", [], Scalar("i7"))
        return builder.value("pool.alloc", [handle, *sizes], type_)

    models = POOL | {"pool.handle": Reader(pure=True)}
    _, report = bufferized(PROGRAMS[name], hooks=Hooks(allocate=allocate), models=models)
    assert report.stats == bufferized(PROGRAMS[name])[1].stats


class InPool(trial.Options):
    def apply(self, module):
        pooled, _ = bufferized(module, args=self.args, **self.more, hooks=HOOKS, models=POOL)
        return renamed(pooled, "pool", "memref")


def by_column(tensor):
    if len(tensor.shape) < 2 or not all(tensor.shape):
        return None
    return Strided(tuple(prod(tensor.shape[:k]) for k in range(len(tensor.shape))), 0)


class ByColumn(trial.Options):
    def apply(self, module):
        def dense(tensor, space, function):
            return MemRef(tensor.shape, tensor.element, None, space)

        hooks = Hooks(layout=by_column, argument_type=dense)
        return bufferized(module, args=self.args, **self.more, hooks=hooks)[0]


@pytest.mark.parametrize("way", [InPool, ByColumn])
def test_generated_programs_run_right_under_hooks(way):
    for seed in range(10):
        trial.verify(Program(Recipe.from_seed(seed)), way("preserve", {"out_params": seed % 2}))


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("leading", [0, 1])
def test_functions_and_calls_of_the_user_give_the_same_program(leading, options):
    text = generic(CALLS).replace('"func.', '"flow.').replace("callee =", "target =")
    models = {"flow.func": Function(call="flow.wrap"), "flow.return": Return()}
    models |= {"flow.call": Call(leading, "target"), "flow.wrap": Call(attribute="target")}
    if leading:
        call = r'( *%\d+ = "flow.call"\()(.*) : \('
        text = re.sub(call, r'%qQ = "flow.queue"() : () -> i7\n\1%qQ, \2 : (i7, ', text)
        text = "".join(f"%q{k // 2}{part}" for k, part in enumerate(text.split("%qQ"), -1))[4:]
    module, _ = bufferized(text, models=models, **options)
    text = re.sub(r'.*"flow.queue".*\n', "", str(module))
    text = re.sub(r'("flow.call"\()%\d+, (.*)\(i7, ', r"\1\2(", text)
    result = renamed(text.replace("target =", "callee =").replace(".wrap", ".call"), "flow", "func")
    plain, _ = bufferized(CALLS, **options)
    assert str(result) == str(plain)


def test_a_hook_can_make_a_buffer_for_a_tensor_outside_the_rewrite():
    def copy(builder, source, target):
        staged = builder.empty(Tensor(source.shape, source.memref.element))
        builder.op("memref.copy", [source, staged])
        return builder.op("memref.copy", [staged, target])

    program = "func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> { return %x : tensor<4xf32> }"
    x = np.float32(range(4))
    for options in ({}, {"out_params": True, "out_shapes": [(4,)]}):
        [result] = support.execute(program, x, hooks=Hooks(copy=copy), **options)
        assert result.tolist() == x.tolist()


def test_the_passes_on_buffers_use_the_hooks_too():
    program = """
    func.func private @id(%m: memref<4xf32>) -> memref<4xf32> { return %m : memref<4xf32> }
    func.func @main(%m: memref<4xf32>) -> memref<4xf32> {
      %r = call @id(%m) : (memref<4xf32>) -> memref<4xf32>
      return %r : memref<4xf32>
    }"""
    for first in ("", "buffer-results-to-out-params,"):
        module = support.parse(program)
        run_pipeline(
            module, first + "ownership-based-buffer-deallocation", hooks=HOOKS, models=POOL
        )
        assert (support.count(module, "pool.alloc"), support.count(module, "pool.copy")) == (1, 1)
        [result] = support.execute_buffers(renamed(module, "pool", "memref"), np.float32(range(4)))
        assert result.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(("made", "hooks"), [("pool", None), ("memref", HOOKS)])
def test_a_clone_is_of_the_kind_of_the_buffer_that_it_meets(made, hooks):
    module = support.parse(f"""
    func.func @main(%c: i1, %given: memref<4xf32>) -> memref<4xf32> {{
      %r = scf.if %c -> memref<4xf32> {{
        %m = "{made}.alloc"() {{operandSegmentSizes = array<i32: 0, 0>}} : () -> memref<4xf32>
        scf.yield %m : memref<4xf32>
      }} else {{
        scf.yield %given : memref<4xf32>
      }}
      return %r : memref<4xf32>
    }}""")
    run_pass(module, "ownership-based-buffer-deallocation", hooks=hooks, models=POOL)
    assert support.count(module, f"{made}.alloc") == 2


def test_a_guarantee_covers_the_clone_of_a_result():
    program = """
    func.func @main(%t: tensor<4xf32>) -> tensor<4xf32> attributes {bufferize.no_copies} {
      return %t : tensor<4xf32>
    }"""
    with pytest.raises(BufferizeError, match="must not copy"):
        bufferized(program)


def test_a_file_gives_hooks_to_both_commands(tmp_path):
    path = tmp_path / "hooks.py"
    path.write_text("from bufferize import Hooks\nHOOKS = Hooks(alignment=256)")
    assert b"alignment = 256" in command("--models", str(path), "--check", stdin=CONFLICT).stdout
    module = support.parse(CONFLICT)
    run_pass(module, "one-shot-bufferize", models=path)
    assert "alignment = 256" in str(module)
    with pytest.raises(BufferizeError, match="`alignment` is given twice"):
        bufferized(CONFLICT, models=path, hooks=Hooks(alignment=8))


def test_an_arena_keeps_the_alignment_of_the_hooks():
    _, report = bufferized(CALLS, arena=True, hooks=Hooks(alignment=256))
    arena = next(x for x in report.entries if x.name == "main").arenas[0]
    assert arena.alignment == 256 and {x.offset % 256 for x in arena.buffers} == {0}


@pytest.mark.parametrize(
    ("hooks", "text"),
    [
        (Hooks(allocate=take), "give its op an Allocation model"),
        (Hooks(allocate=lambda b, t, s: b.value("memref.alloca", s, t)), "on the stack"),
        (Hooks(allocate=lambda *_: None), "4:8: error: the hook `allocate` returned None"),
        (Hooks(copy=lambda *_: 1 / 0), "the hook `copy` raised ZeroDivisionError"),
        (Hooks(memory_space=lambda tensor: 1), r"an attribute such as Integer\(1\)"),
        (Hooks(layout=lambda tensor: Strided((1, 1), 0)), "one stride for each dimension"),
    ],
)
def test_a_wrong_hook_is_refused(hooks, text):
    module = support.parse(CONFLICT)
    with pytest.raises(BufferizeError, match=text):
        bufferize.run(module, hooks=hooks)
    assert str(module) == str(support.parse(CONFLICT))


def test_nothing_is_dropped_in_silence():
    module = support.parse(CONFLICT)
    with pytest.raises(ValueError, match="`function_boundaries` is a setting and no hook"):
        run_pass(module, "one-shot-bufferize", hooks=Options(function_boundaries=True))
    with pytest.raises(UsageError, match="'buffer-alignment' cannot be used with the hook"):
        run_pass(module, "one-shot-bufferize", hooks=Hooks(alignment=8), buffer_alignment=16)
    with pytest.raises(ValueError, match="power of two"):
        Hooks(alignment=48)


def test_a_failed_pipeline_leaves_the_module_as_it_was():
    module = support.parse(CONFLICT)
    hooks = Hooks(copy=lambda builder, source, target: builder.op("memref.copy", [source]))
    with pytest.raises(BufferizeError, match=r"'memref\.copy' op"):
        run_pipeline(module, "canonicalize, one-shot-bufferize", hooks=hooks)
    assert str(module) == str(support.parse(CONFLICT))


TWO_SIZES = """
func.func @main(%x: f32, %i: index) -> f32 {
  %small = tensor.splat %x : tensor<4xf32>
  %large = tensor.splat %x : tensor<400xf32>
  %a = tensor.extract %small[%i] : tensor<4xf32>
  %b = tensor.extract %large[%i] : tensor<400xf32>
  %sum = arith.addf %a, %b : f32
  return %sum : f32
}"""
SMALL_ONES_APART = Hooks(memory_space=lambda tensor: Integer(1) if tensor.shape == (4,) else None)


def test_the_memory_space_hook_can_decline_one_tensor():
    hooks = Hooks(memory_space=lambda tensor: DECLINE if tensor.shape == (400,) else None)
    with pytest.raises(BufferizeError, match=r"4:12: .* memory space of tensor<400xf32>"):
        bufferized(TWO_SIZES, hooks=hooks)
    assert check(support.parse(CONFLICT), hooks=hooks).ok


def test_each_memory_space_has_its_limit():
    _, report = bufferized(TWO_SIZES, hooks=SMALL_ONES_APART, arena_limit={0: 1600, 1: 16, 7: 0})
    assert [arena.bytes for arena in report.entries[0].arenas] == [1600, 16]
    assert "memory space 7 has a limit but no arena" in report.remarks()
    with pytest.raises(BufferizeError, match="in memory space 1 takes 16 bytes"):
        bufferized(TWO_SIZES, hooks=SMALL_ONES_APART, arena_limit={"*": 1600, 1: 15})
    assert command("--arena-limit=8", "--arena-limit=0=2K", stdin=TWO_SIZES).returncode == 0
    assert command("--arena-limit=2K", "--arena-limit=0=8", stdin=TWO_SIZES).returncode == 1


def test_a_layout_reaches_every_buffer_and_costs_no_copy():
    program = """
    !t = tensor<2x3xf32, "columns">
    func.func private @corner(%t: !t) -> f32 {
      %i = arith.constant 1 : index
      %x = tensor.extract %t[%i, %i] : !t
      return %x : f32
    }
    func.func @main(%x: f32, %y: f32, %n: index) -> (f32, f32) {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %full = tensor.splat %x : !t
      %r = scf.for %i = %zero to %n step %one iter_args(%t = %full) -> !t {
        %next = tensor.insert %y into %t[%i, %i] : !t
        scf.yield %next : !t
      }
      %a = call @corner(%r) : (!t) -> f32
      %b = call @corner(%full) : (!t) -> f32
      return %a, %b : f32, f32
    }"""
    hooks = Hooks(layout=lambda tensor: Strided((1, 2), 0) if tensor.encoding else None)
    module, report = bufferized(program, hooks=hooks, disable="all")
    assert [copy.cause for copy in report.copies] == ["conflict"]
    assert "memref<2x3xf32>" not in str(module) and report.stats.peak_bytes.value == 48
    assert support.execute_buffers(module, np.float32(1), np.float32(2), 2) == [2, 1]


def test_a_model_resolves_its_own_conflict():
    class Clear(DestinationStyle):
        def resolve_conflict(self, op, use, old, builder):
            return builder.fill(op.operands[0], builder.empty(op.result.type))

    program = CONFLICT.replace(
        "tensor.insert %x into %t[%i] : tensor<4xf32>",
        '"my.set"(%x, %t, %i) : (f32, tensor<4xf32>, index) -> tensor<4xf32>',
    )
    models = {"my.set": Clear(becomes="memref.store")}
    on_tensors = support.parse(program)
    run_pass(on_tensors, "test-tensor-copy-insertion", models=models)
    for source in (program, on_tensors):
        module, report = bufferized(source, models=models)
        new, old = support.execute_buffers(module, np.float32(range(4)), np.float32(9))
        assert (new.tolist(), old, report.copies) == ([9] * 4, 1, ())


@pytest.mark.parametrize("way", [Hoisting.LOOP, Hoisting.BLOCK, True, False])
def test_an_allocation_is_hoisted_in_the_ways_that_it_allows(way):
    module = support.parse("""
    func.func @main(%c: i1, %n: index, %given: memref<4xf32>) {
      scf.for %i = %n to %n step %n {
        %m = "pool.alloc"() {in_loop} : () -> memref<4xf32>
      }
      %r = scf.if %c -> memref<4xf32> {
        %m = "pool.alloc"() {in_branch} : () -> memref<4xf32>
        scf.yield %m : memref<4xf32>
      } else {
        scf.yield %given : memref<4xf32>
      }
      return
    }""")
    models = {"pool.alloc": type("Limited", (Allocation,), {"hoistable": way})()}
    run_pipeline(module, "buffer-hoisting, buffer-loop-hoisting", models=models)
    place = str(module).index
    assert (place("in_loop") < place("scf.for")) == (way in (Hoisting.LOOP, True))
    assert (place("in_branch") < place("scf.if")) == (way in (Hoisting.BLOCK, True))


TABLES = TensorLike(
    {"!kv.table": "!kv.storage"}.get,
    lambda builder, type_: builder.value("kv.alloc", [], type_),
    lambda builder, *pair: builder.op("kv.copy", pair),
    lambda builder, buffer: builder.op("kv.dealloc", [buffer]),
)
KV = {"kv.put": DestinationStyle(), "kv.count": Reader(), "kv.invert": Allocating()}


def on_memrefs(module):
    """A table is one number, which no op changes."""
    text = re.sub(r'.*"kv.put".*', "", str(module)).replace("!kv.storage", "memref<f32>")
    twins = {"invert": "copy", "count": "load", "address": "extract_aligned_pointer_as_index"}
    for name, twin in twins.items():
        text = text.replace(f'"kv.{name}', f'"kv.{twin}')
    return renamed(text, "kv", "memref")


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_buffers_of_a_tensor_like_type_are_made_copied_and_freed(options):
    program = """
    func.func private @grow(%t: !kv.table) -> !kv.table {
      %r = "kv.invert"(%t) : (!kv.table) -> !kv.table
      return %r : !kv.table
    }
    func.func @main(%t: !kv.table, %n: index) -> (f32, f32) {
      %new = scf.for %i = %n to %n step %n iter_args(%x = %t) -> !kv.table {
        %y = "kv.put"(%x) : (!kv.table) -> !kv.table
        scf.yield %y : !kv.table
      }
      %other = call @grow(%new) : (!kv.table) -> !kv.table
      %a = "kv.count"(%other) : (!kv.table) -> f32
      %b = "kv.count"(%t) : (!kv.table) -> f32
      return %a, %b : f32, f32
    }"""
    module, _ = bufferized(program, hooks=Hooks(tensor_like=TABLES), models=KV, **options)
    assert [support.count(module, f"kv.{x}") for x in ("alloc", "copy", "dealloc")] == [2, 1, 2]
    if "arena" not in str(options):
        results = support.execute_buffers(on_memrefs(module), np.float32(5), 1)
        assert results == [5, 5]


def test_buffers_of_a_tensor_like_type_are_told_apart_by_address():
    program = """
    !t = !kv.table
    func.func @main(%t: !t, %n: index) -> (!t, f32) {
      %zero = arith.constant 0 : index
      %one = arith.constant 1 : index
      %first = "kv.invert"(%t) : (!t) -> !t
      %last = scf.for %i = %zero to %n step %one iter_args(%x = %t) -> !t {
        %y = "kv.invert"(%x) : (!t) -> !t
        scf.yield %y : !t
      }
      %c = arith.cmpi eq, %n, %one : index
      %either = scf.if %c -> !t { scf.yield %first : !t } else { scf.yield %last : !t }
      %count = "kv.count"(%first) : (!t) -> f32
      return %either, %count : !t, f32
    }"""
    with pytest.raises(BufferizeError, match="give its TensorLike an `address`"):
        bufferized(program, hooks=Hooks(tensor_like=TABLES), models=KV)
    like = TABLES._replace(address=lambda builder, x: builder.value("kv.address", [x], INDEX))
    module, _ = bufferized(program, hooks=Hooks(tensor_like=like), models=KV)
    for trips in range(3):
        assert support.execute_buffers(on_memrefs(module), np.float32(5), trips) == [5, 5]


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_launch_takes_and_gives_tensors(options):
    program = """
    !t = tensor<4xf32>
    func.func @main(%t: !t, %x: f32) -> (!t, !t) {
      %i = arith.constant 1 : index
      %a = arith.addf %t, %t : !t
      %r = "my.launch"(%a) ({
      ^bb0(%in: !t):
        %u = tensor.insert %x into %in[%i] : !t
        "my.end"(%u) : (!t) -> ()
      }) : (!t) -> !t
      return %r, %a : !t, !t
    }"""
    module, _ = bufferized(program, models={"my.launch": Launch()}, **options)

    def run_once(text):
        given, arg = re.search(r'"my.launch"\((\S+)\) \(\{\s*\^bb0\((\S+):', text).groups()
        text = re.sub(r'"my.launch".*\s*\^bb0.*', '"scf.execute_region"() ({', text)
        text = re.sub(r"\}\) : \(.*?\) ->", "}) : () ->", text).replace(arg, given)
        return support.parse(text.replace("my.end", "scf.yield"))

    result = check_result(
        run_once(program), run_once(str(module)), args=options.get("args", "preserve")
    )
    assert result.ok, str(result)


def test_segment_sizes_follow_operands_and_results():
    program = """
    !t = tensor<4xf32>
    func.func @main(%n: index, %t: !t, %x: f32) -> (!t, !t, index) {
      %a, %b = "my.loop"(%n, %t, %t) ({
      ^bb0(%i: index, %kept: !t, %old: !t):
        %same = tensor.insert %x into %kept[%i] : !t
        %new = "my.map"(%n, %old) {operandSegmentSizes = array<i32: 1, 1, 0>,
            resultSegmentSizes = array<i32: 1>} : (index, !t) -> !t
        "my.next"(%same, %new) {operandSegmentSizes = array<i32: 0, 2>} : (!t, !t) -> ()
      }) {operandSegmentSizes = array<i32: 1, 2>, resultSegmentSizes = array<i32: 0, 2>}
          : (index, !t, !t) -> (!t, !t)
      %c, %k = "my.scope"() ({
        "my.next"(%a, %n) {operandSegmentSizes = array<i32: 1, 1>} : (!t, index) -> ()
      }) {resultSegmentSizes = array<i32: 1, 1>} : () -> (!t, index)
      return %c, %b, %k : !t, !t, index
    }"""
    models = {"my.loop": Loop(), "my.map": Allocating(), "my.scope": Branching()}
    for options in OPTIONS:
        module, _ = bufferized(program, models=models, **options)
        sizes = {}
        for op in bufferize.hosts.mlir.tree.walk(module.operation):
            for kind, values in (("operand", op.operands), ("result", op.results)):
                if op.name.startswith("my.") and f"{kind}SegmentSizes" in op.attributes:
                    sizes[op.name, kind] = list(op.attributes[f"{kind}SegmentSizes"])
                    assert sum(sizes[op.name, kind]) == len(values)
        assert sizes["my.map", "operand"] == [1, 1, 1] and sizes["my.scope", "result"] == [0, 1]
        assert sizes["my.loop", "operand"][0] == 1 and sizes["my.loop", "result"][0] == 0
