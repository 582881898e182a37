"""Tunability analysis of any learner: loading scores, and computing the tunability tables from them."""
