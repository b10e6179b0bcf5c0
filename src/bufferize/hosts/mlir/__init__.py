"""The host for MLIR's Python bindings, of any build."""
