"""The importances that claims refer to."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from harness.claims.schema import Claim, ImportanceSettings
from harness.exceptions import InputError, make_unknown_name_error
from harness.features.samples import encode_dataset
from harness.forest.hyperparameters import Hyperparameters
from harness.model_selection.problem import Problem
from harness.studies.study import Study


@dataclass
class ImportanceCalculator:
    """The forest's importances on one of a study's data sets. Claims about the same forest share its fit.

    The forest is grown on all rows, or on the training rows if the data set has a single split.
    """

    study: Study
    problem: Problem
    _results: dict[tuple[Any, ...], pd.DataFrame] = field(default_factory=dict)

    def compute_value(self, claim: Claim, configuration: Hyperparameters, seed: int, engine: str) -> float:
        """Return the importance of the claim's feature.

        Parameters
        ----------
        claim : Claim
            A claim with a `feature`.
        configuration : Hyperparameters
            The forest's.
        seed : int
            The forest's seed. As in out-of-bag scoring, 0 means 1.
        engine : {"fast", "rfsrc"}
            The engine that grows it.

        Raises
        ------
        InputError
            If the learner or the data has no out-of-bag importance, or the feature or cause is unknown.
        """
        if not self.study.learner_schema.has_r_reference:
            raise InputError(f"An importance needs the forest, but the learner is {self.study.learner_name}.")
        if not self.problem.has_independent_samples:
            raise InputError(
                "An importance is out of bag, so it needs one row for each unit and no entry ages."
            )
        settings = claim.importance.model_copy(update={"cause": None})
        if (key := (configuration, settings, seed, engine)) not in self._results:
            self._results[key] = self._compute_importances(configuration, settings, seed or 1, engine)
        importances, cause = self._results[key], claim.importance.cause
        if claim.feature not in importances.index:
            raise make_unknown_name_error("feature", claim.feature, importances.index)
        if cause is None and len(importances.columns) == 1:
            return float(importances.loc[claim.feature].iloc[0])
        if cause not in importances:
            raise make_unknown_name_error("importance.cause", cause, importances.columns)
        return float(importances.at[claim.feature, cause])

    def _compute_importances(
        self, configuration: Hyperparameters, settings: ImportanceSettings, seed: int, engine: str
    ) -> pd.DataFrame:
        """Return the importances, with a row for each feature and a column for each cause."""
        problem = self.problem
        indices = problem.split(seed)[0].train if problem.fold_count == 1 else np.arange(len(problem.data))
        data = encode_dataset(problem.data, indices).select_samples(indices)
        features = pd.DataFrame(
            {
                name: pd.Categorical(values, np.arange(level_count, dtype=float)) if level_count else values
                for name, values, level_count in zip(
                    data.names, data.features.T, data.level_counts, strict=True
                )
            }
        )
        parameters = configuration._asdict()
        weights = data.weights.get(parameters.pop("case_wt"))
        from harness.forest.estimator import SurvivalForest  # scikit-learn is slow to import

        forest = SurvivalForest(
            **parameters,
            seed=seed,
            engine=engine,
            use_uno=settings.use_uno,
            r_options=self.study.r_options or None,
        ).fit(features, pd.DataFrame({"status": data.status, "time": data.time}), weights)
        importances = forest.importance(settings.method, settings.block_size).reshape(data.feature_count, -1)
        return pd.DataFrame(
            importances, list(data.names), [data.causes.names[code - 1] for code in forest.causes_]
        )
