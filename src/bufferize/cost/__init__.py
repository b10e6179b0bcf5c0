"""The one cost model: bytes live over time, and bytes copied. Passes and reports share it."""
