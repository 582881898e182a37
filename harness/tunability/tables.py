"""Every tunability table that a set of scores supports."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import get_type_hints

import numpy as np
import pandas as pd

from harness.io.frames import get_frame_attributes
from harness.tunability import levels, variance
from harness.tunability.excess_gains import find_excess_gains
from harness.tunability.surface import ScoreSurface

COMPARISON_TABLE_NAMES = ("learners", "differences", "difference_summary")


@dataclass(frozen=True)
class TunabilityTables:
    """The result of `tunability_tables`. A table that the scores do not support is empty.

    Attributes
    ----------
    model, hyperparameters, pairs : DataFrame
        By data set and metric, the gain from tuning everything, one hyperparameter, and two.
    model_summary, hyperparameter_summary, pair_summary : DataFrame
        The mean, median and quantiles of those gains over the data sets.
    values : DataFrame
        Each value's score, with the other hyperparameters at their defaults.
    ranges : DataFrame
        The data sets' best values, and their 5% and 95% quantiles.
    optimal_defaults : DataFrame
        The configuration with the best mean score, and its leave-one-data-set-out gain.
    variance, marginals : DataFrame
        The functional ANOVA over the grid, and each value's mean and best score.
    excess_gains : DataFrame
        Each gain of a hyperparameter or pair that exceeds the model's, with the reason.
    notes : list of str
        The sources, their default settings, and why a table is empty or partial.
    corrected, corrected_summary : DataFrame
        The gain from nested cross-validation with its 95% interval, by data set and over the data sets.
    noise : DataFrame
        A score's standard deviation, and the expected gain of the best of ten equivalent configurations.
    unsplittable : DataFrame
        The fraction of the grid in which no tree can split.
    learners : DataFrame
        With several learners, their mean scores and gains. Every other table then has the column `learner`.
    differences, difference_summary : DataFrame
        With several learners, the paired difference of every two on identical splits, with its 95% interval, by
        data set and over the data sets. These have the columns `first` and `second` in place of `learner`.
    learner : str or None
        The name of the only learner. None with several, or if a table of scores does not say.
    """

    model: pd.DataFrame
    model_summary: pd.DataFrame
    hyperparameters: pd.DataFrame
    hyperparameter_summary: pd.DataFrame
    pairs: pd.DataFrame
    pair_summary: pd.DataFrame
    values: pd.DataFrame
    ranges: pd.DataFrame
    optimal_defaults: pd.DataFrame
    variance: pd.DataFrame
    marginals: pd.DataFrame
    excess_gains: pd.DataFrame
    notes: list[str]
    # These are not derived from the surfaces.
    corrected: pd.DataFrame = field(default_factory=pd.DataFrame)
    corrected_summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    noise: pd.DataFrame = field(default_factory=pd.DataFrame)
    unsplittable: pd.DataFrame = field(default_factory=pd.DataFrame)
    learners: pd.DataFrame = field(default_factory=pd.DataFrame)
    differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    difference_summary: pd.DataFrame = field(default_factory=pd.DataFrame)
    learner: str | None = None

    def select_learner(self, learner: str) -> TunabilityTables:
        """Return one learner's rows of every table, without the column `learner` and without the notes."""
        frames = {
            name: pd.DataFrame()
            if name in COMPARISON_TABLE_NAMES
            else frame[frame["learner"] == learner].drop(columns="learner")
            for name, frame in self.frames.items()
        }
        return replace(self, **frames, notes=[], learner=learner)

    @property
    def frames(self) -> dict[str, pd.DataFrame]:
        """The tables, by name."""
        return get_frame_attributes(self)


def compute_tables(surfaces: Sequence[ScoreSurface], as_in_paper: bool = False) -> TunabilityTables:
    """Compute the tables that depend only on the scores of one learner.

    Parameters
    ----------
    surfaces : sequence of ScoreSurface
        At most one for each data set and metric.
    as_in_paper : bool, default=False
        Whether the hyperparameters' gains follow the conventions of the paper's Figures 1 and 2.

    Returns
    -------
    TunabilityTables
    """
    model = levels.compute_model_tunability(surfaces)
    singles = levels.compute_hyperparameter_tunability(surfaces, as_in_paper)
    pairs = levels.compute_pair_tunability(surfaces)
    return TunabilityTables(
        model=model,
        model_summary=levels.summarize_over_datasets(model, ["metric"]),
        hyperparameters=singles,
        hyperparameter_summary=levels.summarize_over_datasets(singles, ["metric", "hyperparameter"]),
        pairs=pairs,
        pair_summary=levels.summarize_over_datasets(pairs, ["metric", "first", "second"]),
        values=levels.compute_value_gains(surfaces),
        ranges=levels.compute_tuning_ranges(surfaces),
        optimal_defaults=levels.compute_optimal_defaults(surfaces),
        variance=variance.compute_variance_table(surfaces),
        marginals=variance.compute_marginal_means(surfaces),
        excess_gains=find_excess_gains(surfaces, model, singles, pairs),
        notes=_describe_limitations(surfaces),
    )


def build_default_only_tables(default_scores: pd.DataFrame) -> TunabilityTables:
    """Return the tables of a learner without a search, from its `default` score by `dataset` and `metric`."""
    frames = {
        name: pd.DataFrame()
        for name, kind in get_type_hints(TunabilityTables).items()
        if kind is pd.DataFrame
    }
    frames["model"] = default_scores.assign(best=np.nan, tunability=np.nan)
    return TunabilityTables(**frames, notes=[])


def combine_learners(tables_by_learner: Mapping[str, TunabilityTables]) -> TunabilityTables:
    """Concatenate several learners' tables, and compare their means.

    Parameters
    ----------
    tables_by_learner : mapping of str to TunabilityTables
        At least one learner's tables.

    Returns
    -------
    TunabilityTables
        With the table `learners` and the column `learner`, unless there is only one learner.
    """
    first_tables = next(iter(tables_by_learner.values()))
    if len(tables_by_learner) == 1:
        return first_tables
    frames = {
        name: pd.concat(
            {learner: tables.frames[name] for learner, tables in tables_by_learner.items()}, names=["learner"]
        )
        .reset_index("learner")
        .reset_index(drop=True)
        for name in first_tables.frames
        if name not in COMPARISON_TABLE_NAMES
    }
    frames["learners"] = _compare_learners(frames["model"], frames["corrected"], len(tables_by_learner))
    return TunabilityTables(
        **frames, notes=[note for tables in tables_by_learner.values() for note in tables.notes]
    )


def _compare_learners(model: pd.DataFrame, nested_gains: pd.DataFrame, learner_count: int) -> pd.DataFrame:
    """Average each learner's scores and gains over the data sets that all learners have."""
    if len(nested_gains):
        model = model.merge(nested_gains[["learner", "dataset", "metric", "estimate"]], how="left")
    common = model[model.groupby(["dataset", "metric"])["learner"].transform("size") == learner_count]
    columns = ["metric", "learner", "default", "best", "tunability", "estimate"]
    groups = common.reindex(columns=columns).groupby(["metric", "learner"], sort=False)
    means = groups.agg(lambda values: values.mean(skipna=False))
    means = means.rename(columns={"estimate": "nested_gain"}).assign(n=groups.size())
    return means.reindex(means.index.unique("metric"), level="metric").reset_index()


def _describe_limitations(surfaces: Sequence[ScoreSurface]) -> list[str]:
    """Return notes on the data sets for which some tables are empty or partial."""
    notes = []
    if datasets := dict.fromkeys(surface.dataset for surface in surfaces if not surface.grid.is_complete):
        notes.append(
            f"Only part of the grid was scored for {', '.join(datasets)}. There the best score and tunability are "
            "lower bounds, a hyperparameter or pair appears only if all its values were scored around the "
            "default, and there are no shares, variance shares or optimal defaults."
        )
    if datasets := dict.fromkeys(
        surface.dataset for surface in surfaces if (surface.lines or surface).grid.center_index is None
    ):
        notes.append(
            f"The default configuration is not among the scores of {', '.join(datasets)}, so no hyperparameter "
            "can be varied around it. The summaries exclude those data sets, and n counts the others."
        )
    return notes
