"""Parsing of files and DataFrames into typed tables. This package has no survival analysis logic."""
