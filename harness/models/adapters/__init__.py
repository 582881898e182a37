"""Models of other libraries, behind the learner protocol."""
