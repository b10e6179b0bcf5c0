"""All that is needed to teach an op. See docs/teaching-an-op.md."""

from bufferize.ir.affine import AffineMap
from bufferize.ir.attributes import UNIT, Integer, Ints, Spelled, Symbol, segments
from bufferize.ir.builder import Builder
from bufferize.ir.graph import Block, Op, Value
from bufferize.ir.slices import Slice
from bufferize.ir.types import INDEX, MemRef, Scalar, Strided, Tensor
from bufferize.ops.asynchrony import Launch, Start, Wait
from bufferize.ops.buffers import BufferBuilder
from bufferize.ops.builders import ShapedBuilder
from bufferize.ops.control import Branching, Call, Function, FunctionAddress, Jump, Loop, Return
from bufferize.ops.kinds import (
    Allocating,
    Composite,
    DestinationStyle,
    Fill,
    Reader,
    SubsetInsertion,
    View,
)
from bufferize.ops.library_call import library_call
from bufferize.ops.memref import Allocation, BufferView, Copy, Free, Hoisting
from bufferize.ops.model import OpModel
from bufferize.ops.options import DECLINE, Hooks, TensorLike
from bufferize.ops.reshape import Reshape
from bufferize.ops.rewriter import Rewriter
from bufferize.ops.tensor import Empty
from bufferize.ops.use import Relation, Use
from bufferize.plugins import register

__all__ = [
    "DECLINE",
    "INDEX",
    "UNIT",
    "AffineMap",
    "Allocating",
    "Allocation",
    "Block",
    "Branching",
    "BufferBuilder",
    "BufferView",
    "Builder",
    "Call",
    "Composite",
    "Copy",
    "DestinationStyle",
    "Empty",
    "Fill",
    "Free",
    "Function",
    "FunctionAddress",
    "Hoisting",
    "Hooks",
    "Integer",
    "Ints",
    "Jump",
    "Launch",
    "Loop",
    "MemRef",
    "Op",
    "OpModel",
    "Reader",
    "Relation",
    "Reshape",
    "Return",
    "Rewriter",
    "Scalar",
    "ShapedBuilder",
    "Slice",
    "Spelled",
    "Start",
    "Strided",
    "SubsetInsertion",
    "Symbol",
    "Tensor",
    "TensorLike",
    "Use",
    "Value",
    "View",
    "Wait",
    "library_call",
    "register",
    "segments",
]
