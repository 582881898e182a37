"""randomForestSRC's random number generators, reproduced draw for draw.

A stream is the Park-Miller generator ``x -> 16807 x mod (2^31 - 1)`` behind a Bays-Durham shuffle table. Each
tree's streams are seeded by a second generator, which `rng_version` selects: ``x -> (1366 x + 150889) mod 714025``
for "3.2.3", and MINSTD, ``x -> 48271 x mod (2^31 - 1)``, for "3.10.0".
"""

import math

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel
from harness.compiled.pointers import Pointer

MODULUS = 2**31 - 1
MULTIPLIER = 16807
TABLE_SIZE = 32
# A stream is an int64 array: the shuffle table, the generator's state, and the last output of the table.
STATE_INDEX, OUTPUT_INDEX, STREAM_SIZE = TABLE_SIZE, TABLE_SIZE + 1, TABLE_SIZE + 2
# Slot k starts as the state after 40 - k steps. Jumping ahead lets all 32 slots be computed independently.
JUMP_MULTIPLIERS = np.array([pow(MULTIPLIER, 40 - slot, MODULUS) for slot in range(TABLE_SIZE)])
MAX_UNIFORM = np.float32(1 - 1.2e-7)
SEED_MODULUS = 714025
SAMPLING_STREAM, SPLITTING_STREAM, IMPORTANCE_STREAM = range(3)
SEED_MULTIPLIER, SEED_INCREMENT = 1366, 150889
MINSTD_MULTIPLIER = 48271


def generate_tree_seeds(seed: int, ntree: int, rng_version: str) -> np.ndarray:
    """Generate the seeds of every tree's random streams.

    Parameters
    ----------
    seed : int
        The forest's seed, from 1 to 2^31 - 1. R is given its negative.
    ntree : int
        Number of trees.
    rng_version : {"3.2.3", "3.10.0"}
        Selects the seed generator.

    Returns
    -------
    ndarray of int64, shape (3, ntree)
        The rows seed the sampling, splitting and importance streams.
    """
    generate_seeds = {"3.2.3": _generate_lcg_seeds, "3.10.0": _generate_minstd_seeds}[rng_version]
    return generate_seeds(seed, 3 * ntree).reshape(3, ntree)


def recover_forest_seed(first_tree_seed: int, rng_version: str) -> int:
    """Recover a forest's seed by running the seed generator backwards.

    Parameters
    ----------
    first_tree_seed : int
        The seed of the first tree's sampling stream.
    rng_version : {"3.2.3", "3.10.0"}
        Selects the seed generator.

    Returns
    -------
    int
        From 1 to the generator's modulus. Seeds that are congruent modulo it give the same forest.
    """
    if rng_version == "3.10.0":
        return first_tree_seed * pow(MINSTD_MULTIPLIER, -1, MODULUS) % MODULUS or 1
    state, inverse = first_tree_seed, pow(SEED_MULTIPLIER, -1, SEED_MODULUS)
    for _ in range(2):
        state = (state - SEED_INCREMENT) * inverse % SEED_MODULUS
    return state or SEED_MODULUS


@kernel
def _generate_lcg_seeds(seed: int, count: int) -> np.ndarray:
    """Generate `count` seeds by protocol "3.2.3": every second state, skipping 0."""
    seeds = np.empty(count, np.int64)
    state = seed % SEED_MODULUS
    for index in range(count):
        state = _advance_seed(_advance_seed(state))
        while state == 0:
            state = _advance_seed(state)
        seeds[index] = state
    return seeds


@kernel
def _generate_minstd_seeds(seed: int, count: int) -> np.ndarray:
    """Generate `count` seeds by protocol "3.10.0": every state, starting from 1 in place of 0."""
    seeds = np.empty(count, np.int64)
    state = max(seed % MODULUS, 1)
    for index in range(count):
        state = state * MINSTD_MULTIPLIER % MODULUS
        seeds[index] = state
    return seeds


@inline_kernel
def _advance_seed(state: int) -> int:
    return (SEED_MULTIPLIER * state + SEED_INCREMENT) % SEED_MODULUS


@inline_kernel
def _reduce_modulo(product: int) -> int:
    """Return `product` modulo the Mersenne prime 2^31 - 1, without a division."""
    folded = (product & MODULUS) + (product >> 31)
    return folded - MODULUS if folded >= MODULUS else folded


@inline_kernel
def seed_stream(stream: Pointer, seed: int) -> None:
    """Initialise `stream`, an int64 buffer of shape (STREAM_SIZE,), from a tree's `seed`."""
    for slot in range(TABLE_SIZE):
        stream[slot] = _reduce_modulo(seed * JUMP_MULTIPLIERS[slot])
    stream[STATE_INDEX], stream[OUTPUT_INDEX] = stream[0], stream[1]


@inline_kernel
def _advance_stream(stream: Pointer, state: int, output: int) -> tuple[int, int, float]:
    """Return the next state, table output and uniform variate. The caller stores the first two."""
    state = _reduce_modulo(state * MULTIPLIER)
    slot = output >> 26
    output, stream[slot] = stream[slot], state
    return state, output, np.float64(min(np.float32(output * (1.0 / MODULUS)), MAX_UNIFORM))


@inline_kernel
def draw_uniform(stream: Pointer) -> float:
    """Draw a uniform variate in (0, 1), rounded to single precision."""
    stream[STATE_INDEX], stream[OUTPUT_INDEX], variate = _advance_stream(
        stream, stream[STATE_INDEX], stream[OUTPUT_INDEX]
    )
    return variate


@inline_kernel
def draw_index(stream: Pointer, count: int) -> int:
    """Draw an index from 0 to ``count - 1``, as ``ceil(u * count) - 1``."""
    return math.ceil(draw_uniform(stream) * count) - 1


@inline_kernel
def draw_without_replacement(
    stream: Pointer, pool: Pointer, pool_size: int, output: Pointer, draw_count: int
) -> None:
    """Move `draw_count` random elements from `pool` to `output`.

    Parameters
    ----------
    stream : pointer to int64, shape (STREAM_SIZE,)
    pool : pointer, shape (pool_size,)
        Modified in place: each drawn element is overwritten by the last remaining one.
    pool_size : int
    output : pointer, shape (draw_count,)
        Receives the elements in the order of drawing.
    draw_count : int
        At most `pool_size`.
    """
    state, table_output = stream[STATE_INDEX], stream[OUTPUT_INDEX]
    for i in range(draw_count):
        state, table_output, variate = _advance_stream(stream, state, table_output)
        index = math.ceil(variate * (pool_size - i)) - 1
        output[i] = pool[index]
        pool[index] = pool[pool_size - i - 1]
    stream[STATE_INDEX], stream[OUTPUT_INDEX] = state, table_output
