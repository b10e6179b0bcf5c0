"""Transform scripts: MLIR's interpreter runs them, and we run the bufferization ops in them."""

from bufferize.opt.transform.interpreter import apply, run

__all__ = ["apply", "run"]
