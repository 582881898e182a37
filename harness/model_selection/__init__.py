"""Splitters, fitting and scoring on a split, and confidence intervals."""
