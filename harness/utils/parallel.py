"""Resolving the job count, and mapping over a thread pool."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

from harness.exceptions import InputError

MAX_JOBS = 1024


def resolve_job_count(jobs: int | None) -> int:
    """Return `jobs` if it is positive. As in joblib, -1 means every available core, and -2 all but one.

    None also means every core. The available cores are limited by the CPU affinity and a container's CPU quota.

    Raises
    ------
    InputError
        If `jobs` is 0, or its magnitude exceeds `MAX_JOBS`.
    """
    jobs = -1 if jobs is None else jobs
    if not 1 <= abs(jobs) <= MAX_JOBS:
        raise InputError(
            f"jobs must be from 1 to {MAX_JOBS}, or -1 for every core and -2 for all but one, got {jobs}."
        )
    if jobs > 0:
        return jobs
    from joblib import cpu_count  # slow to import

    return max(1, cpu_count() + 1 + jobs)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], thread_count: int
) -> list[Result]:
    """Return `function(item)` for each of `items`, in order. It is faster only if `function` releases the GIL."""
    if thread_count == 1 or len(items) == 1:
        return list(map(function, items))
    futures = [_get_thread_pool(thread_count - 1, os.getpid()).submit(function, item) for item in items]
    try:
        # The calling thread works from the last item backwards, on those that no pool thread has started.
        local_results = {
            index: function(items[index]) for index in reversed(range(len(items))) if futures[index].cancel()
        }
        return [
            local_results[index] if index in local_results else future.result()
            for index, future in enumerate(futures)
        ]
    finally:
        for future in futures:
            future.cancel()


@lru_cache(1)
def _get_thread_pool(thread_count: int, process_id: int) -> ThreadPoolExecutor:
    """Return a cached pool, since starting threads takes a fifth of a small forest's time.

    `process_id` is part of the cache key, because a forked process needs its own pool.
    """
    return ThreadPoolExecutor(thread_count)
