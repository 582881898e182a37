"""The collection of scores to analyze, and its loader for run directories."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from harness.exceptions import InputError
from harness.forest.hyperparameters import Hyperparameters, resolve_count
from harness.metrics.registry import DEFAULT_METRIC_NAMES, METRIC_DIRECTIONS
from harness.model_selection.confidence_intervals import estimate_nested_gains
from harness.models.forest_schema import UNLIMITED_DEPTH_THRESHOLD
from harness.runs.migrations import get_scored_curve
from harness.runs.store import read_manifest, read_rows
from harness.studies.learner_settings import collect_default_settings, describe_default_settings
from harness.studies.score_columns import ScoreColumns, select_full_size_scores
from harness.studies.split_scores import is_searched, read_split_scores
from harness.studies.study import Study
from harness.tunability.noise import EXPECTED_MAX_OF_TEN, estimate_noise_std
from harness.tunability.surface import ScoreSurface, build_surfaces

# The configuration around which the paper's figures vary each hyperparameter.
PAPER_CENTER = Hyperparameters(500, 3, 15, 15, 10, "logrank")
# Up to this many rows, no tree reaches UNREACHED_DEPTH, so all greater depth limits are replicates.
MAX_ROWS_FOR_DEPTH_REPLICATES = 500


@dataclass
class ScoreCollection:
    """One learner's scores from any number of sources.

    Attributes
    ----------
    surfaces : list of ScoreSurface
    nested_gains, noise, unsplittable : list of dict
        The rows of the tables `corrected`, `noise` and `unsplittable`.
    notes : list of str
        Descriptions of the sources.
    curve_kinds : set of str
        The kinds of survival curve behind the runs' "horizon" Brier scores.
    default_only : list of dict
        The `dataset`, `metric` and `default` score of each run without a search.
    split_scores : list of DataFrame
        Each run's scores by split.
    """

    surfaces: list[ScoreSurface] = field(default_factory=list)
    nested_gains: list[dict[str, Any]] = field(default_factory=list)
    noise: list[dict[str, Any]] = field(default_factory=list)
    unsplittable: list[dict[str, Any]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    curve_kinds: set[str] = field(default_factory=set)
    default_only: list[dict[str, Any]] = field(default_factory=list)
    split_scores: list[pd.DataFrame] = field(default_factory=list)

    def add_noise(
        self, surface: ScoreSurface, replicates: np.ndarray, is_paired: bool, repeat_count: int = 1
    ) -> None:
        """Record the noise of a mean of `repeat_count` scores, from shape (n_configurations, n_replicates)."""
        if len(replicates) > 1 and replicates.shape[1] > 1:
            std = estimate_noise_std(replicates, surface.sign, is_paired) / np.sqrt(repeat_count)
            self.noise.append(surface.key_columns | {"noise": std, "best_of_ten": EXPECTED_MAX_OF_TEN * std})

    def add_noise_from_depths(self, surface: ScoreSurface) -> None:
        """Record the noise, using the depth limits that no tree reaches as replicates."""
        depths = surface.grid.levels["nodedepth"]
        indices = [
            index for index, depth in enumerate(depths) if depth is None or depth >= UNLIMITED_DEPTH_THRESHOLD
        ]
        if surface.grid.is_complete and len(indices) > 1:
            scores = np.moveaxis(surface.to_array(), surface.grid.varied_names.index("nodedepth"), -1)
            self.add_noise(surface, scores[..., indices].reshape(-1, len(indices)), is_paired=False)

    def add_unsplittable(self, dataset: str, fraction: float, max_nodesize: float) -> None:
        """Record the fraction of the grid in which `nodesize` exceeds `max_nodesize`, so that no tree splits."""
        self.unsplittable.append(
            {"dataset": dataset, "share": fraction, "largest_useful_nodesize": max_nodesize}
        )


def add_run(collections: dict[str, ScoreCollection], run_directory: Path) -> None:
    """Add a run's scores to its learner's collection.

    Parameters
    ----------
    collections : dict of str to ScoreCollection
        By learner name. An entry is created if the run's learner has none.
    run_directory : Path
        The directory of a study.

    Raises
    ------
    InputError
        If the directory is not such a run, or a data set has no complete score yet.
    """
    settings = read_manifest(run_directory)["settings"]
    stored_scores = read_rows(run_directory, "scores")
    if not {"study", "data"} <= settings.keys() or stored_scores.empty:
        raise InputError(f"{run_directory} holds no scores of a grid. Run a search into it first.")
    study = Study.from_manifest(settings["study"], run_directory)
    collection = collections.setdefault(study.learner_name, ScoreCollection())
    columns, scoring = study.columns, study.scoring
    signs = settings.get("signs") or {name: METRIC_DIRECTIONS[name] for name in DEFAULT_METRIC_NAMES}
    default_scores, grid_scores, line_scores = (
        _select_complete_scores(columns, stored_scores, role, scoring.repeats)
        for role in ("default", "grid", "line")
    )
    metrics = [name for name in signs if name in stored_scores]
    default_means = columns.average_repeats(default_scores, metrics).set_index("dataset")
    fold_counts = {
        dataset: metadata.get("folds", scoring.folds) for dataset, metadata in settings["data"].items()
    }
    for dataset, metadata in settings["data"].items():
        scores = grid_scores[grid_scores["dataset"] == dataset].sort_values(columns.names, kind="stable")
        if (scores.empty and is_searched(study)) or dataset not in default_means.index:
            raise InputError(
                f"{run_directory} has no full-size score for {dataset} yet. Resume the run first."
            )
        if not is_searched(study):
            collection.default_only += [
                {"dataset": dataset, "metric": metric, "default": score}
                for metric, score in default_means.loc[dataset, metrics].dropna().items()
            ]
            continue
        shape = metadata["features"], len(metadata.get("causes", [1]))
        lines = line_scores[line_scores["dataset"] == dataset]
        for surface in _build_surfaces(
            study, dataset, shape, scores, lines, default_means.loc[dataset], signs
        ):
            collection.surfaces.append(surface)
            if scoring.repeats > 1:
                replicates = scores[surface.metric].to_numpy().reshape(-1, scoring.repeats)
                collection.add_noise(surface, replicates, surface.shared_folds, scoring.repeats)
            elif (
                not surface.shared_folds
                and metadata["rows"] <= MAX_ROWS_FOR_DEPTH_REPLICATES
                and study.learner_schema.is_tree_ensemble
            ):
                collection.add_noise_from_depths(surface)
        if study.learner_schema.is_tree_ensemble:
            row_count = metadata.get("training_rows") or metadata["rows"] - (
                0 if scoring.out_of_bag else metadata["rows"] // fold_counts[dataset]
            )
            max_nodesize = study.get_default_configuration(dataset, *shape).compute_max_nodesize(row_count)
            nodesizes = study.build_space(dataset, *shape).values["nodesize"]
            fraction = np.mean([resolve_count(nodesize, row_count) > max_nodesize for nodesize in nodesizes])
            collection.add_unsplittable(dataset, float(fraction), max_nodesize)
    if len(outer_scores := read_rows(run_directory, "nested")):
        outer_scores = outer_scores.sort_values(["dataset", "metric"], ascending=[True, False])
        collection.nested_gains += estimate_nested_gains(outer_scores, signs, fold_counts).to_dict("records")
    collection.split_scores.append(read_split_scores(run_directory, stored_scores, is_searched(study)))
    _describe_run(collection, run_directory, study, settings)


def _build_surfaces(
    study: Study,
    dataset: str,
    shape: tuple[int, int],
    grid_scores: pd.DataFrame,
    line_scores: pd.DataFrame,
    default_scores: pd.Series,
    signs: Mapping[str, int],
) -> list[ScoreSurface]:
    """Build a surface for each metric that the data set has. `shape` is its numbers of features and of causes."""
    columns, space, default = (
        study.columns,
        study.build_space(dataset, *shape),
        study.get_default_configuration(dataset, *shape),
    )
    signs = {name: sign for name, sign in signs.items() if pd.notna(default_scores.get(name))}
    levels = {
        name: [_to_level(columns, name, value) for value in values] for name, values in space.values.items()
    }
    center = _to_levels(columns, space.locate_default(default))
    surfaces = [
        replace(surface, shared_folds=study.scoring.protocol == "paired")
        for surface in build_surfaces(dataset, grid_scores, signs, levels, center, default_scores)
    ]
    if line_scores.empty:
        return surfaces
    line_center = _to_levels(columns, default)
    line_levels = {name: [*dict.fromkeys([*levels[name], level])] for name, level in line_center.items()}
    line_surfaces = build_surfaces(dataset, line_scores, signs, line_levels, line_center, default_scores)
    return [replace(surface, lines=lines) for surface, lines in zip(surfaces, line_surfaces, strict=True)]


def _describe_run(
    collection: ScoreCollection, run_directory: Path, study: Study, settings: Mapping[str, Any]
) -> None:
    """Add notes on the run's protocol, its learner's settings and its kind of survival curve."""
    scoring = study.scoring
    collection.notes.append(
        f"{run_directory}: protocol {scoring.protocol}, search {study.search}, {scoring.repeats} repeat(s)."
    )
    # A user's own learner is not loaded here, so only its defaults in the study file are known.
    learner_defaults = study.registered_model.defaults if study.registered_model else {}
    collection.notes += describe_default_settings(
        collect_default_settings(study, learner_defaults, settings["data"])
    )
    if scoring.convention == "horizon" and study.learner_schema.is_tree_ensemble:
        collection.curve_kinds.add(curve_kind := get_scored_curve(settings))
        collection.notes.append(f"{run_directory}: the Brier scores are of {curve_kind} curves.")


def _to_level(columns: ScoreColumns, name: str, value: Any) -> Any:
    """Return the value's cell in the stored scores, but an integer as itself even in a column of floats."""
    cell = columns.encode_value(name, value)
    return cell if isinstance(cell, str) else value


def _to_levels(columns: ScoreColumns, configuration: Any) -> dict[str, Any]:
    return {name: _to_level(columns, name, configuration._asdict()[name]) for name in columns.names}


def _select_complete_scores(
    columns: ScoreColumns, stored_scores: pd.DataFrame, role: str, repeat_count: int
) -> pd.DataFrame:
    """Select the full-size scores of the configurations that have every repeat, so that means are comparable."""
    scores = select_full_size_scores(
        columns.cast_columns(stored_scores[stored_scores["role"] == role])
    ).drop_duplicates(columns.key_columns)
    scores = scores.sort_values("fold_seed", kind="stable")
    if repeat_count == 1:
        return scores
    group_sizes = scores.groupby(["dataset", *columns.names], dropna=False)["trees"].transform("size")
    return scores[group_sizes == repeat_count]
