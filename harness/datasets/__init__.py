"""Public and example data sets: their names, download and conversion to a `Fleet`."""
