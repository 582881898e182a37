"""Primitives for Numba kernels: compilation decorators, raw pointers and SIMD vectors."""
