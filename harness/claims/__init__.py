"""Claims about published values: their schema, computation, verification and recording."""
