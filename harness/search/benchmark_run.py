"""The run directory in which several models are tuned on one holdout."""

from collections.abc import Iterable, Sequence

from harness.fleet.fleet import Fleet
from harness.models.candidate import Candidate
from harness.runs.initialization import RunOptions, open_run
from harness.runs.migrations import KAPLAN_MEIER_CURVE
from harness.runs.run import Run
from harness.runs.versions import SoftwareRequirements
from harness.search.benchmark_step import BenchmarkContext
from harness.utils.pickling import Pickled

MAX_STEP_COUNT = 10_000


def partition_by_availability(candidates: Sequence[Candidate]) -> tuple[list[Candidate], dict[str, str]]:
    """Return the candidates that can run on this machine, and the reason why each other one cannot, by name."""
    reasons = {candidate.name: reason for candidate in candidates if (reason := candidate.unavailable_reason)}
    return [candidate for candidate in candidates if candidate.name not in reasons], reasons


def pickle_models(candidates: Iterable[Candidate]) -> dict[str, Pickled[Candidate]]:
    """Return `candidates` by name, in the form in which workers receive them."""
    return {candidate.name: Pickled(candidate) for candidate in candidates}


def collect_requirements(candidates: Iterable[Candidate]) -> SoftwareRequirements:
    """Return the software whose versions determine the scores of `candidates`."""
    return SoftwareRequirements(
        modules=tuple(sorted({"optuna"}.union(*(candidate.needs for candidate in candidates))))
    )


def open_benchmark_run(
    fleet: Fleet, context: BenchmarkContext, candidates: Iterable[Candidate], options: RunOptions
) -> Run:
    """Create or resume the run for `context`, whose holdout is from `fleet`. Models and steps can be added later.

    Raises
    ------
    InputError
        If `options.out` holds a different run.
    """
    settings = {
        "benchmark": {"seed": context.seed, "paper": context.paper, "with_history": context.with_history},
        "data": {
            "rows": len(fleet.observations.age),
            "sha256": [part.compute_digest() for part in context.holdout.parts],
        },
    } | KAPLAN_MEIER_CURVE
    software = collect_requirements(candidates)
    return open_run("benchmark", "benchmark", settings, context, software, options)
