"""Numba kernels. `operators` records a step on a `tape`, and all threads replay it together."""
