"""Column roles and layouts to one `Fleet`, and from that to examples that a learner can take."""
