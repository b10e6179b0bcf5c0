"""Runs the `bufferize` command as a user would, and holds the programs that its tests share."""

import subprocess
import sys

COMMAND = [sys.executable, "-c", "from bufferize.cli.main import main; main()"]

# The insertion has to work on a copy, since its destination is returned as well.
CONFLICT = """\
func.func @main(%x: f32, %y: f32) -> (tensor<4xf32>, tensor<4xf32>) {
  %c1 = arith.constant 1 : index
  %old = tensor.from_elements %x, %y, %x, %y : tensor<4xf32>
  %new = tensor.insert %x into %old[%c1] : tensor<4xf32>
  return %old, %new : tensor<4xf32>, tensor<4xf32>
}
"""


def updating(size, then=""):
    """A program that writes one element of its argument."""
    return f"""\
func.func @main(%t: tensor<{size}xf32>, %x: f32) -> (tensor<{size}xf32>, f32) {{
  %c1 = arith.constant 1 : index
  %new = tensor.insert %x into %t[%c1] : tensor<{size}xf32>
  {then or "%y = arith.addf %x, %x : f32"}
  return %new, %y : tensor<{size}xf32>, f32
}}
"""


def bufferize(*arguments, stdin=b"", **more):
    """The finished process. Its `stdout` is bytes, and its `stderr` is text."""
    data = stdin.encode() if isinstance(stdin, str) else stdin
    more = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **more}
    done = subprocess.run([*COMMAND, *arguments], input=data, timeout=120, check=False, **more)
    done.stderr = done.stderr.decode(errors="replace")
    return done


# With an arena, the callee has a frame of two buffers, and the dynamic result stays on the heap.
LAYERS = """\
!square = tensor<16x16xf32>
!wide = tensor<16x32xf32>
!tall = tensor<32x16xf32>
func.func private @layer(%x: !square, %w: !wide, %v: !tall) -> !square {
  %zero = arith.constant 0.0 : f32
  %space = tensor.empty() : !wide
  %zeros = linalg.fill ins(%zero : f32) outs(%space : !wide) -> !wide
  %wide = linalg.matmul ins(%x, %w : !square, !wide) outs(%zeros : !wide) -> !wide
  %empty = tensor.empty() : !square
  %filled = linalg.fill ins(%zero : f32) outs(%empty : !square) -> !square
  %narrow = linalg.matmul ins(%wide, %v : !wide, !tall) outs(%filled : !square) -> !square
  %result = linalg.matmul ins(%narrow, %x : !square, !square) outs(%filled : !square) -> !square
  return %result : !square
}
func.func @main(%x: !square, %w: !wide, %v: !tall, %d: tensor<?xf32>) -> (!square, tensor<?xf32>) {
  %a = call @layer(%x, %w, %v) : (!square, !wide, !tall) -> !square
  %b = call @layer(%a, %w, %v) : (!square, !wide, !tall) -> !square
  %twice = arith.addf %d, %d : tensor<?xf32>
  return %b, %twice : !square, tensor<?xf32>
}
"""
