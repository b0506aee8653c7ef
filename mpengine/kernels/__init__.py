"""The operators that the model is written over: `reference` (torch) and `cpu` (Numba)."""
