"""Small networks as text, with inputs on which any other order of a sum gives other bits."""

import itertools

import numpy as np


class Net:
    """Writes one function. A tensor is its name and its shape, in which None is dynamic."""

    def __init__(self, *shapes, name="main"):
        self.name, self.lines, self.names = name, [], itertools.count()
        self.arguments = []
        self.inputs = [self.argument(*shape) for shape in shapes]

    def argument(self, *shape):
        self.arguments.append((f"%arg{len(self.arguments)}", shape))
        return self.arguments[-1]

    def op(self, text, shape):
        name = f"%v{next(self.names)}"
        self.lines.append(f"{name} = {text}")
        return name, tuple(shape)

    def empty(self, shape, like):
        """A dynamic size is that of the first axis of `like`."""
        rows = (
            [self.op(f"tensor.dim {like[0]}, %c0 : {spell(like)}", ())[0]] if None in shape else []
        )
        sizes = ", ".join(rows * shape.count(None))
        return self.op(f"tensor.empty({sizes}) : {spell((None, shape))}", shape)

    def named(self, name, ins, out):
        return self.op(
            f"linalg.{name} ins({typed(*ins)}) outs({typed(out)}) -> {spell(out)}", out[1]
        )

    def zeros(self, shape, like):
        out = self.empty(shape, like)
        return self.op(f"linalg.fill ins(%zero : f32) outs({typed(out)}) -> {spell(out)}", shape)

    def matmul(self, left, right):
        out = self.zeros((*left[1][:-1], right[1][-1]), left)
        return self.named("matmul" if len(left[1]) == 2 else "batch_matmul", [left, right], out)

    def dense(self, x, width):
        return self.matmul(x, self.argument(x[1][-1], width))

    def generic(self, ins, maps, out, *body):
        loops = maps[0]
        spelled = ", ".join(f"affine_map<({', '.join(loops)}) -> ({', '.join(x)})>" for x in maps)
        kinds = ", ".join('"parallel"' if x in maps[-1] else '"reduction"' for x in loops)
        arguments = ", ".join(f"%{x}: f32" for x in [*"xyz"[: len(ins)], "old"])
        return self.op(
            f"linalg.generic {{indexing_maps = [{spelled}], iterator_types = [{kinds}]}}"
            f" ins({typed(*ins)}) outs({typed(out)}) {{ ^bb0({arguments}): {' '.join(body)}"
            f" linalg.yield %r : f32 }} -> {spell(out)}",
            out[1],
        )

    def map(self, name, *ins, axes=None):
        loops = "abcd"[: len(ins[0][1])]
        maps = [loops, *[axes or loops] * (len(ins) - 1), loops]
        body = f"%r = {name} {', '.join(['%x', '%y'][: len(ins)])} : f32"
        return self.generic(ins, maps, self.empty(ins[0][1], ins[0]), body)

    def sum(self, x, kept):
        loops = "abcd"[: len(x[1])]
        out = self.zeros(tuple(x[1][loops.index(loop)] for loop in kept), x)
        return self.generic([x], [loops, kept], out, "%r = arith.addf %x, %old : f32")

    def transpose(self, x, *order):
        out = self.empty(tuple(x[1][k] for k in order), x)
        text = f"linalg.transpose ins({typed(x)}) outs({typed(out)}) permutation = {list(order)}"
        return self.op(text, out[1])

    def conv(self, x, filters, stride=1):
        batch, channels, rows, columns = x[1]
        shape = batch, channels, rows + 2, columns + 2
        padded = self.op(
            f"tensor.pad {x[0]} low[0, 0, 1, 1] high[0, 0, 1, 1] {{"
            " ^bb0(%a: index, %b: index, %c: index, %d: index): tensor.yield %zero : f32"
            f" }} : {spell(x)} to {spell((None, shape))}",
            shape,
        )
        out = self.zeros((batch, filters, (rows - 1) // stride + 1, (columns - 1) // stride + 1), x)
        steps = f"dilations = dense<1> : vector<2xi64>, strides = dense<{stride}> : vector<2xi64>"
        kernel = self.argument(filters, channels, 3, 3)
        return self.map(
            "math.tanh", self.named(f"conv_2d_nchw_fchw {{{steps}}}", [padded, kernel], out)
        )

    def mlp(self, x, hidden):
        return self.dense(self.map("math.tanh", self.dense(x, hidden)), x[1][1])

    def causal_mask(self, x):
        out = self.zeros((x[1][0],) * 2, x)
        return self.generic(
            [out],
            ["ab"] * 2,
            self.empty(out[1], x),
            "%i = linalg.index 0 : index %j = linalg.index 1 : index",
            "%seen = arith.cmpi ule, %j, %i : index %low = arith.constant -9.0 : f32",
            "%r = arith.select %seen, %x, %low : f32",
        )

    def attention(self, x, heads, mask):
        rows, width = x[1]
        split = rows, heads, width // heads
        normed = self.map("arith.subf", x, self.map("math.tanh", self.sum(x, "a")), axes="a")

        def by_head(*order):
            whole = self.dense(normed, width)
            text = f"tensor.expand_shape {whole[0]} [[0], [1, 2]] output_shape {list(split)}"
            parts = self.op(f"{text} : {spell(whole)} into {spell((None, split))}", split)
            return self.transpose(parts, *order)

        queries, keys, values = by_head(1, 0, 2), by_head(1, 2, 0), by_head(1, 0, 2)
        scores = self.map(
            "arith.addf", self.map("math.tanh", self.matmul(queries, keys)), mask, axes="bc"
        )
        powers = self.map("math.exp", scores)
        weights = self.map("arith.divf", powers, self.sum(powers, "ab"), axes="ab")
        parts = self.transpose(self.matmul(weights, values), 1, 0, 2)
        text = f"tensor.collapse_shape {parts[0]} [[0], [1, 2]] : {spell(parts)} into {spell(x)}"
        return self.map("arith.addf", self.dense(self.op(text, x[1]), width), x)

    def text(self, *results):
        arguments = ", ".join(f"{x[0]}: {spell(x)}" for x in self.arguments)
        head = f"func.func {'private ' * (self.name != 'main')}@{self.name}({arguments})"
        constants = "%zero = arith.constant 0.0 : f32", "%c0 = arith.constant 0 : index"
        body = "\n  ".join([*constants, *self.lines, f"return {typed(*results)}"])
        return f"{head} -> ({', '.join(map(spell, results))}) {{\n  {body}\n}}\n"

    def examples(self, rows=None):
        rng = np.random.default_rng(0)
        shapes = [[rows if n is None else n for n in shape] for _, shape in self.arguments]
        return [rng.uniform(-0.4, 0.4, shape).astype(np.float32) for shape in shapes]


def spell(tensor):
    return "tensor<" + "".join("?x" if n is None else f"{n}x" for n in tensor[1]) + "f32>"


def typed(*tensors):
    return f"{', '.join(x[0] for x in tensors)} : {', '.join(map(spell, tensors))}"
