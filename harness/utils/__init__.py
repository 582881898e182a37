"""Parallelism, seeds, paths, atomic writes and argument validation."""
