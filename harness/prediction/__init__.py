"""Conditional forecasts for running units, with warnings, explanations and failure counts."""
