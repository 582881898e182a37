"""Creation and resumption of a run, for any command."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.forest.engines.registry import validate_engine
from harness.model_selection.splitters import PredefinedSplit, count_equivalent_folds
from harness.runs.manifest import find_default_directory
from harness.runs.migrations import KAPLAN_MEIER_CURVE
from harness.runs.progress import Progress
from harness.runs.run import Run, create_executor
from harness.runs.store import RunStore, SupersedingPolicy
from harness.runs.versions import SoftwareRequirements
from harness.survival.dataset import TRAIN_ONLY, AnyDataset


@dataclass(frozen=True)
class RunOptions:
    """Execution options. None of them changes a score."""

    engine: str = "fast"
    out: Path | str | None = None  # None: a directory under runs/, named after the settings
    jobs: int | None = None  # None: every core
    scheduler: str | None = None  # a Dask scheduler's address; None: this machine
    data_dir: Path | str | None = None
    progress: Progress | None = None
    policy: SupersedingPolicy | None = None  # None: a directory that holds another run is refused


def skip_warm_up() -> None:
    """Do nothing: the warm-up for runs whose workers load their own dependencies."""


def describe_dataset(data: AnyDataset) -> dict[str, Any]:
    """Return the counts and the digest that identify `data` in a manifest."""
    metadata: dict[str, Any] = {
        "rows": len(data),
        "events": int(data.event.sum()),
        "features": data.feature_count,
        "sha256": data.compute_digest(),
    }
    if data.causes.is_multiple:
        metadata |= {"causes": data.causes.names, "counted": data.causes.target_codes}
    if data.fold is not None:
        metadata["folds"] = PredefinedSplit().count_splits(data)
        if training_row_count := int((data.fold == TRAIN_ONLY).sum()):
            metadata["training_rows"] = training_row_count
    if data.splits:
        metadata["splits"] = len(data.splits)
        metadata["folds"] = count_equivalent_folds(data.splits)
        metadata["training_rows"] = max(len(split.train) for split in data.splits)
    return metadata


def open_run(
    command: str,
    name: str,
    settings: dict[str, Any],
    context: Any,
    software: SoftwareRequirements,
    options: RunOptions,
    inputs: Iterable[object] = (),
    warm_up: Callable[[], None] = skip_warm_up,
) -> Run:
    """Create or resume the run directory for `settings`.

    Parameters
    ----------
    command : str
        The command's name, for the manifest.
    name : str
        The prefix of the default directory's name.
    settings : dict
        Everything that determines the results. A resumed run must have the same settings.
    context : object
        The first argument of every task.
    software : SoftwareRequirements
        The software whose versions are recorded.
    options : RunOptions
    inputs : iterable, optional
        The input files, which outputs must not overwrite.
    warm_up : callable, optional
        Called once, before the workers are forked.

    Returns
    -------
    Run
        A context manager that releases the directory and the workers on exit.

    Raises
    ------
    InputError
        If the directory holds a different run, or another command is writing to it.
    """
    validate_engine(options.engine)
    executor = create_executor(context, warm_up, software, options.jobs, options.scheduler)
    run_directory = Path(options.out or find_default_directory(name, settings))
    return Run(
        RunStore(run_directory, command, settings, software.get_versions(), inputs, options.policy),
        executor,
        options.progress,
    )


def get_default_scoring_settings(metrics: Iterable[str]) -> dict[str, Any]:
    """Return the run settings that define its `horizon` scores, so that resuming never mixes definitions."""
    return KAPLAN_MEIER_CURVE | {"scores": list(metrics)}
