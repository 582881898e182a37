"""Neural networks in PyTorch, which is an optional dependency."""
