"""The host for xDSL. It needs no MLIR."""
