"""The split rules. Each defines a named tuple of its buffers, and the four functions that `interface` declares."""
