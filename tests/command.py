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
