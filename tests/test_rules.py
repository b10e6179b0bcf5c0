"""Each rule of the design has a program that needs it, and breaking the rule makes that fail."""

from dataclasses import dataclass

import numpy as np
import pytest
import support

from bufferize.analysis import decisions, memory, ranges, scan
from bufferize.ir import layouts
from bufferize.ops import builders, flags, scf, vector
from bufferize.ops.model import ONCE

T = "tensor<4xf32>"
X = np.array([1, 2, 3, 4], np.float32)


@dataclass
class Case:
    text: str
    inputs: tuple
    expected: list
    sabotage: tuple


def forgetting_siblings(self, op, summary, note=scan.Scan._note_call):
    results = tuple(result._replace(siblings=frozenset()) for result in summary.results)
    note(self, op, summary._replace(results=results))


def reversing_reductions(self, ins, out, maps, body, generic=builders.ShapedBuilder.generic):
    if len(maps[-1].results) < maps[-1].dims:

        def body(inside, elements, original=body):
            index = inside.value("linalg.index", (), builders.INDEX, {"dim": builders.Integer(0)})
            mirrored = inside.index(inside.subtract(3, index))
            return original(
                inside, [builders.read_element(inside, source, [mirrored]), elements[1]]
            )

        source = ins[0]
    return generic(self, ins, out, maps, body)


def softmax_in_order(values):
    powers = np.exp((values - values.max()).astype(np.float64)).astype(np.float32)
    return powers / np.add.accumulate(powers)[-1]


SKEWED = np.array([0, -17, -17, -17], np.float32)
RULES = {
    "what is not known is unsafe": Case(
        f"""
        func.func @poke(%t: {T}) -> {T} {{
          %c0 = arith.constant 0 : index
          %nine = arith.constant 9.0 : f32
          %r = tensor.insert %nine into %t[%c0] : {T}
          return %r : {T}
        }}
        func.func @main(%t: {T}) -> ({T}, {T}) {{
          %f = func.constant @poke : ({T}) -> {T}
          %r = func.call_indirect %f(%t) : ({T}) -> {T}
          return %r, %t : {T}, {T}
        }}""",
        (X,),
        [[9, 2, 3, 4], X],
        (scan.Call, "describe", lambda self, op: [scan.Use(op, 1, True)]),
    ),
    "a region repeats": Case(
        f"""
        func.func @main(%t: {T}) -> f32 {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          %zero = arith.constant 0.0 : f32
          %r = scf.for %i = %c0 to %c3 step %c1 iter_args(%s = %zero) -> f32 {{
            %u = tensor.insert %zero into %t[%i] : {T}
            %x = tensor.extract %u[%c0] : {T}
            %n = arith.addf %s, %x : f32
            scf.yield %n : f32
          }}
          return %r : f32
        }}""",
        (X,),
        [2],
        (scf.MODELS["scf.for"], "region_kind", lambda op: ONCE),
    ),
    "a destination is read": Case(
        f"""
        func.func @main(%t: {T}, %n: index) -> ({T}, {T}) {{
          %c0 = arith.constant 0 : index
          %v = arith.constant dense<7.0> : vector<4xf32>
          %m = vector.create_mask %n : vector<4xi1>
          %r = vector.transfer_write %v, %t[%c0], %m {{in_bounds = [true]}} : vector<4xf32>, {T}
          return %r, %t : {T}, {T}
        }}""",
        (X, 2),
        [[7, 7, 3, 4], X],
        (vector.TransferWrite, "reads_destination", lambda self, op: False),
    ),
    "liveness follows the control-flow graph": Case(
        f"""
        func.func @main(%t: {T}, %i: index, %v: f32) -> ({T}, {T}) {{
          cf.br ^next
        ^next:
          %u = tensor.insert %v into %t[%i] : {T}
          cf.br ^last
        ^last:
          return %u, %t : {T}, {T}
        }}""",
        (X, 1, 9),
        [[1, 9, 3, 4], X],
        (ranges.Ranges, "_back_to", lambda *_: []),
    ),
    "a summary covers results that alias": Case(
        f"""
        func.func private @pair(%v: f32) -> ({T}, {T}) {{
          %t = tensor.splat %v : {T}
          return %t, %t : {T}, {T}
        }}
        func.func @main(%v: f32, %w: f32, %i: index) -> ({T}, {T}) {{
          %a, %b = func.call @pair(%v) : (f32) -> ({T}, {T})
          %u = tensor.insert %w into %a[%i] : {T}
          return %u, %b : {T}, {T}
        }}""",
        (1, 9, 2),
        [[1, 1, 9, 1], [1, 1, 1, 1]],
        (scan.Scan, "_note_call", forgetting_siblings),
    ),
    "a layout is cast only with proof": Case(
        """
        func.func @main(%m: tensor<?x?xf32>, %n: index) -> tensor<?x?xf32> {
          %s = tensor.extract_slice %m[0, 0] [%n, %n] [1, 1] : tensor<?x?xf32> to tensor<?x?xf32>
          %flat = tensor.collapse_shape %s [[0, 1]] : tensor<?x?xf32> into tensor<?xf32>
          %r = tensor.expand_shape %flat [[0, 1]] output_shape [%n, %n] : tensor<?xf32> into tensor<?x?xf32>
          return %r : tensor<?x?xf32>
        }""",
        (np.arange(16, dtype=np.float32).reshape(4, 4), 2),
        [[[0, 1], [4, 5]]],
        (
            layouts,
            "collapsed",
            lambda source, _, shape: source._replace(
                shape=shape, layout=layouts.Strided((None,), 0)
            ),
        ),
    ),
    "globals are buffers with effects": Case(
        f"""
        ml_program.global private mutable @state(dense<5.0> : {T}) : {T}
        func.func @main(%t: {T}) -> f32 {{
          %c0 = arith.constant 0 : index
          %old = ml_program.global_load @state : {T}
          ml_program.global_store @state = %t : {T}
          %x = tensor.extract %old[%c0] : {T}
          return %x : f32
        }}""",
        (X,),
        [5],
        (memory.Memory, "_add_writes", lambda self, op: None),
    ),
    "a yield is a parallel move": Case(
        f"""
        func.func @main(%t: {T}, %u: {T}, %n: index, %v: f32) -> ({T}, {T}) {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %r:2 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %t, %b = %u) -> ({T}, {T}) {{
            %c = tensor.insert %v into %a[%i] : {T}
            scf.yield %u, %c : {T}, {T}
          }}
          return %r#0, %r#1 : {T}, {T}
        }}""",
        (X, X + 10, 2, 0),
        [X + 10, [11, 0, 13, 14]],
        (decisions.Decisions, "_separate_iterations", lambda self: None),
    ),
    "every buffer is freed once": Case(
        f"""
        func.func @main(%v: f32, %w: f32, %c: i1) -> {T} {{
          %a = tensor.splat %v : {T}
          %b = tensor.splat %w : {T}
          %r = arith.select %c, %a, %b : {T}
          return %r : {T}
        }}""",
        (1, 2, False),
        [[2, 2, 2, 2]],
        (flags.FlagBuilder, "free", lambda *_: None),
    ),
    "arithmetic is never reordered": Case(
        f"""
        func.func @main(%t: {T}) -> {T} {{
          %e = tensor.empty() : {T}
          %r = linalg.softmax dimension(0) ins(%t : {T}) outs(%e : {T}) -> {T}
          return %r : {T}
        }}""",
        (SKEWED,),
        [softmax_in_order(SKEWED)],
        (builders.ShapedBuilder, "generic", reversing_reductions),
    ),
}


def check(case, args):
    for actual, expected in zip(
        support.execute(case.text, *case.inputs, args=args), case.expected, strict=True
    ):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("args", ["preserve", "update", "donate"])
@pytest.mark.parametrize("rule", RULES)
def test_the_rule_holds(rule, args):
    check(RULES[rule], args)


@pytest.mark.parametrize("rule", RULES)
def test_breaking_the_rule_is_noticed(rule, monkeypatch):
    monkeypatch.setattr(*RULES[rule].sabotage)
    with pytest.raises(AssertionError):
        check(RULES[rule], "donate")
