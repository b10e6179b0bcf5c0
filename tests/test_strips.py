"""`minimize_memory` and `memory_limit`: the peak falls, and every result keeps its bits."""

import cProfile
import json
import re
import subprocess
import sys

import numpy as np
import pytest
import support
from command import bufferize as command
from generator.builder import families_named
from generator.program import Program, Recipe
from generator.trial import SAVING_OPTIONS, verify
from networks import Net, spell, typed

import bufferize
from bufferize import BufferizeError
from bufferize.check import check_result
from bufferize.hosts.mlir.jit.signature import signatures
from bufferize.models import DestinationStyle


def run(text, inputs, **options):
    """The results, the measured peak, the report and the module."""
    module = support.parse(text)
    signature = signatures(module)["main"]
    report = bufferize.run(module, **options)
    outcome = support.measure(module, *inputs)
    support.assert_preserved(signature, inputs, outcome, options.get("args", "preserve"))
    arenas = sum(arena.bytes for entry in report.entries for arena in entry.arenas)
    return outcome.results(signature), arenas or outcome.peak_bytes, report, module


def saved(text, inputs, saving=None, **options):
    """Asserts equal bits. Returns how many times lower the peak is, the report and the module."""
    expected, whole, _, _ = run(text, inputs, **options)
    results, peak, report, module = run(
        text, inputs, **options, **saving or {"minimize_memory": True}
    )
    for result, wanted in zip(results, expected, strict=True):
        assert np.isfinite(wanted).all()
        assert result.tobytes() == wanted.tobytes()
    return whole / peak, report, module


def mlp(rows=64):
    net = Net((rows, 16))
    return net, net.text(net.mlp(net.inputs[0], 256))


def transformer(layers=2):
    net = Net((96, 32))
    x, mask = net.inputs[0], net.causal_mask(net.inputs[0])
    for _ in range(layers):
        x = net.attention(x, 4, mask)
        x = net.map("arith.addf", net.mlp(x, 128), x)
    return net, net.text(x)


def convolutions(batch=1):
    net = Net((batch, 2, 61, 24))
    x = net.conv(net.inputs[0], 8)
    x = net.map("arith.addf", net.conv(net.conv(x, 8), 8), x)
    return net, net.text(net.conv(net.conv(x, 8, stride=2), 2, stride=2))


@pytest.mark.parametrize("arena", [False, True])
@pytest.mark.parametrize(("build", "gain"), [(mlp, 8), (transformer, 5), (convolutions, 4)])
def test_the_peak_falls_and_the_bits_stay(build, gain, arena):
    net, text = build()
    ratio, report, module = saved(text, net.examples(), arena=arena)
    assert ratio >= gain
    assert report.savings.added_work <= 0.1
    assert bool(support.count(module, "memref.alloc")) != arena
    for name in ("linalg.matmul", "linalg.batch_matmul", "linalg.conv_2d_nchw_fchw"):
        assert support.count(module, name) == support.count(text, name)


def test_without_the_options_nothing_is_tiled_or_imported():
    assert not support.count(support.bufferized(mlp()[1], arena=True), "scf.for")
    code = "import sys, bufferize.api; sys.exit('bufferize.passes.strips' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_convolutions_repeat_no_arithmetic():
    _, text = convolutions()
    savings = bufferize.run(support.parse(text), minimize_memory=True).savings
    assert "line buffers" in savings.changes[0].text
    assert savings.added_work < 0.005


def test_a_last_strip_may_be_short():
    net, text = mlp(rows=67)
    ratio, _, module = saved(text, net.examples(), arena=True)
    assert ratio >= 6
    assert not support.count(module, "memref.alloc")


@pytest.mark.parametrize("kept", ["a", "b", ""])
def test_a_sum_keeps_the_order_of_its_terms(kept):
    net = Net((48, 8))
    text = net.text(net.sum(net.dense(net.inputs[0], 200), kept))
    assert saved(text, net.examples())[0] > 4


def test_an_inner_reduction_is_not_cut():
    """Only the columns would pass through to the product, and they are summed within each row."""
    net = Net((2, 8))
    text = net.text(net.sum(net.dense(net.inputs[0], 4096), ""))
    assert saved(text, net.examples())[0] > 1.9


@pytest.mark.parametrize("rows", [0, 1, 37, 64])
def test_bounded_dynamic_rows(rows):
    net, text = mlp(rows=None)
    ratio, _, module = saved(text, net.examples(rows), max_shapes={"arg0": (64, 16)})
    assert ratio >= 6
    assert not support.count(module, "memref.alloc")


def test_a_broadcast_along_a_dynamic_axis_keeps_its_size():
    net = Net((None, 8))
    x = net.inputs[0]
    column, out = net.sum(x, "a"), net.empty((None, None), x)
    text = f"linalg.broadcast ins({typed(column)}) outs({typed(out)}) dimensions = [1]"
    scores = net.map("math.tanh", net.op(text, out[1]))
    text = net.text(net.matmul(scores, x))
    assert saved(text, net.examples(37), max_shapes={"arg0": (128, 8)})[0] >= 4


def test_a_bounded_dynamic_batch_passes_through_padding():
    net, text = convolutions(batch=None)
    ratio, _, _ = saved(text, net.examples(3), max_shapes={"arg0": (4, 2, 61, 24)})
    assert ratio >= 4


def test_inside_a_callee_that_a_loop_calls():
    layer = Net((64, 16), name="layer")
    callee = layer.text(layer.mlp(layer.inputs[0], 256))
    net = Net(*(shape for _, shape in layer.arguments))
    x, types = net.inputs[0], typed(*net.inputs).partition(" : ")[2]
    net.lines += ["%c1 = arith.constant 1 : index", "%c3 = arith.constant 3 : index"]
    loop = net.op(
        f"scf.for %i = %c0 to %c3 step %c1 iter_args(%x = %arg0) -> {spell(x)} {{"
        f" %y = func.call @layer(%x, %arg1, %arg2) : ({types}) -> {spell(x)}"
        f" scf.yield %y : {spell(x)} }}",
        x[1],
    )
    assert saved(callee + net.text(loop), net.examples(), arena=True)[0] >= 4


def test_a_callee_that_is_called_twice_does_not_stop_other_cuts():
    layer = Net((64, 16), name="layer")
    callee = layer.text(layer.mlp(layer.inputs[0], 256))
    net = Net(*(shape for _, shape in layer.arguments))
    x, types = net.inputs[0], typed(*net.inputs).partition(" : ")[2]
    for _ in range(2):
        x = net.op(f"func.call @layer({x[0]}, %arg1, %arg2) : ({types}) -> {spell(x)}", x[1])
    assert saved(callee + net.text(net.mlp(x, 200)), net.examples())[0] >= 4


def test_a_skip_connection_waits_in_a_ring_buffer():
    net = Net((1, 2, 96, 16))
    x = skip = net.conv(net.inputs[0], 8)
    for _ in range(5):
        x = net.conv(x, 8)
    text = net.text(net.conv(net.map("arith.addf", net.conv(skip, 8), x), 1))
    ratio, report, module = saved(text, net.examples(), arena=True)
    assert ratio >= 4
    assert support.count(module, "arith.remui")
    assert "line-buffer" in {copy.cause for copy in report.copies}


def training_step():
    """Each activation is read again on the way back, behind sums that no strip can pass."""
    net = Net((64, 64))
    activations = [net.map("math.sin", net.inputs[0])]
    for _ in range(5):
        activations.append(
            net.map("math.sin", net.map("arith.addf", activations[-1], net.inputs[0]))
        )
    gradient = activations[-1]
    for activation in reversed(activations):
        gradient = net.map("math.tanh", net.matmul(net.matmul(gradient, gradient), activation))
    return net, net.text(gradient)


def test_activations_are_computed_again():
    net, text = training_step()
    ratio, report, _ = saved(
        text, net.examples(), {"minimize_memory": True, "disable": "cut-strips"}
    )
    assert ratio >= 1.3
    assert {change.kind for change in report.savings.changes} == {"recomputation"}


@pytest.mark.parametrize("stage", ["recompute-masks", "cut-strips"])
def test_a_stage_can_be_disabled(stage):
    def peak(**options):
        module = support.parse(transformer(layers=3)[1])
        return bufferize.run(module, minimize_memory=True, **options).stats.peak_bytes.value

    assert peak(disable=stage) > peak()


def test_compile_time_grows_linearly():
    def calls(layers):
        module, profile = support.parse(transformer(layers)[1]), cProfile.Profile()
        profile.runcall(bufferize.run, module, minimize_memory=True)
        return sum(entry.callcount for entry in profile.getstats())

    calls(1)  # Imports, and fills the caches.
    assert calls(24) < 6.5 * calls(4)


def test_a_long_chain_of_calls_takes_no_deep_recursion():
    layer = Net((64, 16), name="f0")
    text = layer.text(layer.mlp(layer.inputs[0], 256))
    for depth in range(1, 1201):
        net = Net(
            *(shape for _, shape in layer.arguments), name=f"f{depth}".replace("f1200", "main")
        )
        x, (names, _, types) = net.inputs[0], typed(*net.inputs).partition(" : ")
        text += net.text(
            net.op(f"func.call @f{depth - 1}({names}) : ({types}) -> {spell(x)}", x[1])
        )
    assert "tensor<" not in str(support.bufferized(text, minimize_memory=True))


# Limits.


@pytest.mark.parametrize("arena", [False, True])
def test_a_program_that_fits_is_left_alone(arena):
    _, text = mlp()
    limit = bufferize.run(support.parse(text), arena=arena).stats.peak_bytes.value
    plain = str(support.bufferized(text, arena=arena))
    assert str(support.bufferized(text, arena=arena, memory_limit=limit)) == plain
    assert "scf.for" in str(support.bufferized(text, arena=arena, memory_limit=limit - 1))


@pytest.mark.parametrize("arena", [False, True])
def test_a_looser_limit_takes_fewer_changes(arena):
    net, text = transformer()
    counts = []
    for limit in (200_000, 50_000):
        _, report, _ = saved(text, net.examples(), {"memory_limit": limit}, arena=arena)
        assert limit / 2 < report.stats.peak_bytes.value <= limit
        counts.append(len(report.savings.changes))
    assert counts[0] < counts[1]


def test_a_limit_that_cannot_be_met_gives_the_least_and_what_is_live():
    module = support.parse(mlp()[1])
    with pytest.raises(BufferizeError, match="but the memory limit is 100;") as caught:
        bufferize.run(module, memory_limit=100)
    assert "tensor<" in str(module)
    assert "live at the peak: 4,096 bytes for memref<64x16xf32>" in str(caught.value)
    least = int(re.search(r"is ([\d,]+) bytes", str(caught.value))[1].replace(",", ""))
    assert bufferize.run(module, memory_limit=least).stats.peak_bytes.value == least


def test_a_limit_may_cost_more_arithmetic_and_says_so():
    net = Net((64, 64))
    kept = net.dense(net.inputs[0], 64)
    x = net.map("math.tanh", net.matmul(kept, kept))
    for _ in range(2):
        x = net.map("math.tanh", net.matmul(x, x))
    text = net.text(net.map("arith.addf", x, kept))
    assert bufferize.run(support.parse(text), minimize_memory=True).stats.peak_bytes.value > 40_000
    _, report, _ = saved(text, net.examples(), {"memory_limit": 40_000})
    assert re.search(r"does about 2\d% more arithmetic", report.warnings[0].text)


def test_a_limit_warns_of_sizes_without_a_bound():
    report = bufferize.run(support.parse(mlp(rows=None)[1]), memory_limit=1 << 20)
    assert "--max-shapes" in report.warnings[0].text


@pytest.mark.parametrize("limit", [-1, 1.5, "4K", True])
def test_a_limit_is_a_number_of_bytes(limit):
    with pytest.raises(BufferizeError, match="give a number of bytes"):
        bufferize.run(support.parse(mlp()[1]), memory_limit=limit)


def test_the_arena_limit_points_to_the_options_and_holds_under_them():
    _, text = mlp()
    with pytest.raises(BufferizeError, match="--memory-limit or --minimize-memory"):
        support.bufferized(text, arena_limit=16_384)
    support.bufferized(text, arena_limit=16_384, minimize_memory=True)
    with pytest.raises(BufferizeError, match="but the limit is 100;"):
        support.bufferized(text, arena_limit=100, minimize_memory=True)


def test_a_function_that_must_not_copy_gets_no_line_buffers():
    net = Net((4096,))
    x = net.map("math.sin", net.inputs[0])
    for taps in (3, 2049):
        out = net.zeros((x[1][0] - taps + 1,), x)
        x = net.named("conv_1d", [x, net.argument(taps)], out)
    text = net.text(net.sum(x, "")).replace(" {\n", " attributes {bufferize.no_copies} {\n", 1)
    assert not saved(text, net.examples())[1].copies


# Reports.


def test_the_command_says_what_it_cut(tmp_path):
    (source := tmp_path / "mlp.mlir").write_text(mlp()[1])
    reports = [x for name in ("r.json", "r.html") for x in ("--report", tmp_path / name)]
    done = command(source, "--memory-limit", "16K", "--explain", "--check", *reports)
    assert done.returncode == 0, done.stderr
    assert re.search(r"mlp.mlir:11:\d+: remark: in @main, \d ops run in strips of", done.stderr)
    assert "instead of 69,632, for no more arithmetic" in done.stderr
    assert "live at the peak of @main" in done.stderr
    savings = json.loads((tmp_path / "r.json").read_text())["savings"]
    assert savings["changes"][0]["locations"][0]["line"] == 11
    assert "ops run in strips of" in (tmp_path / "r.html").read_text()


# Users' ops.


def with_own_op():
    net = Net((64, 16))
    wide = net.dense(net.inputs[0], 256)
    out = net.empty(wide[1], wide)
    text = f'"my.cumsum"({wide[0]}, {out[0]}) : ({spell(wide)}, {spell(out)}) -> {spell(out)}'
    return net, net.text(net.dense(net.op(text, wide[1]), 16))


def cumsum(indexing_maps):
    def meaning(op, x, out):
        return np.cumsum(x, axis=1)

    model = DestinationStyle(
        overwrites=True, pure=True, meaning=meaning, indexing_maps=indexing_maps
    )
    return {"my.cumsum": model}


def test_a_users_op_takes_part_through_its_indexing_maps():
    original, peaks = support.parse(with_own_op()[1]), []
    for maps in (None, [(0, None), (0, None)], lambda op: [(0, None)] * len(op.operands)):
        module = support.parse(str(original))
        peaks.append(
            bufferize.run(module, models=cumsum(maps), minimize_memory=True).stats.peak_bytes
        )
        assert check_result(original, module, models=cumsum(maps))
    assert peaks[0].value > 8 * peaks[1].value == 8 * peaks[2].value


@pytest.mark.parametrize(
    ("maps", "text"),
    [([(0, 1)], "one map for each"), ([(0,), (0, 1)], "2 results"), ([(0, "j")] * 2, "hold loops")],
)
def test_indexing_maps_that_do_not_fit_are_an_error(maps, text):
    with pytest.raises(BufferizeError, match=text):
        support.bufferized(with_own_op()[1], models=cumsum(maps), minimize_memory=True)


@pytest.mark.parametrize("seed", range(12))
def test_generated_networks_run_right(seed):
    recipe = Recipe.from_seed(seed, favoured=families_named(["networks"]))
    verify(Program(recipe), SAVING_OPTIONS[seed * 7 % len(SAVING_OPTIONS)])


# What must stay whole.


def test_a_named_op_that_asks_for_its_position_is_not_cut():
    """Its body is made anew from its name, so no offset could be added there."""
    net = Net((256, 8))
    out = net.empty((256, 256), net.inputs[0])
    net.lines += ["%low = arith.constant 0.0 : f64", "%high = arith.constant 1.0 : f64"]
    net.lines += ["%seed = arith.constant 7 : i32"]
    text = f"linalg.fill_rng_2d ins(%low, %high, %seed : f64, f64, i32) outs({typed(out)})"
    noise = net.op(f"{text} -> {spell(out)}", out[1])
    module = saved(net.text(net.matmul(noise, net.inputs[0])), net.examples())[2]
    assert not support.count(module, "scf.for")


def test_assertions_keep_their_place():
    net = Net((64, 16))
    wide = net.dense(net.inputs[0], 256)
    checks = "%ok = arith.cmpf ord, %x, %x : f32", 'cf.assert %ok, "NaN"', "%r = math.tanh %x : f32"
    checked = net.generic([wide], ["ab"] * 2, net.empty(wide[1], wide), *checks)
    module = saved(net.text(net.dense(checked, 16)), net.examples())[2]
    assert not support.count(module, "scf.for")


def test_a_cut_may_leave_the_ops_of_an_earlier_one_unused():
    text = """!t = tensor<128x128xf32>
    !h = tensor<64x128xf32>
    func.func @main(%x: !h, %w: !t) -> tensor<128xf32> {
      %zero = arith.constant 0.0 : f32
      %e = tensor.empty() : !h
      %z = linalg.fill ins(%zero : f32) outs(%e : !h) -> !h
      %p = linalg.matmul ins(%x, %w : !h, !t) outs(%z : !h) -> !h
      %q = linalg.matmul ins(%p, %w : !h, !t) outs(%z : !h) -> !h
      %g = tensor.empty() : !t
      %b = linalg.fill ins(%zero : f32) outs(%g : !t) -> !t
      %old = tensor.insert_slice %q into %b[0, 0] [64, 128] [1, 1] : !h into !t
      %new = linalg.transpose ins(%w : !t) outs(%old : !t) permutation = [1, 0]
      %z2 = linalg.fill ins(%zero : f32) outs(%g : !t) -> !t
      %m = linalg.matmul ins(%new, %w : !t, !t) outs(%z2 : !t) -> !t
      %k = tensor.empty() : tensor<128xf32>
      %z3 = linalg.fill ins(%zero : f32) outs(%k : tensor<128xf32>) -> tensor<128xf32>
      %r = linalg.reduce { arith.addf } ins(%m : !t) outs(%z3 : tensor<128xf32>) dimensions = [1]
      return %r : tensor<128xf32>
    }"""
    rng = np.random.default_rng(0)
    inputs = [rng.random((rows, 128), np.float32) for rows in (64, 128)]
    assert saved(text, inputs)[0] > 1


def test_a_block_accumulates_onto_what_a_cut_of_another_block_computes():
    text = """!t = tensor<128x64xf32>
    !h = tensor<128x256xf32>
    func.func @main(%x: !t, %up: tensor<64x256xf32>, %down: tensor<256x64xf32>) -> !t {
      %zero = arith.constant 0.0 : f32
      %wide = tensor.empty() : !h
      %narrow = tensor.empty() : !t
      %a = linalg.fill ins(%zero : f32) outs(%wide : !h) -> !h
      %b = linalg.matmul ins(%x, %up : !t, tensor<64x256xf32>) outs(%a : !h) -> !h
      %c = linalg.fill ins(%zero : f32) outs(%narrow : !t) -> !t
      %y = linalg.matmul ins(%b, %down : !h, tensor<256x64xf32>) outs(%c : !t) -> !t
      cf.br ^next
    ^next:
      %d = linalg.fill ins(%zero : f32) outs(%wide : !h) -> !h
      %e = linalg.matmul ins(%x, %up : !t, tensor<64x256xf32>) outs(%d : !h) -> !h
      %z = linalg.matmul ins(%e, %down : !h, tensor<256x64xf32>) outs(%y : !t) -> !t
      return %z : !t
    }"""
    rng = np.random.default_rng(0)
    inputs = [rng.random(shape, np.float32) for shape in ((128, 64), (64, 256), (256, 64))]
    assert saved(text, inputs)[0] > 2


VIEWED_BEHIND_THE_PEAK = """
!t = tensor<16x4xi64>
func.func @main(%x: i64, %at: index) -> (i64, i64) {
  %c0 = arith.constant 0 : index
  %waits = tensor.splat %x : !t
  %early = tensor.extract %waits[%at, %c0] : !t
  %wide = tensor.splat %early : tensor<64x4xi64>
  %peak = tensor.extract %wide[%at, %c0] : tensor<64x4xi64>
  %again = tensor.extract %waits[%c0, %at] : !t
  %row = arith.addi %at, %at : index
  %view = tensor.extract_slice %waits[%row, 0] [2, 4] [1, 1] : !t to tensor<2x4xi64>
  %late = tensor.extract %view[%at, %c0] : tensor<2x4xi64>
  %sum = arith.addi %again, %late : i64
  return %peak, %sum : i64, i64
}"""


def test_a_recomputed_tensor_is_viewed_only_once_the_offsets_exist():
    options = {"memory_limit": 2048, "disable": ["schedule", "recompute-masks"]}
    assert support.execute(VIEWED_BEHIND_THE_PEAK, 5, 1, **options) == [5, 10]
