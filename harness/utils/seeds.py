"""Seeded random draws that are identical on every machine and in every release."""

import hashlib

import numpy as np

MAX_R_INTEGER = 2**31 - 1


def derive_seed(*labels: object) -> int:
    """Return a seed from 1 to 2^31 - 1 that depends only on the string forms of `labels`."""
    digest = hashlib.sha256("|".join(map(str, labels)).encode()).digest()
    return int.from_bytes(digest[:8]) % MAX_R_INTEGER + 1


def draw_indices(population_size: int, sample_size: int, seed: int) -> list[int]:
    """Draw up to `sample_size` distinct indices below `population_size`.

    It uses `RandomState`, whose stream, unlike `Generator`'s, is fixed across NumPy releases.
    """
    return np.random.RandomState(seed).permutation(population_size)[:sample_size].tolist()
