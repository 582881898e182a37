"""`harness compare`: R, the fast engine, ranger and scikit-survival on the same folds."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.fleet.schema import TableSchema
from harness.forest.hyperparameters import (
    HYPERPARAMETER_NAMES,
    Hyperparameters,
    validate_integer,
    warn_if_unsplittable,
)
from harness.forest.parameter_mapping import build_sksurv_mapping
from harness.io.reading import Source
from harness.report.comparison_result import ComparisonResult
from harness.report.writer import write_report
from harness.runs.initialization import RunOptions, describe_dataset, get_default_scoring_settings, open_run
from harness.runs.progress import Progress
from harness.runs.tasks import Task
from harness.runs.versions import SoftwareRequirements
from harness.search.warm_up import make_warm_up
from harness.studies.comparison import ComparisonContext, compare_metrics, compare_outputs, evaluate_model
from harness.studies.comparison_setup import FOLD_COUNT, build_comparison_learners, load_comparison_problem
from harness.studies.comparison_tables import (
    ENGINE_MISMATCH,
    USE_UNO_NOTE,
    annotate_metric_differences,
    compute_model_differences,
    select_example_curves,
    summarize_scores,
)
from harness.studies.r_verification import AGREEMENT_TOLERANCE
from harness.utils.dependencies import require_scikit_survival


def compare(
    data: Source = "FD001",
    seeds: int = 5,
    seed: int = 1,
    out: Path | str | None = None,
    jobs: int | None = None,
    data_dir: Path | str | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> ComparisonResult:
    """Cross-validate randomForestSRC, the fast engine, ranger and scikit-survival on the same five folds.

    Parameters
    ----------
    data : str, Path or DataFrame, default "FD001"
        A C-MAPSS subset ("FD001" to "FD004") or a table, of at most 20,000 samples.
    seeds : int, default 5
        The number of forest seeds per model, from 2 to 1000, used to estimate seed noise.
    seed : int, default 1
        The seed of the folds and the forests.
    out : str or Path, optional
        The run directory. Default: one under runs/, named after the settings.
    jobs : int, optional
        The number of worker processes. Default: one per core.
    data_dir : str or Path, optional
        The directory of the public data sets.
    progress : Progress, optional
        The receiver of progress updates.
    **settings
        The fields of `Hyperparameters`: `ntree`, `mtry`, `nodesize`, `nodedepth`, `nsplit`, `splitrule`,
        `ntime`, `samptype`, `sampsize`, `cause`, `case_wt`, `rng_version`.

        The column options, as for `tune`: `layout`, `time`, `remaining`, `event`, `event_value`,
        `running_value`, `unit`, `machine`, `start`, `entry`, `count`, `as_of`, `time_unit`, `landmark`,
        `condition`, `drop`, `keep`, `categorical`, `missing_value`, `sheet`.

    Returns
    -------
    ComparisonResult
        `scores` and `differences` compare the models. `passed` is false if the fast engine differs from R, and
        `confirmed_by_r` is true only if R was run and agreed. The class documents the other fields.

    Raises
    ------
    InputError
        If the data or an argument is invalid, or `out` holds a different run.
    SetupError
        If scikit-survival is not installed, or a task fails.

    Examples
    --------
    >>> result = harness.compare("FD001", ntree=100, seeds=3)
    >>> result.differences[["models", "metric", "verdict"]]
    """
    require_scikit_survival("`compare`")
    overrides = {
        name: value for name in HYPERPARAMETER_NAMES if (value := settings.pop(name, None)) is not None
    }
    weight_column = Hyperparameters(**overrides).validate().case_wt
    validate_integer("seeds", seeds, 2, 1000)
    validate_integer("seed", seed, 0)
    name, problem, notes = load_comparison_problem(
        data, TableSchema.from_mapping(settings), [weight_column] if weight_column else [], data_dir
    )
    hyperparameters = Hyperparameters.from_r_defaults(*problem.shape)._replace(**overrides).validate()
    hyperparameters.check_compatibility(problem.data)
    training_row_count = len(problem.data) * (FOLD_COUNT - 1) // FOLD_COUNT
    warn_if_unsplittable(hyperparameters, training_row_count)
    learners = build_comparison_learners(hyperparameters, problem, training_row_count, notes)
    notes.append(
        f"Protocol: paired. {FOLD_COUNT} stratified folds from seed {seed}, and {seeds} seeds for each forest."
    )
    tasks = [
        Task(evaluate_model, (name, seed, seed_index)) for seed_index in range(seeds) for name in learners
    ]
    run_settings: dict[str, Any] = {"compare": hyperparameters.given, "seed": seed, "seeds": seeds}
    run_settings |= {"data": describe_dataset(problem.data)} | get_default_scoring_settings(problem.metrics)
    options = RunOptions(out=out, jobs=jobs, progress=progress)
    with open_run(
        "compare",
        "compare",
        run_settings,
        ComparisonContext(problem, learners),
        SoftwareRequirements(r=True, ranger=True),
        options,
        [data],
        make_warm_up([hyperparameters.splitrule], problem.data),
    ) as run:
        model_scores = run.compute_tasks("Forests", "models", tasks)
        metrics = run.compute_tasks(
            "Metrics", "metrics", [Task(compare_metrics, (hyperparameters, seed, "rfsrc" in learners))]
        )
        mapping = pd.DataFrame(
            build_sksurv_mapping(hyperparameters, problem.data.feature_count, training_row_count),
            columns=["randomForestSRC", "scikit-survival", "remark"],
        )
        outputs = pd.DataFrame(columns=["output", "difference"])
        if "rfsrc" in learners and problem.data.follow_up_time is problem.data.time:
            outputs = run.compute_tasks(
                "Explanations", "outputs", [Task(compare_outputs, (hyperparameters, seed or 1))]
            )
            notes.append(USE_UNO_NOTE)
        outputs["verdict"] = np.where(
            outputs["difference"] <= AGREEMENT_TOLERANCE, "identical", ENGINE_MISMATCH
        )
        result = ComparisonResult(
            scores=summarize_scores(model_scores, problem.metrics),
            differences=compute_model_differences(model_scores, problem.metrics),
            mapping=mapping,
            metrics=annotate_metric_differences(metrics),
            outputs=outputs,
            curves=select_example_curves(model_scores, problem),
            notes=notes,
            folder=run.store.directory,
        )
        write_report(
            run.store.outputs, "report", f"R beside Python: {name}", result.build_sections(), result.frames
        )
    return result
