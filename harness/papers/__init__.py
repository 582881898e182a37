"""Reproductions of published results, built on the commands."""
