"""Edits a transform script so that MLIR's interpreter hands some of its ops to Python."""
