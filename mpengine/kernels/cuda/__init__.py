"""Triton kernels, and the CUDA graph that replays a decode step. They also run interpreted."""
