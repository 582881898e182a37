"""UniFPE, which scores RUL and survival models alike."""
