"""The parts of R's random number generators with which mlr3 and randomForestSRC draw rows and forest seeds."""

import numpy as np

from harness.compiled.kernels import inline_kernel, kernel

UINT32_MAX = 2**32 - 1
# L'Ecuyer's MRG32k3a combines two recurrences, each a 3 x 3 matrix modulo its own prime.
PRIMES = (4294967087, 4294944443)
RECURRENCES = ([[0, 1, 0], [0, 0, 1], [-810728, 1403580, 0]], [[0, 1, 0], [0, 0, 1], [-1370589, 0, 527612]])


def _compute_jump_matrices(log2_step_count: int) -> np.ndarray:
    """Return the two matrices that advance the generator by 2^log2_step_count steps."""
    matrices = []
    for recurrence, prime in zip(RECURRENCES, PRIMES, strict=True):
        matrix = np.array(recurrence, dtype=object) % prime
        for _ in range(log2_step_count):
            matrix = matrix @ matrix % prime
        matrices.append(matrix)
    return np.array(matrices, np.uint64)


STEP_MATRICES = _compute_jump_matrices(0)
SUBSTREAM_MATRICES = _compute_jump_matrices(76)
STREAM_MATRICES = _compute_jump_matrices(127)


@kernel
def seed_twister(seed: int) -> np.ndarray:
    """Return the Mersenne Twister's state after R's `set.seed(seed)`: the next word's index, then 624 words."""
    twister_state = np.empty(625, np.int64)
    state = _scramble_seed(seed)
    for k in range(625):
        state = twister_state[k] = _advance_lcg(state)
    twister_state[0] = 624
    return twister_state


@kernel
def draw_sample(twister_state: np.ndarray, population_size: int, sample_size: int) -> np.ndarray:
    """Return R's `sample.int(population_size, sample_size) - 1`, and advance `twister_state`."""
    sample, remaining = np.arange(sample_size), np.arange(population_size)
    for k in range(sample_size):
        index = _draw_index(twister_state, population_size - k)
        sample[k] = remaining[index]
        remaining[index] = remaining[population_size - k - 1]
    return sample


@kernel
def draw_forest_seed(twister_state: np.ndarray) -> int:
    """Return the seed that `rfsrc` draws if it is given none, and advance `twister_state`."""
    return _scale_forest_seed(_draw_word(twister_state) / 2**32)


@kernel
def draw_permutation_and_seeds(
    seed: int, sample_count: int, seed_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return R's `sample.int(sample_count) - 1` after `set.seed(seed)`, and then `seed_count` forest seeds."""
    twister_state = seed_twister(seed)
    permutation = draw_sample(twister_state, sample_count, sample_count)
    # Changing the kind of generator seeds the new one with a draw from the old.
    return permutation, _draw_stream_seeds(int(_draw_word(twister_state) / 2**32 * UINT32_MAX), seed_count)


@inline_kernel
def _scale_forest_seed(uniform: float) -> int:
    """Return R's `round(runif(1, 1, 1e6))` for one uniform draw."""
    return int(np.rint(1 + (1e6 - 1) * uniform))


@inline_kernel
def _advance_lcg(state: int) -> int:
    return (69069 * state + 1) & UINT32_MAX


@inline_kernel
def _scramble_seed(state: int) -> int:
    for _ in range(50):
        state = _advance_lcg(state)
    return state


@inline_kernel
def _draw_word(twister_state: np.ndarray) -> int:
    """Draw 32 bits from the Mersenne Twister, regenerating each state word when it is reached."""
    k = twister_state[0] % 624
    merged_bits = (twister_state[1 + k] & 0x80000000) | (twister_state[1 + (k + 1) % 624] & 0x7FFFFFFF)
    word = twister_state[1 + (k + 397) % 624] ^ (merged_bits >> 1) ^ (0x9908B0DF * (merged_bits & 1))
    twister_state[0], twister_state[1 + k] = k + 1, word
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


@inline_kernel
def _draw_index(twister_state: np.ndarray, limit: int) -> int:
    """Draw an integer in [0, limit) by rejection sampling, using 16 bits of each word."""
    bit_count = 0
    while 1 << bit_count < limit:
        bit_count += 1
    while True:
        value = 0
        for _ in range(bit_count // 16 + 1):
            value = (value << 16) | (_draw_word(twister_state) >> 16)
        value &= (1 << bit_count) - 1
        if value < limit:
            return value


@inline_kernel
def _draw_stream_seeds(seed: int, seed_count: int) -> np.ndarray:
    stream = np.empty((2, 3), np.uint64)
    state = _scramble_seed(seed)
    for k in range(6):
        state = _advance_lcg(state)
        while state >= PRIMES[1]:
            state = _advance_lcg(state)
        stream[k // 3, k % 3] = state
    seeds = np.empty(seed_count, np.int64)
    for k in range(seed_count):
        substream = _advance_stream(_advance_stream(stream, SUBSTREAM_MATRICES), STEP_MATRICES)
        combined = (np.int64(substream[0, 2]) - np.int64(substream[1, 2]) - 1) % PRIMES[0] + 1
        seeds[k] = _scale_forest_seed(combined / (PRIMES[0] + 1))
        stream = _advance_stream(stream, STREAM_MATRICES)
    return seeds


@inline_kernel
def _advance_stream(stream: np.ndarray, jump_matrices: np.ndarray) -> np.ndarray:
    result = np.zeros((2, 3), np.uint64)
    for component in range(2):
        prime = np.uint64(PRIMES[component])
        for i in range(3):
            for j in range(3):
                result[component, i] = (
                    result[component, i] + jump_matrices[component, i, j] * stream[component, j]
                ) % prime
    return result
