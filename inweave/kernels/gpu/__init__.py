"""Triton kernels.

Lengths are runtime values that are not specialized on, so a kernel compiles once for each type.
Offsets are 64-bit. Floats are widened to float32 as soon as they are loaded.
"""
