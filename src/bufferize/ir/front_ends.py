"""The dialects of front ends. Their ops have no form on buffers, so they are lowered first."""

from __future__ import annotations

# TOSA's passes run on functions, which plain flags of mlir-opt cannot say.
_TOSA = "tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,tosa-to-tensor,tosa-to-arith,canonicalize"
_STABLEHLO = "--stablehlo-legalize-to-linalg"
_COMMANDS = {
    "tosa": f"mlir-opt --pass-pipeline='builtin.module(func.func({_TOSA}))'",
    "stablehlo": f"stablehlo-opt {_STABLEHLO}",
    "chlo": f"stablehlo-opt --chlo-legalize-to-stablehlo {_STABLEHLO}",
    "vhlo": "stablehlo-opt --vhlo-to-version=target=current --vhlo-legalize-to-stablehlo"
    f" {_STABLEHLO}",
    "torch": "torch-mlir-opt --torch-backend-to-linalg-on-tensors-backend-pipeline"
    " (or export with output_type='linalg-on-tensors')",
}


def how_to_lower(dialect: str) -> str | None:
    """A remedy, or None for any other dialect."""
    command = _COMMANDS.get(dialect)
    return command and f"lower it first with {command}"


def has_own_tensors(dialect: str) -> bool:
    """Whether its tensors are types of its own, which nothing here takes for tensors."""
    return dialect == "torch"
