"""Encoding, operating conditions, history features and training samples."""
