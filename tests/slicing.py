"""Programs that update many slices of one matrix before they put any back, and what they mean."""

import itertools
import random
from typing import NamedTuple

import numpy as np

SHIFT = 2
"""The value of the argument %shift."""


class Piece(NamedTuple):
    rows: range
    columns: range
    inner: tuple = ()
    """Pieces of this piece. Without any, all of it is doubled."""
    is_shifted: bool = False
    """Whether the first row is %shift, which only the run knows."""
    is_reshaped: bool = False
    """Whether `inner` are pieces of it after a reshape that swaps its sizes."""
    is_foreign: bool = False
    """Whether it is taken from such a reshape of the whole, and only put back in its own place."""

    @property
    def part(self):
        rows, columns = self.rows, self.columns
        offsets = f"[{'%shift' if self.is_shifted else rows.start}, {columns.start}]"
        return f"{offsets} [{len(rows)}, {len(columns)}] [{rows.step}, {columns.step}]"

    @property
    def elements(self):
        return np.ix_(self.rows, self.columns)


def _type(shape):
    return f"tensor<{'x'.join(map(str, shape))}xf32>"


class Program:
    """Each round is a list of pieces. A generator, if given, mixes the order of the steps."""

    def __init__(self, shape, rounds, rng=None):
        self.lines, self.names, self.rng = [], (f"%v{k}" for k in itertools.count()), rng
        self.given = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        name, value = self._doubled("%x", self.given)
        for pieces in rounds:
            name, value = self._update(name, value, pieces)
        self.expected, type_ = value, _type(shape)
        head = f"func.func @main(%x: {type_}, %shift: index) -> {type_} {{"
        self.text = "\n".join([head, *self.lines, f"return {name} : {type_}", "}"])

    def _op(self, text):
        name = next(self.names)
        self.lines.append(f"{name} = {text}")
        return name

    def _doubled(self, name, value):
        type_ = _type(value.shape)
        text = f"linalg.add ins({name}, {name} : {type_}, {type_}) outs({name} : {type_})"
        return self._op(f"{text} -> {type_}"), 2 * value

    def _swapped(self, name, value):
        old, flat, new = value.shape, _type([value.size]), value.shape[::-1]
        name = self._op(f"tensor.collapse_shape {name} [[0, 1]] : {_type(old)} into {flat}")
        text = f"tensor.expand_shape {name} [[0, 1]] output_shape {list(new)}"
        return self._op(f"{text} : {flat} into {_type(new)}"), value.reshape(new)

    def _update(self, whole, old, pieces):
        other = self._swapped(whole, old) if any(x.is_foreign for x in pieces) else None
        taken, name, new = [], whole, old.copy()
        for piece in pieces:
            if piece.is_foreign:
                view = self._swapped(*self._slice(*other, Piece(piece.columns, piece.rows)))
            else:
                view = self._slice(whole, old, piece)
            taken.append((piece, *self._changed(*view, piece)))
        if self.rng:
            self.rng.shuffle(taken)
        for piece, source, value in taken:
            types = f"{_type(value.shape)} into {_type(old.shape)}"
            name = self._op(f"tensor.insert_slice {source} into {name}{piece.part} : {types}")
            new[piece.elements] = value
        return name, new

    def _slice(self, name, value, piece):
        types = f"{_type(value.shape)} to {_type(value[piece.elements].shape)}"
        return self._op(f"tensor.extract_slice {name}{piece.part} : {types}"), value[piece.elements]

    def _changed(self, name, value, piece):
        if not piece.inner:
            return self._doubled(name, value)
        if piece.is_reshaped:
            return self._swapped(*self._update(*self._swapped(name, value), piece.inner))
        return self._update(name, value, piece.inner)


def grid(shape, height, width, **fields):
    return [
        Piece(range(row, row + height), range(column, column + width), **fields)
        for row in range(0, shape[0], height)
        for column in range(0, shape[1], width)
    ]


def _span(rng, size):
    start = rng.randrange(size)
    return range(start, rng.randint(start + 1, size), rng.choice([1, 1, 2, 3]))


def _pieces(rng, shape, depth):
    """A tiling, and at times a few pieces that overlap it."""
    sizes = [rng.choice([x for x in (1, 2, 3, 4, 6, 12) if size % x == 0]) for size in shape]
    pieces = grid(shape, *sizes)
    if rng.random() < 0.2:
        step = shape[1] // sizes[1]
        pieces = [Piece(range(shape[0]), range(k, shape[1], step)) for k in range(step)]
    pieces = rng.sample(pieces, min(len(pieces), 30 >> 2 * depth))
    for _ in range(rng.choice([0, 0, 1, 2])):
        stray = Piece(_span(rng, shape[0]), _span(rng, shape[1]))
        pieces.insert(rng.randrange(len(pieces)), stray)
    foreign = rng.choice([0, 0, 0.4])
    for position, piece in enumerate(pieces):
        inner = len(piece.rows), len(piece.columns)
        if depth < 2 and rng.random() < 0.15:
            swap = rng.random() < 0.3
            parts = _pieces(rng, inner[::-1] if swap else inner, depth + 1)
            piece = piece._replace(inner=parts, is_reshaped=swap)
        is_shifted = piece.rows.start == SHIFT and rng.random() < 0.1
        pieces[position] = piece._replace(is_shifted=is_shifted, is_foreign=rng.random() < foreign)
    return pieces


def random_program(seed):
    rng, shape = random.Random(seed), (12, 24)
    return Program(shape, [_pieces(rng, shape, 0) for _ in range(rng.randint(1, 3))], rng)
