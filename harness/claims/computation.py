"""Computation of the values that claims refer to."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from harness.claims.importance import ImportanceCalculator
from harness.claims.recording import build_study_fingerprint
from harness.claims.schema import IMPORTANCE_METRIC, NESTED_COLUMNS, Claim, Fingerprint
from harness.exceptions import InputError, SetupError, make_unknown_name_error
from harness.models.schema import Configuration
from harness.runs.initialization import RunOptions
from harness.search.values import read_settings
from harness.studies.execution import StudyResult, run_study
from harness.studies.r_verification import find_r_error
from harness.studies.runner import StudyRunner, open_study
from harness.studies.study import Study
from harness.studies.tasks import Trial
from harness.utils.seeds import derive_seed


class ComputedValue(NamedTuple):
    """The computed counterpart of one claim."""

    dataset: str
    actual: float  # with the study's seed; R's value if R fitted the model
    r_comparisons: Sequence[tuple[str, float, float]] = ()  # (metric, R's score, the fast engine's score)
    seed_samples: np.ndarray | None = None  # the value under other seeds
    error: str | None = None  # why there is no value
    r_error: str | None = None  # why the installed R cannot confirm it


class ComputedClaims(NamedTuple):
    """The computed values of several claims, and the fingerprint of their study or script."""

    values: list[ComputedValue]
    fingerprint: Fingerprint | None = None


def compute_claims(
    claims: Sequence[Claim],
    claims_directory: Path,
    with_r: bool,
    options: RunOptions,
    require_r: bool = False,
) -> ComputedClaims:
    """Compute the values of `claims`, which all refer to one study.

    The study's path is relative to `claims_directory`, and its runs are stored under `options.out`. If `with_r`
    is true and the installed R lacks the study's `rng_version`, that is a `SetupError` if `require_r` is true, and is
    otherwise reported in each value's `r_error`.
    """
    study_path = claims_directory / claims[0].source
    study = Study.from_file(
        study_path if study_path.is_file() else claims[0].source, **claims[0].options.model_dump()
    )
    datasets = [_resolve_dataset_name(claim, study) for claim in claims]
    study = study.apply_overrides(datasets)
    values: dict[int, ComputedValue] = {}
    for requires_search in sorted({claim.requires_search for claim in claims}):
        claims_by_index = {
            index: claim for index, claim in enumerate(claims) if claim.requires_search == requires_search
        }
        run_study = (
            study
            if requires_search
            else _extend_search_spaces(
                study, [(datasets[index], claim) for index, claim in claims_by_index.items()]
            )
        )
        r_error = find_r_error(run_study) if with_r else None
        if r_error and require_r:
            raise SetupError(r_error)
        with open_study(
            "check", run_study, replace(options, out=Path(str(options.out), str(requires_search)))
        ) as runner:
            # A study with r_options runs only in R, so there is no second engine to compare.
            compare_engines = (
                with_r and not r_error and study.learner_schema.has_r_reference and runner.engine == "fast"
            )
            indices_by_function: dict[Callable[..., list[ComputedValue]], list[int]] = {}
            for index, claim in claims_by_index.items():
                function = _select_computation(claim, runner.problems[datasets[index]].metrics)
                indices_by_function.setdefault(function, []).append(index)
            for compute_values, indices in indices_by_function.items():
                group_values = compute_values(
                    runner, [(datasets[index], claims[index]) for index in indices], compare_engines
                )
                for index, value in zip(indices, group_values, strict=True):
                    values[index] = value._replace(r_error=r_error)
    return ComputedClaims(
        [values[index] for index in range(len(claims))], build_study_fingerprint(study, runner.problems)
    )


def _select_computation(claim: Claim, metrics: Sequence[str]) -> Callable[..., list[ComputedValue]]:
    """Return the function that computes `claim`, whose data set has `metrics`."""
    if claim.feature is not None:
        return _compute_importance_values
    if claim.metric in metrics:
        return _compute_searched_values if claim.requires_search else _compute_fitted_values
    if claim.metric == IMPORTANCE_METRIC:
        raise claim.make_error(f'metric = "{IMPORTANCE_METRIC}" requires `feature`.')
    raise claim.make_error(
        make_unknown_name_error("metric of its study", claim.metric, metrics).format_message()
    )


def _resolve_dataset_name(claim: Claim, study: Study) -> str:
    names_by_lowercase = {name.lower(): name for name in study.data}
    if claim.dataset is None and len(study.data) == 1:
        return next(iter(study.data))
    if (claim.dataset or "").lower() not in names_by_lowercase:
        raise claim.make_error(make_unknown_name_error("dataset", claim.dataset, study.data).format_message())
    return names_by_lowercase[str(claim.dataset).lower()]


def _parse_claim_settings(claim: Claim, study: Study) -> dict[str, object]:
    try:
        return read_settings(claim.of, study.model) if isinstance(claim.of, dict) else {}
    except InputError as error:
        raise claim.make_error(error.format_message()) from None


def _extend_search_spaces(study: Study, claims: Sequence[tuple[str, Claim]]) -> Study:
    """Disable the search and add the claims' settings to the spaces, so that the run's tables can store them."""
    spaces = {
        name: {key: [*values] for key, values in data.space.items()} for name, data in study.data.items()
    }
    for dataset, claim in claims:
        for name, value in _parse_claim_settings(claim, study).items():
            spaces[dataset].setdefault(name, [*study.space.get(name, ())]).append(value)
    data = {name: config.model_copy(update={"space": spaces[name]}) for name, config in study.data.items()}
    return study.apply_overrides(search="none", data=data)


def _build_reseeded_studies(study: Study, claim: Claim) -> list[Study]:
    return [
        study.model_copy(update={"seed": derive_seed(study.seed, "claim", index)})
        for index in range(claim.seed_count)
    ]


def _build_trials(study: Study, dataset: str, claim: Claim, configuration: Configuration) -> list[Trial]:
    seeds = (
        study.get_fold_seeds(dataset, configuration)
        if isinstance(claim.of, dict)
        else study.shared_fold_seeds
    )
    return [
        Trial(configuration, study.learner_schema.count_trees(configuration), seed)
        for seed in (seeds if claim.fold_seed is None else [claim.fold_seed])
    ]


def _compute_fitted_values(
    runner: StudyRunner, claims: Sequence[tuple[str, Claim]], with_r: bool
) -> list[ComputedValue]:
    study = runner.study
    requested_trials = []  # indexed by claim, study seed and repetition
    for dataset, claim in claims:
        configuration = runner.defaults[dataset]._replace(**_parse_claim_settings(claim, study))
        requested_trials.append(
            [
                _build_trials(reseeded_study, dataset, claim, configuration)
                for reseeded_study in (study, *_build_reseeded_studies(study, claim))
            ]
        )

    def compute_scores(stage: str, seed_slice: slice, engine: str) -> dict[tuple[str, Trial], pd.Series]:
        """Score the trials in `seed_slice`, fitting once each trial that several claims share."""
        trials: dict[str, list[Trial]] = {}
        for (dataset, _), trials_by_seed in zip(claims, requested_trials, strict=True):
            claim_trials = (trial for repeats in trials_by_seed[seed_slice] for trial in repeats)
            trials[dataset] = list(dict.fromkeys([*trials.get(dataset, ()), *claim_trials]))
        rows = runner.score_trials(stage, trials, "claim", engine)
        keys = [(dataset, trial) for dataset in trials for trial in trials[dataset]]
        return {key: row for key, (_, row) in zip(keys, rows.iterrows(), strict=True)}

    fast_scores = compute_scores("The claims", slice(None), runner.engine)
    reference_scores = compute_scores("The claims, in R", slice(1), "rfsrc") if with_r else fast_scores
    values = []
    for (dataset, claim), (primary_trials, *reseeded_trials) in zip(claims, requested_trials, strict=True):
        actual = np.mean([reference_scores[dataset, trial][claim.metric] for trial in primary_trials])
        metrics = runner.problems[dataset].metrics if with_r else []
        r_comparisons = [
            (name, reference_scores[dataset, trial][name], fast_scores[dataset, trial][name])
            for trial in primary_trials
            for name in metrics
        ]
        seed_samples = [
            np.mean([fast_scores[dataset, trial][claim.metric] for trial in repeats])
            for repeats in reseeded_trials
        ]
        values.append(
            ComputedValue(
                dataset, float(actual), r_comparisons, np.array(seed_samples) if seed_samples else None
            )
        )
    return values


def _compute_importance_values(
    runner: StudyRunner, claims: Sequence[tuple[str, Claim]], with_r: bool
) -> list[ComputedValue]:
    study, values = runner.study, []
    calculators = {name: ImportanceCalculator(study, problem) for name, problem in runner.problems.items()}
    for dataset, claim in claims:
        configuration = runner.defaults[dataset]._replace(**_parse_claim_settings(claim, study))
        compute_value = partial(calculators[dataset].compute_value, claim, configuration)
        seed = study.seed if claim.fold_seed is None else claim.fold_seed
        try:
            value = compute_value(seed, runner.engine)
        except InputError as error:
            raise claim.make_error(error.format_message()) from None
        actual = compute_value(seed, "rfsrc") if with_r else value
        samples = [
            compute_value(other.seed, runner.engine) for other in _build_reseeded_studies(study, claim)
        ]
        r_comparisons = [(IMPORTANCE_METRIC, actual, value)] if with_r else []
        values.append(ComputedValue(dataset, actual, r_comparisons, np.array(samples) if samples else None))
    return values


def _get_searched_value(result: StudyResult, dataset: str, claim: Claim) -> float:
    if claim.of not in NESTED_COLUMNS:
        return result.get_value(dataset, str(claim.metric), claim.of)
    return float(
        result.corrected.set_index(["dataset", "metric"]).at[
            (dataset, claim.metric), NESTED_COLUMNS[claim.of]
        ]
    )


def _compute_searched_values(
    runner: StudyRunner, claims: Sequence[tuple[str, Claim]], with_r: bool
) -> list[ComputedValue]:
    results: dict[tuple[str, int], StudyResult] = {}

    def get_result(dataset: str, study: Study) -> StudyResult:
        if (dataset, study.seed) not in results:
            dataset_runner = replace(runner, study=study, problems={dataset: runner.problems[dataset]})
            results[dataset, study.seed] = run_study(dataset_runner, with_r and study is runner.study)
        return results[dataset, study.seed]

    values = []
    for dataset, claim in claims:
        if runner.study.search == "none" or (claim.of in NESTED_COLUMNS and not runner.study.scoring.nested):
            raise claim.make_error(f"its study has no search that gives a {claim.of}.")
        primary_result = get_result(dataset, runner.study)
        metrics = runner.problems[dataset].metrics
        r_comparisons = [
            (name, row[f"r_{name}"], row[name])
            for row in primary_result.audit.to_dict("records")
            for name in metrics
        ]
        seed_samples = [
            _get_searched_value(get_result(dataset, reseeded_study), dataset, claim)
            for reseeded_study in _build_reseeded_studies(runner.study, claim)
        ]
        values.append(
            ComputedValue(
                dataset,
                _get_searched_value(primary_result, dataset, claim),
                r_comparisons,
                np.array(seed_samples) if seed_samples else None,
            )
        )
    return values
